"""The fitness of a temporal setup (sections 5.1 to 5.4)."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
from scipy.stats import rankdata

from surgical_task_ros.compute.runtime import jit_compile
from surgical_task_ros.core.samples import Array
from surgical_task_ros.models.quellec.config import QuellecConfig
from surgical_task_ros.models.quellec.encoder import TemporalSetup
from surgical_task_ros.models.quellec.weights import ClipSample


class SetupScorer:
    """Scores temporal setups on a sample of clips, and caches what does not depend on the task."""

    def __init__(
        self,
        clips: ClipSample,
        prefix_sums: Sequence[Array],
        groups: Sequence[str],
        config: QuellecConfig,
        seed: int,
    ) -> None:
        """`prefix_sums` and `groups` have one item for each example."""
        clips = clips.subsample_clips(config.search_clip_count, config.clip_balance, seed)
        count = len(clips.ticks)
        self._ticks_per_clip = min(config.max_ticks_per_clip, config.search_tick_count // count)
        self._clips = clips.resample_ticks(np.full(count, self._ticks_per_clip))
        self._config = config
        group_indices = np.unique(np.array(groups)[clips.example_indices], return_inverse=True)[1]
        if not group_indices.any():  # There is one group, so its thirds serve as groups.
            group_indices = np.arange(count) * 3 // count
        self._groups = np.repeat(group_indices, self._ticks_per_clip)
        self._get_means = lru_cache(maxsize=256)(partial(self._clips.compute_means, prefix_sums))
        self._get_fit = lru_cache(maxsize=256)(self._fit_setup)

    def score(self, task: int, setup: TemporalSetup) -> float:
        """Return Az over clips (section 5.4) plus Az over ticks, with neighbors from other groups."""
        _, projected, weights = self._get_fit(setup)
        points = np.ascontiguousarray((projected * weights[task]).T)
        is_positive_clip = self._clips.has_task[:, task]
        is_positive_tick = np.repeat(is_positive_clip, self._ticks_per_clip)
        scores = _compute_knn_scores(points, self._groups, is_positive_tick, self._config.k)
        clip_auc = _compute_auc(scores.reshape(len(is_positive_clip), -1).mean(1), is_positive_clip)
        tick_auc = _compute_auc(scores, is_positive_tick)
        return clip_auc + tick_auc - self._config.interval_cost * len(setup)

    def _fit_setup(self, setup: TemporalSetup) -> tuple[Array, Array, Array]:
        means = [self._get_means(interval) for interval in setup]
        return self._clips.fit_metric(means, self._config.search_ks_quantiles, self._config)


def _compute_auc(scores: Array, is_positive: Array) -> float:
    """Return Az from ranks. scikit-learn's input validation is too slow for thousands of calls."""
    count = int(is_positive.sum())
    if not (pair_count := count * (len(is_positive) - count)):
        return 0.5
    return float(rankdata(scores)[is_positive].sum() - count * (count + 1) / 2) / pair_count


@jit_compile
def _compute_knn_scores(points: Array, groups: Array, is_positive: Array, k: int) -> Array:
    """Return for each column of `points` the positive fraction of its k nearest in other groups."""
    size, count = points.shape
    scores = np.empty(count)
    distances = np.empty(count, np.float32)
    for i in range(count):
        for j in range(count):
            distances[j] = np.float32(1e30) if groups[j] == groups[i] else np.float32(0)
        for component in range(size):
            row, query = points[component], points[component, i]
            for j in range(count):
                distances[j] += (row[j] - query) * (row[j] - query)
        nearest, labels = np.full(k, np.float32(1e29)), np.zeros(k)
        max_distance = nearest[0]
        for j in range(count):
            if distances[j] < max_distance:
                slot = nearest.argmax()
                nearest[slot], labels[slot] = distances[j], is_positive[j]
                max_distance = nearest.max()
        scores[i] = labels.mean()
    return scores
