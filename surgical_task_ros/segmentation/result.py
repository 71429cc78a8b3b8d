"""Conversion of per-tick clusters to named segments with confidences."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from surgical_task_ros.compute.linalg import softmax
from surgical_task_ros.core.results import Boundary, BoundaryKind, EndReason
from surgical_task_ros.core.samples import Array, to_ns
from surgical_task_ros.core.spans import UNLABELED, Labels, Span, find_runs, sort_naturally
from surgical_task_ros.features.table import FeatureTable

_DESCRIPTOR_BIN_COUNT = 4  # A segment's descriptor is its mean in this many time bins.
_INVERSE_TEMPERATURE = 8  # Of the softmax over centroid distances, relative to their mean.


@dataclass(frozen=True)
class Segment:
    recording: str
    span: Span
    confidence: float  # From 0 to 1: how much closer its cluster's centroid is than the others.
    distance: float  # To its cluster's centroid.


@dataclass(frozen=True)
class Segmentation:
    segments: Sequence[Segment]

    @property
    def by_recording(self) -> dict[str, list[Segment]]:
        groups: dict[str, list[Segment]] = {}
        for segment in self.segments:
            groups.setdefault(segment.recording, []).append(segment)
        return groups

    @property
    def labels(self) -> dict[str, Labels]:
        """The labels by recording name, with `?` in gaps in the data."""
        return {name: _to_labels(segments) for name, segments in self.by_recording.items()}

    @property
    def typical(self) -> dict[str, Segment]:
        """The segment closest to each cluster's centroid, by cluster name."""
        farthest_first = sorted(self.segments, key=lambda segment: -segment.distance)
        closest = {segment.span.task: segment for segment in farthest_first}
        return {cluster: closest[cluster] for cluster in sort_naturally(closest)}


@dataclass(frozen=True)
class ClusterRun:
    """Consecutive ticks of one cluster: a segment that has no name or confidence yet."""

    recording: str
    start_s: float
    end_s: float
    cluster: int
    descriptor: Array


def find_cluster_runs(
    table: FeatureTable, clusters: Array, signals: Array, max_gap_s: float
) -> list[ClusterRun]:
    """Return the runs of `clusters`. A gap in the data that exceeds `max_gap_s` ends a run."""
    times_s = np.maximum(0, np.r_[table.times_s, table.duration_s]).tolist()
    is_covered = table.has_input
    for start, stop in find_runs(is_covered)[1:-1]:
        is_covered[start:stop] |= times_s[stop] - times_s[start] <= max_gap_s
    return [
        ClusterRun(
            table.name,
            times_s[start],
            times_s[stop],
            int(clusters[start]),
            _compute_descriptor(signals[start:stop]),
        )
        for start, stop in find_runs(np.where(is_covered, clusters, -1))
        if is_covered[start] and times_s[stop] > times_s[start]
    ]


def _compute_descriptor(signals: Array) -> Array:
    edges = np.linspace(0, len(signals), _DESCRIPTOR_BIN_COUNT + 1).astype(int)
    means = [signals[min(a, len(signals) - 1) : max(b, a + 1)].mean(0) for a, b in pairwise(edges)]
    return np.concatenate(means)


def build_segments(runs: Sequence[ClusterRun], get_name: Callable[[int], str]) -> list[Segment]:
    """Return a segment for each run.

    Runs are compared only with those of the same descriptor size, which depends on the inputs.
    Outside the largest such group the distance is infinite, so that those are not typical.
    """
    sizes = Counter(len(run.descriptor) for run in runs)
    segments = {}
    for rank, (size, _) in enumerate(sizes.most_common()):
        indices = [index for index, run in enumerate(runs) if len(run.descriptor) == size]
        group = _score_runs([runs[index] for index in indices], get_name)
        for index, segment in zip(indices, group, strict=True):
            segments[index] = replace(segment, distance=float("inf")) if rank else segment
    return [segments[index] for index in range(len(runs))]


def _score_runs(runs: Sequence[ClusterRun], get_name: Callable[[int], str]) -> list[Segment]:
    clusters, columns = np.unique([run.cluster for run in runs], return_inverse=True)
    descriptors = np.array([run.descriptor for run in runs])
    centroids = [descriptors[columns == column].mean(0) for column in range(len(clusters))]
    distances = np.array([np.linalg.norm(descriptors - mean, axis=1) for mean in centroids]).T
    confidences = softmax(-_INVERSE_TEMPERATURE * distances / (distances.mean() + 1e-9))
    return [
        Segment(
            run.recording,
            Span(run.start_s, run.end_s, get_name(run.cluster)),
            float(confidences[row, columns[row]]),
            float(distances[row, columns[row]]),
        )
        for row, run in enumerate(runs)
    ]


def _to_labels(segments: Sequence[Segment]) -> Labels:
    spans, previous_end_s = [], 0.0
    for segment in segments:
        if segment.span.start_s > previous_end_s + 1e-3:
            spans.append(Span(previous_end_s, segment.span.start_s, UNLABELED))
        spans.append(segment.span)
        previous_end_s = segment.span.end_s
    return Labels(tuple(spans), is_predicted=True)


def get_boundaries(segment: Segment) -> list[Boundary]:
    """Return the start and the end of `segment`, with stamps relative to the recording's zero."""
    span = segment.span
    return [
        Boundary(stamp_ns, stamp_ns, span.task, kind, segment.confidence, reason)
        for kind, stamp_ns, reason in (
            (BoundaryKind.START, to_ns(span.start_s), EndReason.NONE),
            (BoundaryKind.END, to_ns(span.end_s), EndReason.COMPLETED),
        )
    ]
