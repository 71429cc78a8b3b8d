"""Speed of the gate, the player and the segmenter node, each against its lower bound."""

import tempfile
import time
from pathlib import Path

import common  # isort: skip
import numpy as np
import psutil
from interfaces import measure_decoding_s, write_long_recording
from support.rig import RosTestbed, wait_until

from surgical_task_ros.core.results import Result, Status
from surgical_task_ros.io import messages
from surgical_task_ros.io.messages import PROBABILITIES, build_probabilities_message


def measure_gate(rate_hz: int) -> tuple[float, float]:
    """Return the median latency in ms from a task's end to disabling, and the CPU load in %."""
    with RosTestbed() as testbed:
        received = testbed.subscribe("enable", "std_msgs/msg/Bool")
        process = psutil.Process(testbed.start("device_gate", tasks=["a"], dwell_s=0.0).pid)
        publisher, end_times_s = testbed.create_publisher("task_probabilities", PROBABILITIES), []
        wait_until(lambda: received and publisher.get_subscription_count())
        process.cpu_percent()
        for index in range(4 * rate_hz):
            is_on = index * 5 // rate_hz % 2 == 0
            result = Result(time.time_ns(), Status.OK, np.array([float(is_on)]))
            data = messages.serialize_message(build_probabilities_message(result, ["a"]))
            if not is_on and received[-1][1].data:
                end_times_s.append(time.monotonic())
            publisher.publish(data)
            time.sleep(1 / rate_hz)
        disabled_times_s = [at_s for at_s, message in received if not message.data]
        delays_s = [
            next(at_s for at_s in disabled_times_s if at_s > end_s) - end_s for end_s in end_times_s
        ]
        return 1e3 * float(np.median(delays_s)), process.cpu_percent()


def measure_player_cpu_s(video: Path, speed: float) -> float:
    with RosTestbed() as testbed:
        testbed.subscribe("PSM1/measured_cp", messages.POSE)
        before = psutil.Process().cpu_times()
        testbed.start("recording_player", recording=video, speed=speed).wait()
        after = psutil.Process().cpu_times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


def measure_segmenter_s(video: Path, output_directory: Path) -> float:
    from rclpy.action import ActionClient
    from surgical_task_ros.action import SegmentRecordings

    output_directory.mkdir()
    with RosTestbed() as testbed:
        testbed.start("trajectory_segmenter", data_root=video.parent, output_root=output_directory)
        client = ActionClient(testbed.node, SegmentRecordings, "segment_recordings")
        client.wait_for_server()
        time.sleep(1)
        goal = SegmentRecordings.Goal(recordings=[video.name], output="result")
        return common.measure_duration_s(
            lambda: testbed.call_service(
                testbed.call_service(lambda: client.send_goal_async(goal)).get_result_async
            )
        )


if __name__ == "__main__":
    common.print_table(
        ["gate: messages a second", "off after, ms", "CPU, %"],
        [(hz, *measure_gate(hz)) for hz in (10, 100)],
    )
    rows = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        for duration_s in (10, 100):
            video = write_long_recording(
                Path(temporary_directory, str(duration_s)), duration_s, (640, 480)
            )
            output_directory = Path(temporary_directory, f"{duration_s}-command")
            command_s, _ = common.measure_command("segment", video, "--out", output_directory)
            player_figures = (
                measure_player_cpu_s(video, speed=4.0),
                measure_decoding_s(video, to_pixels=True),
            )
            rows.append(
                (
                    duration_s,
                    *player_figures,
                    measure_segmenter_s(video, Path(temporary_directory, f"{duration_s}-node")),
                    command_s,
                )
            )
    header = [
        "seconds of video",
        "player's CPU, s",
        "OpenCV to pixels, s",
        "segmenter node, s",
        "segment, s",
    ]
    common.print_table(header, rows)
