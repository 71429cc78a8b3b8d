"""The time cells of a label table: seconds, clock times, frame numbers and SMPTE timecodes."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from surgical_task_ros.io.annotations.base import FrameClock, LabelTarget
from surgical_task_ros.io.tables import Table, TableRow
from surgical_task_ros.io.units import FRAME_UNITS

_TIMECODE = re.compile(r"(\d+)[:;]([0-5]\d)[:;]([0-5]\d)([:;])(\d{2,3})")
_WHOLE_MINUTES = re.compile(r"\d+:\d\d:00")
_DROP_FRAME_RATES = (30, 60)


def get_row_rate(table: Table, rows: Sequence[TableRow]) -> str:
    """Return the rate that one recording's `rows` declare in a column, as `25 fps`, or ""."""
    column = table.find_column("fps", "frame_rate", "framerate")
    cells = (table.get_text(row, column) for row in rows)
    return next((f"{cell} fps" for cell in cells if re.fullmatch(r"\d+([.,]\d+)?", cell)), "")


@dataclass(frozen=True)
class TimeColumn:
    table: Table
    column: int | None
    target: LabelTarget
    row_rate: str = ""  # From a column `fps`, in the notation of a header's unit.

    def parse_time_s(self, row: TableRow) -> float:
        if match := _TIMECODE.fullmatch(self.table.get_text(row, self.column)):
            return self._parse_timecode_s(row, match)
        if self._unit in FRAME_UNITS or self._unit.endswith(("fps", "hz")):
            if not math.isfinite(frame := self.table.parse_number(row, self.column)):
                raise self.table.make_error(row, f"{frame} is not a frame number")
            return self._frame_clock(frame)
        return self.table.parse_seconds(row, self.column)

    def check_notation(self, row: TableRow, max_time_s: float) -> None:
        """Raise `InputError` if the cell exceeds `max_time_s` for a cause that its notation shows."""
        text = self.table.get_text(row, self.column)
        if not text or (time_s := self.parse_time_s(row)) <= max_time_s:
            return
        if _TIMECODE.fullmatch(text):
            cause = "timecodes must count from 00:00:00:00 at the recording's first frame"
        elif _WHOLE_MINUTES.fullmatch(text) and time_s / 60 <= max_time_s:
            cause = (
                "the spreadsheet probably took mm:ss for hours and minutes; "
                "enter the times as seconds, or as 0:mm:ss"
            )
        else:
            return
        raise self.table.make_error(row, f"{text} is after the end of the recording: {cause}")

    @property
    def _unit(self) -> str:
        return "" if self.column is None else self.table.units[self.column]

    @cached_property
    def _frame_clock(self) -> FrameClock:
        return self.target.create_frame_clock(self.table.path, f"{self._unit} {self.row_rate}")

    @cached_property
    def _rate_hz(self) -> float:
        return self.target.get_rate_hz(self.table.path, f"{self._unit} {self.row_rate}")

    def _parse_timecode_s(self, row: TableRow, match: re.Match[str]) -> float:
        """Convert `hh:mm:ss:ff`, which counts frames at the nearest integer rate (SMPTE ST 12)."""
        hours, minutes, seconds, frames = map(int, match.group(1, 2, 3, 5))
        nominal_rate, minutes = max(1, round(self._rate_hz)), 60 * hours + minutes
        if frames >= nominal_rate:
            raise self.table.make_error(
                row,
                f"the timecode {match[0]} has frame {frames}, but the rate is {self._rate_hz:g} fps; "
                "specify the timecodes' rate with --label-fps",
            )
        frame = (60 * minutes + seconds) * nominal_rate + frames
        if match[4] == ";" and nominal_rate in _DROP_FRAME_RATES:
            # Drop-frame timecode skips the first numbers of each minute, except every tenth minute.
            frame -= nominal_rate // 15 * (minutes - minutes // 10)
            return frame * 1.001 / nominal_rate
        return frame / self._rate_hz
