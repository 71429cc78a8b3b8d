"""The phase model on seven gallbladder operations, and on synthetic ones.

Usage: [BACKBONE=NAME] operations.py [accuracy|robustness|curve|scale|speed]
"""

import csv
import os
import resource
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import common  # isort: skip
import numpy as np
import perturbations
from support.operations import FEATURES, make_operation

from surgical_task_ros import api
from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.results import Result
from surgical_task_ros.core.samples import to_ns
from surgical_task_ros.evaluation.cross_validation import predict_held_out
from surgical_task_ros.evaluation.recognition_scores import score_predictions
from surgical_task_ros.features.backbone.sources import split_reduction
from surgical_task_ros.features.config import DEFAULT_BACKBONE, FeatureConfig
from surgical_task_ros.features.loading import load_tables
from surgical_task_ros.features.table import FeatureTable, extract_table
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.io.recording import ReadConfig, Recording
from surgical_task_ros.models.base import VideoFeatureConfig
from surgical_task_ros.models.model import Model
from surgical_task_ros.storage.cache import get_cache_directory
from surgical_task_ros.training.config import TrainingConfig

CONTEXT, BACKBONE = ExecutionContext(), os.environ.get("BACKBONE", DEFAULT_BACKBONE)
CONFIG = TrainingConfig(video=VideoFeatureConfig(backbone=BACKBONE))
SCORES = ("accuracy", "precision", "recall", "jaccard", "edit", "calibration_error", "unfamiliar")


def open_operations() -> list[Recording]:
    """Return Cholec80's four operations, then CholecT50's three with their frames 4 s apart."""
    directory = get_cache_directory() / "cholect50"
    for labels in common.get_data_path("cholect50", "annotation").glob("*.csv"):
        name = labels.stem.removeprefix("video_")
        if not (path := directory / "annotation" / labels.name).exists():
            for parent in (path.parent, directory / name):
                parent.mkdir(parents=True, exist_ok=True)
            lines = ["Frame,Phase"]
            for index, (image, phase) in enumerate(list(csv.reader(labels.open()))[1:]):
                lines.append(f"{100 * index}.jpg,{phase}")
                source = common.get_data_path("cholect50", name, image)
                (directory / name / f"{100 * index}.jpg").write_bytes(source.read_bytes())
            path.write_text("\n".join(lines))
    return open_recordings([common.get_data_path("cholec80"), directory], ReadConfig())


def fit_and_score(features: FeatureConfig, job: Sequence[Sequence[FeatureTable]]) -> list[dict]:
    model = TrainingConfig().fit(job[0], features, ExecutionContext(jobs=1))
    return [score_predictions([predict_held_out(model, table, "")]) for table in job[1]]


def run_accuracy_benchmark() -> None:
    tables, features = CONFIG.load_tables(open_operations(), CONTEXT)
    jobs = [([other for other in tables if other is not table], [table]) for table in tables]
    folds = common.map_parallel(partial(fit_and_score, features), jobs)
    values = np.array([[scores[key] for key in SCORES] for (scores,) in folds])
    rows = [(table.name, *row) for table, row in zip(tables, values.tolist(), strict=True)]
    rows += [("Cholec80", *values[:4].mean(0).tolist()), ("all", *values.mean(0).tolist())]
    common.print_table(["left out", *SCORES], rows)


def run_curve_benchmark() -> None:
    """Train on each run of consecutive operations, cyclically, and score all the others."""
    tables, features = CONFIG.load_tables(open_operations(), CONTEXT)
    rotations, rows = [tables[n:] + tables[:n] for n in range(len(tables))], []
    for count in (1, 2, 4):
        jobs = [(rotation[:count], rotation[count:]) for rotation in rotations]
        folds = common.map_parallel(partial(fit_and_score, features), jobs)
        rows.append((count, float(np.mean([s["accuracy"] for fold in folds for s in fold]))))
    common.print_table(["training operations", "accuracy"], rows)


def select_ticks(table: FeatureTable, ticks: slice) -> FeatureTable:
    blocks = {name: values[ticks] for name, values in table.blocks.items()}
    return replace(table, stamps_ns=table.stamps_ns[ticks], blocks=blocks)


def recognize_stream(model: Model, tables: Sequence[FeatureTable]) -> list[list[Result]]:
    """Return the results of each table, with the tables played as one stream."""
    edges = np.cumsum([0, *map(len, tables)])
    blocks: dict[str, np.ndarray] = {}
    for table, (start, stop) in zip(tables, pairwise(edges), strict=True):
        for name, values in table.blocks.items():
            empty = np.full((edges[-1], *values.shape[1:]), np.nan, values.dtype)
            blocks.setdefault(name, empty)[start:stop] = values
    stamps_ns = np.arange(edges[-1]) * to_ns(tables[0].period_s)
    results = list(
        api.Recognizer(model).replay(replace(tables[0], stamps_ns=stamps_ns, blocks=blocks))
    )
    return [results[start:stop] for start, stop in pairwise(edges)]


def compute_accuracy(results: Sequence[Result], table: FeatureTable) -> float:
    tasks = sorted(table.labels.tasks)
    expected = np.array([*tasks, ""])[table.labels.get_current_indices(table.times_s, tasks)]
    return 100 * float(np.mean(expected == [result.current_task for result in results]))


