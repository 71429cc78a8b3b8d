"""`device_gate` in a real process, with injected faults."""

import signal
import time

import numpy as np
import pytest

from surgical_task_ros import api
from surgical_task_ros.core.results import Result, Status
from surgical_task_ros.core.samples import NS_PER_S
from surgical_task_ros.io import messages
from surgical_task_ros.io.messages import PROBABILITIES, build_probabilities_message
from surgical_task_ros.simulation.operation import POSITION, PULL, PUSH, REACH, TRANSFER, Operation

wait_until = pytest.importorskip("support.rig").wait_until


class GateProcess:
    def __init__(self, testbed, **parameters):
        self.testbed = testbed
        self.states = testbed.subscribe("enable", "std_msgs/msg/Bool")
        self.process = testbed.start("device_gate", **parameters)
        wait_until(lambda: self.states)

    def publish_status(self, status=Status.OK, stamp_ns=None):
        result = Result(stamp_ns or time.time_ns(), status, np.ones(1))
        self.testbed.create_publisher("task_probabilities", PROBABILITIES).publish(
            messages.serialize_message(build_probabilities_message(result, ["a"]))
        )

    def wait_until_enabled(self, publish=lambda: None):
        wait_until(lambda: publish() or self.states[-1][1].data)

    def assert_disabled_within(self, timeout_s, publish=lambda: None):
        start_s = time.monotonic()
        off_s = wait_until(
            lambda: (
                publish()
                or next(
                    (
                        received_s
                        for received_s, message in self.states
                        if received_s > start_s and not message.data
                    ),
                    None,
                )
            )
        )
        assert off_s - start_s < timeout_s

    def wait_for_log(self, text):
        wait_until(lambda: text in self.testbed.read_log(self.process), 5)


def test_gate_is_disabled_at_startup_on_bad_status_on_old_stamp_and_at_shutdown(testbed):
    gate = GateProcess(testbed, tasks=["a"])
    assert not gate.states[0][1].data
    faults = [{"status": status} for status in Status if status != Status.OK] + [
        {"stamp_ns": time.time_ns() - 5 * NS_PER_S}
    ]
    for fault in faults:
        gate.wait_until_enabled(gate.publish_status)
        gate.assert_disabled_within(0.2, lambda fault=fault: gate.publish_status(**fault))
    gate.wait_for_log("the message is old")
    gate.wait_until_enabled(gate.publish_status)
    assert np.diff([received_s for received_s, _ in gate.states]).max() < 0.25
    gate.process.send_signal(signal.SIGINT)
    gate.assert_disabled_within(0.3, gate.publish_status)


def test_gate_with_lead_is_enabled_before_the_task_starts(testbed, get_model):
    gate = GateProcess(testbed, tasks=[PULL], lead_s=1.5)
    results = testbed.subscribe("task_probabilities", PROBABILITIES)
    forecasts = testbed.subscribe("task_forecast", messages.FORECAST)
    testbed.start("task_recognizer", model=get_model(inputs="kinematics"))
    wait_until(lambda: results)
    testbed.play(sample for sample in Operation(9, 1).iter_samples() if sample.input != "video")
    wait_until(lambda: results[-1][1].current_task == PULL)
    started_s = next(time_s for time_s, result in results if result.current_task == PULL)
    enabled_s = next(time_s for time_s, state in gate.states if state.data)
    assert 0.3 < started_s - enabled_s < 2.5
    stamps_ns = [messages.get_stamp_ns(forecast) for _, forecast in forecasts]
    assert len(set(stamps_ns)) == len(stamps_ns) > 20


