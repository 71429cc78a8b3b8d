"""A low-dimensional scene descriptor, which distinguishes one exercise from another.

It uses only the center of the image, which shows the surgical field. Clutter, the rig's frame and
the endoscope's black border are at the edges.
"""

import cv2
import numpy as np

from surgical_task_ros.core.images import resize_image
from surgical_task_ros.core.samples import Array

TEXTURE, COLOR = slice(0, 8), slice(8, 10)
_LOG_OFFSET = 16  # Added before taking logarithms, so that noise in black areas stays small.
_CENTER_CROP = np.s_[40:200, 56:264]  # 3/5 of the working image's width and height, plus a border.
_CROP_SIZE = (26, 20)
GRID_SIZE = (16, 12)
_HALF_RESPONSE_CONTRAST = 0.15  # The step in log brightness at which the response is 0.5.


def compute_scene_features(bgr: Array) -> Array:
    """Return (10,): the edge and corner density of each quadrant, then log blue/green and red/green.

    A tool's shaft has edges but no corners, so corners best describe the objects in the field.
    """
    crop = resize_image(bgr[_CENTER_CROP], _CROP_SIZE)
    mean_color = np.array(cv2.mean(crop)[:3], np.float32)
    gray = cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY).astype(np.float32)
    # The offset scales with the exposure, for invariance to illumination.
    log_brightness = np.log(gray + (_LOG_OFFSET / 100 * mean_color.mean() + 1))
    edges = np.hypot(
        log_brightness[1:-1, 2:] - log_brightness[1:-1, :-2],
        log_brightness[2:, 1:-1] - log_brightness[:-2, 1:-1],
    )
    corners = 2 * np.sqrt(abs(cv2.cornerMinEigenVal(log_brightness, 3)[1:-1, 1:-1]))
    contrast = cv2.merge([edges, corners])
    density = cv2.resize(
        contrast / (contrast + _HALF_RESPONSE_CONTRAST), (2, 2), interpolation=cv2.INTER_AREA
    )
    return np.concatenate([density.ravel(), compute_chroma(np.log(mean_color + _LOG_OFFSET))])


def compute_chroma(log_bgr: Array) -> Array:
    return np.asarray(log_bgr[..., ::2] - log_bgr[..., 1:2])


def compute_brightness_grid(gray: Array) -> Array:
    """Return (12, 16) zero-mean log brightness. Each cell is large enough to average out noise."""
    cells = cv2.resize(gray, GRID_SIZE, interpolation=cv2.INTER_AREA)
    log_brightness = np.log(cells.astype(np.float32) + _LOG_OFFSET)
    return np.asarray(log_brightness - log_brightness.mean())
