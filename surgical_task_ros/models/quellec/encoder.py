"""Subsequence feature vectors (section 4.2): interval means, projected and weighted for each task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.instant import InstantFeatures
from surgical_task_ros.features.table import Batch
from surgical_task_ros.models.archive import Archive, Query
from surgical_task_ros.models.knn import KnnClassifier
from surgical_task_ros.models.model import Model, Queries
from surgical_task_ros.storage.schema import declare_schema

VIEW = "subsequence"
Interval = tuple[int, int]  # A basic image interval: the lag of its end and its length, in ticks.
TemporalSetup = tuple[Interval, ...]


@dataclass(frozen=True)
class Projection:
    intervals_s: Array  # (intervals, 2): the lag of each interval's end, and its length.
    matrix: Array  # (intervals × instant size, components): principal axes times their weights.

    def transform(self, means: Array) -> Array:
        """Return the (ticks, components) vectors (section 4.2.3) of (ticks, intervals, n) means."""
        return np.asarray((means.reshape(len(means), 1, -1) @ self.matrix)[:, 0])


@dataclass(frozen=True)
class QuellecEncoder:
    rate_hz: float
    instant: InstantFeatures
    projections: Mapping[str, Projection]  # By task key.

    def is_compatible(self, archive: Archive) -> bool:
        projection = self.projections.get(archive.encoder)
        sizes = {view: vectors.shape[1] for view, vectors in archive.vectors.items()}
        return projection is not None and sizes == {VIEW: projection.matrix.shape[1]}

    def create_stream(self) -> "QuellecEncoderStream":
        return QuellecEncoderStream(self)

    def create_classifier(self, model: Model) -> KnnClassifier:
        return KnnClassifier(model, [(VIEW,)])

    def predict(self, batches: Sequence[Batch]) -> Iterator[Queries]:
        """Yield the causal encoding: with this method, only the decoder gains from hindsight."""
        return map(self.create_stream().update, batches)


class QuellecEncoderStream:
    def __init__(self, encoder: QuellecEncoder) -> None:
        self._instant, self._projections = encoder.instant, encoder.projections
        setups = [projection.intervals_s for projection in encoder.projections.values()]
        intervals = np.round(np.concatenate(setups) * encoder.rate_hz).astype(int)
        self._queue = IntervalQueue(intervals, len(encoder.instant.mean))
        bounds = pairwise(accumulate(map(len, setups), initial=0))
        self._slices = {
            key: slice(*bound) for key, bound in zip(encoder.projections, bounds, strict=True)
        }

    def update(self, batch: Batch) -> Queries:
        vectors = self._instant(batch.blocks, len(batch))
        means = np.array([self._queue.push(vector) for vector in vectors])
        return {
            key: [Query((VIEW,), projection.transform(means[:, self._slices[key]]))]
            for key, projection in self._projections.items()
        }


class IntervalQueue:
    """The queue of instant vectors (section 4.4). Prefix sums give any mean in constant time."""

    def __init__(self, intervals: Array, vector_size: int) -> None:
        self._intervals = intervals
        self._history_length = int(intervals.sum(1).max()) + 1
        self._sums = np.zeros((2 * self._history_length, vector_size))
        self._count = 0

    def push(self, vector: Array) -> Array:
        """Append `vector`, and return the (intervals, n) means at its tick."""
        if self._count + 1 == len(self._sums):
            length = self._history_length
            self._sums[:length] = self._sums[length:] - self._sums[length]
            self._count -= length
        self._sums[self._count + 1] = self._sums[self._count] + vector
        self._count += 1
        return compute_interval_means(self._sums, self._count - 1, self._intervals)


def compute_prefix_sums(vectors: Array) -> Array:
    return np.concatenate([np.zeros((1, vectors.shape[1])), np.cumsum(vectors, 0, dtype=float)])


def compute_interval_means(prefix_sums: Array, ticks: Array | int, intervals: Array) -> Array:
    """Return Eq. 3 as (..., intervals, n). Intervals are clipped at the start of the recording."""
    stop = np.maximum(np.asarray(ticks)[..., None] + 1 - intervals[:, 0], 1)
    start = np.maximum(stop - intervals[:, 1], 0)
    sums = prefix_sums[stop] - prefix_sums[start]
    return np.asarray(sums / (stop - start)[..., None], np.float32)


declare_schema(Projection, intervals_s="intervals_s", matrix="matrix")
declare_schema(
    QuellecEncoder, "quellec", rate_hz="rate_hz", instant="instant", projections="projections"
)
