"""`task_recognizer` in a real process, with injected faults."""

import shutil
import signal
import sys
import time
from dataclasses import replace
from itertools import takewhile

import cv2
import numpy as np
import pytest
from support.bags import write_sample_bag
from support.helpers import ROOT
from support.motion import record_with_force

from surgical_task_ros import api
from surgical_task_ros.api import Frame, Pose, Status
from surgical_task_ros.core.samples import NS_PER_S
from surgical_task_ros.io import messages
from surgical_task_ros.io.kinematics.table import write_kinematics
from surgical_task_ros.io.messages import BOUNDARY, PROBABILITIES
from surgical_task_ros.simulation.operation import INPUTS, Operation

rig = pytest.importorskip("support.rig")
wait_until, get_message_class = rig.wait_until, rig.get_message_class


class RecognizerProcess:
    def __init__(self, testbed, model, *arguments, **parameters):
        self.testbed = testbed
        self.results = testbed.subscribe("task_probabilities", PROBABILITIES)
        self.boundaries = testbed.subscribe("segment_boundaries", BOUNDARY)
        self._diagnostics = testbed.subscribe("/diagnostics", "diagnostic_msgs/msg/DiagnosticArray")
        self.process = testbed.start("task_recognizer", *arguments, model=model, **parameters)
        if parameters.get("autostart", True):
            wait_until(lambda: self.results)

    def wait_for_status(self, status, message_count=8):
        """Wait for `message_count` consecutive new messages with `status`."""
        start_index = len(self.results)
        wait_until(
            lambda: (
                [message.status for _, message in self.results[start_index:][-message_count:]]
                == [status] * message_count
            ),
            15,
        )

    def wait_for_diagnostic(self, *fragments):
        def has_diagnostic():
            return any(
                all(fragment in message.status[0].message for fragment in fragments)
                for _, message in self._diagnostics
            )

        wait_until(
            lambda: (
                has_diagnostic()
                and all(fragment in self.testbed.read_log(self.process) for fragment in fragments)
            ),
            8,
        )

    def get_ticks(self):
        return list(
            {
                messages.get_stamp_ns(message): message
                for _, message in self.results
                if message.status != Status.STALE
            }.values()
        )


def simulate_samples(duration_s=60):
    return takewhile(
        lambda sample: sample.stamp_ns < duration_s * NS_PER_S, Operation(9).iter_samples()
    )


def transform_images(transform):
    return lambda topic, message: transform(message) if topic == "image" else (topic, message)


def assert_live_equals_file(testbed, model, recording, **player_parameters):
    expected = api.recognize(model, recording)
    recognizer = RecognizerProcess(testbed, model, stale_after_s=1.0)
    assert (
        testbed.start("recording_player", recording=recording, **player_parameters).wait(120) == 0
    )
    recognizer.wait_for_status(Status.STALE, 2)
    np.testing.assert_allclose(
        [message.probabilities for message in recognizer.get_ticks()],
        expected.probabilities,
        rtol=0,
        atol=1e-4,
    )
    first_ns = messages.get_stamp_ns(recognizer.get_ticks()[0])
    received = [
        (messages.get_stamp_ns(message) - first_ns, message.task, message.kind)
        for _, message in recognizer.boundaries
    ]
    assert received == [
        (boundary.stamp_ns - expected.zero_ns, boundary.task, boundary.kind)
        for boundary in expected.boundaries
    ]
    assert len(received) > 4
    return expected


def test_played_recording_gives_the_same_labels_as_recognize(testbed, model, held_out_video):
    assert_live_equals_file(testbed, model, held_out_video, speed=1.5)