def test_paused_clock_disables_the_device(testbed):
    gate, clock = (
        GateProcess(testbed, tasks=["a"], use_sim_time=True),
        testbed.create_publisher("/clock", "rosgraph_msgs/msg/Clock"),
    )
    now_ns = 100 * NS_PER_S

    def advance_clock(step_ns):
        nonlocal now_ns
        now_ns += step_ns
        clock.publish(
            messages.serialize_message(
                messages.build_message("rosgraph_msgs/msg/Clock", clock=messages.build_time(now_ns))
            )
        )
        gate.publish_status(stamp_ns=now_ns)

    gate.wait_until_enabled(lambda: advance_clock(NS_PER_S // 100))
    gate.assert_disabled_within(0.5, lambda: advance_clock(0))
    gate.wait_for_log("the clock is paused")


def publish_result(publisher, stamp_ns, probability):
    result = Result(stamp_ns, Status.OK, np.array([probability]))
    publisher.publish(messages.serialize_message(build_probabilities_message(result, ["a"])))


@pytest.mark.parametrize("parameters", [{"use_sim_time": True}, {"dwell_s": 0.0}], ids=str)
def test_messages_queued_during_a_stall_do_not_enable_the_device(testbed, parameters):
    gate = GateProcess(testbed, tasks=["a"], **parameters)
    results = testbed.create_publisher("task_probabilities", PROBABILITIES)
    clock = testbed.create_publisher("/clock", "rosgraph_msgs/msg/Clock")

    def publish_tick(probability):
        now_ns = time.time_ns()
        message = messages.build_message(
            "rosgraph_msgs/msg/Clock", clock=messages.build_time(now_ns)
        )
        clock.publish(messages.serialize_message(message))
        publish_result(results, now_ns, probability)

    wait_until(lambda: publish_tick(0.0) or "no chosen task" in testbed.read_log(gate.process))
    gate.process.send_signal(signal.SIGSTOP)
    for _ in range(5):
        time.sleep(0.1)
        publish_tick(1.0)
    time.sleep(0.35)  # The recognizer is dead for longer than timeout_s, but not than max_age_s.
    gate.process.send_signal(signal.SIGCONT)
    state_count = len(gate.states)
    wait_until(lambda: len(gate.states) > state_count + 15)
    assert not any(message.data for _, message in gate.states)
    gate.wait_for_log("the gate was stalled")
    gate.wait_until_enabled(lambda: publish_tick(1.0))


@pytest.mark.parametrize("second_probability", [0.0, 1.0])
def test_gate_stays_disabled_while_two_recognizers_publish(testbed, second_probability):
    gate = GateProcess(testbed, tasks=["a"], dwell_s=0.0)
    first = testbed.create_publisher("task_probabilities", PROBABILITIES)
    second = testbed.node.create_publisher(first.msg_type, "task_probabilities", 10)
    wait_until(lambda: first.get_subscription_count() == second.get_subscription_count() == 2)
    for _ in range(15):
        for publisher, probability in ((first, 1.0), (second, second_probability)):
            publish_result(publisher, time.time_ns(), probability)
            time.sleep(0.05)
    assert not any(message.data for _, message in gate.states)
    gate.wait_for_log("/task_probabilities has more than one publisher")
    # The second stays in the graph, as it does after kill -9.
    gate.wait_until_enabled(gate.publish_status)


def test_unknown_task_is_logged_as_an_error(testbed):
    gate = GateProcess(testbed, tasks=["a", "typo"])
    wait_until(lambda: gate.publish_status() or "[ERROR]" in testbed.read_log(gate.process))
    gate.wait_for_log("no task 'typo'")
    assert not any(message.data for _, message in gate.states)


@pytest.mark.parametrize(
    ("killed_process", "inputs"),
    [("camera", "video"), ("camera", "video,kinematics"), ("recognizer", "video")],
)
def test_gate_is_disabled_within_500_ms_of_sigkill(testbed, get_model, killed_process, inputs):
    gate = GateProcess(
        testbed, tasks=[REACH, POSITION, PUSH, PULL, TRANSFER], on_threshold=0.1, off_threshold=0.01
    )
    processes = {"recognizer": testbed.start("task_recognizer", model=get_model(inputs=inputs))}
    arms = [
        f"{arm}/{topic}" for arm in ("PSM1", "PSM2") for topic in ("measured_cp", "jaw/measured_js")
    ]
    processes["camera"] = testbed.start(
        "surgery_simulator",
        *(part for topic in arms for part in ("-r", f"{topic}:=unused/{topic}")),
    )
    if "kinematics" in inputs:
        testbed.start("surgery_simulator", "-r", "image:=unused/image", "-r", "__node:=robot")
    gate.wait_until_enabled()
    wait_until(
        lambda: len(gate.states) > 10 and all(message.data for _, message in gate.states[-10:])
    )
    processes[killed_process].kill()
    gate.assert_disabled_within(0.5)
    time.sleep(0.5)
    assert not any(message.data for _, message in gate.states[-8:])


@pytest.mark.parametrize("stale_after_s", [0.3, 10.0])
def test_low_rate_model_disables_the_gate_within_500_ms_of_camera_failure(
    testbed, low_rate_model, stale_after_s
):
    gate = GateProcess(
        testbed,
        tasks=api.load_model(low_rate_model).task_names,
        on_threshold=0.1,
        off_threshold=0.01,
    )
    results = testbed.subscribe("task_probabilities", PROBABILITIES)
    testbed.start("task_recognizer", model=low_rate_model, stale_after_s=stale_after_s)
    wait_until(lambda: results)
    camera = testbed.start("surgery_simulator")
    wait_until(
        lambda: len(gate.states) > 30 and all(message.data for _, message in gate.states[-30:])
    )
    stamp_ns = messages.get_stamp_ns(results[-1][1])
    wait_until(lambda: messages.get_stamp_ns(results[-1][1]) > stamp_ns + 0.9 * NS_PER_S)
    camera.kill()  # Just after a tick, when the result is newest.
    gate.assert_disabled_within(0.5)
    time.sleep(1.2)
    assert not any(message.data for _, message in gate.states[-20:])
