"""Speed of Quellec's method against the baseline, on one core: a frame, a query, and training."""

import tempfile
import time
from itertools import islice
from pathlib import Path

import common  # isort: skip
import cv2
import numpy as np
from quellec_baseline import BaselineRecognizer

from surgical_task_ros import api
from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.samples import Array, Frame
from surgical_task_ros.features.config import WAVELET_MOTION, FeatureConfig
from surgical_task_ros.features.loading import load_tables
from surgical_task_ros.io.opening import open_recordings, open_single_recording
from surgical_task_ros.io.recording import ReadConfig
from surgical_task_ros.models.knn import NeighborIndex

SUTURING = common.get_data_path("jigsaws", "Suturing")


def run_frames_benchmark(model: Path) -> None:
    frames = open_single_recording(
        common.find_trials("Needle_Passing", ["D001"]), ReadConfig()
    ).iter_samples(["video"])
    frames = [
        Frame.of(f.stamp_ns, cv2.resize(f.pixels(), (720, 576))) for f in islice(frames, 300, 900)
    ]
    recognizer, baseline = (
        api.Recognizer(api.load_model(model, {"unfamiliar_tolerance": 1e6})),
        BaselineRecognizer(api.load_model(model)),
    )
    recognizer.warm_up()
    synchronizer = recognizer.model.features.create_synchronizer(0)
    # A tick takes every third frame, and the one before it.
    tick_count, durations_ms = (
        len(frames) / 3,
        [],
    )
    for push in (recognizer.push, lambda frame: list(map(baseline, synchronizer.push(frame)))):
        durations_ms.append(
            1e3 * common.measure_duration_s(lambda push=push: list(map(push, frames))) / tick_count
        )
    common.print_table(
        ["720×576 to 10 probabilities, ms", "baseline, ms", "times faster"],
        [(*durations_ms, durations_ms[1] / durations_ms[0])],
    )


def run_queries_benchmark(model: Path) -> None:
    """Search every frame of seven surgeons in task G3's space, with the eighth's as queries."""
    loaded_model = api.load_model(model)
    read_config, context = ReadConfig(inputs=("video",)), ExecutionContext()
    features = FeatureConfig(("video",), WAVELET_MOTION, rate_hz=30.0)
    vectors: dict[bool, list[Array]] = {True: [], False: []}
    for table in load_tables(
        open_recordings(SUTURING, read_config), features, context, require_all_inputs=True
    ):
        stream = loaded_model.encoder.create_stream()
        vectors[table.surgeon == "B"] += [
            stream.update(batch)["g3"][0].vectors for batch in table.iter_batches()
        ]
    queries, archive = np.concatenate(vectors[True])[::40], np.concatenate(vectors[False])
    # For lack of more real data, the large archive adds nine copies with neighbor-scale noise.
    step = np.median(np.abs(archive[30:] - archive[:-30]), axis=0)
    noise = np.random.default_rng(0).standard_normal((9, *archive.shape), np.float32) * step
    rows = []
    for entries in (archive, np.concatenate([archive, *(archive + noise)])):
        index, squared_norms = NeighborIndex(entries), (entries**2).sum(1)
        start_s = time.perf_counter()
        expected = [
            np.argpartition(squared_norms - 2 * (entries @ query), 5)[:5] for query in queries
        ]
        middle_s = time.perf_counter()
        neighbors = [index.search(query[None], 5)[0] for query in queries]
        index_us, brute_us = (
            1e6 * np.array([time.perf_counter() - middle_s, middle_s - start_s]) / len(queries)
        )
        recall = np.mean(
            [len(set(a) & set(b)) / 5 for a, b in zip(expected, neighbors, strict=True)]
        )
        rows.append((*entries.shape, index_us, brute_us, brute_us / index_us, recall))
    common.print_table(
        ["entries", "size", "query, µs", "brute force, µs", "times faster", "recall"], rows
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_directory = Path(temporary_directory, "model")
        training_s, _ = common.measure_command(
            "train", SUTURING, "--method", "quellec", "--inputs", "video", "--out", model_directory
        )
        common.print_table(["training 10 gestures from the video files, s"], [(training_s,)])
        run_frames_benchmark(model_directory)
        run_queries_benchmark(model_directory)
