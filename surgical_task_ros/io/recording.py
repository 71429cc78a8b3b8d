"""`Recording`: sample sources on one clock, with labels and metadata."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from surgical_task_ros.core.chunks import SampleChunk
from surgical_task_ros.core.errors import InputError, warn_once
from surgical_task_ros.core.pauses import PauseTracker
from surgical_task_ros.core.samples import (
    KINEMATICS,
    NS_PER_S,
    PAUSE,
    SIGNALS,
    VIDEO,
    Array,
    Frame,
    Pause,
    Pose,
    Sample,
    compute_rotation_axes,
    filter_arms,
    get_modality,
)
from surgical_task_ros.core.spans import Labels
from surgical_task_ros.io.signals import SignalSpec, parse_signals
from surgical_task_ros.io.validation import SampleValidator
from surgical_task_ros.io.video.reader import VideoFile
from surgical_task_ros.io.video.selection import PreviewSelection, TickSelection
from surgical_task_ros.storage.filesystem import get_file_versions

if TYPE_CHECKING:
    from surgical_task_ros.core.mirror import Mirror


class SampleSource(Protocol):
    """A subset of a recording's inputs. A source is small and picklable, for worker processes."""

    @property
    def files(self) -> tuple[Path, ...]: ...

    @property
    def inputs(self) -> tuple[str, ...]: ...

    def iter_samples(self) -> Iterator[Sample]:
        """Yield the samples in chronological order."""


@runtime_checkable
class ChunkSource(Protocol):
    def iter_chunks(self) -> Iterator[SampleChunk]:
        """Yield the samples of `iter_samples` as arrays."""


@runtime_checkable
class TopicSource(Protocol):
    def describe_origin(self, name: str) -> str:
        """Return the bag and the topic of the input `name`, for error messages."""


@dataclass(frozen=True)
class Crop:
    """A region of an image: fractions of its size, or pixels if `width` or `height` exceeds 1."""

    left: float = 0.0
    top: float = 0.0
    width: float = 1.0
    height: float = 1.0
    is_content_area: bool = False  # False for one eye, whose image may still have a border.

    @classmethod
    def parse(cls, text: str) -> "Crop":
        """Parse `left`, `right` or `X,Y,WIDTH,HEIGHT`. An empty string is the full image."""
        presets = {"": cls(), "left": cls(width=0.5), "right": cls(left=0.5, width=0.5)}
        if text in presets:
            return presets[text]
        try:
            left, top, width, height = map(float, text.split(","))
            if min(left, top) >= 0 and min(width, height) > 0 and left + top + width + height < 1e6:
                return cls(left, top, width, height, is_content_area=True)
        except ValueError:
            pass
        raise InputError(f"crop {text!r}: write left, right or X,Y,WIDTH,HEIGHT")

    def apply(self, frame: Frame) -> Frame:
        """Return a frame whose pixels are cropped lazily."""
        if self == _FULL_IMAGE:
            return frame
        pixels = partial(self._crop_pixels, frame)
        return Frame(frame.stamp_ns, pixels, is_content_area=self.is_content_area)

    def _crop_pixels(self, frame: Frame) -> Array:
        image = frame.pixels()
        height, width = image.shape[:2]
        x_scale, y_scale = (1, 1) if max(self.width, self.height) > 1 else (width, height)
        left, right = round(self.left * x_scale), round((self.left + self.width) * x_scale)
        top, bottom = round(self.top * y_scale), round((self.top + self.height) * y_scale)
        if not (left < right <= width and top < bottom <= height):
            raise InputError(f"the crop does not fit in an image of {width}×{height}")
        return image[top:bottom, left:right]


_FULL_IMAGE = Crop()


@dataclass(frozen=True)
class ReadConfig:
    """The options for reading recordings, named as on the command line."""

    inputs: tuple[str, ...] = ()
    labels: tuple[Path, ...] = ()  # Each recording uses the last path that has its labels.
    arms: tuple[str, ...] = ()
    image_topic: str = ""
    crop: str = ""
    fps: float | None = None
    label_fps: float | None = None
    units: tuple[str, ...] = ()
    video_lag_s: float | None = None
    arrival_time: bool = False
    skip_labels: bool = False
    requested_arms: tuple[str, ...] = ()  # The names in `--arms`. `arms` may add a model's.
    signals: tuple[SignalSpec, ...] = ()
    requested_signals: tuple[SignalSpec, ...] = ()  # Of `--signal`. `signals` may add a model's.
    pause_topics: tuple[str, ...] | None = None  # None selects the dVRK console's.
    mirror: bool = False

    @property
    def requested_inputs(self) -> tuple[str, ...]:
        return (*self.inputs, *self.requested_arms)

    def is_enabled(self, modality: str) -> bool:
        return not self.inputs or modality in (*self.inputs, SIGNALS)

    def add_inputs(self, inputs: Sequence[str], signals: Sequence[str]) -> "ReadConfig":
        """Return a copy that also reads a model's arms, which need not be PSMs, and its signals."""
        if self.inputs and not {KINEMATICS, SIGNALS} & set(self.inputs):
            signals = ()
        return replace(
            self,
            arms=(*filter_arms(inputs), *self.arms),
            signals=parse_signals([*signals, *map(str, self.signals)]),
        )


