import numpy as np
import pytest

from surgical_task_ros.segmentation.zhao.denoising import denoise_signals


@pytest.mark.parametrize("tick_count", [3000, 200])
def test_denoising_preserves_slow_motion_and_removes_tremor_at_any_length(tick_count):
    times_s = np.arange(tick_count)[:, None] / 30
    motion, tremor = np.sin(2 * np.pi * 0.1 * times_s), 0.3 * np.sin(2 * np.pi * 4 * times_s)
    errors = denoise_signals(motion + tremor, "db10", 5) - motion
    assert np.abs(errors)[30:-30].max() < 0.06
