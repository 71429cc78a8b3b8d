"""`next_task` while no task is open, and its independence of the order in `params.yaml`."""

import shutil
from collections import Counter

import pytest
import yaml

from surgical_task_ros.api import Recognizer
from surgical_task_ros.core.samples import NS_PER_S
from surgical_task_ros.simulation.operation import Operation

OPERATION = Operation(7, 2)


def run_operation(model):
    recognizer, results = Recognizer(model), []
    for sample in OPERATION.iter_samples():
        if sample.input != "video":
            for result in recognizer.push(sample):
                results.append((result, [] if result.current_task else recognizer.find_similar(2)))
    return results


@pytest.mark.parametrize("method", ["learned", "quellec"])
def test_next_task_and_neighbors_do_not_depend_on_the_task_order(get_model, tmp_path, method):
    original = get_model(method, "kinematics")
    reordered = shutil.copytree(original, tmp_path / "model")
    document = yaml.safe_load((original / "params.yaml").read_text())
    parameters = document["/**"]["ros__parameters"]
    parameters["tasks"] = dict(reversed(parameters["tasks"].items()))
    (reordered / "params.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    expected, actual = (
        [
            (result.next_task, neighbors)
            for result, neighbors in run_operation(model)
            if not result.current_task
        ]
        for model in (original, reordered)
    )
    assert len(expected) > 5
    assert actual == expected


@pytest.mark.parametrize("method", ["learned", "quellec"])
def test_next_task_while_idle_is_the_task_that_starts_next(get_model, method):
    spans, is_correct = OPERATION.labels.task_spans, Counter()
    for result, _ in run_operation(get_model(method, "kinematics")):
        time_s = result.stamp_ns / NS_PER_S
        next_span = next((span for span in spans if span.end_s > time_s), None)
        if next_span and next_span.start_s > time_s and not result.current_task:
            is_correct[result.next_task == next_span.task] += 1
    assert is_correct[True] > 2 * is_correct[False]
