import shutil
import time
from pathlib import Path

import psutil
import pytest

from surgical_task_ros import api
from surgical_task_ros.io.annotations.table import read_labels
from surgical_task_ros.io.messages import BOUNDARY

wait_until = pytest.importorskip("support.rig").wait_until


@pytest.fixture
def segmenter(testbed, operations, tmp_path):
    from rclpy.action import ActionClient
    from surgical_task_ros.action import SegmentRecordings

    shutil.copytree(operations, tmp_path / "data" / "set")
    (tmp_path / "out").mkdir()
    client = ActionClient(testbed.node, SegmentRecordings, "segment_recordings")

    def send_goal(**fields):
        goal = SegmentRecordings.Goal(**{"recordings": ["set"], "output": "result"} | fields)
        return testbed.call_service(
            lambda: client.send_goal_async(
                goal, lambda message: send_goal.feedback.append(message.feedback)
            )
        )

    send_goal.feedback = []
    send_goal.process = testbed.start(
        "trajectory_segmenter",
        data_root=tmp_path / "data",
        output_root=tmp_path / "out",
        page=False,
    )
    wait_until(client.server_is_ready)
    time.sleep(0.5)  # The server must also discover this client.
    return send_goal


@pytest.fixture
def get_result(testbed):
    return lambda goal: testbed.call_service(goal.get_result_async).result


def test_goal_gives_feedback_label_files_and_transient_local_boundaries(
    testbed, segmenter, get_result
):
    from rclpy.qos import DurabilityPolicy, QoSProfile

    live_boundaries = testbed.subscribe("segment_boundaries", BOUNDARY)
    result = get_result(segmenter())
    assert (result.success, len(result.label_files)) == (True, 4)
    assert len(result.boundaries) == 2 * sum(
        len(read_labels(Path(file)).spans) for file in result.label_files
    )
    assert "clustering" in {feedback.stage for feedback in segmenter.feedback}
    late_boundaries = testbed.subscribe(
        "trajectory_segmenter/segment_boundaries",
        BOUNDARY,
        QoSProfile(depth=1000, durability=DurabilityPolicy.TRANSIENT_LOCAL),
    )
    wait_until(lambda: [message for _, message in late_boundaries] == list(result.boundaries))
    assert not live_boundaries


def test_invalid_goals_are_aborted_with_a_reason_and_the_node_keeps_serving(
    segmenter, get_result, held_out_video, tmp_path
):
    data_root, output_root = tmp_path / "data", tmp_path / "out"
    (data_root / "link").symlink_to(held_out_video.parent)
    shutil.copy(held_out_video, data_root / "linked.mp4")
    (data_root / "linked.kinematics.csv").symlink_to(held_out_video.with_suffix(".kinematics.csv"))
    (output_root / "link").symlink_to(data_root)
    (output_root / "inner").mkdir()
    (output_root / "inner" / "synthetic_1.csv").symlink_to(data_root / "set" / "synthetic_1.csv")
    goals = [
        ({"recordings": [path]}, "outside data_root")
        for path in (str(held_out_video), "../out", "link", "linked.mp4")
    ]
    goals += [
        ({"output": path, "force": True}, "outside output_root")
        for path in ("../data", "link/new", "inner")
    ]
    goals += [
        ({"recordings": []}, "no recording"),
        ({"recordings": ["none"]}, "no such file"),
        ({"method": "magic"}, "must be one of"),
    ]
    for fields, reason in goals:
        result = get_result(segmenter(**fields))
        assert (result.success, reason in result.message) == (False, True), result.message
    assert get_result(segmenter()).success


def test_cancellation_takes_under_1_s_and_leaves_no_process_or_file(
    testbed, segmenter, get_result, tmp_path
):
    goal = segmenter(method="tsc-scae", seed=77)
    wait_until(lambda: segmenter.feedback)
    assert "busy" in get_result(segmenter(output="other")).message
    cancel_s = time.monotonic()
    testbed.call_service(goal.cancel_goal_async)
    assert get_result(goal).message == "canceled"
    assert time.monotonic() - cancel_s < 1
    assert not list((tmp_path / "out").iterdir())
    assert not [
        child
        for child in psutil.Process(segmenter.process.pid).children(True)
        if "resource_tracker" not in str(child.cmdline())
    ]


def test_search_goal_gives_the_matches_of_the_api(testbed, segmenter, get_result, operations):
    from rclpy.action import ActionClient
    from surgical_task_ros.action import SearchRecordings

    client = ActionClient(testbed.node, SearchRecordings, "search_recordings")
    wait_until(client.server_is_ready)
    time.sleep(0.5)  # The server must also discover this client.

    def search(query):
        goal = SearchRecordings.Goal(recordings=["set"], query=query, start_s=3.0, end_s=8.0, top=3)
        return get_result(testbed.call_service(lambda: client.send_goal_async(goal)))

    expected = api.search(operations, "synthetic_1", 3, 8, top=3, jobs=1)
    assert [(m.recording, m.start_s, m.end_s) for m in search("set/synthetic_1.mp4").matches] == [
        (m.recording, m.start_s, m.end_s) for m in expected
    ]
    outside = search(str(operations / "synthetic_1.mp4"))
    assert (outside.success, "outside" in outside.message) == (False, True)
