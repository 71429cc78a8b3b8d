import json

import numpy as np
import pytest
import yaml
from support.helpers import STORED

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.results import Forecast, Result, Status
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.evaluation.gate import score_gate
from surgical_task_ros.evaluation.ground_truth import build_scoring_table
from surgical_task_ros.evaluation.recognition_scores import RecordingPrediction
from surgical_task_ros.inference.timeline import Timeline
from surgical_task_ros.simulation.operation import PULL


def test_coverage_false_on_time_and_switch_ons_match_the_gate_logic():
    """60 s with a task from 10 to 20 s, a 0.3 s dropout within it, and a 0.4 s false positive.

    Its start is forecast exactly.
    """
    probabilities = np.zeros(600)
    probabilities[100:200], probabilities[150:153], probabilities[400:404] = 0.95, 0, 0.8
    results = [
        Result(
            tick * 10**8,
            Status.OK,
            row,
            forecast=Forecast(np.full(1, 0.8 * (tick < 100)), 0, 10 - tick / 10),
        )
        for tick, row in enumerate(probabilities[:, None])
    ]
    timeline = Timeline.from_results(
        [*results, Result(600 * 10**8, Status.STALE, np.zeros(1))], ["a"], 0
    )
    table = build_scoring_table("x", "", Labels((Span(10, 20, "a"),)), 60)
    scores = score_gate(
        [RecordingPrediction(table, "", Labels(), timeline)], ["a"], 0.1, ExecutionContext(jobs=1)
    )
    rows = {tuple(row.values())[:5]: tuple(row.values())[5:11] for row in scores["settings"]}
    assert rows[0.7, 0.4, 0.2, 0, 0] == pytest.approx((93, 0.2, 3, 1, 0, 0.2))
    assert rows[0.7, 0.4, 0.5, 0.5, 0] == pytest.approx((95, 0.5, 1, 0, 0, 0.5))
    assert rows[0.7, 0.4, 0.2, 0, 1] == pytest.approx((95, 1.0, 3, 1, 0, -0.8))
    assert rows[0.97, 0.7, 0, 0, 0] == (0, 0, 0, 0, 100, None)
    assert (scores["best"]["on_threshold"], scores["best"]["coverage"]) == (0.9, pytest.approx(97))


def test_best_parameters_within_the_limit_are_written(get_model, held_out_video, tmp_path, run_cli):
    options = ("--gate", PULL, "--false-on", 1, "--out", out := tmp_path / "gate.yaml", "--json")
    gate = json.loads(run_cli("evaluate", held_out_video, "--model", get_model(), *options)[1])[
        "gate"
    ]
    assert gate["best"]["false_on_s_per_min"] <= 1 and gate["best"]["coverage"] > 60
    parameters = yaml.safe_load(out.read_text())["/**"]["ros__parameters"]
    assert parameters.pop("tasks") == [PULL]
    assert parameters.items() <= gate["best"].items()


def test_cross_validation_simulates_the_gate_on_held_out_recordings(
    operations, run_cli, short_search
):
    options = ("--method", "quellec", "--inputs", "kinematics", "--folds", "synthetic_1")
    assert "false-on, s/min" in run_cli("evaluate", operations, *options, "--gate", PULL)[1]


def test_gate_evaluation_rejects_archived_recordings_hindsight_and_invalid_options(
    get_model, operations, held_out_video, run_cli, run_invalid_command
):
    status, _, error = run_cli("evaluate", operations, "--model", get_model(), "--gate", PULL)
    assert (status, "requires held-out recordings" in error) == (2, True)
    model = ("--model", STORED / "learned")
    assert "--hindsight" in run_invalid_command(
        "evaluate", held_out_video, *model, "--gate", PULL, "--hindsight"
    )
    assert "no such task" in run_invalid_command(
        "evaluate", held_out_video, *model, "--gate", "Knot"
    )
    assert "--gate" in run_invalid_command("evaluate", held_out_video, *model, "--false-on", 1)
