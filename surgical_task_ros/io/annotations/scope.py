"""The columns of a label table that say which recording, part, rater or offset a row belongs to."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.spans import ACCEPTED, MANUAL, normalize_name
from surgical_task_ros.io.annotations.base import AUTHOR_COLUMN, BY_MODEL
from surgical_task_ros.io.names import RecordingMatcher, has_recording_suffix
from surgical_task_ros.io.tables import Table, TableRow, format_truncated_list

Interval = tuple[float, float]


def _compile_title(nouns: str) -> re.Pattern[str]:
    """Return a pattern for the titles that identify one of `nouns`, such as `int_video_id`."""
    qualifiers = "file|name|path|url|id|idx|index|number|num|no|nr|initials"
    return re.compile(rf"((int|str|id|source|original)_?)?({nouns})(_?({qualifiers}))*")


_RECORDING_TITLE = _compile_title("recording|video|vid|movie|media|file|bag")
_PART_TITLE = _compile_title("((video|file|recording)_?)?(part|chapter|reel)")
_RATER_TITLE = _compile_title(
    "rater|annotator|observer|observation_?id|coder|reviewer|labell?er|grader|expert|author|user"
    "|(labell?ed|annotated|rated|coded|created|completed)_?by"
)
# These may name recordings, or consecutive sections of one.
SECTION_TITLE = _compile_title(
    "case|patient|procedure|operation|surgery|session|trial|episode|take|run|clip|sequence|camera"
)
OFFSET_TITLE = re.compile(
    r"offset|(time|video|media|sync|clock|start|frame)_?(offset|shift|lag|delay|origin)"
    r"|(video|media|recording|clip|part)_?start(_?time)?"
)
_AUTHOR_MARKS = ("", MANUAL, ACCEPTED, BY_MODEL)


def is_nonzero(text: str) -> bool:
    """Return whether `text` has a digit other than 0, in any notation of a number or a time."""
    return bool(re.search("[1-9]", text))


@dataclass(frozen=True)
class RowScope:
    """Groups the rows by recording, and rejects those of one recording that cannot be merged."""

    table: Table
    content_columns: Sequence[int | None]  # The times and tasks, whatever their titles.

    @cached_property
    def recording_columns(self) -> list[int]:
        """The columns that name recordings by title or by content, highest priority first."""
        table, columns = self.table, []
        for column, name in enumerate(table.columns):
            if column not in self.content_columns and any(cells := table.group_rows(column)):
                has_file_names = all(map(has_recording_suffix, cells))
                if has_file_names or _RECORDING_TITLE.fullmatch(name):
                    columns.append((name != "recording", not has_file_names, column))
        return [column for *_, column in sorted(columns)]

    @cached_property
    def columns(self) -> set[int]:
        """The columns that cannot contain tasks."""
        titles = (_RECORDING_TITLE, _PART_TITLE, _RATER_TITLE, OFFSET_TITLE)
        return {*self.recording_columns, *self.find_columns(*titles)}

    @cached_property
    def rows_by_recording(self) -> dict[str, list[TableRow]] | None:
        if not self.recording_columns:
            return None
        groups = self.table.group_rows(column := self.recording_columns[0])
        if "" in groups:
            cause = f"names no recording in the column {self.table.header.cells[column]!r}"
            raise self.table.make_error(groups[""][0], cause)
        return groups

    def find_columns(self, *titles: re.Pattern[str]) -> list[int]:
        return [
            column
            for column, name in enumerate(self.table.columns)
            if column not in self.content_columns and any(title.fullmatch(name) for title in titles)
        ]

    def select_rows(self, names: Sequence[str]) -> Sequence[TableRow]:
        groups = self.rows_by_recording
        return self.table.rows if groups is None else [r for name in names for r in groups[name]]

    def check_rows(
        self,
        rows: Sequence[TableRow],
        intervals: Mapping[int, Interval],
        matcher: RecordingMatcher | None,
    ) -> None:
        """Raise `InputError` unless `rows` are one rater's labels on one recording's time base.

        `intervals` has the rows' starts and ends by line number.
        """
        table = self.table
        for column in self.find_columns(OFFSET_TITLE):
            if row := next((row for row in rows if is_nonzero(row.cells[column])), None):
                raise table.make_error(
                    row,
                    f"the column {table.header.cells[column]!r} has the offset "
                    f"{row.cells[column]}, whose sign is ambiguous; remove the column, and give "
                    "the times from the recording's first frame",
                )
        for column in (*self.recording_columns[1:], *self.find_columns(_PART_TITLE)):
            if len(groups := self._group_rows(rows, column)) > 1:
                remedy = "name each row's own video file in a column `recording`"
                raise self._make_error(column, groups, f"{remedy}, or rename this column")
        for column in self.find_columns(_RATER_TITLE):
            if _has_overlap(groups := self._group_rows(rows, column), intervals):
                raise self._make_error(column, groups, "keep one rater's rows")
        is_shared = matcher is not None and not matcher.matches(table.path.stem)
        for column in self.find_columns(SECTION_TITLE):
            groups = self._group_rows(rows, column)
            names_recording = matcher and is_shared and any(map(matcher.matches, groups))
            if len(groups) > 1 and (names_recording or _has_overlap(groups, intervals)):
                remedy = "if they are recordings, name the column `recording`; otherwise rename it"
                raise self._make_error(column, groups, remedy)

    def _group_rows(self, rows: Sequence[TableRow], column: int) -> dict[str, list[TableRow]]:
        """Return the rows by the first spelling of each value, without empty cells."""
        excluded = _AUTHOR_MARKS if self.table.columns[column] == AUTHOR_COLUMN else ("",)
        spellings: dict[str, str] = {}
        groups: dict[str, list[TableRow]] = {}
        for row in rows:
            if (key := normalize_name(text := self.table.get_text(row, column))) not in excluded:
                groups.setdefault(spellings.setdefault(key, text), []).append(row)
        return groups

    def _make_error(
        self, column: int, groups: Mapping[str, list[TableRow]], remedy: str
    ) -> InputError:
        values = format_truncated_list(list(map(repr, groups)))
        return self.table.make_error(
            list(groups.values())[1][0],
            f"the column {self.table.header.cells[column]!r} has {values} "
            f"for one recording; {remedy}",
        )


def _has_overlap(groups: Mapping[str, list[TableRow]], intervals: Mapping[int, Interval]) -> bool:
    """Return whether one group's time range covers half of another's, so they are not consecutive."""
    ranges = []
    for rows in groups.values():
        if times := [time for row in rows for time in intervals.get(row.line_number, ())]:
            ranges.append((min(times), max(times)))
    return any(
        2 * (min(end, other_end) - max(start, other_start))
        >= min(end - start, other_end - other_start)
        for (start, end), (other_start, other_end) in combinations(ranges, 2)
    )
