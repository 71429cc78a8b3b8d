"""Approximate k-nearest-neighbor classification with HNSW, where Quellec et al. use a k-d tree.

The graph's format is private to Faiss, so models store only the vectors. Building a graph takes
about a second for an hour of ticks, and the result is cached for each version of Faiss.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import sort_naturally
from surgical_task_ros.models.archive import Archive, Query
from surgical_task_ros.models.model import Model, Predictions, Queries
from surgical_task_ros.storage import cache

_HNSW_LINK_COUNT = 16
_HNSW_EF_SEARCH = 56  # The size of the candidate list, unless k is larger.


class NeighborIndex:
    def __init__(self, vectors: Array, *, use_cache: bool = False) -> None:
        vectors = np.ascontiguousarray(vectors, np.float32)
        self._graph = _load_or_build_graph(vectors) if use_cache else _build_graph(vectors)

    def search(self, vectors: Array, k: int) -> Array:
        """Return (vectors, k) row indices, nearest first, padded with -1."""
        return np.asarray(self._graph.search(vectors, k)[1])


def _build_graph(vectors: Array) -> Any:
    graph = faiss.IndexHNSWFlat(vectors.shape[1], _HNSW_LINK_COUNT)
    graph.hnsw.efSearch = _HNSW_EF_SEARCH
    with threadpool_limits(1, "openmp"):  # With more threads, the graph is not deterministic.
        graph.add(vectors)
    return graph


def _load_or_build_graph(vectors: Array) -> Any:
    digest = hashlib.sha256(vectors.data).hexdigest()
    key = cache.compute_key("graph", faiss.__version__, vectors.shape, digest)
    if (serialized := cache.get(key, np.ndarray)) is not None:
        return faiss.deserialize_index(serialized)
    graph = _build_graph(vectors)
    cache.put(key, faiss.serialize_index(graph))
    return graph


@dataclass(frozen=True)
class _TaskGroup:
    """Tasks that share an archive and a k, and therefore one search."""

    archive_path: str
    k: int
    tasks: list[int]  # Indices into the model's tasks.
    columns: list[int]  # The same tasks, as indices into the archive's tasks.


class KnnClassifier:
    """A weighted k-NN vote for each task. `live_views` lists the views of every live query."""

    def __init__(self, model: Model, live_views: Iterable[tuple[str, ...]]) -> None:
        self._model, self._live_views = model, list(live_views)
        self._indexes: dict[tuple[str, tuple[str, ...]], NeighborIndex] = {}
        groups: dict[tuple[str, int], list[int]] = {}
        for index, task in enumerate(model.tasks):
            groups.setdefault((task.archive, task.k), []).append(index)
        self._groups = [self._create_group(path, k, tasks) for (path, k), tasks in groups.items()]

    def create_stream(self, current_task: str | None = None) -> "KnnClassifier":
        """Return this classifier, which has no state between batches."""
        return self

    def update(self, queries: Queries) -> Predictions:
        model = self._model
        tick_count = len(next(iter(queries.values()))[0].vectors)
        vote_fractions = np.zeros((tick_count, len(model.tasks)))
        for group in self._groups:
            archive = model.archives[group.archive_path]
            rows = self._find_neighbors(group, queries[archive.encoder])
            weights = (archive.weight[rows] * (rows >= 0)).astype(float)
            positive_weight = (weights[:, None] @ archive.active[rows])[:, 0, group.columns]
            total_weight = weights.sum(1, keepdims=True)
            vote_fractions[:, group.tasks] = np.minimum(1, positive_weight / total_weight)
        positive = vote_fractions ** (1 / model.temperature)
        negative = (1 - vote_fractions) ** (1 / model.temperature)
        return Predictions(positive / (positive + negative), queries)

    def predict(self, batches: Sequence[Queries]) -> Iterator[Predictions]:
        return map(self.update, batches)

    def compute_distances(self, queries: Queries, task: int | None) -> list[tuple[Archive, Array]]:
        """Use only the archive of `task`, or of the first task by name: each has its own metric."""
        names = self._model.task_names
        task = names.index(sort_naturally(names)[0]) if task is None else task
        archive = self._model.archives[self._model.tasks[task].archive]
        query = queries[archive.encoder][0]
        offsets = archive.get_mean_vectors(query.views) - query.vectors[-1]
        return [(archive, np.linalg.norm(offsets, axis=1))]

    def prepare(self) -> None:
        for group in self._groups:
            for views in self._live_views:
                self._get_index(group.archive_path, views)

    def _find_neighbors(self, group: _TaskGroup, queries: Sequence[Query]) -> Array:
        """Return (ticks, k × queries) row indices, padded with -1."""
        rows = [
            self._get_index(group.archive_path, query.views).search(query.vectors, group.k)
            for query in queries
        ]
        return np.concatenate(rows, axis=1)

    def _get_index(self, path: str, views: tuple[str, ...]) -> NeighborIndex:
        if (path, views) not in self._indexes:
            vectors = self._model.archives[path].get_mean_vectors(views)
            self._indexes[path, views] = NeighborIndex(vectors, use_cache=self._model.is_stored)
        return self._indexes[path, views]

    def _create_group(self, path: str, k: int, tasks: list[int]) -> _TaskGroup:
        archive, names = self._model.archives[path], self._model.task_names
        columns = [archive.tasks.index(names[task]) for task in tasks]
        return _TaskGroup(path, k, tasks, columns)