def includes_input(inputs: Iterable[str], requested: str) -> bool:
    """Return whether `inputs` contains the arm `requested`, or an input of that modality."""
    return any(requested in (name, get_modality(name)) for name in inputs)


@dataclass(frozen=True)
class Recording:
    name: str
    path: Path
    sources: tuple[SampleSource, ...]
    inputs: tuple[str, ...]  # The subset of the sources' inputs that is in use.
    label_file: Path | None = None
    label_reader: Callable[[float], Labels] | None = None  # Takes the duration in seconds.
    surgeon: str = ""
    video_lag_s: float = 0.0
    crop: Crop = Crop()
    warnings: tuple[str, ...] = ()  # Automatic choices and defects found while opening it.
    overridden_label_files: tuple[Path, ...] = ()  # Overridden by `--labels`.
    setpoint_sources: tuple[SampleSource, ...] = ()  # Commanded poses and jaw angles, from a bag.
    requested_inputs: tuple[str, ...] = ()  # The names in `--inputs` and `--arms`.
    pause_sources: tuple[SampleSource, ...] = ()
    signals: tuple[SignalSpec, ...] = ()  # Those that have a channel in `inputs`.
    list_signal_sources: Callable[[], list[str]] = list  # The values that `--signal` could select.
    is_mirrored: bool = False
    metadata: Mapping[str, str] = field(default_factory=dict)  # Its cells in `recordings.csv`.

    def check_not_overwritten(self, outputs: Iterable[Path]) -> None:
        """Raise `InputError` if an output would replace a source file, which `force` never allows."""
        source_files = {file.resolve() for source in self.sources for file in source.files}
        for path in outputs:
            if any(file.is_relative_to(path.resolve()) for file in source_files):
                raise InputError(f"{path}: is the recording itself; choose another output path")

    def get_fingerprint(self) -> object:
        """Return a cache key that covers all that determines the samples, and not the labels."""
        versions = get_file_versions(file for source in self.sources for file in source.files)
        options = self.inputs, self.crop, self.video_lag_s, self.is_mirrored
        return self.sources, self.pause_sources, options, versions

    def get_declared_duration_s(self) -> float:
        """Return the duration in the video files' headers, or 0 without any, for progress bars."""
        videos = (source for source in self.sources if isinstance(source, VideoFile))
        return sum(video.get_declared_duration_s() for video in videos)

    @cached_property
    def zero_ns(self) -> int:
        """The stamp of the first frame, or without video of the first valid sample, used or not.

        Signals count only without any other input, since `--signal` must not shift the labels.
        """
        videos = [source for source in self.sources if VIDEO in source.inputs]
        arms = [source for source in self.sources if filter_arms(source.inputs)]
        first_samples = [
            next((sample for sample in source.iter_samples() if sample.is_valid), None)
            for source in videos or arms or self.sources
        ]
        if not any(first_samples):
            raise InputError(f"{self.path}: has no valid sample")
        return min(sample.stamp_ns for sample in first_samples if sample)

    def read_labels(self, duration_s: float) -> Labels | None:
        """Return the labels, if any, validated against `duration_s`, that of the inputs read."""
        if self.label_reader is None:
            return None
        try:
            return self.label_reader(duration_s)
        except InputError:
            # The labels may fit a longer input that was not read.
            last_ns = max(
                sample.stamp_ns for source in self.sources for sample in source.iter_samples()
            )
            return self.label_reader(max(duration_s, (last_ns - self.zero_ns) / NS_PER_S))

    def select_frames(self, selection: PreviewSelection | TickSelection) -> "Recording":
        """Return a copy whose video files decode only the frames that `selection` needs."""
        sources = tuple(
            replace(source, selection=selection) if isinstance(source, VideoFile) else source
            for source in self.sources
        )
        return replace(self, sources=sources)

    def iter_samples(self, inputs: Collection[str] | None = None) -> Iterator[Sample]:
        """Yield the valid samples of `inputs`, by default all inputs in use, merged by stamp."""
        selected = {name for name in self.inputs if inputs is None or name in inputs}
        if not self.is_mirrored:
            return self._iter_unmirrored_samples(selected)
        samples = self._iter_unmirrored_samples(set(map(self.mirror.map_input, selected)))
        return map(self.mirror.apply, samples)

    def iter_stream(self, inputs: Collection[str] | None = None) -> Iterator[Sample]:
        """Yield `iter_samples`, merged with the starts and ends of the pauses of all sources."""
        samples = self.iter_samples(inputs)
        if not self.pause_sources:
            return samples
        return _merge_by_stamp([self._iter_pauses(), samples])

    def iter_chunked_stream(self, inputs: Collection[str]) -> Iterator[Sample | SampleChunk]:
        """Yield `iter_stream`. If that is all from one table, its regular rows stay in chunks."""
        selected = set(self.inputs).intersection(inputs)
        sources = [source for source in self.sources if selected.intersection(source.inputs)]
        tables = [source for source in sources if isinstance(source, ChunkSource)]
        # A table's arms and its signals are two sources with the same rows.
        is_one_table = len(tables) == len(sources) and len({s.files for s in sources}) == 1
        if not is_one_table or self.pause_sources or self.is_mirrored:
            yield from self.iter_stream(inputs)
            return
        validator = self.create_validator(selected)
        for chunks in zip(*(table.iter_chunks() for table in tables), strict=True):
            chunk = reduce(SampleChunk.join_inputs, chunks)
            yield from validator.validate_chunk(chunk.select_inputs(selected))
        for warning in validator.finish():
            warn_once(warning)

    def iter_chunked_kinematics(self) -> Iterator[Sample | SampleChunk]:
        """Return `iter_chunked_stream` of all inputs but the video, without pauses."""
        # A copy would compute `mirror` again.
        unpaused = replace(self, pause_sources=()) if self.pause_sources else self
        return unpaused.iter_chunked_stream(set(self.inputs) - {VIDEO})

    @cached_property
    def mirror(self) -> "Mirror":
        """The reflection that `is_mirrored` applies, from the mean poses of the arms in use."""
        from surgical_task_ros.core.mirror import Mirror  # It imports OpenCV, which is slow.

        sums: dict[str, Array] = {}
        counts, frame_ids = Counter[str](), {}
        for pose in self._iter_unmirrored_samples(set(filter_arms(self.inputs))):
            assert isinstance(pose, Pose)
            state = np.array([pose.position, compute_rotation_axes(pose.orientation)[2]])
            sums[pose.arm], frame_ids[pose.arm] = sums.get(pose.arm, 0) + state, pose.frame_id
            counts[pose.arm] += 1
        return Mirror.from_mean_poses({arm: sums[arm] / counts[arm] for arm in sums}, frame_ids)

    def _iter_pauses(self) -> Iterator[Pause]:
        """Yield the changes of all sources as those of one, and none before `zero_ns`."""
        tracker = PauseTracker()
        yield Pause(self.zero_ns, PAUSE, False)  # In a loop, this ends a pause at the end.
        for pause in _merge_by_stamp(source.iter_samples() for source in self.pause_sources):
            assert isinstance(pause, Pause)
            was_active = bool(tracker.active_sources)
            tracker.add(pause, pause.stamp_ns)
            if tracker.advance(math.inf) != was_active:
                yield Pause(max(pause.stamp_ns, self.zero_ns), PAUSE, not was_active)

    def _iter_unmirrored_samples(self, selected: set[str]) -> Iterator[Sample]:
        streams = [source.iter_samples() for source in self.sources if selected & {*source.inputs}]
        validator = self.create_validator(selected)
        for sample in _merge_by_stamp(streams):
            if validator.validate_sample(sample):
                yield self.crop.apply(sample) if isinstance(sample, Frame) else sample
        for warning in validator.finish():
            warn_once(warning)

    def create_validator(self, inputs: Collection[str]) -> SampleValidator:
        origins = {
            name: self._describe_origin(source, name)
            for source in self.sources
            for name in source.inputs
            if name in inputs
        }
        return SampleValidator(origins)

    def _describe_origin(self, source: SampleSource, name: str) -> str:
        if isinstance(source, TopicSource):
            return source.describe_origin(name)
        return str(source.files[0] if len(source.files) == 1 else self.path)


def _merge_by_stamp(streams: Iterable[Iterable[Sample]]) -> Iterator[Sample]:
    return iter(heapq.merge(*streams, key=attrgetter("stamp_ns")))
