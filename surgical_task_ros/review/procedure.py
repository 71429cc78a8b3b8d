"""Per-task duration, count and first start in a recording, with reference ranges."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from surgical_task_ros.core.spans import UNLABELED, Labels, sort_naturally
from surgical_task_ros.models.model import Model
from surgical_task_ros.review.groups import Grouping, SpanMeasures

_HEADER = (
    "recording task order seconds usual_seconds_low usual_seconds_high count usual_count_low "
    "usual_count_high first_start_s usual_first_start_low_s usual_first_start_high_s labelled_by"
)
_GROUP_HEADER = ("group", "path_length_m", "smoothness", "reference_distance")
Range = list[float] | None  # [10th percentile, 90th percentile]
TaskMeasures = tuple[float, int, float | None]  # A task's (duration_s, count, first_start_s).
_ABSENT_TASK: TaskMeasures = (0.0, 0, None)


@dataclass(frozen=True)
class CaseMeasures:
    duration_s: float  # From the first start to the last end.
    tasks: Mapping[str, TaskMeasures]  # In the order of their first starts.

    @classmethod
    def from_labels(cls, labels: Labels) -> "CaseMeasures":
        spans, tasks = labels.task_spans, dict[str, TaskMeasures]()
        for span in spans:
            duration_s, count, first_start_s = tasks.get(span.task, (0.0, 0, span.start_s))
            tasks[span.task] = duration_s + span.end_s - span.start_s, count + 1, first_start_s
        return cls(max(span.end_s for span in spans) - spans[0].start_s, tasks)


@dataclass(frozen=True)
class ReferenceRanges:
    recording_count: int
    duration_range_s: Range
    tasks: Mapping[str, tuple[Range, ...]]  # One range for each of the `TaskMeasures`.


def has_predicted_tasks(labels: Labels | None) -> bool:
    """Return whether a model is the author of any task span."""
    return labels is not None and any(span.task != UNLABELED for span in labels.predicted_spans)


def _measure_cases(labels_by_name: Mapping[str, Labels | None]) -> dict[str, CaseMeasures]:
    return {
        name: CaseMeasures.from_labels(labels)
        for name, labels in labels_by_name.items()
        if labels and labels.task_spans
    }


def _compute_reference(name: str, cases: Mapping[str, CaseMeasures]) -> ReferenceRanges:
    """Return the ranges over all `cases` except `name`."""
    other_cases = [case for other_name, case in cases.items() if other_name != name]
    tasks = {}
    for task in sort_naturally({task for case in other_cases for task in case.tasks}):
        rows = (case.tasks.get(task, _ABSENT_TASK) for case in other_cases)
        tasks[task] = tuple(map(_compute_range, zip(*rows, strict=True)))
    duration_range_s = _compute_range([case.duration_s for case in other_cases])
    return ReferenceRanges(len(other_cases), duration_range_s, tasks)


def compute_training_references(model: Model, names: Sequence[str]) -> dict[str, ReferenceRanges]:
    """Return the ranges over the model's training recordings for each of `names`, without itself.

    A format 1 model stores only the ranges over all of its recordings.
    """
    if model.recordings:
        recordings = [recording for recording in model.recordings if not recording.is_taught]
        cases = _measure_cases({recording.name: recording.labels for recording in recordings})
        overall_reference = _compute_reference("", cases)
        return {
            name: _compute_reference(name, cases) if name in cases else overall_reference
            for name in names
        }
    tasks = {}
    for task, statistics in model.statistics.tasks.items():
        ranges = statistics.duration_range_s, statistics.count_range, statistics.first_start_range_s
        tasks[task] = tuple(list(percentiles[::2]) or None for percentiles in ranges)
    return dict.fromkeys(names, ReferenceRanges(len(model.statistics.recordings), None, tasks))


def iter_procedure_rows(
    labels: Mapping[str, Labels | None],
    references: Mapping[str, ReferenceRanges],
    grouping: Grouping | None = None,
    span_measures: Sequence[SpanMeasures] = (),
) -> Iterator[Sequence[object]]:
    """Yield the header of procedure.csv and a row for each recording and task.

    A recording's tasks come in order of first start, followed by the reference tasks that it lacks.
    Without an item in `references`, the ranges are those of the other recordings.
    """
    yield [*_HEADER.split(), *(_GROUP_HEADER if grouping else ())]
    measures_by_row: dict[tuple[str, str], list[SpanMeasures]] = {}
    for item in span_measures:
        measures_by_row.setdefault((item.recording, item.task), []).append(item)
    cases, no_range = _measure_cases(labels), (None, None)
    for name, case in cases.items():
        reference = references.get(name) or _compute_reference(name, cases)
        author = "model" if has_predicted_tasks(labels[name]) else ""
        for order, task in enumerate({**case.tasks, **reference.tasks}, 1):
            measures, values = case.tasks.get(task, _ABSENT_TASK), list[float | None]()
            for measure, limits in zip(
                measures, reference.tasks.get(task, [None] * 3), strict=True
            ):
                values += [measure, *(limits or no_range)]
            cells = ("" if value is None else round(value, 1) for value in values)
            row = [name, task, order if task in case.tasks else "", *cells, author]
            if grouping:
                row += [
                    grouping.groups.get(name, ""),
                    *_summarize_spans(measures_by_row.get((name, task), [])),
                ]
            yield row


def _summarize_spans(spans: Sequence[SpanMeasures]) -> Iterator[float | str]:
    """Yield the total path length, the median smoothness and the median distance, where known."""
    for field in _GROUP_HEADER[1:]:
        values = [value for span in spans if not np.isnan(value := getattr(span, field))]
        is_total = field == "path_length_m"
        yield round(sum(values) if is_total else float(np.median(values)), 3) if values else ""


def _compute_range(values: Sequence[float | None]) -> Range:
    valid_values = [value for value in values if value is not None]
    return np.percentile(valid_values, [10, 90]).tolist() if valid_values else None
