"""Synchronization of samples at arbitrary rates into ticks at the model's rate.

Ticks depend only on timestamps, never on arrival order, so topics and files give the same ticks
unless a sample is late. A sample is late if it arrives after another input has advanced
`stale_after_s` beyond its predecessor.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import cast

import numpy as np

from surgical_task_ros.core.chunks import SampleChunk
from surgical_task_ros.core.pauses import PauseTracker
from surgical_task_ros.core.samples import (
    NS_PER_S,
    VIDEO,
    Array,
    Pause,
    Pose,
    Sample,
    filter_arms,
    to_ns,
)

_MIN_BACKWARD_JUMP_NS = NS_PER_S  # A smaller backward step is jitter; a larger one starts a stream.
_MAX_QUEUE_LENGTH = 4096  # Per input. Reached only if its clock is far ahead of the others.


def compute_stale_timeout_s(period_s: float) -> float:
    """Return the time without samples after which a sensor with period `period_s` is stale."""
    return max(0.3, round(2.5 * period_s, 2))


def find_tick_rows(times_ns: Array, period_ns: float, first_tick: int = 0) -> Array:
    """Return the first row at or after each tick. `times_ns` are sorted, and 0 at tick 0."""
    ticks = np.arange(first_tick, times_ns[-1] // period_ns + 2)
    rows = np.searchsorted(times_ns, np.round(ticks * period_ns).astype(np.int64))
    return np.asarray(rows[rows < len(times_ns)])


@dataclass(frozen=True, slots=True)
class Tick:
    """The first sample of each present input at or after the tick time. An empty tick marks a gap."""

    stamp_ns: int
    samples: Mapping[str, Sample]
    is_stream_start: bool = False  # If true, earlier ticks belong to an unrelated stream.
    previous_frame: Sample | None = None  # The frame immediately before this tick's frame.
    is_paused: bool = False

    @property
    def frame_ids(self) -> dict[str, str]:
        return {name: s.frame_id for name, s in self.samples.items() if isinstance(s, Pose)}


@dataclass(frozen=True, slots=True)
class TickRun:
    """Consecutive ticks that have the inputs of the tick before them, all from one chunk."""

    stamps_ns: Array  # (ticks,)
    chunk: SampleChunk
    rows: Array  # (ticks,): each one's row of `chunk`.

    @property
    def frame_ids(self) -> dict[str, str]:
        frame_ids = self.chunk.frame_ids
        return {arm: frame_ids.get(arm, [""])[0] for arm in filter_arms(self.chunk.values)}


def group_ticks(ticks: Iterable[Tick | TickRun]) -> Iterator[Iterable[Tick] | TickRun]:
    """Yield each `TickRun`, and the single ticks between two of them as one lazy iterable."""
    for kind, group in groupby(ticks, type):
        if kind is TickRun:
            yield from cast(Iterable[TickRun], group)
        else:
            yield cast(Iterable[Tick], group)


@dataclass(slots=True)
class _InputTrack:
    shift_ns: int
    queue: deque[Sample] = field(default_factory=deque)
    previous_ns: int | None = None  # The shifted stamp of the last dequeued sample.
    previous_sample: Sample | None = None  # That sample, or None after a gap.
    newest_ns: int | None = None
    is_missing: bool = False
    resume_ns: int | None = None  # When a missing input counts as present again.
    old_stream_ns: int | None = None  # Its `newest_ns` when another input jumped backward.

    @property
    def head_ns(self) -> int:
        return self.queue[0].stamp_ns + self.shift_ns


@dataclass(frozen=True, slots=True)
class _WaitCondition:
    """The next tick is blocked until `track` reaches `time_ns`, or any input passes `deadline_ns`."""

    track: _InputTrack
    time_ns: int
    deadline_ns: int


class Synchronizer:
    """Converts the samples of `inputs` into ticks.

    `video_lag_s` is the latency of the video relative to the kinematics. Tick times are on the
    video's time base.
    """

    def __init__(
        self, inputs: Sequence[str], rate_hz: float, stale_after_s: float, video_lag_s: float = 0.0
    ) -> None:
        self._inputs = inputs
        self._period_ns = NS_PER_S / rate_hz
        self._stale_timeout_ns = to_ns(stale_after_s)
        self._lag_ns = to_ns(video_lag_s)
        self.pauses = PauseTracker()
        self.reset()

    def reset(self) -> None:
        """Start a new stream with the next sample. A pause that is active continues."""
        self.pauses.advance(math.inf)
        self._tracks = {
            name: _InputTrack(0 if name == VIDEO else self._lag_ns) for name in self._inputs
        }
        self._origin_ns: int | None = None
        self._tick_index, self._is_stream_start = 0, True
        self._last_inputs: Set[str] = set()  # Of the last tick, unless it was paused.
        self._wait_condition: _WaitCondition | None = None
        self._last_gap_ns = -(2**63)  # Ticks resume no earlier than the last gap.
        self._horizon_ns = -(2**63)  # A sample `stale_after_s` before this time is late.

    def push(self, sample: Sample) -> list[Tick]:
        """Return the ticks that `sample` completes. Duplicates and small backward steps are dropped."""
        track = self._tracks.get(sample.input)
        if track is None or not sample.is_valid:
            if isinstance(sample, Pause):  # The limit guards against a clock that is ahead.
                limit_ns = self._horizon_ns + self._stale_timeout_ns + abs(self._lag_ns)
                self.pauses.add(sample, min(sample.stamp_ns, limit_ns) + self._lag_ns)
            return []
        ticks: list[Tick] = []
        stamp_ns = sample.stamp_ns
        if track.old_stream_ns is not None:
            if abs(stamp_ns - track.old_stream_ns) < _MIN_BACKWARD_JUMP_NS // 2:
                return []
            track.old_stream_ns = None
        if track.newest_ns is not None and stamp_ns <= track.newest_ns:
            if track.newest_ns - stamp_ns < _MIN_BACKWARD_JUMP_NS:
                return []
            ticks = self._start_new_stream()
            track = self._tracks[sample.input]
            track.old_stream_ns = None
        track.newest_ns = stamp_ns
        if len(track.queue) < _MAX_QUEUE_LENGTH:
            track.queue.append(sample)
        self._horizon_ns = max(self._horizon_ns, stamp_ns + min(0, self._lag_ns))
        if (condition := self._wait_condition) and not any(
            other.is_missing for other in self._tracks.values()
        ):
            is_awaited = track is condition.track and stamp_ns + track.shift_ns >= condition.time_ns
            if not is_awaited and self._horizon_ns <= condition.deadline_ns:
                return ticks
        return ticks + self._emit_ticks()

    def get_pending_inputs(self) -> dict[str, int]:
        """Return the inputs that block the next tick, each with the stamp that it must reach."""
        if self._origin_ns is None:
            return {name: 0 for name, track in self._tracks.items() if not track.queue}
        time_ns = self._next_tick_ns
        return {
            name: time_ns - track.shift_ns
            for name, track in self._tracks.items()
            if not track.is_missing and (track.newest_ns or 0) + track.shift_ns < time_ns
        }

    def flush(self) -> list[Tick]:
        """Return the remaining ticks at the end of a stream, until a present input is exhausted."""
        if self._origin_ns is None:
            self._set_origin(force=True)
            return self._emit_ticks()
        return []

    def push_all(self, stream: Iterable[Sample | SampleChunk]) -> Iterator[Tick | TickRun]:
        """Yield the ticks of `push`. A chunk must have regular rows: see `SampleValidator`."""
        for item in stream:
            yield from self._push_chunk(item) if isinstance(item, SampleChunk) else self.push(item)

    def synchronize(self, samples: Iterable[Sample]) -> Iterator[Tick]:
        yield from cast(Iterator[Tick], self.push_all(samples))  # Only a chunk gives a `TickRun`.
        yield from self.flush()

    def _push_chunk(self, chunk: SampleChunk) -> Iterator[Tick | TickRun]:
        gap_ends = np.flatnonzero(np.diff(chunk.stamps_ns) > self._stale_timeout_ns) + 1
        for start, stop in pairwise([0, *gap_ends.tolist(), len(chunk)]):
            for row in range(start, stop):
                if self._is_steady(chunk.values.keys(), int(chunk.stamps_ns[row])):
                    yield from self._skip_rows(chunk.select_rows(slice(row, stop)))
                    break
                yield from self.push_all(chunk.select_rows(slice(row, row + 1)).iter_samples())

    def _is_steady(self, inputs: Set[str], stamp_ns: int) -> bool:
        """Return whether the next tick awaits exactly `inputs`, for which `stamp_ns` is on time."""
        if self._last_inputs != inputs:
            return False
        for name, track in self._tracks.items():
            if name in inputs:
                newest_ns = track.newest_ns or 0
                is_on_time = 0 < stamp_ns - newest_ns <= self._stale_timeout_ns
                is_awaited = newest_ns + track.shift_ns < self._next_tick_ns
                if track.is_missing or not (is_on_time and is_awaited):
                    return False
            elif track.queue or not track.is_missing:
                return False
        return True

    def _skip_rows(self, chunk: SampleChunk) -> Iterator[TickRun]:
        """Advance a steady state through rows that have no gap, without creating their samples."""
        assert self._origin_ns is not None
        stamps_ns = chunk.stamps_ns + self._lag_ns
        last_ns = int(chunk.stamps_ns[-1])
        rows = find_tick_rows(stamps_ns - self._origin_ns, self._period_ns, self._tick_index)
        for name in chunk.values:
            track = self._tracks[name]
            track.queue.clear()
            track.newest_ns, track.previous_ns = last_ns, last_ns + self._lag_ns
        self._horizon_ns = max(self._horizon_ns, last_ns + min(0, self._lag_ns))
        self._tick_index, self._wait_condition = self._tick_index + len(rows), None
        if len(rows):
            yield TickRun(stamps_ns[rows], chunk, rows)

    @property
    def _next_tick_ns(self) -> int:
        assert self._origin_ns is not None
        return self._origin_ns + round(self._tick_index * self._period_ns)

    def _start_new_stream(self) -> list[Tick]:
        ticks, old_tracks = self.flush(), self._tracks
        self.reset()
        for name, track in self._tracks.items():
            track.old_stream_ns = old_tracks[name].newest_ns
        return ticks

    def _set_origin(self, *, force: bool = False) -> None:
        """Align tick 0 with the first frame, or with the first sample if there is no frame."""
        for track in self._tracks.values():
            while track.queue and track.head_ns < self._last_gap_ns:
                track.queue.popleft()
        head_stamps_ns = {
            name: track.head_ns for name, track in self._tracks.items() if track.queue
        }
        if not head_stamps_ns:
            return
        first_ns = min(head_stamps_ns.values())
        deadline_ns = first_ns + self._stale_timeout_ns
        if (
            len(head_stamps_ns) < len(self._tracks)
            and self._horizon_ns <= deadline_ns
            and not force
        ):
            return
        video_ns = head_stamps_ns.get(VIDEO, first_ns)
        self._origin_ns = video_ns if video_ns <= deadline_ns else first_ns
        self._tick_index = 0
        for track in self._tracks.values():
            track.previous_ns, track.previous_sample, track.resume_ns = first_ns, None, None
            track.is_missing = force and not track.queue

    def _emit_ticks(self) -> list[Tick]:
        ticks, self._wait_condition = [], None
        while True:
            if self._origin_ns is None:
                self._set_origin()
            if self._origin_ns is None:
                break
            time_ns = self._next_tick_ns
            if not all(self._update_presence(track, time_ns) for track in self._tracks.values()):
                break
            present_tracks = {
                name: track for name, track in self._tracks.items() if not track.is_missing
            }
            if present_tracks:
                stamp_ns = max(track.head_ns for track in present_tracks.values())
                samples = {name: track.queue[0] for name, track in present_tracks.items()}
                previous_frame = (
                    present_tracks[VIDEO].previous_sample if VIDEO in present_tracks else None
                )
                is_paused = self.pauses.advance(stamp_ns)
                ticks.append(
                    Tick(stamp_ns, samples, self._is_stream_start, previous_frame, is_paused)
                )
                self._tick_index, self._is_stream_start = self._tick_index + 1, False
                self._last_inputs = set() if is_paused else samples.keys()
            else:
                ticks.append(Tick(time_ns, {}))
                self._origin_ns, self._last_gap_ns, self._last_inputs = None, time_ns, set()
        return ticks

    def _update_presence(self, track: _InputTrack, time_ns: int) -> bool:
        """Update `track.is_missing` for `time_ns`. Return False if that needs more samples."""
        if track.is_missing and track.resume_ns is None and track.queue:
            # Ticks did not wait for this input, so it resumes only at a time that they cannot have
            # reached yet, whenever this sample arrived.
            lead_ns = max(0, self._lag_ns) - track.shift_ns
            track.resume_ns = track.head_ns + self._stale_timeout_ns + lead_ns
        while track.queue and track.head_ns < time_ns:
            track.previous_ns = track.head_ns
            track.previous_sample = track.queue.popleft()
        if track.is_missing:
            if track.resume_ns is None or time_ns < track.resume_ns:
                return True
            track.is_missing, track.resume_ns = False, None
        assert track.previous_ns is not None
        deadline_ns = track.previous_ns + self._stale_timeout_ns
        if track.queue:
            track.is_missing = track.head_ns > deadline_ns
        elif self._horizon_ns > deadline_ns:
            track.is_missing = True
        else:
            self._wait_condition = _WaitCondition(track, time_ns, deadline_ns)
        return bool(track.queue) or track.is_missing
