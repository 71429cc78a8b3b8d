"""Labeling with the review server's suggestions, from kinematics. The ground truth simulates the user.

An edit gives one span its true name and boundaries, or names one cluster. Confirming a span that
was correct is an edit too. A span that is mostly unlabeled in the ground truth is skipped. Full labeling
takes one edit for each true span.
"""

import argparse
import asyncio
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import common  # isort: skip
import aiohttp
import numpy as np
from teaching import (
    CONTEXT,
    DATA_SETS,
    READ_CONFIG,
    Tables,
    compute_accuracy,
    fit_model,
    split_by_surgeon,
)

from surgical_task_ros import api
from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.spans import MANUAL, Labels, Span, find_unlabeled_spans
from surgical_task_ros.evaluation.cross_validation import predict_held_out
from surgical_task_ros.evaluation.naming import name_clusters
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.models.model import Model
from surgical_task_ros.review.suggestions.authorship import get_manual_spans
from surgical_task_ros.review.suggestions.confidence import Confidences, compute_confidences
from surgical_task_ros.review.suggestions.suggester import Suggester
from surgical_task_ros.segmentation.auto.method import METHOD
from surgical_task_ros.segmentation.base import SegmentationConfig
from surgical_task_ros.segmentation.pipeline import segment_tables
from surgical_task_ros.training.config import TrainingConfig

EDIT_FRACTIONS = (0.1, 0.2)  # Of the edits of full labeling.
EDITS_PER_ROUND = 5
LabelsByName = Mapping[str, Labels]


def compute_overlap_s(a: Span, b: Span) -> float:
    return max(0.0, min(a.end_s, b.end_s) - max(a.start_s, b.start_s))


def get_remaining_spans(labels: Labels, ground_truth: Labels) -> list[Span]:
    return sorted(set(ground_truth.task_spans) - set(get_manual_spans(labels)))


def correct_span(labels: Labels, selected: Span, ground_truth: Labels) -> Labels:
    """Add the true span that overlaps `selected` most, and clip the predicted spans around it."""
    manual_spans = get_manual_spans(labels)
    span = max(get_remaining_spans(labels, ground_truth), key=partial(compute_overlap_s, selected))
    clipped = [
        replace(other, start_s=max(other.start_s, gap.start_s), end_s=min(other.end_s, gap.end_s))
        for other in set(labels.spans) - set(manual_spans)
        for gap in find_unlabeled_spans([span], other.end_s)
        if compute_overlap_s(other, gap)
    ]
    return Labels(tuple(sorted([*manual_spans, span, *clipped])))


def label_by_clusters(
    tables: Tables, features: FeatureConfig, seed: int
) -> tuple[LabelsByName, int]:
    context = ExecutionContext(jobs=1, seed=seed)
    segmenter = METHOD.fit_tables(tables, features, SegmentationConfig(), context)
    result = segment_tables(segmenter, tables, context)[1]
    return name_clusters(result.labels, {t.name: t.labels for t in tables}), len(result.typical)


def simulate_labeling(
    tables: Tables,
    suggester: Suggester,
    cluster_labels: tuple[LabelsByName, int],
    order: str,
    seed: int,
) -> Iterator[tuple[LabelsByName, Mapping[str, Confidences]]]:
    """Yield the labels and their confidences at each of `EDIT_FRACTIONS`."""
    (initial_labels, edit_count), rng = cluster_labels, np.random.default_rng(seed)
    labels, ground_truth = dict(initial_labels), {table.name: table.labels for table in tables}
    confidences = suggester.compute_confidences(labels)
    for fraction in EDIT_FRACTIONS:
        budget = int(fraction * sum(len(truth.task_spans) for truth in ground_truth.values()))
        while edit_count < budget:
            queue = [
                (
                    confidence.compute_uncertainty(span) if order == "queue" else rng.random(),
                    name,
                    span,
                )
                for name, span_confidences in sorted(confidences.items())
                for span, confidence in span_confidences.items()
            ]
            round_limit = min(budget, edit_count + EDITS_PER_ROUND)
            for _, name, span in sorted(queue, reverse=True):
                overlap_s = sum(
                    compute_overlap_s(span, s)
                    for s in get_remaining_spans(labels[name], ground_truth[name])
                )
                if edit_count < round_limit and overlap_s > (span.end_s - span.start_s) / 2:
                    labels[name], edit_count = (
                        correct_span(labels[name], span, ground_truth[name]),
                        edit_count + 1,
                    )
            labels |= suggester.suggest_labels(labels, initial_labels)
            confidences = suggester.compute_confidences(labels)
        yield dict(labels), confidences


