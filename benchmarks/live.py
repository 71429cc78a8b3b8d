"""Latency and load of the nodes, against a baseline node that only replies.

Usage: live.py [video | arms | soak MINUTES]. Models are cached in `$SURGICAL_TASK_MODELS`, if that is set.
"""

import os
import struct
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from itertools import count, islice, product
from pathlib import Path
from subprocess import Popen

import common  # isort: skip
import cv2
import numpy as np
import psutil
from support.rig import RosTestbed, wait_until

from surgical_task_ros import api
from surgical_task_ros.core.samples import NS_PER_S, VIDEO, Frame, Sample
from surgical_task_ros.io import messages
from surgical_task_ros.io.messages import PROBABILITIES
from surgical_task_ros.io.opening import open_single_recording
from surgical_task_ros.io.recording import ReadConfig
from surgical_task_ros.io.topics import get_input_topic
from surgical_task_ros.nodes.subscriber import get_message_class

HEADER = ["node", "first message, s", "median, ms", "99th, ms", "CPU, %", "MB", "ticks lost"]
ROUND_COUNT = 3
OTHER_TOPICS = (
    ("segment_boundaries", messages.BOUNDARY),
    ("task_forecast", messages.FORECAST),
    ("task_plot", messages.PLOT),
)
NodeStarter = Callable[[RosTestbed], "Popen[bytes]"]


def load_clip(size: tuple[int, int], frame_count: int) -> dict[str, list[Sample]]:
    """Return a few seconds of a real trial by input, to be played in a loop."""
    samples: dict[str, list[Sample]] = {}
    recording = open_single_recording(common.find_trials("Suturing", ["E002"]), ReadConfig())
    for sample in islice(recording.iter_samples(), 5 * 600, 5 * (600 + frame_count)):
        resized = (
            Frame.of(0, cv2.resize(sample.pixels(), size)) if isinstance(sample, Frame) else sample
        )
        samples.setdefault(sample.input, []).append(resized)
    return samples


def restamp_message(cdr: bytes, stamp_ns: int) -> bytes:
    """Replace the header's stamp, which follows the 4-byte CDR encapsulation header."""
    return b"".join(
        [cdr[:4], struct.pack("<iI", *divmod(stamp_ns, NS_PER_S)), memoryview(cdr)[12:]]
    )


def measure_node(
    start_node: NodeStarter,
    samples: dict[str, list[Sample]],
    arm_hz: int,
    duration_s: float,
    *,
    part_count: int = 1,
    output_topic: str = "task_probabilities",
    other_topics: Sequence[tuple[str, str]] = (),
) -> list[tuple[float, ...]]:
    """Return a row for each part. Latency is from publishing a tick's last sample to its result."""
    cdr = {
        name: [messages.serialize_message(messages.encode_sample(item)) for item in input_samples]
        for name, input_samples in samples.items()
    }
    with RosTestbed() as testbed:
        received = testbed.subscribe(
            output_topic, PROBABILITIES if output_topic == "task_probabilities" else messages.IMAGE
        )
        for topic, type_name in other_topics:  # Received and discarded, without deserializing.
            message_class = get_message_class(type_name)
            testbed.node.create_subscription(message_class, topic, lambda _: None, 50, raw=True)
        began_s, process = time.monotonic(), psutil.Process(start_node(testbed).pid)
        publishers = {
            name: testbed.create_publisher(
                get_input_topic(name), messages.encode_sample(input_samples[0]).__msgtype__
            )
            for name, input_samples in samples.items()
        }
        wait_until(lambda: all(item.get_subscription_count() for item in publishers.values()))
        time.sleep(2)
        startup_s = received[0][0] - began_s if received else None
        rows, began_s, epoch_ns = [], time.monotonic(), time.time_ns()
        arms = [name for name in samples if name != VIDEO]
        next_frame, next_pose = count(), count()
        frame, pose = next(next_frame), next(next_pose)
        for part in range(part_count + 1):  # The first two seconds are a warm-up.
            sent_s, until_s, cpu_s, received_count = (
                {},
                2 + part * duration_s / part_count,
                sum(process.cpu_times()[:2]),
                len(received),
            )
            while frame / 30 < until_s:
                is_pose = bool(arms) and pose / arm_hz <= frame / 30
                at_s = pose / arm_hz if is_pose else frame / 30
                stamp_ns = epoch_ns + round(at_s * NS_PER_S)
                names = arms if is_pose else [VIDEO] if VIDEO in samples else []
                data = [restamp_message(cdr[n][frame % len(cdr[n])], stamp_ns) for n in names]
                time.sleep(max(0, began_s + at_s - time.monotonic()))
                if names:
                    sent_s[stamp_ns] = time.monotonic()
                for name, message in zip(names, data, strict=True):
                    publishers[name].publish(message)
                pose, frame = (next(next_pose), frame) if is_pose else (pose, next(next_frame))
            first_receipts_s = {
                messages.get_stamp_ns(m): at_s
                for at_s, m in reversed(received[received_count:])
                if getattr(m, "status", 1) == api.Status.OK
            }
            delays_ms = [
                1e3 * (at_s - sent_s[stamp])
                for stamp, at_s in first_receipts_s.items()
                if stamp in sent_s
            ]
            cpu_percent = 100 * (sum(process.cpu_times()[:2]) - cpu_s) * part_count / duration_s
            if part:
                lost_ticks = (
                    max(0, round(10 * duration_s / part_count) - len(first_receipts_s))
                    if first_receipts_s
                    else None
                )
                rows.append(
                    (
                        startup_s,
                        *(np.percentile(delays_ms, [50, 99]) if delays_ms else [None] * 2),
                        cpu_percent,
                        process.memory_info().rss / 2**20,
                        lost_ticks,
                    )
                )
            del received[:]
        return rows


