"""Each `-r` rule is applied exactly once. A second application undoes an exchange of two topics."""

import time
from dataclasses import replace

import numpy as np
import pytest

from surgical_task_ros.core.results import Result, Status
from surgical_task_ros.io import messages
from surgical_task_ros.io.messages import PROBABILITIES, build_probabilities_message
from surgical_task_ros.simulation.operation import Operation

wait_until = pytest.importorskip("support.rig").wait_until
DIAGNOSTICS = "diagnostic_msgs/msg/DiagnosticArray"


def build_exchange_arguments(first_topic, second_topic):
    return ["-r", f"{first_topic}:={second_topic}", "-r", f"{second_topic}:={first_topic}"]


def get_subscribed_topics(testbed, node_name):
    """Wait until the node has subscriptions, and return their topics."""
    wait_until(lambda: node_name in testbed.node.get_node_names())
    return set(
        dict(
            wait_until(lambda: testbed.node.get_subscriber_names_and_types_by_node(node_name, "/"))
        )
    )


def test_recognizer_exchanges_arms_and_names_the_subscribed_topic(testbed, get_model):
    results = testbed.subscribe("task_probabilities", PROBABILITIES)
    process = testbed.start(
        "task_recognizer",
        *build_exchange_arguments("PSM1/measured_cp", "PSM2/measured_cp"),
        *build_exchange_arguments("PSM1/jaw/measured_js", "PSM2/jaw/measured_js"),
        model=get_model(inputs="kinematics"),
    )
    wait_until(lambda: results)
    testbed.play(
        replace(sample, arm="PSM2")
        for sample in Operation(9).iter_samples()
        if sample.input.startswith("PSM1")
    )
    inputs = wait_until(lambda: results[-1][1].inputs, 10)
    assert {name.partition("/")[0] for name in inputs} == {"PSM1"}
    wait_until(lambda: "DEGRADED" in testbed.read_log(process))
    report = next(line for line in testbed.read_log(process).splitlines() if "DEGRADED" in line)
    assert "/PSM1/measured_cp is silent" in report
    assert "/PSM2/measured_cp is silent" not in report


def test_gate_subscribes_to_the_topic_that_its_diagnostics_name(testbed):
    reports, states = (
        testbed.subscribe("/diagnostics", DIAGNOSTICS),
        testbed.subscribe("enable", "std_msgs/msg/Bool"),
    )
    testbed.start(
        "device_gate", *build_exchange_arguments("task_probabilities", "other"), tasks=["a"]
    )
    assert get_subscribed_topics(testbed, "device_gate") == {"/other"}
    values = wait_until(lambda: reports)[0][1].status[0].values
    assert {value.key: value.value for value in values}["topic"] == "/other"

    def publish_result():
        message = build_probabilities_message(Result(time.time_ns(), Status.OK, np.ones(1)), ["a"])
        testbed.create_publisher("other", PROBABILITIES).publish(
            messages.serialize_message(message)
        )

    wait_until(lambda: publish_result() or (states and states[-1][1].data))


@pytest.mark.parametrize(
    ("arguments", "compressed_topic"),
    [([], "/camera/compressed"), (["-r", "image/compressed:=jpeg"], "/jpeg")],
)
def test_overlay_applies_each_rule_once(testbed, arguments, compressed_topic):
    testbed.subscribe("image_annotated", messages.IMAGE, 1)
    testbed.start(
        "task_overlay",
        *build_exchange_arguments("image", "camera"),
        *build_exchange_arguments("task_probabilities", "other"),
        *arguments,
    )
    expected = {"/camera", compressed_topic, "/other", "/task_forecast"}
    wait_until(lambda: len(get_subscribed_topics(testbed, "task_overlay")) == len(expected))
    assert get_subscribed_topics(testbed, "task_overlay") == expected
