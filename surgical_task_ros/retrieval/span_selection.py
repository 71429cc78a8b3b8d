"""Selection of labeled spans by task, by column, and by their distance from the others."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError, logger
from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import UNLABELED, Labels, Span, normalize_name, sort_naturally
from surgical_task_ros.io.probe import get_duration_s, probe_streams
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.io.tables import write_table
from surgical_task_ros.retrieval.index import load_indexes, select_index_features
from surgical_task_ros.retrieval.similarity import compute_outlier_scores, describe_span

MAX_OUTLIER_SCORE = 3.5  # The usual limit for a robust z-score (Iglewicz and Hoaglin 1993).


@dataclass(frozen=True)
class LabeledSpan:
    recording: Recording
    span: Span

    @property
    def columns(self) -> dict[str, str]:
        """Its label row's other columns and its recording's, by normalized name."""
        pairs = (*self.recording.metadata.items(), *self.span.attributes)
        return {normalize_name(column): value for column, value in pairs}


@dataclass(frozen=True)
class Outlier:
    recording: str
    span: Span
    score: float


def parse_conditions(entries: Sequence[str]) -> dict[str, list[str]]:
    """Return the accepted values by normalized column, for `COLUMN=VALUE` entries."""
    conditions: dict[str, list[str]] = {}
    for entry in entries:
        column, separator, value = entry.partition("=")
        if not (separator and column.strip()):
            raise InputError(f"--where {entry!r}: write COLUMN=VALUE")
        conditions.setdefault(normalize_name(column), []).append(value)
    return conditions


def read_labeled_spans(
    recordings: Sequence[Recording], context: ExecutionContext
) -> list[LabeledSpan]:
    """Return every span of a task, in the order of `recordings` and then of time."""
    by_name = {recording.name: recording for recording in recordings}
    spans = [
        LabeledSpan(by_name[name], span)
        for name, labels in context.map_valid(_read_labels, recordings, "reading labels")
        for span in (labels.task_spans if labels else ())
    ]
    if not spans:
        raise InputError(f"{recordings[0].path}: no recording has a labeled span (see --labels)")
    return spans


def _read_labels(recording: Recording) -> tuple[str, Labels | None]:
    return recording.name, recording.read_labels(get_duration_s(probe_streams(recording)))


def filter_spans(
    spans: Sequence[LabeledSpan], tasks: Sequence[str], conditions: Mapping[str, Sequence[str]]
) -> list[LabeledSpan]:
    """Return the spans of `tasks`, if any are given, that have an accepted value in each column."""
    known_tasks = {item.span.task for item in spans}
    if unknown := [task for task in tasks if task not in known_tasks]:
        listing = ", ".join(sort_naturally(known_tasks))
        raise InputError(f"--tasks: no span has the task {unknown[0]!r}, only {listing}")
    selected = [item for item in spans if not tasks or item.span.task in tasks]
    for column, values in conditions.items():
        if not any(column in item.columns for item in spans):
            listing = ", ".join(sorted({name for item in spans for name in item.columns}))
            raise InputError(f"--where: there is no column {column!r}, only {listing or 'none'}")
        accepted, candidates = set(map(_normalize_value, values)), selected
        selected = [s for s in selected if _normalize_value(s.columns.get(column, "")) in accepted]
        if not selected:
            listing = ", ".join(
                sort_naturally({repr(s.columns.get(column, "")) for s in candidates})[:8]
            )
            raise InputError(f"--where: no span has {column}={values[0]}; its values are {listing}")
    return selected


def _normalize_value(text: str) -> str | float:
    """Spreadsheets rewrite `True` as `TRUE`, and `1` as `1.0` or `1,0`."""
    with suppress(ValueError):
        if math.isfinite(number := float(text.replace(",", "."))):
            return number
    return normalize_name(text)


def describe_spans(spans: Sequence[LabeledSpan], context: ExecutionContext) -> dict[int, Array]:
    """Return `describe_span` by position in `spans`, where the recording can be indexed."""
    recordings = list({item.recording.name: item.recording for item in spans}.values())
    query = max(recordings, key=lambda recording: len(recording.inputs))
    features = select_index_features(query, recordings, None)
    indexes = {index.name: index for index in load_indexes(recordings, features, None, context)}
    return {
        position: describe_span(indexes[item.recording.name], item.span)
        for position, item in enumerate(spans)
        if item.recording.name in indexes
    }


def group_by_task(spans: Sequence[LabeledSpan], positions: Iterable[int]) -> dict[str, list[int]]:
    positions_by_task: dict[str, list[int]] = {}
    for position in positions:
        positions_by_task.setdefault(spans[position].span.task, []).append(position)
    return positions_by_task


def score_outliers(spans: Sequence[LabeledSpan], context: ExecutionContext) -> Array:
    """Return each span's outlier score among those of its task."""
    points, scores = describe_spans(spans, context), np.zeros(len(spans))
    for positions in group_by_task(spans, points).values():
        scores[positions] = compute_outlier_scores(np.array([points[p] for p in positions]))
    return scores


def drop_outliers(
    spans: Sequence[LabeledSpan], context: ExecutionContext
) -> tuple[list[LabeledSpan], list[Outlier]]:
    """Return the other spans, and the outliers with the highest score first."""
    scored = list(zip(spans, score_outliers(spans, context).tolist(), strict=True))
    outliers = [Outlier(s.recording.name, s.span, z) for s, z in scored if z > MAX_OUTLIER_SCORE]
    outliers.sort(key=lambda outlier: -outlier.score)
    return [item for item, score in scored if score <= MAX_OUTLIER_SCORE], outliers


def report_outliers(path: Path, outliers: Sequence[Outlier]) -> None:
    """Log each outlier, and write a table of them."""
    rows = [
        (
            item.recording,
            round(item.span.start_s, 3),
            round(item.span.end_s, 3),
            item.span.task,
            round(item.score, 1),
        )
        for item in outliers
    ]
    for row in rows:
        logger.warning("%s, %g s to %g s: dropped this %s, whose outlier score is %g", *row)
    write_table(path, [("recording", "start", "end", "label", "score"), *rows])


def restrict_labels(spans: Sequence[LabeledSpan]) -> list[Recording]:
    """Return the recordings of `spans`, in whose labels every other span is unlabeled."""
    spans_by_name: dict[str, tuple[Recording, set[Span]]] = {}
    for item in spans:
        spans_by_name.setdefault(item.recording.name, (item.recording, set()))[1].add(item.span)
    return [
        replace(recording, label_reader=partial(_read_selected_labels, recording, selected))
        for recording, selected in spans_by_name.values()
    ]


def _read_selected_labels(recording: Recording, selected: set[Span], duration_s: float) -> Labels:
    labels = recording.read_labels(duration_s) or Labels()
    spans = (
        span if span in selected else Span(span.start_s, span.end_s, UNLABELED, span.author)
        for span in labels.spans
    )
    return replace(labels, spans=tuple(spans))
