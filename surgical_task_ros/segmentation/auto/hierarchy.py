"""Agglomerative clustering of the HSMM's states by the strength of the boundaries between them.

A gesture starts where a jaw opens or closes, or a tool accelerates or turns. It ends by
decelerating onto its target, so two states between which speed only decreases are one gesture.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import Array
from surgical_task_ros.segmentation.auto.config import AutoConfig
from surgical_task_ros.segmentation.auto.hsmm import StateRuns
from surgical_task_ros.segmentation.auto.signals import Cue

_MAX_DURATION_RATIO = 1.5  # Between a requested mean segment duration and the closest level's.


@dataclass(frozen=True)
class Hierarchy:
    """Nested clusterings of the states. A coarser level only merges segments of a finer one."""

    levels: Array  # (levels, states): clusters, numbered by median first occurrence.
    mean_durations_s: Array  # (levels,): of a segment in the training recordings.
    cluster_counts: Array  # (levels,): in the training recordings.
    selected_level: int = 0

    @classmethod
    def from_levels(
        cls, levels: Sequence[Array], paths: Sequence[Array], step_s: float
    ) -> "Hierarchy":
        states = np.concatenate(paths)
        runs_by_level = [StateRuns.from_states(level[states], paths) for level in levels]
        return cls(
            np.array([_renumber_by_first_occurrence(level, paths) for level in levels]),
            np.array([step_s * runs.lengths.mean() for runs in runs_by_level]),
            np.array([len(np.unique(level[states])) for level in levels]),
        )

    @property
    def clusters(self) -> Array:
        """The cluster of each state at the selected level, (states,)."""
        return np.asarray(self.levels[self.selected_level])

    @property
    def mean_duration_s(self) -> float:
        return float(self.mean_durations_s[self.selected_level])

    def select_closest_level(self, mean_duration_s: float) -> "Hierarchy":
        log_ratios = np.log(self.mean_durations_s / mean_duration_s)
        return replace(self, selected_level=int(np.abs(log_ratios).argmin()))

    def select_level(self, mean_duration_s: float | None, cluster_count: int | None) -> "Hierarchy":
        """Select the level that matches the argument that is set, or raise `InputError`."""
        if cluster_count is not None:
            if cluster_count not in self.cluster_counts:
                raise InputError(
                    f"clusters {cluster_count}: must be from {self.cluster_counts.min()} to "
                    f"{self.cluster_counts.max()} for these recordings"
                )
            return replace(self, selected_level=self.cluster_counts.tolist().index(cluster_count))
        if mean_duration_s is None:
            return self
        closest = self.select_closest_level(mean_duration_s)
        if abs(np.log(closest.mean_duration_s / mean_duration_s)) > np.log(_MAX_DURATION_RATIO):
            raise InputError(
                f"span {mean_duration_s:g}: the closest hierarchy level of these recordings has a "
                f"mean segment duration of {closest.mean_duration_s:.1f} s"
            )
        return closest


def _renumber_by_first_occurrence(level: Array, paths: Sequence[Array]) -> Array:
    first_steps: dict[int, list[int]] = {}
    for path in paths:
        for cluster, step in zip(*np.unique(level[path], return_index=True), strict=True):
            first_steps.setdefault(cluster, []).append(step)
    order = sorted(set(level), key=lambda cluster: np.median(first_steps.get(cluster, np.inf)))
    return np.array([order.index(cluster) for cluster in level])


def merge_states(
    paths: Sequence[Array], cue_signals: Mapping[Cue, Array], state_count: int, config: AutoConfig
) -> list[Array]:
    """Return each state's cluster, (state_count,), before any merge and after each.

    `paths` holds each recording's states by step. `cue_signals` is concatenated over recordings.
    """
    states, levels = np.concatenate(paths), [np.arange(state_count)]
    cumulative_sums = {
        cue: np.vstack([np.zeros_like(signals[:1]), signals.cumsum(0, dtype=float)])
        for cue, signals in cue_signals.items()
    }
    while True:
        clusters = levels[-1][states]
        runs = StateRuns.from_states(clusters, paths)
        if not len(runs.change_points):
            return levels
        strengths = _compute_boundary_strengths(
            clusters, runs, cumulative_sums, state_count, config
        )
        first, second = np.unravel_index(strengths.argmin(), strengths.shape)
        levels.append(np.where(levels[-1] == second, first, levels[-1]))


def _compute_boundary_strengths(
    clusters: Array,
    runs: StateRuns,
    cumulative_sums: Mapping[Cue, Array],
    state_count: int,
    config: AutoConfig,
) -> Array:
    """Return a symmetric matrix, (states, states). It is infinite for clusters that are never adjacent."""
    steps, run_indices = runs.change_points, np.flatnonzero(runs.has_predecessor)
    window = config.inference.to_steps(config.relative_boundary_window)
    left_lengths = np.minimum(runs.lengths[run_indices - 1], window)
    right_lengths = np.minimum(runs.lengths[run_indices], window)
    # Smoothing gives a large change of scene a brief state of its own, halfway between two phases.
    # As in Ward's criterion, a change counts by the root of the shorter run's length.
    shorter_lengths = np.minimum(runs.lengths[run_indices - 1], runs.lengths[run_indices])
    scene_weights = np.sqrt(np.minimum(1, shorter_lengths / config.inference.steps_per_time_scale))
    pairs = clusters[steps - 1], clusters[steps]
    transition_counts = np.zeros((state_count, state_count))
    np.add.at(transition_counts, pairs, 1)

    def accumulate_changes(cue: Cue) -> Array:
        """Return signed sums, (source, target, signals), in which inconsistent changes cancel."""
        sums = cumulative_sums[cue]
        changes = (sums[steps + right_lengths] - sums[steps]) / right_lengths[:, None]
        changes -= (sums[steps] - sums[steps - left_lengths]) / left_lengths[:, None]
        if cue == Cue.SCENE:
            changes *= scene_weights[:, None]
        totals = np.zeros((state_count, state_count, sums.shape[1]))
        np.add.at(totals, pairs, changes)
        return totals

    jaw, direction, speed, scene = map(accumulate_changes, Cue)
    jaw, direction, scene, speed_increase, speed_decrease = (
        np.linalg.norm(totals, axis=-1)
        for totals in (jaw, direction, scene, np.maximum(speed, 0), np.minimum(speed, 0))
    )
    total_changes = (
        jaw
        + config.direction_weight * (direction + scene)
        + config.speed_weight * (speed_increase - speed_decrease)
    )
    adjacency_counts = transition_counts + transition_counts.T
    mean_changes = (total_changes + total_changes.T) / np.maximum(adjacency_counts, 1)
    run_counts = np.bincount(clusters[runs.starts], minlength=state_count)
    min_run_counts = np.maximum(np.minimum.outer(run_counts, run_counts), 1)
    frequencies = np.clip(adjacency_counts / min_run_counts, 1e-9, 1)
    strengths = mean_changes - config.rarity_weight * np.log(frequencies)
    return np.where(adjacency_counts > 0, strengths, np.inf)
