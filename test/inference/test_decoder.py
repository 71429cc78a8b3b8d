"""The CUSUM decoder, on synthetic probabilities."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from surgical_task_ros.core.results import BoundaryKind
from surgical_task_ros.inference.decoder import Decoder
from surgical_task_ros.models.transitions import DecoderConfig, TransitionPrior


def decode(rows, *, can_overlap=False, start_threshold=0.5):
    prior = TransitionPrior(np.zeros((4, 4)), np.full((3, 3), can_overlap), 0.3, 0.7)
    decoder = Decoder(
        "abc", prior, DecoderConfig(), 0.5, np.full(3, start_threshold), np.full(3, 0.5)
    )
    boundaries = [
        b for tick, row in enumerate(rows) for b in decoder.update(tick, np.array(row, float))
    ]
    return boundaries + decoder.interrupt(len(rows))


def format_boundaries(boundaries):
    return " ".join(("+" if b.kind == BoundaryKind.START else "-") + b.task for b in boundaries)


A, B, BOTH, NONE = [1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 0, 0]


def test_tasks_repeat_in_any_order_with_no_task_between():
    assert (
        format_boundaries(decode([A] * 20 + [B] * 20 + [NONE] * 20 + [A] * 20))
        == "+a -a +b -b +a -a"
    )


def test_single_outlier_tick_causes_no_boundary():
    assert format_boundaries(decode([A] * 30 + [B] + [A] * 30 + [NONE] + [A] * 30)) == "+a -a"


def test_boundary_has_onset_and_detection_times():
    start = decode([A] * 30 + [B] * 30)[2]
    assert start.time_ns == 30 < start.stamp_ns <= 33


def test_overlapping_tasks_are_both_open():
    assert (
        format_boundaries(decode([A] * 20 + [BOTH] * 20 + [A] * 20, can_overlap=True))
        == "+a +b -b -a"
    )


def test_overlap_unseen_in_training_is_still_detected():
    assert format_boundaries(decode([A] * 20 + [BOTH] * 40))[:5] == "+a +b"


def test_higher_start_threshold_suppresses_a_task():
    assert format_boundaries(decode([[0.7, 0, 0]] * 50)) == "+a -a"
    assert format_boundaries(decode([[0.7, 0, 0]] * 50, start_threshold=0.9)) == ""


@given(arrays(float, (12, 3), elements=st.floats(0, 1)), st.booleans(), st.integers(0, 96))
def test_boundaries_are_paired_and_causal(steps, can_overlap, tick_count):
    rows = np.repeat(steps, 8, axis=0)
    boundaries = decode(rows, can_overlap=can_overlap)
    for task in "abc":
        kinds = [b.kind for b in boundaries if b.task == task]
        assert kinds == [BoundaryKind.START, BoundaryKind.END] * (len(kinds) // 2)
    assert all(b.time_ns <= b.stamp_ns and 0 <= b.confidence <= 1 for b in boundaries)
    assert [
        b for b in decode(rows[:tick_count], can_overlap=can_overlap) if b.stamp_ns < tick_count
    ] == [b for b in boundaries if b.stamp_ns < tick_count]
