"""Session directories of the dVRK recorder, `dvrk_data`."""

import glob
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import NS_PER_S, Array
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.io.annotations.base import LabelEntry, build_labels
from surgical_task_ros.io.recording import Crop, ReadConfig, Recording, SampleSource
from surgical_task_ros.io.rosbag.parts import resolve_listed_file
from surgical_task_ros.io.rosbag.reader import open_bag
from surgical_task_ros.io.video.reader import VideoFile

_LEFT_EYE_CROPS = {"LR": "left", "RL": "right"}
_PLACEHOLDER_STAGE = "stage"  # The recorder writes this if no stage is configured.
_PAUSE_THRESHOLD_NS = NS_PER_S // 2  # The same as the recorder's.


@contextmanager
def _open_json(path: Path) -> Iterator[Any]:
    """Yield the parsed file, and raise `InputError` if the block finds an unexpected structure."""
    try:
        yield json.loads(path.read_bytes())
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: not in dvrk_data's format ({error!r})") from error


def open_dvrk_session(directory: Path, name: str, config: ReadConfig) -> Recording:
    with _open_json(index_path := directory / "index.json") as index:
        resolve = partial(resolve_listed_file, index_path)
        streams = {
            stream.get("name", ""): [resolve(video["file"]) for video in stream["videos"]]
            for stream in index["streams"]
            if stream.get("videos")
        }
        bag_names = index.get("rosbags") or []
        bag_paths = list(map(resolve, [bag_names] if isinstance(bag_names, str) else bag_names))
    sources: list[SampleSource] = []
    setpoint_sources: list[SampleSource] = []
    pause_sources: list[SampleSource] = []
    list_signal_sources: Callable[[], list[str]] = list
    warnings: list[str] = []
    tag_files: list[Path] = []
    crop, lag_s, zero_ns = Crop(), 0.0, None
    if streams:
        stream_name = config.image_topic or min(
            streams, key=lambda key: ("right" in key.lower(), key)
        )
        available = ", ".join(streams)
        if stream_name not in streams:
            raise InputError(f"{directory}: has no stream {stream_name}, only {available}")
        if len(streams) > 1 and not config.image_topic:
            warnings.append(f"using the stream {stream_name} of {available} (see --image-topic)")
        for video_path in streams[stream_name]:
            with _open_json(video_path.with_suffix(".json")) as sidecar:
                stamps_ns = _compute_frame_stamps_ns(video_path, sidecar["frames"])
                crop = Crop.parse(_LEFT_EYE_CROPS.get(sidecar.get("side_by_side"), ""))
                lag_s = sidecar.get("estimated_latency_ms", 0) / 1000
                zero_ns = stamps_ns[0] if zero_ns is None else min(zero_ns, stamps_ns[0])
            sources.append(VideoFile(video_path, stamps_ns))
            tag_files += directory.glob(f"{glob.escape(video_path.stem)}?tags.json")
    if crop != Crop():
        warnings.append("side-by-side stereo: using the left eye (see --crop)")
    for path in bag_paths:
        bag = open_bag(path, config, with_video=not streams)
        sources += bag.sources
        setpoint_sources += bag.setpoint_sources
        pause_sources += bag.pause_sources
        list_signal_sources = bag.list_signal_sources
        warnings += bag.warnings
    recording = Recording(
        name,
        directory,
        tuple(sources),
        tuple(dict.fromkeys(name for source in sources for name in source.inputs)),
        video_lag_s=lag_s,
        crop=crop,
        warnings=tuple(warnings),
        setpoint_sources=tuple(setpoint_sources),
        pause_sources=tuple(pause_sources),
        list_signal_sources=list_signal_sources,
    )
    if config.skip_labels:
        return recording
    # Tags that were corrected against a video take priority over those entered during the session.
    tag_files = list(filter(_read_stages, tag_files))
    tag_files = tag_files or list(filter(_read_stages, directory.glob("*tags.json")))[:1]
    if not tag_files:
        return recording
    reader = partial(
        _read_stage_labels, tag_files, recording.zero_ns if zero_ns is None else zero_ns
    )
    return replace(recording, label_file=tag_files[0], label_reader=reader)


def _compute_frame_stamps_ns(video_path: Path, entries: list[Any]) -> tuple[int, ...]:
    """Return the capture time of each frame of the video file.

    The sidecar's `entries` are the camera's frames, which the recorder drops or repeats to keep its
    output rate. Each frame therefore takes the nearest entry on the GStreamer pipeline's timeline.
    """
    capture_ns = np.array([_get_capture_ns(entry["cpu"]["realtime"]) for entry in entries])
    frames_ns = np.array(VideoFile(video_path).read_stamps_ns())
    pts_ns = [entry.get("gst", {}).get("pts_ns") for entry in entries]
    if len(pts_ns) > 1 and None not in pts_ns:
        # The file either includes the duration of a pause or omits it.
        steps_ns = np.diff(pts_ns)
        unpaused_steps_ns = np.where(steps_ns > _PAUSE_THRESHOLD_NS, np.median(steps_ns), steps_ns)
        timelines_ns = [np.r_[0, steps.cumsum()] for steps in (steps_ns, unpaused_steps_ns)]
        timeline_ns = min(timelines_ns, key=lambda timeline: abs(timeline[-1] - frames_ns[-1]))
        is_truncated = len(frames_ns) < len(entries)  # After a crash, the timeline is still valid.
        if is_truncated or abs(timeline_ns[-1] - frames_ns[-1]) <= _PAUSE_THRESHOLD_NS:
            return tuple(capture_ns[_match_entries(timeline_ns, frames_ns)].tolist())
    if len(frames_ns) > len(entries):
        raise InputError(f"{video_path}: has more frames than its sidecar lists, and lasts longer")
    return tuple(capture_ns.tolist())


def _match_entries(timeline_ns: Array, frames_ns: Array) -> Array:
    """Return each frame's index in `timeline_ns`. Repeats in a pause take the entry before it."""
    frame_period_ns = np.median(np.diff(frames_ns, prepend=0))
    thresholds_ns = timeline_ns[1:] - np.minimum(np.diff(timeline_ns), frame_period_ns) / 2
    return np.searchsorted(thresholds_ns, frames_ns, side="right")


def _get_capture_ns(realtime: dict[str, int | None]) -> int:
    clocks = ("mono_source_ns", "left_source_ns", "right_source_ns", "recorder_reception_ns")
    # `_open_json` translates an `IndexError`, but not a `StopIteration`.
    return [stamp for clock in clocks if (stamp := realtime.get(clock))][0]  # noqa: RUF015


def _read_stages(path: Path) -> list[tuple[str, int, int | None]]:
    """Return (name, start in ns, end in ns or None) for each stage of a tag file."""
    with _open_json(path) as tags:
        return [
            (stage["name"], stage["start"]["cpu_ts"], stage.get("end", {}).get("cpu_ts"))
            for stage in tags.get("stages", [])
            if "start" in stage and stage["name"] != _PLACEHOLDER_STAGE
        ]


def _read_stage_labels(paths: list[Path], zero_ns: int, duration_s: float) -> Labels:
    stages, entries = [stage for path in paths for stage in _read_stages(path)], []
    for index, (task, start_ns, end_ns) in enumerate(stages):
        start_s = max(0.0, (start_ns - zero_ns) / NS_PER_S)
        end_s = duration_s if end_ns is None else max(0.0, (end_ns - zero_ns) / NS_PER_S)
        entries.append(LabelEntry(f"stage {index + 1}", Span(start_s, end_s, task)))
    return build_labels(paths[0], entries, duration_s)
