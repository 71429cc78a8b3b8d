"""Declaration of user-facing options as dataclass fields.

An option's name, type, default, range and help text are written once. Command-line arguments, API
keyword arguments, ROS parameters and the entries of `params.yaml` are all derived from them.
"""

import os
from collections.abc import Collection, Iterable
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, get_type_hints

from surgical_task_ros.core.errors import InputError

PathLike = str | os.PathLike[str]
PathOrPaths = PathLike | Iterable[PathLike]

_TYPE_NAMES = {bool: "true or false", int: "an integer", float: "a number"}


@dataclass(frozen=True)
class Option:
    """A declared option. `get_options` fills in `name`, `type` and `default` from its field."""

    help: str
    limits: tuple[float, float] | None = None  # Inclusive minimum and maximum.
    choices: Collection[str] = ()
    flag: str = ""  # The command-line flag, if it is not derived from `name`.
    metavar: str = ""
    name: str = ""
    type: Any = None
    default: Any = field(default_factory=lambda: MISSING)  # A plain `MISSING` means no default.

    def validate(self, value: Any, label: str) -> None:
        """Raise `InputError`, naming the option as `label`, if `value` violates its constraints."""
        if self.choices and value not in self.choices:
            raise InputError(f"{label} must be one of {', '.join(self.choices)}; got {value!r}")
        if self.limits and not self.limits[0] <= value <= self.limits[1]:
            minimum, maximum = self.limits
            raise InputError(
                f"{label} must be from {minimum:.10g} to {maximum:.10g}; got {value!r}"
            )


def declare_option(
    default: Any,
    help: str,
    *,
    limits: tuple[float, float] | None = None,
    choices: Collection[str] = (),
    flag: str = "",
    metavar: str = "",
) -> Any:
    """Return a dataclass field that is an option. A `default` of `MISSING` makes it required."""
    return field(default=default, metadata={Option: Option(help, limits, choices, flag, metavar)})


def get_options(config_class: type) -> list[Option]:
    """Return the options of a dataclass, in the order of its fields."""
    hints = get_type_hints(config_class)
    return [
        replace(option, name=member.name, type=hints[member.name], default=member.default)
        for member in fields(config_class)
        if (option := member.metadata.get(Option))
    ]


def convert_parameter(option: Option, value: Any, label: str) -> Any:
    """Return a YAML or ROS `value` as `option.type`, or raise an `InputError` that names `label`.

    Unlike ROS, this accepts `1` for `1.0`, and a scalar for a list of one item.
    """
    if option.type is str:
        return str(value)
    if option.type == tuple[str, ...]:
        items = [value] if isinstance(value, str | int | float) else value or ()
        return tuple(str(item) for item in items if item != "")
    if type(value) is not option.type and (type(value), option.type) != (int, float):
        raise InputError(f"{label} must be {_TYPE_NAMES[option.type]}; got {value!r}")
    option.validate(value, label)
    return option.type(value)
