"""Import from and export to BORIS, ELAN, Label Studio and spreadsheets."""

import json
import shutil
from datetime import time

import openpyxl
import pytest
from support.helpers import ROOT, open_recording

from surgical_task_ros import api
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.spans import Labels, Point, Span
from surgical_task_ros.io.annotations.table import write_labels

EXPECTED_LABELS = Labels((Span(1, 9.5, "cut"), Span(9.5, 12, "sew")))
RANGES = [
    {"ranges": [{"start": 31, "end": 285}], "timelinelabels": ["cut"]},
    {"ranges": [{"start": 286, "end": 360}], "timelinelabels": ["sew"]},
]
EAF_TEMPLATE = """<?xml version="1.0" encoding="UTF-8"?>
<ANNOTATION_DOCUMENT AUTHOR="" DATE="2024-01-01T10:00:00+01:00" FORMAT="3.0" VERSION="3.0"
 xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="EAFv3.0.xsd">
<HEADER TIME_UNITS="milliseconds"><MEDIA_DESCRIPTOR MEDIA_URL="file:///a.mp4" TIME_ORIGIN="1000"/></HEADER>
<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="ts1" TIME_VALUE="0"/><TIME_SLOT TIME_SLOT_ID="ts2" TIME_VALUE="8500"/>
<TIME_SLOT TIME_SLOT_ID="ts3" TIME_VALUE="11000"/></TIME_ORDER>{}</ANNOTATION_DOCUMENT>"""
TIER_TEMPLATE = """<TIER LINGUISTIC_TYPE_REF="lt" TIER_ID="{}"><ANNOTATION>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="a{}" TIME_SLOT_REF1="ts{}" TIME_SLOT_REF2="ts{}">
<ANNOTATION_VALUE>{}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER>"""
TIERS = [("Steps", 1, 1, 2, "cut"), ("sew", 2, 2, 3, ""), ("Comments", 3, 1, 3, "smoke")]
LABEL_FILES = {
    "boris.tsv": "Observation id\tSubject\tBehavior\tBehavior type\tStart (s)\tStop (s)\tMedia file name\n"
    "first\tNo focal subject\tcut\tSTATE\t1.000\t9.500\tC:\\videos\\a.mp4\n"
    "first\tNo focal subject\tsew\tSTATE\t9.500\t12.000\tC:\\videos\\a.mp4\n"
    "second\tNo focal subject\tsew\tSTATE\t0.000\t2.000\tC:\\videos\\b.mp4\n",
    "elan.eaf": EAF_TEMPLATE.format("".join(TIER_TEMPLATE.format(*tier) for tier in TIERS)),
    "elan-rows.txt": "Steps\t\t00:00:01.000\t1.0\t00:00:09.500\t9.5\t00:00:08.500\t8.5\tcut\n"
    "Steps\t\t00:00:09.500\t9.5\t00:00:12.000\t12.0\t00:00:02.500\t2.5\tsew\n",
    "elan-ms.txt": "Steps\t01\t1000\t9500\tcut\t\nsew\t01\t9500\t12000\t\n",
    "elan-columns.txt": '"#file:///a.mp4 -- offset: 0"\n\n'
    "Begin Time - hh:mm:ss.ms\tBegin Time - msec\tEnd Time - hh:mm:ss.ms\tEnd Time - msec\tLeft\tRight\n"
    "00:00:01.000\t1000\t00:00:09.500\t9500\tcut\t\n00:00:09.500\t9500\t00:00:12.000\t12000\t\tsew\n",
    "studio.json": json.dumps(
        [
            {
                "data": {"video": "/data/upload/3/0a1b2c3d-a.mp4", "fps": 30},
                "annotations": [
                    {"result": [{"type": "timelinelabels", "value": value} for value in RANGES]},
                    {"was_cancelled": True, "result": []},
                ],
                "predictions": [7],
            }
        ]
    ),
    "studio-min.json": json.dumps(
        [{"video": "/data/local-files/?d=x/a.mp4", "fps": 30, "steps": RANGES}]
    ),
    "milliseconds.csv": "start (ms),end (ms),label\n1000,9500,cut\n9500,12000,sew\n",
    "frames.csv": "start_frame,end_frame,label\n30,285,cut\n285,360,sew\n",
    "track.txt": "1.000000\t9.500000\tcut\n9.500000\t12.000000\tsew\n",
}


@pytest.fixture
def video(tmp_path):
    """Return a video of 20 s at 30 Hz."""
    (tmp_path / "data").mkdir()
    return shutil.copy(ROOT / "test/files/annotation-tools/a.mp4", tmp_path / "data/a.mp4")


@pytest.mark.parametrize("name", LABEL_FILES)
def test_every_format_parses_to_the_same_labels(video, tmp_path, name):
    (tmp_path / name).write_text(LABEL_FILES[name])
    assert open_recording(video, labels=tmp_path / name).read_labels(20) == EXPECTED_LABELS


def test_sibling_workbook_is_parsed_with_numeric_and_time_cells(video):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes of the day"])
    worksheet = workbook.create_sheet("Steps")
    for row in (["Start", "End", "Task"], [1, 9.5, "cut"], [], [9.5, time(0, 0, 12), "sew"]):
        worksheet.append(row)
    workbook.save(video.with_suffix(".xlsx"))
    assert open_recording(video).read_labels(20) == EXPECTED_LABELS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("start,end,label\n0.0000116,0.00011,cut\n", "fractions of a day"),
        ("start,end,label\n1000,9500,cut\n", "milliseconds"),
        ("start (beats),end (beats),label\n1,2,cut\n", "unit of 'start .beats.'"),
        ("start,end,tool,hand\n1,2,hook,left\n", "which column"),
    ],
)
def test_ambiguous_labels_are_rejected_with_the_cause(video, text, cause):
    video.with_suffix(".csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        open_recording(video).read_labels(20)


@pytest.mark.parametrize("is_predicted", [False, True])
@pytest.mark.parametrize("tool", ["boris", "elan", "label-studio"])
def test_export_round_trips_labels(video, tmp_path, tool, is_predicted):
    spans = (Span(0, 1, "?"), Span(1, 9.5, '=cut <"&> 切'), Span(5, 12, "sew, twice"))
    write_labels(video.with_suffix(".csv"), labels := Labels(spans, is_predicted=is_predicted))
    unlabeled_video = shutil.copy(video, video.with_name("b.mp4"))
    output_directory = tmp_path / "out"
    assert api.export(video.parent, output_directory, format=tool) == ["a", "b"]
    imported = open_recording(video, labels=output_directory).read_labels(20)
    assert (imported, imported.is_predicted) == (labels, is_predicted)
    assert open_recording(unlabeled_video, labels=output_directory).read_labels(20) is None
    assert len(api.inspect(tmp_path)["recordings"]) == 2


def test_points_are_exported_as_boris_point_events(video, tmp_path):
    write_labels(video.with_suffix(".csv"), labels := Labels(points=(Point(2.5, "cut"),)))
    api.export(video, tmp_path / "out", format="boris")
    assert open_recording(video, labels=tmp_path / "out").read_labels(20) == labels
    project = json.loads((tmp_path / "out/project.boris").read_text())
    assert project["observations"]["a"]["events"] == [[2.5, "", "cut", "", ""]]
