"""Conversion of BORIS's aggregated events from an observation's clock to each video's own.

BORIS adds the observation's time offset to every time, and its clock runs on across the playlist of
the first player. The offsets of other players are not exported, so their videos get no labels.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from surgical_task_ros.io.annotations.scope import is_nonzero
from surgical_task_ros.io.tables import Table, TableRow, format_truncated_list
from surgical_task_ros.io.units import TIME_UNITS

_MISSING_MEDIA = ("", "NA", "Not found")
_FIRST_PLAYER = re.compile(r"player #1: ?([^|]+)", re.IGNORECASE)
_CONSUMED_COLUMNS = ("recording", "source", "media_file_name", "media_file", "time_offset")


def is_boris_header(names: Sequence[str]) -> bool:
    return "behavior_type" in names or "observation_id" in names


def convert_to_media_times(table: Table, time_columns: Sequence[int]) -> Table:
    """Return a table with a column `recording`, and times from the start of each row's video."""
    media_rows = [item for row in table.rows for item in _iter_media_rows(table, row, time_columns)]
    _check_playlists_are_declared(table)
    names = ["" if name in _CONSUMED_COLUMNS else name for name in table.columns]
    rows = [
        TableRow(
            row.line_number,
            [*(cell if name else "" for name, cell in zip(names, row.cells, strict=False)), video],
        )
        for row, video in media_rows
    ]
    header = replace(table.header, cells=[*table.header.cells, "recording"])
    return replace(
        table, columns=[*names, "recording"], units=[*table.units, ""], header=header, rows=rows
    )


def _get_cell(table: Table, row: TableRow, *names: str) -> str:
    return table.get_text(row, table.find_column(*names))


def _list_playlist(table: Table, row: TableRow) -> list[str]:
    """Return the first player's files. `export` writes no durations, and names no playlist."""
    match = _FIRST_PLAYER.match(_get_cell(table, row, "source"))
    if not match or not {"media_duration", "media_file_name"} & set(table.columns):
        return []
    return [name.strip() for name in match[1].split(";") if name.strip()]


def _get_media_name(table: Table, row: TableRow) -> str:
    name = _get_cell(table, row, "media_file_name", "media_file")
    return "" if name in _MISSING_MEDIA else name


def _check_playlists_are_declared(table: Table) -> None:
    names_by_observation: dict[str, dict[str, None]] = {}
    for row in table.rows:
        observation, name = _get_cell(table, row, "observation_id"), _get_media_name(table, row)
        if observation and name and len(_list_playlist(table, row)) < 2:
            (names := names_by_observation.setdefault(observation, {}))[name] = None
            if len(names) > 1:
                raise table.make_error(
                    row,
                    f"the observation {observation!r} runs across "
                    f"{format_truncated_list(list(names))}; export it with the columns `Source` "
                    "and `Media duration (s)`, which locate each file",
                )


def _parse_file_starts_s(table: Table, row: TableRow, file_count: int) -> list[float]:
    """Return the time at which each file of the playlist starts."""
    if file_count == 1:
        return [0.0]
    text = _get_cell(table, row, "media_duration").partition("|")[0]
    if not re.fullmatch(";".join([r"\s*\d+([.,]\d+)?\s*"] * file_count), text):
        cause = f"`Source` lists {file_count} files, but `Media duration (s)` is {text!r}"
        raise table.make_error(row, f"{cause}; it must give the duration of each")
    return [0.0, *accumulate(map(float, text.replace(",", ".").split(";")[:-1]))]


def _iter_media_rows(
    table: Table, row: TableRow, time_columns: Sequence[int]
) -> Iterator[tuple[TableRow, str]]:
    """Yield the part of `row` in each video that it overlaps, with that video's name."""
    if len(playlist := _list_playlist(table, row)) < 2:
        name = _get_cell(table, row, "recording") or _get_media_name(table, row)
        playlist = [name or "".join(playlist) or _get_cell(table, row, "observation_id")]
    has_offset = is_nonzero(_get_cell(table, row, "time_offset"))
    columns = [column for column in time_columns if row.cells[column]]
    if not columns or not (has_offset or len(playlist) > 1):
        yield from ((row, name) for name in playlist)
        return
    offset_s = table.parse_seconds(row, table.find_column("time_offset")) if has_offset else 0.0
    times_s = [round(table.parse_seconds(row, column) - offset_s, 6) for column in columns]
    starts_s = _parse_file_starts_s(table, row, len(playlist))
    # The outer bounds are open, so that a time outside the playlist is rejected, not clipped.
    bounds_s = [-math.inf, *(round(start_s, 6) for start_s in starts_s[1:]), math.inf]
    for index, (name, start_s) in enumerate(zip(playlist, starts_s, strict=True)):
        low_s, high_s = bounds_s[index : index + 2]
        if low_s <= times_s[0] < high_s or times_s[0] < low_s < times_s[-1]:
            cells = list(row.cells)
            for column, time_s in zip(columns, times_s, strict=True):
                media_time_s = min(max(time_s, low_s), high_s) - start_s
                cells[column] = f"{media_time_s / table.get_unit_scale(column, TIME_UNITS):.6f}"
            yield TableRow(row.line_number, cells), name
