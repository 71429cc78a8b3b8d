import csv
import shutil
from statistics import mean

import pytest
from support.helpers import STORED_FORMAT_2, open_recording

from surgical_task_ros import api
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.io.annotations.table import read_labels
from surgical_task_ros.segmentation.base import SegmentationConfig

TRIALS = ["D001", "D002", "D003", "D004", "D005", "C001", "C002", "C003", "B001", "B002", "B003"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"inputs": "video"},
        {"pmdd": True},
        {"method": "tsc"},
        {"method": "gmm", "inputs": "kinematics", "denoise": True},
        {"method": "tsc-scae"},
    ],
    ids=str,
)
def test_saved_and_refitted_segmenters_reproduce_the_labels(operations, tmp_path, options):
    expected = api.segment(operations, tmp_path, page=False, **options).labels
    # PMDD merges most of the few segments that `auto` finds in the first three recordings.
    for name in ["synthetic_4"] if "pmdd" in options else expected:
        assert len(expected[name].tasks) > 2
    for name, labels in expected.items():
        assert api.segment(operations / f"{name}.mp4", model=tmp_path).labels == {name: labels}
    assert api.segment(operations, **options).labels == expected


def test_single_recording_is_segmented_without_reading_its_labels(video_copy):
    expected = api.segment(video_copy).labels
    video_copy.with_suffix(".csv").write_bytes(b"\xff not labels")
    assert api.segment(video_copy).labels == expected


def test_recording_without_kinematics_gets_shared_clusters_from_video(operations, video_copy):
    video_copy.with_suffix(".kinematics.csv").unlink()
    labels = api.segment([operations, video_copy]).labels
    assert len(labels[video_copy.stem].tasks & labels["synthetic_1"].tasks) > 2


def test_exported_segments_contain_the_original_poses(operations, tmp_path):
    api.segment(operations, tmp_path, export=True, page=False)
    with (tmp_path / "segments" / "segments.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert sorted(row["label"] for row in rows if row["typical"] == "1") == sorted(
        {row["label"] for row in rows}
    )
    row = rows[2]
    start_s, end_s = float(row["start"]), float(row["end"])
    poses = open_recording(operations / f"{row['recording']}.mp4").iter_samples(["PSM1"])
    expected = [pose for pose in poses if start_s <= round(pose.stamp_ns / 1e9, 3) < end_s]
    exported = open_recording(shutil.copy(tmp_path / "segments" / row["file"], tmp_path))
    assert list(exported.iter_samples(["PSM1"])) == expected
    assert read_labels(tmp_path / f"{row['recording']}.csv").spans[2].task == row["label"]


def test_config_rejects_an_unknown_method():
    with pytest.raises(InputError, match="'magic': choose one of auto, tsc-scae, tsc, gmm"):
        SegmentationConfig("magic")


def test_maximum_seed_is_accepted(video_copy):
    assert api.segment(video_copy, inputs="kinematics", seed=2**32 - 1).segments


@pytest.mark.parametrize(
    ("method", "margins"),
    [
        ("auto", {"seg_acc": 0.07, "boundary_f1": 0.15, "nmi": 0.15}),
        ("tsc-scae", {"seg_acc": 0.03, "boundary_f1": 0.07, "nmi": 0.07}),
        ("tsc", {"seg_acc": 0.03, "boundary_f1": 0.07}),
        ("gmm", {"nmi": 0.07}),
    ],
)
def test_method_beats_the_blind_baseline_on_real_trials(get_trial_path, method, margins):
    scores = api.evaluate(map(get_trial_path, TRIALS), method=method, inputs="kinematics")
    for key, margin in margins.items():
        assert scores[key] > scores["blind"][key] + margin, key


def test_autoencoder_codes_alone_discriminate_tasks(operations, tmp_path):
    # An earlier test has cached these weights. They are trained on the video alone.
    api.segment(operations, tmp_path, method="tsc-scae", page=False)
    assert api.evaluate(operations, method="gmm", inputs="video", autoencoder=tmp_path)["nmi"] > 0.3


def test_multimodal_transitions_match_the_true_boundaries(operations):
    # One run's F1 ranges from 0.44 to 0.58 with the seed, and trained weights vary with the CPU.
    options = {"method": "tsc-scae", "denoise": False, "autoencoder": STORED_FORMAT_2 / "tsc-scae"}
    runs = [api.evaluate(operations, seed=seed, **options) for seed in range(5)]
    assert mean(run["boundary_f1"] - run["blind"]["boundary_f1"] for run in runs) > 0.15
