"""Names of surgeons and files compare as people mean them."""

import shutil

import pytest
from support.labels import get_refusal, read_spans

from surgical_task_ros import api


@pytest.mark.parametrize(
    ("first", "second"),
    [("Zoë Roy", "zoe\u0308  ROY"), ("O'Neil-Li", "O\u2019Neil\u2011Li"), ("A", "\u200b\uff21")],
)
def test_spellings_of_a_surgeon_are_one_surgeon(copy_case, first, second):
    text = f"recording,surgeon\na,{first}\nb,{second}\nc,Zoe Roy\n"
    (copy_case("surgeon-spelling") / "recordings.csv").write_text(text, "utf-8")
    assert [item["surgeon"] for item in api.inspect(".")["recordings"]] == [first, first, "Zoe Roy"]


def test_no_break_space_does_not_add_a_fold(copy_case):
    directory = copy_case("surgeon-spelling")
    shutil.copytree(directory, predicted := directory.with_name("predicted"))
    scores = api.evaluate(directory, predicted=predicted)
    assert list(scores["groups"]) == ["Surgeon A", "Surgeon B"]


def test_suffixes_match_in_any_case(copy_case):
    kinematics = copy_case("surgeon-spelling") / "a.kinematics.csv"
    directory = copy_case("upper-case-suffix")
    (directory / "op.Tsv").write_text("start\tend\tlabel\n0\t4\tcut\n")
    shutil.copy(kinematics, "op.Kinematics.CSV")
    shutil.copy(kinematics, "solo.KINEMATICS.csv")
    report = api.inspect(".")
    recording, solo = report["recordings"]
    assert (recording["surgeon"], recording["video_lag_s"]) == ("A", 0.25)
    assert {stream["input"] for stream in recording["streams"]} == {"video", "PSM1"}
    assert read_spans("op.mp4") == [(0, 4, "cut")]
    assert (solo["name"], report["notes"]) == ("solo", [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("recording,surgeon\nop,A\nop.mp4,B\n", "an earlier row has 'A'"),
        ("recording,video offset\nop,0.5\n", "'video offset' would not be applied"),
    ],
)
def test_metadata_that_would_be_ignored_is_rejected(copy_case, text, cause):
    (copy_case("upper-case-suffix") / "recordings.CSV").write_text(text)
    assert cause in get_refusal("op.mp4")
