"""The review page's media for a recording: a preview video and kinematic curves."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, repeat
from pathlib import Path

import numpy as np

from surgical_task_ros.core.chunks import SampleChunk
from surgical_task_ros.core.samples import (
    NS_PER_S,
    VIDEO,
    Array,
    Frame,
    Jaw,
    Pose,
    Signal,
    get_signal_channel,
    to_ns,
)
from surgical_task_ros.io.probe import get_duration_s, probe_streams
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.io.video.reader import VideoFile
from surgical_task_ros.io.video.selection import PreviewSelection
from surgical_task_ros.io.video.writer import write_video

CURVE_RATE_HZ = 10
_BATCH_FRAMES = 32


@dataclass(frozen=True)
class Motion:
    """Kinematic curves, sampled at `CURVE_RATE_HZ` from the recording's zero time."""

    duration_s: float
    curves: list[tuple[str, Array]]
    last_sample_s: float = 0.0  # Among the selected inputs.
    travel_m: Array | None = None  # (steps,): path length per step, summed over the arms.


def has_video(recording: Recording) -> bool:
    """Return whether any source has video, even if it is not a selected input."""
    return any(VIDEO in source.inputs for source in recording.sources)


def is_video_excluded(recording: Recording) -> bool:
    """Return whether the recording has video that `--inputs` does not select."""
    return has_video(recording) and VIDEO not in recording.inputs


def prepare_media(max_width: int, job: tuple[Recording, Path]) -> tuple[Path | None, Motion]:
    """Write the preview if video is a selected input, and return (its path or None, motion)."""
    recording, path = job
    if has_preview := VIDEO in recording.inputs:
        write_preview(recording, path, max_width)
    return path if has_preview else None, compute_motion(recording)


def write_preview(recording: Recording, path: Path, max_width: int) -> None:
    """Write a video at `CURVE_RATE_HZ` that is at most `max_width` pixels wide."""
    write_clips(recording, {path: (0.0, math.inf)}, max_width)


def write_clips(
    recording: Recording, intervals_s: Mapping[Path, tuple[float, float]], max_width: int
) -> None:
    """Write a preview of each interval, in one pass. They must not overlap, and each starts at 0."""
    from surgical_task_ros.io.video.pixels import downscale_yuv, make_yuv_frame, to_yuv

    video = replace(recording, inputs=(VIDEO,))
    video = video.select_frames(PreviewSelection(CURVE_RATE_HZ, max_width))
    frames = (sample for sample in video.iter_samples() if isinstance(sample, Frame))
    current, upcoming = None, next(frames, None)

    def iter_frames(start_ns: int, end_ns: float) -> Iterator[Frame]:
        nonlocal current, upcoming
        while upcoming and (current is None or upcoming.stamp_ns <= start_ns):
            current, upcoming = upcoming, next(frames, None)
        last_step = -1
        while current:
            time_ns = max(0, current.stamp_ns - start_ns)
            if (step := time_ns * CURVE_RATE_HZ // NS_PER_S) > last_step:
                last_step = step
                yield make_yuv_frame(time_ns, downscale_yuv(to_yuv(current), max_width))
            if not upcoming or upcoming.stamp_ns >= end_ns:
                return
            current, upcoming = upcoming, next(frames, None)

    for path, (start_s, end_s) in sorted(intervals_s.items(), key=lambda item: item[1]):
        start_ns, end_ns = recording.zero_ns + to_ns(start_s), recording.zero_ns + end_s * NS_PER_S
        write_video(path, _iter_in_batches(iter_frames(start_ns, end_ns)), CURVE_RATE_HZ, fast=True)


def compute_motion(recording: Recording) -> Motion:
    last_frame_s, video_end_s = _read_last_frame_interval_s(recording)
    last_sample_s = last_frame_s if VIDEO in recording.inputs else 0.0
    zero_ns = recording.zero_ns - round(recording.video_lag_s * NS_PER_S)
    series: dict[str, dict[int, tuple[float, ...]]] = {}
    for name, time_ns, values in _iter_curve_points(recording, zero_ns):
        last_sample_s = max(last_sample_s, time_ns / NS_PER_S)
        series.setdefault(name, {}).setdefault(
            time_ns * CURVE_RATE_HZ // NS_PER_S, (time_ns / NS_PER_S, *values)
        )
    duration_s = max(
        [video_end_s, *((max(steps) + 1) / CURVE_RATE_HZ for steps in series.values())]
    )
    times_s = np.arange(max(1, round(duration_s * CURVE_RATE_HZ))) / CURVE_RATE_HZ
    curves, travels_m = [], []
    for name in sorted(series):
        sample_times_s, *channels = np.array(sorted(series[name].values())).T
        resampled = np.array([np.interp(times_s, sample_times_s, channel) for channel in channels])
        if len(channels) == 1:
            curves.append((get_signal_channel(name).replace("/", " "), resampled[0]))
        else:
            travels_m.append(np.linalg.norm(np.diff(resampled, append=resampled[:, -1:]), axis=0))
            curves.append((f"{name} speed", travels_m[-1] * CURVE_RATE_HZ))
    return Motion(
        duration_s, curves, last_sample_s, np.sum(travels_m, axis=0) if travels_m else None
    )


def _iter_curve_points(
    recording: Recording, zero_ns: int
) -> Iterator[tuple[str, int, Sequence[float]]]:
    """Yield (input, time in ns, position or value): at least each step's first, and the last."""
    for item in recording.iter_chunked_kinematics():
        if isinstance(item, SampleChunk):
            times_ns = item.stamps_ns - zero_ns
            _, rows = np.unique(times_ns * CURVE_RATE_HZ // NS_PER_S, return_index=True)
            rows = np.append(rows, len(item) - 1)
            for name, values in item.values.items():
                yield from zip(repeat(name), times_ns[rows].tolist(), values[rows, :3].tolist())
        else:
            assert isinstance(item, Pose | Jaw | Signal)
            point = item.position if isinstance(item, Pose) else (item.value,)
            yield item.input, item.stamp_ns - zero_ns, point


def _iter_in_batches(frames: Iterator[Frame]) -> Iterator[Frame]:
    """Yield `frames`, reading ahead, so that decoder and encoder share the CPU caches less often."""
    while batch := list(islice(frames, _BATCH_FRAMES)):
        yield from batch


def _read_last_frame_interval_s(recording: Recording) -> tuple[float, float]:
    """Return the start and end times of the last video frame, or zeros without video."""
    video_sources = tuple(source for source in recording.sources if VIDEO in source.inputs)
    if not video_sources:
        return 0.0, 0.0
    if isinstance(video := video_sources[0], VideoFile):  # Many times faster than `probe_streams`.
        start_s = (video.read_stamps_ns()[-1] - recording.zero_ns) / NS_PER_S
        return start_s, start_s + 1 / video.get_rate_hz()
    streams = [
        stream
        for stream in probe_streams(replace(recording, sources=video_sources))
        if stream.input == VIDEO
    ]
    return (streams[0].end_s, get_duration_s(streams)) if streams else (0.0, 0.0)
