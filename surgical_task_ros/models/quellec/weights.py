"""The principal axes of a temporal setup (section 5.2), and their weights (section 5.3)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

from surgical_task_ros.compute.linalg import Pca
from surgical_task_ros.compute.runtime import jit_compile
from surgical_task_ros.core.samples import Array
from surgical_task_ros.models.examples import Example, extract_clips
from surgical_task_ros.models.quellec.config import QuellecConfig
from surgical_task_ros.models.quellec.encoder import Interval, compute_interval_means

_CDF_SCALE = 255  # Cumulative distributions are quantized to one byte.


@dataclass(frozen=True)
class ClipSample:
    """A sample of the training clips and of their ticks."""

    example_indices: Array  # (clips,)
    ticks: Sequence[Array]  # The sampled ticks of each clip.
    has_task: Array  # (clips, tasks)

    @classmethod
    def from_examples(cls, examples: Sequence[Example], tasks: Sequence[str]) -> "ClipSample":
        """Return every tick of every clip."""
        clips = [
            (index, clip)
            for index, example in enumerate(examples)
            for clip in extract_clips(example.table, tasks)
        ]
        return cls(
            np.array([index for index, _ in clips]),
            [np.arange(clip.ticks.start, clip.ticks.stop) for _, clip in clips],
            np.array([clip.tasks for _, clip in clips]),
        )

    @property
    def lengths(self) -> Array:
        return np.array([len(ticks) for ticks in self.ticks])

    def subsample_clips(self, max_count: int, balance: float, seed: int) -> "ClipSample":
        """Return at most `max_count` clips, weighted by class frequency to the power `-balance`."""
        classes = np.unique(self.has_task, axis=0, return_inverse=True)[1].ravel()
        weights = np.bincount(classes)[classes] ** -balance
        rng, count = np.random.default_rng(seed), min(max_count, len(classes))
        indices = np.sort(rng.choice(len(classes), count, False, weights / weights.sum()))
        ticks = [self.ticks[index] for index in indices]
        return ClipSample(self.example_indices[indices], ticks, self.has_task[indices])

    def resample_ticks(self, lengths: Array) -> "ClipSample":
        """Return the same clips, with `lengths` (clips,) evenly spaced ticks."""
        resampled = [
            ticks[((np.arange(length) + 0.5) * len(ticks) / length).astype(int)]
            for ticks, length in zip(self.ticks, lengths, strict=True)
        ]
        return replace(self, ticks=resampled)

    def compute_means(self, prefix_sums: Sequence[Array], interval: Interval) -> Array:
        """Return the (ticks, n) means over `interval`, from each example's prefix sums."""
        means = [
            compute_interval_means(prefix_sums[index], ticks, np.array([interval]))[:, 0]
            for index, ticks in zip(self.example_indices, self.ticks, strict=True)
        ]
        return np.concatenate(means)

    def fit_metric(
        self, means: Sequence[Array], quantile_count: int, config: QuellecConfig
    ) -> tuple[Array, Array, Array]:
        """Return the principal axes, the projected ticks, and the (tasks, components) weights."""
        vectors = np.hstack(means)
        axes = Pca.fit(vectors, config.max_components, config.explained_variance).axes
        projected = vectors @ axes
        distances = compute_ks_distances(projected, self.lengths, quantile_count)
        weights = fit_weights(distances, self.has_task)
        return axes, projected, weights + np.float32(config.base_weight)


def compute_ks_distances(samples: Array, lengths: Array, quantile_count: int) -> Array:
    """Return the (pairs, components) Kolmogorov–Smirnov statistics between clips.

    `samples` (ticks, components) concatenates clips of `lengths` ticks. Their distributions are
    compared at `quantile_count` quantiles. Pairs are in the order of `np.triu_indices`.
    """
    clip_count, component_count, bin_count = len(lengths), samples.shape[1], quantile_count + 1
    quantiles = np.sort(samples, axis=0)[(np.arange(1, bin_count) * len(samples)) // bin_count]
    bin_offsets = np.repeat(np.arange(clip_count) * bin_count, lengths)
    padded_count = -(-component_count // 32) * 32  # Whole SIMD registers.
    cdfs = np.zeros((clip_count, bin_count, padded_count), np.uint8)
    for component in range(component_count):
        bins = bin_offsets + np.searchsorted(quantiles[:, component], samples[:, component])
        counts = np.bincount(bins, minlength=clip_count * bin_count).reshape(clip_count, -1)
        cdfs[..., component] = np.round(_CDF_SCALE * counts.cumsum(1) / lengths[:, None])
    return np.asarray(_compute_max_differences(cdfs)[:, :component_count] / np.float32(_CDF_SCALE))


@jit_compile
def _compute_max_differences(cdfs: Array) -> Array:
    clip_count, bin_count, component_count = cdfs.shape
    maxima = np.zeros((clip_count * (clip_count - 1) // 2, component_count), np.uint8)
    pair = 0
    for first in range(clip_count):
        for second in range(first + 1, clip_count):
            for bin_index in range(bin_count):
                for i in range(component_count):
                    x, y = cdfs[first, bin_index, i], cdfs[second, bin_index, i]
                    maxima[pair, i] = max(maxima[pair, i], np.uint8(max(x, y) - min(x, y)))
            pair += 1
    return maxima


def fit_weights(distances: Array, has_task: Array) -> Array:
    """Return the (tasks, components) weights that best map low-level to semantic distances.

    `distances` is (pairs, components) and `has_task` is (clips, tasks). The non-negative least
    squares problem is solved on its normal equations, which are much smaller.
    """
    first, second = np.triu_indices(len(has_task), 1)
    semantic_distances = (has_task[first] != has_task[second]).astype(np.float32)
    gram = (distances.T @ distances).astype(float)
    factor = cholesky(gram + (1e-5 * gram.trace() / len(gram) + 1e-9) * np.eye(len(gram)))
    targets = solve_triangular(factor, distances.T @ semantic_distances, trans="T")
    weights = np.array([nnls(factor, target)[0] for target in targets.T])
    weights[~weights.any(1)] = 1
    return np.asarray(weights / weights.max(1, keepdims=True), np.float32)
