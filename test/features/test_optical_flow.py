import cv2
import numpy as np

from surgical_task_ros.features.optical_flow import (
    AMPLITUDE_EDGES,
    GridFlowExtractor,
    compute_motion_features,
)
from surgical_task_ros.features.scene import compute_brightness_grid
from surgical_task_ros.features.wavelets import compute_wavelet_features

rng = np.random.default_rng(0)
TEXTURE = cv2.GaussianBlur(rng.integers(256, size=(240, 320, 3), dtype=np.uint8), (0, 0), 2)


def test_black_image_has_finite_features():
    black = np.zeros_like(TEXTURE)
    assert np.isfinite(
        [
            *compute_wavelet_features(black),
            *compute_motion_features(black[..., 0], black[..., 0], 0.1),
        ]
    ).all()


def test_translation_falls_in_the_bins_of_its_speed_and_direction():
    gray = cv2.normalize(TEXTURE[:120, :160, 0], None, 0, 255, cv2.NORM_MINMAX)
    amplitude, _, _, direction = compute_motion_features(
        gray, np.roll(gray, 2, axis=0), 0.1
    ).reshape(4, 8)
    assert amplitude.argmax() == np.searchsorted(AMPLITUDE_EDGES, 2 / 160 / 0.1)
    assert direction.argmax() == 2  # 90 degrees: downward in the image.


def test_flow_grid_measures_translation_in_image_widths_per_second():
    gray = cv2.normalize(TEXTURE[:120, :160, 0], None, 0, 255, cv2.NORM_MINMAX)
    extract_flow = GridFlowExtractor()
    extract_flow(gray, brightness := compute_brightness_grid(gray), 0)
    flow = (
        np.sinh(
            extract_flow(np.roll(gray, (2, -4), (0, 1)), brightness, 0.1)[..., :2].astype(float)
        )
        / 100
    )
    np.testing.assert_allclose(np.median(flow, (0, 1)), np.array([-4, 2]) / 160 / 0.1, rtol=0.05)
