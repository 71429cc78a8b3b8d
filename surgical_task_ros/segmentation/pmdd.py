"""PMDD: merging of similar adjacent segments (Zhao 2018, section III, Algorithm 1)."""

from dataclasses import dataclass

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import find_runs
from surgical_task_ros.segmentation.dtw import compute_dtw, resample_segment


@dataclass(frozen=True)
class PmddConfig:
    """Hyperparameters of PMDD. They are stored with the segmenter."""

    tau: float = 0.65  # Adjacent segments are merged while their similarity exceeds this (Eq. 8).
    component_count: int = 3  # Principal components that Eq. 1 compares.
    bin_count: int = 4  # Per signal, in the mutual information (Eq. 2).
    resampled_length: int = 32  # Of a segment.


def compute_pca_angle(a: Array, b: Array, component_count: int) -> float:
    """Return Eq. 1 in radians. A component with no variance is orthogonal to every other."""
    bases = []
    for segment in (a, b):
        _, singular_values, axes = np.linalg.svd(segment - segment.mean(0), full_matrices=False)
        bases.append((axes * (singular_values > 1e-5)[:, None])[:component_count])
    return float(np.arccos(np.minimum(1, np.abs(bases[0] @ bases[1].T))).sum() / len(bases[0]))


def compute_mutual_information(a: Array, b: Array, bin_count: int) -> float:
    """Return Eq. 2 in nats, averaged over the signals, with equal bins over both segments' range."""
    segments = np.stack([a, b])
    low, high = segments.min((0, 1)), segments.max((0, 1))
    x, y = np.minimum(bin_count - 1, bin_count * (segments - low) / (high - low + 1e-12)).astype(
        int
    )

    def compute_entropy(symbols: Array) -> float:
        frequencies = np.bincount((symbols + bin_count**2 * np.arange(a.shape[1])).ravel()) / len(a)
        return float(-(frequencies * np.log(frequencies + 1e-300)).sum() / a.shape[1])

    return compute_entropy(x) + compute_entropy(y) - compute_entropy(x * bin_count + y)


def compute_dissimilarities(a: Array, b: Array, config: PmddConfig) -> Array:
    """Return the four measures of Eq. 1 to 4, signed so that lower is more similar."""
    center_distance = np.linalg.norm(a.mean(0) - b.mean(0))
    a, b = (resample_segment(segment, config.resampled_length) for segment in (a, b))
    dtw_cost, path_length = compute_dtw(a, b)
    angle = compute_pca_angle(a, b, config.component_count)
    mutual_information = compute_mutual_information(a, b, config.bin_count)
    return np.array([angle, -mutual_information, center_distance, dtw_cost**0.5 / path_length])


def merge_similar_segments(clusters: Array, signals: Array, config: PmddConfig) -> Array:
    """Return the clusters after merging, (ticks,). A merged segment takes its longer part's cluster."""
    segments = find_runs(clusters)
    if len(segments) < 3:  # A single pair equals the mean, so Eq. 6 and 7 are undefined.
        return clusters
    clusters = clusters.copy()

    def measure_pair(index: int) -> Array:
        a, b = (signals[start:stop] for start, stop in segments[index : index + 2])
        return compute_dissimilarities(a, b, config)

    # Normalization is fixed by the initial segmentation: renormalizing always leaves a pair near 1.
    initial_measures = np.array([measure_pair(index) for index in range(len(segments) - 1)])
    mean, minimum = initial_measures.mean(0), initial_measures.min(0)

    def compute_similarity(measures: Array) -> float:
        """Return Eq. 6 to 8, from 0 to 1."""
        normalized = np.clip((mean - measures) / (mean - minimum + 1e-12), 0, 1)
        return float(np.sqrt(np.mean(normalized**2)))

    similarities = [compute_similarity(measures) for measures in initial_measures]
    while similarities and max(similarities) > config.tau:
        index = similarities.index(max(similarities))
        (start, middle), (_, stop) = segments[index : index + 2]
        clusters[start:stop] = clusters[start if middle - start >= stop - middle else middle]
        segments[index : index + 2] = [(start, stop)]
        del similarities[index]
        for neighbor in (index - 1, index):
            if 0 <= neighbor < len(similarities):
                similarities[neighbor] = compute_similarity(measure_pair(neighbor))
    return clusters
