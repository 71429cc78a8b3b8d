"""Training from spans, from predicted labels and from unlabeled recordings."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from support.helpers import compute_accuracy

from surgical_task_ros import api
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.io.annotations.table import read_labels, write_labels
from surgical_task_ros.io.tables import write_table
from surgical_task_ros.simulation.operation import INPUTS, PULL, PUSH, REACH, Operation

METHODS = pytest.mark.parametrize("method", ["learned", "quellec"])


def write_transformed_labels(operations, directory, transform):
    directory.mkdir()
    for index, video in enumerate(sorted(operations.glob("*.mp4"))):
        if labels := transform(index, read_labels(video.with_suffix(".csv"))):
            write_labels(directory / f"{video.stem}.csv", labels)
    return directory


@METHODS
def test_two_overlapping_tasks_are_both_reported(operations, held_out_video, tmp_path, method):
    def add_sewing_spans(_, labels):
        pushes, pulls = ([s for s in labels.spans if s.task == task] for task in (PUSH, PULL))
        return Labels(
            labels.spans
            + tuple(Span(a.start_s, b.end_s, "Sew") for a, b in zip(pushes, pulls, strict=True))
        )

    labels = write_transformed_labels(operations, tmp_path / "labels", add_sewing_spans)
    timeline = api.recognize(
        api.train(operations, method=method, labels=labels, inputs="kinematics"), held_out_video
    )
    is_pull = read_labels(held_out_video.with_suffix(".csv")).get_active_mask(
        timeline.times_s, [PULL]
    )[:, 0]
    assert (
        timeline.labels.get_active_mask(timeline.times_s, [PULL, "Sew"])[is_pull].all(1).mean()
        > 0.6
    )


def test_unlabeled_recordings_are_archived_with_pseudo_labels(operations, held_out_video, tmp_path):
    labels = write_transformed_labels(
        operations, tmp_path / "labels", lambda index, labels: index == 0 and labels
    )
    model = api.train(operations, labels=labels, inputs="kinematics")
    assert len(model.archives["archives/pull_thread.npz"].recordings) == 4
    assert model.statistics.unlabeled_s > 60
    assert compute_accuracy(api.recognize(model, held_out_video), held_out_video) > 0.6


def test_manual_labels_override_predicted_ones_except_for_unseen_tasks(
    operations, held_out_video, tmp_path
):
    rows = [("recording", "start", "end", "label", "Labelled by")]
    for index, video in enumerate(sorted(operations.glob("*.mp4"))):
        for span in read_labels(video.with_suffix(".csv")).spans:
            task = PUSH if index and span.task == PULL else span.task
            task = {REACH: "Fetch" if index else "?"}.get(task, task)
            rows.append((video.stem, span.start_s, span.end_s, task, "Model" if index else ""))
    write_table(labels := tmp_path / "labels.csv", rows)
    timeline = api.recognize(
        api.train(operations, labels=labels, inputs="kinematics"), held_out_video
    )
    is_pull = read_labels(held_out_video.with_suffix(".csv")).get_active_mask(
        timeline.times_s, [PULL]
    )[:, 0]
    assert timeline.labels.get_active_mask(timeline.times_s, [PULL])[is_pull].mean() > 0.6
    assert "Fetch" in timeline.labels.tasks


def test_only_manually_labeled_recording_may_lack_kinematics(operations, held_out_video, tmp_path):
    data = tmp_path / "data"
    shutil.copytree(operations, data, ignore=shutil.ignore_patterns("*_4.*", "*_1.kinematics.csv"))
    for file in data.glob("*_[23].csv"):
        write_labels(file, replace(read_labels(file), is_predicted=True))
    model = api.train(data)
    assert model.features.inputs == INPUTS
    assert (
        compute_accuracy(api.recognize(model, held_out_video, inputs="kinematics"), held_out_video)
        > 0.5
    )


def test_predicted_labels_alone_train_a_model(operations, held_out_video, tmp_path):
    labels = write_transformed_labels(
        operations, tmp_path / "labels", lambda _, labels: replace(labels, is_predicted=True)
    )
    model = api.train(operations, labels=labels, inputs="kinematics", method="quellec")
    assert compute_accuracy(api.recognize(model, held_out_video), held_out_video) > 0.7


@METHODS
def test_training_is_deterministic_for_any_core_count(
    get_model, operations, held_out_video, method
):
    retrained = api.train(operations, method=method, inputs="kinematics", jobs=1)
    first, second = (
        api.recognize(model, held_out_video).probabilities
        for model in (get_model(method, "kinematics"), retrained)
    )
    assert np.array_equal(first, second)


def test_long_tasks_select_a_backbone_that_is_stored_with_the_model(data_root, tmp_path):
    for name in ("1", "2", "4"):
        (tmp_path / name).mkdir()
        for image_path in (data_root / "cholec80" / name).glob("*.jpg"):
            if int(image_path.stem) % 1200 == 0:
                shutil.copyfile(image_path, tmp_path / name / image_path.name)
    (tmp_path / "annotation").symlink_to(data_root / "cholec80" / "annotation")
    trained = api.train([tmp_path / "1", tmp_path / "4"], tmp_path / "model", jobs=1)
    assert (trained.features.video, trained.features.backbone) == (
        "backbone",
        "facebook/dinov2-small,size=168,blocks=8",
    )
    moved = api.load_model(shutil.move(tmp_path / "model", tmp_path / "moved"))
    assert moved.features.backbone == str(tmp_path / "moved" / "backbone")
    api.recognize(moved, tmp_path / "2", tmp_path / "predicted" / "2.csv")
    # The majority-class baseline is 33 %.
    assert api.evaluate(tmp_path / "2", predicted=tmp_path / "predicted")["accuracy"] > 50
    # Rejecting eye surgery takes more than these 69 frames: see benchmarks/operations.py.
    exercise = data_root / "jigsaws/Suturing/video/Suturing_D004_capture1.avi"
    assert set(api.recognize(moved, exercise).statuses) == {api.Status.UNFAMILIAR}


def test_train_reports_manual_and_predicted_durations_separately(
    operations, tmp_path, run_cli, short_search
):
    labels = write_transformed_labels(
        operations, tmp_path / "labels", lambda n, labels: replace(labels, is_predicted=n > 0)
    )
    options = ("--labels", labels, "--inputs", "kinematics", "--method", "quellec")
    stdout = run_cli("train", operations, *options, "--out", tmp_path / "model")[1]
    durations_s = [
        sum(s.end_s - s.start_s for s in Operation(seed, 2).labels.spans if s.task == PULL)
        for seed in range(1, 5)
    ]
    row = next(line for line in stdout.splitlines() if line.startswith(PULL)).split()
    assert [float(cell) for cell in row[2:4]] == pytest.approx(
        [durations_s[0], sum(durations_s[1:])], abs=0.06
    )
