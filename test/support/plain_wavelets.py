"""A reference implementation of Quellec's wavelet features, using PyWavelets and SciPy."""

import cv2
import numpy as np
import pywt
from scipy.optimize import brentq
from scipy.special import gammaln

from surgical_task_ros.core.samples import Array


def fit_generalized_gaussian(coefficients: Array) -> tuple[float, float]:
    """Return the log scale and log shape, by the method of moments."""
    second_moment = np.mean(coefficients**2) + 1e-6
    ratio = np.mean(np.abs(coefficients)) ** 2 / second_moment

    def compute_residual(shape: float) -> float:
        return np.exp(2 * gammaln(2 / shape) - gammaln(1 / shape) - gammaln(3 / shape)) - ratio

    shape = (
        0.1
        if compute_residual(0.1) > 0
        else 4.0
        if compute_residual(4.0) < 0
        else brentq(compute_residual, 0.1, 4.0)
    )
    return (np.log(second_moment) + gammaln(1 / shape) - gammaln(3 / shape)) / 2, np.log(shape)


def compute_reference_wavelet_features(bgr: Array, wavelet: str = "haar") -> Array:
    features = []
    for channel in cv2.split(bgr):
        _, *levels = pywt.wavedec2(channel.astype(np.float32), wavelet, "periodization", 3)
        features += [fit_generalized_gaussian(band) for level in reversed(levels) for band in level]
    return np.ravel(features).astype(np.float32)
