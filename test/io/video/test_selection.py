"""Skipping the frames that no tick or preview needs must not change the others, or their stamps."""

import re
import subprocess
import sys
from dataclasses import dataclass, replace
from fractions import Fraction

import av
import numpy as np
import pytest
from support.helpers import ROOT, open_recording

from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.table import extract_table
from surgical_task_ros.io.video.decoder import VideoDecoder
from surgical_task_ros.io.video.reader import VideoFile
from surgical_task_ros.io.video.selection import PreviewSelection, TickSelection
from surgical_task_ros.review.media import write_preview

FRAME_COUNT, RATE_HZ = 100, 25
H264_OPTIONS = {"bf": "3", "x264-params": "b-adapt=0:scenecut=0"}
# The file name, the encoder and its options. Each has non-reference frames.
CLIPS = {
    "h264.mp4": ("libx264", H264_OPTIONS),
    "h264.ts": ("libx264", H264_OPTIONS),
    "h264.avi": ("libx264", H264_OPTIONS),
    "long-runs.mp4": ("libx264", {"bf": "12", "x264-params": "b-adapt=0:scenecut=0:b-pyramid=0"}),
    "mpeg4.avi": ("mpeg4", {"bf": "2"}),
    "packed-1.avi": ("mpeg4", {"bf": "1"}),
    "packed-2.avi": ("mpeg4", {"bf": "2"}),
}
VOP_START, PACKED_MARKER = b"\0\0\1\xb6", b"\0\0\1\xb2DivX503b1393p"
PLACEHOLDER = VOP_START + b"\x50\x4f"  # A P-frame that is not coded.


@dataclass
class FrameList:
    """A source of frames that are already decoded, so that no selection applies to it."""

    frames: list
    files: tuple
    inputs = ("video",)

    def iter_samples(self):
        return iter(self.frames)


def pack_b_frames(packets):
    """Rewrite MPEG-4 packets as DivX does: P, B1, B2 become P + B1, B2, and a placeholder."""
    data = [bytes(packet) for packet in packets]
    types = "".join("IPBS"[item[item.index(VOP_START) + 4] >> 6] for item in data)
    data[0] = data[0].replace(VOP_START, PACKED_MARKER + VOP_START)
    for run in re.finditer("B+", types):
        start, stop = run.span()
        data[start - 1 : stop] = [
            data[start - 1] + data[start],
            *data[start + 1 : stop],
            PLACEHOLDER,
        ]
    for index, (source, content) in enumerate(zip(packets, data, strict=True)):
        packet = av.Packet(content)
        packet.stream, packet.time_base = source.stream, Fraction(1, RATE_HZ)
        packet.pts = packet.dts = index
        packet.is_keyframe = source.is_keyframe
        yield packet


