"""Sample sources for the numeric signals and the pause topics of a bag."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rosbags.serde import SerdeError

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import Pause, Signal, get_signal_input
from surgical_task_ros.io import messages
from surgical_task_ros.io.rosbag import storage
from surgical_task_ros.io.rosbag.recovery import ROS1_SUFFIXES
from surgical_task_ros.io.rosbag.topics import Channels
from surgical_task_ros.io.signal_messages import (
    EVENT_TYPES,
    SIGNAL_TYPES,
    SampleAndHold,
    SignalDecoder,
    decode_pause,
    get_optional_stamp_ns,
    iter_numeric_fields,
)
from surgical_task_ros.io.signals import SignalSpec
from surgical_task_ros.io.topics import PAUSE_TOPIC, SIGNALS_TOPIC

# In order of preference. The console's states also include emulated pedals and the head sensor.
_DEFAULT_PAUSE_PATTERNS = (
    rf"(.*/)?console/(clutch|camera|operator_present)|/?{PAUSE_TOPIC}",
    r"(.*/)?footpedals/(clutch|camera)",
)
_HOLD_STEP_NS = 500_000_000


@dataclass(frozen=True)
class BagTopic:
    """One topic's messages. One with no stamp gets its arrival time plus `clock_offset_ns`."""

    parts: tuple[Path, ...]
    use_arrival_time: bool
    clock_offset_ns: int  # From the recorder's clock to that of the stamps.
    name: str = ""
    type: str = ""

    def iter_messages(self) -> Iterator[tuple[int, Any]]:
        is_ros1 = self.parts[0].suffix in ROS1_SUFFIXES
        store = messages.load_typestore(ros1=is_ros1)
        deserialize = store.deserialize_ros1 if is_ros1 else store.deserialize_cdr
        for _, arrival_ns, data in storage.iter_messages(self.parts, [self.name]):
            try:
                message = deserialize(data, self.type)
            except SerdeError as error:
                raise InputError(f"{self.parts[0]}: a message on {self.name} is corrupt") from error
            stamp_ns = 0 if self.use_arrival_time else get_optional_stamp_ns(message)
            yield stamp_ns or arrival_ns + self.clock_offset_ns, message

    def read_time_range_ns(self) -> tuple[int, int]:
        """Return the times of the bag's first and last messages, on the clock of the stamps."""
        times_ns = [time for part in self.parts for time in storage.read_time_range_ns(part) or ()]
        return min(times_ns) + self.clock_offset_ns, max(times_ns) + self.clock_offset_ns


@dataclass(frozen=True)
class _TopicSource:
    topic: BagTopic

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(file for part in self.topic.parts for file in storage.list_storage_files(part))


@dataclass(frozen=True)
class BagPauses(_TopicSource):
    inputs = ()

    def iter_samples(self) -> Iterator[Pause]:
        for stamp_ns, message in self.topic.iter_messages():
            if pause := decode_pause(message, self.topic.name, stamp_ns):
                yield pause


@dataclass(frozen=True)
class BagSignal(_TopicSource):
    spec: SignalSpec
    by_name: bool  # As in `SignalDecoder`.
    channels: tuple[str, ...] = ()

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(map(get_signal_input, self.channels))

    def describe_origin(self, name: str) -> str:
        return f"{self.topic.parts[0]}, topic {self.topic.name}"

    def iter_samples(self) -> Iterator[Signal]:
        if self.topic.type in EVENT_TYPES:
            return self._iter_held_samples()
        return (sample for samples in self._iter_decoded() for sample in samples)

    def find_channels(self) -> tuple[str, ...]:
        """Return the channels of the first message that has any, or with `by_name` of all."""
        channels: dict[str, None] = {}
        for samples in self._iter_decoded():
            channels |= dict.fromkeys(sample.name for sample in samples)
            if channels and not self.by_name:
                break
        return tuple(channels)

    def _iter_decoded(self) -> Iterator[list[Signal]]:
        decoder = SignalDecoder(self.spec, by_name=self.by_name)
        return (decoder.decode(message, stamp) for stamp, message in self.topic.iter_messages())

    def _iter_held_samples(self) -> Iterator[Signal]:
        hold, (time_ns, end_ns) = SampleAndHold(self.channels), self.topic.read_time_range_ns()
        for changes in (*filter(None, self._iter_decoded()), []):
            change_ns = min(end_ns, changes[0].stamp_ns) if changes else end_ns
            while time_ns < change_ns - _HOLD_STEP_NS // 10:
                yield from hold.advance(time_ns)
                time_ns = min(time_ns + _HOLD_STEP_NS, change_ns - _HOLD_STEP_NS // 10)
            yield from hold.update(changes)
        yield from hold.advance(end_ns)


def _find_topic(channels: Channels, template: BagTopic, requested: str) -> BagTopic | None:
    name = next((name for name in channels if name.strip("/") == requested.strip("/")), None)
    return None if name is None else replace(template, name=name, type=channels[name].type)


def open_signals(
    channels: Channels, template: BagTopic, specs: Sequence[SignalSpec], warnings: list[str]
) -> list[BagSignal]:
    """Return a source for each of `specs` that the bag has, and extend `warnings`."""
    sources = []
    for spec in specs:
        own_topic = _find_topic(channels, template, spec.topic) if spec.topic else None
        if not (topic := own_topic or _find_topic(channels, template, SIGNALS_TOPIC)):
            continue
        if topic.type not in (SIGNAL_TYPES if own_topic else [messages.JOINTS]):
            warnings.append(f"signal {spec}: the type {topic.type} of {topic.name} is unsupported")
            continue
        source = BagSignal(topic, spec, by_name=not own_topic)
        if found_channels := source.find_channels():
            sources.append(replace(source, channels=found_channels))
    return sources


def list_signal_sources(channels: Channels, template: BagTopic) -> list[str]:
    """Return a `TOPIC:FIELD` for each numeric field in the first message of each topic."""
    sources: list[str] = []
    for name, channel in sorted(channels.items()):
        if channel.type in SIGNAL_TYPES:
            _, message = next(replace(template, name=name, type=channel.type).iter_messages())
            paths = (path.split("_") for path, _ in iter_numeric_fields(message))
            fields = dict.fromkeys(".".join(path[:-1] or path) for path in paths)
            sources += (f"{name}:{field}" for field in fields)
    return sources


def open_pauses(
    channels: Channels, template: BagTopic, requested: Sequence[str] | None, warnings: list[str]
) -> list[BagPauses]:
    """Return a source for each `requested` topic, by default the console's, and extend `warnings`."""
    if requested is None:
        matches = (
            [name for name in channels if re.fullmatch(pattern, name)]
            for pattern in _DEFAULT_PAUSE_PATTERNS
        )
        requested = next(filter(None, matches), [])
    sources = []
    for name in requested:
        if (topic := _find_topic(channels, template, name)) and topic.type in EVENT_TYPES:
            sources.append(BagPauses(topic))
        else:
            warnings.append(f"the pause topic {name} is not used: it has no Joy or Bool message")
    return sources
