"""Columns and fields that say which video, part, rater or offset a label belongs to."""

import json
import shutil

import pytest
from support.helpers import open_recording
from support.labels import get_refusal, read_spans

from surgical_task_ros import api
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.io import names
from surgical_task_ros.io.annotations import formats

EAF_HEADER_END = "</TIME_ORDER>"
FIRST, SECOND = "videos/first.mp4", "videos/second.mp4"
BORIS_HEADER = (
    "Observation id,Source,Time offset (s),Media duration (s),Behavior,Behavior type,"
    "Start (s),Stop (s),Media file name\n"
)


def test_boris_time_offset_is_subtracted(copy_case):
    copy_case("boris-time-offset")
    assert read_spans("op.mp4", labels="events.csv") == [(1, 6, "dissect"), (6, 12, "clip")]


def test_boris_playlist_is_split_at_the_file_boundaries(copy_case):
    source = "op,player #1:first.mp4;second.mp4|player #2:room.mp4,-1.0,10.000;10.000|20.000"
    rows = ["cut,STATE,0.000,3.000,first.mp4", "sew,STATE,7.000,11.000,first.mp4"]
    rows += ["tie,STATE,12.000,19.000,Not found"]
    text = BORIS_HEADER + "".join(f"{source},{row}\n" for row in rows)
    (copy_case("video-column") / "events.csv").write_text(text)
    assert read_spans(FIRST, labels="events.csv") == [(1, 4, "cut"), (8, 10, "sew")]
    assert read_spans(SECOND, labels="events.csv") == [(0, 2, "sew"), (3, 10, "tie")]


def test_boris_playlist_without_durations_is_rejected(copy_case):
    rows = "op,,0,,cut,STATE,0,3,first.mp4\nop,,0,,sew,STATE,10,11,second.mp4\n"
    (copy_case("video-column") / "events.csv").write_text(BORIS_HEADER + rows)
    assert "runs across first.mp4, second.mp4" in get_refusal(SECOND, labels="events.csv")


def test_two_boris_observations_of_one_video_are_rejected(copy_case):
    copy_case("two-raters")
    assert "'op rater A', 'op rater B'" in get_refusal("op.mp4", labels="events.csv")


@pytest.mark.parametrize("title", ["video", "Video ID", "File name", "filename", "Aufnahme"])
def test_video_column_selects_each_recordings_rows(copy_case, title):
    path = copy_case("video-column") / "all.csv"
    path.write_text(path.read_text().replace("video", title))
    recordings = api.inspect("videos", labels="all.csv")["recordings"]
    expected = [{"clip": 5, "dissect": 4}, {"suture": 6}]
    assert [item["labels"]["seconds"] for item in recordings] == expected
    assert read_spans(FIRST, labels="all.csv") == [(0, 4, "dissect"), (4, 9, "clip")]


@pytest.mark.parametrize(
    "text",
    [
        "video,frame,phase\nfirst,0,cut\nsecond,0,sew\nfirst,50,tie\n",
        "Begin Time\tEnd Time\tSteps\tVideo\n0\t5\tcut\tfirst\n0\t9\tsew\tsecond\n5\t10\ttie\tfirst\n",
        "video,start,end,label\nvideos/first.mp4,0,5,cut\nold/first.mp4,0,9,sew\nfirst,5,10,tie\n",
    ],
)
def test_video_column_is_honored_in_every_table_layout(copy_case, text):
    (copy_case("video-column") / "all.csv").write_text(text)
    assert read_spans(FIRST, labels="all.csv") == [(0, 5, "cut"), (5, 10, "tie")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("start,end,label,Rater\n0,4,cut,A\n0,5,cut,B\n", "'Rater' has 'A', 'B'"),
        ("start,end,label,labelled_by\n0,4,cut,A\n1,5,cut,B\n", "'labelled_by' has 'A', 'B'"),
        ("frame,phase,annotator_id\n0,cut,1\n0,cut,2\n9,sew,1\n", "'annotator_id' has '1', '2'"),
        ("frame,phase\na_1.jpg,cut\nb_1.jpg,sew\n", "another phase than line 2"),
        ("start,end,label,part\n0,4,cut,1\n5,6,sew,2\n", "'part' has '1', '2'"),
        ("start,end,label,case\n0,4,cut,first\n5,6,sew,second\n", "'case' has 'first', 'second'"),
        ("start,end,label,trial\n0,4,cut,1\n0,6,sew,2\n", "'trial' has '1', '2'"),
        ("start,end,label,offset\n0,4,cut,2.5\n", "'offset' has the offset 2.5"),
        ("video,start,end,label\nfirst,0,4,cut\n,4,6,sew\n", "line 3: names no recording"),
        ("video,start,end,label\n7,0,4,cut\n", "labels '7', not first; its columns are video"),
        ("video,start,end,label\na/first.mp4,0,4,x\nb/first.mp4,0,4,y\n", "different files"),
        ('"#file:///a.mp4 -- offset: 3000"\nBegin Time\tEnd Time\tSteps\n0\t4\tcut\n', "3000 ms"),
    ],
)
def test_rows_that_cannot_be_merged_are_rejected_by_column(copy_case, text, cause):
    (copy_case("video-column") / "all.csv").write_text(text)
    assert cause in get_refusal(FIRST, labels="all.csv")


