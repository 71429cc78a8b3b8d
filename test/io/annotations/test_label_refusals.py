"""Label files that yield no labels."""

import json

import pytest
from pympi import Eaf
from support.helpers import open_recording
from support.labels import get_refusal, read_spans

from surgical_task_ros.core.spans import Labels
from surgical_task_ros.io.annotations.table import write_labels

CHOICE = {"type": "choices", "value": {"choices": ["good"]}}


def test_unknown_table_is_rejected_with_its_columns_and_the_expected_header(copy_case):
    copy_case("per-second-table")
    message = get_refusal("video_01.mp4", labels="annotations_01.csv")
    assert "'int_video', 'int_time', 'int_step', 'int_instrument1', 'int_instrument2'" in message
    assert "start,end,label" in message


def test_unknown_json_is_rejected_with_its_keys(copy_case):
    directory = copy_case("unknown-json")
    message = get_refusal("BBP01.mp4", labels="BBP01.mp4.json")
    assert "BBP01.mp4.json: not a Label Studio export" in message
    assert "phases, steps" in message
    (directory / "BBP01.mp4.json").rename("BBP01.json")
    assert "phases, steps" in get_refusal("BBP01.mp4")


@pytest.mark.parametrize("suffix", [".txt", ".tsv", ".csv", ".json"])
def test_label_file_that_is_not_utf8_is_rejected_whatever_its_suffix(copy_case, suffix):
    (copy_case("windows-1252") / "op.txt").rename(f"op{suffix}")
    assert f"op{suffix}: not UTF-8" in get_refusal("op.mp4")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("op.csv", "", "is empty"),
        ("op.csv", "Begin,Stop,Gesture\n", "'Begin', 'Stop', 'Gesture'"),
        ("op.csv", "frame,phase\n", "rows below it"),
        ("op.csv", "start,end,label\n3,3,cut\n", "ends after its start"),
        ("op.csv", "video,start,end,label\na,0,1,cut\nb,0,1,cut\n", "labels 'a', 'b', not op"),
        ("op.txt", "start\tend\tlabel\n1\tlater\tcut\n", "not a number"),
        ("op.txt", "second\tphase\n0\tcut\n", "'second', 'phase'"),
        ("op.tsv", "Anfang\tEnde\n0\t1\n", "'Anfang', 'Ende'"),
        ("op.json", json.dumps([{"data": {"video": "op.mp4"}, "annotations": []}]), "no results"),
        (
            "op.json",
            json.dumps([{"data": {"video": "op.mp4"}, "annotations": [{"result": [CHOICE]}]}]),
            "only choices",
        ),
    ],
)
def test_sibling_that_yields_no_labels_is_rejected(copy_case, name, text, cause):
    (copy_case("upper-case-suffix") / name).write_text(text)
    assert cause in get_refusal("op.mp4")


def test_elan_document_without_annotations_is_rejected(copy_case):
    copy_case("upper-case-suffix")
    Eaf().to_file("op.eaf")
    assert "has no annotation" in get_refusal("op.mp4")


@pytest.mark.parametrize("is_predicted", [False, True])
def test_written_file_without_spans_means_no_task(copy_case, is_predicted):
    write_labels(copy_case("upper-case-suffix") / "op.csv", Labels(is_predicted=is_predicted))
    assert read_spans("op.mp4") == []


def test_empty_row_of_a_page_export_means_no_task(copy_case):
    (copy_case("upper-case-suffix") / "labels.csv").write_text("recording,start,end,label\nop,,,\n")
    assert read_spans("op.mp4", labels="labels.csv") == []


def test_unrelated_siblings_are_not_labels(copy_case):
    directory = copy_case("upper-case-suffix")
    (directory / "op.txt").write_text("The second step went well, on the whole.\n")
    (directory / "op.json").write_text('{"camera": "left", "start_time": 3}')
    assert open_recording("op.mp4").label_file is None
