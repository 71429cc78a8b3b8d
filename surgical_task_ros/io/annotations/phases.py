"""Phase labels that are indexed by frame number, as in Cholec80 and Cataract-101."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby, pairwise
from pathlib import Path, PureWindowsPath
from statistics import median_low
from typing import NamedTuple

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.spans import UNLABELED, Labels, Span
from surgical_task_ros.io.annotations.base import FrameClock, LabelEntry, LabelTarget, build_labels
from surgical_task_ros.io.annotations.scope import RowScope
from surgical_task_ros.io.annotations.times import get_row_rate
from surgical_task_ros.io.tables import Table, TableRow, read_table
from surgical_task_ros.io.video.image_sequence import (
    ImageSequence,
    list_numbered_images,
    parse_frame_number,
)
from surgical_task_ros.storage.filesystem import get_file_versions

CHOLEC80_FPS = 25.0
_MIN_COVERAGE = 0.3  # Per-frame rows that cover less of the video are numbered at another rate.
_MAX_STEP_RATIO = 1.5  # To the median step between per-frame rows. Above it, rows are missing.


class _PhaseRow(NamedTuple):
    time_s: float
    row: TableRow
    task: str


def is_frame_header(names: Sequence[str]) -> bool:
    return "phase" in names and ("frame" in names or {"videoid", "frameno"} <= set(names))


@dataclass(frozen=True)
class FramePhaseTable:
    """One row per frame or per phase transition. A frame is a number or an image file name."""

    table: Table

    warnings = ()

    @property
    def recording_names(self) -> Collection[str] | None:
        return self._scope.rows_by_recording

    @cached_property
    def _scope(self) -> RowScope:
        return RowScope(self.table, [self.table.find_column(name) for name in ("frame", "phase")])

    def get_labels(self, names: Sequence[str], target: LabelTarget, duration_s: float) -> Labels:
        table, rows = self.table, self._scope.select_rows(names)
        frame_column, phase_column = self._scope.content_columns
        rows_by_frame = self._index_by_frame(rows, target)
        frames = sorted(rows_by_frame)
        tasks = [table.get_text(rows_by_frame[frame], phase_column) for frame in frames]
        repeat_count = sum(previous == task for previous, task in pairwise(tasks))
        is_transition_list = not repeat_count
        step = median_low(b - a for a, b in pairwise(frames)) if repeat_count else 0
        end_frame = frames[-1] + step
        unit = "" if frame_column is None else table.units[frame_column]
        unit = f"{unit} {get_row_rate(table, rows)}".strip()
        get_time_s = self._create_clock(target, unit, None if is_transition_list else end_frame)
        phases = [
            _PhaseRow(get_time_s(frame), rows_by_frame[frame], task)
            for frame, task in zip(frames, tasks, strict=True)
        ]
        if 2 * repeat_count >= len(frames) - 1:  # Otherwise most rows are transitions.
            phases += [
                _PhaseRow(get_time_s(frame + step), rows_by_frame[frame], UNLABELED)
                for frame, next_frame in pairwise(frames)
                if next_frame - frame > _MAX_STEP_RATIO * step
            ]
            phases.sort(key=lambda phase: phase.time_s)
        initial = [phase._replace(time_s=0.0) for phase in phases if phase.time_s <= 0][-1:]
        phases = initial + [phase for phase in phases if phase.time_s > 0]
        end_s = get_time_s(end_frame)
        end_s = max(duration_s, end_s) if is_transition_list else end_s
        return _build_phase_labels(table, phases, end_s, duration_s)

    def _index_by_frame(
        self, rows: Sequence[TableRow], target: LabelTarget
    ) -> dict[float, TableRow]:
        """Return one row for each frame, or raise `InputError` if `rows` conflict."""
        frame_column, phase_column = self._scope.content_columns
        video = target.video
        images = list_numbered_images(video.path) if isinstance(video, ImageSequence) else []
        numbers = {path.name: number for number, path in images}
        frames = [self._parse_frame(row, frame_column, numbers) for row in rows]
        intervals = {row.line_number: (n, n + 1) for row, n in zip(rows, frames, strict=True)}
        self._scope.check_rows(rows, intervals, target.matcher)
        rows_by_frame: dict[float, TableRow] = {}
        for row, frame in zip(rows, frames, strict=True):
            first = rows_by_frame.setdefault(frame, row)
            if self.table.get_text(first, phase_column) != self.table.get_text(row, phase_column):
                raise self.table.make_error(
                    row,
                    f"gives frame {frame:g} another phase than line {first.line_number}; "
                    "a table of several recordings needs a column `recording`",
                )
        return rows_by_frame

    def _parse_frame(self, row: TableRow, column: int | None, numbers: Mapping[str, int]) -> float:
        """`numbers` has the frame number of each of the recording's image files."""
        cell, table = self.table.get_text(row, column), self.table
        if (file_name := PureWindowsPath(cell).name if numbers else "") in numbers:
            return numbers[file_name]
        frame = parse_frame_number(cell) if cell[-1:].isalpha() else table.parse_number(row, column)
        if frame is None or not math.isfinite(frame):
            raise table.make_error(row, f"{cell!r} has no frame number")
        return frame

    def _create_clock(self, target: LabelTarget, unit: str, end_frame: float | None) -> FrameClock:
        """Return the time of each of the table's frame numbers. `end_frame` is exclusive."""
        path, video = self.table.path, target.video
        if target.get_declared_rate_hz(unit):
            return target.create_frame_clock(path, unit)
        # Cholec80's files are numbered at the published rate, even if the video was resampled.
        published = [_get_cholec80_time_s] if path.name.lower().endswith("-phase.txt") else []
        if video is None:
            return published[0] if published else target.create_frame_clock(path)
        first = list_numbered_images(video.path)[0][0] if isinstance(video, ImageSequence) else 0
        clock, duration_s = target.create_frame_clock(path), video.get_declared_duration_s()

        def get_native_time_s(frame: float) -> float:
            return clock(frame - first)

        if end_frame is None or not duration_s:
            return published[0] if published and not first else get_native_time_s

        def compute_coverage(get_time_s: FrameClock) -> float:
            return max(1e-9, get_time_s(end_frame) / duration_s)

        clocks: list[FrameClock] = [*published, get_native_time_s]
        best = min(clocks, key=lambda item: abs(math.log(compute_coverage(item))))
        if (coverage := compute_coverage(best)) < _MIN_COVERAGE:
            fps = target.get_rate_hz(path) if best is get_native_time_s else CHOLEC80_FPS
            raise InputError(
                f"{path}: at {fps:g} fps, its rows cover {100 * coverage:.0f} % of the video; "
                "declare their rate in the header, as `Frame (1 fps)`"
            )
        return best


