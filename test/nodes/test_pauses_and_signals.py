"""Pause topics and signals in a running recognizer."""

import signal
import time
from itertools import pairwise

import pytest
from support.bags import make_joy
from support.motion import record_with_force

from surgical_task_ros.core.results import Status
from surgical_task_ros.io import messages

wait_until = pytest.importorskip("support.rig").wait_until


def test_pedal_disables_the_gate_and_an_unstamped_signal_is_an_input(
    testbed, get_force_model, tmp_path
):
    from rclpy.qos import DurabilityPolicy, QoSProfile
    from sensor_msgs.msg import Joy

    def publish_button(publisher, button):
        publisher.publish(messages.serialize_message(make_joy(time.time_ns(), button)))

    def wait_for_status(status):
        count = len(results)
        wait_until(lambda: [m.status for _, m in results[count:][-3:]] == [status] * 3, 10)

    def send_force_unstamped(topic, message):
        if topic != "signals":
            return topic, message
        return "sensor", messages.build_message("std_msgs/msg/Float64", data=message.position[0])

    latched = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    presence = testbed.node.create_publisher(Joy, "/console/operator_present", latched)
    clutch = testbed.create_publisher("/console/clutch", messages.JOY)
    publish_button(presence, 0)  # Before the recognizer has started.
    results = testbed.subscribe("task_probabilities", messages.PROBABILITIES)
    boundaries = testbed.subscribe("segment_boundaries", messages.BOUNDARY)
    states = testbed.subscribe("enable", messages.BOOL)
    testbed.start("device_gate", tasks=["soft", "hard"], hold_s=5.0)
    testbed.start("task_recognizer", model=get_force_model(), signals=["force=/sensor:data"])
    wait_until(lambda: results and states and clutch.get_subscription_count())
    testbed.play(record_with_force(tmp_path, 9)[1], send_force_unstamped)
    wait_for_status(Status.PAUSED)
    publish_button(presence, 1)
    wait_for_status(Status.OK)
    assert "signal:force" in results[-1][1].inputs
    wait_until(lambda: states[-1][1].data)
    publish_button(clutch, 1)
    wait_for_status(Status.PAUSED)
    assert not states[-1][1].data
    publish_button(clutch, 0)
    wait_until(lambda: states[-1][1].data)
    assert all(message.reason != message.INTERRUPTED for _, message in boundaries)


def test_player_does_not_publish_its_backlog_at_once_after_a_stall(testbed):
    from geometry_msgs.msg import PoseStamped

    published_ns = []
    testbed.node.create_subscription(
        PoseStamped,
        "PSM1/measured_cp",
        lambda _, info: published_ns.append(info["source_timestamp"]),
        1000,
    )
    simulator = testbed.start("surgery_simulator")
    wait_until(lambda: published_ns)
    simulator.send_signal(signal.SIGSTOP)
    time.sleep(1)
    simulator.send_signal(signal.SIGCONT)
    count = len(published_ns)
    wait_until(lambda: len(published_ns) > count + 30)
    # Ten periods at 30 Hz take 0.27 s at the catch-up rate, of which 0.03 s may be a burst.
    assert min(b - a for a, b in pairwise(published_ns[count + 1 :: 10])) > 0.2e9
