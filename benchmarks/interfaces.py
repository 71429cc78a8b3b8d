"""Speed of each command, the Python API and the review page, on held-out synthetic video.

Usage: interfaces.py [commands] [lengths] [folder] [page]
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count, product, takewhile
from pathlib import Path
from urllib.request import urlopen

import common  # isort: skip
import av
import cv2
import numpy as np

from surgical_task_ros import api
from surgical_task_ros.core.samples import NS_PER_S, Frame, Sample
from surgical_task_ros.core.spans import Labels
from surgical_task_ros.io.annotations.table import write_labels
from surgical_task_ros.io.kinematics.table import write_kinematics
from surgical_task_ros.io.video.options import DECODER_THREADS
from surgical_task_ros.io.video.writer import write_video
from surgical_task_ros.simulation.operation import INPUTS, Operation

_LOOP_S = 30
_FULL_HD = (1920, 1080)


def write_camera_video(path: Path, frames: Iterable[Frame]) -> None:
    """Write noisy H.264 High profile at 10 Mbit/s, which decodes slower than `write_video`'s."""
    noise = np.random.default_rng(0).integers(
        10, size=(2 * _FULL_HD[1], _FULL_HD[0], 3), dtype=np.uint8
    )
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "superfast", "b": "10M", "bf": "0"})
        stream.codec_context.width, stream.codec_context.height = _FULL_HD
        for index, frame in enumerate(frames):
            image = cv2.add(frame.pixels(), noise[101 * index % _FULL_HD[1] :][: _FULL_HD[1]])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode())


def write_long_recording(
    directory: Path,
    duration_s: int,
    size: tuple[int, int],
    write: Callable[[Path, Iterable[Frame]], None] = write_video,
) -> Path:
    """Write 30 s of one operation in a loop, and return the video. Packets are not re-encoded."""
    directory.mkdir(parents=True)
    operation, video = Operation(5), directory / "long.mp4"
    loop_samples = list(
        takewhile(
            lambda s: s.stamp_ns < min(duration_s, _LOOP_S) * NS_PER_S, operation.iter_samples()
        )
    )
    write(
        loop_video := directory / ".once.mp4",
        (
            Frame.of(s.stamp_ns, cv2.resize(s.pixels(), size))
            for s in loop_samples
            if isinstance(s, Frame)
        ),
    )
    starts_s = range(0, duration_s, _LOOP_S)
    with av.open(str(video), "w") as container:
        for start_s in starts_s:
            with av.open(str(loop_video)) as source:
                stream = (
                    container.streams[0]
                    if start_s
                    else container.add_stream_from_template(source.streams[0])
                )
                for packet in (demuxed for demuxed in source.demux() if demuxed.size):
                    packet.pts = packet.dts = packet.pts + int(start_s / packet.time_base)
                    packet.stream = stream
                    container.mux(packet)

    def iter_kinematics() -> Iterator[Sample]:
        for start_s in starts_s:
            yield from (
                replace(s, stamp_ns=s.stamp_ns + start_s * NS_PER_S)
                for s in loop_samples
                if not isinstance(s, Frame)
            )

    write_kinematics(video.with_suffix(".kinematics.csv"), INPUTS[1:], iter_kinematics())
    end_s = min(duration_s, _LOOP_S)
    loop_labels = Labels(
        tuple(
            replace(s, end_s=min(s.end_s, end_s))
            for s in operation.labels.spans
            if s.start_s < end_s
        )
    )
    write_labels(
        video.with_suffix(".csv"),
        Labels(tuple(s for start_s in starts_s for s in loop_labels.shift(start_s).spans)),
    )
    return video


def measure_decoding_s(video: Path, *, to_pixels: bool = False) -> float:
    """Return the time to decode every frame on all cores; with `to_pixels`, to BGR by OpenCV."""
    start_s = time.perf_counter()
    if to_pixels:
        capture = cv2.VideoCapture(str(video))
        next(n for n in count() if not capture.read()[0])
    else:
        with av.open(str(video)) as container:
            decoder = container.streams.video[0].codec_context
            decoder.thread_type, decoder.thread_count = "AUTO", DECODER_THREADS
            sum(1 for _ in container.decode(video=0))
    return time.perf_counter() - start_s


def measure_review_startup_s(video: Path, output_directory: Path) -> float:
    start_s = time.perf_counter()
    with subprocess.Popen(
        [common.COMMAND, "review", video, "--out", output_directory], stdout=subprocess.PIPE
    ) as server:
        urlopen(server.stdout.readline().split()[1].decode()).close()
        duration_s = time.perf_counter() - start_s
        server.terminate()
    return duration_s


