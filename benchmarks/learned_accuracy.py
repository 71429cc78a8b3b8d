"""Accuracy of the default recognizer, by leave-one-surgeon-out cross-validation."""

import argparse
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import common  # isort: skip
import numpy as np
import perturbations
from perturbations import Perturbation, PerturbedSource

from surgical_task_ros import api
from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.samples import get_modality
from surgical_task_ros.core.spans import UNLABELED, Labels
from surgical_task_ros.evaluation.cross_validation import predict_held_out
from surgical_task_ros.evaluation.naming import name_clusters
from surgical_task_ros.evaluation.recognition_scores import RecordingPrediction, score_predictions
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.loading import load_tables
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.io.recording import ReadConfig, Recording
from surgical_task_ros.training.config import TrainingConfig

READ_CONFIG, CONTEXT = ReadConfig(), ExecutionContext()
Tables = Sequence[FeatureTable]
Fold = tuple[Tables, dict[str, Tables]]  # The training tables, and the test tables by name.
PARTS = "suturing robustness needle desk one-trial one-task named named-desk corrected time"
COLUMNS = (
    "accuracy no_answer edit f1_50 calibration_error start_delay_median_s start_delay_p90_s "
    "false_starts_per_min next_task_accuracy next_task_baseline unfamiliar"
)


PERTURBATIONS: dict[str, tuple[str, Perturbation]] = {
    "poses moved 2 cm and 10°": ("PSM1", perturbations.move_rig),
    "poses at 100 Hz with jitter": ("PSM1", perturbations.resample_with_jitter),
    "video darker and shifted": ("video", perturbations.darken_and_shift),
    "video at another size, codec and rate": ("video", perturbations.transcode),
}


def load_perturbed_tables(
    recordings: Sequence[Recording], features: FeatureConfig, perturbation: str
) -> Tables:
    """Return tables of only the perturbed input, so that the other cannot compensate."""
    perturbed = [
        replace(
            recording,
            sources=(PerturbedSource(source, PERTURBATIONS[perturbation][1]),),
            inputs=source.inputs,
        )
        for recording in recordings
        for source in recording.sources
        if PERTURBATIONS[perturbation][0] in source.inputs
    ]
    return load_tables(
        perturbed, replace(features, inputs=perturbed[0].inputs), CONTEXT, require_all_inputs=True
    )


def evaluate_fold(
    features: FeatureConfig, seed: int, fold: Fold
) -> dict[str, list[RecordingPrediction]]:
    model = TrainingConfig().fit(fold[0], features, ExecutionContext(jobs=1, seed=seed))
    return {
        name: [
            predict_held_out(model, table, table.surgeon, hindsight="hindsight" in name)
            for table in tables
        ]
        for name, tables in fold[1].items()
    }


def run_folds(
    features: FeatureConfig,
    seed: int,
    folds: list[Fold],
    evaluate_fold: Callable[..., Any] = evaluate_fold,
) -> None:
    results = common.map_parallel(partial(evaluate_fold, features, seed), folds)
    rows = []
    for name in results[0]:
        predictions = [prediction for result in results for prediction in result[name]]
        if predictions[0].table.labels is None:
            ood_fraction = np.mean(
                [np.mean(p.timeline.statuses == api.Status.UNFAMILIAR) for p in predictions]
            )
            rows.append((name, *[None] * (len(COLUMNS.split()) - 1), 100 * ood_fraction))
            continue
        scores = score_predictions(predictions)
        rows.append((name, *map(scores.get, COLUMNS.split())))
        if len(scores["tasks"]) == 1:
            common.print_table(
                ["task", "F1", "false s/min"],
                [(task, s["f1"], s["false_s_per_min"]) for task, s in scores["tasks"].items()],
            )
    common.print_table([f"seed {seed}", *COLUMNS.split()], rows)


def split_by_surgeon(training: Tables, test_sets: dict[str, Tables]) -> list[Fold]:
    """Return a fold for each surgeon. A table with no surgeon is tested in every fold."""
    return [
        (
            [t for t in training if t.surgeon != surgeon],
            {
                name: [t for t in tables if t.surgeon in (surgeon, "")]
                for name, tables in test_sets.items()
            },
        )
        for surgeon in sorted({table.surgeon for table in training})
    ]


def limit_to_one_manual_trial(
    folds: list[Fold], other_labels: Sequence[Mapping[str, Labels]]
) -> list[Fold]:
    """Keep the manual labels of one trial in each fold: the third of a surgeon, in rotation."""
    new_folds = []
    for index, ((training, test_sets), labels) in enumerate(zip(folds, other_labels, strict=True)):
        third_trials = [table.name for table in training if table.name.endswith("003")]
        manual_name = third_trials[index % len(third_trials)]
        tables = [
            t if t.name == manual_name else replace(t, labels=labels.get(t.name)) for t in training
        ]
        new_folds.append((tables, test_sets))
    return new_folds


