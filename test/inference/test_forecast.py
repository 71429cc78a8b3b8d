"""The forecast of the time remaining and of the next task."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from support.helpers import STORED, STORED_FORMAT_2

from surgical_task_ros import api
from surgical_task_ros.core.results import FORECAST_TIMES
from surgical_task_ros.core.spans import Labels
from surgical_task_ros.evaluation.forecast_scores import predict_remaining_s
from surgical_task_ros.io.annotations.table import read_labels, write_labels
from surgical_task_ros.models.kernel_regression import KernelRegression, QuantileTable
from surgical_task_ros.simulation.operation import PULL

ELAPSED, MEDIAN, LOW, HIGH, PROCEDURE = range(len(FORECAST_TIMES))


def test_regression_and_held_out_predictions_match_scikit_learn():
    rng = np.random.default_rng(0)
    points, targets, groups = rng.normal(size=(30, 3)), rng.normal(size=(30, 2)), np.arange(30) % 3
    regression, mean = KernelRegression(points, targets, groups), targets.mean(0)
    reference = KernelRidge(alpha=1, kernel="rbf", gamma=0.5)
    expected = reference.fit(points, targets - mean).predict(points[:2] + 0.1) + mean
    np.testing.assert_allclose(
        regression.predict(np.float32(points[:2] + 0.1)), expected, atol=1e-5
    )
    reference.fit(points[groups > 0], targets[groups > 0] - mean)
    expected = reference.predict(points[groups == 0]) + mean
    np.testing.assert_allclose(regression.held_out_predictions[groups == 0], expected)


def test_quantiles_are_those_of_the_values_with_similar_predictions():
    values = np.r_[np.linspace(0, 10, 101), np.linspace(100, 200, 101)]
    table = QuantileTable(np.repeat([-1.0, 1.0], 101), values, (0.5, 0.1, 0.9))
    assert table(-1.1) == pytest.approx([5, 1, 9], abs=0.11)
    assert table(50.0) == pytest.approx([150, 110, 190], abs=1.1)


def test_prior_is_the_median_of_the_longer_durations():
    assert predict_remaining_s([2, 10, 4], np.array([0, 3, 5, 11])).tolist() == [4, 4, 5, 0]


def test_time_remaining_counts_down_to_the_end_of_each_task(get_model, held_out_video):
    model = get_model(inputs="kinematics")
    timeline = api.recognize(model, held_out_video)
    times_s = timeline.forecast_times_s
    assert np.all(times_s[:, LOW] <= times_s[:, MEDIAN])
    assert np.all(times_s[:, MEDIAN] <= times_s[:, HIGH])
    assert np.isnan(times_s[:, PROCEDURE]).all()
    assert np.all(timeline.next_probabilities.sum(1) <= 1 + 1e-6)
    spans = read_labels(held_out_video.with_suffix(".csv")).task_spans
    span = next(span for span in spans if span.task == PULL)
    ticks = timeline.find_ticks(np.array([span.start_s + 0.7, span.end_s - 0.5]))
    duration_s = span.end_s - span.start_s
    assert times_s[ticks, ELAPSED] == pytest.approx([0.7, duration_s - 0.5], abs=0.4)
    assert times_s[ticks, MEDIAN] == pytest.approx([duration_s - 0.7, 0.5], abs=0.7)
    scores = api.evaluate(held_out_video, model=model)
    assert scores["time_remaining_error_s"] < 0.85 * scores["time_remaining_error_baseline_s"]


def test_taught_task_is_forecast(get_model, video_copy):
    labels = read_labels(label_file := video_copy.with_suffix(".csv"))
    spans = (replace(s, task="Tug") if s.task == PULL else s for s in labels.spans)
    write_labels(label_file, Labels(tuple(spans)))
    model = api.teach(get_model(inputs="kinematics"), video_copy, forget=PULL)
    timeline = api.recognize(model, video_copy)
    is_tug = timeline.current_tasks == timeline.tasks.index("Tug")
    assert is_tug.sum() > 10
    assert np.all(timeline.forecast_times_s[is_tug, MEDIAN] >= 0)


@pytest.mark.parametrize(
    ("model", "has_times"),
    [
        (STORED_FORMAT_2 / "learned", True),
        (STORED_FORMAT_2 / "quellec", True),
        (STORED / "learned", False),  # Format 1 stores no labels.
    ],
)
def test_stored_model_gives_a_forecast(model, has_times):
    timeline = api.recognize(model, STORED / "operation.mp4")
    in_task = timeline.current_tasks >= 0
    assert in_task.sum() > 50
    assert set(np.isfinite(timeline.forecast_times_s[in_task, MEDIAN])) == {has_times}
    assert np.array_equal(
        timeline.next_probabilities[in_task].argmax(1), timeline.next_tasks[in_task]
    )


def test_tick_table_has_each_result(get_model, held_out_video, tmp_path, run_cli):
    model, path = get_model(inputs="kinematics"), tmp_path / "ticks.csv"
    assert run_cli("recognize", model, held_out_video, "--ticks", path)[0] == 0
    rows, timeline = list(csv.DictReader(path.open())), api.recognize(model, held_out_video)
    assert list(rows[0])[:5] == [
        "time_s",
        "status",
        "current_task",
        "next_task",
        "time_remaining_s",
    ]
    assert [float(row["time_s"]) for row in rows] == pytest.approx(timeline.times_s, abs=1e-6)
    tick = int(timeline.probabilities[:, column := timeline.tasks.index(PULL)].argmax())
    row = rows[tick]
    assert (row["status"], row["current_task"], row["procedure_remaining_s"]) == ("OK", PULL, "")
    assert float(row[f"probability:{PULL}"]) == pytest.approx(timeline.probabilities[tick, column])
    assert float(row["time_remaining_high_s"]) == pytest.approx(
        timeline.forecast_times_s[tick, HIGH], abs=1e-3
    )


def test_outputs_with_one_path_are_refused(held_out_video, tmp_path, run_invalid_command):
    options = ("--out", tmp_path / "a.csv", "--ticks", tmp_path / "a.csv")
    error = run_invalid_command("recognize", STORED / "learned", held_out_video, *options)
    assert "must be different paths" in error
