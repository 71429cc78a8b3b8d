"""Changes of parameters and of the model in running nodes."""

import time

import numpy as np
import pytest

from surgical_task_ros.core.results import Result, Status
from surgical_task_ros.io.messages import (
    PROBABILITIES,
    build_probabilities_message,
    serialize_message,
)
from surgical_task_ros.simulation.operation import TRANSFER, Operation

wait_until = pytest.importorskip("support.rig").wait_until
SAMPLES = [sample for sample in Operation(9, 4).iter_samples() if sample.input != "video"]


def set_parameter(testbed, node, name, value):
    """Return the reason for a rejection, or an empty string."""
    from rclpy.parameter import Parameter

    parameters = [Parameter(name, value=value).to_parameter_msg()]
    response = testbed.call(
        "rcl_interfaces/srv/SetParameters", f"{node}/set_parameters", parameters=parameters
    )
    assert response.results[0].successful != bool(response.results[0].reason)
    return response.results[0].reason


def get_parameter(testbed, name):
    from rclpy.parameter import parameter_value_to_python

    response = testbed.call(
        "rcl_interfaces/srv/GetParameters", "task_recognizer/get_parameters", names=[name]
    )
    return parameter_value_to_python(response.values[0])


def test_recognizer_is_configured_tuned_and_switched_while_it_runs(
    testbed, get_model, model_without_transfer
):
    from lifecycle_msgs.msg import Transition

    def set_value(name, value):
        return set_parameter(testbed, "task_recognizer", name, value)

    def load_model(path):
        return testbed.call("surgical_task_ros/srv/LoadModel", "load_model", model=str(path))

    def change_state(label):
        service = "lifecycle_msgs/srv/ChangeState", "task_recognizer/change_state"
        return testbed.call(*service, transition=Transition(label=label)).success

    def wait_for_status(status):
        wait_until(lambda: results and results[-1][1].status == status, 10)

    results = testbed.subscribe("task_probabilities", PROBABILITIES)
    process = testbed.start("task_recognizer", autostart=False, margin=5.0)
    assert set_value("model", str(model_without_transfer)) == set_value("margin", 2) == ""
    assert "must be from 0.01 to 1000" in set_value("margin", -1.0)
    assert set_value("marign", 1.0) == "parameter marign does not exist"
    assert set_value("tasks.knot.start_threshold", 0.9) == ""
    assert not change_state("configure")
    assert "tasks.knot.start_threshold: does not exist in this model" in testbed.read_log(process)
    assert change_state("configure")
    assert change_state("activate")
    assert get_parameter(testbed, "margin") == 2
    testbed.play(SAMPLES)
    wait_for_status(Status.OK)

    assert set_value("unfamiliar_tolerance", 0.01) == ""
    wait_for_status(Status.UNFAMILIAR)
    assert set_value("unfamiliar_tolerance", 3.0) == ""
    wait_for_status(Status.OK)
    assert set_value("tasks.pull_thread.start_threshold", 0.9) == ""
    assert "clean it up first" in set_value("tasks.pull_thread.k", 3)
    assert "does not exist" in set_value("tasks.knot.start_threshold", 0.9)
    assert "load_model" in set_value("model", "other")

    failure, count = load_model("missing"), len(results)
    assert (failure.success, failure.message) == (False, "missing: not a model: no such directory")
    wait_until(lambda: len(results) > count + 3)
    assert (results[-1][1].status, TRANSFER in results[-1][1].tasks) == (Status.OK, False)
    assert load_model(model := get_model(inputs="kinematics")).success
    wait_until(lambda: TRANSFER in results[-1][1].tasks and results[-1][1].status == Status.OK, 10)
    names = (
        "model",
        "margin",
        "tasks.pull_thread.start_threshold",
        "tasks.transfer_needle.end_threshold",
    )
    assert [get_parameter(testbed, name) for name in names] == [str(model), 2, 0.9, 0.5]


def test_gate_parameters_change_while_it_runs(testbed):
    def wait_for_state(is_enabled):
        def publish_and_check():
            result = Result(time.time_ns(), Status.OK, np.array([0.8, 0.1]))
            publisher.publish(serialize_message(build_probabilities_message(result, ["a", "b"])))
            return len(states) > count + 8 and {s.data for _, s in states[-8:]} == {is_enabled}

        count = len(states)
        wait_until(publish_and_check)

    states = testbed.subscribe("enable", "std_msgs/msg/Bool")
    publisher = testbed.create_publisher("task_probabilities", PROBABILITIES)
    testbed.start("device_gate", tasks=["b"])
    wait_for_state(False)
    assert set_parameter(testbed, "device_gate", "tasks", ["a"]) == ""
    wait_for_state(True)
    assert "must not exceed on_threshold" in set_parameter(
        testbed, "device_gate", "off_threshold", 0.9
    )
    wait_for_state(True)
    for name in ("on_threshold", "off_threshold"):
        assert set_parameter(testbed, "device_gate", name, 0.9) == ""
    wait_for_state(False)
