"""Timing statistics of a recording's inputs, computed from stamps without decoding the video."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from surgical_task_ros.core.chunks import SampleChunk
from surgical_task_ros.core.samples import NS_PER_S, VIDEO, Array, Frame, Pose, Sample
from surgical_task_ros.io.recording import ChunkSource, Recording, SampleSource
from surgical_task_ros.io.video.reader import VideoFile

_PERIOD_SAMPLE_COUNT = 64  # Samples per source from which its period is estimated.


@dataclass(frozen=True)
class StreamInfo:
    """One input's statistics. The field names are keys of `inspect --json`."""

    input: str
    samples: int
    start_s: float
    end_s: float
    rate_hz: float
    longest_gap_s: float
    steps_back: int
    detail: str  # The image size, or the poses' `frame_id`.


def probe_streams(recording: Recording) -> list[StreamInfo]:
    return probe_recording(recording)[0]


def probe_recording(recording: Recording) -> tuple[list[StreamInfo], list[str]]:
    """Return the statistics of every input, used or not, and warnings about skipped samples.

    The samples are validated as in `Recording.iter_samples`, so both raise the same errors.
    """
    stamps_by_input = defaultdict[str, list[int]](list)
    details: dict[str, str] = {}
    skipped_frames_ns: list[int] = []
    validator = recording.create_validator(recording.inputs)

    def iter_valid_items(source: SampleSource) -> Iterator[Sample | SampleChunk]:
        if isinstance(source, ChunkSource) and set(source.inputs) <= set(recording.inputs):
            for chunk in source.iter_chunks():
                yield from validator.validate_chunk(chunk)
            return
        for sample in _iter_undecoded_samples(source):
            if validator.validate_sample(sample) or sample.is_valid:
                yield sample
            elif isinstance(sample, Frame):
                skipped_frames_ns.append(sample.stamp_ns)

    for item in heapq.merge(*map(iter_valid_items, recording.sources), key=_get_first_stamp_ns):
        if isinstance(item, SampleChunk):
            for name in item.values:
                stamps_by_input[name] += item.stamps_ns.tolist()
            details |= {arm: f"frame {ids[0]}" for arm, ids in item.frame_ids.items() if ids[0]}
            continue
        stamps_by_input[name := item.input].append(item.stamp_ns)
        if isinstance(item, Pose) and item.frame_id:
            details[name] = f"frame {item.frame_id}"
        elif name not in details and isinstance(item, Frame):
            details[name] = "{1}×{0}".format(*recording.crop.apply(item).pixels().shape)
    warnings = validator.finish()
    zero_ns, streams = recording.zero_ns, []
    for name in sorted(stamps_by_input, key=lambda name: name == VIDEO):
        stamps_ns = stamps_by_input[name]
        times_s = (np.array(stamps_ns) - zero_ns) / NS_PER_S
        skipped_ns = skipped_frames_ns if name == VIDEO else ()
        skipped_count = sum(stamps_ns[0] <= stamp_ns <= stamps_ns[-1] for stamp_ns in skipped_ns)
        streams.append(_summarize_stream(name, times_s, skipped_count, details.get(name, "")))
    return streams, warnings


def _get_first_stamp_ns(item: Sample | SampleChunk) -> int:
    return int(item.stamps_ns[0]) if isinstance(item, SampleChunk) else item.stamp_ns


def _summarize_stream(name: str, times_s: Array, skipped_count: int, detail: str) -> StreamInfo:
    """Return the statistics. `skipped_count` corrupt frames within `times_s` count for the rate."""
    gaps_s, start_s, duration_s = np.diff(times_s), float(times_s.min()), float(np.ptp(times_s))
    return StreamInfo(
        input=name,
        samples=len(times_s),
        start_s=start_s,
        end_s=start_s + duration_s,
        rate_hz=(len(gaps_s) + skipped_count) / duration_s if duration_s else 0.0,
        longest_gap_s=float(gaps_s.max(initial=0)),
        steps_back=int((gaps_s < 0).sum()),
        detail=detail,
    )


def _iter_undecoded_samples(source: SampleSource) -> Iterator[Sample]:
    return source.iter_blank_samples() if isinstance(source, VideoFile) else source.iter_samples()


def get_duration_s(streams: list[StreamInfo]) -> float:
    """Return the time from `Recording.zero_ns` to the end of the last sample's period."""
    return max(stream.end_s + (1 / stream.rate_hz if stream.rate_hz else 0) for stream in streams)


def estimate_max_period_s(recording: Recording) -> float:
    """Return the median sampling period of the slowest input in use, from its first samples."""
    stamps_by_input: dict[str, list[int]] = {}
    for source in recording.sources:
        if set(source.inputs) & set(recording.inputs):
            for sample in islice(source.iter_samples(), _PERIOD_SAMPLE_COUNT):
                if sample.is_valid:
                    stamps_by_input.setdefault(sample.input, []).append(sample.stamp_ns)
    periods_ns = [np.diff(stamps) for stamps in stamps_by_input.values() if len(stamps) > 1]
    return max((float(np.median(values)) / NS_PER_S for values in periods_ns), default=0.0)
