"""Cut, joined and damaged videos: every command must see the same frames at the same times."""

import json
import shutil
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from support.helpers import ROOT, open_recording

from surgical_task_ros import api
from surgical_task_ros.io.video.reader import VideoFile
from surgical_task_ros.review.media import compute_motion, write_preview

FILES = ROOT / "test" / "files"
PERIOD_NS = 40_000_000
B_FRAMES = {"bf": "2", "sc_threshold": "0"}
FIXED_B_FRAMES = B_FRAMES | {"x264-params": "b-adapt=0"}
# The path, and the duration in seconds and count of decodable frames at 10 Hz.
CASES = [
    ("concatenated-stream/op.ts", 12, 120),
    ("missing-keyframe/op.ts", 8, 80),
    ("corrupt-frame/op.mp4", 6, 59),
]


def write_clip(path, codec, options=(), *, size=(64, 48), first_pts=0, first_packet=0):
    """Write 40 frames at 25 Hz, with a keyframe every 10, and return `path`."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, {"g": "10", **dict(options)})
        stream.codec_context.width, stream.codec_context.height = size
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        packets = []
        for index in range(40):
            image = np.full((*size[::-1], 3), 60 + index, np.uint8)
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts, frame.time_base = first_pts + index, Fraction(1, 25)
            packets += stream.encode(frame)
        container.mux((packets + stream.encode())[first_packet:])
    return path


def overwrite_packet(path, index):
    with av.open(str(path)) as container:
        packet = list(container.demux())[index]
    data = bytearray(path.read_bytes())
    start = data.index(bytes(packet), packet.pos)
    data[start : start + packet.size] = b"\xff" * packet.size
    path.write_bytes(data)


def read_frame_numbers(path):
    """Return the decoded frames' stamps in periods, after checking that `inspect` agrees."""
    stamps_ns = [frame.stamp_ns for frame in open_recording(path).iter_samples()]
    (stream,) = api.inspect(path)["recordings"][0]["streams"]
    assert (stream["samples"], stream["end_s"]) == (len(stamps_ns), stamps_ns[-1] / 1e9)
    return [stamp_ns / PERIOD_NS for stamp_ns in stamps_ns]


def count_frames(path):
    with av.open(str(path)) as container:
        return sum(1 for _ in container.decode(video=0))


@pytest.mark.parametrize(("name", "duration_s", "frame_count"), CASES)
def test_all_commands_share_the_time_base(tmp_path, name, duration_s, frame_count):
    path, tick_count = FILES / name, 10 * duration_s
    api.convert(path, tmp_path / "bag")
    for source in (path, tmp_path / "bag"):
        (description,) = api.inspect(source)["recordings"]
        assert description["duration_s"] == pytest.approx(duration_s, abs=0.01)
        assert description["streams"][0]["samples"] == frame_count
    recording = open_recording(path)
    stamps_ns = [frame.stamp_ns for frame in recording.iter_samples()]
    assert (len(stamps_ns), stamps_ns[0]) == (frame_count, 0)
    assert stamps_ns[-1] == (tick_count - 1) * 10**8
    np.testing.assert_allclose(VideoFile(path).get_frame_times_s(), np.arange(tick_count) / 10)
    assert recording.get_declared_duration_s() == pytest.approx(duration_s)
    assert compute_motion(recording).duration_s == pytest.approx(duration_s)
    write_preview(recording, tmp_path / "preview.mp4", 720)
    assert VideoFile(tmp_path / "preview.mp4").read_stamps_ns() == stamps_ns
    assert not VideoFile(path).is_browser_playable()
    api.export(path, tmp_path / "set", format="lerobot")
    assert json.loads((tmp_path / "set/meta/info.json").read_text())["total_frames"] == tick_count
    api.export(path, tmp_path / "elan", format="elan")  # A player has another time base.
    assert count_frames(tmp_path / "elan/op.mp4") == tick_count


@pytest.mark.parametrize(("name", "duration_s", "frame_count"), CASES)
def test_recognize_covers_the_decodable_frames(get_model, name, duration_s, frame_count):
    timeline = api.recognize(get_model(inputs="video"), FILES / name)
    assert timeline.times_s[0] == 0
    assert timeline.times_s[-1] == pytest.approx(duration_s - 0.1, abs=0.15)


