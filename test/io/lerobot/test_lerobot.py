import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet
from support.bags import START_NS, write_test_bag
from support.helpers import open_recording

from surgical_task_ros import api
from surgical_task_ros.core.samples import NS_PER_S, Frame, Pose
from surgical_task_ros.core.spans import Span
from surgical_task_ros.io import messages
from surgical_task_ros.io.kinematics.table import write_kinematics
from surgical_task_ros.io.lerobot.episodes import get_state_names
from surgical_task_ros.io.video.reader import VideoFile
from surgical_task_ros.io.video.writer import write_video

DATA_PATH = "data/chunk-000/file-000.parquet"


def read_column(directory, name):
    return np.array(parquet.read_table(directory / DATA_PATH)[name].to_pylist())


def test_export_round_trips_a_recording(video_copy, tmp_path):
    video_copy.with_name("recordings.csv").write_text(f"recording,surgeon\n{video_copy.stem},Ana\n")
    api.export(video_copy, dataset := tmp_path / "set", format="lerobot")
    assert (open_recording(dataset).name, open_recording(dataset).surgeon) == (
        video_copy.stem,
        "Ana",
    )
    for original, imported in zip(api.read(video_copy), api.read(dataset), strict=True):
        assert (original.time_s, original.task) == (
            pytest.approx(imported.time_s, abs=2e-3),
            imported.task,
        )
        original_pose, imported_pose = original.samples["PSM2"], imported.samples["PSM2"]
        assert (imported_pose.position, imported_pose.frame_id) == (
            pytest.approx(original_pose.position, abs=1e-6),
            original_pose.frame_id,
        )
    assert (
        np.abs(
            imported.samples["video"].pixels() - original.samples["video"].pixels().astype(int)
        ).mean()
        < 4
    )
    assert np.array_equal(
        read_column(dataset, "action")[:-1], read_column(dataset, "observation.state")[1:]
    )


def test_setpoints_are_exported_as_actions_with_continuous_quaternions(tmp_path):
    def iter_messages():
        for index in range(60):
            pose = Pose(
                START_NS + index * NS_PER_S // 30,
                "",
                (index / 1000, 0, 0),
                (0, 0, 0, (-1) ** index),
            )
            yield "/PSM1/measured_cp", messages.encode_sample(pose)
            yield "/PSM1/setpoint_cp", messages.encode_sample(replace(pose, position=(0.5, 0, 0)))

    api.export(
        write_test_bag(tmp_path / "a", iter_messages()),
        dataset := tmp_path / "set",
        format="lerobot",
        rate_hz=10,
    )
    state, action = read_column(dataset, "observation.state"), read_column(dataset, "action")
    np.testing.assert_allclose(state[:, 0], np.arange(20) * 0.003, atol=1e-7)
    assert (set(action[:, 0]), set(state[:, 6]), set(action[:, 6])) == ({0.5}, {1}, {1})


def test_exported_segments_have_continuous_quaternions(held_out_video, tmp_path):
    samples = [
        replace(sample, orientation=np.multiply(sample.orientation, (-1) ** index).tolist())
        for index, sample in enumerate(open_recording(held_out_video).iter_samples(["PSM1"]))
    ]
    write_kinematics(path := tmp_path / "a.kinematics.csv", ["PSM1"], samples)
    api.segment(path, tmp_path / "out", export=True, page=False)
    files = list((tmp_path / "out/segments").glob("*/*.csv"))
    assert len(files) > 2
    for file in files:
        quaternions = np.array(
            [
                sample.orientation
                for sample in open_recording(shutil.copy(file, tmp_path)).iter_samples()
            ]
        )
        assert (quaternions[1:] * quaternions[:-1]).sum(1).min() > 0.9


def write_gray_ramp(path, frame_count):
    path.parent.mkdir(parents=True)
    frames = (
        Frame.of(index * NS_PER_S // 10, np.full((16, 16, 3), 4 * index, np.uint8))
        for index in range(frame_count)
    )
    write_video(path, frames, 10, for_dataset=True)
    return path


def test_episodes_in_a_shared_video_file_get_only_their_frames(tmp_path):
    path = write_gray_ramp(tmp_path / "videos/a.mp4", 60)
    for start, stop in ((0, 22), (22, 41), (41, 60)):
        clip = VideoFile(path, time_range_s=(start / 10, stop / 10))
        frames = list(clip.iter_samples())
        assert (
            clip.read_stamps_ns()
            == [frame.stamp_ns for frame in frames]
            == [index * NS_PER_S // 10 for index in range(stop - start)]
        )
        np.testing.assert_allclose(
            [frame.pixels().mean() for frame in frames], 4 * np.arange(start, stop), atol=2
        )


def test_format_2_with_open_h_names_is_read(tmp_path):
    camera = "observation.images.endoscope.left"
    features = {
        "observation.images.wrist.left": {"dtype": "video"},
        camera: {"dtype": "video"},
        "observation.state": {
            "dtype": "float32",
            "shape": [8],
            "names": [get_state_names(["PSM1", "PSM1/jaw"])],
        },
        "observation.meta.tool": {"dtype": "string"},
        "instruction.text": {"dtype": "string"},
    }
    info = {
        "codebase_version": "v2.1",
        "fps": 10,
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
        "features": features,
    }
    write_gray_ramp(tmp_path / f"videos/chunk-000/{camera}/episode_000003.mp4", 20)
    for directory in ("meta", "data/chunk-000"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "meta/info.json").write_text(json.dumps(info))
    (tmp_path / "meta/episodes.jsonl").write_text('{"episode_index": 3, "length": 20}\n')
    columns = {
        "observation.state": [[0.1, 0.2, 0.3, 0, 0, 0, 1, 0.5]] * 20,
        "instruction.text": ["pick up"] * 5 + ["throw"] * 15,
        "frame_index": range(20),
        "episode_index": [3] * 20,
    }
    parquet.write_table(pyarrow.table(columns), tmp_path / "data/chunk-000/episode_000003.parquet")
    recording = open_recording(tmp_path)
    assert (recording.name, recording.inputs) == ("episode_000003", ("video", "PSM1", "PSM1/jaw"))
    assert recording.read_labels(2).spans == (Span(0, 0.5, "pick up"), Span(0.5, 2, "throw"))
    *_, last_tick = api.read(tmp_path)
    assert (last_tick.samples["PSM1"].position, last_tick.samples["PSM1/jaw"].angle) == (
        [0.1, 0.2, 0.3],
        0.5,
    )
