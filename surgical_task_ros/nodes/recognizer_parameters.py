"""The recognizer's ROS parameters, whose names and defaults depend on its model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.options import Option, convert_parameter, declare_option, get_options
from surgical_task_ros.io.topics import CONSOLE_PAUSE_TOPICS
from surgical_task_ros.models.store.parameters import find_model_option, is_tuning_parameter
from surgical_task_ros.nodes.parameters import declare_parameter


@dataclass(frozen=True)
class TaskRecognizerConfig:
    model: str = declare_option("", "Model directory")
    autostart: bool = declare_option(True, "Configure and activate at startup")
    arms: tuple[str, ...] = declare_option(
        (), "NAME=TOPIC for arms whose poses are not on NAME/measured_cp"
    )
    signals: tuple[str, ...] = declare_option(
        (), "NAME=TOPIC:FIELD for signals that are not on the topics that they were trained on"
    )
    pause_topics: tuple[str, ...] = declare_option(
        CONSOLE_PAUSE_TOPICS, "Joy or Bool topics that pause recognition"
    )
    mirror: bool = declare_option(False, "Reflect left to right, and exchange the two arms")
    crop: str = declare_option("", "Image region to use: left, right or X,Y,WIDTH,HEIGHT")
    use_arrival_time: bool = declare_option(
        False, "Stamp samples on arrival, for publishers whose stamps are zero"
    )
    video_lag_s: float = declare_option(
        0.0, "Delay of the video relative to the kinematics", limits=(-60, 60)
    )
    device: str = declare_option("auto", "Device for a pretrained backbone: auto, cpu, cuda…")
    teach_out: str = declare_option(
        "", "Output directory for the taught model; enables the teach service"
    )


_OPTIONS = {option.name: option for option in get_options(TaskRecognizerConfig)}
_STARTUP_NAMES = ("model", "autostart")  # Declared before any model is loaded.
Values = Mapping[str, Any]  # By dotted parameter name.


def split_values(values: Values) -> tuple[TaskRecognizerConfig, Values]:
    """Return the node's configuration, and the overrides for `load_model`."""
    config = TaskRecognizerConfig(**{name: values[name] for name in values.keys() & _OPTIONS})
    return config, {name: value for name, value in values.items() if name not in _OPTIONS}


def _list_options(stored_values: Values) -> list[Option]:
    """Return the options to declare for a model, with the values of its `params.yaml` as defaults."""
    options = {name: option for name in stored_values if (option := find_model_option(name))}
    options |= {name: option for name, option in _OPTIONS.items() if name not in _STARTUP_NAMES}
    defaults = {**stored_values, "teach_out": None}  # A shared model must not enable teaching.
    return [
        option if defaults.get(name) is None else replace(option, default=defaults[name])
        for name, option in options.items()
    ]


class RecognizerParameters:
    """Requires a node that allows undeclared parameters, and itself rejects the unknown ones.

    `on_tuning` is called with all values after a change of any that may change at run time.
    """

    def __init__(self, node: Node, on_tuning: Callable[[Values], None]) -> None:
        self._node, self._on_tuning = node, on_tuning
        self.values: dict[str, Any] = {}  # Empty while the node is unconfigured.
        self._overrides: dict[str, Any] = {}  # The user's values, which outlive a model.
        self._unchecked_names: set[str] = set()  # Those set while there was no model.
        self._is_declaring = False
        declare_parameter(node, _OPTIONS["model"], read_only=False)
        self.autostart = declare_parameter(node, _OPTIONS["autostart"])
        node.add_on_set_parameters_callback(self._on_set_parameters)

    def declare(self, stored_values: Values) -> None:
        """Declare a model's parameters. A value that was set outranks one given at startup."""
        self.undeclare()
        options = _list_options(stored_values)
        unknown_names = sorted(self._unchecked_names - {option.name for option in options})
        self._unchecked_names = set()
        if unknown_names:
            for name in unknown_names:
                del self._overrides[name]
            raise InputError(
                f"parameter {', '.join(unknown_names)}: does not exist in this model, and is discarded"
            )
        self._is_declaring = True
        try:
            for option in options:
                name, is_set = option.name, option.name in self._overrides
                default = convert_parameter(option, option.default, f"parameter {name}")
                self.values[name] = None  # So that `undeclare` removes it after an error.
                self.values[name] = declare_parameter(
                    self._node,
                    replace(option, default=self._overrides.get(name, default)),
                    read_only=False,
                    ignore_override=is_set,
                )
                if self.values[name] != default:
                    self._overrides[name] = self.values[name]
        finally:
            self._is_declaring = False

    def undeclare(self) -> None:
        for name in filter(self._node.has_parameter, {*self.values, *self._overrides}):
            self._node.undeclare_parameter(name)
        self.values = {}

    def resolve_values(self, stored_values: Values) -> Values:
        """Return another model's values with the overrides, without declaring them."""
        return {
            option.name: convert_parameter(
                option, self._overrides.get(option.name, option.default), f"parameter {option.name}"
            )
            for option in _list_options(stored_values)
        }

    def replace_model(self, model: str, stored_values: Values) -> None:
        self.undeclare()
        self._node.set_parameters([Parameter("model", value=model)])
        self.declare(stored_values)

    def _on_set_parameters(self, parameters: list[Any]) -> Any:
        try:
            if not self._is_declaring:
                self._apply_changes(dict(filter(None, map(self._validate_change, parameters))))
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _validate_change(self, parameter: Any) -> tuple[str, Any] | None:
        """Return the name and converted value, or None for a parameter that is not an override."""
        name = parameter.name
        option = _OPTIONS.get(name) or find_model_option(name)
        if option is None or (self.values and name not in (*self.values, "model")):
            if self._node.has_parameter(name):  # One of rclpy's, such as use_sim_time.
                return None
            raise InputError(f"parameter {name} does not exist")
        if self.values and not is_tuning_parameter(name):
            remedy = "call the service load_model" if name == "model" else "clean it up first"
            raise InputError(
                f"parameter {name} cannot be changed while the node is configured; {remedy}"
            )
        value = convert_parameter(option, parameter.value, f"parameter {name}")
        return None if name == "model" else (name, value)

    def _apply_changes(self, changes: Values) -> None:
        self._overrides |= changes
        if not self.values:
            self._unchecked_names |= changes.keys()
        elif changes:
            self.values |= changes
            self._on_tuning(self.values)
