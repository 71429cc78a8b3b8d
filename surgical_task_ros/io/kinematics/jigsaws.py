"""The JIGSAWS dataset: a task's directory contains `video`, `kinematics` and `transcriptions`."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from surgical_task_ros.core.chunks import SampleChunk, expand_chunks
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import Array, Sample, get_jaw_input
from surgical_task_ros.io.kinematics.chunks import ColumnLayout, convert_to_ns
from surgical_task_ros.io.kinematics.columns import ArmColumns
from surgical_task_ros.io.kinematics.lines import iter_line_chunks
from surgical_task_ros.io.tables import read_text

JIGSAWS_RATE_HZ = 30
_FRAME_ID = "ECM"  # Poses are in the endoscope's frame.
# The columns called "slave left" are the instrument on the image's right, which a dVRK calls PSM1.
ARM_COLUMN_OFFSETS = {"PSM1": 38, "PSM2": 57, "MTML": 0, "MTMR": 19}
_COLUMN_COUNT = 76
_TRIAL_STEM = re.compile(r"(?P<name>.+_[A-Z]\d{3})(?P<camera>_capture[12])?")
EXPERT = "expert"
_SKILL_LEVELS = {"E": EXPERT, "I": "intermediate", "N": "novice"}  # Self-declared, by hours.
# The global rating score is the sum of the six ratings after it.
_META_COLUMNS = (
    *("skill", "grs", "respect_for_tissue", "needle_handling", "time_and_motion"),
    *("flow_of_operation", "overall_performance", "final_product"),
)
_VIDEO_DIRECTORY, _KINEMATICS_DIRECTORY = "video", "kinematics/AllGestures"


@dataclass(frozen=True, order=True)
class JigsawsTrial:
    root: Path
    name: str

    @classmethod
    def from_path(cls, path: Path) -> "JigsawsTrial | None":
        """Return the trial that a video, kinematics or transcription file belongs to, if any."""
        match = _TRIAL_STEM.fullmatch(path.stem)
        # A video belongs to a trial only if its name includes the camera.
        if match and path.suffix == (".avi" if match["camera"] else ".txt"):
            root = _find_root(path.parent)
            return cls(root, match["name"]) if root else None
        return None

    @property
    def surgeon(self) -> str:
        return self.name[-4]

    @cached_property
    def kinematics_path(self) -> Path:
        return self.root / f"{_KINEMATICS_DIRECTORY}/{self.name}.txt"

    @cached_property
    def _video_paths(self) -> list[Path]:
        """The videos that exist, left camera first."""
        names = (f"{self.root}/{_VIDEO_DIRECTORY}/{self.name}_capture{n}.avi" for n in (1, 2))
        return [Path(name) for name in names if os.path.exists(name)]  # noqa: PTH110 (faster)

    def find_video(self, camera: str = "") -> Path | None:
        """Return the left camera's video, unless it is missing or `camera` is `capture2`."""
        paths = self._video_paths
        if camera == "capture2":
            paths = [path for path in paths if path.stem.endswith(camera)]
        return paths[0] if paths else None


@lru_cache(maxsize=16)
def _find_root(directory: Path) -> Path | None:
    for name in (_VIDEO_DIRECTORY, _KINEMATICS_DIRECTORY, "transcriptions"):
        if directory.match(name):
            return directory.parents[name.count("/")]
    return None


def read_meta_files(root: Path) -> dict[str, dict[str, str]]:
    """Return the skill level and the ratings of each trial in a task's directory, by name."""
    metadata = {}
    for path in root.glob("meta_file_*.txt"):
        for name, *cells in filter(None, map(str.split, read_text(path).splitlines())):
            cells[:1] = [_SKILL_LEVELS.get(cell, cell) for cell in cells[:1]]
            metadata[name] = dict(zip(_META_COLUMNS, cells, strict=False))
    return metadata


@dataclass(frozen=True)
class JigsawsKinematics:
    path: Path
    arms: tuple[str, ...]

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(name for arm in self.arms for name in (arm, get_jaw_input(arm)))

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path,)

    def iter_chunks(self) -> Iterator[SampleChunk]:
        layout, row_count = ColumnLayout(self.path, tuple(map(_get_arm_columns, self.arms))), 0
        for line_numbers, lines in iter_line_chunks(self.path):
            if any(map(str.strip, lines)):
                rows = self._parse_lines(line_numbers, lines)
                stamps_ns = convert_to_ns((row_count + np.arange(len(rows))) / JIGSAWS_RATE_HZ)
                frame_ids = dict.fromkeys(self.arms, [_FRAME_ID] * len(rows))
                yield layout.build_chunk(stamps_ns, dict(enumerate(rows.T)), frame_ids)
                row_count += len(rows)
        if not row_count:
            raise InputError(f"{self.path}: not JIGSAWS kinematics (it is empty)")

    def iter_samples(self) -> Iterator[Sample]:
        return expand_chunks(self.iter_chunks())

    def _parse_lines(self, line_numbers: range, lines: list[str]) -> Array:
        try:
            rows = np.loadtxt(lines, ndmin=2)
            if rows.shape[1] == _COLUMN_COUNT:
                return rows
            cause = f"has {rows.shape[1]} columns, not {_COLUMN_COUNT}"
        except ValueError as error:
            cause = str(error).partition(" at row")[0]
        if len(lines) > 1:  # Raise the error for the first line that has it.
            for index, line in enumerate(lines):
                if line.strip():
                    self._parse_lines(line_numbers[index:], [line])
        raise InputError(f"{self.path}, line {line_numbers[0]}: not JIGSAWS kinematics ({cause})")


def _get_arm_columns(arm: str) -> ArmColumns:
    """An arm has a position, a rotation matrix, two velocities and the gripper's angle."""
    columns = tuple(range(ARM_COLUMN_OFFSETS[arm], _COLUMN_COUNT))
    return ArmColumns(arm, columns[:3], columns[3:12], columns[18])
