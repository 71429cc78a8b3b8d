"""Causal accuracy of teaching and of point labels, from kinematics, on a held-out surgeon."""

import argparse
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import common  # isort: skip
import numpy as np

from surgical_task_ros import api
from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.results import Status
from surgical_task_ros.core.spans import UNLABELED, Labels, Point, Span, find_unlabeled_spans
from surgical_task_ros.evaluation.cross_validation import predict_held_out
from surgical_task_ros.evaluation.recognition_scores import score_predictions
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.io.messages import PROBABILITIES
from surgical_task_ros.io.opening import open_recordings, open_single_recording
from surgical_task_ros.io.recording import ReadConfig
from surgical_task_ros.models.model import Model
from surgical_task_ros.training.config import TrainingConfig
from surgical_task_ros.training.teaching import add_examples

READ_CONFIG, CONTEXT = ReadConfig(inputs=("kinematics",)), ExecutionContext()
GESTURES = ("G2", "G4", "G6", "G8")
DATA_SETS = {
    "suturing": ("jigsaws/Suturing", GESTURES),
    "needle": ("jigsaws/Needle_Passing", GESTURES),
    "desk": ("desk", ("Align and place", "Approach pole", "Get together")),
}
EXAMPLE_COUNTS, DRAW_COUNT = (1, 3, 10), 3
Tables = Sequence[FeatureTable]


def split_by_surgeon(tables: Tables, surgeon: str) -> tuple[Tables, Tables]:
    return [t for t in tables if t.surgeon != surgeon], [t for t in tables if t.surgeon == surgeon]


def fit_model(tables: Tables, features: FeatureConfig, seed: int) -> Model:
    return TrainingConfig().fit(tables, features, ExecutionContext(jobs=1, seed=seed))


def compute_accuracy(model: Model, tables: Tables) -> float:
    return score_predictions([predict_held_out(model, table, "") for table in tables])["accuracy"]


def count_ticks(model: Model, tables: Tables, task: str) -> np.ndarray:
    """Return the correct, predicted and true ticks of `task`, and the correct and true of the rest."""
    total = np.zeros(5)
    for table in tables:
        tasks = sorted({*model.task_names, *table.labels.tasks, task})
        times_s = table.times_s[table.labels.get_labeled_mask(table.times_s) & table.has_input]
        predicted = predict_held_out(model, table, "").predicted.get_current_indices(times_s, tasks)
        expected = table.labels.get_current_indices(times_s, tasks)
        is_correct, is_task = predicted == expected, expected == tasks.index(task)
        total += np.sum(
            [
                is_correct & is_task,
                predicted == tasks.index(task),
                is_task,
                is_correct & ~is_task,
                ~is_task,
            ],
            axis=1,
        )
    return total


def evaluate_new_task_fold(
    tables: Tables, features: FeatureConfig, job: tuple[str, str, int]
) -> np.ndarray:
    """Train with the task unlabeled, and teach it from spans of the training surgeons."""
    task, surgeon, seed = job
    training, test_tables = split_by_surgeon(tables, surgeon)

    def remove_task_labels(table: FeatureTable) -> FeatureTable:
        spans = (replace(s, task=UNLABELED) if s.task == task else s for s in table.labels.spans)
        return replace(table, labels=Labels(tuple(spans)))

    def build_example(table: FeatureTable, spans: Sequence[Span]) -> FeatureTable:
        return replace(
            table, labels=Labels((*spans, *find_unlabeled_spans(spans, table.duration_s)))
        )

    model, rng = (
        fit_model(list(map(remove_task_labels, training)), features, seed),
        np.random.default_rng(seed),
    )
    spans = [(n, s) for n, t in enumerate(training) for s in t.labels.spans if s.task == task]
    rows = [count_ticks(model, test_tables, task)]
    for example_count in EXAMPLE_COUNTS:
        rows.append(np.zeros(5))
        for _ in range(DRAW_COUNT):
            drawn = [spans[n] for n in rng.choice(len(spans), example_count, replace=False)]
            examples = [
                build_example(training[n], [s for m, s in drawn if m == n]) for n in dict(drawn)
            ]
            rows[-1] += count_ticks(add_examples(model, examples), test_tables, task)
    return np.array(rows)


def run_new_task_benchmark(
    tables: Tables,
    features: FeatureConfig,
    tasks: Sequence[str],
    folds: Sequence[tuple[str, int]],
) -> None:
    jobs = [(task, surgeon, seed) for task in tasks for surgeon, seed in folds]
    results = np.array(common.map_parallel(partial(evaluate_new_task_fold, tables, features), jobs))
    by_task = results.reshape(len(tasks), len(folds), *results.shape[1:]).sum(1)
    correct, reported, expected, other_correct, other_ticks = by_task.transpose(2, 1, 0)
    f1, other_accuracies = (
        2 * correct / (reported + expected),
        100 * other_correct.sum(1) / other_ticks.sum(1),
    )
    rows = [
        (n, *task_f1, task_f1.mean(), other_accuracy)
        for n, task_f1, other_accuracy in zip(
            (0, *EXAMPLE_COUNTS), f1, other_accuracies, strict=True
        )
    ]
    common.print_table(["examples", *tasks, "mean F1", "accuracy on the other tasks"], rows)


