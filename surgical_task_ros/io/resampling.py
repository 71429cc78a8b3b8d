"""Nearest-neighbor resampling of a recording at a constant rate.

`core.synchronizer.Synchronizer` is separate because it is causal: it never uses a later sample.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np

from surgical_task_ros.core.chunks import expand_chunks
from surgical_task_ros.core.samples import NS_PER_S, VIDEO, Sample, unwrap_quaternions
from surgical_task_ros.core.synchronizer import compute_stale_timeout_s
from surgical_task_ros.io.probe import StreamInfo, get_duration_s
from surgical_task_ros.io.recording import Recording

_MAX_DEFAULT_KINEMATICS_RATE_HZ = 30


@dataclass(frozen=True)
class SampleSet:
    """The samples nearest to one tick. `samples` omits an input that has a gap there."""

    time_s: float  # Relative to `Recording.zero_ns`.
    samples: Mapping[str, Sample]
    task: str | None  # The last task to start. Empty for no task, and None where unlabeled.


def get_default_rate_hz(streams: Iterable[StreamInfo]) -> float:
    """Return the video's rate, or without video the highest kinematics rate, up to 30 Hz."""
    rates_hz = {stream.input: stream.rate_hz for stream in streams}
    kinematics_rate_hz = min(_MAX_DEFAULT_KINEMATICS_RATE_HZ, max(rates_hz.values()))
    return rates_hz.get(VIDEO) or kinematics_rate_hz or 1.0


def iter_nearest_samples(
    samples: Iterable[Sample], zero_ns: int, rate_hz: float, max_distance_s: float = math.inf
) -> Iterator[Sample | None]:
    """Yield one input's nearest sample to each tick, endlessly. None is beyond `max_distance_s`."""
    remaining = iter(samples)
    nearest, following = next(remaining, None), next(remaining, None)
    for tick_index in count():
        if nearest is None:
            yield None
            continue
        tick_ns = zero_ns + round(tick_index * NS_PER_S / rate_hz)
        while following and following.stamp_ns - tick_ns <= tick_ns - nearest.stamp_ns:
            nearest, following = following, next(remaining, None)
        yield nearest if abs(nearest.stamp_ns - tick_ns) / NS_PER_S <= max_distance_s else None


def resample_kinematics(
    recording: Recording,
    samples: Iterable[Sample],
    rate_hz: float,
    max_distances_s: Mapping[str, float],
) -> dict[str, Iterator[Sample | None]]:
    """Return `iter_nearest_samples` for each input in `max_distances_s`, with unwrapped quaternions.

    Ticks are shifted by the video lag, so they match the frames that show the same motion.
    """
    zero_ns = recording.zero_ns - round(recording.video_lag_s * NS_PER_S)
    decimated = _downsample(unwrap_quaternions(samples), zero_ns, rate_hz)
    return {
        name: iter_nearest_samples(decimated.get(name, ()), zero_ns, rate_hz, max_distance_s)
        for name, max_distance_s in max_distances_s.items()
    }


def _downsample(samples: Iterable[Sample], zero_ns: int, rate_hz: float) -> dict[str, list[Sample]]:
    """Return each input's samples, sorted, and only the most central one of each tick period.

    Inputs are interleaved and so must be buffered; this bounds the buffer at any sensor rate.
    """
    bins_by_input: dict[str, dict[int, tuple[float, Sample]]] = {}
    for sample in samples:
        position = (sample.stamp_ns - zero_ns) / NS_PER_S * rate_hz
        bins, index = bins_by_input.setdefault(sample.input, {}), round(position)
        distance = abs(position - index)
        if index not in bins or distance < bins[index][0]:
            bins[index] = distance, sample
    return {
        name: [bins[index][1] for index in sorted(bins)] for name, bins in bins_by_input.items()
    }


def list_tick_times_s(streams: list[StreamInfo], rate_hz: float) -> list[float]:
    return [index / rate_hz for index in range(max(1, round(get_duration_s(streams) * rate_hz)))]


def resample_recording(
    recording: Recording, streams: list[StreamInfo], rate_hz: float
) -> Iterator[SampleSet]:
    """Yield a `SampleSet` per tick, decoding frames lazily. `streams` is from `probe_streams`."""
    max_distances_s = {
        stream.input: max(1 / rate_hz, compute_stale_timeout_s(1 / (stream.rate_hz or 1)) / 2)
        for stream in streams
        if stream.input in recording.inputs
    }
    max_frame_distance_s = max_distances_s.pop(VIDEO, None)
    kinematics = expand_chunks(recording.iter_chunked_kinematics())
    tracks = resample_kinematics(recording, kinematics, rate_hz, max_distances_s)
    if max_frame_distance_s is not None:
        tracks[VIDEO] = iter_nearest_samples(
            recording.iter_samples([VIDEO]), recording.zero_ns, rate_hz, max_frame_distance_s
        )
    duration_s, times_s = get_duration_s(streams), list_tick_times_s(streams, rate_hz)
    for time_s, task in zip(times_s, _read_tasks(recording, times_s, duration_s), strict=True):
        samples = {name: sample for name, track in tracks.items() if (sample := next(track))}
        yield SampleSet(time_s, samples, task)


def _read_tasks(recording: Recording, times_s: list[float], duration_s: float) -> list[str | None]:
    """Return `SampleSet.task` at each of `times_s`."""
    if (labels := recording.read_labels(duration_s)) is None:
        return [None] * len(times_s)
    tasks, times = sorted(labels.tasks), np.array(times_s)
    current_tasks = np.array([*tasks, ""], object)[labels.get_current_indices(times, tasks)]
    current_tasks[~labels.get_labeled_mask(times)] = None
    return list(current_tasks)
