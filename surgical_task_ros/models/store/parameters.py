"""Reading and validation of `params.yaml`, a model's ROS 2 parameter file."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from surgical_task_ros.core.errors import MAX_DURATION_S, InputError
from surgical_task_ros.core.options import (
    Option,
    convert_parameter,
    declare_option,
    get_options,
)
from surgical_task_ros.io.tables import read_text
from surgical_task_ros.models.format_1.migration import PARAMETERS_SINCE_FORMAT_1
from surgical_task_ros.models.model import Model, Task
from surgical_task_ros.models.store import schema  # noqa: F401  Declares the stored keys.
from surgical_task_ros.models.store.layout import PARAMS_FILE
from surgical_task_ros.storage.outputs import SEGMENTER_FILE
from surgical_task_ros.storage.schema import from_state_dict, parse_format_version, to_state_dict
from surgical_task_ros.storage.serialization import translate_load_errors


@dataclass(frozen=True)
class ModelParameters:
    """The top-level entries of `params.yaml`. Training chooses their values."""

    stale_after_s: float = declare_option(
        MISSING, "Timeout after which an input without samples is missing", limits=(0.01, 600)
    )
    margin: float = declare_option(
        MISSING,
        "Switching hysteresis in log-odds; higher values reduce chatter and increase latency",
        limits=(0.01, 1000),
    )
    unfamiliar_tolerance: float = declare_option(
        MISSING, "Scale factor for the out-of-distribution threshold", limits=(0.01, 1e6)
    )
    rest_tolerance: float = declare_option(
        MISSING, "Scale factor for the timeout of stationary inputs", limits=(0.01, 1e6)
    )
    frozen_after_s: float = declare_option(
        MISSING,
        "Timeout after which an unchanging image is excluded; 0 allows repeated images and poses",
        limits=(0, 2 * MAX_DURATION_S),
    )


@dataclass(frozen=True)
class TaskParameters:
    """The entries under `tasks.KEY`."""

    name: str = declare_option(MISSING, "Task name, as stored in its archive")
    archive: str = declare_option(MISSING, "Archive path, relative to the model directory")
    k: int = declare_option(MISSING, "Number of nearest neighbors", limits=(1, 1000))
    start_threshold: float = declare_option(
        MISSING, "Probability above which evidence for a start accumulates", limits=(0.001, 0.999)
    )
    end_threshold: float = declare_option(
        MISSING, "Probability below which evidence for an end accumulates", limits=(0.001, 0.999)
    )


MODEL_OPTIONS = {
    option.name: option for option in get_options(ModelParameters) + get_options(TaskParameters)
}
# Those that are attributes of `Model`. `stale_after_s` belongs to its `FeatureConfig`.
MODEL_PARAMETER_NAMES = tuple(
    option.name for option in get_options(ModelParameters) if option.name != "stale_after_s"
)
_THRESHOLD_NAMES = ("start_threshold", "end_threshold")


def find_model_option(name: str) -> Option | None:
    """Return the option for a dotted `name`, or None if it is not a model parameter."""
    option = MODEL_OPTIONS.get(name.rpartition(".")[2])
    return option and replace(option, name=name)


def is_tuning_parameter(name: str) -> bool:
    """Return whether the parameter affects neither the features nor the archives' indexes."""
    return name in MODEL_PARAMETER_NAMES or name.endswith(_THRESHOLD_NAMES)


def apply_tuning(model: Model, values: Mapping[str, Any]) -> Model:
    """Return `model` with the tuning parameters in `values`. A task that they lack is unchanged."""
    thresholds = {
        task.name: {name: getattr(task, name) for name in _THRESHOLD_NAMES}
        for task in parse_tasks(values)
    }
    tasks = tuple(replace(task, **thresholds.get(task.name, {})) for task in model.tasks)
    tuned = replace(model, tasks=tasks, **{name: values[name] for name in MODEL_PARAMETER_NAMES})
    tuned.share_indexes(model)
    return tuned


def read_parameters(directory: Path) -> dict[str, Any]:
    """Return the validated parameters of a model's `params.yaml`, by dotted ROS name."""
    return validate_parameters(read_parameter_file(directory), directory / PARAMS_FILE)


def read_parameter_file(directory: Path) -> str:
    """Return the text of a model's `params.yaml`."""
    path = directory / PARAMS_FILE
    if not path.is_file() and (
        directory.name == SEGMENTER_FILE or (directory / SEGMENTER_FILE).exists()
    ):
        raise InputError(
            f"{directory}: is a segmenter, not a model; name its clusters, then train a model with "
            "`surgical-task train DATA --labels LABELS --out MODEL`"
        )
    if not path.is_file():
        raise InputError(
            f"{directory}: not a model: "
            + (f"it has no {PARAMS_FILE}" if directory.exists() else "no such directory")
        )
    with translate_load_errors(path):
        return read_text(path)


def parse_parameters(text: str) -> dict[str, Any]:
    """Return the unvalidated parameters in the text of `params.yaml`, by dotted name."""
    try:
        return dict(_flatten_mapping(yaml.safe_load(text)["/**"]["ros__parameters"]))
    except yaml.YAMLError as error:
        raise ValueError(error) from error


def validate_parameters(text: str, path: Path) -> dict[str, Any]:
    """Return the parameters in `text`, migrated and range-checked. Errors name `path`."""
    with translate_load_errors(path):
        values = parse_parameters(text)
        version = values.pop("format_version")
    if parse_format_version(version, path) == 1:
        values = PARAMETERS_SINCE_FORMAT_1 | values
    return {name: validate_parameter(name, value, path) for name, value in values.items()}


def _flatten_mapping(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, dict):
            yield from _flatten_mapping(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def validate_parameter(name: str, value: Any, path: Path) -> Any:
    """Return `value` converted and range-checked. A node's parameters are returned unchanged."""
    option = find_model_option(name)
    return convert_parameter(option, value, f"{path}: {name}") if option else value


def parse_tasks(values: Mapping[str, Any]) -> tuple[Task, ...]:
    """Return the tasks that the `tasks.KEY.*` entries of `values` describe."""
    fields_by_key: dict[str, dict[str, Any]] = {}
    for name, value in values.items():
        if name.startswith("tasks."):
            _, key, field = name.split(".")
            fields_by_key.setdefault(key, {})[field] = value
    defaults = to_state_dict(Task("", "", 0))
    for key, fields in fields_by_key.items():
        if unknown_keys := fields.keys() - defaults.keys():
            raise ValueError(f"unknown parameter tasks.{key}.{min(unknown_keys)}")
    thresholds = {key: value for key, value in defaults.items() if key in _THRESHOLD_NAMES}
    return tuple(from_state_dict(thresholds | fields, Task) for fields in fields_by_key.values())
