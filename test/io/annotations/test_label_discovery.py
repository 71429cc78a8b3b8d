import json
import shutil

from support.helpers import open_recording

from surgical_task_ros import api
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.io.annotations.table import write_labels


def test_jigsaws_frames_are_one_based_and_margins_are_unlabeled(get_trial_path):
    labels = open_recording(get_trial_path("B001")).read_labels(188.0)
    assert labels.spans[:2] == (Span(0, 79 / 30, "?"), Span(79 / 30, 219 / 30, "G1"))
    assert labels.spans[-1].task == "?"


def test_cholec80_image_sequence_has_a_period_of_four_seconds(data_root):
    assert open_recording(data_root / "cholec80" / "1").read_labels(1736).task_spans[:2] == [
        Span(0, 24, "0"),
        Span(24, 676, "1"),
    ]


def copy_to_videos_directory(video, directory, name):
    (directory / "videos").mkdir()
    return shutil.copy(video, directory / "videos" / name)


def test_published_cholec80_layout_is_discovered(held_out_video, tmp_path):
    (tmp_path / "phase_annotations").mkdir()
    rows = "".join(
        f"{index}\t{'Preparation' if index < 100 else 'Clipping'}\n" for index in range(250)
    )
    (tmp_path / "phase_annotations" / "video01-phase.txt").write_text("Frame\tPhase\n" + rows)
    spans = (
        open_recording(copy_to_videos_directory(held_out_video, tmp_path, "video01.mp4"))
        .read_labels(10)
        .task_spans
    )
    assert [(span.start_s, round(span.end_s, 6), span.task) for span in spans] == [
        (0, 4, "Preparation"),
        (4, 10, "Clipping"),
    ]


def test_published_cataract_101_layout_is_discovered(data_root, held_out_video, tmp_path):
    directory = shutil.copytree(
        data_root / "labels" / "cataract-101", tmp_path / "set", copy_function=shutil.copyfile
    )
    directory.chmod(0o700)
    recording = open_recording(copy_to_videos_directory(held_out_video, directory, "case_269.mp4"))
    assert recording.surgeon == "4"
    assert recording.read_labels(14734 / 25).task_spans[0] == Span(68 / 25, 1043 / 25, "Incision")


def test_published_cataract_1k_layout_is_discovered(data_root, held_out_video, tmp_path):
    video = shutil.copy(held_out_video, tmp_path / "case_4687.mp4")
    recording = open_recording(video, labels=data_root / "labels" / "cataract-1k")
    assert recording.surgeon == "PU"
    assert recording.read_labels(3600).task_spans[0] == Span(13.28, 16.9, "Incision")


def test_shared_label_file_applies_only_to_listed_recordings(held_out_video, tmp_path):
    videos = [shutil.copy(held_out_video, tmp_path / f"{name}.mp4") for name in ("a", "b")]
    (export := tmp_path / "labels.csv").write_text("recording,start,end,label\nb,0,1,Cut\n")
    for label_path in (export, tmp_path / "external"):
        (tmp_path / "external").mkdir(exist_ok=True)
        shutil.copy(export, tmp_path / "external")
        assert [open_recording(video, labels=label_path).read_labels(9) for video in videos] == [
            None,
            Labels((Span(0, 1, "Cut"),)),
        ]


def test_last_label_path_takes_priority_and_overridden_files_are_reported(
    operations, tmp_path, run_cli
):
    for name, numbers in (("early", (1, 2)), ("late", (2, 3))):
        (tmp_path / name).mkdir()
        for number in numbers:
            write_labels(tmp_path / name / f"synthetic_{number}.csv", Labels((Span(0, 1, name),)))
    options = ("--labels", tmp_path / "early", "--labels", tmp_path / "late", "--json")
    descriptions = json.loads(run_cli("inspect", operations, *options)[1])["recordings"]
    tasks = [
        description["labels"] and list(description["labels"]["seconds"])
        for description in descriptions
    ]
    assert tasks == [["early"], ["late"], ["late"], None]
    assert str(tmp_path / "early" / "synthetic_2.csv") in " ".join(descriptions[1]["problems"])
    stderr = run_cli(
        "convert",
        operations / "synthetic_2.mp4",
        *options,
        "--inputs",
        "kinematics",
        "--out",
        tmp_path / "bag",
    )[2]
    assert f"in {tmp_path / 'early'}: synthetic_2.csv" in stderr
    assert f"in {operations}: synthetic_2.csv" in stderr


def test_declared_rate_disambiguates_frame_numbers(copy_case):
    label_file = copy_case("phases-at-1-fps") / "01.csv"
    label_file.write_text(label_file.read_text().replace("Frame", "Frame (1 fps)"))
    (description,) = api.inspect(".")["recordings"]
    assert list(description["labels"]["seconds"].values()) == [34, 34, 32]


def test_recording_names_match_loosely_and_unmatched_rows_are_reported(copy_case):
    with (copy_case("unmatched-names") / "l.csv").open("a") as file:
        file.write("03,0,5,cut\n")
    report = api.inspect(".", labels="l.csv")
    metadata = [
        (item["surgeon"], item["video_lag_s"], item["labels"]["seconds"])
        for item in report["recordings"]
    ]
    assert metadata == [("A", 2.4, {"cut": 5}), ("B", 0.5, {"cut": 5})]
    assert [warning.partition(": ")[2] for warning in report["notes"]] == [
        "its rows for '03' match no recording"
    ]


def test_exact_name_match_takes_priority_over_loose_match(copy_case):
    shutil.copy(copy_case("unmatched-names") / "01.mp4", "1.mp4")
    assert open_recording("01.mp4", labels="l.csv").read_labels(20) is None
    assert open_recording("1.mp4", labels="l.csv").read_labels(20).spans == (Span(0, 5, "cut"),)
