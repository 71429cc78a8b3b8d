import numpy as np

from surgical_task_ros.segmentation.zhao.config import ZhaoInferenceConfig
from surgical_task_ros.segmentation.zhao.tsc import find_transitions


def test_loop_is_compacted_only_if_its_iterations_are_similar():
    regimes, config = np.repeat([0, 1, 2, 1, 2, 3], 10), ZhaoInferenceConfig()
    repeating, ramp = regimes[:, None] * 1.0, np.arange(60.0)[:, None]
    assert find_transitions(regimes, repeating, config).tolist() == [10, 20, 50]
    assert find_transitions(regimes, ramp, config).tolist() == [10, 20, 30, 40, 50]
