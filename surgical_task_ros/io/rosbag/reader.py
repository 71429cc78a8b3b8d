"""Sample sources for ROS 1 and ROS 2 bags."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from surgical_task_ros.core.errors import InputError, translate_os_errors
from surgical_task_ros.core.samples import NS_PER_S, VIDEO, Array, Frame, Jaw, Pose, Sample, is_jaw
from surgical_task_ros.io import messages
from surgical_task_ros.io.recording import ReadConfig, SampleSource
from surgical_task_ros.io.rosbag import storage
from surgical_task_ros.io.rosbag.parts import find_bag_parts
from surgical_task_ros.io.rosbag.recovery import ROS1_SUFFIXES, BagChannel
from surgical_task_ros.io.rosbag.signals import (
    BagPauses,
    BagTopic,
    list_signal_sources,
    open_pauses,
    open_signals,
)
from surgical_task_ros.io.rosbag.topics import (
    InputTopic,
    select_arm_topics,
    select_camera_topics,
    select_setpoint_topics,
)
from surgical_task_ros.io.rosbag.video_packets import (
    PACKET_TYPES,
    decode_packets,
    find_decoder_name,
)
from surgical_task_ros.io.units import Units

_INTERRUPTED = "interrupted or truncated bag"


@dataclass(frozen=True)
class BagSource:
    """A bag's camera, or its arms and jaws. Invalid messages yield invalid samples, to be counted."""

    path: Path
    parts: tuple[Path, ...]
    topics: tuple[InputTopic, ...]
    use_arrival_time: bool
    units: Units

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(topic.input for topic in self.topics)

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(file for part in self.parts for file in storage.list_storage_files(part))

    def describe_origin(self, name: str) -> str:
        return f"{self.path}, topic {self.topics[self.inputs.index(name)].name}"

    def iter_samples(self) -> Iterator[Sample]:
        return self._iter_frames() if VIDEO in self.inputs else self._iter_kinematics()

    def read_clock_offset_ns(self) -> int:
        """Return the first valid stamp minus the arrival time of its message."""
        arrivals = replace(self, use_arrival_time=True)._iter_messages()
        pairs = zip(self._iter_messages(), arrivals, strict=True)
        return next(stamp_ns - arrival[1] for (_, stamp_ns, _), arrival in pairs if stamp_ns)

    def _iter_kinematics(self) -> Iterator[Sample]:
        last_valid_ns = 0
        pose_stamps_ns: dict[str, int] = {}  # The latest, by arm.
        for topic, stamp_ns, message in self._iter_messages():
            arm = topic.input.partition("/")[0]
            if topic.uses_pose_stamp:
                stamp_ns = pose_stamps_ns.get(arm, 0)
            elif not is_jaw(topic.input):
                pose_stamps_ns[arm] = stamp_ns
            if sample := messages.decode_message(message, arm, stamp_ns):
                last_valid_ns = stamp_ns
                yield self.units.apply(sample)
            elif is_jaw(topic.input):
                yield Jaw(last_valid_ns, arm, math.nan)
            else:
                yield Pose(last_valid_ns, arm, [math.nan] * 3, [math.nan] * 4)

    def _iter_frames(self) -> Iterator[Frame]:
        origin, type_name = self.describe_origin(VIDEO), self.topics[0].type
        stamped = (
            (stamp_ns, message) for _, stamp_ns, message in self._iter_messages() if stamp_ns
        )
        if (first := next(stamped, None)) is None:
            return
        is_compressed = type_name == messages.COMPRESSED_IMAGE
        if type_name in PACKET_TYPES or (is_compressed and find_decoder_name(first[1].format)):
            yield from decode_packets(chain([first], stamped), origin)
            return
        has_valid_image = False
        for stamp_ns, message in chain([first], stamped):
            fault = messages.find_image_error(message)
            has_valid_image |= not fault
            yield Frame(stamp_ns, partial(_decode_pixels, message, origin), fault=fault)
        if not has_valid_image:
            raise InputError(f"{origin}: none of its images can be decoded ({fault})")

    def _iter_messages(self) -> Iterator[tuple[InputTopic, int, Any]]:
        """Yield (topic, stamp in ns, message). The stamp of an unstamped message is 0."""
        is_ros1, topic = self.parts[0].suffix in ROS1_SUFFIXES, self.topics[0]
        store = messages.load_typestore(ros1=is_ros1)
        if topic.type in PACKET_TYPES:  # Fields vary between releases, so use the bag's definition.
            store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_JAZZY)
            types = get_types_from_msg(topic.definition or PACKET_TYPES[topic.type], topic.type)
            store.register({name: types[name] for name in types if name not in store.types})
        deserialize = store.deserialize_ros1 if is_ros1 else store.deserialize_cdr
        topics = {topic.name: topic for topic in self.topics}
        for name, arrival_ns, data in storage.iter_messages(self.parts, topics):
            try:
                message: Any = deserialize(data, topics[name].type)
            except SerdeError as error:
                raise InputError(f"{self.path}: a message on {name} is corrupt") from error
            stamp = message.header.stamp if hasattr(message, "header") else message.timestamp
            stamp_ns = stamp.sec * NS_PER_S + stamp.nanosec
            yield topics[name], arrival_ns if self.use_arrival_time else stamp_ns, message