def test_batched_500_hz_kinematics_give_the_same_labels_as_recognize(testbed, get_model, tmp_path):
    samples = [sample for sample in simulate_samples(16) if sample.input != "video"]
    dense = [
        replace(sample, stamp_ns=sample.stamp_ns + index * NS_PER_S // 500)
        for sample in samples
        for index in range(16)
    ]
    file = tmp_path / "dense.kinematics.csv"
    write_kinematics(file, INPUTS[1:], sorted(dense, key=lambda sample: sample.stamp_ns))
    assert_live_equals_file(testbed, get_model(inputs="kinematics"), file)


def test_played_bag_with_a_signal_gives_the_same_labels_as_recognize(
    testbed, get_force_model, tmp_path
):
    samples = [s for s in record_with_force(tmp_path, 9)[1] if s.stamp_ns < 16 * NS_PER_S]
    bag = write_sample_bag(tmp_path / "bag", samples)
    assert_live_equals_file(testbed, get_force_model(), bag, signals=["force=force"], speed=2.0)


def test_real_trial_gives_the_same_labels_from_files_bag_and_topics(
    testbed, get_trial_path, tmp_path
):
    api.train(get_trial_path("D005"), model := tmp_path / "model")
    api.convert(get_trial_path("D002"), bag := tmp_path / "bag")
    assert (
        assert_live_equals_file(testbed, model, bag, speed=2.0).labels
        == api.recognize(model, get_trial_path("D002")).labels
    )


def test_real_dvrk_bag_gives_the_same_labels_live_with_a_model_of_its_clusters(
    testbed, data_root, tmp_path
):
    bag = data_root / "bags" / "dvrk" / "psm2_motion.bag"
    api.segment(bag, tmp_path, page=False)
    api.train(bag, model := tmp_path / "model", labels=tmp_path)
    assert_live_equals_file(testbed, model, bag, speed=3.0)


def test_heartbeat_interval_is_below_200_ms_in_silence_and_between_ticks(testbed, low_rate_model):
    published_ns = []  # By the publisher's clock, which excludes the delays of this process.
    testbed.node.create_subscription(
        get_message_class(PROBABILITIES),
        "task_probabilities",
        lambda _, info: published_ns.append(info["source_timestamp"]),
        1000,
    )
    recognizer = RecognizerProcess(testbed, low_rate_model)
    time.sleep(2.5)
    testbed.play(simulate_samples())
    wait_until(lambda: len(recognizer.get_ticks()) > 3)
    assert (recognizer.results[0][1].status, recognizer.get_ticks()[-1].status) == (
        Status.STALE,
        Status.OK,
    )
    assert np.diff(published_ns).max() <= 0.2 * NS_PER_S


def test_missing_input_is_stale_and_similar_topics_are_suggested(testbed, get_model):
    recognizer = RecognizerProcess(testbed, get_model())
    testbed.play(simulate_samples(), lambda topic, message: (f"/dvrk/{topic}", message))
    recognizer.wait_for_diagnostic(
        "STALE", "/PSM1/measured_cp is silent", "similar topics: /dvrk/PSM1/measured_cp"
    )
    assert {message.status for _, message in recognizer.results} == {Status.STALE}


def test_late_best_effort_and_restarted_reliable_publishers_are_received(testbed, get_model):
    recognizer = RecognizerProcess(testbed, get_model())
    for reliable in (False, True):
        playback = testbed.play(simulate_samples(4), reliable=reliable)
        recognizer.wait_for_status(Status.OK)
        playback.join()
        testbed.destroy_publishers()
        recognizer.wait_for_status(Status.STALE, 2)
    kinds = [message.kind for _, message in recognizer.boundaries]
    assert kinds.count(0) == len(kinds) / 2 > 0


def test_compressed_images_transforms_and_size_changes_are_accepted(testbed, get_model):
    def convert_message(topic, message):
        if topic == "image":
            resized = cv2.resize(
                message.data.reshape(480, 640, 3),
                (800, 450) if message.header.stamp.sec % 2 else (320, 240),
            )
            jpeg = cv2.imencode(".jpg", resized)[1].ravel()
            return "/camera/compressed", messages.build_message(
                messages.COMPRESSED_IMAGE, header=message.header, format="jpeg", data=jpeg
            )
        if topic.endswith("measured_cp"):
            position = message.pose.position
            vector = messages.build_message(
                "geometry_msgs/msg/Vector3", x=position.x, y=position.y, z=position.z
            )
            transform = messages.build_message(
                "geometry_msgs/msg/Transform", translation=vector, rotation=message.pose.orientation
            )
            return topic, messages.build_message(
                messages.TRANSFORM, header=message.header, child_frame_id="", transform=transform
            )
        return topic, message

    recognizer = RecognizerProcess(testbed, get_model(), "-r", "image:=/camera")
    testbed.play(simulate_samples(), convert_message)
    recognizer.wait_for_status(Status.OK, 25)


def test_backward_time_jump_starts_a_new_stream(testbed, get_model):
    recognizer = RecognizerProcess(testbed, get_model(), stale_after_s=2.0)
    for duration_s in (1, 3, 3):
        testbed.play(
            simulate_samples(duration_s + 0.5),
            offset_ns=(1000 if duration_s == 1 else 100) * NS_PER_S,
        ).join()
    recognizer.wait_for_status(Status.STALE, 2)
    first, second = (
        [
            message
            for _, message in recognizer.results
            if messages.get_stamp_ns(message) == 102 * NS_PER_S
        ][index]
        for index in (0, -1)
    )
    assert first is not second
    assert (first.status, first.probabilities) == (Status.OK, second.probabilities)


def remove_stamp(topic, message):
    return topic.replace("PSM", "/CRTK/psm"), replace(message, header=messages.build_header(0))


def test_zero_stamps_are_invalid_except_with_the_ambf_config(testbed, get_model):
    testbed.play(simulate_samples(), remove_stamp)
    recognizer = RecognizerProcess(testbed, get_model())
    recognizer.wait_for_diagnostic("STALE", "/image has only invalid samples", "use_arrival_time")
    recognizer.process.terminate()
    RecognizerProcess(
        testbed, get_model(), "--params-file", ROOT / "config" / "ambf.yaml"
    ).wait_for_status(Status.OK)


FAULTS = {
    "type": (
        lambda topic, message: (
            topic,
            messages.build_message("std_msgs/msg/String", data="") if topic == "image" else message,
        ),
        "type mismatch: it is std_msgs/msg/String",
    ),
    "rate": (
        transform_images(
            lambda message: (
                message.header.stamp.nanosec % 200_000_000 < 33_000_000 and ("image", message)
            )
        ),
        "net.core.rmem_max",
    ),
    "clock": (
        transform_images(
            lambda message: (
                "image",
                replace(
                    message,
                    header=messages.build_header(messages.get_stamp_ns(message) - 5 * NS_PER_S),
                ),
            )
        ),
        "clocks disagree: /image is stamped",
    ),
    "encoding": (
        transform_images(lambda message: ("image", replace(message, encoding="h264"))),
        "as 'h264'",
    ),
    "frame": (
        lambda topic, message: (
            topic,
            replace(message, header=replace(message.header, frame_id="base")),
        ),
        "is in the frame 'base'",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_input_fault_is_reported_in_diagnostics_and_log(testbed, get_model, fault):
    transform, expected = FAULTS[fault]
    recognizer = RecognizerProcess(testbed, get_model())
    testbed.play(simulate_samples(), transform)
    recognizer.wait_for_diagnostic(expected)
    if fault != "rate":
        recognizer.wait_for_status(Status.DEGRADED)


def test_frozen_image_is_reported_and_degraded(testbed, get_model):
    frozen_image = next(simulate_samples()).pixels()
    recognizer = RecognizerProcess(testbed, get_model())
    testbed.play(
        Frame.of(sample.stamp_ns, frozen_image) if sample.input == "video" else sample
        for sample in simulate_samples()
    )
    recognizer.wait_for_diagnostic("frozen")
    recognizer.wait_for_status(Status.DEGRADED)


def test_nan_pose_is_excluded_and_degraded(testbed, model):
    recognizer = RecognizerProcess(testbed, model)
    testbed.play(
        replace(sample, position=(np.nan, 0, 0))
        if isinstance(sample, Pose) and sample.arm == "PSM2"
        else sample
        for sample in simulate_samples()
    )
    recognizer.wait_for_status(Status.DEGRADED)
    assert "PSM2" not in recognizer.results[-1][1].inputs


def test_stalled_node_drops_old_frames_and_recovers_without_lag(testbed, get_model):
    recognizer = RecognizerProcess(testbed, get_model(inputs="video"))
    testbed.play(simulate_samples())
    recognizer.wait_for_status(Status.OK)
    recognizer.process.send_signal(signal.SIGSTOP)
    time.sleep(3)
    recognizer.process.send_signal(signal.SIGCONT)
    time.sleep(1)
    recognizer.wait_for_status(Status.OK, 2)
    assert time.time() - messages.get_stamp_ns(recognizer.results[-1][1]) / NS_PER_S < 0.5


def test_find_similar_returns_neighbors_from_the_training_recordings(testbed, get_model):
    recognizer = RecognizerProcess(testbed, get_model())
    testbed.play(simulate_samples())
    recognizer.wait_for_status(Status.OK)
    neighbors = testbed.call("surgical_task_ros/srv/FindSimilar", "find_similar", count=3).moments
    assert [neighbor.recording[:10] for neighbor in neighbors] == ["synthetic_"] * 3


def test_lifecycle_transitions_apply_parameter_overrides(testbed, get_model, tmp_path):
    model_directory = shutil.copytree(get_model(), tmp_path / "model")
    (override_file := tmp_path / "overrides.yaml").write_text(
        "/**:\n  ros__parameters:\n    tasks:\n      pull_thread:\n        k: 7\n"
    )
    recognizer = RecognizerProcess(
        testbed,
        model_directory,
        "--params-file",
        model_directory / "params.yaml",
        "--params-file",
        override_file,
        autostart=False,
    )

    def change_state(transition):
        from lifecycle_msgs.msg import Transition

        return testbed.call(
            "lifecycle_msgs/srv/ChangeState",
            "task_recognizer/change_state",
            transition=Transition(label=transition),
        ).success

    assert all(map(change_state, ["configure", "cleanup", "configure"]))
    assert not recognizer.results
    names = ["tasks.pull_thread.k", "tasks.push_needle.k"]
    values = testbed.call(
        "rcl_interfaces/srv/GetParameters", "task_recognizer/get_parameters", names=names
    ).values
    stored = {task.name: task.k for task in api.load_model(model_directory).tasks}
    assert [value.integer_value for value in values] == [7, stored["Push needle"]]
    descriptor = testbed.call(
        "rcl_interfaces/srv/DescribeParameters", "task_recognizer/describe_parameters", names=names
    ).descriptors[0]
    assert (descriptor.description, descriptor.integer_range[0].from_value) == (
        "Number of nearest neighbors",
        1,
    )
    assert change_state("activate")
    recognizer.wait_for_status(Status.STALE, 2)
    assert change_state("deactivate")


def test_failed_activation_exits_with_its_cause(testbed, get_model):
    process = testbed.start("task_recognizer", "-r", "image:=PSM1/measured_cp", model=get_model())
    assert process.wait(30) == 2
    assert "cannot subscribe to /PSM1/measured_cp" in testbed.read_log(process).splitlines()[-1]


def test_unexpected_configuration_error_prints_a_traceback(testbed, get_model):
    code = (
        "from surgical_task_ros.nodes import run, task_recognizer as node\n"
        "node.Recognizer.warm_up = lambda self: 1 / 0\n"
        "run.task_recognizer()"
    )
    process = testbed.run(sys.executable, "-c", code, "--ros-args", "-p", f"model:={get_model()}")
    assert process.wait(30) == 1
    assert "ZeroDivisionError" in testbed.read_log(process)


def test_input_gap_gives_the_same_probabilities_live_and_offline(testbed, get_model):
    samples = [
        sample
        for sample in simulate_samples(8)
        if sample.input != "video" and not 4 * NS_PER_S < sample.stamp_ns < 6 * NS_PER_S
    ]
    recognizer = RecognizerProcess(
        testbed, model := get_model(inputs="kinematics"), stale_after_s=1.0
    )
    testbed.play(
        samples[:60],
        lambda topic, message: (topic, replace(message, header=messages.build_header(0))),
    ).join()
    time.sleep(1)  # The invalid samples only created the publishers, which must now match.
    testbed.play(samples).join()
    recognizer.wait_for_status(Status.STALE, 2)
    expected = [
        result for result in api.Recognizer(model).run(samples) if result.status != Status.STALE
    ]
    received = [message.probabilities for message in recognizer.get_ticks()]
    assert np.allclose(received, [result.probabilities for result in expected])
