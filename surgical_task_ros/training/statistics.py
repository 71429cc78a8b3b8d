"""Statistics of the labels: the transition prior, and each task's durations and counts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import NO_TASK, Labels, find_runs
from surgical_task_ros.models.model import TaskStatistics, TrainingStatistics
from surgical_task_ros.models.recording_info import RecordingInfo
from surgical_task_ros.models.transitions import TransitionPrior


def fit_transition_prior(
    recordings: Sequence[RecordingInfo], tasks: Sequence[str], period_s: float, weight: float
) -> TransitionPrior:
    """Return the transition counts, the tasks that can overlap, and the fraction of idle time."""
    counts = np.zeros((len(tasks) + 1,) * 2)
    can_overlap = np.zeros((len(tasks),) * 2, bool)
    idle_ticks = labeled_ticks = 0
    for recording in recordings:
        if (labels := recording.labels) is None:
            continue
        times_s = recording.get_times_s(period_s)
        if labels.clip_tasks:  # Any of them may overlap, and any tick may be idle.
            is_listed = np.isin(tasks, list(labels.tasks))
            can_overlap |= np.outer(is_listed, is_listed)
            idle_ticks += len(times_s)
            labeled_ticks += len(times_s)
            continue
        is_labeled = labels.get_labeled_mask(times_s)
        is_active = labels.get_active_mask(times_s, tasks)[is_labeled]
        idle_ticks += int((~is_active.any(1)).sum())
        labeled_ticks += len(is_active)
        can_overlap |= _find_overlaps(is_active)
        task_indices = labels.get_current_indices(times_s, tasks)
        for source, target in _list_transitions(task_indices, is_labeled, recording.is_taught):
            counts[source, target] += 1
    return TransitionPrior(counts, can_overlap, idle_ticks / max(labeled_ticks, 1), weight)


def compute_training_statistics(
    recordings: Sequence[RecordingInfo], tasks: Sequence[str], period_s: float
) -> TrainingStatistics:
    """Return totals over all `recordings`, and reference ranges over the trained ones.

    Taught recordings are excluded from the ranges because their labels may be partial.
    """
    all_labels = [recording.labels for recording in recordings if recording.labels]
    trained_labels = [r.labels for r in recordings if r.labels and not r.is_taught]
    task_statistics = {}
    for task in tasks:
        totals = _compute_task_statistics(all_labels, task)
        is_trained = any(task in labels.tasks for labels in trained_labels)
        task_statistics[task] = replace(
            _compute_task_statistics(trained_labels if is_trained else [], task),
            duration_s=totals.duration_s,
            clip_count=totals.clip_count,
            predicted_duration_s=totals.predicted_duration_s,
        )
    idle_ticks = unlabeled_ticks = 0
    for recording in recordings:
        times_s = recording.get_times_s(period_s)
        if recording.labels is None:
            unlabeled_ticks += len(times_s)
            continue
        is_labeled = recording.labels.get_labeled_mask(times_s)
        is_active = recording.labels.get_active_mask(times_s, tasks).any(1)
        idle_ticks += int((is_labeled & ~is_active).sum())
        unlabeled_ticks += int((~is_labeled).sum())
    names = [recording.name for recording in recordings]
    return TrainingStatistics(
        names, task_statistics, idle_ticks * period_s, unlabeled_ticks * period_s
    )


def _find_overlaps(is_active: Array) -> Array:
    """Return (tasks, tasks) booleans. An overlap of a few ticks is label noise at a boundary."""
    overlap_ticks = is_active.T.astype(np.float32) @ is_active
    shorter_ticks = np.minimum.outer(overlap_ticks.diagonal(), overlap_ticks.diagonal())
    return np.asarray(overlap_ticks > np.maximum(2, 0.1 * shorter_ticks))


def _list_transitions(
    task_indices: Array, is_labeled: Array, is_taught: bool
) -> list[tuple[int, int]]:
    """Return the (source, target) task indices of each transition.

    A taught recording may label only a few spans, so no transition crosses its unlabeled ticks.
    """
    if is_taught:
        paths = [
            task_indices[start:end] for start, end in find_runs(is_labeled) if is_labeled[start]
        ]
    else:
        paths = [np.r_[NO_TASK, task_indices[is_labeled]]]
    return [
        pair for path in paths for pair in pairwise(path[[start for start, _ in find_runs(path)]])
    ]


def _compute_task_statistics(all_labels: Sequence[Labels], task: str) -> TaskStatistics:
    timed_labels = [labels for labels in all_labels if labels.task_spans]
    span_lists = [[s for s in labels.task_spans if s.task == task] for labels in timed_labels]
    durations_s = [sum(span.end_s - span.start_s for span in spans) for spans in span_lists]
    predicted = [s for labels in timed_labels for s in labels.predicted_spans if s.task == task]
    return TaskStatistics(
        duration_s=sum(durations_s),
        clip_count=sum(task in labels.clip_tasks for labels in all_labels),
        duration_range_s=_compute_range(durations_s),
        count_range=_compute_range([len(spans) for spans in span_lists]),
        first_start_range_s=_compute_range([spans[0].start_s for spans in span_lists if spans]),
        predicted_duration_s=sum(span.end_s - span.start_s for span in predicted),
    )


def _compute_range(values: Sequence[float]) -> list[float]:
    """Return the 10th, 50th and 90th percentiles, or an empty list if there are no values."""
    return np.percentile(values, [10, 50, 90]).tolist() if values else []