def _decode_pixels(message: Any, origin: str) -> Array:
    try:
        return messages.decode_image(message)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error


@dataclass(frozen=True)
class BagContents:
    sources: list[SampleSource]
    setpoint_sources: list[BagSource]
    pause_sources: list[BagPauses]
    list_signal_sources: Callable[[], list[str]]
    warnings: list[str]


def open_bag(
    path: Path, config: ReadConfig, parts: Sequence[Path] = (), *, with_video: bool = True
) -> BagContents:
    """Return the sources of a bag. `parts` are the files of a split bag that has no directory."""
    parts, warnings = (parts, []) if parts else find_bag_parts(path)
    parts, channels = _read_valid_parts(parts, warnings)
    camera = (
        select_camera_topics(path, channels, config.image_topic, warnings) if with_video else ()
    )
    arms = select_arm_topics(channels, config.arms, warnings)
    if with_video and not (camera or arms or config.signals):
        raise InputError(
            f"{path}: has no image topic and no arm's measured_cp; its topics are "
            f"{', '.join(sorted(channels)) or 'none'} (see --arms and --image-topic)"
        )
    # The camera is a separate source, so that it merges with the arms by stamp at any latency.
    template = BagSource(path, parts, (), config.arrival_time, Units.parse(config.units))
    sources = [replace(template, topics=topics) for topics in (camera, arms) if topics]
    if camera and not config.is_enabled(VIDEO):
        try:
            with translate_os_errors():
                _has_valid_sample(sources[0])
        except InputError as error:  # An unreadable camera that is not used is only a warning.
            warnings.append(str(error))
            del sources[0]
    unstamped = [source for source in sources if not _has_valid_sample(source)]
    if sources and unstamped == sources:
        warnings.append("every stamp is zero: using arrival times")
        template = replace(template, use_arrival_time=True)
        sources, unstamped = [replace(template, topics=source.topics) for source in sources], []
    for source in unstamped:
        inputs = ", ".join(source.inputs)
        warnings.append(f"no valid sample of {inputs}; if unstamped, see --arrival-time")
    setpoint_topics = select_setpoint_topics(channels, arms)
    sources = [_use_pose_stamps(source, warnings) for source in sources if source not in unstamped]
    offset_ns = sources[-1].read_clock_offset_ns() if sources else 0
    other_topics = BagTopic(parts, template.use_arrival_time, offset_ns)
    return BagContents(
        [*sources, *open_signals(channels, other_topics, config.signals, warnings)],
        [replace(template, topics=setpoint_topics)] if setpoint_topics else [],
        open_pauses(channels, other_topics, config.pause_topics, warnings),
        partial(list_signal_sources, channels, other_topics),
        warnings,
    )


def _use_pose_stamps(source: BagSource, warnings: list[str]) -> BagSource:
    """Return `source` with the stamps of an arm's poses for each jaw that has only zero stamps."""
    topics = []
    for topic in source.topics:
        if is_jaw(topic.input):
            jaw_messages = replace(source, topics=(topic,))._iter_messages()
            if not any(stamp_ns for _, stamp_ns, _ in jaw_messages):
                warnings.append(f"{topic.name} has no stamps: using those of its arm's poses")
                topic = replace(topic, uses_pose_stamp=True)
        topics.append(topic)
    return replace(source, topics=tuple(topics))


def _has_valid_sample(source: BagSource) -> bool:
    return any(sample.is_valid for sample in source.iter_samples())


def _read_valid_parts(
    parts: Sequence[Path], warnings: list[str]
) -> tuple[tuple[Path, ...], dict[str, BagChannel]]:
    """Return the readable parts and their channels. A recorder can truncate only the last part."""
    channels: dict[str, BagChannel] = {}
    for part in parts:
        try:
            with translate_os_errors():
                channels |= storage.read_channels(part)
        except InputError as error:
            if part != parts[-1] or not channels:
                raise
            warnings.append(f"{_INTERRUPTED}: its last part is skipped: {error}")
            return tuple(parts[:-1]), channels
        if not storage.is_complete(part):
            if part != parts[-1] and part.suffix != ".db3":
                raise InputError(f"{part}: truncated, though other parts follow it")
            if not any(warning.startswith(_INTERRUPTED) for warning in warnings):
                warnings.append(
                    f"{_INTERRUPTED}: {part.name} is read up to its last complete message"
                )
    return tuple(parts), channels
