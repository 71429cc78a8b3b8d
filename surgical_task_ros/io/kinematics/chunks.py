"""Conversion of a file's numeric columns to chunks of samples."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from surgical_task_ros.core.chunks import SampleChunk
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import (
    NS_PER_S,
    Array,
    get_jaw_input,
    get_signal_input,
)
from surgical_task_ros.io.kinematics.columns import ArmColumns
from surgical_task_ros.io.kinematics.orientations import convert_to_quaternions
from surgical_task_ros.io.units import ANGLE_UNITS, LENGTH_UNITS, Units

MISSING_VALUE = -1e308  # An empty cell, which yields no sample. NaN yields an invalid one.
_MAX_ANGLE_RAD = 2 * math.pi + 0.01  # With a margin for rounding.
_MIN_OUT_OF_RANGE_COUNT = 10  # Fewer rows of a chunk beyond that limit may be sensor glitches.


def convert_to_ns(times_s: Array) -> Array:
    """Return `to_ns` of each time, as int64."""
    return np.asarray(np.rint(times_s * NS_PER_S), np.int64)


@dataclass(frozen=True)
class ColumnLayout:
    """The columns of each input in the file `path`, and their units."""

    path: Path
    arms: tuple[ArmColumns, ...] = ()
    signal_columns: Mapping[str, int] = field(default_factory=dict)  # By channel.
    headers: Sequence[tuple[str, str]] = ()  # Each column's name and declared unit, if any.
    default_units: Units = field(default_factory=Units)

    @property
    def columns_by_input(self) -> dict[str, tuple[int, ...]]:
        columns = {}
        for arm in self.arms:
            columns[arm.name] = (*arm.position, *arm.orientation)
            if arm.jaw is not None:
                columns[get_jaw_input(arm.name)] = (arm.jaw,)
        signals = {get_signal_input(name): (index,) for name, index in self.signal_columns.items()}
        return columns | signals

    def build_chunk(
        self,
        stamps_ns: Array,
        columns: Mapping[int, Array],
        frame_ids: Mapping[str, Sequence[str]],
    ) -> SampleChunk:
        """Convert `columns`, which has the file's numbers or `MISSING_VALUE` by column index."""
        values = {
            name: np.column_stack([columns[index] for index in indices])
            for name, indices in self.columns_by_input.items()
        }
        is_present = np.ones((len(stamps_ns), len(values)), bool)
        for index, matrix in enumerate(values.values()):
            is_present[:, index] = (matrix != MISSING_VALUE).all(axis=1)
        with np.errstate(all="ignore"):  # A value that is not finite yields an invalid sample.
            for arm in self.arms:
                values[arm.name] = self._convert_poses(arm, values[arm.name])
                if arm.jaw is not None:
                    values[get_jaw_input(arm.name)] *= self._get_angle_scales([arm.jaw])
        return SampleChunk(stamps_ns, values, is_present, frame_ids)

    def _convert_poses(self, arm: ArmColumns, poses: Array) -> Array:
        scales = self._get_scales(arm.position, LENGTH_UNITS, self.default_units.length_scale)
        orientations = poses[:, 3:]
        if arm.euler_angles:
            self._check_radians(arm.euler_angles, orientations)
            orientations = orientations * self._get_angle_scales(arm.euler_angles)
        return np.hstack([poses[:, :3] * scales, convert_to_quaternions(orientations)])

    def _check_radians(self, columns: Sequence[int], angles: Array) -> None:
        """Raise `InputError` if angles with no declared unit are implausible as radians."""
        for column, values in zip(columns, angles.T, strict=True):
            name, unit = self.headers[column]
            magnitudes = np.abs(values[np.isfinite(values) & (values != MISSING_VALUE)])
            is_declared = unit or self.default_units.angle_scale != 1
            if not is_declared and (magnitudes > _MAX_ANGLE_RAD).sum() >= _MIN_OUT_OF_RANGE_COUNT:
                raise InputError(
                    f"{self.path}: {name} reaches {magnitudes.max():.3g}, which is implausible in "
                    f"radians; add --units deg, or name it {name}_deg or {name}_rad"
                )

    def _get_angle_scales(self, columns: Sequence[int]) -> list[float]:
        return self._get_scales(columns, ANGLE_UNITS, self.default_units.angle_scale)

    def _get_scales(
        self, columns: Sequence[int], scales: Mapping[str, float], default: float
    ) -> list[float]:
        headers = [self.headers[column] if self.headers else ("", "") for column in columns]
        for name, unit in headers:
            if unit and unit not in scales:
                raise InputError(
                    f"{self.path}: the unit {unit!r} of {name} is unknown; use {', '.join(scales)}"
                )
        return [scales.get(unit, default) for _, unit in headers]