def write_clip(directory, name, size=(128, 48)):
    """Write a video whose frame N is white in the first N + 10 of each 128 parts of its width."""
    codec, options = CLIPS[name]
    with av.open(str(path := directory / name), "w") as container:
        stream = container.add_stream(codec, RATE_HZ, options, width=size[0], height=size[1])
        packets = []
        for number in range(FRAME_COUNT):
            image = np.full((size[1], size[0], 3), 60, np.uint8)
            image[:, : (number + 10) * size[0] // 128] = 200
            packets += stream.encode(av.VideoFrame.from_ndarray(image, "bgr24"))
        packets += stream.encode()
        container.mux(list(pack_b_frames(packets)) if name.startswith("packed") else packets)
    return path


def read_frame_number(frame):
    return round((frame.pixels() > 130).mean() * 128) - 10


@pytest.fixture
def decoded_frames(monkeypatch):
    """The list of all frames that any decoder has output."""
    frames, decode = [], VideoDecoder._decode_packet

    def record_frames(self, packet):
        frames.extend(output := decode(self, packet))
        return output

    monkeypatch.setattr(VideoDecoder, "_decode_packet", record_frames)
    return frames


def assert_equal_features(recording, config):
    actual = extract_table(recording, config)
    decoded = FrameList(list(recording.sources[0].iter_samples()), recording.sources[0].files)
    expected = extract_table(replace(recording, sources=(decoded,)), config)
    np.testing.assert_array_equal(actual.stamps_ns, expected.stamps_ns)
    np.testing.assert_equal(actual.blocks, expected.blocks)


@pytest.mark.parametrize("name", CLIPS)
@pytest.mark.parametrize("rate_hz", [1, 10])
def test_tick_selection_keeps_the_features(tmp_path, name, rate_hz):
    recording = open_recording(write_clip(tmp_path, name))
    assert_equal_features(recording, FeatureConfig(("video",), rate_hz=rate_hz))


def test_features_decode_fewer_frames(tmp_path, decoded_frames):
    recording = open_recording(write_clip(tmp_path, "h264.mp4"))
    assert len(extract_table(recording, FeatureConfig(("video",), rate_hz=1))) == 4
    assert len(decoded_frames) < 0.75 * FRAME_COUNT


@pytest.mark.parametrize("name", ["corrupt-frame/op.mp4", "missing-keyframe/op.ts"])
def test_tick_selection_keeps_the_features_of_a_damaged_video(name):
    recording = open_recording(ROOT / "test" / "files" / name)
    assert_equal_features(recording, FeatureConfig(("video",), rate_hz=1))


@pytest.mark.parametrize(
    ("name", "size"),
    [("h264.mp4", (128, 48)), ("h264.mp4", (1280, 720)), ("packed-1.avi", (128, 48))],
)
def test_tick_selection_decodes_fewer_frames(tmp_path, decoded_frames, name, size):
    frames = list(
        VideoFile(write_clip(tmp_path, name, size), selection=TickSelection(1)).iter_samples()
    )
    assert [frame.stamp_ns for frame in frames] == list(range(0, 4 * 10**9, 40_000_000))
    assert [read_frame_number(frame) for frame in frames[::RATE_HZ]] == [0, 25, 50, 75]
    assert len(decoded_frames) < 0.75 * FRAME_COUNT  # Half of the frames are references.


@pytest.mark.parametrize("name", ["h264.mp4", "packed-1.avi"])
def test_unexpected_reads_give_the_right_pixels(tmp_path, decoded_frames, name):
    video = VideoFile(write_clip(tmp_path, name), selection=TickSelection(1))
    assert list(map(read_frame_number, video.iter_samples())) == list(range(FRAME_COUNT))
    assert len(decoded_frames) < 1.5 * FRAME_COUNT


def test_tick_selection_follows_overridden_stamps(tmp_path, decoded_frames):
    stamps_ns = tuple(10**12 + number * 10**9 // 30 + (number > 0) for number in range(FRAME_COUNT))
    video = VideoFile(write_clip(tmp_path, "h264.mp4"), stamps_ns, selection=TickSelection(1))
    frames = list(video.iter_samples())
    assert tuple(frame.stamp_ns for frame in frames) == stamps_ns
    assert [read_frame_number(frame) for frame in frames[::30]] == [0, 30, 60, 90]
    assert len(decoded_frames) < 0.75 * FRAME_COUNT


@pytest.mark.parametrize("name", CLIPS)
def test_preview_shows_each_frame_at_its_time(tmp_path, name):
    write_preview(open_recording(write_clip(tmp_path, name, (256, 96))), tmp_path / "out.mp4", 128)
    frames = list(VideoFile(tmp_path / "out.mp4").iter_samples())
    assert frames[0].pixels().shape == (48, 128, 3)
    numbers = [frame.stamp_ns * RATE_HZ / 10**9 for frame in frames]
    assert list(map(read_frame_number, frames)) == numbers
    assert np.diff([*numbers, FRAME_COUNT]).max() <= 5  # Two periods of the preview.


@pytest.mark.parametrize("name", ["h264.mp4", "mpeg4.avi", "packed-1.avi"])
def test_preview_selection_omits_frames_only_above_its_rate(tmp_path, name):
    video = VideoFile(write_clip(tmp_path, name))
    counts = [
        len(list(replace(video, selection=PreviewSelection(rate_hz, 480)).iter_samples()))
        for rate_hz in (10, RATE_HZ)
    ]
    assert counts[0] < 0.6 * FRAME_COUNT
    assert counts[1] == FRAME_COUNT


def test_segment_can_start_previews_before_its_slow_imports():
    code = (
        "import sys, surgical_task_ros.api._segment; print({'numba', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
