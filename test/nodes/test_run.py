"""Startup, `--help` and shutdown of every node."""

import signal
import sys
import time
from pathlib import Path

import pytest

wait_until = pytest.importorskip("support.rig").wait_until


@pytest.mark.parametrize(
    ("node", "parameters", "expected"),
    [
        ("task_recognizer", {}, "model is required"),
        ("task_recognizer", {"model": "nowhere"}, "no such directory"),
        ("recording_player", {"recording": "nowhere"}, "no such file"),
        ("surgery_simulator", {"speed": -1}, "from 0.01 to 100"),
        ("device_gate", {}, "tasks is required"),
        ("trajectory_segmenter", {}, "data_root is required"),
    ],
)
def test_invalid_parameter_exits_with_a_one_line_error(testbed, node, parameters, expected):
    process = testbed.start(node, **parameters)
    assert process.wait(30) == 2
    assert [expected in line for line in testbed.read_log(process).splitlines()] == [True]


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("task_recognizer", "video_lag_s"),
        ("device_gate", "on_threshold"),
        ("recording_player", "speed"),
        ("surgery_simulator", "stitches"),
        ("trajectory_segmenter", "data_root"),
        ("task_overlay", "Draw the"),
    ],
)
def test_every_node_has_help(testbed, node, expected):
    process = testbed.run(Path(sys.executable).with_name(node), "--help")
    assert (process.wait(30), expected in testbed.read_log(process)) == (0, True)


def test_repeated_sigint_shuts_down_every_node_cleanly(
    testbed, get_model, held_out_video, tmp_path
):
    nodes = {
        "task_recognizer": {"model": get_model()},
        "recording_player": {"recording": held_out_video, "loop": True},
        "surgery_simulator": {"speed": 0.1},
        "device_gate": {"tasks": ["Pull thread"]},
        "task_overlay": {},
        "trajectory_segmenter": {"data_root": tmp_path, "output_root": tmp_path},
    }
    processes = [testbed.start(node, **parameters) for node, parameters in nodes.items()]
    wait_until(lambda: set(nodes) <= set(testbed.node.get_node_names()))
    for _ in range(2):
        for process in processes:
            process.send_signal(signal.SIGINT)
        time.sleep(0.05)
    assert [
        (process.wait(20), "Traceback" in testbed.read_log(process)) for process in processes
    ] == [(0, False)] * len(nodes)
