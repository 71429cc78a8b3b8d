"""Texture and color features (Quellec 2014, section 4.1): a generalized Gaussian fit per subband."""

import math

import numpy as np

from surgical_task_ros.compute.runtime import jit_compile
from surgical_task_ros.core.samples import Array

_LEVEL_COUNT = 3
_SHAPES = np.geomspace(0.1, 4.0, 1024)
_LOG_GAMMA = {n: np.array([math.lgamma(n / shape) for shape in _SHAPES]) for n in (1, 2, 3)}
# E|x|² / E[x²], increasing.
_MOMENT_RATIOS = np.exp(2 * _LOG_GAMMA[2] - _LOG_GAMMA[1] - _LOG_GAMMA[3])
_LOG_SCALE_PER_STD = (_LOG_GAMMA[1] - _LOG_GAMMA[3]) / 2
_LOG_SHAPES = np.log(_SHAPES)
_EPSILON = 1e-6


def compute_wavelet_features(bgr: Array, wavelet: str = "haar") -> Array:
    """Return (54,): log scale and log shape for each channel, level (finest first) and direction."""
    bgr = np.ascontiguousarray(bgr)
    moments = _compute_haar_moments(bgr) if wavelet == "haar" else _compute_moments(bgr, wavelet)
    first_moment, second_moment = moments.reshape(-1, 2).T
    ratio = first_moment * first_moment / (second_moment + _EPSILON)
    features = np.empty((len(ratio), 2), np.float32)
    features[:, 0] = np.log(second_moment + _EPSILON) / 2 + np.interp(
        ratio, _MOMENT_RATIOS, _LOG_SCALE_PER_STD
    )
    features[:, 1] = np.interp(ratio, _MOMENT_RATIOS, _LOG_SHAPES)
    return features.ravel()


def _compute_moments(bgr: Array, wavelet: str) -> Array:
    import pywt

    planes = bgr.transpose(2, 0, 1).astype(np.float32)
    levels = pywt.wavedec2(planes, wavelet, "periodization", _LEVEL_COUNT)[:0:-1]
    moments = [[(abs(b).mean((1, 2)), (b * b).mean((1, 2))) for b in level] for level in levels]
    return np.array(moments).transpose(3, 0, 1, 2)


@jit_compile
def _compute_haar_moments(bgr: Array) -> Array:
    """Return (channel, level, direction, moment) absolute moments, without storing the subbands."""
    moments = np.zeros((3, _LEVEL_COUNT, 3, 2))
    height, width = bgr.shape[:2]
    pixels = bgr.reshape(-1)
    for channel in range(3):
        flat = np.empty(height * width, np.float32)
        for i in range(height * width):
            flat[i] = pixels[3 * i + channel]
        plane = flat.reshape(height, width)
        for level in range(_LEVEL_COUNT):
            plane = _compute_haar_level(plane, moments[channel, level])
    return moments


@jit_compile
def _compute_haar_level(plane: Array, moments: Array) -> Array:
    """Return the approximation subband, and add the moments of the detail subbands to `moments`."""
    height, width = plane.shape[0] // 2, plane.shape[1] // 2
    approximation = np.empty((height, width), np.float32)
    half = np.float32(0.5)
    for y in range(height):
        upper, lower, output_row = plane[2 * y], plane[2 * y + 1], approximation[y]
        h1 = h2 = v1 = v2 = d1 = d2 = np.float32(0)
        for x in range(width):
            a, b, c, d = upper[2 * x], upper[2 * x + 1], lower[2 * x], lower[2 * x + 1]
            output_row[x] = (a + b + c + d) * half
            h, v, e = (a + b - c - d) * half, (a - b + c - d) * half, (a - b - c + d) * half
            h1, v1, d1 = h1 + abs(h), v1 + abs(v), d1 + abs(e)
            h2, v2, d2 = h2 + h * h, v2 + v * v, d2 + e * e
        for direction, (first_moment, second_moment) in enumerate(((h1, h2), (v1, v2), (d1, d2))):
            moments[direction, 0] += first_moment / (height * width)
            moments[direction, 1] += second_moment / (height * width)
    return approximation
