"""Formatting of `params.yaml`: the model's parameters, merged with the user's additions."""

from typing import Any

import yaml

from surgical_task_ros.models.model import Model, make_task_keys
from surgical_task_ros.models.store.parameters import MODEL_PARAMETER_NAMES, parse_parameters
from surgical_task_ros.storage.schema import FORMAT_VERSION, to_state_dict

_MAX_LINE_WIDTH = 2**30


def format_parameter_file(model: Model) -> str:
    """Return the text of `params.yaml`.

    The user's entries are merged as YAML nodes, which keeps their quoting: ROS and PyYAML infer
    different types for unquoted scalars such as `y` and `1e3`.
    """
    text = _format_model_parameters(model)
    if not model.params_yaml:
        return text
    document, loaded_document = (
        yaml.compose(source, yaml.SafeLoader) for source in (text, model.params_yaml)
    )
    assert document and loaded_document
    _merge_mapping(document, loaded_document, ("/**", "ros__parameters"))
    return str(yaml.serialize(document, allow_unicode=True, width=_MAX_LINE_WIDTH))


def _merge_mapping(target: yaml.Node, source: yaml.Node, path: tuple[str, ...]) -> None:
    """Append the entries of `source` that `target` lacks, at this level and along `path`."""
    children = {key.value: child for key, child in target.value}
    for key, child in source.value:
        if path and key.value == path[0]:
            _merge_mapping(children[key.value], child, path[1:])
        elif key.value.partition(".")[0] not in children:  # `tasks.KEY.k` is within `tasks`.
            target.value.append((key, child))


def _format_model_parameters(model: Model) -> str:
    model_values = {name: float(getattr(model, name)) for name in MODEL_PARAMETER_NAMES}
    if not model.params_yaml:  # Trained values are rounded for readability; edited ones are not.
        model_values = {name: round(value, 6) for name, value in model_values.items()}
    values = {
        "format_version": FORMAT_VERSION,
        "stale_after_s": float(model.features.stale_after_s),
        **model_values,
    }
    lines = [
        "/**:",
        "  ros__parameters:",
        *(f"    {name}: {_format_scalar(value)}" for name, value in values.items()),
        "    tasks:",
    ]
    for key, task in zip(_get_task_keys(model), model.tasks, strict=True):
        lines.append(f"      {_format_scalar(key)}:")
        lines += (
            f"        {name}: {_format_scalar(value)}"
            for name, value in to_state_dict(task).items()
        )
    return "\n".join(lines) + "\n"


def _format_scalar(value: Any) -> str:
    """Strings are always quoted: ROS would read a bare `y` or `1e3` as another type."""
    style = '"' if isinstance(value, str) else None
    text = yaml.safe_dump(value, default_style=style, allow_unicode=True, width=_MAX_LINE_WIDTH)
    return text.splitlines()[0]


def _get_task_keys(model: Model) -> list[str]:
    """Return each task's key. Existing keys are stable, since launch files use `tasks.KEY.*`."""
    values = parse_parameters(model.params_yaml) if model.params_yaml else {}
    keys = {
        str(value): name.split(".")[1]
        for name, value in values.items()
        if name.startswith("tasks.") and name.endswith(".name")
    }
    new_tasks = [task for task in model.task_names if task not in keys]
    keys |= dict(
        zip(new_tasks, make_task_keys(new_tasks, reserved=list(keys.values())), strict=True)
    )
    return [keys[task] for task in model.task_names]