def run_commands_benchmark(work_directory: Path) -> None:
    columns = {}
    for name, duration_s in (("10 s of 1080p", 10), ("2 min of 1080p", 120)):
        video = write_long_recording(work_directory / name, duration_s, _FULL_HD)
        model, output_directory = work_directory / "model", work_directory / f"{name} results"
        commands = {
            "inspect": ("inspect", video),
            "train": ("train", video, "--out", model, "--force"),
            "train --method quellec": (
                "train",
                video,
                "--out",
                output_directory / "quellec",
                "--method",
                "quellec",
            ),
            "recognize": ("recognize", model, video, "--out", output_directory / "labels.csv"),
            "recognize --hindsight": ("recognize", model, video, "--hindsight"),
            "recognize --video": (
                "recognize",
                model,
                video,
                "--video",
                output_directory / "overlay.mp4",
            ),
            "teach": ("teach", model, video, "--out", output_directory / "taught"),
            "segment": ("segment", video, "--out", output_directory / "segments"),
            "segment --no-page": (
                "segment",
                video,
                "--out",
                output_directory / "bare",
                "--no-page",
            ),
            "export --format elan": (
                "export",
                video,
                "--format",
                "elan",
                "--out",
                output_directory / "elan",
            ),
            "export --format lerobot": (
                "export",
                video,
                "--format",
                "lerobot",
                "--out",
                output_directory / "set",
            ),
            "evaluate --predicted": (
                "evaluate",
                video,
                "--predicted",
                output_directory / "segments",
            ),
            "report": ("report", video, "--out", output_directory / "report"),
            "convert": ("convert", video, "--out", output_directory / "bag"),
        }
        column = {
            "decoding alone": measure_decoding_s(video),
            "decoding to pixels": measure_decoding_s(video, to_pixels=True),
        }
        column |= {
            command: common.measure_command(*arguments)[0]
            for command, arguments in commands.items()
        }
        columns[name] = column | {
            "api.recognize": common.measure_duration_s(
                lambda m=model, v=video: api.recognize(m, v)
            ),
            "review, until it serves": measure_review_startup_s(video, output_directory / "review"),
        }
        shutil.rmtree(output_directory)
    common.print_table(
        ["seconds", *columns],
        [(row, *(column[row] for column in columns.values())) for row in columns[name]],
    )
    common.print_table(
        ["--help, s"], [(min(common.measure_command("--help")[0] for _ in range(3)),)]
    )


def run_lengths_benchmark(work_directory: Path) -> None:
    api.train(
        write_long_recording(work_directory / "training", _LOOP_S, (640, 480)),
        work_directory / "model",
    )
    rows = []
    for name, minutes, size, write in (
        ("1080p as a camera writes it", 2, _FULL_HD, write_camera_video),
        ("1080p", 6, _FULL_HD, write_video),
        ("1080p", 60, _FULL_HD, write_video),
        ("640×480", 6, (640, 480), write_video),
    ):
        video = write_long_recording(work_directory / "long", 60 * minutes, size, write)
        (duration_s, peak_mb), decoding_s = (
            common.measure_command("recognize", work_directory / "model", video),
            measure_decoding_s(video),
        )
        pixels_s = measure_decoding_s(video, to_pixels=True) if minutes < 60 else None
        rows.append(
            (name, minutes, duration_s, peak_mb, decoding_s, duration_s / decoding_s, pixels_s)
        )
        shutil.rmtree(video.parent)
    common.print_table(
        ["video", "min", "recognize, s", "MB", "decoding, s", "ratio", "to pixels, s"], rows
    )


def run_directory_benchmark(work_directory: Path) -> None:
    api.train(
        write_long_recording(work_directory / "training", _LOOP_S, (640, 480)),
        work_directory / "model",
    )
    first_video = write_long_recording(work_directory / "recordings", 120, (640, 480))
    for index, suffix in product(range(9), (".mp4", ".kinematics.csv")):
        shutil.copy(first_video.with_suffix(suffix), first_video.with_name(f"copy{index}{suffix}"))
    duration_s, _ = common.measure_command(
        "recognize", work_directory / "model", first_video.parent, "--out", work_directory / "out"
    )
    decoding_s = sum(map(measure_decoding_s, first_video.parent.glob("[!.]*.mp4")))
    common.print_table(
        ["ten videos: recognize, s", "decoding, s", "ratio"],
        [(duration_s, decoding_s, duration_s / decoding_s)],
    )


def run_page_benchmark(work_directory: Path) -> None:
    from support.browser import launch_chromium, open_profile, open_tab, wait_for_expression

    long_video = write_long_recording(work_directory / "two hours", 7200, (160, 120))
    first_video = write_long_recording(work_directory / "hundred", 30, (160, 120))
    for index in range(99):
        for suffix in (".mp4", ".csv", ".kinematics.csv"):
            shutil.copy(
                first_video.with_suffix(suffix), first_video.with_name(f"copy{index}{suffix}")
            )
    scrub_script = """async () => {
        const times = [];
        for (let n = 0; n < 120; n++) {
            times.push(await new Promise(requestAnimationFrame));
            player.seek(player.recording.duration * n / 120);
        }
        return times;
    }"""
    rows = []
    for data in (long_video.parent, first_video.parent):
        page_path = api.report(data, work_directory / "page", force=True)
        with launch_chromium() as browser, open_profile(browser) as context:
            wait_for_expression(
                tab := open_tab(context, page_path),
                "curves.get(player.index) && video.readyState > 1",
            )
            open_s = tab.evaluate("performance.now()") / 1e3
            rows.append(
                (data.name, open_s, *np.percentile(np.diff(tab.evaluate(scrub_script)), [50, 95]))
            )
    common.print_table(
        ["review page", "opens in, s", "frame while scrubbing, median ms", "95th"], rows
    )


if __name__ == "__main__":
    benchmarks = {
        "commands": run_commands_benchmark,
        "lengths": run_lengths_benchmark,
        "folder": run_directory_benchmark,
        "page": run_page_benchmark,
    }
    for name, benchmark in benchmarks.items():
        if name in (sys.argv[1:] or [name]):
            with tempfile.TemporaryDirectory() as temporary_directory:
                benchmark(Path(temporary_directory))
