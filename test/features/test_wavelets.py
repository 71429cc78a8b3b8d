import cv2
import numpy as np
import pytest
from scipy.stats import gennorm
from support import plain_wavelets as reference

from surgical_task_ros.features.wavelets import compute_wavelet_features

rng = np.random.default_rng(0)
TEXTURE = cv2.GaussianBlur(rng.integers(256, size=(240, 320, 3), dtype=np.uint8), (0, 0), 2)


@pytest.mark.parametrize("wavelet", ["haar", "db4"])
def test_wavelet_features_match_pywavelets(wavelet):
    np.testing.assert_allclose(
        compute_wavelet_features(TEXTURE, wavelet),
        reference.compute_reference_wavelet_features(TEXTURE, wavelet),
        atol=2e-3,
    )


def test_reference_fit_recovers_generalized_gaussian_parameters():
    coefficients = gennorm.rvs(0.8, scale=3, size=200_000, random_state=0)
    np.testing.assert_allclose(
        np.exp(reference.fit_generalized_gaussian(coefficients)), (3, 0.8), rtol=0.03
    )
