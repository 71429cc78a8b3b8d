import json
import shutil

import pytest
from support.bags import START_NS, make_robot_messages, write_test_bag
from support.helpers import open_recording

from surgical_task_ros import api
from surgical_task_ros.core.samples import NS_PER_S
from surgical_task_ros.core.spans import Span


def test_session_combines_video_bag_latency_and_tags(held_out_video, tmp_path):
    (directory := tmp_path / "session").mkdir()
    shutil.copy(held_out_video, directory / "stereo.mp4")
    write_test_bag(
        directory / "rosbag", (pair for pair in make_robot_messages() if "image" not in pair[0])
    )
    frame_count = api.inspect(held_out_video)["recordings"][0]["streams"][-1]["samples"]
    frames = [
        {
            "cpu": {
                "realtime": {
                    "mono_source_ns": None,
                    "recorder_reception_ns": START_NS + NS_PER_S + index * NS_PER_S // 25,
                }
            }
        }
        for index in range(frame_count)
    ]
    stage = {
        "name": "Knot",
        "start": {"cpu_ts": START_NS + 3 * NS_PER_S},
        "end": {"cpu_ts": START_NS + 5 * NS_PER_S},
    }
    documents = {
        "index.json": {
            "type": "dvrk_data:index@1.0.0",
            "rosbags": "rosbag",
            "streams": [{"name": "stereo", "videos": [{"file": "stereo.mp4"}]}],
        },
        "stereo.json": {"side_by_side": "LR", "estimated_latency_ms": 80, "frames": frames},
        "tags.json": {"type": "dvrk_data:session_tags@1.0.0", "stages": [stage], "tags": {}},
    }
    for name, document in documents.items():
        (directory / name).write_text(json.dumps(document))
    recording = open_recording(tmp_path)
    assert (recording.inputs, recording.zero_ns, recording.video_lag_s) == (
        ("video", "PSM1", "PSM1/jaw"),
        START_NS + NS_PER_S,
        0.08,
    )
    assert recording.read_labels(20).spans == (Span(2, 4, "Knot"),)
    assert next(recording.iter_samples(["video"])).pixels().shape == (480, 320, 3)


@pytest.mark.parametrize("name", ["..", "rosbag/..", "."])
def test_session_index_cannot_reference_paths_outside_its_directory(
    video_copy, tmp_path, run_cli, name
):
    run_cli(
        "convert", video_copy, "--out", parent_bag := tmp_path / "bag", "--inputs", "kinematics"
    )
    (session := parent_bag / "session").mkdir()
    index = {"type": "dvrk_data:index@1.0.0", "rosbags": name, "streams": []}
    (session / "index.json").write_text(json.dumps(index))
    status, _, stderr = run_cli("inspect", session)
    assert (status, "names nothing inside its directory" in stderr) == (2, True)


def test_frames_are_matched_to_sidecar_entries_by_time(copy_case):
    descriptions = api.inspect(copy_case("dvrk-recorder"))["recordings"]
    assert [round(description["duration_s"], 1) for description in descriptions] == [4, 8]


def test_pause_is_a_gap_whether_or_not_the_video_includes_it(copy_case):
    sidecar = copy_case("dvrk-recorder") / "camera-at-30/stereo.json"
    original = sidecar.read_text()
    # Either the file repeats a frame through the pause, or it omits the pause.
    for dropped_count, delay_ns, duration_s in ((30, 0, 4), (0, 10**9, 5)):
        frames = (document := json.loads(original))["frames"]
        del frames[40 : 40 + dropped_count]
        for frame in frames[40:]:
            frame["gst"]["pts_ns"] += delay_ns
            frame["cpu"]["realtime"]["recorder_reception_ns"] += delay_ns
        sidecar.write_text(json.dumps(document))
        (description,) = api.inspect(sidecar.parent)["recordings"]
        assert description["duration_s"] == pytest.approx(duration_s, abs=0.05)
        assert description["streams"][0]["longest_gap_s"] == pytest.approx(1.03, abs=0.02)
        assert len(list(open_recording(sidecar.parent).iter_samples())) == 120 - dropped_count