def label_by_clusters(recordings: Sequence[Recording], seed: int, fold: Fold) -> dict[str, Labels]:
    """Segment a fold's trials, and name each cluster after the gesture that it overlaps most."""
    ground_truth = {table.name: table.labels for table in fold[0]}
    paths = [recording.path for recording in recordings if recording.name in ground_truth]
    return name_clusters(api.segment(paths, seed=seed, jobs=1).labels, ground_truth)


def fill_gaps(prediction: RecordingPrediction) -> RecordingPrediction:
    """Extend each predicted span through the gap that follows it."""
    gaps_s = {s.start_s: s.end_s for s in prediction.predicted.spans if s.task == UNLABELED}
    spans = (
        replace(s, end_s=gaps_s.get(s.end_s, s.end_s)) for s in prediction.predicted.task_spans
    )
    return replace(prediction, predicted=Labels(tuple(spans)), timeline=None)


def evaluate_desk_fold(
    features: FeatureConfig, seed: int, fold: Fold
) -> dict[str, list[RecordingPrediction]]:
    model, tables = (
        TrainingConfig().fit(fold[0], features, ExecutionContext(jobs=1, seed=seed)),
        fold[1]["all"],
    )
    live, tolerant = (
        [predict_held_out(variant, table, table.surgeon) for table in tables]
        for variant in (model, replace(model, rest_tolerance=1e6))
    )
    return {
        "live": live,
        "live, gaps filled with the previous prediction": list(map(fill_gaps, live)),
        "the same with no stationarity limit": list(map(fill_gaps, tolerant)),
        "with hindsight": [predict_held_out(model, t, t.surgeon, hindsight=True) for t in tables],
    }


def main(part: str, seeds: Sequence[int], only: str | None) -> None:
    if part == "time":
        with tempfile.TemporaryDirectory() as temporary_directory:
            cost = common.measure_command(
                "train",
                common.get_data_path("jigsaws", "Suturing"),
                "--out",
                f"{temporary_directory}/m",
            )
        return common.print_table(["training from the files, s", "MB"], [cost])
    if part == "desk":
        tables, features = TrainingConfig().load_tables(
            open_recordings(common.get_data_path("desk"), READ_CONFIG), CONTEXT
        )
        for seed in seeds:
            run_folds(features, seed, split_by_surgeon(tables, {"all": tables}), evaluate_desk_fold)
        return None
    directories = {"needle": "jigsaws/Needle_Passing", "named-desk": "desk"}
    recordings = open_recordings(
        common.get_data_path(directories.get(part, "jigsaws/Suturing")), READ_CONFIG
    )
    tables, features = TrainingConfig().load_tables(recordings, CONTEXT)
    test_sets = {
        "both": tables,
        "both, with hindsight": tables,
        "kinematics": [
            table.select_inputs(features.inputs[1:]) for table in tables if "PSM1" in table.inputs
        ],
        "video": [table.select_inputs(["video"]) for table in tables],
    }
    if part not in ("suturing", "robustness"):
        test_sets = {
            name: test_sets[name] for name in ("both", "both, with hindsight", "kinematics")
        }
    if part == "robustness":
        test_sets |= {
            perturbation: load_perturbed_tables(recordings, features, perturbation)
            for perturbation in PERTURBATIONS
        }
        for name, directory, inputs in (
            ("Cholec80's video", "cholec80/1", ("video",)),
            ("the dVRK bag", "bags/dvrk", ("PSM2",)),
        ):
            ood_recordings = open_recordings(
                common.get_data_path(directory), replace(READ_CONFIG, skip_labels=True)
            )
            overrides = {"rate_hz": 0.25, "stale_after_s": 10.0} if "video" in inputs else {}
            test_sets[name] = load_tables(
                ood_recordings,
                replace(features, inputs=inputs, **overrides),
                CONTEXT,
                require_all_inputs=True,
            )
    if part == "one-task":
        tables = [
            replace(t, labels=Labels(tuple(s for s in t.labels.spans if s.task in ("G3", "?"))))
            for t in tables
        ]
        test_sets = {"G3 alone": tables}
    if only:
        features = replace(
            features, inputs=tuple(n for n in features.inputs if get_modality(n) == only)
        )
        tables = [
            t.select_inputs(features.inputs) for t in tables if t.inputs & set(features.inputs)
        ]
        test_sets = {f"a model of {only}": tables}
    for seed in seeds:
        folds = split_by_surgeon(tables, test_sets)
        if part == "one-trial":
            folds = limit_to_one_manual_trial(folds, [{}] * len(folds))
        elif part in ("named", "named-desk", "corrected"):
            cluster_labels = common.map_parallel(
                partial(label_by_clusters, recordings, seed), folds
            )
            cluster_folds = [
                ([replace(t, labels=labels[t.name]) for t in training], fold_tests)
                for (training, fold_tests), labels in zip(folds, cluster_labels, strict=True)
            ]
            folds = (
                limit_to_one_manual_trial(folds, cluster_labels)
                if part == "corrected"
                else cluster_folds
            )
        run_folds(features, seed, folds)
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS.split())
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--only", choices=["kinematics", "video"], help="train on this input alone")
    main(**vars(parser.parse_args()))
