"""Timestamp supervision: from one labeled point in each span to the spans themselves.

The caller fits a teacher on short seed spans around the points. `expand_points` then puts each
boundary where the teacher's probabilities best separate two adjacent points. There is one round
only: refitting the teacher on the expanded spans reinforces its errors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import pairwise

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import Labels, Point, Span, find_unlabeled_spans
from surgical_task_ros.features.config import to_fractional_ticks
from surgical_task_ros.features.table import FeatureTable

_EXCLUDED_LOG_PROBABILITY = -1e3


@dataclass(frozen=True)
class PointLabelConfig:
    seed_s: float = 0.5  # A seed span extends this far on each side of its point…
    seed_fraction: float = 0.25  # …or this fraction of the gap to the next point, if that is less.


_CONFIG = PointLabelConfig()


class GapPolicy(Enum):
    """What may lie between the spans of two adjacent points."""

    NOTHING = auto()
    NO_TASK = auto()
    OTHER_TASKS = auto()  # The gap stays unlabeled.


def has_points(table: FeatureTable) -> bool:
    return bool(table.labels and table.labels.points)


def infer_gap_policy(tables: Sequence[FeatureTable]) -> GapPolicy:
    """Return `NO_TASK` if any labels have idle time or a task often repeats, else `NOTHING`."""
    all_labels = [table.labels for table in tables if table.labels]
    pairs = [pair for labels in all_labels for pair in pairwise(labels.points)]
    single_point_count = sum(len(labels.points) == 1 for labels in all_labels)
    repeat_count = single_point_count + sum(a.task == b.task for a, b in pairs)
    has_repeats = repeat_count > _CONFIG.seed_fraction * (single_point_count + len(pairs))
    has_idle_time = has_repeats or any(map(_has_idle_ticks, tables))
    return GapPolicy.NO_TASK if has_idle_time else GapPolicy.NOTHING


def add_seed_spans(tables: Sequence[FeatureTable], gap_policy: GapPolicy) -> list[FeatureTable]:
    """Return `tables` with each point replaced by a short span around it."""
    return [_seed_points(table, gap_policy) if has_points(table) else table for table in tables]


def expand_points(
    table: FeatureTable, probabilities: Array, tasks: Sequence[str], gap_policy: GapPolicy
) -> FeatureTable:
    """Return `table` with each point replaced by its span under (ticks, tasks) `probabilities`."""
    assert table.labels
    points, times_s = _get_uncovered_points(table.labels), table.times_s
    point_ticks = np.minimum(np.searchsorted(times_s, [p.time_s for p in points]), len(table) - 1)
    is_occupied = np.zeros(len(table), bool)  # A point's span cannot extend into an existing one.
    for span in table.labels.spans:
        if not any(span.start_s <= point.time_s < span.end_s for point in points):
            is_occupied[span.get_tick_slice(times_s)] = True
    task_indices = [None, *(tasks.index(point.task) for point in points), None]
    start_ticks, end_ticks = [], []
    for (left, right), task_pair in zip(
        pairwise([0, *point_ticks, len(table)]), pairwise(task_indices), strict=True
    ):
        log_probabilities = _compute_log_probabilities(
            probabilities[left:right], is_occupied[left:right], task_pair, gap_policy
        )
        end_offset, start_offset = _find_boundaries(*log_probabilities)
        end_ticks.append(left + end_offset)
        start_ticks.append(left + start_offset)
    edges_s = np.maximum(0, np.r_[times_s, table.duration_s]).tolist()
    spans = [
        Span(edges_s[start], edges_s[max(end, tick + 1)], point.task)
        for point, tick, start, end in zip(
            points, point_ticks, start_ticks[:-1], end_ticks[1:], strict=True
        )
    ]
    idle_spans = [Span(0.0, table.duration_s, "")] if gap_policy == GapPolicy.NO_TASK else []
    return _replace_points(table, spans, idle_spans)


def _has_idle_ticks(table: FeatureTable) -> bool:
    if not table.labels:
        return False
    is_active = table.labels.get_active_mask(table.times_s, list(table.labels.tasks)).any(1)
    return bool((table.labels.get_labeled_mask(table.times_s) & ~is_active).any())


def _get_uncovered_points(labels: Labels) -> list[Point]:
    """Return the points that lie in no span of the same task."""
    return [
        point
        for point in labels.points
        if not any(
            s.task == point.task and s.start_s <= point.time_s < s.end_s for s in labels.spans
        )
    ]


def _seed_points(table: FeatureTable, gap_policy: GapPolicy) -> FeatureTable:
    assert table.labels
    points, duration_s = _get_uncovered_points(table.labels), table.duration_s
    max_radius_s = to_fractional_ticks(_CONFIG.seed_s) * table.period_s
    times_s = [min(point.time_s, duration_s - table.period_s) for point in points]
    gaps_s = np.diff([-np.inf, *times_s, np.inf])
    radii_s = np.clip(_CONFIG.seed_fraction * gaps_s, table.period_s, max_radius_s).tolist()
    spans = [
        Span(max(0.0, time_s - before_s), min(duration_s, time_s + after_s), point.task)
        for point, time_s, (before_s, after_s) in zip(
            points, times_s, pairwise(radii_s), strict=True
        )
    ]
    idle_spans = _find_idle_seeds(points, duration_s) if gap_policy == GapPolicy.NO_TASK else []
    return _replace_points(table, spans, idle_spans)


def _find_idle_seeds(points: Sequence[Point], duration_s: float) -> list[Span]:
    """Return no-task seeds: midway between two points of one task, or far from a single point."""
    fraction = _CONFIG.seed_fraction
    if len(points) == 1:
        time_s = points[0].time_s
        if time_s > duration_s / 2:
            return [Span(0.0, fraction * time_s, "")]
        return [Span(duration_s - fraction * (duration_s - time_s), duration_s, "")]
    repeats_s = [(a.time_s, b.time_s) for a, b in pairwise(points) if a.task == b.task]
    return [
        Span((a + b - fraction * (b - a)) / 2, (a + b + fraction * (b - a)) / 2, "")
        for a, b in repeats_s
    ]


def _replace_points(
    table: FeatureTable, point_spans: Sequence[Span], idle_spans: Sequence[Span]
) -> FeatureTable:
    """Add `point_spans`, drop the points, and mark time outside all spans as unlabeled."""
    assert table.labels
    spans = [*table.labels.spans, *point_spans]
    spans += find_unlabeled_spans([*spans, *idle_spans], table.duration_s)
    nonempty_spans = tuple(sorted(span for span in spans if span.end_s > span.start_s))
    return replace(table, labels=replace(table.labels, spans=nonempty_spans, points=()))


def _compute_log_probabilities(
    probabilities: Array,
    is_occupied: Array,
    task_pair: tuple[int | None, int | None],
    gap_policy: GapPolicy,
) -> tuple[Array, Array, Array]:
    """Return (ticks,) log probabilities of the earlier task, of neither, and of the later task.

    `task_pair` holds the task indices of two adjacent points, with None at a recording's ends.
    """
    excluded = np.full(len(is_occupied), _EXCLUDED_LOG_PROBABILITY)
    earlier, later = (
        excluded
        if task is None
        else np.where(is_occupied, excluded, _to_log_scale(probabilities[:, task]))
        for task in task_pair
    )
    if gap_policy == GapPolicy.NOTHING and None not in task_pair:
        neither = excluded
    else:
        columns = list({task for task in task_pair if task is not None})
        neither = _to_log_scale(1 - probabilities[:, columns].sum(1))
    return earlier, np.where(is_occupied, 0, neither), later


def _to_log_scale(probabilities: Array) -> Array:
    return np.asarray(np.log(np.maximum(0, probabilities) + 1e-3))


def _find_boundaries(earlier: Array, neither: Array, later: Array) -> tuple[int, int]:
    """Return the most likely end tick of the earlier task and start tick of the later one."""
    end_gains = np.r_[0, np.cumsum(earlier - neither)]
    start_gains = np.r_[np.cumsum((later - neither)[::-1])[::-1], 0]
    start = int((np.maximum.accumulate(end_gains) + start_gains).argmax())
    return int(end_gains[: start + 1].argmax()), start
