"""Timestamp supervision: one labeled point for each span."""

import numpy as np
import pytest

from surgical_task_ros import api
from surgical_task_ros.core.spans import NO_TASK, Labels, Point, Span
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.io.annotations.table import read_labels, write_labels
from surgical_task_ros.simulation.operation import PULL
from surgical_task_ros.training.point_labels import GapPolicy, expand_points


def write_point_labels(operations, directory, tasks=None):
    rng = np.random.default_rng(0)
    for video in operations.glob("*.mp4"):
        spans = read_labels(video.with_suffix(".csv")).spans
        points = [
            Point(rng.uniform(s.start_s, s.end_s), s.task)
            for s in spans
            if not tasks or s.task in tasks
        ]
        write_labels(directory / f"{video.stem}.csv", Labels(points=tuple(points)))
    return directory


@pytest.mark.parametrize(
    ("gap_policy", "existing_spans", "expected"),
    [
        (GapPolicy.NOTHING, (), "0-1 ? 1-5 a 5-9 b 9-10 ?"),
        (GapPolicy.NO_TASK, (), "1-4 a 5-9 b"),
        (GapPolicy.OTHER_TASKS, (), "0-1 ? 1-4 a 4-5 ? 5-9 b 9-10 ?"),
        (GapPolicy.NO_TASK, (Span(8, 10, "a"),), "1-4 a 5-8 b 8-10 a"),
    ],
)
def test_boundaries_follow_the_probabilities_and_the_gap_policy(
    gap_policy, existing_spans, expected
):
    times_s = np.arange(100) / 10
    is_active = Labels((Span(1, 4, "a"), Span(5, 9, "b"))).get_active_mask(times_s, "ab")
    probabilities = 0.9 * is_active + [0.05, 0.01]
    labels = Labels(existing_spans, points=(Point(1.2, "a"), Point(7, "b")))
    table = FeatureTable("x", 0, 0.1, np.arange(100) * 10**8, {}, {}, labels=labels)
    expanded = expand_points(table, probabilities, "ab", gap_policy)
    assert (
        " ".join(f"{s.start_s:g}-{s.end_s:g} {s.task}" for s in expanded.labels.spans) == expected
    )


@pytest.mark.parametrize("method", ["learned", "quellec"])
def test_one_point_per_span_trains_a_model(operations, held_out_video, tmp_path, method):
    labels = write_point_labels(operations, tmp_path)
    model = api.train(operations, labels=labels, inputs="kinematics", method=method)
    timeline, ground_truth = (
        api.recognize(model, held_out_video),
        read_labels(held_out_video.with_suffix(".csv")),
    )
    predicted, expected = (
        source.get_current_indices(timeline.times_s, timeline.tasks)
        for source in (timeline.labels, ground_truth)
    )
    # These points carry no information about idle time.
    assert np.mean((predicted == expected)[expected != NO_TASK]) > 0.65


def test_points_of_a_single_task_imply_no_task_elsewhere(operations, held_out_video, tmp_path):
    model = api.train(
        operations, labels=write_point_labels(operations, tmp_path, {PULL}), inputs="kinematics"
    )
    timeline = api.recognize(model, held_out_video)
    predicted, expected = (
        labels.get_active_mask(timeline.times_s, [PULL])[:, 0]
        for labels in (timeline.labels, read_labels(held_out_video.with_suffix(".csv")))
    )
    assert predicted[expected].mean() > 0.6
    assert predicted[~expected].mean() < 0.3


def test_points_are_not_used_as_ground_truth(operations, tmp_path, run_cli):
    labels = write_point_labels(operations, tmp_path)
    options = ("--labels", labels, "--inputs", "kinematics", "--method", "quellec")
    assert "requires manual labels" in run_cli("evaluate", operations, *options)[2]


def test_point_among_spans_warns_of_a_possibly_missing_end(video_copy, tmp_path, run_cli):
    video_copy.with_suffix(".csv").write_text("start,end,label\n0,4,a\n5,,b\n")
    options = ("--method", "quellec", "--inputs", "kinematics", "--out", tmp_path / "model")
    status, _, stderr = run_cli("train", video_copy, *options)
    assert (status, "'b' at 5 s" in stderr) == (0, True)
