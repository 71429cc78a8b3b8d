"""Label Studio's JSON and JSON-MIN exports: timeline labels in frames, and audio labels in seconds."""

import json
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.spans import Attributes, Labels, Span
from surgical_task_ros.io.annotations.base import (
    LabelEntry,
    LabelTarget,
    UnknownFormatError,
    build_labels,
    parse_attributes,
)
from surgical_task_ros.io.annotations.scope import OFFSET_TITLE, is_nonzero
from surgical_task_ros.io.annotations.table import HEADER
from surgical_task_ros.io.names import has_recording_suffix
from surgical_task_ros.io.tables import format_truncated_list, read_text
from surgical_task_ros.io.units import parse_header

TIMELINE_TYPE = "timelinelabels"
_RATE_KEYS = ("fps", "frameRate", "framerate", "frame_rate")
_UPLOAD_PREFIX = re.compile(r"(?:^|(?<=/))[0-9a-f]{8}-(?=[^/]*$)")
_TEXT_REGION_KEYS = {"text", "startOffset"}  # Such a region's start and end count characters.

JsonObject = dict[str, Any]


@dataclass(frozen=True)
class _Annotation:
    """One annotation's or prediction's regions on one video."""

    name: str
    annotator: str
    is_predicted: bool
    is_ground_truth: bool
    rate_hz: float  # 0 if it is unknown.
    frame_spans: Sequence[Span]  # In 0-based frame numbers, with exclusive ends.
    spans: Sequence[Span]


@dataclass(frozen=True)
class LabelStudioExport:
    path: Path
    annotations: dict[str, list[_Annotation]]  # By video, and only those that have spans.
    unused_types: Sequence[str]

    @classmethod
    def read(cls, path: Path) -> "LabelStudioExport":
        document, unused_types = None, set[str]()
        try:
            document = json.loads(read_text(path))
            tasks = document if isinstance(document, list) else [document]
            parsed = [item for task in tasks for item in _parse_task(path, task, unused_types)]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise _make_format_error(path, document, error) from error
        annotations: dict[str, list[_Annotation]] = {}
        for item in parsed:
            if item.spans or item.frame_spans:
                annotations.setdefault(item.name, []).append(item)
        # `export` writes tasks without annotations for unlabeled recordings.
        is_export = tasks and all({"recording", "fps"} <= set(t.get("data", ())) for t in tasks)
        if not annotations and (unused_types or not is_export):
            if not any({"data", "annotator"} & set(task) for task in tasks):
                raise _make_format_error(path, document, None)
            content = f"only {', '.join(sorted(unused_types))}" if unused_types else "no results"
            raise InputError(f"{path}: has {content}; expected {TIMELINE_TYPE}, or labels on audio")
        return cls(path, annotations, sorted(unused_types))

    @property
    def recording_names(self) -> Collection[str]:
        return self.annotations

    @cached_property
    def warnings(self) -> list[str]:
        path, warnings = self.path, []
        if self.unused_types:
            warnings.append(f"{path}: its {', '.join(self.unused_types)} results are not used")
        if any(len(annotations) > 1 for annotations in self.annotations.values()):
            warnings.append(
                f"{path}: of several annotations of a video, the ground truth or the last is used"
            )
        return warnings

    def get_labels(self, names: Sequence[str], target: LabelTarget, duration_s: float) -> Labels:
        annotation = self._select_annotation(names)
        spans = list(annotation.spans)
        if annotation.frame_spans:
            if not (rate_hz := annotation.rate_hz or target.label_fps):
                raise InputError(
                    f"{self.path}: does not state the rate at which Label Studio counted frames; "
                    "specify the project's frameRate with --label-fps, which is 24 unless its "
                    "Video tag sets another, whatever the video's own rate"
                )
            spans += [
                Span(s.start_s / rate_hz, s.end_s / rate_hz, s.task, attributes=s.attributes)
                for s in annotation.frame_spans
            ]
        entries = [LabelEntry(annotation.name, span, annotation.is_predicted) for span in spans]
        return build_labels(self.path, entries, duration_s)

    def _select_annotation(self, names: Sequence[str]) -> _Annotation:
        candidates = [item for name in names for item in self.annotations[name]]
        candidates = [item for item in candidates if not item.is_predicted] or candidates
        candidates = [item for item in candidates if item.is_ground_truth] or candidates
        if len(annotators := sorted({item.annotator for item in candidates} - {""})) > 1:
            raise InputError(
                f"{self.path}: the annotators (completed_by) {' and '.join(annotators)} each "
                f"labeled {candidates[0].name}; keep one annotation, or mark one as ground truth"
            )
        return candidates[-1]


def _make_format_error(path: Path, document: Any, error: Exception | None) -> UnknownFormatError:
    first = document[0] if isinstance(document, list) and document else document
    keys = list(first) if isinstance(first, dict) else []
    content = f"has the keys {format_truncated_list(keys, 30)}" if keys else error or "is empty"
    return UnknownFormatError(
        f"{path}: not a Label Studio export, the only JSON that is read ({content}); "
        f"save the labels as a table with the header {HEADER}",
        keys,
    )


