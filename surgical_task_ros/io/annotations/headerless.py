"""Headerless rows of start, end and label: JIGSAWS transcriptions, and label tracks in seconds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.spans import Labels, Span, find_unlabeled_spans
from surgical_task_ros.io.annotations.base import LabelEntry, LabelTarget, build_labels
from surgical_task_ros.io.annotations.table import HEADER, SpanTable
from surgical_task_ros.io.kinematics.jigsaws import JIGSAWS_RATE_HZ
from surgical_task_ros.io.tables import Table, TableRow, read_text

_TIME = r'"?(\d[\d:]*(?:\.\d+)?)"?'
_ROW = re.compile(rf'\s*{_TIME}[\s,;]+{_TIME}[\s,;]+"?(.+?)"?[\s,;]*')


@dataclass(frozen=True)
class HeaderlessTable:
    table: Table

    recording_names, warnings = None, ()

    @classmethod
    def read(cls, path: Path) -> "HeaderlessTable | None":
        """Return the table, or None if the first row is not a start, an end and a label."""
        rows: list[TableRow] = []
        for line_number, text in enumerate(read_text(path).splitlines(), 1):
            if match := _ROW.fullmatch(text):
                rows.append(TableRow(line_number, list(match.groups())))
            elif text.strip(" \t,;"):
                if not rows:
                    return None
                raise InputError(
                    f"{path}, line {line_number}: expected a start, an end and a label"
                )
        names = HEADER.split(",")
        return cls(Table(path, names, [""] * 3, TableRow(0, names), "\t", rows)) if rows else None

    def get_labels(self, names: Sequence[str], target: LabelTarget, duration_s: float) -> Labels:
        path, rows = self.table.path, self.table.rows
        if not all(cell.isdecimal() for row in rows for cell in row.cells[:2]):
            return SpanTable(self.table).get_labels((), target, duration_s)
        if not (target.is_jigsaws or path.parent.name == "transcriptions"):
            raise InputError(
                f"{path}: has no header, so its integers may be seconds or frames; "
                f"add a first row `{HEADER}`, or `start (frame),end (frame),label`"
            )
        # Frame ranges are 1-based and inclusive, and the rest of a trial is unlabeled.
        get_time_s = target.create_frame_clock(
            path, f"{JIGSAWS_RATE_HZ} fps" if target.is_jigsaws else ""
        )
        spans = {
            f"line {row.line_number}": Span(
                get_time_s(max(int(first) - 1, 0)), get_time_s(int(last)), task
            )
            for row in rows
            for first, last, task in [row.cells]
        }
        entries = [LabelEntry(location, span) for location, span in spans.items()]
        entries += [LabelEntry("", gap) for gap in find_unlabeled_spans(spans.values(), duration_s)]
        return build_labels(path, entries, duration_s)
