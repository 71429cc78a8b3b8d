"""Samples training windows from the recordings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import find_runs
from surgical_task_ros.features.config import to_ticks
from surgical_task_ros.models.examples import UNKNOWN
from surgical_task_ros.models.learned.config import CURRENT_HEAD, HINDSIGHT_HEAD, LearnedConfig


def limit_pseudo_label_weights(weights: Array, is_pseudo: Array) -> None:
    """Scale `weights` in place, so that pseudo-labels never outweigh manual labels in total."""
    manual_total, pseudo_total = weights[~is_pseudo].sum(), weights[is_pseudo].sum()
    if pseudo_total > manual_total > 0:
        weights[is_pseudo] *= manual_total / pseudo_total


@dataclass(frozen=True)
class TrainingSequence:
    """One view of one recording."""

    features: tuple[Array, ...]  # Arms and scalars, or one block of video features.
    targets: Array  # (ticks, heads) class indices.
    is_pseudo_labeled: bool = False
    signal_count: int = 0  # The last scalars are signals, and the others jaws.

    @property
    def classes(self) -> Array:
        return self.targets[:, HINDSIGHT_HEAD]

    @cached_property
    def remaining_ticks(self) -> Array:
        """(ticks,): the ticks until the class changes. NaN for pseudo-labels, which have gaps."""
        runs = [np.arange(stop - start, 0, -1.0) for start, stop in find_runs(self.classes)]
        return np.concatenate(runs) * (np.nan if self.is_pseudo_labeled else 1)


@dataclass(frozen=True)
class WindowBatch:
    features: Sequence[Array]  # (windows, steps, ...), as in `TrainingSequence`.
    targets: Array  # (windows, steps, heads)
    remaining_ticks: Array  # (windows, steps), at the window's speed. NaN where unknown.
    speeds: Array  # (windows,): the playback speeds.


class WindowSampler:
    """Samples windows around labeled ticks, and oversamples rare classes."""

    def __init__(
        self,
        sequences: Sequence[TrainingSequence],
        class_count: int,
        config: LearnedConfig,
        *,
        has_past_head: bool,
    ) -> None:
        self._sequences, self._config = sequences, config
        self.signal_count = sequences[0].signal_count
        self._lag_ticks = np.array([to_ticks(config.past_head_lag_s)] if has_past_head else [], int)
        lengths = np.array([len(sequence.targets) for sequence in sequences])
        self._offsets = np.cumsum(lengths) - lengths
        window_ticks = min(to_ticks(config.window_s), config.max_window_fraction * lengths.max())
        self._burn_in_steps = to_ticks(config.burn_in_s) // config.encoder.stride
        self._step_count = max(3 * self._burn_in_steps, int(window_ticks) // config.encoder.stride)
        classes = np.concatenate([sequence.classes for sequence in sequences])
        labels = classes[classes != UNKNOWN]
        self.labeled_tick_count = len(labels)
        weights = (np.bincount(labels, minlength=class_count) + 1.0) ** -config.class_balance
        self.class_weights = weights / weights[labels].mean()
        self._cumulative_weights = np.cumsum(self._compute_tick_weights(classes, lengths))

    def sample_batch(self, rng: np.random.Generator) -> WindowBatch:
        size, cumulative = self._config.batch_size, self._cumulative_weights
        speeds = np.exp(rng.normal(0, self._config.augmentation.log_speed, size))
        rows = np.searchsorted(cumulative, rng.uniform(0, cumulative[-1], size))
        indices = np.searchsorted(self._offsets, rows, "right") - 1
        ticks = rows - self._offsets[indices]
        windows = [
            self._sample_window(self._sequences[index], tick, speed, rng)
            for index, tick, speed in zip(indices, ticks, speeds, strict=True)
        ]
        targets, remaining_ticks, *features = map(np.stack, zip(*windows, strict=True))
        return WindowBatch(features, targets, remaining_ticks, speeds)

    def _compute_tick_weights(self, classes: Array, lengths: Array) -> Array:
        # Long recordings are down-weighted, so that a slow surgeon does not dominate.
        root_lengths = np.sqrt(np.repeat(lengths, lengths))
        weights = self.class_weights[classes] * (classes != UNKNOWN) / root_lengths
        is_pseudo = np.repeat([sequence.is_pseudo_labeled for sequence in self._sequences], lengths)
        limit_pseudo_label_weights(weights, is_pseudo)
        return np.asarray(weights)

    def _sample_window(
        self, sequence: TrainingSequence, tick: int, speed: float, rng: np.random.Generator
    ) -> list[Array]:
        """Return the targets, with any past head last, the remaining ticks and the features at `tick`."""
        length, stride = len(sequence.targets), speed * self._config.encoder.stride
        window_ticks = self._step_count * stride
        start = max(0, min(tick - rng.random() * window_ticks, length - window_ticks))
        ticks = (start + stride * np.arange(self._step_count)).astype(int)
        rows = np.minimum(ticks, length - 1)
        past_rows = np.maximum(0, rows[:, None] - self._lag_ticks)
        targets = np.hstack([sequence.targets[rows], sequence.classes[past_rows]])
        targets[ticks >= length] = UNKNOWN
        if start > 0:
            targets[: self._burn_in_steps] = UNKNOWN
        if start < length - window_ticks:
            targets[-self._burn_in_steps :, HINDSIGHT_HEAD] = UNKNOWN
        is_known = targets[:, CURRENT_HEAD] != UNKNOWN
        remaining_ticks = np.where(is_known, sequence.remaining_ticks[rows] / speed, np.nan)
        return [targets, remaining_ticks, *(array[rows] for array in sequence.features)]