def test_consecutive_trials_and_raters_stay_attributes(copy_case):
    text = "start,end,label,trial,rater,offset\n0,4.2,cut,1,A,0\n4,9,cut,2,B,0\n"
    (copy_case("video-column") / "all.csv").write_text(text)
    spans = open_recording(FIRST, labels="all.csv").read_labels(10).spans
    assert spans[1].attributes == (("trial", "2"), ("rater", "B"))


def test_shared_table_is_parsed_once_and_not_scanned_per_recording(copy_case, monkeypatch):
    directory = copy_case("video-column")
    rows = "".join(f"case{index}.mp4,0,{1 + index % 9},cut\n" for index in range(2000))
    (directory / "all.csv").write_text("video,start,end,label\n" + rows)
    for index in range(20):
        shutil.copy(FIRST, f"videos/case{index}.mp4")
    calls = []
    for owner, name in ((formats, "read_table"), (names.RecordingMatcher, "matches")):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=function: calls.append(f.__name__) or f(*a))
    recordings = api.inspect("videos", labels="all.csv")["recordings"]
    assert recordings[13]["labels"]["seconds"] == {"cut": 5}
    assert calls.count("read_table") == 1
    assert calls.count("matches") < 500


def test_elan_uses_the_time_origin_of_the_recordings_own_video(copy_case):
    directory = copy_case("elan-time-origin")
    assert read_spans("scope.mp4") == [(3, 5, "dissect"), (5, 9, "clip")]
    shutil.copy("scope.mp4", "room.mp4")
    assert read_spans("room.mp4", labels="scope.eaf") == [(0, 2, "dissect"), (2, 6, "clip")]
    other_video = shutil.copy("scope.mp4", directory / "other.mp4")
    assert "TIME_ORIGIN" in get_refusal(other_video, labels="scope.eaf")


def test_elan_symbolic_subdivisions_share_their_parents_duration(copy_case):
    copy_case("elan-child-tier")
    expected = [(0, 3, "reach"), (0, 9, "suture"), (3, 6, "push"), (6, 9, "pull")]
    assert read_spans("op.mp4") == expected


def add_tier(path, attributes, annotations):
    cells = "".join(
        f"<ANNOTATION><{tag} {references}><ANNOTATION_VALUE>{text}</ANNOTATION_VALUE></{tag}>"
        "</ANNOTATION>"
        for tag, references, text in annotations
    )
    tier = f"<TIER {attributes}>{cells}</TIER>"
    path.write_text(path.read_text().replace(EAF_HEADER_END, EAF_HEADER_END + tier))


