"""Conversion between dataclasses and state dicts, under keys that are declared explicitly.

Renaming a class or a field never changes a stored file. Changing a declared key or tag needs a new
`FORMAT_VERSION` and a migration.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from types import NoneType
from typing import Any, TypeVar, get_args

import cattrs
import numpy as np
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import Array
from surgical_task_ros.storage.serialization import StateDict

FORMAT_VERSION = 3  # Of models and segmenters.
TYPE_KEY = "type"

Value = TypeVar("Value")


@dataclass(frozen=True)
class _Schema:
    keys: Mapping[str, str]  # Stored key by field name.
    tag: str

    @property
    def overrides(self) -> dict[str, Any]:
        return {name: cattrs.override(rename=key) for name, key in self.keys.items()}


_SCHEMAS: dict[type, _Schema] = {}


def declare_schema(cls: type, tag: str = "", /, **keys: str) -> None:
    """Declare how a dataclass is stored.

    Args:
        cls: The dataclass.
        tag: Its stored type name. Required if it is stored in a field whose type is a protocol or
            a union.
        **keys: The stored key of every field, by field name.
    """
    if mismatched := keys.keys() ^ {field.name for field in fields(cls)}:
        raise TypeError(f"the schema of {cls.__name__} does not match its fields: {mismatched}")
    _SCHEMAS[cls] = _Schema(keys, tag)


def to_state_dict(value: object) -> StateDict:
    """Return the fields of a dataclass as nested plain values and arrays, under their stored keys."""
    return dict(_CONVERTER.unstructure(value))


def from_state_dict(state: StateDict, cls: type[Value]) -> Value:
    """Return an instance of `cls`. A missing key or a wrong type raises `ValueError` or `TypeError`."""
    return _CONVERTER.structure(state, cls)


def parse_format_version(version: object, source: object) -> int:
    """Return the stored `version` as a number, or raise `InputError` if it is not supported."""
    if str(version) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise InputError(
            f"{source}: format version {version!r}, "
            f"but this release reads up to {FORMAT_VERSION}; upgrade"
        )
    return int(str(version))


def create_converter() -> cattrs.Converter:
    """Return a converter that passes NumPy arrays through, and takes its keys from field names."""
    converter = cattrs.Converter(detailed_validation=False)
    converter.register_structure_hook_func(
        lambda hint: hint in (Array, np.ndarray), _validate_array
    )
    converter.register_unstructure_hook_func(lambda hint: hint == Array, lambda array: array)
    converter.register_structure_hook(Sequence[float] | float, lambda value, _hint: value)
    return converter


def _validate_array(value: object, _hint: object) -> Array:
    if not isinstance(value, np.ndarray):
        raise TypeError(f"expected an array, got {type(value).__name__}")
    return value


def _is_polymorphic(hint: Any) -> bool:
    """Return whether `hint` is a protocol of this package, or a union of dataclasses."""
    if isinstance(hint, type) and hint.__module__.startswith("surgical_task_ros."):
        return not is_dataclass(hint) and not issubclass(hint, (int, str))
    members = [member for member in get_args(hint) if member is not NoneType]
    return len(members) > 1 and all(map(is_dataclass, members))


def _structure_by_tag(state: StateDict, _hint: object) -> object:
    classes = {schema.tag: cls for cls, schema in _SCHEMAS.items() if schema.tag}
    if (cls := classes.get(state[TYPE_KEY])) is None:
        raise ValueError(f"unknown type {state[TYPE_KEY]!r}")
    return from_state_dict(state, cls)


def _make_unstructure_hook(cls: type) -> Callable[[Any], StateDict]:
    schema = _SCHEMAS[cls]
    unstructure: Any = make_dict_unstructure_fn(cls, _CONVERTER, **schema.overrides)
    tag = {TYPE_KEY: schema.tag} if schema.tag else {}
    return lambda value: tag | unstructure(value)


def _make_structure_hook(cls: type) -> Callable[[StateDict, Any], Any]:
    schema = _SCHEMAS[cls]
    structure: Any = make_dict_structure_fn(cls, _CONVERTER, **schema.overrides)

    def structure_complete(state: StateDict, hint: Any) -> Any:
        # A default must not replace a stored value: it may differ between releases.
        if missing_keys := [key for key in schema.keys.values() if key not in state]:
            raise ValueError(f"the key {missing_keys[0]!r} is missing")
        return structure(state, hint)

    return structure_complete


_CONVERTER = create_converter()
_CONVERTER.register_unstructure_hook_factory(is_dataclass, _make_unstructure_hook)
_CONVERTER.register_structure_hook_factory(is_dataclass, _make_structure_hook)
_CONVERTER.register_unstructure_hook_func(_is_polymorphic, to_state_dict)
_CONVERTER.register_structure_hook_func(_is_polymorphic, _structure_by_tag)
