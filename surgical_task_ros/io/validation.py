"""Streaming validation of a recording's samples, shared by all commands."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from surgical_task_ros.core.chunks import SampleChunk
from surgical_task_ros.core.errors import MAX_DURATION_S, InputError, check_duration
from surgical_task_ros.core.samples import (
    MAX_MAGNITUDE,
    NS_PER_S,
    VIDEO,
    Array,
    Frame,
    Jaw,
    Pose,
    Sample,
    is_jaw,
    is_signal,
)
from surgical_task_ros.core.spans import find_runs

_MAX_DISTANCE_M, _MAX_ANGLE_RAD = 10.0, 2 * math.pi
_MIN_OUT_OF_RANGE_COUNT = 10  # Fewer samples beyond those limits may be sensor glitches.
_MIN_CHUNK_ROWS = 16  # Fewer are faster as samples.


class SampleValidator:
    """Validates the inputs in `origins`, which maps each to its file, or its bag and topic."""

    def __init__(self, origins: Mapping[str, str]) -> None:
        self._origins = origins
        self._first_ns: dict[str, int] = {}
        self._latest_ns: dict[str, int] = {}
        self._start_ns: int | None = None
        self._invalid_counts, self._out_of_range_counts = Counter[str](), Counter[str]()
        self._frame_error = ""

    def validate_sample(self, sample: Sample) -> bool:
        """Return whether `sample` is valid and in use. Implausible stamps or units raise an error."""
        name, stamp_ns = sample.input, sample.stamp_ns
        if name not in self._origins:
            return False
        if not sample.is_valid:
            self._invalid_counts[name] += 1
            if isinstance(sample, Frame):
                self._frame_error = sample.fault
            return False
        if name not in self._first_ns:
            self._first_ns[name] = self._latest_ns[name] = stamp_ns
        backward_jump_s = (self._latest_ns[name] - stamp_ns) / NS_PER_S
        if backward_jump_s >= 1:
            raise InputError(
                f"{self._origins[name]}: the stamps of {name} jump back by {backward_jump_s:.1f} s; "
                "sort or split the recording, or for a bag use --arrival-time"
            )
        self._latest_ns[name] = stamp_ns
        self._start_ns = stamp_ns if self._start_ns is None else self._start_ns
        if (elapsed_s := (stamp_ns - self._start_ns) / NS_PER_S) > MAX_DURATION_S:
            self._check_overlap()
            check_duration(elapsed_s, self._origins[name])
        if isinstance(sample, Pose | Jaw):
            self._check_unit(sample)
        return True

    def validate_chunk(self, chunk: SampleChunk) -> Iterator[Sample | SampleChunk]:
        """Yield the valid samples of `chunk`, but each long run of regular rows as one chunk.

        Regular rows have increasing stamps, constant frame IDs and a valid sample of every input.
        """
        is_regular = _find_regular_rows(chunk)
        for start, stop in find_runs(is_regular):
            run = chunk.select_rows(slice(start, stop))
            if is_regular[start] and len(run) >= _MIN_CHUNK_ROWS:
                for sample in run.select_rows(slice(0, None, len(run) - 1)).iter_samples():
                    self.validate_sample(sample)
                yield run
            else:
                yield from filter(self.validate_sample, run.iter_samples())

    def finish(self) -> list[str]:
        """Run the checks that need all samples, and return warnings about skipped samples."""
        self._check_overlap()
        warnings = []
        for name, origin in self._origins.items():
            cause = self._frame_error if name == VIDEO else "a zero stamp or NaN"
            if name not in self._first_ns:
                warnings.append(f"{origin} has no valid sample of {name}")
            elif count := self._invalid_counts[name]:
                warnings.append(f"skipped {count} of the samples of {name} in {origin} ({cause})")
        return warnings

    def _check_unit(self, sample: Pose | Jaw) -> None:
        if isinstance(sample, Pose):
            magnitude, limit = math.hypot(*sample.position), _MAX_DISTANCE_M
            expected_unit, likely_unit, symbol = "meters", "millimeters", "mm"
        else:
            magnitude, limit = abs(sample.angle), _MAX_ANGLE_RAD
            expected_unit, likely_unit, symbol = "radians", "degrees", "deg"
        if magnitude > limit:
            self._out_of_range_counts[sample.input] += 1
            if self._out_of_range_counts[sample.input] == _MIN_OUT_OF_RANGE_COUNT:
                raise InputError(
                    f"{self._origins[sample.input]}: {sample.input} reaches {magnitude:.3g}, which "
                    f"cannot be {expected_unit}; if it is in {likely_unit}, add --units {symbol}"
                )

    def _check_overlap(self) -> None:
        arms = [name for name in self._first_ns if name != VIDEO]
        if not arms or VIDEO not in self._first_ns:
            return
        gap_after_video_ns = min(self._first_ns[name] for name in arms) - self._latest_ns[VIDEO]
        gap_before_video_ns = self._first_ns[VIDEO] - max(self._latest_ns[name] for name in arms)
        if (gap_s := max(gap_after_video_ns, gap_before_video_ns) / NS_PER_S) > 0:
            raise InputError(
                f"{self._origins[arms[0]]}: the kinematics and the video never overlap in time "
                f"(gap of {gap_s:.1f} s); use one clock, or for a bag see --arrival-time"
            )


def _find_regular_rows(chunk: SampleChunk) -> Array:
    """Return a (rows,) mask. Any row that is in doubt is left to `validate_sample`."""
    is_regular = chunk.is_present.all(1)
    is_regular[1:] &= np.diff(chunk.stamps_ns) > 0
    for name, values in chunk.values.items():
        magnitudes = abs(values)
        if is_jaw(name) or is_signal(name):
            is_regular &= magnitudes[:, 0] < (_MAX_ANGLE_RAD if is_jaw(name) else MAX_MAGNITUDE)
        else:
            largest = magnitudes[:, 3:].max(1)  # Of a unit quaternion, from 0.5 to 1.
            is_regular &= (magnitudes[:, :3].max(1) < _MAX_DISTANCE_M / 2) & (
                abs(largest - 1) < 0.9
            )
    for frame_ids in chunk.frame_ids.values():
        if len(set(frame_ids)) > 1:
            is_regular[1:] &= [a == b for a, b in pairwise(frame_ids)]
    return np.asarray(is_regular)
