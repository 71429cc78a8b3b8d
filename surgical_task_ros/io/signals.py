"""The `NAME=SOURCE` syntax of numeric signals, and the selection of their channels."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import get_signal_channel, is_signal
from surgical_task_ros.io.units import parse_header

MAX_CHANNELS = 64  # Of one signal.
_FIELD_PREFIXES = ("", "wrench_", "twist_")  # `force.z` is short for `wrench.force.z`.


@dataclass(frozen=True)
class SignalSpec:
    """A signal. With several numbers, each is a channel named `NAME_SUFFIX`, and else `NAME`."""

    name: str
    topic: str  # Empty for a table column.
    field: str  # The message's field, or the column. Empty for all the fields of `topic`.

    def __str__(self) -> str:
        source = f"{self.topic}:{self.field}" if self.topic else self.field
        return f"{self.name}={source}"

    def owns_input(self, name: str) -> bool:
        """Return whether the input `name` can be one of this signal's channels."""
        return is_signal(name) and f"{get_signal_channel(name)}_".startswith(f"{self.name}_")

    def select_fields(self, names: Sequence[str]) -> dict[int, str]:
        """Return the channel by index, for the snake_case field paths of a message of `topic`."""
        field = _normalize(self.field)
        matches = (self._match(names, prefix + field) for prefix in _FIELD_PREFIXES)
        return next(filter(None, matches), {})

    def select_columns(self, names: Sequence[str]) -> dict[int, str]:
        """Return the channel by index, for snake_case columns: `field`, or else those of `name`.

        Exports and conversions name their columns after the channels.
        """
        selected = {} if self.topic else self._match(names, _normalize(self.field))
        return selected or self._match(names, _normalize(self.name))

    def _match(self, names: Sequence[str], stem: str) -> dict[int, str]:
        if stem in names:
            return {names.index(stem): self.name}
        prefix = stem and f"{stem}_"
        channels = {
            index: f"{self.name}_{name.removeprefix(prefix)}"
            for index, name in enumerate(names)
            if name.startswith(prefix)
        }
        if len(channels) > MAX_CHANNELS:
            raise InputError(
                f"signal {self}: has {len(channels)} channels, over the limit of {MAX_CHANNELS}"
            )
        return dict.fromkeys(channels, self.name) if len(channels) == 1 else channels


def _normalize(name: str) -> str:
    return parse_header(name)[0]


def parse_signals(entries: Iterable[str]) -> tuple[SignalSpec, ...]:
    """Parse `NAME=COLUMN` and `NAME=TOPIC:FIELD` entries. The last entry of a name is used."""
    specs: dict[str, SignalSpec] = {}
    for entry in filter(None, entries):
        name, _, source = (part.strip() for part in entry.partition("="))
        if not (re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", name) and source):
            raise InputError(
                f"signal {entry!r}: write NAME=COLUMN or NAME=TOPIC:FIELD, with a name such as force"
            )
        match = re.fullmatch(r"([\w/~]+):([\w.\[\]]*)|(/[\w/]+)", source, re.ASCII)
        topic, field = (match[1] or match[3], match[2] or "") if match else ("", source)
        specs[name] = SignalSpec(name, topic, field)
    for name in specs:
        if other := next((other for other in specs if other.startswith(f"{name}_")), None):
            raise InputError(f"signal {other}: could be a channel of the signal {name}; rename it")
    return tuple(specs.values())


def select_signal_columns(specs: Iterable[SignalSpec], names: Sequence[str]) -> Mapping[str, int]:
    """Return the column index of each channel of `specs`."""
    return {
        channel: index for spec in specs for index, channel in spec.select_columns(names).items()
    }
