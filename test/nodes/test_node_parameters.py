"""ROS parameters that are generated from a dataclass of options."""

from dataclasses import dataclass

import pytest

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.options import declare_option


@dataclass(frozen=True)
class ExampleConfig:
    speed: float = declare_option(1.0, "Playback rate", limits=(0.5, 4))
    count: int = declare_option(2, "Number of items", limits=(1, 9))
    loop: bool = declare_option(False, "Restart at the end")
    tasks: tuple[str, ...] = declare_option((), "Task names")
    crop: str = declare_option("", "Image region")


@pytest.fixture
def create_configured_node(testbed):
    """A function from parameter overrides to a node and its `ExampleConfig`."""
    from rclpy.node import Node
    from rclpy.parameter import Parameter

    from surgical_task_ros.nodes.parameters import declare_parameters

    nodes = []

    def create_node(**values):
        overrides = [Parameter(name, value=value) for name, value in values.items()]
        nodes.append(Node("example", context=testbed.context, parameter_overrides=overrides))
        return nodes[-1], declare_parameters(nodes[-1], ExampleConfig)

    yield create_node
    for node in nodes:
        node.destroy_node()


def test_defaults_and_descriptors_come_from_the_dataclass(create_configured_node):
    node, config = create_configured_node()
    assert config == ExampleConfig(1.0, 2, False, (), "")
    speed, count = node.describe_parameters(["speed", "count"])
    assert (speed.description, speed.read_only) == ("Playback rate", True)
    assert (speed.floating_point_range[0].to_value, count.integer_range[0].to_value) == (4.0, 9)


def test_integer_is_accepted_as_float_and_scalar_as_list(create_configured_node):
    _, config = create_configured_node(speed=2, tasks="G3", crop=5)
    assert (repr(config.speed), config.tasks, config.crop) == ("2.0", ("G3",), "5")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("speed", 5.0, "from 0.5 to 4"),
        ("speed", 5, "from 0.5 to 4; got 5"),
        ("speed", float("nan"), "from 0.5 to 4"),
        ("speed", True, "a number; got True"),
        ("count", 2.5, "an integer; got 2.5"),
        ("loop", 1, "true or false; got 1"),
    ],
)
def test_invalid_value_raises_an_error_that_names_the_parameter(
    create_configured_node, name, value, expected
):
    with pytest.raises(InputError, match=f"parameter {name} must be {expected}"):
        create_configured_node(**{name: value})
