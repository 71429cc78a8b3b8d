from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from support.helpers import open_recording

from surgical_task_ros import api
from surgical_task_ros.core.samples import Frame
from surgical_task_ros.io.video.writer import write_video

NS_PER_MS = 1_000_000
VIDEO_FORMATS = {
    "a.mp4": ("libx264", "yuv420p", {"movflags": "faststart"}, {}),
    "a.mkv": ("libx264", "yuv420p", {}, {}),
    "a.avi": ("mpeg4", "yuv420p", {}, {}),
    "reordered.avi": ("mpeg4", "yuv420p", {}, {"bf": "2"}),
    "interlaced.mpg": ("mpeg2video", "yuv420p", {}, {"flags": "+ildct+ilme", "bf": "2"}),
    "a.dv": ("dvvideo", "yuv420p", {}, {}),
}


def write_ramp_video(path):
    """Write 3 s at 25 Hz in which frame n has the intensity 3n, and return `path`."""
    codec, pixel_format, container_options, codec_options = VIDEO_FORMATS[path.name]
    with av.open(str(path), "w", options=container_options) as container:
        stream = container.add_stream(
            codec, 25, codec_options, width=720, height=576, pix_fmt=pixel_format
        )
        for index in range(75):
            frame = av.VideoFrame.from_ndarray(np.full((576, 720, 3), 3 * index, np.uint8), "bgr24")
            frame.pts, frame.time_base = index, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("name", VIDEO_FORMATS)
def test_frames_are_decoded_in_presentation_order_with_their_stamps(tmp_path, name):
    frames = list(open_recording(write_ramp_video(tmp_path / name)).iter_samples())
    assert [frame.stamp_ns for frame in frames] == [40 * NS_PER_MS * index for index in range(75)]
    np.testing.assert_allclose(
        [frame.pixels().mean() for frame in frames], 3 * np.arange(75), atol=8
    )
    assert api.inspect(tmp_path / name)["recordings"][0]["duration_s"] == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize("size", [(1920, 1080), (1002, 722), (1001, 725)])
@pytest.mark.parametrize(("codec", "pixel_format"), [("ffv1", "yuv420p"), ("mjpeg", "yuvj420p")])
def test_subsampled_rows_equal_rows_of_the_full_image(tmp_path, codec, pixel_format, size):
    noise = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream(
            codec, 25, width=size[0], height=size[1], pix_fmt=pixel_format
        )
        container.mux(
            [*stream.encode(av.VideoFrame.from_ndarray(noise, "bgr24")), *stream.encode()]
        )
    frame = next(open_recording(tmp_path / "a.mkv").iter_samples())
    assert np.array_equal(frame.get_subsampled_rows(), frame.pixels()[:: size[1] // 240])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.dv"])
def test_truncated_video_is_rejected(tmp_path, run_invalid_command, name):
    path = write_ramp_video(tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * 0.71)])
    assert name in run_invalid_command("inspect", path)


def test_unknown_codec_is_reported(tmp_path, run_invalid_command):
    path = write_ramp_video(tmp_path / "a.avi")
    path.write_bytes(path.read_bytes().replace(b"FMP4", b"QQQQ"))
    assert "its codec is unknown" in run_invalid_command("inspect", path)


@pytest.mark.parametrize(
    ("degrees", "is_mirrored"), [(90, False), (180, False), (-90, False), (0, True)]
)
def test_display_matrix_is_applied(tmp_path, degrees, is_mirrored):
    image = np.zeros((48, 64, 3), np.uint8)
    image[:16, :16] = 255
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=48)
        stream.set_display_rotation(degrees, hflip=is_mirrored)
        for _ in range(2):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode())
    expected = np.rot90(image, degrees // 90)[:, :: -1 if is_mirrored else 1]
    assert (
        np.abs(
            next(open_recording(tmp_path / "a.mp4").iter_samples()).pixels() - expected.astype(int)
        ).mean()
        < 5
    )


def test_leading_cover_image_stream_is_skipped(tmp_path):
    with av.open(str(tmp_path / "a.mov"), "w") as container:
        cover = container.add_stream("mjpeg", 1, width=32, height=32, pix_fmt="yuvj420p")
        motion = container.add_stream("libx264", 25, width=64, height=48)
        for stream, frame_count in ((cover, 1), (motion, 25)):
            black = np.zeros((stream.codec_context.height, stream.codec_context.width, 3), np.uint8)
            for _ in range(frame_count):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(black, "bgr24")))
            container.mux(stream.encode())
    assert [
        frame.pixels().shape for frame in open_recording(tmp_path / "a.mov").iter_samples()
    ] == [(48, 64, 3)] * 25


def test_variable_frame_rate_preserves_stamps(tmp_path):
    times_ms = [0, 30, 100, 110, 500, 533]
    write_video(
        path := tmp_path / "a.mp4",
        (Frame.of(time_ms * NS_PER_MS, np.zeros((48, 64, 3), np.uint8)) for time_ms in times_ms),
    )
    assert [
        frame.stamp_ns // NS_PER_MS for frame in open_recording(path).iter_samples()
    ] == times_ms


def test_playlist_with_a_video_suffix_is_rejected(tmp_path, run_invalid_command):
    write_ramp_video(tmp_path / "a.avi")
    (path := tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.avi\n")
    assert "not a video" in run_invalid_command("inspect", path)


def test_image_sequence_requires_fps_and_supports_crop(tmp_path, run_invalid_command):
    for number in (8, 10, 100):
        cv2.imwrite(str(tmp_path / f"left_2_{number}.png"), np.full((20, 60, 3), number, np.uint8))
    assert "--fps" in run_invalid_command("inspect", tmp_path)
    frames = list(open_recording(tmp_path, fps=2, crop="right").iter_samples())
    assert [
        (frame.stamp_ns // NS_PER_MS, frame.pixels().shape, frame.pixels().max())
        for frame in frames
    ] == [(0, (20, 30, 3), 8), (1000, (20, 30, 3), 10), (46_000, (20, 30, 3), 100)]
    assert "limit of 24 h" in run_invalid_command("inspect", tmp_path, "--fps", "0.0001")
