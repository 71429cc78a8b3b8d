"""`NAME.kinematics.csv`: a `time` column, and for each arm `ARM_x` … `ARM_qw` and `ARM_jaw`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from surgical_task_ros.core.chunks import SampleChunk, expand_chunks
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import (
    NS_PER_S,
    Jaw,
    Pose,
    Sample,
    Signal,
    get_signal_channel,
    is_jaw,
    is_signal,
)
from surgical_task_ros.io.kinematics.chunks import ColumnLayout
from surgical_task_ros.io.kinematics.columns import (
    POSE_FIELDS,
    find_arm_columns,
    list_other_columns,
    parse_column_name,
)
from surgical_task_ros.io.kinematics.parser import ChunkParser
from surgical_task_ros.io.kinematics.scope import ScopeColumn, find_scope_columns
from surgical_task_ros.io.kinematics.times import (
    TimeColumns,
    check_period,
    find_time_columns,
    is_fraction_name,
    is_time_name,
)
from surgical_task_ros.io.recording import ReadConfig, SampleSource
from surgical_task_ros.io.signals import select_signal_columns
from surgical_task_ros.io.tables import Table, read_header, write_table
from surgical_task_ros.io.units import Units

KINEMATICS_SUFFIX = ".kinematics.csv"
_FIRST_ROW_COUNT = 64  # Rows that are checked when the table is opened.


def _read_kinematics_header(path: Path, *, allow_no_arms: bool = False) -> Table:
    def is_header(names: Sequence[str]) -> bool:
        has_values = len(names) > 1 if allow_no_arms else any(map(parse_column_name, names))
        return has_values and any(map(is_time_name, names))

    return read_header(path, is_header, "time,PSM1_" + ",PSM1_".join(POSE_FIELDS))


@dataclass(frozen=True)
class KinematicsTable:
    """A table's arms or signals, on the video's timeline. An empty cell yields no sample."""

    layout: ColumnLayout
    time: TimeColumns
    scopes: tuple[ScopeColumn, ...]

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.layout.columns_by_input)

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.layout.path,)

    def iter_chunks(self) -> Iterator[SampleChunk]:
        table = _read_kinematics_header(self.layout.path, allow_no_arms=not self.layout.arms)
        return ChunkParser(table, self.layout, self.time, self.scopes).iter_chunks()

    def iter_samples(self) -> Iterator[Sample]:
        return expand_chunks(self.iter_chunks())


def open_kinematics_table(
    path: Path, config: ReadConfig, video_duration_s: float | None
) -> tuple[list[SampleSource], list[str]]:
    """Return the sources of the arms and of the signals, where it has any, and warnings."""
    table = _read_kinematics_header(path, allow_no_arms=bool(config.signals))
    signal_columns = select_signal_columns(config.signals, table.columns)
    arms, warnings = find_arm_columns(table.columns, config.arms, path, signal_columns.values())
    if not (first_rows := list(islice(table.iter_rows(), _FIRST_ROW_COUNT))):
        return [], [f"{path} is empty: it has a header and no rows"]
    scopes = find_scope_columns(table, first_rows, signal_columns.values())
    time = find_time_columns(table, first_rows)
    check_period(table, time, first_rows, has_video=video_duration_s is not None)
    start_s = table.parse_seconds(first_rows[0], time.column)
    if video_duration_s and start_s > video_duration_s:
        raise InputError(
            f"{path}: starts at {start_s:.1f} s and its video ends at {video_duration_s:.1f} "
            "s, so they never overlap; make its times relative to the first video frame"
        )
    headers = tuple(zip(table.columns, table.units, strict=True))
    layouts = (
        ColumnLayout(path, arms, headers=headers, default_units=Units.parse(config.units)),
        ColumnLayout(path, signal_columns=signal_columns),
    )
    sources = (KinematicsTable(layout, time, scopes) for layout in layouts)
    return [source for source in sources if source.inputs], warnings


def list_signal_columns(path: Path) -> list[str]:
    """Return the columns that are no time, pose or jaw, if the table exists."""
    columns = _read_kinematics_header(path, allow_no_arms=True).columns if path.exists() else []
    names = list_other_columns(columns)
    return [name for name in names if not (is_time_name(name) or is_fraction_name(name))]


def write_kinematics(
    path: Path, inputs: Sequence[str], samples: Iterable[Sample], zero_ns: int = 0
) -> None:
    """Write one row per stamp: `time` in seconds since `zero_ns`, and the original `stamp_ns`."""
    header, offsets = ["time", "stamp_ns"], {}
    for name in inputs:
        offsets[name] = len(header)
        if is_signal(name):
            header.append(get_signal_channel(name))
        else:
            fields = ["jaw"] if is_jaw(name) else [*POSE_FIELDS, "frame_id"]
            header += [f"{name.partition('/')[0]}_{field}" for field in fields]
    rows: dict[int, list[object]] = {}
    for sample in samples:
        if isinstance(sample, Pose):
            cells: list[object] = [*sample.position, *sample.orientation, sample.frame_id]
        elif isinstance(sample, Jaw | Signal):
            cells = [sample.value]
        else:
            continue
        stamp_ns, offset = sample.stamp_ns, offsets[sample.input]
        empty_row = [(stamp_ns - zero_ns) / NS_PER_S, stamp_ns, *[""] * (len(header) - 2)]
        rows.setdefault(stamp_ns, empty_row)[offset : offset + len(cells)] = cells
    write_table(path, [header, *rows.values()])
