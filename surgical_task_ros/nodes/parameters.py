"""ROS parameters and their `--help` text, generated from a node's dataclass of options."""

from collections.abc import Callable
from typing import Any, TypeVar

from rcl_interfaces.msg import (
    FloatingPointRange,
    IntegerRange,
    ParameterDescriptor,
    SetParametersResult,
)
from rclpy.exceptions import ParameterException
from rclpy.node import Node

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.options import Option, convert_parameter, get_options

_Config = TypeVar("_Config")


def declare_parameters(
    node: Node, config_class: type[_Config], on_change: Callable[[_Config], None] | None = None
) -> _Config:
    """Declare each option of `config_class` as a parameter, and return their values.

    Without `on_change` they are read-only. With it, it receives each valid new configuration.
    """
    options = {option.name: option for option in get_options(config_class)}
    values = {
        name: declare_parameter(node, option, read_only=not on_change)
        for name, option in options.items()
    }

    def on_set_parameters(parameters: list[Any]) -> Any:
        try:
            changes = {
                p.name: convert_parameter(options[p.name], p.value, f"parameter {p.name}")
                for p in parameters
                if p.name in options
            }
            config = config_class(**values | changes)
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        if changes and on_change:
            values.update(changes)
            on_change(config)
        return SetParametersResult(successful=True)

    if on_change:
        node.add_on_set_parameters_callback(on_set_parameters)
    return config_class(**values)


def declare_parameter(
    node: Node, option: Option, *, read_only: bool = True, ignore_override: bool = False
) -> Any:
    """Declare `option` on `node`, and return its validated value as `option.type`."""
    label, default = f"parameter {option.name}", option.default
    descriptor = ParameterDescriptor(
        description=option.help, dynamic_typing=True, read_only=read_only
    )
    minimum, maximum = option.limits or (0, 0)
    if option.limits and option.type is int:
        descriptor.integer_range = [IntegerRange(from_value=int(minimum), to_value=int(maximum))]
    elif option.limits:
        descriptor.floating_point_range = [
            FloatingPointRange(from_value=float(minimum), to_value=float(maximum))
        ]
    if default == ():
        default = [""]  # ROS cannot infer the type of an empty list.
    elif isinstance(default, tuple):
        default = list(default)
    elif option.type is float and type(default) is int:
        default = float(default)
    try:
        value = node.declare_parameter(option.name, default, descriptor, ignore_override).value
    except ParameterException as error:
        raise InputError(f"{label} must be from {minimum:.10g} to {maximum:.10g}") from error
    return convert_parameter(option, value, label)


def format_parameter_help(option: Option) -> str:
    """Return the line of `--help` for `option`."""
    value = ", ".join(option.default) if isinstance(option.default, tuple) else option.default
    default = "" if value == "" else f" ({str(value).lower()})"
    return f"  {option.name:<24}{option.help}{default}"
