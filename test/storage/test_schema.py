from dataclasses import dataclass

import numpy as np
import pytest

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import Array
from surgical_task_ros.storage.schema import (
    declare_schema,
    from_state_dict,
    parse_format_version,
    to_state_dict,
)


@dataclass
class Circle:
    radius_m: float = 1.0


@dataclass
class Polygon:
    vertices: Array


@dataclass
class Drawing:
    shape: Circle | Polygon


@dataclass
class Undeclared:
    value: int


declare_schema(Circle, "test-circle", radius_m="radius")
declare_schema(Polygon, "test-polygon", vertices="corners")
declare_schema(Drawing, shape="figure")


def test_renamed_field_keeps_its_stored_key():
    state = {"figure": {"type": "test-circle", "radius": 2.0}}
    assert to_state_dict(Drawing(Circle(radius_m=2.0))) == state
    assert from_state_dict(state, Drawing) == Drawing(Circle(radius_m=2.0))


def test_tag_selects_the_class_and_arrays_pass_through():
    vertices = np.eye(2)
    state = {"figure": {"type": "test-polygon", "corners": vertices}}
    assert from_state_dict(state, Drawing).shape.vertices is vertices
    with pytest.raises(TypeError, match="expected an array, got list"):
        from_state_dict({"corners": [1, 2]}, Polygon)


def test_missing_key_is_an_error_even_if_the_field_has_a_default():
    with pytest.raises(ValueError, match="'radius' is missing"):
        from_state_dict({"radius_m": 2.0}, Circle)


def test_unknown_tag_is_an_error():
    with pytest.raises(ValueError, match="unknown type 'Circle'"):
        from_state_dict({"figure": {"type": "Circle", "radius": 2.0}}, Drawing)


def test_undeclared_class_can_be_neither_stored_nor_loaded():
    with pytest.raises(KeyError, match="Undeclared"):
        to_state_dict(Undeclared(1))
    with pytest.raises(KeyError, match="Undeclared"):
        from_state_dict({"value": 1}, Undeclared)


@pytest.mark.parametrize("keys", [{}, {"value": "value", "extra": "extra"}])
def test_schema_must_declare_exactly_the_fields(keys):
    with pytest.raises(TypeError, match="does not match its fields"):
        declare_schema(Undeclared, **keys)


def test_only_released_format_versions_are_accepted():
    assert [parse_format_version(version, "model") for version in (1, "2", 3)] == [1, 2, 3]
    for version in (0, 99, "x", None):
        with pytest.raises(InputError, match="model: format version"):
            parse_format_version(version, "model")