def measure_idle_cpu(start_node: NodeStarter) -> float:
    with RosTestbed() as testbed:
        received = testbed.subscribe("task_probabilities", PROBABILITIES)
        process = psutil.Process(start_node(testbed).pid)
        wait_until(lambda: received)
        return process.cpu_percent(5)


def start_baseline(testbed: RosTestbed) -> "Popen[bytes]":
    return testbed.run(sys.executable, Path(__file__).with_name("baseline_node.py"))


def make_recognizer_starter(model_directory: Path, method: str, inputs: str) -> NodeStarter:
    """Train a model, unless `model_directory` already has it."""
    paths = common.find_trials(
        "Suturing", [f"{surgeon}00{n}" for surgeon in "CDFH" for n in (3, 4)]
    )
    if not (model := model_directory / f"{method}-{inputs}").exists():
        api.train(paths, model, method=method, inputs=inputs)
    return lambda testbed: testbed.start("task_recognizer", model=model)


def compare_nodes(
    title: str,
    nodes: dict[str, NodeStarter],
    samples: dict[str, list[Sample]],
    arm_hz: int,
    duration_s: float,
) -> None:
    """Print medians and total lost ticks over rounds, interleaved against drift in CPU speed."""
    rounds: dict[str, list[tuple[float, ...]]] = {name: [] for name in nodes}
    for _, (name, start_node) in product(range(ROUND_COUNT), nodes.items()):
        rounds[name] += measure_node(start_node, samples, arm_hz, duration_s)
    rows = []
    for name, results in rounds.items():
        *columns, lost_ticks = zip(*results, strict=True)
        medians = [None if None in column else float(np.median(column)) for column in columns]
        rows.append((name, *medians, None if None in lost_ticks else sum(lost_ticks)))
    common.print_table([title, *HEADER[1:]], rows)


def run_video_benchmark(model_directory: Path) -> None:
    samples = load_clip((640, 480), 300)
    video = {VIDEO: samples[VIDEO]}
    nodes = {
        method: make_recognizer_starter(model_directory, method, VIDEO)
        for method in ("learned", "quellec")
    }
    compare_nodes("video alone", {"only replies": start_baseline, **nodes}, video, 0, 10)
    start_multimodal = make_recognizer_starter(model_directory, "learned", "video,kinematics")
    compare_nodes(
        "and arms at 100 Hz",
        {"only replies": start_baseline, "learned": start_multimodal},
        samples,
        100,
        15,
    )
    (row,) = measure_node(
        lambda testbed: testbed.start("task_overlay"), video, 0, 5, output_topic="image_annotated"
    )
    common.print_table(HEADER, [("task_overlay", *row)])
    common.print_table(["idle recognizer's CPU, %"], [(measure_idle_cpu(start_multimodal),)])


def run_arms_benchmark(model_directory: Path) -> None:
    samples = {
        name: input_samples
        for name, input_samples in load_clip((64, 48), 300).items()
        if name != VIDEO
    }
    nodes = {
        "only receives": start_baseline,
        "learned": make_recognizer_starter(model_directory, "learned", "kinematics"),
    }
    for arm_hz in (100, 500, 1000):
        compare_nodes(f"arms at {arm_hz} Hz", nodes, samples, arm_hz, 8)


def run_soak_benchmark(model_directory: Path, minutes: str) -> None:
    start_multimodal = make_recognizer_starter(model_directory, "learned", "video,kinematics")
    rows = measure_node(
        start_multimodal,
        load_clip((1920, 1080), 60),
        200,
        60 * float(minutes),
        part_count=6,
        other_topics=OTHER_TOPICS,
    )
    common.print_table(
        ["part", *HEADER[1:]], [(number, *row) for number, row in enumerate(rows, 1)]
    )


if __name__ == "__main__":
    part, *arguments = sys.argv[1:] or ["video"]
    with tempfile.TemporaryDirectory() as temporary_directory:
        models = Path(os.environ.get("SURGICAL_TASK_MODELS", temporary_directory))
        {"video": run_video_benchmark, "arms": run_arms_benchmark, "soak": run_soak_benchmark}[
            part
        ](models, *arguments)