def evaluate_surgeon_fold(
    tables: Tables, features: FeatureConfig, job: tuple[str, int]
) -> list[float]:
    """Return the accuracy before teaching; then on the surgeon's other trials, and the taught one."""
    training, test_tables = split_by_surgeon(tables, job[0])
    model, other_accuracies, taught_accuracies = fit_model(training, features, job[1]), [], []
    for example in test_tables:
        taught_model = add_examples(model, [example])
        other_accuracies.append(
            compute_accuracy(taught_model, [table for table in test_tables if table is not example])
        )
        taught_accuracies.append(compute_accuracy(taught_model, [example]))
    return [
        compute_accuracy(model, test_tables),
        np.mean(other_accuracies),
        np.mean(taught_accuracies),
    ]


def evaluate_points_fold(
    tables: Tables, features: FeatureConfig, job: tuple[str, int]
) -> list[float]:
    """Return the accuracy of training on whole spans, and on one random point in each."""
    (training, test_tables), rng = split_by_surgeon(tables, job[0]), np.random.default_rng(job[1])

    def convert_to_points(table: FeatureTable) -> FeatureTable:
        points = (Point(rng.uniform(s.start_s, s.end_s), s.task) for s in table.labels.task_spans)
        return replace(table, labels=Labels(points=tuple(sorted(points))))

    return [
        compute_accuracy(fit_model(variant, features, job[1]), test_tables)
        for variant in (training, list(map(convert_to_points, training)))
    ]


def run_latency_benchmark() -> None:
    """Time teaching a Suturing model of both inputs. A few trials already fill its archives."""
    from support.rig import RosTestbed, wait_until

    (trial,) = common.find_trials("Suturing", ["F002"])
    with tempfile.TemporaryDirectory() as temporary_directory:
        model, output_directory = (
            Path(temporary_directory, "model"),
            Path(temporary_directory, "out"),
        )
        api.train(
            common.find_trials("Suturing", (f"{s}00{n}" for s in "BCDE" for n in (2, 3))), model
        )
        command_s, _ = common.measure_command("teach", model, trial, "--out", output_directory)
        api.teach(model, trial)  # Fills the feature cache.
        cached_s = common.measure_duration_s(
            lambda: api.teach(model, trial, output_directory, force=True)
        )
        with RosTestbed() as testbed:
            results, service_s = testbed.subscribe("task_probabilities", PROBABILITIES), []
            testbed.start(
                "task_recognizer", model=model, teach_out=Path(temporary_directory, "live")
            )
            wait_until(lambda: results)
            testbed.play(open_single_recording(trial, ReadConfig()).iter_samples())
            time.sleep(60)
            first_index = len(results)
            call = partial(
                testbed.call, "surgical_task_ros/srv/Teach", "teach", task="New", start_s_ago=3.0
            )
            for _ in range(5):
                service_s.append(common.measure_duration_s(call))
                time.sleep(1)
            stamps_s = {
                m.header.stamp.sec + m.header.stamp.nanosec / 1e9
                for _, m in islice(results, first_index, None)
                if m.status != Status.STALE
            }
    max_gap_s = float(np.diff(sorted(stamps_s)).max())
    common.print_table(
        [
            "the command, s",
            "beyond reading, s",
            "the service, median s",
            "longest gap in its ticks, s",
        ],
        [(command_s, cached_s, float(np.median(service_s)), max_gap_s)],
    )


def main(part: str, data_set: str, surgeons: Sequence[str], seeds: Sequence[int]) -> None:
    if part == "time":
        return run_latency_benchmark()
    directory, tasks = DATA_SETS[data_set]
    tables, features = TrainingConfig().load_tables(
        open_recordings(common.get_data_path(directory), READ_CONFIG), CONTEXT
    )
    surgeons = surgeons or sorted({table.surgeon for table in tables})
    folds = [(surgeon, seeds[index % len(seeds)]) for index, surgeon in enumerate(surgeons)]
    if part == "new-task":
        return run_new_task_benchmark(tables, features, tasks, folds)
    evaluate_fold, columns = {
        "surgeon": (
            evaluate_surgeon_fold,
            ["before", "other trials, after", "the taught trial, after"],
        ),
        "presses": (evaluate_points_fold, ["whole spans", "one point each"]),
    }[part]
    results = common.map_parallel(partial(evaluate_fold, tables, features), folds)
    rows = [(surgeon, *map(float, row)) for surgeon, row in zip(surgeons, results, strict=True)]
    return common.print_table(
        ["surgeon", *columns], [*rows, ("mean", *np.mean(results, axis=0).tolist())]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["new-task", "surgeon", "presses", "time"])
    parser.add_argument("data_set", nargs="?", choices=DATA_SETS, default="suturing")
    parser.add_argument("--surgeons", nargs="+", default=[], help="hold out only these surgeons")
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[0, 1, 2], help="assigned to the folds in rotation"
    )
    main(**vars(parser.parse_args()))
