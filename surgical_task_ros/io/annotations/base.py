"""The interface of label file formats, and the validation that their readers and writers share."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from surgical_task_ros.core.errors import MAX_DURATION_S, MAX_TASKS, InputError
from surgical_task_ros.core.spans import MODEL, UNLABELED, Attributes, Labels, Point, Span
from surgical_task_ros.io.kinematics.jigsaws import JigsawsKinematics
from surgical_task_ros.io.names import RecordingMatcher
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.io.video.image_sequence import ImageSequence
from surgical_task_ros.io.video.reader import VideoFile

EXPORT_STEM = "labels"
AUTHOR_COLUMN, BY_MODEL = "labelled_by", "model"
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")
# XML 1.0 (section 2.2) forbids these, even as character references.
INVALID_XML_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LABEL_KEYWORD = re.compile(r"label|annotat|phase|step|gesture|behavio", re.IGNORECASE)
_MIN_TASK_DURATION_S = 0.1
_MINUTES_PER_DAY = 1440  # A spreadsheet parses 1:05 as hours and minutes, and stores it in days.

FrameClock = Callable[[float], float]  # From a 0-based frame number to seconds.


class UnknownFormatError(InputError):
    """A file is in none of the label formats."""

    def __init__(self, message: str, titles: Iterable[str] = ()) -> None:
        """`titles` are the file's column titles or keys."""
        super().__init__(message)
        self.resembles_labels = any(map(_LABEL_KEYWORD.search, titles))


@dataclass(frozen=True)
class LabelTarget:
    """The properties of a recording that are needed to convert a label file's times to its own."""

    video: VideoFile | ImageSequence | None = None
    is_jigsaws: bool = False
    matcher: RecordingMatcher | None = None
    label_fps: float | None = None  # From `--label-fps`.

    @classmethod
    def from_recording(cls, recording: Recording, label_fps: float | None) -> "LabelTarget":
        sources = recording.sources
        videos = (source for source in sources if isinstance(source, VideoFile | ImageSequence))
        has_jigsaws_source = any(isinstance(source, JigsawsKinematics) for source in sources)
        is_jigsaws = has_jigsaws_source or "_capture" in recording.path.name
        matcher = RecordingMatcher(recording.name, recording.path)
        return cls(next(videos, None), is_jigsaws, matcher, label_fps)

    def get_declared_rate_hz(self, unit: str = "") -> float | None:
        """Return the rate in a header's `unit`, such as `25 fps`, or else `label_fps`."""
        match = re.search(r"(\d+(?:[.,]\d+)?)\s*(?:fps|hz)", unit)
        return (float(match[1].replace(",", ".")) if match else None) or self.label_fps

    def get_rate_hz(self, path: Path, unit: str = "") -> float:
        """Return the frame rate for a label file: the declared one, or else the video's."""
        if rate_hz := self.get_declared_rate_hz(unit):
            return rate_hz
        if self.video is None:
            raise InputError(
                f"{path}: uses frame numbers, but its recording has no video to give the frame rate; "
                "use seconds, or declare the rate with --label-fps or in the header, as `(25 fps)`"
            )
        return self.video.fps if isinstance(self.video, ImageSequence) else self.video.get_rate_hz()

    def create_frame_clock(self, path: Path, unit: str = "") -> FrameClock:
        """Return the frames' own times, unless a rate is declared."""
        rate_hz = self.get_rate_hz(path, unit)
        if self.get_declared_rate_hz(unit) or not isinstance(self.video, VideoFile):
            return lambda frame: frame / rate_hz
        times_s = self.video.get_frame_times_s().tolist()
        # The last frame lasts as long as the one before it, and so do numbers beyond the video.
        times_s.append(2 * times_s[-1] - times_s[-2] if len(times_s) > 1 else 1 / rate_hz)

        def get_time_s(frame: float) -> float:
            index = int(min(max(frame, 0), len(times_s) - 2))
            period_s = times_s[index + 1] - times_s[index]
            return round(float(times_s[index] + (frame - index) * period_s), 9)

        return get_time_s


class LabelFile(Protocol):
    @property
    def recording_names(self) -> Collection[str] | None:
        """The recordings that the file labels, as spelled in it, or None if it names none."""

    @property
    def warnings(self) -> Sequence[str]:
        """The content that is unused, and the assumptions that were made."""

    def get_labels(self, names: Sequence[str], target: LabelTarget, duration_s: float) -> Labels:
        """Return the labels of `names`, the `recording_names` that match one recording."""