@pytest.mark.parametrize(("name", "count"), [("corrupt-frame", 1), ("missing-keyframe", 30)])
def test_skipped_frames_are_reported(tmp_path, run_cli, name, count):
    directory = shutil.copytree(FILES / name, tmp_path / name)
    expected = f"skipped {count} of the samples of video"
    assert expected in api.inspect(directory)["recordings"][0]["problems"][0]
    status, _, errors = run_cli("export", directory, "--format", "lerobot", "--out", tmp_path / "a")
    assert (status, errors.count(expected)) == (0, 1)


@pytest.mark.parametrize("first_pts", [0, 100, 5000])
@pytest.mark.parametrize(("suffix", "codec"), [(".ts", "libx264"), (".mpg", "mpeg2video")])
def test_concatenated_parts_play_in_sequence(tmp_path, suffix, codec, first_pts):
    part = tmp_path / f"part{suffix}"
    parts = [
        write_clip(part, codec, B_FRAMES, first_pts=pts).read_bytes() for pts in (first_pts, 0, 0)
    ]
    (path := tmp_path / f"a{suffix}").write_bytes(b"".join(parts))
    assert read_frame_numbers(path) == list(range(120))


@pytest.mark.parametrize("name", ["a.ts", "a.mp4", "a.mkv", "a.avi", "a.mpg"])
def test_video_starts_at_its_first_keyframe(tmp_path, name):
    path = write_clip(tmp_path / name, "libx264", FIXED_B_FRAMES, first_packet=3)
    assert read_frame_numbers(path) == list(range(30))
    assert next(open_recording(path).iter_samples()).pixels().mean() == pytest.approx(70, abs=3)


@pytest.mark.parametrize(
    ("name", "codec", "size", "index"),
    [
        ("a.mkv", "libx264", (64, 48), 15),
        ("a.avi", "mjpeg", (64, 48), 15),
        ("a.avi", "mpeg4", (64, 48), 15),
        ("a.webm", "libvpx", (64, 48), 15),
        ("a.mp4", "libx264", (1280, 720), 15),  # Decoded on several threads.
        ("a.mp4", "libx264", (1280, 720), 37),
    ],
)
def test_only_the_corrupt_frame_is_skipped(tmp_path, name, codec, size, index):
    options = {"preset": "ultrafast"} if codec == "libx264" else {}
    overwrite_packet(path := write_clip(tmp_path / name, codec, options, size=size), index)
    assert read_frame_numbers(path) == [number for number in range(40) if number != index]
    assert len(VideoFile(path).get_frame_times_s()) == 40


def test_frames_after_a_corrupt_keyframe_keep_their_stamps(tmp_path):
    overwrite_packet(path := write_clip(tmp_path / "a.mp4", "libx264", FIXED_B_FRAMES), 20)
    numbers = read_frame_numbers(path)
    assert (numbers[:19], numbers[-10:]) == (list(range(19)), list(range(30, 40)))


def test_corrupt_frame_consumes_its_sidecar_stamp():
    frames = VideoFile(FILES / "corrupt-frame/op.mp4", tuple(range(100, 160))).iter_samples()
    expected = [stamp_ns for stamp_ns in range(100, 160) if stamp_ns != 139]
    assert [frame.stamp_ns for frame in frames if frame.is_valid] == expected


def test_non_square_pixels_are_scaled(tmp_path):
    path = FILES / "anamorphic/op.mp4"
    assert api.inspect(path)["recordings"][0]["streams"][0]["detail"] == "192×108"
    recording = open_recording(path)
    assert next(recording.iter_samples()).pixels().shape == (108, 192, 3)
    write_preview(recording, tmp_path / "a.mp4", 720)
    assert next(VideoFile(tmp_path / "a.mp4").iter_samples()).pixels().shape == (108, 192, 3)


@pytest.mark.parametrize(("degrees", "shape"), [(0, (1080, 1920, 3)), (90, (1920, 1080, 3))])
def test_pixels_are_scaled_before_rotation(tmp_path, degrees, shape):
    image = np.random.default_rng(0).integers(256, size=(1080, 1440, 3), dtype=np.uint8)
    with av.open(str(path := tmp_path / "a.MP4"), "w", "mp4") as container:
        stream = container.add_stream("mpeg4", 25, width=1440, height=1080)
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)
        stream.set_display_rotation(degrees)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")) + stream.encode())
    frame = next(open_recording(path).iter_samples())
    assert frame.pixels().shape == shape
    assert np.array_equal(frame.get_subsampled_rows(), frame.pixels()[:: shape[0] // 240])


def test_importing_recordings_loads_no_video_library():
    modules = ", ".join(f"surgical_task_ros.io.{name}" for name in ("names", "recording", "probe"))
    code = f"import sys, {modules}; print(*{{'av', 'cv2'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