def test_elan_nested_and_unaligned_subdivisions_are_interpolated(copy_case):
    path = copy_case("elan-child-tier") / "op.eaf"
    path.write_text(
        path.read_text().replace("<TIME_ORDER>", '<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="ts3"/>')
    )
    references = [
        (
            "REF_ANNOTATION",
            'ANNOTATION_ID="a6" ANNOTATION_REF="a3" PREVIOUS_ANNOTATION="a5"',
            "out",
        ),
        ("REF_ANNOTATION", 'ANNOTATION_ID="a5" ANNOTATION_REF="a3"', "in"),
    ]
    add_tier(path, 'TIER_ID="Motion" LINGUISTIC_TYPE_REF="sym" PARENT_REF="Gesture"', references)
    template = 'ANNOTATION_ID="a{}" TIME_SLOT_REF1="ts{}" TIME_SLOT_REF2="ts{}"'
    aligned = [("ALIGNABLE_ANNOTATION", template.format(7, 1, 3), "left")]
    aligned += [("ALIGNABLE_ANNOTATION", template.format(8, 3, 2), "right")]
    add_tier(path, 'TIER_ID="Hand" LINGUISTIC_TYPE_REF="split" PARENT_REF="Phase"', aligned)
    expected = {(3, 4.5, "in"), (4.5, 6, "out"), (0, 4.5, "left"), (4.5, 9, "right")}
    assert expected < set(read_spans("op.mp4"))


def test_two_elan_annotators_of_one_task_are_rejected(copy_case):
    path = copy_case("elan-child-tier") / "op.eaf"
    path.write_text(path.read_text().replace('TIER_ID="Phase"', 'TIER_ID="Phase" ANNOTATOR="Ana"'))
    references = 'ANNOTATION_ID="a9" TIME_SLOT_REF1="ts1" TIME_SLOT_REF2="ts2"'
    annotations = [("ALIGNABLE_ANNOTATION", references, "suture")]
    add_tier(path, 'TIER_ID="Second" LINGUISTIC_TYPE_REF="top" ANNOTATOR="Ben"', annotations)
    with pytest.raises(InputError, match=r"'Ben' .* 'Ana'"):
        read_spans("op.mp4")


def write_studio_export(path, *annotations, **data):
    data = data or {"video": "/data/upload/1/0a1b2c3d-first.mp4"}
    path.write_text(json.dumps([{"data": data, "annotations": list(annotations)}]))


def make_timeline_result(task, last_frame, **fields):
    value = {"ranges": [{"start": 25, "end": last_frame}], "timelinelabels": [task]}
    return {"type": "timelinelabels", "value": value, **fields}


def test_label_studio_rate_is_given_or_derived_and_never_assumed(copy_case):
    path, result = copy_case("video-column") / "export.json", make_timeline_result("cut", 96)
    write_studio_export(path, {"result": [result]})
    assert "--label-fps" in get_refusal(FIRST, labels=path)
    assert read_spans(FIRST, labels=path, label_fps=24) == [(1, 4, "cut")]
    box = {"type": "videorectangle", "value": {"framesCount": 120, "duration": 10.04}}
    write_studio_export(path, {"result": [result, box]})
    assert read_spans(FIRST, labels=path) == [(2, 8, "cut")]


def test_two_label_studio_annotators_are_rejected_without_a_ground_truth(copy_case):
    path = copy_case("video-column") / "export.json"
    first = {"completed_by": 1, "result": [make_timeline_result("cut", 96)]}
    second = {"completed_by": {"email": "ben"}, "result": [make_timeline_result("sew", 48)]}
    write_studio_export(path, first, second)
    assert "1 and ben" in get_refusal(FIRST, labels=path, label_fps=24)
    write_studio_export(path, first | {"ground_truth": True}, second)
    assert read_spans(FIRST, labels=path, label_fps=24) == [(1, 4, "cut")]


def test_label_studio_result_labels_the_video_that_it_names(copy_case):
    path = copy_case("video-column") / "export.json"
    results = [
        make_timeline_result("cut", 96, to_name="a"),
        make_timeline_result("sew", 48, to_name="b"),
    ]
    write_studio_export(path, {"result": results}, a="first.mp4", b="second.mp4", fps=24)
    assert read_spans(SECOND, labels=path) == [(1, 2, "sew")]


def test_label_studio_audio_labels_are_in_seconds(copy_case):
    copy_case("label-studio-other-control")
    assert read_spans("op.mp4", labels="export.json") == [(1, 4, "dissect"), (4, 9, "clip")]
