"""Frame numbers, timecodes and spreadsheet times in label files."""

from datetime import timedelta

import openpyxl
import pytest
from support.helpers import open_recording
from support.labels import get_refusal, read_spans

from surgical_task_ros.core.errors import InputError


def test_frame_numbers_use_the_frames_own_stamps(copy_case):
    path = copy_case("variable-frame-rate") / "op.csv"
    assert read_spans("op.mp4") == [(0, 4, "dissect"), (4, 7, "clip"), (7, 9.88, "cut")]
    tasks = ["dissect"] * 100 + ["clip"] * 25 + ["cut"] * 25
    path.write_text("frame,phase\n" + "".join(f"{n},{task}\n" for n, task in enumerate(tasks)))
    assert read_spans("op.mp4")[:3] == [(0, 4, "dissect"), (4, 7, "clip"), (7, 10, "cut")]


def test_declared_rate_overrides_the_frames_stamps(copy_case):
    path = copy_case("variable-frame-rate") / "op.csv"
    assert read_spans("op.mp4", label_fps=25)[1] == (4, 5, "clip")
    path.write_text("start_frame,end_frame,label,fps\n100,125,clip,50\n")
    assert read_spans("op.mp4") == [(2, 2.5, "clip")]


def test_frames_without_a_row_are_unlabeled(copy_case):
    copy_case("missing-frame-labels")
    expected = [(0, 10, "incision"), (10, 30, "?"), (30, 40, "incision"), (40, 60, "closure")]
    assert read_spans("02", fps=0.5) == expected


def test_transition_list_with_a_repeated_phase_has_no_gaps(copy_case):
    (copy_case("timecode") / "op.csv").write_text("frame,phase\n0,a\n25,b\n50,b\n75,a\n225,c\n")
    assert read_spans("op.mp4") == [(0, 1, "a"), (1, 3, "b"), (3, 9, "a"), (9, 10, "c")]


def test_timecode_counts_frames_at_the_videos_rate(copy_case):
    copy_case("timecode")
    assert read_spans("op.mp4") == [(1, 4.4, "dissect"), (4.4, 9, "clip")]


@pytest.mark.parametrize(
    ("timecode", "frame"), [("00:10:00:00", 18000), ("00:10:00;00", 17982), ("00:01:00;02", 1800)]
)
def test_ntsc_timecode_with_and_without_dropped_frames(copy_case, timecode, frame):
    (copy_case("timecode") / "op.csv").write_text(f"start,end,label\n00:00:00:00,{timecode},a\n")
    (span,) = open_recording("op.mp4", label_fps=30000 / 1001).read_labels(700).spans
    assert span.end_s == pytest.approx(frame * 1001 / 30000)


@pytest.mark.parametrize(
    ("row", "cause"),
    [("00:00:01:00,00:00:04:29", "has frame 29"), ("01:00:01:00,01:00:04:00", "from 00:00:00:00")],
)
def test_timecode_of_another_rate_or_origin_is_rejected(copy_case, row, cause):
    (copy_case("timecode") / "op.csv").write_text(f"start,end,label\n{row},a\n")
    assert cause in get_refusal("op.mp4")


def test_minutes_that_a_spreadsheet_took_for_hours_are_rejected_with_that_cause(copy_case):
    directory, cause = copy_case("excel-minutes"), "took mm:ss for hours and minutes"
    assert cause in get_refusal("op.mp4")
    workbook = openpyxl.Workbook()
    workbook.active.append(["start", "end", "label"])
    workbook.active.append([0, timedelta(hours=25, minutes=30), "cut"])
    workbook.save("op.xlsx")
    with pytest.raises(InputError, match=f"25:30:00 .*{cause}"):
        open_recording("op.mp4").read_labels(1600)
    (directory / "op.csv").write_text("start,end,label\n00:05:00,00:40:00,cut\n")
    assert cause in get_refusal("op.mp4")