def compute_span_accuracy(table: FeatureTable, spans: Sequence[Span]) -> float:
    """Return the accuracy of `spans` in %, over the time that has a ground-truth label."""
    pairs = [
        (compute_overlap_s(a, b), a.task == b.task) for a in spans for b in table.labels.task_spans
    ]
    return (
        100 * sum(s for s, is_correct in pairs if is_correct) / (sum(s for s, _ in pairs) or np.nan)
    )


def compute_confidence_and_accuracy(
    table: FeatureTable, confidences: Confidences
) -> tuple[float, float]:
    """Return the confidence that the list of recordings shows, and the true accuracy, in %."""
    durations_s = [span.end_s - span.start_s for span in confidences]
    mean_confidence = np.average(
        [confidence.score for confidence in confidences.values()], weights=durations_s
    )
    return 100 * float(mean_confidence), compute_span_accuracy(table, list(confidences))


def evaluate_model_suggestions(model: Model, test_tables: Tables) -> list[float]:
    """Return the accuracy on a new operator's trials: in hindsight, and after one is corrected."""
    initial_labels = {
        table.name: predict_held_out(model, table, "", hindsight=True).predicted
        for table in test_tables
    }
    suggester, scores = Suggester(test_tables, model.features.inputs, model), []
    for corrected_table in test_tables:
        suggestions = suggester.suggest_labels(
            initial_labels | {corrected_table.name: corrected_table.labels}, initial_labels
        )
        for table in (other for other in test_tables if other is not corrected_table):
            scores.append(
                [
                    compute_span_accuracy(table, labels[table.name].spans)
                    for labels in (initial_labels, suggestions)
                ]
            )
    return np.mean(scores, axis=0).tolist()


def evaluate_fold(tables: Tables, features: FeatureConfig, job: tuple[str, int]) -> dict[str, list]:
    (training, test_tables), seed = split_by_surgeon(tables, job[0]), job[1]

    def evaluate_labels(labels: LabelsByName) -> float:
        relabeled = [replace(table, labels=labels[table.name]) for table in training]
        return compute_accuracy(fit_model(relabeled, features, seed), test_tables)

    full_model, cluster_labels = (
        fit_model(training, features, seed),
        label_by_clusters(training, features, seed),
    )
    suggester, accuracies = (
        Suggester(training, features.inputs),
        [evaluate_labels(cluster_labels[0])],
    )
    for order in ("random", "queue"):
        stages = list(simulate_labeling(training, suggester, cluster_labels, order, seed))
        accuracies += [evaluate_labels(labels) for labels, _ in stages]
    confidences = stages[-1][1]
    timelines = [predict_held_out(full_model, table, "").timeline for table in test_tables]
    return {
        "accuracies": [*accuracies, compute_accuracy(full_model, test_tables)],
        "with a model": evaluate_model_suggestions(full_model, test_tables),
        "a model’s": list(
            map(
                compute_confidence_and_accuracy,
                test_tables,
                map(partial(compute_confidences, calibrated=True), timelines),
            )
        ),
        "suggestions’": [
            compute_confidence_and_accuracy(t, confidences[t.name])
            for t in training
            if confidences[t.name]
        ],
    }


