import numpy as np
import pytest

from surgical_task_ros.segmentation.dtw import compute_dtw
from surgical_task_ros.segmentation.pmdd import (
    PmddConfig,
    compute_mutual_information,
    compute_pca_angle,
    merge_similar_segments,
)

RAMP = np.linspace(0, 1, 32)[:, None]


def test_dtw_cost_is_invariant_to_speed():
    fast, slow = np.array([[0.0], [1], [2]]), np.array([[0.0], [0], [1], [1], [3]])
    assert compute_dtw(fast, slow) == (1.0, 5)


def test_mutual_information_of_a_signal_with_itself_is_its_entropy():
    assert compute_mutual_information(RAMP, RAMP, 4) == pytest.approx(np.log(4))


def test_pca_angle_is_defined_for_a_constant_segment():
    assert compute_pca_angle(RAMP, 2 * RAMP, 3) == pytest.approx(0, abs=1e-6)
    assert compute_pca_angle(RAMP, 0 * RAMP, 3) == pytest.approx(np.pi / 2)


def test_split_segment_is_merged_into_the_cluster_of_its_longer_part():
    rng = np.random.default_rng(0)
    signals = np.repeat(rng.normal(0, 3, (4, 6)), 60, axis=0) + rng.normal(size=(240, 6))
    clusters = np.repeat([0, 1, 2, 3, 4], [60, 20, 40, 60, 60])
    merged = merge_similar_segments(clusters, signals, PmddConfig())
    assert merged.tolist() == np.repeat([0, 2, 3, 4], 60).tolist()
