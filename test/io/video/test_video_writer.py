import json
import os

import av
import numpy as np
import pytest
from support.helpers import ROOT, open_recording

from surgical_task_ros import api
from surgical_task_ros.core.samples import Frame
from surgical_task_ros.io.video.reader import VideoFile
from surgical_task_ros.io.video.writer import ENCODERS, write_video

NS_PER_MS = 1_000_000


@pytest.fixture(params=[("libvpx-vp9", "vp9"), ("mpeg4", "mpeg4")], ids=str)
def codec(request, monkeypatch):
    """Hide all video encoders but one, and return the name of its codec."""
    encoder_name, codec_name = request.param
    hidden_names = {encoder.name for encoder in ENCODERS} - {encoder_name}
    monkeypatch.setattr(av, "codecs_available", av.codecs_available - hidden_names)
    return codec_name


def read_codec(path):
    with av.open(str(path)) as container:
        return container.streams.video[0].codec_context.codec.canonical_name


@pytest.mark.parametrize("fast", [False, True])
def test_other_encoder_preserves_stamps_and_pixels(tmp_path, capfd, codec, fast):
    times_ms = [0, 30, 100, 110, 500, 533]
    images = [np.full((48, 64, 3), 40 * index, np.uint8) for index in range(6)]
    frames = map(Frame.of, np.multiply(times_ms, NS_PER_MS).tolist(), images)
    write_video(path := tmp_path / "a.mp4", frames, fast=fast)
    assert (read_codec(path), capfd.readouterr().err) == (codec, "")
    decoded = list(VideoFile(path).iter_samples())
    assert [frame.stamp_ns // NS_PER_MS for frame in decoded] == times_ms
    np.testing.assert_allclose([frame.pixels() for frame in decoded], images, atol=6)


def test_without_h264_video_is_vp9_and_the_scheduling_policy_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(av, "codecs_available", av.codecs_available - {"libx264", "libopenh264"})
    frames, policy = [Frame.of(0, np.zeros((64, 64, 3), np.uint8))], os.sched_getscheduler(0)
    write_video(tmp_path / "a.mp4", frames, for_dataset=True)
    assert (read_codec(tmp_path / "a.mp4"), os.sched_getscheduler(0)) == ("vp9", policy)


def test_lerobot_metadata_names_the_codec(tmp_path, codec):
    api.export(ROOT / "test/files/anamorphic", dataset := tmp_path / "set", format="lerobot")
    features = json.loads((dataset / "meta/info.json").read_text())["features"]
    assert features["observation.images.endoscope"]["info"]["video.codec"] == codec
    assert [read_codec(path) for path in dataset.rglob("*.mp4")] == [codec]
    stamps_ns = [frame.stamp_ns for frame in open_recording(dataset).iter_samples()]
    assert stamps_ns == [100 * NS_PER_MS * index for index in range(40)]
