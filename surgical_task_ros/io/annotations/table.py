"""Span tables: the native `start,end,label`, and the variants of BORIS and Cataract-1K."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from surgical_task_ros.core.errors import MAX_DURATION_S, InputError
from surgical_task_ros.core.spans import (
    ACCEPTED,
    MANUAL,
    UNLABELED,
    Attributes,
    Author,
    Labels,
    Point,
    Span,
    list_attribute_titles,
    normalize_name,
)
from surgical_task_ros.io.annotations.base import (
    AUTHOR_COLUMN,
    BY_MODEL,
    CONTROL_CHARACTER,
    LabelEntry,
    LabelTarget,
    build_labels,
    get_max_end_s,
    parse_attributes,
)
from surgical_task_ros.io.annotations.boris_events import convert_to_media_times, is_boris_header
from surgical_task_ros.io.annotations.scope import OFFSET_TITLE, SECTION_TITLE, Interval, RowScope
from surgical_task_ros.io.annotations.times import TimeColumn, get_row_rate
from surgical_task_ros.io.tables import (
    Table,
    TableRow,
    describe_header_mismatch,
    read_table,
    write_table,
)

HEADER = "start,end,label"
COMMENT_NAMES = ("comment", "comments", "note", "notes", "remark", "remarks", "description")
_START_NAMES = ("start", "start_time", "sec", "begin", "begin_time", "onset")
_END_NAMES = ("end", "end_time", "endsec", "stop", "stop_time", "offset")
_LABEL_NAMES = (
    "label",
    "task",
    "phase",
    "gesture",
    "behavior",
    "behaviour",
    "step",
    "action",
    "activity",
)
_DERIVED_NAMES = ("duration", "original")  # The second is the review page's.
# BORIS's own columns, which describe the observation or repeat the times.
_BORIS_COLUMN = re.compile(
    r"observation.*|.*duration.*|source|media.*|fps.*|subject|behavior.*|image.*|description|.*offset.*"
)


def is_span_header(names: Sequence[str]) -> bool:
    return all(set(names) & set(aliases) for aliases in (_START_NAMES, _END_NAMES))


@dataclass(frozen=True)
class SpanTable:
    """A row is a span, a point if it has only a start, or a clip-level task if it has no times."""

    table: Table

    @classmethod
    def from_table(cls, table: Table) -> "SpanTable":
        if not table.rows and not _has_native_header(table):
            raise InputError(f"{describe_header_mismatch(table.path, HEADER)}, and rows below it")
        if is_boris_header(table.columns):
            time_columns = [column for column in cls(table)._time_columns if column is not None]
            table = convert_to_media_times(table, time_columns)
        return cls(table)

    @cached_property
    def recording_names(self) -> Collection[str] | None:
        is_empty_export = not self.table.rows and "recording" in self.table.columns
        return () if is_empty_export else self._scope.rows_by_recording

    @property
    def warnings(self) -> list[str]:
        titles, label_column = self.table.header.cells, self._label_column
        unused = ", ".join(
            titles[column]
            for column, name in enumerate(self.table.columns)
            if name in _LABEL_NAMES and column != label_column
        )
        warning = f"{self.table.path}: using the column {titles[label_column]}, not {unused}"
        return [warning] if unused else []

    def get_labels(self, names: Sequence[str], target: LabelTarget, duration_s: float) -> Labels:
        table, rows = self.table, self._scope.select_rows(names)
        author_column, type_column = map(table.find_column, (AUTHOR_COLUMN, "behavior_type"))
        row_rate = get_row_rate(table, rows)
        time_columns = [TimeColumn(table, index, target, row_rate) for index in self._time_columns]
        intervals: dict[int, Interval] = {}
        entries, clip_tasks, predicted_count = [], [], 0
        for row in rows:
            task = table.get_text(row, self._label_column)
            has_start, has_end = (bool(table.get_text(row, index)) for index in self._time_columns)
            author_text = normalize_name(table.get_text(row, author_column))
            author: Author = ACCEPTED if author_text == ACCEPTED else MANUAL
            is_predicted, location = author_text == BY_MODEL, f"line {row.line_number}"
            predicted_count += is_predicted
            if not task and (has_start or has_end):
                raise table.make_error(row, "has a time but no label")
            if has_start and has_end and table.get_text(row, type_column) != "POINT":
                start_s, end_s = (column.parse_time_s(row) for column in time_columns)
                intervals[row.line_number] = start_s, end_s
                span = Span(start_s, end_s, task, author, self._read_attributes(row))
                entries.append(LabelEntry(location, span, is_predicted))
            elif has_start and task != UNLABELED:
                point = Point(time_columns[0].parse_time_s(row), task)
                intervals[row.line_number] = point.time_s, point.time_s
                entries.append(LabelEntry(location, point, is_predicted))
            elif has_start or has_end:
                raise table.make_error(
                    row, "needs an end" if has_start else "has an end but no start"
                )
            elif task == UNLABELED:
                span = Span(0.0, duration_s, task, author)
                entries.append(LabelEntry(location, span, is_predicted))
            elif CONTROL_CHARACTER.search(task):
                raise table.make_error(row, f"the label {task!r} contains a control character")
            elif task:
                clip_tasks.append(task)
                intervals[row.line_number] = 0.0, MAX_DURATION_S
        if target.matcher:  # Without a recording, the file is one that this package wrote.
            self._scope.check_rows(rows, intervals, target.matcher)
        for row in rows:
            is_late = max(intervals.get(row.line_number, [0])) > get_max_end_s(duration_s)
            if is_late and table.get_text(row, self._label_column) != UNLABELED:
                for column in time_columns:
                    column.check_notation(row, get_max_end_s(duration_s))
        labels = build_labels(table.path, entries, duration_s, clip_tasks)
        if labels == Labels() and (entries or not _has_native_header(table)):
            raise InputError(
                f"{describe_header_mismatch(table.path, HEADER)}, "
                "and a row that has a label and ends after its start"
            )
        if labels.points and labels.clip_tasks:
            entry = next(entry for entry in entries if isinstance(entry.annotation, Point))
            raise InputError(
                f"{table.path}, {entry.location}: has only a start, while the row of "
                f"{labels.clip_tasks[0]!r} has no times; give them all a start"
            )
        if labels.is_predicted and predicted_count < len(rows):  # The clip-level tasks are manual.
            return replace(labels, is_predicted=False)
        return replace(labels, is_predicted=True) if 0 < predicted_count == len(rows) else labels

    def _read_attributes(self, row: TableRow) -> Attributes:
        attributes: list[tuple[str, str]] = []
        for column in self._attribute_columns:
            if text := self.table.get_text(row, column):
                is_boris_comment = self.table.columns[column] == "comment_start"
                nested = parse_attributes(text) if is_boris_comment else None
                attributes += nested or [(self.table.get_text(self.table.header, column), text)]
        return tuple(attributes)

    @cached_property
    def _attribute_columns(self) -> list[int]:
        names = self.table.columns
        reserved = {
            *_START_NAMES,
            *_END_NAMES,
            "recording",
            "observation_id",
            *_DERIVED_NAMES,
            AUTHOR_COLUMN,
            "",
        }
        is_boris = "behavior_type" in names
        return [
            column
            for column, name in enumerate(names)
            if name not in reserved
            and column not in (self._label_column, *self._scope.recording_columns)
            and not OFFSET_TITLE.fullmatch(name)
            and not (is_boris and _BORIS_COLUMN.fullmatch(name))
        ]

    @cached_property
    def _time_columns(self) -> tuple[int | None, int | None]:
        return self.table.find_column(*_START_NAMES), self.table.find_column(*_END_NAMES)

    @cached_property
    def _scope(self) -> RowScope:
        return RowScope(self.table, (*self._time_columns, self._label_column))

    @cached_property
    def _label_column(self) -> int:
        """The column with a known label name, or else the only remaining candidate."""
        table, names = self.table, self.table.columns
        if (column := table.find_column(*_LABEL_NAMES)) is not None:
            return column
        reserved = (*_START_NAMES, *_END_NAMES, AUTHOR_COLUMN, "duration", "fps", "")
        columns = [column for column, name in enumerate(names) if name not in reserved]
        scope_columns = RowScope(table, self._time_columns).columns
        columns = [column for column in columns if column not in scope_columns]
        if "endsec" in names:  # Cataract-1K stores its phases in `comment`.
            columns = [column for column in columns if names[column] == "comment"] or columns
        columns = [column for column in columns if names[column] not in COMMENT_NAMES] or columns
        columns = [c for c in columns if not SECTION_TITLE.fullmatch(names[c])] or columns
        if len(columns) != 1:
            raise InputError(
                f"{describe_header_mismatch(table.path, HEADER)}: "
                "cannot determine which column contains the tasks; name it `label`"
            )
        return columns[0]


def _has_native_header(table: Table) -> bool:
    """Return whether this package may have written `table`, which can then mean "no task"."""
    titles = [title for title in table.header.cells if title]
    is_page_export = bool(table.rows) and titles == ["recording", *HEADER.split(",")]
    return AUTHOR_COLUMN in table.columns or titles == HEADER.split(",") or is_page_export


def read_labels(path: Path, name: str = "", duration_s: float = float("inf")) -> Labels:
    """Return the labels in a span table, only those of the recording `name` if it lists several."""
    table = SpanTable.from_table(read_table(path, is_span_header, HEADER))
    names = [listed for listed in table.recording_names or () if name in ("", listed)]
    return table.get_labels(names, LabelTarget(), duration_s)


def write_labels(path: Path, labels: Labels) -> None:
    """Write a span table, with an author column only if a row is not manual."""
    default_author = BY_MODEL if labels.is_predicted else ""
    rows: list[tuple[object, ...]] = []
    titles = list_attribute_titles(spans := sorted(labels.spans))
    for span in spans:
        author = "" if span.author == MANUAL else span.author
        cells = (dict(span.attributes).get(title, "") for title in titles)
        rows.append((round(span.start_s, 3), round(span.end_s, 3), span.task, author, *cells))
    defaults = (default_author, *[""] * len(titles))
    rows += [(round(point.time_s, 3), "", point.task, *defaults) for point in labels.points]
    rows += [("", "", task, *defaults) for task in labels.clip_tasks]
    header = (*HEADER.split(","), AUTHOR_COLUMN, *titles)
    if default_author or any(row[3] for row in rows):
        write_table(path, [header, *(rows or [("", "", "", default_author)])])
    else:
        write_table(path, [(*row[:3], *row[4:]) for row in (header, *rows)])