def run_robustness_benchmark() -> None:
    """Train on Cholec80, without the operation that is scored."""
    recordings = open_operations()
    tables, features = CONFIG.load_tables(recordings, CONTEXT)

    def perturb(recording: Recording, perturbation: perturbations.Perturbation) -> Recording:
        source = perturbations.PerturbedSource(recording.sources[0], perturbation)
        return replace(recording, sources=(source,))

    def load(selection: Sequence[Recording]) -> list[FeatureTable]:
        return load_tables(selection, features, CONTEXT, require_all_inputs=True)

    bordered = load([perturb(recordings[index], perturbations.add_border) for index in (0, 3)])
    bordered_by_name = {table.name: table for table in bordered}
    capped = perturb(recordings[3], perturbations.cap_lens)
    idle = select_ticks(extract_table(capped, features), slice(round(1200 * features.rate_hz)))
    paths = [common.get_data_path("cataract"), *common.find_trials("Suturing", ["D003"])]
    foreign = load(
        open_recordings(paths + common.find_trials("Needle_Passing", ["D003"]), ReadConfig())
    )
    training_sets = [[table for table in tables[:4] if table is not other] for other in tables[:5]]
    fit = partial(TrainingConfig().fit, features=features, context=ExecutionContext(jobs=1))
    models, rows = common.map_parallel(fit, training_sets), []
    for index, table in enumerate(tables):
        recognize = partial(recognize_stream, models[min(index, 4)])
        (alone,), half = recognize([table]), select_ticks(table, slice(len(table) // 2, None))
        before, after = recognize([idle, table])
        border = bordered_by_name.get(table.name)
        intrusions = [recognize([select_ticks(table, slice(100)), other])[1] for other in foreign]
        late_ticks = [
            n for run in intrusions for n, r in enumerate(run) if r.status != api.Status.UNFAMILIAR
        ]
        rows.append(
            (
                table.name,
                compute_accuracy(alone, table),
                border and compute_accuracy(recognize([border])[0], table),
                compute_accuracy(alone[-len(half) :], half),
                compute_accuracy(recognize([half])[0], half),
                100 * float(np.mean([bool(result.current_task) for result in before])),
                compute_accuracy(after, table),
                compute_accuracy(
                    recognize([tables[index - 1], select_ticks(idle, slice(45)), table])[2], table
                ),
                100 * float(np.mean([result.status == api.Status.UNFAMILIAR for result in alone])),
                (max(late_ticks, default=-1) + 1) * table.period_s,
            )
        )
    header = [
        "operation",
        "alone",
        "bordered",
        "second half",
        "…joined there",
        "named while idle, %",
    ]
    header += ["after idling", "after another", "UNFAMILIAR, %", "foreign video detected after, s"]
    common.print_table(header, rows)


def run_scale_benchmark() -> None:
    """Train on the features of 40 operations of 40 minutes, at the default backbone's size."""
    tables = [make_operation(seed, 2400, phase_count=7, channel_count=384) for seed in range(41)]
    start_s = time.perf_counter()
    model = TrainingConfig().fit(tables[1:], FEATURES, CONTEXT)
    training_s = time.perf_counter() - start_s
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    preparation_s = common.measure_duration_s(lambda: model.classifier.prepare())
    replay_s = common.measure_duration_s(lambda: predict_held_out(model, tables[0], ""))
    header = ["training, s", "peak MB", "entries", "indexing, s", "ms per tick"]
    entry_count = sum(map(len, model.archives.values()))
    common.print_table(header, [(training_s, peak_mb, entry_count, preparation_s, replay_s / 2.4)])


def measure_pytorch_frame_s() -> float:
    import torch
    import transformers

    torch.set_num_threads(1)
    name, _ = split_reduction(BACKBONE)
    network, times_s = transformers.AutoModel.from_pretrained(name).eval(), []
    with torch.inference_mode():
        for _ in range(60):
            start_s = time.perf_counter()
            network(pixel_values=torch.rand(1, 3, 224, 224))
            times_s.append(time.perf_counter() - start_s)
    return float(np.median(times_s))


def run_speed_benchmark() -> None:
    """Time `recognize` of an operation, against the unreduced backbone alone in PyTorch on one core."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        operation, *training = (common.get_data_path("cholec80", name) for name in "1234")
        api.train(training, model := Path(temporary_directory, "model"), backbone=BACKBONE)
        frame_count = len(list(operation.iterdir()))
        rows = []
        for _ in range(5):  # In turn, since a shared processor's speed drifts.
            recognize_s, peak_mb = common.measure_command("recognize", model, operation)
            baseline_s = frame_count * measure_pytorch_frame_s()
            rows.append((frame_count, recognize_s, peak_mb, baseline_s, baseline_s / recognize_s))
    header = ["frames", "recognize, s", "MB", "the backbone in PyTorch, s", "times as fast"]
    common.print_table(header, rows)


PARTS = {
    "accuracy": run_accuracy_benchmark,
    "robustness": run_robustness_benchmark,
    "curve": run_curve_benchmark,
    "scale": run_scale_benchmark,
    "speed": run_speed_benchmark,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
