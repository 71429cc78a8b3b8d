"""Opening of irregular real-world inputs. Each directory of `test/files` is one case."""

import json
import shutil

import pytest
from support.helpers import STORED, open_recording, read_files

from surgical_task_ros import api

ARM_INPUTS = ["PSM1", "PSM1/jaw"]


def summarize_report(report):
    """Return (duration in s, inputs, seconds per task) by recording name."""
    return {
        description["name"]: (
            round(description["duration_s"], 1),
            [stream["input"] for stream in description["streams"]],
            description["labels"] and description["labels"]["seconds"],
        )
        for description in report["recordings"]
    }


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("trimmed", ".", {"cut": (5, ["video"], None)}),
        ("same-names", ".", {f"video_0{index}": (4, ["video"], None) for index in (1, 2)}),
        ("frames-at-1-fps", "frames --fps 1", {"video01": (20, ["video"], {"A": 10, "B": 10})}),
        ("text-labels", "a.mp4 --labels header.txt", {"a": (20, ["video"], {"cut": 6})}),
        ("comment-column", ".", {"a": (20, ["video"], {"cut": 8, "sew": 12})}),
        ("annotation-tools", ". --labels boris.csv", {"a": (20, ["video"], {"cut": 8.5})}),
        ("other-columns", "a.mp4", {"a": (4, [*ARM_INPUTS, "video"], None)}),
        ("epoch-times", "pj.kinematics.csv", {"pj": (0.1, ARM_INPUTS, None)}),
        ("jaw-in-degrees", ". --units deg", {"a": (4, ARM_INPUTS, None)}),
        ("split-bag", ".", {"monday": (6, [*ARM_INPUTS, "video"], None)}),
        ("dvrk-1", ".", {"a": (4, [*ARM_INPUTS, "video"], None)}),
        (
            "passed-over",
            ".",
            {
                "a": (4, ["video"], {"cut": 3.333, "sew": 0.667}),
                "b": (4, [*ARM_INPUTS, "video"], None),
            },
        ),
    ],
)
def test_inspect_reports_expected_duration_inputs_and_labels(
    copy_case, run_cli, name, arguments, expected
):
    copy_case(name)
    summaries = summarize_report(json.loads(run_cli("inspect", *arguments.split(), "--json")[1]))
    assert list(summaries.items()) == list(expected.items())


@pytest.mark.parametrize(
    ("name", "arguments", "causes"),
    [
        ("phases-at-1-fps", ".", ["01.csv", "cover 4 %"]),
        ("text-labels", "a.mp4 --labels seconds.txt", ["seconds.txt", "seconds or frames"]),
        ("epoch-times", "a.mp4", ["a.kinematics.csv", "never overlap"]),
        ("other-clock", ".", ["a.kinematics.csv", "never overlap"]),
        ("jaw-in-degrees", ".", ["a.kinematics.csv", "PSM1/jaw", "degrees"]),
        ("looped", ".", ["/cam/left/image_raw", "jump back"]),
        ("h264-images", ".", ["bag", "/cam/image_raw/compressed", "'h264'"]),
        ("packet-topic", ".", ["bag", "/cam/image_raw/ffmpeg", "'libx264'"]),
    ],
)
def test_inspect_and_convert_raise_the_same_error(
    copy_case, run_invalid_command, name, arguments, causes
):
    copy_case(name)
    error = run_invalid_command("inspect", *arguments.split())
    assert all(cause in error for cause in causes), error
    assert run_invalid_command("convert", *arguments.split(), "--out", "../bag") == error


@pytest.mark.parametrize(
    ("name", "frame_count", "warning"),
    [
        ("write-ahead-log", 80, "interrupted"),
        ("reindexed", 75, "interrupted"),
        ("one-bad-picture", 79, "skipped 1 of the samples of video"),
        ("trimmed", 125, ""),
    ],
)
def test_inspect_counts_decodable_frames_without_modifying_files(
    copy_case, name, frame_count, warning
):
    original_files = read_files(directory := copy_case(name))
    (description,) = api.inspect(directory)["recordings"]
    images = [frame.pixels() for frame in open_recording(directory).iter_samples(["video"])]
    assert description["streams"][-1]["samples"] == len(images) == frame_count
    assert warning in " ".join(description["problems"])
    assert read_files(directory) == original_files


def test_rotated_video_is_upright_and_bayer_image_is_demosaiced(copy_case):
    assert next(open_recording(copy_case("rotated")).iter_samples()).pixels().shape == (160, 120, 3)
    blue, green, red = (
        next(open_recording(copy_case("compressed-bayer")).iter_samples(["video"]))
        .pixels()
        .mean((0, 1))
    )
    assert red > 3 * max(blue, green)


def test_unused_input_files_are_reported(copy_case):
    (video_directory := copy_case("other-columns") / "video").mkdir()
    shutil.copy("a.mp4", video_directory / "case_A001.avi")
    for name in ("a_labels.csv", "c.h264", "README.txt"):
        (video_directory.parent / name).write_text("start,end,label\n")
    (video_directory.parent / "b.txt").write_text("The light was poor.\n")
    report = api.inspect(".")
    assert list(summarize_report(report)) == ["a", "b", "case_A001"]
    assert "b.kinematics.csv is empty" in report["recordings"][1]["problems"][0]
    warnings = " ".join(report["notes"])
    assert all(name in warnings for name in ("a_labels.csv", "c.h264", "b.txt"))
    assert "README" not in warnings


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("segment {data} --labels {data} --out {out}", "--labels"),
        ("recognize {model} {data} --labels {data}", "--labels"),
        ("segment {data} --denoise --out {out}", "--denoise"),
        ("segment {data} --model {segmenter} --pmdd --out {out}", "--pmdd"),
        ("train {data} --wavelet db4 --out {out}", "--wavelet"),
        ("train {data} --method quellec --backbone x --out {out}", "--backbone"),
        ("recognize {segmenter} {data}", "surgical-task train"),
    ],
)
def test_inapplicable_options_are_rejected(run_invalid_command, tmp_path, arguments, cause):
    paths = {
        "data": STORED / "operation.mp4",
        "model": STORED / "learned",
        "segmenter": STORED / "auto",
    }
    assert cause in run_invalid_command(
        *(argument.format(out=tmp_path, **paths) for argument in arguments.split())
    )


def test_kinematics_table_and_recordings_csv_attach_to_the_video(video_copy):
    video_copy.with_name("recordings.csv").write_text(
        f"Recording;Surgeon;Video lag\n{video_copy.stem};Ana;0,25\n"
    )
    recording = open_recording(video_copy.with_suffix(".kinematics.csv"))
    assert (recording.path, recording.surgeon, recording.video_lag_s) == (video_copy, "Ana", 0.25)
    assert recording.inputs == ("video", "PSM1", "PSM1/jaw", "PSM2", "PSM2/jaw")
