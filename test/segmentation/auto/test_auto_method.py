"""The time scale, feature selection and hierarchy levels of `auto`."""

from dataclasses import replace

import numpy as np
import pytest
from support.helpers import STORED, open_recording

from surgical_task_ros import api
from surgical_task_ros.core.samples import NS_PER_S, Frame, Jaw, Pose
from surgical_task_ros.core.spans import Labels, Span, find_runs
from surgical_task_ros.features.backbone import sources
from surgical_task_ros.features.table import extract_table
from surgical_task_ros.io.annotations.table import read_labels, write_labels
from surgical_task_ros.io.kinematics.table import write_kinematics
from surgical_task_ros.io.video.writer import write_video
from surgical_task_ros.segmentation.store import load_segmenter

KINEMATICS = ["PSM1", "PSM1/jaw", "PSM2", "PSM2/jaw"]


def write_transformed_kinematics(operations, directory, transform, inputs=KINEMATICS):
    directory.mkdir()
    for video in sorted(operations.glob("*.mp4")):
        samples = transform(open_recording(video).iter_samples(KINEMATICS))
        write_kinematics(directory / f"{video.stem}.kinematics.csv", inputs, samples)
        (directory / f"{video.stem}.csv").write_text(video.with_suffix(".csv").read_text())
    return directory


def get_segment_starts(segmentation):
    return {(segment.recording, segment.span.start_s) for segment in segmentation.segments}


def compute_mean_duration_s(segmentation):
    return np.mean([segment.span.end_s - segment.span.start_s for segment in segmentation.segments])


def test_slower_robot_gets_longer_segments(operations, tmp_path):
    def scale_stamps(samples):
        return (replace(sample, stamp_ns=5 * sample.stamp_ns) for sample in samples)

    slow = api.segment(write_transformed_kinematics(operations, tmp_path / "data", scale_stamps))
    original = api.segment(operations, inputs="kinematics")
    assert compute_mean_duration_s(slow) > 1.7 * compute_mean_duration_s(original)


def test_noise_of_an_idle_arm_is_not_amplified(operations, tmp_path):
    rng = np.random.default_rng(0)

    def add_idle_arm(samples):
        for sample in samples:
            yield sample
            if sample.input == "PSM1":
                noise = rng.normal(0, 2e-6, 8).tolist()
                yield Pose(sample.stamp_ns, "PSM3", noise[:3], [*noise[3:6], 1])
                yield Jaw(sample.stamp_ns, "PSM3", noise[7])

    inputs = [*KINEMATICS, "PSM3", "PSM3/jaw"]
    data = write_transformed_kinematics(operations, tmp_path / "data", add_idle_arm, inputs)
    api.segment(data, tmp_path / "out", page=False)
    segmenter = load_segmenter(tmp_path / "out")
    table = extract_table(open_recording(data / "synthetic_1.kinematics.csv"), segmenter.features)
    for group in segmenter.clusterer.decoders[0].extractor.transform(table).groups:
        assert group.values[:, 2].std() < 0.05 * group.values[:, :2].std()


def test_short_gap_is_labeled_and_long_gap_is_not(operations, tmp_path):
    def insert_gaps(samples):
        for sample in samples:
            time_s = sample.stamp_ns / NS_PER_S
            if not (3 < time_s < 4 or 8 < time_s < 20):
                yield sample

    data = write_transformed_kinematics(operations, tmp_path / "data", insert_gaps)
    labels = api.segment(data).labels["synthetic_1"]
    assert labels.get_labeled_mask(np.array([3.5, 14])).tolist() == [True, False]


def test_hierarchy_levels_are_nested_and_selected_without_refitting(operations, tmp_path):
    model = tmp_path / "default"
    default = api.segment(operations, model, page=False)
    cluster_count = len(default.typical)
    coarse, fine = (
        api.segment(operations, tmp_path / str(count), model=model, clusters=count, page=False)
        for count in (cluster_count - 1, cluster_count + 4)
    )
    assert (len(coarse.typical), len(fine.typical)) == (cluster_count - 1, cluster_count + 4)
    assert get_segment_starts(coarse) < get_segment_starts(default) < get_segment_starts(fine)
    by_duration = api.segment(operations, model=model, span_s=compute_mean_duration_s(fine))
    reloaded = api.segment(operations, model=tmp_path / str(cluster_count + 4))
    assert by_duration.labels == reloaded.labels == fine.labels


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--span", "70"], "closest hierarchy level"),
        (["--clusters", "200"], "must be from 1 to"),
        (["--span", "3", "--clusters", "4"], "one of them"),
        (["--model", STORED / "auto", "--span", "3"], "format 1"),
    ],
)
def test_unavailable_hierarchy_level_is_rejected(
    operations, tmp_path, run_invalid_command, options, message
):
    error = run_invalid_command("segment", operations, "--out", tmp_path / "out", *options)
    assert message in error
    assert not (tmp_path / "out").exists()


def test_whole_operations_are_segmented_into_phases_with_the_backbone(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "DEFAULT_BACKBONE", str(STORED / "backbone/backbone"))
    rng = np.random.default_rng(0)
    scenes = rng.integers(30, 225, (6, 4, 4, 3)).repeat(16, 1).repeat(16, 2)
    for name in "012":
        phases = np.repeat(range(6), rng.integers(45, 85, 6))
        images = (
            (scenes[phase] + rng.integers(-25, 25, 3)).astype(np.uint8)
            for phase in phases.repeat(3)
        )
        frames = (Frame.of(index * NS_PER_S // 3, image) for index, image in enumerate(images))
        write_video(tmp_path / f"{name}.mp4", frames, 3)
        spans = (Span(start, stop, str(phases[start])) for start, stop in find_runs(phases))
        write_labels(tmp_path / f"{name}.csv", Labels(tuple(spans)))
    scores = api.evaluate(tmp_path, method="auto", jobs=1)
    assert scores["seg_acc"] > 0.95 > 0.9 > scores["blind"]["seg_acc"]
    assert scores["nmi"] > 0.85 > 0.8 > scores["blind"]["nmi"]
    for name, labels in api.segment(tmp_path, jobs=1).labels.items():
        expected_starts_s = [span.start_s for span in read_labels(tmp_path / f"{name}.csv").spans]
        starts_s = [span.start_s for span in labels.task_spans]
        assert starts_s == pytest.approx(expected_starts_s, abs=6)  # A phase lasts 45 s or more.


def test_auto_beats_the_blind_baseline_on_desk(data_root):
    scores = api.evaluate(data_root / "desk", method="auto")
    for key, margin in {"seg_acc": 0.05, "boundary_f1": 0.1, "nmi": 0.15}.items():
        assert scores[key] > scores["blind"][key] + margin, key
