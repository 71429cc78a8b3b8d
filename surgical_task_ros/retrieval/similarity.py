"""Distances between whole spans of one task, for outlier scores and the comparison of groups."""

from collections.abc import Sequence

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import Span
from surgical_task_ros.retrieval.index import RecordingIndex

_PART_COUNT = 6  # A span is described by the mean vector of each of this many equal parts.
_NEIGHBOR_COUNT = 3
_DURATION_WEIGHT = 0.1  # The distance between two spans whose durations differ by a factor of e.
_CHUNK_ROWS = 1024  # Bounds the memory of the distance matrix.
_MAD_TO_STD = 1.4826
MIN_OUTLIER_SPANS = 6  # With fewer spans, a task has no outliers.


def describe_span(index: RecordingIndex, span: Span) -> Array:
    """Return a vector whose half squared Euclidean distances are the distances between spans."""
    vectors = index.vectors[index.get_frame_slice(span.start_s, span.end_s)].astype(np.float32)
    repeated = np.repeat(vectors, _PART_COUNT, axis=0)  # So that it divides evenly.
    parts = repeated.reshape(_PART_COUNT, len(vectors), -1).mean(1).ravel()
    log_duration = np.sqrt(2 * _DURATION_WEIGHT) * np.log(span.end_s - span.start_s)
    return np.append(parts / (np.linalg.norm(parts) + 1e-9), np.float32(log_duration))


def compute_neighbor_distances(points: Array, keys: Sequence[int], is_reference: Array) -> Array:
    """Return each point's mean distance to its nearest reference points of another key, or NaN."""
    references, reference_keys = points[is_reference], np.array(keys)[is_reference]
    distances = np.full(len(points), np.nan)
    for start in range(0, len(points) if len(references) else 0, _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        halves = ((points[rows] ** 2).sum(1)[:, None] + (references**2).sum(1)) / 2
        matrix = np.maximum(0, halves - points[rows] @ references.T)
        matrix[np.array(keys[rows])[:, None] == reference_keys] = np.inf
        count = min(_NEIGHBOR_COUNT, len(references))
        nearest = np.ma.masked_invalid(np.partition(matrix, count - 1, axis=1)[:, :count])
        distances[rows] = nearest.mean(1).filled(np.nan)
    return distances


def compute_outlier_scores(points: Array) -> Array:
    """Return the robust z-score of each point's distance to its neighbors. All are of one task."""
    if len(points) < MIN_OUTLIER_SPANS:
        return np.zeros(len(points))
    distances = compute_neighbor_distances(points, range(len(points)), np.ones(len(points), bool))
    deviations = distances - np.median(distances)
    return np.asarray(deviations / (_MAD_TO_STD * np.median(abs(deviations)) + 1e-9))
