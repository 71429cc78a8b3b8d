"""Units of time, length and angle, as written in column headers and `--units`."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import Jaw, Pose, Sample


def _expand_aliases(scales: dict[str, float]) -> dict[str, float]:
    return {alias: scale for aliases, scale in scales.items() for alias in aliases.split()}


# The factor from each unit to seconds, meters or radians.
TIME_UNITS = _expand_aliases(
    {
        "s sec secs second seconds ss.msec mm:ss hh:mm:ss h:mm:ss hh:mm:ss.ms": 1.0,
        "ms msec millis milliseconds": 1e-3,
        "us µs μs usec usecs microseconds": 1e-6,
        "ns nsec nsecs nanos nanosec nanosecs nanoseconds": 1e-9,
        "min mins minutes": 60.0,
    }
)
LENGTH_UNITS = _expand_aliases(
    {"m metres meters": 1.0, "cm centimetres centimeters": 0.01, "mm millimetres millimeters": 1e-3}
)
ANGLE_UNITS = _expand_aliases({"rad radians": 1.0, "deg degree degrees °": math.pi / 180})
FRAME_UNITS = ("frame", "frames")
_KNOWN_UNITS = {*TIME_UNITS, *LENGTH_UNITS, *ANGLE_UNITS, *FRAME_UNITS}
_NAME_AND_UNIT = re.compile(
    r"(.+?)\s*(?:[(\[]\s*(?:in )?(?!\d+[)\]])([^()\[\]]+?)\s*[)\]]| - (\S+))"
)


def parse_header(header: str) -> tuple[str, str]:
    """Return (snake_case name, unit): ("start", "ms") for `Start (ms)`, `start_ms`, `Start - ms`."""
    name, unit = header.lower().strip(), ""
    match = _NAME_AND_UNIT.fullmatch(name)
    if match and (match[2] or match[3] in _KNOWN_UNITS):
        name, unit = match[1], match[2] or match[3]
    words = re.findall(r"[^\W_]+", name)
    if not unit and len(words) > 1 and words[-1] in _KNOWN_UNITS:
        unit = words.pop()
    return "_".join(words), unit


@dataclass(frozen=True)
class Units:
    """The factors to meters and radians for kinematics whose file declares no unit."""

    length_scale: float = 1.0
    angle_scale: float = 1.0

    @classmethod
    def parse(cls, names: Iterable[str]) -> "Units":
        units = cls()
        for name in names:
            if name in LENGTH_UNITS:
                units = replace(units, length_scale=LENGTH_UNITS[name])
            elif name in ANGLE_UNITS:
                units = replace(units, angle_scale=ANGLE_UNITS[name])
            else:
                raise InputError(f"unit {name!r}: choose from mm, cm and deg")
        return units

    def apply(self, sample: Sample) -> Sample:
        """Return `sample` in meters and radians."""
        if isinstance(sample, Pose) and self.length_scale != 1:
            position = [self.length_scale * value for value in sample.position]
            return replace(sample, position=position)
        if isinstance(sample, Jaw) and self.angle_scale != 1:
            return replace(sample, angle=self.angle_scale * sample.angle)
        return sample
