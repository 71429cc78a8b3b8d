import numpy as np
from scipy.spatial.distance import cdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from surgical_task_ros.models.learned.classifier import ClassDistanceIndex

rng = np.random.default_rng(0)


def test_class_distance_is_the_weighted_mean_of_nearest_entries_in_lda_space():
    counts = [50, 7, 30]
    entries = [rng.normal(size=(count, 6)) + 3 * np.eye(6)[i] for i, count in enumerate(counts)]
    queries = rng.normal(size=(4, 6))
    classes = np.repeat(range(3), counts)
    lda = LinearDiscriminantAnalysis(solver="eigen").fit(np.concatenate(entries), classes)
    index = ClassDistanceIndex([vectors.astype(np.float32) for vectors in entries], [2, 1, 2], 0)
    nearest = [
        np.sort(cdist(lda.transform(queries), lda.transform(vectors))) for vectors in entries
    ]
    expected = [
        nearest[0][:, :2] @ [2 / 3, 1 / 3],
        nearest[1][:, 0],
        nearest[2][:, :2] @ [2 / 3, 1 / 3],
    ]
    actual = index.search(queries.astype(np.float32))
    np.testing.assert_allclose(actual, np.transpose(expected), atol=1e-3)


def test_distances_are_finite_when_only_one_class_has_entries():
    entries = [rng.normal(size=(count, 6)).astype(np.float32) for count in (5, 0)]
    index = ClassDistanceIndex(entries, [2, 0], 0.2)
    assert index.has_class.tolist() == [True, False]
    assert np.isfinite(index.search(entries[0])).all()