def _get_cholec80_time_s(frame: float) -> float:
    return frame / CHOLEC80_FPS


@dataclass(frozen=True)
class Cataract101Table:
    """One row per phase transition, with `videos.csv` and `phases.csv` in the same directory."""

    table: Table

    warnings = ()

    @property
    def recording_names(self) -> Collection[str]:
        return self._rows_by_name

    @cached_property
    def _rows_by_name(self) -> dict[str, list[TableRow]]:
        groups = self.table.group_rows(self.table.columns.index("videoid"))
        return {f"case_{video_id}": rows for video_id, rows in groups.items()}

    def get_labels(self, names: Sequence[str], target: LabelTarget, duration_s: float) -> Labels:
        table, name = self.table, min(names)
        fps = read_cataract101_metadata(table.path.parent, name)[0]
        get_time_s = target.create_frame_clock(table.path, f"{fps} fps")
        phase_names = _read_phase_names(table.path.with_name("phases.csv"))
        frame_column, phase_column = table.find_column("frameno"), table.find_column("phase")
        phases = []
        for row in self._rows_by_name[name]:
            time_s = get_time_s(table.parse_number(row, frame_column))
            phase_id = table.get_text(row, phase_column)
            phases.append(_PhaseRow(time_s, row, phase_names.get(phase_id, phase_id)))
        phases.sort(key=lambda phase: phase.time_s)
        return _build_phase_labels(table, phases, max(duration_s, phases[-1].time_s), duration_s)


def read_cataract101_metadata(directory: Path, name: str) -> tuple[float, str]:
    """Return (fps, surgeon) from `videos.csv`, or (0, "") if it does not list `name`."""
    if not (path := directory / "videos.csv").exists():
        return 0.0, ""
    videos = _read_cataract101_videos(path, *get_file_versions([path]))
    return videos.get(parse_frame_number(name), (0.0, ""))


@lru_cache(maxsize=4)
def _read_cataract101_videos(path: Path, _version: object) -> dict[float | None, tuple[float, str]]:
    table = read_table(path, lambda names: {"videoid", "fps"} <= set(names), "VideoID;FPS")
    id_column, fps_column, surgeon_column = map(table.find_column, ("videoid", "fps", "surgeon"))
    return {
        table.parse_number(row, id_column): (
            table.parse_number(row, fps_column),
            table.get_text(row, surgeon_column),
        )
        for row in table.rows
    }


def _read_phase_names(path: Path) -> dict[str, str]:
    if not path.exists():
        return {}
    table = read_table(path, lambda names: {"phase", "meaning"} <= set(names), "Phase;Meaning")
    id_column, name_column = table.find_column("phase"), table.find_column("meaning")
    return {table.get_text(row, id_column): table.get_text(row, name_column) for row in table.rows}


def _build_phase_labels(
    table: Table, phases: list[_PhaseRow], end_s: float, duration_s: float
) -> Labels:
    """Return labels in which a phase lasts until the next or `end_s`, and the rest is unlabeled."""
    for phase in phases:
        if not phase.task:
            raise table.make_error(phase.row, "has no phase")
    transitions = [next(run) for _, run in groupby(phases, lambda phase: phase.task)]
    edges_s = [*(phase.time_s for phase in transitions), end_s]
    entries = [
        LabelEntry(f"line {row.line_number}", Span(start_s, stop_s, task))
        for (start_s, row, task), stop_s in zip(transitions, edges_s[1:], strict=True)
    ]
    margins = [Span(0.0, edges_s[0], UNLABELED), Span(end_s, max(end_s, duration_s), UNLABELED)]
    return build_labels(
        table.path, entries + [LabelEntry("", span) for span in margins], duration_s
    )
