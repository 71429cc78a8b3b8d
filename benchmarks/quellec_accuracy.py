"""Cross-validated accuracy of Quellec's method, and ablations of its departures from the paper."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import common  # isort: skip
import numpy as np
from quellec_baseline import BaselineExtractor

from surgical_task_ros import api
from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.spans import Labels
from surgical_task_ros.evaluation.cross_validation import predict_held_out
from surgical_task_ros.evaluation.recognition_scores import (
    RecordingPrediction,
    Scores,
    score_predictions,
)
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.loading import load_tables
from surgical_task_ros.features.table import FeatureTable, extract_table
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.io.recording import ReadConfig, Recording
from surgical_task_ros.models.quellec import method, trainer
from surgical_task_ros.models.quellec.config import QuellecConfig
from surgical_task_ros.training.config import TrainingConfig

Tables = Sequence[FeatureTable]
TRAINING_CONFIG, CLIP_TICKS = TrainingConfig("quellec"), 100
HEADER = ["mean Az", "clip accuracy", "accuracy", "edit"]


def format_row(scores: Scores) -> list[float]:
    """Return the values of `HEADER`. The mean Az excludes G9 and G10, which few surgeons use."""
    areas = [
        task_scores["az"]
        for task, task_scores in scores["tasks"].items()
        if task not in ("G9", "G10")
    ]
    return [np.mean(areas), scores["clip_accuracy"], scores["accuracy"], scores["edit"]]


def extract_baseline_table(features: FeatureConfig, recording: Recording) -> FeatureTable:
    table = extract_table(recording, features, BaselineExtractor())
    return replace(table, surgeon=recording.surgeon, labels=recording.read_labels(table.duration_s))


def split_into_clips(tables: Tables) -> list[FeatureTable]:
    """Return clips of 10 s, with clip labels only."""
    clips = []
    for table in tables:
        for start in range(0, len(table) - CLIP_TICKS, CLIP_TICKS):
            ticks, tasks = slice(start, start + CLIP_TICKS), np.array(sorted(table.labels.tasks))
            clip_tasks = tasks[
                table.labels.get_active_mask(table.times_s[ticks], tasks.tolist()).any(0)
            ]
            clips.append(
                replace(
                    table,
                    name=f"{table.name} {start}",
                    zero_ns=int(table.stamps_ns[start]),
                    stamps_ns=table.stamps_ns[ticks],
                    blocks={name: values[ticks] for name, values in table.blocks.items()},
                    labels=Labels(clip_tasks=tuple(clip_tasks.tolist())),
                )
            )
    return clips


def evaluate_fold(
    tables: Tables, features: FeatureConfig, overrides: dict[str, object], surgeon: str
) -> list[RecordingPrediction]:
    """Use one fixed temporal setup, since the search's variance would exceed the measured effects."""
    overrides, training = dict(overrides), [table for table in tables if table.surgeon != surgeon]
    config = TRAINING_CONFIG
    if weak_labels := overrides.pop("weak_labels", None):
        config, training = (
            replace(TRAINING_CONFIG, weak_labels=weak_labels),
            split_into_clips(training),
        )
    trainer.evolve_setup = lambda *_: ((0, 5), (0, 20), (10, 20))
    method.METHOD = method.QuellecMethod(QuellecConfig(**overrides))
    model = config.fit(training, features, ExecutionContext(jobs=1))
    return [predict_held_out(model, table, surgeon) for table in tables if table.surgeon == surgeon]


def run_ablations(task: str, inputs: str) -> None:
    read_config, context = ReadConfig(inputs=(inputs,)), ExecutionContext()
    names = (f"{surgeon}00{n}" for surgeon in "BCDEFGHI" for n in (3, 4))
    recordings = open_recordings(common.find_trials(task, names), read_config)
    tables, features = TRAINING_CONFIG.load_tables(recordings, context)
    variants = {
        "the defaults": (tables, {}),
        "least squares alone": (tables, {"base_weight": 0.0}),
        "every tick in the archives": (tables, {"entry_spacing_s": 0.1}),
        "clips, with tasks located": (tables, {"weak_labels": "locate"}),
        "clips, taken whole": (tables, {"weak_labels": "whole-clip"}),
    }
    if inputs == "video":
        low_rate = replace(features, rate_hz=1.0)
        for name, variant in {
            "motion from tick to tick": replace(features, consecutive_frames=False),
            "at 1 Hz": low_rate,
            "at 1 Hz, from tick to tick": replace(low_rate, consecutive_frames=False),
        }.items():
            variants[name] = load_tables(recordings, variant, context, require_all_inputs=True), {}
        baseline_tables = common.map_parallel(partial(extract_baseline_table, features), recordings)
        variants["the baseline's features"] = baseline_tables, {}
    rows = []
    for name, (variant_tables, overrides) in variants.items():
        evaluate = partial(
            evaluate_fold,
            variant_tables,
            replace(features, rate_hz=1 / variant_tables[0].period_s),
            overrides,
        )
        folds = common.map_parallel(evaluate, sorted({table.surgeon for table in variant_tables}))
        rows.append(
            (
                name,
                *format_row(
                    score_predictions([prediction for result in folds for prediction in result])
                ),
            )
        )
    common.print_table([f"{task}, {inputs}", *HEADER], rows)


def main(part: str, inputs: str, task: str) -> None:
    if part == "departures":
        return run_ablations(task, inputs)
    directory = (
        common.get_data_path("cholec80")
        if part == "phases"
        else common.get_data_path("jigsaws", task)
    )
    return common.print_table(
        HEADER, [format_row(api.evaluate(directory, method="quellec", inputs=inputs))]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["gestures", "phases", "departures"])
    parser.add_argument("--inputs", choices=["video", "kinematics"], default="video")
    parser.add_argument("--task", choices=["Suturing", "Needle_Passing"], default="Suturing")
    main(**vars(parser.parse_args()))
