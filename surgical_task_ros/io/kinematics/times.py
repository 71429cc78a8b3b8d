"""The time of a kinematics table's rows: one column, or whole seconds and their fraction."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import NS_PER_S, Array
from surgical_task_ros.io.kinematics.chunks import convert_to_ns
from surgical_task_ros.io.tables import Table, TableRow
from surgical_task_ros.io.units import TIME_UNITS

_TIME_NAMES = ("video_time", "time", "t", "stamp", "timestamp", "time_stamp")  # By preference.
_HEADER_STAMP = re.compile(r"(.+_)?header_(time_?)?stamp|ros_time(stamp)?")
# Columns that are named only by their unit, as the fields of a ROS time are.
_SECONDS_NAMES = ("sec", "secs", "seconds")
_FRACTION_NAMES = ("nsec", "nsecs", "nanosec", "nanosecs", "nanos", "nanoseconds", "ns", "usec")
_MAX_TIME_S = 9e9  # Within int64 nanoseconds.
_MIN_PERIOD_S, _MAX_PERIOD_S = 1e-5, 1.9  # No robot is logged outside this range.


@dataclass(frozen=True)
class TimeColumns:
    """A time column, and optionally the column of a second's fraction that is added to it."""

    column: int
    scale: float  # To seconds.
    fraction_column: int | None = None
    fraction_scale: float = 1.0

    def compute_stamps_ns(self, times_s: Array, fractions: Array) -> Array:
        """Add as integers, since a float of seconds since 1970 cannot hold nanoseconds."""
        return np.asarray(convert_to_ns(times_s) + convert_to_ns(fractions * self.fraction_scale))

    def is_in_range(self, times_s: Array | float, fractions: Array | float) -> Array:
        is_fraction = (fractions >= 0) & (fractions * self.fraction_scale <= 1 + 0.5 / NS_PER_S)
        return np.asarray(is_fraction & (np.abs(times_s) < _MAX_TIME_S))

    def parse_row(self, table: Table, row: TableRow) -> tuple[float, float]:
        """Return the time in seconds, and the fraction in its column's unit."""
        time_s, fraction = table.parse_seconds(row, self.column), 0.0
        if self.fraction_column is not None:
            fraction = table.parse_number(row, self.fraction_column)
        if not self.is_in_range(time_s, fraction):
            columns = [index for index in (self.column, self.fraction_column) if index is not None]
            cells = " with ".join(f"{table.header.cells[i]} {row.cells[i]!r}" for i in columns)
            raise table.make_error(row, f"{cells} is not a time")
        return time_s, fraction


def is_time_name(name: str) -> bool:
    return name in (*_TIME_NAMES, *_SECONDS_NAMES) or bool(_HEADER_STAMP.fullmatch(name))


def is_fraction_name(name: str) -> bool:
    return name in _FRACTION_NAMES


def find_time_columns(table: Table, first_rows: Sequence[TableRow]) -> TimeColumns:
    """Return the time columns. `first_rows` show whether a finer column is a second's fraction."""
    stamp_names = sorted(set(filter(_HEADER_STAMP.fullmatch, table.columns)))
    column = table.find_column(*_TIME_NAMES, *_SECONDS_NAMES, *stamp_names)
    assert column is not None
    name = table.columns[column]
    if name in stamp_names[:-1]:
        raise InputError(f"{table.path}: has the times {', '.join(stamp_names)}; name one `time`")
    scales = {
        index: TIME_UNITS[other if is_fraction_name(other) else unit or "s"]
        for index, (other, unit) in enumerate(zip(table.columns, table.units, strict=True))
        if is_fraction_name(other) or (other == name and unit in ("", *TIME_UNITS))
    }
    single = TimeColumns(column, table.get_unit_scale(column, TIME_UNITS))
    seconds_column = next((index for index in scales if scales[index] == 1), None)
    fraction_column = min(scales, key=scales.__getitem__, default=column)
    if seconds_column is None or scales[fraction_column] >= 1:
        return single
    times_s = [table.parse_seconds(row, seconds_column) for row in first_rows]
    if not all(float(time_s).is_integer() for time_s in times_s):
        return single
    scale = scales[fraction_column]
    fine_times_s = [scale * table.parse_number(row, fraction_column) for row in first_rows]
    is_whole_time = any(times_s) and np.allclose(fine_times_s, times_s, rtol=0, atol=1)
    if is_whole_time and max(fine_times_s) >= 1 and table.columns[fraction_column] == name:
        return TimeColumns(fraction_column, scale)
    return TimeColumns(seconds_column, 1.0, fraction_column, scale)


def check_period(
    table: Table, time: TimeColumns, first_rows: Sequence[TableRow], *, has_video: bool
) -> None:
    """Raise `InputError` if times with no declared unit are implausible as seconds."""
    times_s = np.unique([table.parse_seconds(row, time.column) for row in first_rows])
    if table.units[time.column] or time.fraction_column is not None or len(times_s) < 3:
        return
    period_s = float(np.median(np.diff(times_s)))
    if period_s < _MIN_PERIOD_S:
        remedy = "a spreadsheet's fractions of a day, multiply them by 86400"
    elif period_s > _MAX_PERIOD_S or (has_video and period_s == 1):
        remedy = "milliseconds or frame numbers, declare the unit, as `time (ms)` or `time (s)`"
    else:
        return
    raise InputError(f"{table.path}: its times are {period_s:g} apart; if they are {remedy}")
