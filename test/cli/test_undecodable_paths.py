"""File and directory names that are not UTF-8, such as those extracted from a Latin-1 archive."""

import json
import os
import shutil
from urllib.parse import unquote_to_bytes
from xml.etree import ElementTree

import openpyxl
import pytest
from support.helpers import ROOT, STORED

from surgical_task_ros import api
from surgical_task_ros.io.annotations.table import read_labels

RAW_NAME, ESCAPED_NAME = os.fsdecode(b"caf\xe9"), "caf%E9"
LABELS = STORED / "labels" / "learned.csv"


@pytest.fixture
def root(tmp_path, monkeypatch):
    """The working directory, which contains one labeled recording in `data`."""
    (data := tmp_path / RAW_NAME / "data").mkdir(parents=True)
    for suffix in (".mp4", ".kinematics.csv"):
        shutil.copy(STORED / f"operation{suffix}", data / f"{RAW_NAME}{suffix}")
    shutil.copy(LABELS, data / f"{RAW_NAME}.csv")
    monkeypatch.chdir(data.parent)
    monkeypatch.setenv("SURGICAL_TASK_CACHE", str(data.parent / "cache"))
    return data.parent


@pytest.fixture
def run_command(run_cli, root):
    """Run a command, check that all its text output is valid Unicode, and return its JSON."""

    def run_and_check(*arguments):
        status, output, error = run_cli(*arguments, "--json", "--jobs", "1")
        assert status == 0 and "not used" not in error, error
        assert "\\udc" not in output + error
        for file in root.rglob("*.*"):
            if file.suffix in (".json", ".js", ".csv", ".yaml", ".html", ".boris", ".eaf", ".xml"):
                assert "\\udce9" not in file.read_text("utf-8").lower(), file
        return json.loads(output)

    return run_and_check


def test_inspect_escapes_the_name_and_finds_labels_and_surgeon(root, run_command, run_cli):
    (root / "data/recordings.csv").write_text(f"recording,surgeon\n{ESCAPED_NAME},Ann\n")
    result = run_command("inspect", "data")
    (recording,) = result["recordings"]
    assert (recording["name"], recording["surgeon"], result["notes"]) == (ESCAPED_NAME, "Ann", [])
    assert f"{ESCAPED_NAME}.csv" in run_cli("inspect", "data")[1]


def test_model_is_trained_run_taught_and_evaluated(root, run_command, caplog):
    model = root / f"model-{RAW_NAME}"
    backbone = shutil.copytree(STORED / "backbone" / "backbone", root / RAW_NAME)
    run_command(
        "train", "data", "--out", model, "--inputs", "video", "--backbone", backbone, "--rate", 2
    )
    run_command("recognize", model, "data", "--out", "predicted")
    assert read_labels(root / f"predicted/{ESCAPED_NAME}.csv").tasks == read_labels(LABELS).tasks
    outputs = ["--out", f"{RAW_NAME}.csv", "--video", f"{RAW_NAME}.mp4", "--bag", f"{RAW_NAME}2"]
    for _ in range(2):  # The second run replaces what the manifest lists.
        run_command("recognize", model, "data", *outputs, "--force")
    run_command("teach", model, "data", "--out", f"taught-{RAW_NAME}")
    run_command("report", "data", "--model", model, "--out", f"report-{RAW_NAME}")
    spans = [f"{span.start_s},{span.end_s},{span.task}" for span in read_labels(LABELS).spans]
    (root / f"data/{RAW_NAME}.csv").write_text("\n".join(["start,end,label", *spans]))
    for source in (["--model", model], ["--predicted", "predicted"]):
        scores = run_command("evaluate", "data", *source, "--report", "scores", "--force")
        assert list(scores["recordings"]) == [ESCAPED_NAME]
    assert f"model-{ESCAPED_NAME}" in caplog.text and RAW_NAME not in caplog.text


def test_written_segments_are_read_back_as_labels(root, run_command):
    run_command("segment", "data", "--out", RAW_NAME, "--export", "--bag", "boundaries")
    assert ESCAPED_NAME in (root / RAW_NAME / "segments/segments.csv").read_text()
    assert "cluster_1" in str(run_command("inspect", "data", "--labels", RAW_NAME))


@pytest.mark.parametrize("tool", ["boris", "elan", "label-studio", "lerobot"])
def test_export_is_read_back(root, run_command, tool):
    run_command("export", "data", "--format", tool, "--out", RAW_NAME)
    source = [RAW_NAME] if tool == "lerobot" else ["data", "--labels", RAW_NAME]
    (root / f"data/{RAW_NAME}.csv").unlink()
    (recording,) = run_command("inspect", *source)["recordings"]
    assert recording["name"] == ESCAPED_NAME
    assert all(task in str(recording) for task in read_labels(LABELS).tasks)
    if tool == "elan":
        media = ElementTree.parse(root / RAW_NAME / f"{ESCAPED_NAME}.eaf").find(".//*[@MEDIA_URL]")
        assert unquote_to_bytes(media.get("RELATIVE_MEDIA_URL")) == b"./../data/caf\xe9.mp4"


def test_converted_bag_is_read_back_with_its_labels(run_command):
    run_command("convert", "data", "--out", RAW_NAME, "--inputs", "kinematics")
    (recording,) = run_command("inspect", RAW_NAME)["recordings"]
    assert all(task in str(recording) for task in read_labels(LABELS).tasks)


@pytest.mark.parametrize(
    "name", ["write-ahead-log", "dvrk-1", "dvrk-recorder", "split-bag", "reindexed", "same-names"]
)
def test_other_formats_are_read(root, name):
    def read_streams(directory):
        return [recording["streams"] for recording in api.inspect(directory)["recordings"]]

    original = ROOT / "test" / "files" / name
    copy = shutil.copytree(original, root / name)
    assert read_streams(copy) == read_streams(original) != []
    for log in copy.rglob("*.db3-*"):  # Without its log, a database is opened in place.
        log.unlink()
        assert api.inspect(copy)["errors"] == []


def test_workbook_is_read(root, run_command):
    (root / f"data/{RAW_NAME}.csv").unlink()
    workbook = openpyxl.Workbook()
    for row in (["start", "end", "label"], [1, 5, "Knot"]):
        workbook.active.append(row)
    workbook.save(root / f"data/{RAW_NAME}.xlsx")
    assert "Knot" in str(run_command("inspect", "data"))
