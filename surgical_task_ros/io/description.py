"""The contents and problems of recordings, as the JSON values that `inspect` reports."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

from surgical_task_ros.core.errors import InputError, translate_os_errors
from surgical_task_ros.core.spans import UNLABELED, Labels, sort_naturally
from surgical_task_ros.io.assembly import open_recording
from surgical_task_ros.io.discovery import find_recordings
from surgical_task_ros.io.metadata import MetadataReader
from surgical_task_ros.io.probe import StreamInfo, get_duration_s, probe_recording
from surgical_task_ros.io.recording import ReadConfig, Recording
from surgical_task_ros.io.unused_inputs import describe_unused_inputs

_MAX_GAP_S, _MAX_GAP_PERIODS = 0.3, 2.5  # A gap is reported if it exceeds both.


def inspect_recordings(
    paths: Iterable[Path],
    config: ReadConfig,
    progress: Callable[[str, float], None],
    check_video_lag: Callable[[Recording], float | None],
) -> dict[str, list[Any]]:
    """Return the `recordings`, `notes` and `errors` of `inspect --json`."""
    discovered = find_recordings(paths, config)
    recordings, descriptions, error_messages = [], [], []
    metadata = MetadataReader()
    for count, entry in enumerate(discovered.entries, 1):
        try:
            with translate_os_errors():
                recordings.append(open_recording(entry, config, metadata))
                description = _describe_recording(recordings[-1])
                description["estimated_video_lag_s"] = check_video_lag(recordings[-1])
                descriptions.append(description)
        except InputError as error:
            error_messages.append(str(error))
        progress("inspecting", count / len(discovered.entries))
    _flag_missing_inputs(descriptions)
    warnings = describe_unused_inputs(discovered, recordings, config)
    return {"recordings": descriptions, "notes": warnings, "errors": error_messages}


def _describe_recording(recording: Recording) -> dict[str, Any]:
    """Return one element of `recordings` in `inspect --json`."""
    streams, sample_warnings = probe_recording(recording)
    duration_s = get_duration_s(streams)
    labels = recording.read_labels(duration_s)
    return {
        "name": recording.name,
        "path": str(recording.path),
        "surgeon": recording.surgeon,
        "duration_s": duration_s,
        "video_lag_s": recording.video_lag_s,
        "streams": [asdict(stream) for stream in streams if stream.input in recording.inputs],
        "signal_sources": recording.list_signal_sources(),
        "labels": labels and {"file": str(recording.label_file), **_describe_labels(labels)},
        "problems": [
            *recording.warnings,
            *(f"--labels overrides {file}" for file in recording.overridden_label_files),
            *sample_warnings,
            *_find_timing_problems(streams),
        ],
    }


def _flag_missing_inputs(descriptions: Sequence[dict[str, Any]]) -> None:
    """Append a problem to each description that lacks an input of the majority."""
    inputs = [{stream["input"] for stream in item["streams"]} for item in descriptions]
    common = {name for name, count in Counter(chain(*inputs)).items() if 2 * count > len(inputs)}
    for description, available in zip(descriptions, inputs, strict=True):
        if missing := ", ".join(sorted(common - available)):
            description["problems"].append(f"has no {missing}, unlike most of the others")


def _describe_labels(labels: Labels) -> dict[str, Any]:
    durations_s: dict[str, float] = {}
    for span in labels.spans:
        durations_s[span.task] = durations_s.get(span.task, 0) + span.end_s - span.start_s
    unlabeled_s = durations_s.pop(UNLABELED, 0)
    return {
        "by_model": labels.is_predicted,
        "spans": [span.to_json() for span in labels.task_spans],
        "seconds": {task: round(durations_s[task], 3) for task in sort_naturally(durations_s)},
        "unlabelled_s": round(unlabeled_s, 3),
        "points": [asdict(point) for point in labels.points],
        "clip_tasks": list(labels.clip_tasks),
    }


def _find_timing_problems(streams: list[StreamInfo]) -> Iterator[str]:
    for stream in streams:
        gap_s = stream.longest_gap_s
        if gap_s > _MAX_GAP_S and gap_s * stream.rate_hz > _MAX_GAP_PERIODS:
            yield f"{stream.input} has a gap of {gap_s:.2f} s"
        if count := stream.steps_back:
            yield f"{stream.input} steps back in time {count}×; those samples are dropped"
    if max(stream.start_s for stream in streams) > min(stream.end_s for stream in streams):
        yield "some inputs never overlap in time; check that they use the same clock"
