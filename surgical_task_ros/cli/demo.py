"""The whole workflow on synthetic data: record, segment, review, search, train, run live, teach."""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from surgical_task_ros import api
from surgical_task_ros.api.options import CommonOptions
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.spans import UNLABELED, Labels
from surgical_task_ros.evaluation.naming import name_clusters
from surgical_task_ros.io.annotations.table import read_labels, write_labels
from surgical_task_ros.nodes.run import require_ros
from surgical_task_ros.nodes.transport import build_localhost_environment, describe_isolation
from surgical_task_ros.simulation.operation import PUSH, TRANSFER, record_operation

_RECORDING_COUNT = 4
_print_line = partial(print, flush=True)


def run_demo(progress: Callable[[str, float], None], out: str = "", seed: int = 0) -> str:
    """Run the demo in `out` or a temporary directory, and return a summary of its outputs."""
    require_ros()
    context = CommonOptions(seed=seed, progress=progress).to_context()
    if out and Path(out).exists() and any(Path(out).iterdir()):
        raise InputError(f"{out}: is not empty; pass a new directory as --out")
    root = Path(out or tempfile.mkdtemp(prefix="surgical-task-demo-"))
    data_directory, segment_directory = root / "recordings", root / "segments"
    label_directory, model_directory = root / "reviewed", root / "model"
    _print_line("All data here is synthetic. It shows the workflow, not accuracy on real surgery.")

    _print_line(f"\n1. Record {_RECORDING_COUNT} operations")
    seeds = range(seed + 1, seed + 1 + _RECORDING_COUNT)
    record = partial(record_operation, data_directory, stitches=3)
    videos = context.map_valid(record, seeds, "recording")

    _print_line("\n2. Segment them without reading their labels")
    clusters = api.segment(data_directory, segment_directory, span_s=2.5, progress=progress).labels

    _print_line("\n3. Name and correct the clusters. The simulator stands in for the review page")
    # Only the default method, which needs PyTorch to train, can be taught a new task.
    new_task = TRANSFER if find_spec("torch") else ""
    _simulate_review(videos, clusters, label_directory, new_task)

    _print_line(f"\n4. Search them for spans like one {PUSH!r}, again without labels")
    _search_example(videos, search_directory := root / "search", progress)

    _print_line("\n5. Train" + (f" on every task except {new_task!r}" if new_task else ""))
    method = "learned" if new_task else "quellec"
    api.train(
        data_directory, model_directory, labels=label_directory, method=method, progress=progress
    )

    _print_line("\n6. Recognize a new operation live, with each node in a separate ROS 2 process")
    if new_task:
        _print_line(f"   After the first {new_task!r}, the service `teach` adds it to the model")
    _run_nodes(model_directory.absolute(), seed, new_task)
    pages = (directory / "index.html" for directory in (segment_directory, search_directory))
    return "\nReview page: {}\nMatches: {}\nModel: {}".format(*pages, model_directory)


def _search_example(
    videos: list[Path], output_directory: Path, progress: Callable[[str, float], None]
) -> None:
    """Print the matches of the first push, each with its true task."""
    spans = {video.stem: read_labels(video.with_suffix(".csv")).task_spans for video in videos}
    query = next(span for span in spans[videos[0].stem] if span.task == PUSH)
    for match in api.search(
        videos,
        videos[0],
        query.start_s,
        query.end_s,
        top=5,
        out=output_directory,
        progress=progress,
    ):
        middle_s = (match.start_s + match.end_s) / 2
        tasks = (s.task for s in spans[match.recording] if s.start_s <= middle_s < s.end_s)
        interval = f"{match.start_s:.1f}–{match.end_s:.1f} s"
        _print_line(f"   {match.recording} {interval}: truly {next(tasks, 'no task')}")


def _simulate_review(
    videos: list[Path], clusters: dict[str, Labels], output_directory: Path, new_task: str
) -> None:
    """Print the clusters' error rates, and write the ground truth with `new_task` unlabeled."""
    ground_truth = {video.stem: read_labels(video.with_suffix(".csv")) for video in videos}
    output_directory.mkdir()
    for name, predicted in name_clusters(clusters, ground_truth).items():
        expected = ground_truth[name]
        tasks = sorted(expected.tasks | predicted.tasks)
        times_s = np.arange(0, predicted.spans[-1].end_s, 0.1)
        error_rate = np.mean(
            predicted.get_current_indices(times_s, tasks)
            != expected.get_current_indices(times_s, tasks)
        )
        _print_line(f"   {name}: {error_rate:.0%} of the time needed correction")
        spans = tuple(
            replace(span, task=UNLABELED) if span.task == new_task else span
            for span in expected.spans
        )
        write_labels(output_directory / f"{name}.csv", Labels(spans))


def _run_nodes(model_directory: Path, seed: int, new_task: str) -> None:
    """Run the recognizer and the viewer until the simulator has played one operation."""
    # Not the user's domain, which may have a robot.
    domain_ids = {str(number) for number in range(20, 101)} - {os.environ.get("ROS_DOMAIN_ID", "")}
    environment = build_localhost_environment() | {"ROS_DOMAIN_ID": random.choice(list(domain_ids))}
    _print_line(f"   {describe_isolation(environment['ROS_DOMAIN_ID'])}")
    with ExitStack() as stack:

        def start_node(node: str, **parameters: str | int) -> "subprocess.Popen[bytes]":
            command = [sys.executable, "-m", "surgical_task_ros.nodes.run", node]
            command += ["--ros-args", "--log-level", "fatal"]
            for name, value in parameters.items():
                command += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
            process = stack.enter_context(
                # Fast DDS would load a profile, with its peers, from the user's working directory.
                subprocess.Popen(command, env=environment, cwd=model_directory.parent)
            )
            stack.callback(process.terminate)
            return process

        teach_directory = model_directory.with_name("taught_live")
        subscribers = [
            start_node(
                "task_recognizer", model=str(model_directory), teach_out=str(teach_directory)
            ),
            start_node("demo_viewer", new_task=new_task),
        ]
        exit_status = start_node("surgery_simulator", seed=seed, stitches=2).wait()
        if exit_status or any(process.poll() is not None for process in subscribers):
            raise InputError("a demo node failed; see its error above")
