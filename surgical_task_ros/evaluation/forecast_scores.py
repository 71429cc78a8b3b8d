"""Scores of the forecast, each beside that of a prior on the training durations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import Labels
from surgical_task_ros.inference.timeline import Timeline
from surgical_task_ros.models.model import Model

# An alert fires when the time remaining first falls to `_ALERT_S` in a span of `_MIN_ALERT_SPAN_S`.
_ALERT_S, _MIN_ALERT_SPAN_S = 1.0, 2.0
_ALERT_RANGE_S = (0.3, 2.0)  # The true times remaining at which it is a hit.


@dataclass(frozen=True)
class ForecastPrior:
    """What the training labels say without any input."""

    successors: Sequence[str]  # The most frequent one of each task, and then of "no task".
    span_durations_s: Mapping[str, Sequence[float]]  # By task.
    operation_durations_s: Sequence[float]

    @classmethod
    def from_model(cls, model: Model) -> "ForecastPrior":
        tasks = model.task_names
        span_lists = [info.labels.task_spans for info in model.recordings if info.labels]
        spans = [span for task_spans in span_lists for span in task_spans]
        return cls(
            [tasks[index] for index in model.transition_prior.counts[:, :-1].argmax(1)],
            {task: [s.end_s - s.start_s for s in spans if s.task == task] for task in tasks},
            [max(span.end_s for span in task_spans) for task_spans in span_lists if task_spans],
        )


def predict_remaining_s(durations_s: Sequence[float], elapsed_s: Array) -> Array:
    """Return the median of the durations that exceed `elapsed_s`, minus it, or 0 if none does."""
    ordered_s = np.sort(durations_s)
    medians_s = np.array([*(np.median(ordered_s[n:]) for n in range(len(ordered_s))), 0])
    return np.asarray(
        np.maximum(0, medians_s[np.searchsorted(ordered_s, elapsed_s, "right")] - elapsed_s)
    )


def collect_forecast_samples(
    timeline: Timeline, true: Labels, prior: ForecastPrior
) -> dict[str, list[float]]:
    """Return one recording's samples of each score, at the ticks whose task is correct."""
    samples: dict[str, list[float]] = {}

    def add_samples(key: str, values: Array | Sequence[float]) -> None:
        samples.setdefault(key, []).extend(np.asarray(values, float).tolist())

    elapsed_s, median_s, low_s, high_s, procedure_s = timeline.forecast_times_s.T
    spans = [span for span in true.task_spans if span.task in timeline.tasks]
    for span, following in zip(spans, [*spans[1:], None], strict=False):
        task, ticks = timeline.tasks.index(span.task), span.get_tick_slice(timeline.times_s)
        is_scored = (timeline.current_tasks[ticks] == task) & ~np.isnan(median_s[ticks])
        if not len(rows := ticks.start + np.flatnonzero(is_scored)):
            continue
        true_s = span.end_s - timeline.times_s[rows]
        add_samples("interval_coverage", 100 * ((low_s[rows] <= true_s) & (true_s <= high_s[rows])))
        baseline_s = predict_remaining_s(prior.span_durations_s[span.task], elapsed_s[rows])
        for suffix, predicted_s in (("", median_s[rows]), ("_baseline", baseline_s)):
            add_samples(f"time_remaining_error{suffix}_s", abs(predicted_s - true_s))
            if span.end_s - span.start_s >= _MIN_ALERT_SPAN_S:
                lead_s = next(iter(true_s[predicted_s <= _ALERT_S]), np.inf)
                is_hit = _ALERT_RANGE_S[0] <= lead_s <= _ALERT_RANGE_S[1]
                add_samples(f"alert_hits{suffix}", [100 * is_hit])
        if following:
            is_next = timeline.next_tasks[rows[true_s <= 1]] == timeline.tasks.index(following.task)
            add_samples("last_second_next_task", 100 * is_next)
            is_successor = prior.successors[task] == following.task
            add_samples("last_second_next_task_baseline", [100 * is_successor] * len(is_next))
    if spans:
        true_s = max(span.end_s for span in spans) - timeline.times_s
        rows = np.flatnonzero(~np.isnan(procedure_s) & (true_s > 0))
        baseline_s = predict_remaining_s(prior.operation_durations_s, timeline.times_s[rows])
        add_samples("procedure_remaining_error_s", abs(procedure_s[rows] - true_s[rows]))
        add_samples("procedure_remaining_error_baseline_s", abs(baseline_s - true_s[rows]))
    return samples


def average_samples(all_samples: Sequence[Mapping[str, Sequence[float]]]) -> dict[str, float]:
    """Return each score's mean over the samples of all recordings, if it has any."""
    pooled: dict[str, list[float]] = {}
    for samples in all_samples:
        for key, values in samples.items():
            pooled.setdefault(key, []).extend(values)
    return {key: float(np.mean(values)) for key, values in pooled.items() if values}