@dataclass(frozen=True)
class LabelEntry:
    """A span or a point in a label file."""

    location: str  # For error messages, such as `line 3`.
    annotation: Span | Point
    is_predicted: bool = False


@dataclass(frozen=True)
class ExportItem:
    """A recording to export to an annotation tool."""

    name: str
    labels: Labels
    duration_s: float
    video_path: Path | None
    rate_hz: float


def get_max_end_s(duration_s: float) -> float:
    """Return the latest time that a label of a recording of `duration_s` may have."""
    return duration_s + max(2.0, 0.02 * duration_s)


def build_labels(
    path: Path, entries: Sequence[LabelEntry], duration_s: float, clip_tasks: Iterable[str] = ()
) -> Labels:
    """Return `entries` as labels, or raise `InputError` if they do not fit `duration_s`."""
    max_end_s = get_max_end_s(duration_s)
    for entry in entries:
        _validate_entry(path, entry, duration_s, max_end_s)
    # Of two equal spans the set keeps the first, so predicted ones come last.
    spans = {
        replace(span, author=MODEL) if entry.is_predicted else span
        for entry in sorted(entries, key=lambda entry: entry.is_predicted)
        if isinstance(span := entry.annotation, Span) and span.end_s > span.start_s
    }
    points = {entry.annotation for entry in entries if isinstance(entry.annotation, Point)}
    labels = Labels(
        tuple(sorted(spans)), tuple(sorted(set(clip_tasks))), points=tuple(sorted(points))
    )
    if len(labels.tasks) > MAX_TASKS:
        raise InputError(f"{path}: {len(labels.tasks)} tasks, over the limit of {MAX_TASKS}")
    if (
        (task_spans := labels.task_spans)
        and duration_s < MAX_DURATION_S
        and all(span.end_s - span.start_s < _MIN_TASK_DURATION_S for span in task_spans)
        and (last_end_s := max(span.end_s for span in task_spans)) * _MINUTES_PER_DAY <= max_end_s
    ):
        raise InputError(
            f"{path}: every span ends by {last_end_s:.2g} s; "
            "if the times are a spreadsheet's fractions of a day, save them as seconds"
        )
    if entries and all(entry.is_predicted for entry in entries):
        return replace(labels, is_predicted=True)
    return labels


def _validate_entry(path: Path, entry: LabelEntry, duration_s: float, max_end_s: float) -> None:
    item = entry.annotation
    start_s, end_s = (item.start_s, item.end_s) if isinstance(item, Span) else (item.time_s,) * 2
    remedy = (
        "check that these are its labels, in seconds; for milliseconds, put `(ms)` in the header"
    )
    if CONTROL_CHARACTER.search(item.task):
        cause = "contains a control character"
    elif isinstance(item, Point) and not 0 <= start_s <= max_end_s:
        cause = f"is at {start_s:g} s, outside the recording of {duration_s:.1f} s; {remedy}"
    elif end_s < start_s:
        cause = f"ends at {end_s:g} s, before its start {start_s:g} s"
    elif start_s < 0:
        cause = f"starts at {start_s:g} s, before the recording"
    elif item.task != UNLABELED and end_s > max_end_s:
        cause = f"ends at {end_s:g} s, but the recording lasts {duration_s:.1f} s; {remedy}"
    else:
        return
    raise InputError(f"{path}, {entry.location}: {item.task!r} {cause}")


def to_label_entries(labels: Labels) -> list[LabelEntry]:
    """Return the spans, sorted, followed by the points."""
    spans = [LabelEntry("", span, span.is_predicted) for span in sorted(labels.spans)]
    return spans + [LabelEntry("", point, labels.is_predicted) for point in labels.points]


def format_attributes(span: Span) -> str:
    """Return the attributes as a JSON object for a tool's free-text field, or an empty string."""
    return json.dumps(dict(span.attributes), ensure_ascii=False) if span.attributes else ""


def parse_attributes(text: str) -> Attributes | None:
    """Return the attributes in the result of `format_attributes`, or None for any other text."""
    with suppress(ValueError):
        if isinstance(values := json.loads(text), dict):
            return tuple((title, str(value)) for title, value in values.items())
    return None


def check_task_names(tasks: Iterable[str], source: object, kind: str = "the task") -> None:
    """Raise `InputError` for a task that is invalid in XML. Escaping it would rename the task."""
    for task in sorted(tasks):
        if match := INVALID_XML_CHARACTER.search(task):
            raise InputError(
                f"{source}: {kind} {task!r} contains U+{ord(match[0]):04X}, "
                f"which XML does not allow; rename {kind}"
            )
