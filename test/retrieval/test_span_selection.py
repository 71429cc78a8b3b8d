"""Exports of selected spans, and the other columns of label files."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from pyarrow import parquet
from support.helpers import open_recording

from surgical_task_ros import api
from surgical_task_ros.io.annotations.table import read_labels, write_labels
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.io.recording import ReadConfig
from surgical_task_ros.simulation.operation import PUSH

LABELS = '''start,end,label,success,Note
1,4,Reach,True,=1+1
4,6,Reach,False,"<b>é, ""x"""
6,9,?,,
9,12.5,Pull,TRUE,
'''
ATTRIBUTES = [
    {"success": "True", "Note": "=1+1"},
    {"success": "False", "Note": '<b>é, "x"'},
    {"success": "TRUE"},
]


@pytest.fixture
def labeled_video(video_copy):
    video_copy.with_suffix(".csv").write_text(LABELS)
    video_copy.with_name("recordings.csv").write_text(
        f"recording,surgeon,site\n{video_copy.stem},S1,north\n"
    )
    return video_copy


def read_episodes(directory):
    return parquet.read_table(directory / "meta/episodes/chunk-000/file-000.parquet").to_pylist()


def read_attributes(recording):
    return [dict(span.attributes) for span in recording.read_labels(20).task_spans]


def test_each_span_is_an_episode_with_its_own_frames(labeled_video, tmp_path):
    api.export(labeled_video, dataset := tmp_path / "set", episodes="spans")
    episodes, originals = read_episodes(dataset), list(api.read(labeled_video))
    keys = ("tasks", "recording", "surgeon", "start_s", "end_s", "label/success")
    assert [[episode[key] for key in keys] for episode in episodes] == [
        [["Reach"], labeled_video.stem, "S1", 1, 4, "True"],
        [["Reach"], labeled_video.stem, "S1", 4, 6, "False"],
        [["Pull"], labeled_video.stem, "S1", 9, 12.5, "TRUE"],
    ]
    assert json.loads((dataset / "meta/info.json").read_text())["total_tasks"] == 2
    last = open_recordings(dataset, ReadConfig())[2]
    frames, poses = (list(last.iter_samples([name])) for name in ("video", "PSM1"))
    expected = [tick.samples for tick in originals if 9 - 1e-6 <= tick.time_s < 12.5 - 1e-6]
    assert len(frames) == len(poses) == len(expected)
    np.testing.assert_allclose(
        [pose.position for pose in poses], [s["PSM1"].position for s in expected], atol=1e-6
    )
    for index in (0, -1):
        errors = [
            abs(frames[index].pixels() - s["video"].pixels().astype(int)).mean() for s in expected
        ]
        assert errors[index] < min(errors) + 0.05


@pytest.mark.parametrize(
    ("options", "expected_starts_s"),
    [
        ({"where": "Success=true"}, [1, 9]),
        ({"where": ["success=true", "site=north"], "tasks": "Reach"}, [1]),
        ({"where": ["success=true", "success=false"]}, [1, 4, 9]),
        ({"where": "note="}, [9]),
    ],
)
def test_tasks_and_columns_select_spans(labeled_video, tmp_path, options, expected_starts_s):
    api.export(labeled_video, tmp_path / "set", episodes="spans", inputs="kinematics", **options)
    assert [episode["start_s"] for episode in read_episodes(tmp_path / "set")] == expected_starts_s


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--where", "sucess=True"), "no column 'sucess', only note, site, success, surgeon"),
        (("--where", "success=maybe"), "its values are 'False'"),
        (("--where", "success"), "write COLUMN=VALUE"),
        (("--tasks", "Push"), "no span has the task 'Push', only Pull, Reach"),
        (("--episodes", "spans", "--format", "elan"), "applies only to --format lerobot"),
    ],
)
def test_invalid_selection_gives_one_line_and_writes_nothing(
    labeled_video, tmp_path, run_invalid_command, arguments, message
):
    assert message in run_invalid_command(
        "export", labeled_video, "--out", tmp_path / "set", *arguments
    )
    assert not (tmp_path / "set").exists()


@pytest.mark.parametrize(
    ("format_name", "pattern"),
    [("boris", "*.csv"), ("elan", "*.eaf"), ("label-studio", "*.json"), ("lerobot", "")],
)
def test_columns_survive_every_export(labeled_video, tmp_path, format_name, pattern):
    api.export(labeled_video, directory := tmp_path / "export", format=format_name)
    if pattern:
        recording = open_recording(labeled_video, labels=next(directory.glob(pattern)))
    else:
        recording = open_recording(directory)
    assert read_attributes(recording) == ATTRIBUTES


def test_columns_survive_rewriting_and_stay_out_of_models(labeled_video, tmp_path, short_search):
    path = labeled_video.with_suffix(".csv")
    write_labels(path, read_labels(path))
    assert read_attributes(open_recording(labeled_video)) == ATTRIBUTES
    assert ",=1+1" not in path.read_text()
    model = api.train(labeled_video, method="quellec", inputs="kinematics")
    assert not any(span.attributes for info in model.recordings for span in info.labels.spans)


def test_mislabeled_span_is_dropped_and_listed(operations, tmp_path):
    directory = shutil.copytree(operations, tmp_path / "data")
    labels = read_labels(path := min(directory.glob("*_?.csv")))
    wrong = next(span for span in labels.task_spans if span.task == "Pull thread")
    spans = tuple(replace(span, task=PUSH) if span == wrong else span for span in labels.spans)
    write_labels(path, replace(labels, spans=spans))
    options = {"episodes": "spans", "tasks": PUSH, "drop_outliers": True, "inputs": "kinematics"}
    api.export(directory, dataset := tmp_path / "set", jobs=1, **options)
    (row,) = csv.DictReader((dataset / "outliers.csv").read_text("utf-8-sig").splitlines())
    assert (row["recording"], float(row["start"])) == (path.stem, wrong.start_s)
    assert float(row["score"]) > 3.5
    assert len(read_episodes(dataset)) == 8