def _parse_task(path: Path, task: JsonObject, unused_types: set[str]) -> Iterator[_Annotation]:
    """Yield the annotations of a task, and add the types of other results to `unused_types`."""
    data = task.get("data", task)
    videos = _find_videos(data)
    for key, value in data.items():
        if OFFSET_TITLE.fullmatch(parse_header(key)[0]) and is_nonzero(str(value)):
            raise InputError(
                f"{path}: a task has the offset {key}={value}, whose sign is ambiguous"
            )
    declared_rate_hz = next((float(data[key]) for key in _RATE_KEYS if data.get(key)), 0.0)
    for source, is_predicted in _list_annotations(task):
        results_by_video: dict[str, list[JsonObject]] = {}
        for result in source["result"]:
            if TIMELINE_TYPE in (value := result.get("value", {})) or _is_audio_region(value):
                video = _select_video(path, videos, result.get("to_name", ""))
                results_by_video.setdefault(video, []).append(result)
            else:
                unused_types.add(str(result.get("type", "untyped")))
        annotator = source.get("completed_by") or ""
        if isinstance(annotator, dict):
            annotator = annotator.get("email") or annotator.get("id", "")
        for video, results in results_by_video.items():
            yield _Annotation(
                video,
                str(annotator),
                is_predicted,
                bool(source.get("ground_truth")),
                _derive_rate_hz(source["result"]) or declared_rate_hz,
                [span for result in results for span in _iter_frame_spans(result)],
                [span for result in results for span in _iter_audio_spans(result)],
            )


def _list_annotations(task: JsonObject) -> list[tuple[JsonObject, bool]]:
    """Return the task's annotations or else its predictions, each with whether it is predicted."""
    if "data" not in task:  # JSON-MIN stores the values under each control's name.
        results = [
            {"type": control, "value": value}
            for control, values in task.items()
            for value in (values if isinstance(values, list) else ())
            if isinstance(value, dict)
        ]
        return [({"result": results, "completed_by": task.get("annotator")}, False)]
    manual = [item for item in task.get("annotations", []) if not item.get("was_cancelled")]
    # An export may list predictions by ID only.
    predicted = [item for item in task.get("predictions", []) if isinstance(item, dict)]
    return [(item, not manual) for item in manual or predicted]


def _is_audio_region(value: JsonObject) -> bool:
    return {"start", "end", "labels"} <= set(value) and not _TEXT_REGION_KEYS & set(value)


def _iter_frame_spans(result: JsonObject) -> Iterator[Span]:
    """Yield the timeline's ranges, which Label Studio numbers from 1, both ends included."""
    for label in result["value"].get(TIMELINE_TYPE, ()):
        for frames in result["value"]["ranges"]:
            first, last = max(int(frames["start"]) - 1, 0), int(frames["end"])
            yield Span(first, last, str(label), attributes=_read_attributes(result))


def _iter_audio_spans(result: JsonObject) -> Iterator[Span]:
    if _is_audio_region(value := result["value"]):
        start_s, end_s = float(value["start"]), float(value["end"])
        if not math.isfinite(start_s + end_s):
            raise ValueError("a region's time is not finite")
        for label in value["labels"]:
            yield Span(start_s, end_s, str(label), attributes=_read_attributes(result))


def _derive_rate_hz(results: Sequence[JsonObject]) -> float:
    """Return the rate from a region that has the video's length in both frames and seconds, or 0."""
    for value in (result.get("value", {}) for result in results):
        if (count := value.get("framesCount")) and (duration_s := value.get("duration")):
            rate_hz = float(count / duration_s)
            # The count is an integer, so an integer rate is recovered only to within one frame.
            return round(rate_hz) if abs(round(rate_hz) * duration_s - count) <= 1 else rate_hz
    return 0.0


def _read_attributes(result: JsonObject) -> Attributes:
    """Return those in a region's meta text, which the user can edit in Label Studio."""
    text = " ".join((result.get("meta") or result["value"].get("meta") or {}).get("text", ()))
    return parse_attributes(text) or ((("note", text),) if text else ())


def _find_videos(data: JsonObject) -> dict[str, str]:
    """Return the names of the task's recordings, by their keys in `data`."""
    if "recording" in data:
        return {"recording": str(data["recording"])}
    names = {
        key: _UPLOAD_PREFIX.sub("", unquote(value).replace("?d=", "").partition("?")[0])
        for key, value in data.items()
        if isinstance(value, str)
    }
    files = {key: name for key, name in names.items() if has_recording_suffix(name)}
    return files or {key: name for key, name in names.items() if re.search("(?i)video|audio", key)}


def _select_video(path: Path, videos: dict[str, str], to_name: str) -> str:
    """Return the video that a result labels: the only one, or the one in the field `to_name`."""
    if to_name in videos:
        return videos[to_name]
    if len({name.rpartition("/")[2] for name in videos.values()}) == 1:
        return next(iter(videos.values()))
    raise InputError(
        f"{path}: cannot determine which video a task labels "
        f"({format_truncated_list(list(videos.values())) or 'it names none'}); "
        "name it in a field `recording` of the task's data"
    )
