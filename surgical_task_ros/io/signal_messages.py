"""Codecs between ROS messages and signals or pauses, for both topics and bags."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from surgical_task_ros.core.samples import Pause, Signal, get_signal_input
from surgical_task_ros.io.messages import BOOL, JOINTS, JOY, get_stamp_ns
from surgical_task_ros.io.signals import SignalSpec

EVENT_TYPES = (JOY, BOOL)  # Published only on a change, so that a value holds until the next.
_NUMBER_TYPES = [
    f"std_msgs/msg/{name}{suffix}"
    for name in ("Float32", "Float64", *(f"{u}Int{n}" for u in ("", "U") for n in (8, 16, 32, 64)))
    for suffix in ("", "MultiArray")
]
SIGNAL_TYPES = (
    JOINTS,
    *(f"geometry_msgs/msg/{name}Stamped" for name in ("Wrench", "Twist", "Vector3")),
    *EVENT_TYPES,
    *_NUMBER_TYPES,
)
_HOLD_PERIOD_NS = 10_000_000
_MAX_HOLD_NS = 100 * _HOLD_PERIOD_NS  # Of one call, after a jump of the stamps.
_QUICK_TAP = 2  # The dVRK sends it in addition to a pedal's press and release.
_PRESENCE_TOPIC = "operator_present"


def get_optional_stamp_ns(message: Any) -> int:
    """Return the message's stamp, or 0 if it has none."""
    return get_stamp_ns(message) if hasattr(message, "header") else 0


def iter_numeric_fields(value: Any, path: str = "") -> Iterator[tuple[str, float]]:
    """Yield each number of a message with its path, such as `wrench_force_x` or `effort_0`."""
    if isinstance(value, np.ndarray):
        yield from ((f"{path}{index}", float(item)) for index, item in enumerate(value.tolist()))
    elif isinstance(value, int | float):
        yield path.removesuffix("_"), float(value)
    elif is_dataclass(value):
        for field in fields(value):
            if field.name not in ("header", "layout"):
                yield from iter_numeric_fields(getattr(value, field.name), f"{path}{field.name}_")


class SignalDecoder:
    """Decodes the messages of `spec.topic`, or with `by_name` a `JointState` that names channels."""

    def __init__(self, spec: SignalSpec, *, by_name: bool = False) -> None:
        self._spec, self._by_name = spec, by_name
        self._channels_by_names: dict[tuple[str, ...], dict[int, str]] = {}

    def decode(self, message: Any, stamp_ns: int) -> list[Signal]:
        """Return a sample for each channel that `message` has."""
        if self._by_name:
            values = dict(zip(message.name, message.position.tolist(), strict=False))
        else:
            values = dict(iter_numeric_fields(message))
        if (names := tuple(values)) not in self._channels_by_names:
            self._channels_by_names[names] = self._select_channels(names)
        return [
            Signal(stamp_ns, channel, values[names[index]])
            for index, channel in self._channels_by_names[names].items()
        ]

    def _select_channels(self, names: Sequence[str]) -> dict[int, str]:
        if self._by_name:
            return {i: n for i, n in enumerate(names) if self._spec.owns_input(get_signal_input(n))}
        return self._spec.select_fields(names)


class SampleAndHold:
    """Turns the changes of an event topic into samples every 10 ms. Channels start at zero."""

    def __init__(self, channels: Sequence[str]) -> None:
        self._values = dict.fromkeys(channels, 0.0)
        self._last_ns: int | None = None

    def advance(self, stamp_ns: int) -> list[Signal]:
        """Return the samples after those already returned, up to the first at or after `stamp_ns`."""
        end_ns = stamp_ns + -stamp_ns % _HOLD_PERIOD_NS
        if self._last_ns is None or abs(end_ns - self._last_ns) > _MAX_HOLD_NS:
            self._last_ns = end_ns - _HOLD_PERIOD_NS
        stamps_ns = range(self._last_ns + _HOLD_PERIOD_NS, end_ns + 1, _HOLD_PERIOD_NS)
        self._last_ns = max(self._last_ns, end_ns)
        return [Signal(stamp, *item) for stamp in stamps_ns for item in self._values.items()]

    def update(self, changes: Sequence[Signal]) -> list[Signal]:
        """Apply the channels of one message, and return the samples that precede it."""
        samples = []
        for change in changes:
            is_current = self._last_ns is not None and (
                0 < change.stamp_ns - self._last_ns <= _MAX_HOLD_NS
            )
            samples += self.advance(change.stamp_ns - _HOLD_PERIOD_NS) if is_current else []
            self._values[change.name] = change.value
        return samples


def decode_pause(message: Any, topic: str, stamp_ns: int) -> Pause | None:
    """Return the pause that a `Joy` or `Bool` starts or ends, or None if it changes nothing."""
    state = next(iter(message.buttons), None) if hasattr(message, "buttons") else message.data
    if state is None or state == _QUICK_TAP:
        return None
    return Pause(stamp_ns, topic, bool(state) != topic.endswith(_PRESENCE_TOPIC))
