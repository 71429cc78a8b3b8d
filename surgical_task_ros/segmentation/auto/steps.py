"""The HSMM's input: weighted signals averaged over steps, and the cost of each run of steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter1d

from surgical_task_ros.compute.linalg import Pca
from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.segmentation.auto.config import AutoConfig, AutoInferenceConfig
from surgical_task_ros.segmentation.auto.signals import (
    Cue,
    SignalGroup,
    TimeGrid,
    extract_image_features,
    extract_signal_groups,
)
from surgical_task_ros.segmentation.signals import stack_offsets, subsample_rows

_PIECEWISE_CONSTANT_CUES = (Cue.JAW, Cue.SPEED, Cue.SCENE)  # Within a gesture or a phase.


@dataclass(frozen=True)
class StepSequence:
    """The signals of one recording. A step is a run of consecutive points of the time grid."""

    time_grid: TimeGrid
    groups: Sequence[SignalGroup]
    weights: Array  # (signals,)
    config: AutoInferenceConfig

    @cached_property
    def grid_signals(self) -> Array:
        """The weighted signals, (points, signals)."""
        return np.asarray(_concatenate_groups(self.groups) * self.weights)

    @cached_property
    def signals(self) -> Array:
        """The weighted signals, (steps, signals)."""
        return self._average_steps(self.grid_signals)

    @property
    def context_signals(self) -> Array:
        """The signals and their smoothed past and future values, (steps, 3 × signals)."""
        offset = self.config.to_steps(self.config.relative_context)
        smoothed = gaussian_filter1d(self.signals, offset / 5, axis=0)
        return np.hstack([self.signals, stack_offsets(smoothed, (-offset, offset))])

    @cached_property
    def scatter_costs(self) -> Array:
        """The L2 cost of change-point detection for the run that ends at a step, (steps, lengths).

        It is the sum of the squared deviations of the piecewise constant cues from their mean.
        """
        signals = self.extract_cues(*_PIECEWISE_CONSTANT_CUES)
        signals /= np.sqrt(signals.var(0).sum()) + 1e-9
        sums = np.vstack([np.zeros_like(signals[:1]), signals.cumsum(0, dtype=float)])
        squares = np.r_[0, (signals**2).sum(1).cumsum(dtype=float)]
        max_length = self.config.to_steps(self.config.relative_max_duration)
        costs = np.zeros((len(signals), max_length), np.float32)
        for length in range(1, min(max_length, len(signals)) + 1):
            run_sums = sums[length:] - sums[:-length]
            mean_term = np.einsum("ij,ij->i", run_sums, run_sums) / length
            costs[length - 1 :, length - 1] = squares[length:] - squares[:-length] - mean_term
        return costs

    def extract_cues(self, *cues: Cue) -> Array:
        """Return the signals of `cues`, (steps, n), scaled to a total variance of 1 per cue."""
        arrays = [np.empty((len(self.time_grid.tick_indices), 0), np.float32)]
        for cue in cues:
            if groups := [group for group in self.groups if group.cue == cue]:
                signals = _concatenate_groups(groups)
                arrays.append(signals / (np.sqrt(signals.var(0).sum()) + 1e-9))
        return self._average_steps(np.hstack(arrays))

    def expand_to_ticks(self, path: Array) -> Array:
        """Return the state of each tick, (ticks,), from that of each step, (steps,)."""
        return np.asarray(np.repeat(path, np.diff(self._edges))[self.time_grid.grid_indices])

    @cached_property
    def _edges(self) -> Array:
        point_count = len(self.time_grid.tick_indices)
        step_count = round(
            point_count * self.config.steps_per_time_scale / self.time_grid.points_per_time_scale
        )
        edge_count = 1 + min(point_count, max(1, step_count))
        return np.round(np.linspace(0, point_count, edge_count)).astype(int)

    def _average_steps(self, values: Array) -> Array:
        sums = np.add.reduceat(values, self._edges[:-1])
        return np.asarray(sums / np.diff(self._edges)[:, None], np.float32)


@dataclass(frozen=True)
class StepExtractor:
    """The fitted transform from a feature table to a `StepSequence`."""

    kinematics: Sequence[str]  # Input names. If it is empty, the video is used.
    time_scale_s: float
    image_pca: Pca | None
    weights: Array  # (signals,)
    config: AutoInferenceConfig

    def transform(self, table: FeatureTable) -> StepSequence:
        grid = TimeGrid.from_table(table, self.time_scale_s)
        groups = extract_signal_groups(table, self.kinematics, grid, self.image_pca, self.config)
        return StepSequence(grid, groups, self.weights, self.config)

    @classmethod
    def fit(
        cls,
        tables: Sequence[FeatureTable],
        kinematics: Sequence[str],
        time_scale_s: float,
        config: AutoConfig,
    ) -> tuple["StepExtractor", list[StepSequence]]:
        """Return the fitted extractor and the transformed `tables`."""
        inference, image_pca = config.inference, None
        grids = [TimeGrid.from_table(table, time_scale_s) for table in tables]
        pairs = list(zip(tables, grids, strict=True))
        if not kinematics:
            features = [extract_image_features(table, grid, inference) for table, grid in pairs]
            image_pca = Pca.fit(subsample_rows(features), config.image_components)
        groups_by_table = [
            extract_signal_groups(table, kinematics, grid, image_pca, inference)
            for table, grid in pairs
        ]
        weights = _fit_weights(groups_by_table, grids[0], config)
        sequences = [
            StepSequence(grid, groups, weights, inference)
            for grid, groups in zip(grids, groups_by_table, strict=True)
        ]
        return cls(kinematics, time_scale_s, image_pca, weights, inference), sequences


def _fit_weights(
    groups_by_table: Sequence[Sequence[SignalGroup]], grid: TimeGrid, config: AutoConfig
) -> Array:
    """Return weights, (signals,), that favor autocorrelated signals, and in total vectors over scalars."""
    lag = max(1, round(config.relative_autocorrelation_lag * grid.points_per_time_scale))
    arrays = [_concatenate_groups(groups) for groups in groups_by_table]
    variances = np.concatenate(arrays).var(0)
    lagged_products = sum((signals[lag:] * signals[:-lag]).sum(0) for signals in arrays)
    autocovariances = lagged_products / sum(map(len, arrays))
    autocorrelations = np.maximum(autocovariances / (variances + 1e-9), 0.01)
    dimensions = np.concatenate(
        [np.full(group.signals.shape[1], group.values.shape[2]) for group in groups_by_table[0]]
    )
    weights = (autocorrelations / dimensions) ** config.weight_exponent
    scale = np.sqrt(config.total_variance / (weights**2 @ variances + 1e-9))
    return np.asarray(scale * weights, np.float32)


def _concatenate_groups(groups: Sequence[SignalGroup]) -> Array:
    return np.hstack([group.signals for group in groups], dtype=np.float32)
