"""The wavelet low-pass filter (Zhao 2018, section II-B)."""

import numpy as np
import pywt

from surgical_task_ros.core.samples import Array


def denoise_signals(signals: Array, wavelet: str, level_count: int) -> Array:
    """Return `signals`, (ticks, n), without the `level_count` finest detail levels.

    A recording that is too short for that many levels is padded by reflection, so that the cutoff
    frequency does not depend on its length.
    """
    min_length = (pywt.Wavelet(wavelet).dec_len - 1) * 2**level_count
    padded = np.pad(signals, ((0, max(0, min_length - len(signals))), (0, 0)), "symmetric")
    approximation, *details = pywt.wavedec(padded, wavelet, level=level_count, axis=0)
    denoised = pywt.waverec([approximation, *map(np.zeros_like, details)], wavelet, axis=0)
    return np.asarray(denoised[: len(signals)])
