"""Speed beside another release, in alternating runs with empty caches. Each trains its own model.

Usage: releases.py CHECKOUT [kinematics] [operation] [training]
"""

import os
import resource
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import common  # isort: skip
import av
import cv2
from interfaces import measure_decoding_s, write_long_recording

from surgical_task_ros.core.samples import NS_PER_S, Frame, Sample, to_ns
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.io.annotations.table import write_labels
from surgical_task_ros.io.kinematics.table import write_kinematics
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.io.recording import ReadConfig

SUTURING = common.get_data_path("jigsaws", "Suturing")
OPERATION_SIZE, OPERATION_RATE_HZ = (854, 480), 25
Command = Callable[[Path], tuple[object, ...]]  # Maps a release's model to the arguments.


def measure_release(checkout: Path, arguments: Iterable[object]) -> tuple[float, float]:
    """Return the wall and CPU seconds of a command of `checkout`."""
    start = resource.getrusage(resource.RUSAGE_CHILDREN)
    with patch.dict(os.environ, PYTHONPATH=str(checkout)):
        wall_s, _ = common.measure_command(*arguments)
    end = resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall_s, end.ru_utime + end.ru_stime - start.ru_utime - start.ru_stime


def compare_releases(
    baseline: Path, directory: Path, commands: dict[str, Command], run_count: int = 1
) -> None:
    """Print the best of `run_count` runs of each command. The first, which trains, runs once."""
    rows, checkouts = [], (baseline.resolve(), Path(__file__).resolve().parents[1])
    for title, command in commands.items():
        runs = [
            [measure_release(c, command(directory / f"model{n}")) for n, c in enumerate(checkouts)]
            for _ in range(run_count if rows else 1)
        ]
        (old_s, old_cpu_s), (new_s, new_cpu_s) = map(min, zip(*runs, strict=True))
        ratios = f"{old_s / new_s:.2f}", f"{old_cpu_s / new_cpu_s:.2f}"
        rows.append((title, old_s, new_s, old_cpu_s, new_cpu_s, *ratios))
    header = ["", "baseline, s", "now, s", "baseline, CPU s", "now, CPU s", "times as fast", "…CPU"]
    common.print_table(header, rows)


def write_joined_trials(directory: Path, duration_s: float) -> Path:
    """Write Suturing's trials, one after another, as one labeled kinematics table."""
    recordings = open_recordings(SUTURING / "kinematics", ReadConfig(inputs=("kinematics",)))
    spans: list[Span] = []

    def iter_samples() -> Iterator[Sample]:
        offset_ns = 0
        for recording in recordings:
            labels = recording.read_labels(duration_s).shift(offset_ns / NS_PER_S)
            spans.extend(span for span in labels.task_spans if span.end_s < duration_s)
            for sample in recording.iter_samples():
                if (stamp_ns := offset_ns + sample.stamp_ns) > to_ns(duration_s):
                    return
                yield replace(sample, stamp_ns=stamp_ns)
            offset_ns = stamp_ns + NS_PER_S // 30

    path = directory / "joined.kinematics.csv"
    write_kinematics(path, recordings[0].inputs, iter_samples())
    write_labels(directory / "joined.csv", Labels(tuple(spans)))
    return path


def run_kinematics_benchmark(baseline: Path, directory: Path) -> None:
    table = write_joined_trials(directory, 48 * 60)
    trials = sorted(SUTURING.glob("kinematics/*/*00[23].txt"))
    taught = directory / "taught"
    commands: dict[str, Command] = {
        "train, 15 trials": lambda m: ("train", *trials, "--inputs", "kinematics", "--out", m),
        "recognize, 48 min": lambda m: ("recognize", m, table),
        "teach, 48 min": lambda m: ("teach", m, table, "--out", f"{taught}{m.name}", "--force"),
    }
    compare_releases(baseline, directory, commands, run_count=2)


def write_operation_video(path: Path, _frames: Iterable[Frame]) -> None:
    """Write 30 s of H.264 that fade from each of an operation's frames to the next."""
    files = sorted(common.get_data_path("cholec80", "1").iterdir())[100:131]
    images = [cv2.resize(cv2.imread(str(file)), OPERATION_SIZE) for file in files]
    with av.open(str(path), "w") as container:
        options = {"preset": "veryfast", "b": "2M", "bf": "0"}
        stream = container.add_stream("libx264", OPERATION_RATE_HZ, options)
        stream.codec_context.width, stream.codec_context.height = OPERATION_SIZE
        for index in range(30 * OPERATION_RATE_HZ):
            second, weight = divmod(index / OPERATION_RATE_HZ, 1)
            image = cv2.addWeighted(
                images[int(second)], 1 - weight, images[int(second) + 1], weight, 0
            )
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode())


def run_operation_benchmark(baseline: Path, directory: Path) -> None:
    short, long = (
        write_long_recording(directory / str(s), s, (64, 48), write_operation_video)
        for s in (90, 40 * 60)
    )
    for video in (short, long):
        video.with_suffix(".kinematics.csv").unlink()
        write_labels(video.with_suffix(".csv"), Labels((Span(0, 45, "A"), Span(45, 89, "B"))))
    commands: dict[str, Command] = {
        "train, 90 s": lambda model: ("train", short, "--out", model),
        "recognize, 40 min": lambda model: ("recognize", model, long),
    }
    compare_releases(baseline, directory, commands)
    common.print_table(["decoding alone, s"], [(measure_decoding_s(long),)])


def run_training_benchmark(baseline: Path, directory: Path) -> None:
    compare_releases(baseline, directory, {"train": lambda m: ("train", SUTURING, "--out", m)})


if __name__ == "__main__":
    benchmarks = {
        "kinematics": run_kinematics_benchmark,
        "operation": run_operation_benchmark,
        "training": run_training_benchmark,
    }
    for name in sys.argv[2:] or benchmarks:
        with tempfile.TemporaryDirectory() as temporary_directory:
            benchmarks[name](Path(sys.argv[1]), Path(temporary_directory))
