import numpy as np

from surgical_task_ros.segmentation.auto.config import AutoConfig
from surgical_task_ros.segmentation.auto.hierarchy import merge_states
from surgical_task_ros.segmentation.auto.signals import Cue


def test_states_merge_first_where_speed_only_decreases_and_last_where_the_jaw_angle_changes():
    path = np.tile(np.repeat([0, 1, 2, 3], 20), 5)
    cue_signals = dict.fromkeys(Cue, np.zeros((len(path), 0)))
    cue_signals[Cue.JAW] = np.array([0, 0, 2, 2.0])[path, None]
    cue_signals[Cue.SPEED] = np.array([1, 0, 0, 1.0])[path, None]
    levels = np.array(merge_states([path], cue_signals, 4, AutoConfig()))
    assert levels.tolist() == [[0, 1, 2, 3], [0, 0, 2, 3], [0, 0, 2, 2], [0, 0, 0, 0]]
