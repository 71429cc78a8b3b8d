import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from surgical_task_ros.core.spans import find_runs
from surgical_task_ros.evaluation.metrics import (
    compute_boundary_f1,
    compute_calibration_error,
    compute_edit_score,
    compute_nmi,
    compute_seg_acc,
    compute_segment_f1,
)


def to_labels(text):
    return np.array([ord(letter) for letter in text])


def test_edit_score_compares_sequences_not_durations():
    assert compute_edit_score(to_labels("kkkitten"), to_labels("sitinggg")) == pytest.approx(
        100 * (1 - 3 / 6)
    )


def test_segment_f1_matches_each_true_segment_once():
    predicted, true = to_labels("aabaabbb"), to_labels("aaaaabbb")
    assert compute_segment_f1(predicted, true, 0.25) == pytest.approx(200 * 2 / 6)
    assert compute_segment_f1(predicted, true, 0.5) == pytest.approx(200 * 1 / 6)


def test_calibration_error_is_the_gap_between_confidence_and_accuracy():
    assert compute_calibration_error(
        np.array([0.9, 0.9, 0.5, 0.5]), np.array([1, 0, 1, 0])
    ) == pytest.approx(0.2)


def test_seg_acc_counts_only_matches_with_iou_above_40_percent():
    assert compute_seg_acc(to_labels("xxxxxxxyyz"), to_labels("aaaaabbbbb")) == 0.5


def test_boundaries_match_one_to_one_within_500_ms():
    assert compute_boundary_f1(
        to_labels("aaabcccccc"), to_labels("aaabbbbbbc"), np.arange(10) / 4
    ) == pytest.approx(0.5)


def test_nmi_divides_by_the_geometric_mean():
    assert compute_nmi(to_labels("abcd"), to_labels("aabb")) == pytest.approx(0.5**0.5)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=40))
def test_linear_time_matchings_equal_the_hungarian_algorithm(pairs):
    predicted, true = np.array(pairs).T
    a, b = (np.array(find_runs(labels)) for labels in (predicted, true))
    overlaps = np.maximum(0, np.minimum(a[:, 1:], b[:, 1]) - np.maximum(a[:, :1], b[:, 0]))
    scored_overlaps = overlaps * (overlaps / (np.diff(a) + np.diff(b).T - overlaps) > 0.4)
    matching = linear_sum_assignment(100 * overlaps + scored_overlaps, maximize=True)
    assert compute_seg_acc(predicted, true) == pytest.approx(
        scored_overlaps[matching].sum() / len(true)
    )
    is_in_range = abs(a[1:, :1] - b[1:, 0]) <= 2
    match_count, boundary_count = (
        is_in_range[linear_sum_assignment(is_in_range, maximize=True)].sum(),
        sum(is_in_range.shape),
    )
    expected = 2 * match_count / boundary_count if boundary_count else 1
    assert compute_boundary_f1(predicted, true, np.arange(len(true)) / 4) == pytest.approx(expected)
