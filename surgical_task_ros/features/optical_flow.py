"""Optical flow features: a dense grid, and Quellec's motion histograms of tracked corners."""

import cv2
import numpy as np

from surgical_task_ros.core.images import resize_image
from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.scene import GRID_SIZE

# Lucas–Kanade tracks each cell's center at this image size. That is as accurate as per-pixel flow at
# a quarter of the cost. OpenCV's SIMD path needs a window of 8.
_FLOW_IMAGE_SIZE, _WINDOW_SIZE = (80, 60), (8, 8)
_CELL_CENTERS = (
    (np.indices(GRID_SIZE[::-1])[::-1].reshape(2, -1).T + 0.5) * _FLOW_IMAGE_SIZE / GRID_SIZE - 0.5
).astype(np.float32, order="C")
_GRID_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 5, 0.03)
_FLOW_SCALE_WIDTHS_PER_S = 0.01  # Flow is linear below this and logarithmic above.
# Time constants of the moving averages that are subtracted from the brightness. The first reveals
# recent motion, and the second the tools' positions on any background.
_TIME_CONSTANTS_S, _CHANGE_GAINS = np.array([1, 10], np.float32), np.array([4, 3], np.float32)


class GridFlowExtractor:
    """Maps each image to a (12, 16, 4) grid: flow in x and y, and two brightness changes."""

    def __init__(self) -> None:
        self._previous_gray: Array | None = None
        self._mean_brightness: Array | float = 0.0

    def __call__(self, gray: Array, brightness: Array, elapsed_s: float) -> Array:
        """`brightness` is from `compute_brightness_grid`. An `elapsed_s` of 0 resets the state."""
        grid = np.zeros((*GRID_SIZE[::-1], 4), np.float16)
        brightness = brightness[..., None]
        gray = resize_image(gray, _FLOW_IMAGE_SIZE)
        if self._previous_gray is None or not elapsed_s:
            self._mean_brightness = brightness
        else:
            tracked_points, status, _ = cv2.calcOpticalFlowPyrLK(
                self._previous_gray,
                gray,
                _CELL_CENTERS,
                None,
                winSize=_WINDOW_SIZE,
                maxLevel=1,
                criteria=_GRID_CRITERIA,
            )
            flow = ((tracked_points - _CELL_CENTERS) * status).reshape(*GRID_SIZE[::-1], 2)
            grid[..., :2] = np.arcsinh(
                flow / (_FLOW_IMAGE_SIZE[0] * elapsed_s * _FLOW_SCALE_WIDTHS_PER_S)
            )
            change = (brightness - self._mean_brightness) * np.exp(-elapsed_s / _TIME_CONSTANTS_S)
            self._mean_brightness, grid[..., 2:] = brightness - change, _CHANGE_GAINS * change
        self._previous_gray = gray
        return grid


BIN_COUNT = 8
AMPLITUDE_EDGES = np.geomspace(0.004, 0.5, BIN_COUNT - 1)  # Image widths per second.
MAX_CORNERS = 100
CORNER_QUALITY = 0.01
_CORNER_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03)


def compute_motion_features(previous_gray: Array, gray: Array, elapsed_s: float) -> Array:
    """Return the (32,) motion histograms between two grayscale images (Quellec 2014, section 4.1)."""
    corners = cv2.goodFeaturesToTrack(previous_gray, MAX_CORNERS, CORNER_QUALITY, 3)
    if corners is None:
        return np.zeros(4 * BIN_COUNT, np.float32)
    tracked_points, status, _ = cv2.calcOpticalFlowPyrLK(
        previous_gray,
        gray,
        corners,
        corners.copy(),
        winSize=(8, 8),
        maxLevel=1,
        criteria=_CORNER_CRITERIA,
    )
    is_tracked = status.ravel() > 0
    start, end = corners.reshape(-1, 2)[is_tracked], tracked_points.reshape(-1, 2)[is_tracked]
    return compute_motion_histograms(start, (end - start) / elapsed_s, previous_gray.shape)


def compute_motion_histograms(points: Array, velocities: Array, shape: tuple[int, ...]) -> Array:
    """Return (32,) histograms: of amplitude, and of x, y and direction weighted by amplitude.

    `points` and `velocities` are (n, 2), in pixels and pixels/s. The square root keeps a few fast
    corners from dominating the distances between ticks.
    """
    amplitude = np.hypot(*velocities.T) / shape[1]
    direction = np.arctan2(velocities[:, 1], velocities[:, 0]) / (2 * np.pi) + 0.5 / BIN_COUNT
    coordinates = (points[:, 0] / shape[1], points[:, 1] / shape[0], direction % 1)
    histograms = [np.bincount(np.searchsorted(AMPLITUDE_EDGES, amplitude), minlength=BIN_COUNT)]
    histograms += [
        np.bincount((fraction * BIN_COUNT).astype(int) % BIN_COUNT, amplitude, BIN_COUNT)
        for fraction in coordinates
    ]
    return np.sqrt(np.concatenate(histograms) / max(len(points), 1), dtype=np.float32)
