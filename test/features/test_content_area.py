"""Detection of the content area inside a recorder's border."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.helpers import open_recording

from surgical_task_ros import api
from surgical_task_ros.core.samples import Frame
from surgical_task_ros.features.config import BRIGHTNESS, FLOW, WAVELET_MOTION, FeatureConfig
from surgical_task_ros.features.content_area import ContentAreaTracker
from surgical_task_ros.features.extractor import FeatureExtractor
from surgical_task_ros.io.recording import Crop
from surgical_task_ros.io.video.writer import write_video

RNG = np.random.default_rng(0)
TISSUE = cv2.resize(RNG.integers(60, 220, (9, 16, 3), dtype=np.uint8), (960, 540))


def draw_scope(radius, center=(480, 270), black_level=0):
    """Return a circular view of `TISSUE`, in a noisy border that has a time stamp."""
    image = np.clip(RNG.normal(black_level, 3, TISSUE.shape), 0, 255).astype(np.uint8)
    mask = cv2.circle(np.zeros(TISSUE.shape[:2], np.uint8), center, radius, 1, -1) > 0
    image[mask] = TISSUE[mask]
    return cv2.putText(image, "12:04:55", (5, 30), 0, 0.7, (255, 255, 255), 2)


def track_sizes(images, period_s=1.0):
    tracker, sizes = ContentAreaTracker(), []
    for index, image in enumerate(images):
        tracker.update(image, period_s if index else 0)
        sizes.append(tracker.crop(image).shape[1::-1] if tracker.has_content else None)
    return sizes


def approximate_sizes(*sizes):
    return [size and pytest.approx(size, abs=8) for size in sizes]


def add_border(image):
    return cv2.copyMakeBorder(image, 0, 0, 160, 160, cv2.BORDER_CONSTANT)


@pytest.mark.parametrize("black_level", [0, 16])
@pytest.mark.parametrize(
    ("radius", "center", "expected"),
    [(240, (480, 270), (480, 480)), (330, (560, 270), (660, 540)), (900, (480, 270), (960, 540))],
)
def test_area_is_the_bounding_box_of_the_circle(radius, center, expected, black_level):
    assert track_sizes([draw_scope(radius, center, black_level)]) == approximate_sizes(expected)


def test_area_grows_at_once_and_shrinks_after_confirmation():
    small, large = (500, 500), (800, 540)
    images = [draw_scope(radius) for radius in (250, 400, 250, 400, 250, 250, 250)]
    assert track_sizes(images) == approximate_sizes(small, large, large, large, large, large, small)


def test_dark_images_have_no_content_and_keep_the_area():
    dark = np.clip(RNG.normal(12, 5, TISSUE.shape), 0, 255).astype(np.uint8)
    images = [dark, draw_scope(250), dark, draw_scope(250)]
    assert track_sizes(images) == approximate_sizes(None, (500, 500), None, (500, 500))


def test_shadow_that_fades_to_black_is_no_border():
    shaded = (TISSUE * np.clip(np.linspace(-0.5, 1.5, 960), 0, 1)[:, None]).astype(np.uint8)
    assert track_sizes([shaded] * 4) == [(960, 540)] * 4


def test_real_zoom_change_is_followed(data_root):
    paths = sorted((data_root / "cholect50" / "70").iterdir(), key=lambda path: int(path.stem))
    sizes = track_sizes([cv2.imread(str(path)) for path in paths], 4)
    assert np.median(sizes[:100], axis=0) == pytest.approx((345, 270), abs=8)
    assert set(sizes[110:]) == {(480, 270)}


def extract_block(config, frames, block):
    ticks = config.create_synchronizer(0).synchronize(frames)
    return np.array(
        [observation[block] for observation in map(FeatureExtractor(config), ticks)], float
    )


@pytest.fixture(scope="module")
def frames(held_out_video):
    samples = open_recording(held_out_video).iter_samples(["video"])
    return [Frame.of(s.stamp_ns, s.pixels()) for _, s in zip(range(60), samples, strict=False)]


@pytest.mark.parametrize("video", [FLOW, WAVELET_MOTION])
def test_border_does_not_change_the_features(frames, video):
    config = FeatureConfig(("video",), video, consecutive_frames=video == WAVELET_MOTION)
    bordered = [Frame.of(frame.stamp_ns, add_border(frame.pixels())) for frame in frames]
    assert np.array_equal(*(extract_block(config, stream, video) for stream in (frames, bordered)))


def test_crop_option_disables_detection(frames):
    config = FeatureConfig(("video",))
    bordered = [Frame.of(frame.stamp_ns, add_border(frame.pixels())) for frame in frames]
    cropped = list(map(Crop.parse("0,0,1,1").apply, bordered))
    expected = extract_block(replace(config, legacy_video=True), bordered, BRIGHTNESS)
    assert np.array_equal(extract_block(config, cropped, BRIGHTNESS), expected)


def test_dark_video_gives_one_line(get_model, tmp_path, run_cli, run_invalid_command):
    black = np.zeros((48, 64, 3), np.uint8)
    write_video(path := tmp_path / "dark.mp4", (Frame.of(n * 10**8, black) for n in range(50)), 10)
    path.with_suffix(".csv").write_text("start,end,label\n0,2,a\n2,5,b\n")
    message = "video has no content area: the image is dark"
    assert message in run_invalid_command("train", path, "--out", tmp_path / "model")
    (line,) = run_cli("recognize", model := get_model(inputs="video"), path)[2].splitlines()
    assert message in line
    assert set(api.recognize(model, path).statuses) == {api.Status.UNFAMILIAR}
