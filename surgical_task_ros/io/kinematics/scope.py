"""Columns that assign a kinematics row to a video, a part or a time offset.

A table is one recording on one clock, so such a column must agree with that in every row.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from surgical_task_ros.io.names import RecordingMatcher, get_recording_stem
from surgical_task_ros.io.tables import Table, TableRow

_SUFFIX = r"(_?(id|name|file|file_?name|path|index|idx|number|num|no))?"
_VIDEO_COLUMN = re.compile(rf"(source_)?(video|recording|media|movie){_SUFFIX}")
_PART_COLUMN = re.compile(
    r"((source|video|recording|bag)_)?"
    rf"(file|bag|part|clip|chunk|split|take|trial|episode|session|run|case|demo){_SUFFIX}"
)
_OFFSET_COLUMN = re.compile(
    r"((video|media|time|t|stamp|timestamp|clock|sync|start|frame|part|clip)_)*"
    r"(offset|lag|delay|shift)|time_origin|video_start(_time)?"
)


@dataclass(frozen=True)
class ScopeColumn:
    """A column whose cells must be empty or `expected`, which is None for an offset of zero."""

    index: int
    expected: str | None

    def is_expected(self, cell: str) -> bool:
        if self.expected is None:
            return not cell.strip("+-0.,:")
        return cell in ("", self.expected)

    def check_row(self, table: Table, row: TableRow) -> None:
        if self.is_expected(cell := table.get_text(row, self.index)):
            return
        remedy = (
            "; make the times relative to the first video frame, and remove that column"
            if self.expected is None
            else f" after {self.expected!r}; write one table for each recording, "
            "with continuous times and without that column"
        )
        title = table.header.cells[self.index]
        raise table.make_error(row, f"the column {title!r} is {cell!r}{remedy}")


def find_scope_columns(
    table: Table, first_rows: Sequence[TableRow], signal_columns: Collection[int]
) -> tuple[ScopeColumn, ...]:
    """Return the scope columns that are no signal. Raise `InputError` if `first_rows` disagree."""
    matcher, scopes = RecordingMatcher(get_recording_stem(table.path.name), table.path), []
    for index, name in enumerate(table.columns):
        if index in signal_columns:
            continue
        if _OFFSET_COLUMN.fullmatch(name):
            scopes.append(ScopeColumn(index, None))
        elif _VIDEO_COLUMN.fullmatch(name) or _PART_COLUMN.fullmatch(name):
            row = next((row for row in first_rows if row.cells[index]), first_rows[0])
            cell = table.get_text(row, index)
            if cell and _VIDEO_COLUMN.fullmatch(name) and not matcher.matches(cell):
                raise table.make_error(
                    row,
                    f"the column {table.header.cells[index]!r} is {cell!r}, but this is the table "
                    f"of {matcher.name!r}; keep only its rows, or remove that column",
                )
            scopes.append(ScopeColumn(index, cell))
    for scope in scopes:
        for row in first_rows:
            scope.check_row(table, row)
    return tuple(scopes)
