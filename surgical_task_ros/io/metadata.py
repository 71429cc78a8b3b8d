"""A recording's metadata: its row in `recordings.csv`, and in JIGSAWS's meta file."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from surgical_task_ros.core.spans import normalize_name
from surgical_task_ros.core.text import escape_undecodable, normalize_punctuation
from surgical_task_ros.io.annotations.scope import is_nonzero
from surgical_task_ros.io.discovery import MAX_VIDEO_LAG_S, RecordingEntry
from surgical_task_ros.io.kinematics.jigsaws import read_meta_files
from surgical_task_ros.io.names import NameIndex, RecordingMatcher, find_file, get_recording_stem
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.io.tables import Table, TableRow, read_table

_LAG_TITLE = re.compile(r"((time|video|sync|camera)_?)?(offset|lag|delay|latency)")
_BOOLEANS = {
    **dict.fromkeys(("yes", "y", "true", "1", "1.0", "x"), True),
    **dict.fromkeys(("no", "n", "false", "0", "0.0"), False),
}


class MetadataReader:
    """Reads each file once, for all the recordings of one command."""

    def __init__(self) -> None:
        self._read_meta_files = cache(read_meta_files)
        self._read_directory = cache(_read_directory)
        self._surgeon_spellings: dict[str, str] = {}

    def apply(self, recording: Recording, entry: RecordingEntry) -> Recording:
        """Return `recording`, which was opened from `entry`, with its metadata."""
        if trial := entry.trial:
            cells = self._read_meta_files(trial.root).get(trial.name, {})
            metadata = {"surgeon": trial.surgeon, **cells}
            recording = replace(recording, surgeon=trial.surgeon, metadata=metadata)
        for table, index in filter(None, map(self._read_directory, _list_directories(entry))):
            if rows := index.find_items(RecordingMatcher(recording.name, recording.path)):
                recording = _apply_row(recording, table, _merge_rows(table, rows))
        return replace(recording, surgeon=self._resolve_surgeon(recording.surgeon))

    def _resolve_surgeon(self, name: str) -> str:
        """Return one spelling for each surgeon, so that no split by surgeon counts one twice."""
        key = normalize_name(normalize_punctuation(name))
        return self._surgeon_spellings.setdefault(key, " ".join(name.split())) if key else ""


def get_metadata_path(directory: Path) -> Path:
    return find_file(directory, "", "recordings.csv")


def find_metadata_files(entries: Iterable[RecordingEntry]) -> list[Path]:
    """Return each `recordings.csv` that may list one of `entries`."""
    directories = dict.fromkeys(path for entry in entries for path in _list_directories(entry))
    return [path for parent in directories if (path := get_metadata_path(parent)).exists()]


def read_metadata_table(path: Path) -> Table:
    return read_table(path, lambda names: "recording" in names, "recording,surgeon,video_lag")


def _list_directories(entry: RecordingEntry) -> list[Path]:
    """Return the directories whose `recordings.csv` may list `entry`, by increasing priority."""
    directory = entry.directory
    # A recording that is named after its directory is listed in that directory's parent.
    is_renamed = (
        entry.name == escape_undecodable(directory.name) != get_recording_stem(entry.path.name)
    )
    return [directory.parent, directory] if is_renamed else [directory]


def _read_directory(directory: Path) -> tuple[Table, NameIndex[TableRow]] | None:
    if not (path := get_metadata_path(directory)).exists():
        return None
    table = read_metadata_table(path)
    column = table.find_column("recording")
    return table, NameIndex((table.get_text(row, column), row) for row in table.rows)


def _merge_rows(table: Table, rows: list[TableRow]) -> TableRow:
    """Return one row with the cells of all `rows` of a recording, which must not conflict."""
    first, *others = rows
    cells, name_column = list(first.cells), table.find_column("recording")
    for row in others:
        for column, title in enumerate(table.header.cells):
            previous, cell = cells[column], row.cells[column]
            is_different = normalize_name(previous) != normalize_name(cell)
            if previous and cell and is_different and column != name_column:
                cause = f"has {cell!r} in the column {title!r}, but an earlier row has {previous!r}"
                raise table.make_error(row, f"{cause} for the same recording")
            cells[column] = previous or cell
    return TableRow(first.line_number, cells)


def _apply_row(recording: Recording, table: Table, row: TableRow) -> Recording:
    name_column, surgeon_column, lag_column, mirror_column = map(
        table.find_column, ("recording", "surgeon", "video_lag", "mirror")
    )
    has_lag = table.get_text(row, lag_column)
    for name, title, cell in zip(table.columns, table.header.cells, row.cells, strict=False):
        if not has_lag and _LAG_TITLE.fullmatch(name) and is_nonzero(cell):
            raise table.make_error(
                row,
                f"the column {title!r} would not be applied; name it `video_lag` if it is the "
                "video's delay after the kinematics, and otherwise rename it",
            )
    lag_s = table.parse_seconds(row, lag_column) if has_lag else recording.video_lag_s
    if abs(lag_s) > MAX_VIDEO_LAG_S:
        raise table.make_error(
            row,
            f"a video lag of {lag_s:g} s exceeds {MAX_VIDEO_LAG_S} s; "
            "for milliseconds, write `video_lag (ms)` in the header",
        )
    surgeon = table.get_text(row, surgeon_column) or recording.surgeon
    flag = table.get_text(row, mirror_column).lower()
    if flag and flag not in _BOOLEANS:
        raise table.make_error(row, f"mirror must be yes or no; got {flag!r}")
    is_mirrored = _BOOLEANS.get(flag, recording.is_mirrored)
    cells = {
        table.get_text(table.header, column): text
        for column in range(len(table.columns))
        if column != name_column and (text := table.get_text(row, column))
    }
    metadata = {**recording.metadata, **cells}
    return replace(
        recording,
        surgeon=surgeon,
        video_lag_s=lag_s,
        is_mirrored=is_mirrored,
        metadata=metadata,
    )