def run_edits_benchmark(data_set: str, surgeons: Sequence[str]) -> None:
    tables, features = TrainingConfig().load_tables(
        open_recordings(common.get_data_path(DATA_SETS[data_set][0]), READ_CONFIG), CONTEXT
    )
    surgeons = surgeons or sorted({table.surgeon for table in tables})
    jobs = [(surgeon, index % 3) for index, surgeon in enumerate(surgeons)]
    results = common.map_parallel(partial(evaluate_fold, tables, features), jobs)
    stages = [
        f"{order}, {fraction:g}" for order in ("random", "queue") for fraction in EDIT_FRACTIONS
    ]
    scores = [[*result["accuracies"], *result["with a model"]] for result in results]
    rows = [(surgeon, *row) for surgeon, row in zip(surgeons, scores, strict=True)]
    header = ["new operator", "named", *stages, "full", "hindsight", "one trial corrected"]
    common.print_table(header, [*rows, ("mean", *np.mean(scores, axis=0).tolist())])
    rows = []
    for kind in ("a model’s", "suggestions’"):
        pairs = np.array([pair for result in results for pair in result[kind]])
        confidences, accuracies = pairs[~np.isnan(pairs).any(1)].T
        summary = (
            confidences.mean(),
            accuracies.mean(),
            abs(confidences - accuracies).mean(),
            np.corrcoef(confidences, accuracies)[0, 1],
        )
        rows.append((kind, *map(float, summary)))
    common.print_table(
        ["by recording", "confidence, %", "accuracy, %", "mean gap", "correlation"], rows
    )


async def measure_round_trips(address: str, started_s: float) -> list[float]:
    """Return seconds until suggestions are ready, and medians from an edit to saving and to new ones."""
    async with (
        aiohttp.ClientSession() as client,
        client.ws_connect(f"{address}websocket") as socket,
    ):
        entries, times_s = {}, []

        async def wait_for_message(**expected: object) -> None:
            async for message in socket:
                entries.update(message.json().get("entries", ()))
                if message.json().items() >= expected.items():
                    return

        await wait_for_message(type="activity", text="")
        ready_s = time.perf_counter() - started_s
        for index in range(5):
            spans = [span | {"author": MANUAL} for span in entries[index]["spans"]]
            entry = entries[index] | {"spans": spans, "byModel": False, "revision": "corrected"}
            edit = [index, entries[index]["revision"], entry]
            began_s = time.perf_counter()
            await socket.send_json({"type": "edit", "edits": [edit], "isRename": False})
            await wait_for_message(type="editResult", error=None)
            saved_s = time.perf_counter() - began_s
            await wait_for_message(type="suggestions")
            times_s.append((saved_s, time.perf_counter() - began_s))
    return [ready_s, *np.median(times_s, axis=0).tolist()]


def run_latency_benchmark() -> None:
    """Measure the server's latencies on all of Suturing with its video, after `segment`."""
    with tempfile.TemporaryDirectory() as output_directory:
        api.segment(data := common.get_data_path("jigsaws/Suturing"), output_directory, page=False)
        started_s = time.perf_counter()
        with api.review(data, output_directory) as server:
            listening_s = time.perf_counter() - started_s
            latencies_s = asyncio.run(measure_round_trips(server.address, started_s))
        recording_count = len(list(Path(output_directory).glob("*.csv")))
    header = ["recordings", "serves, s", "can suggest, s", "edit saved, s", "new suggestions, s"]
    common.print_table(header, [(recording_count, listening_s, *latencies_s)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["edits", "time"])
    parser.add_argument("data_set", nargs="?", choices=DATA_SETS, default="suturing")
    parser.add_argument("--surgeons", nargs="+", default=[], help="hold out only these surgeons")
    arguments = parser.parse_args()
    run_latency_benchmark() if arguments.part == "time" else run_edits_benchmark(
        arguments.data_set, arguments.surgeons
    )
