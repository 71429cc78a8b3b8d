"""A requested arm or input is either used, or reported with the reason."""

import shutil

import pytest
from support.helpers import STORED

from surgical_task_ros import api


@pytest.fixture
def three_arms(operations, tmp_path):
    """Four recordings of kinematics. Only the first has a PSM3, a copy of its PSM1."""
    data = shutil.copytree(operations, tmp_path / "data", ignore=shutil.ignore_patterns("*.mp4"))
    table = data / "synthetic_1.kinematics.csv"
    header, *rows = (line.split(",") for line in table.read_text().splitlines())
    indices = [index for index, name in enumerate(header) if "PSM1" in name]
    lines = (row + [row[i].replace("PSM1", "PSM3") for i in indices] for row in (header, *rows))
    table.write_text("".join(",".join(line) + "\n" for line in lines))
    return data


def test_segment_reads_the_arms_of_its_model(three_arms, tmp_path):
    for table in three_arms.glob("*.kinematics.csv"):
        table.write_text(table.read_text().replace("PSM1", "left").replace("PSM2", "right"))
    expected = api.segment(three_arms, tmp_path / "out", arms="left,right", page=False).labels
    assert api.segment(three_arms, model=tmp_path / "out").labels == expected


def test_train_uses_a_requested_arm_that_few_recordings_have(three_arms, caplog):
    model = api.train(three_arms, arms="PSM1,PSM2,PSM3")
    assert model.features.inputs == tuple(f"PSM{n}{jaw}" for n in "123" for jaw in ("", "/jaw"))
    assert len(model.statistics.recordings) == 4
    assert "PSM3 is optional: 1 of 4 recordings have it" in caplog.text


def test_unrequested_arm_that_few_recordings_have_is_reported(three_arms, tmp_path, caplog):
    assert len(api.export(three_arms, tmp_path / "out", format="lerobot")) == 4
    assert "PSM3 is not used: only 1 of 4 recordings have it" in caplog.messages


def test_requested_video_that_few_recordings_have_is_used(three_arms, operations, tmp_path):
    shutil.copy(operations / "synthetic_2.mp4", three_arms)
    options = {"inputs": "video,kinematics", "format": "lerobot"}
    assert api.export(three_arms, tmp_path / "out", **options) == ["synthetic_2"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"arms": "PSM1,PSM4"}, "PSM4 is not used: no recording has it"),
        ({"arms": "PSM1", "inputs": "video"}, "PSM1 is not used: --inputs excludes kinematics"),
    ],
)
def test_requested_arm_that_cannot_be_read_is_reported(held_out_video, options, expected):
    assert expected in api.inspect(held_out_video, **options)["notes"]


@pytest.mark.parametrize("hindsight", [False, True])
def test_requested_arm_missing_from_the_model_is_reported(three_arms, caplog, hindsight):
    recording = three_arms / "synthetic_1.kinematics.csv"
    api.recognize(STORED / "learned", recording, arms="PSM3", hindsight=hindsight)
    assert caplog.text.count("PSM3 is not used: the model's inputs are") == 1
