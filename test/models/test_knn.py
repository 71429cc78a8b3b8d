import numpy as np
from sklearn.neighbors import NearestNeighbors

from surgical_task_ros.models.knn import NeighborIndex

rng = np.random.default_rng(0)
VECTORS, QUERIES = rng.normal(size=(2, 3000, 8)).astype(np.float32)


def test_index_recall_is_above_95_percent():
    actual = NeighborIndex(VECTORS).search(QUERIES[:100], 5)
    expected = NearestNeighbors(n_neighbors=5).fit(VECTORS).kneighbors(QUERIES[:100])[1]
    assert np.mean([np.isin(a, b) for a, b in zip(actual, expected, strict=True)]) > 0.95


def test_cached_and_rebuilt_graphs_give_identical_results(tmp_path, monkeypatch):
    monkeypatch.setenv("SURGICAL_TASK_CACHE", str(tmp_path))
    expected = NeighborIndex(VECTORS).search(QUERIES, 5)
    assert not list(tmp_path.iterdir())
    NeighborIndex(VECTORS, use_cache=True)
    (file,) = tmp_path.iterdir()
    inode = file.stat().st_ino  # A rewrite would replace the file.
    assert np.array_equal(NeighborIndex(VECTORS, use_cache=True).search(QUERIES, 5), expected)
    assert file.stat().st_ino == inode
    content = file.read_bytes()
    file.write_bytes(content[:5000] + bytes(100) + content[5100:])
    assert np.array_equal(NeighborIndex(VECTORS, use_cache=True).search(QUERIES, 5), expected)
