import pytest

from surgical_task_ros.inference.gate_faults import ConflictDetector, StallDetector


def compute_delays_s(poll_times_s):
    detector = StallDetector(0.05)
    return [detector.update(now_s) for now_s in poll_times_s]


def test_punctual_polls_have_no_delay():
    assert compute_delays_s([7, 7.04, 7.05, 7.09]) == [0, 0, 0, 0]


def test_stall_delays_messages_until_the_backlog_is_drained():
    poll_times_s = [0, *(10.05 + 0.04 * index for index in range(10))]
    assert compute_delays_s(poll_times_s) == pytest.approx([0] + [10] * 8 + [0] * 2)


def test_short_stall_has_a_short_effect():
    assert compute_delays_s([0, 0.11, 0.15, 0.19]) == pytest.approx([0, 0.06, 0.06, 0])


@pytest.mark.parametrize(
    ("sequence_numbers", "publisher_count", "expected"),
    [
        pytest.param([1, 2, 9, 1, 2], 1, "00000", id="one publisher, with losses and a restart"),
        pytest.param([70, 1, 71, 2, 72, 3], 2, "111111", id="two publishers"),
        pytest.param([1, 1, 2, 2, 3, 3], 2, "111111", id="two that started together"),
        pytest.param([70, 1, 2, 3, 4, 5], 2, "111100", id="the killed one is still in the graph"),
        pytest.param([None] * 5, 2, "11111", id="two without sequence numbers"),
        pytest.param([None] * 5, 1, "00000", id="one without sequence numbers"),
    ],
)
def test_conflict_lasts_one_second_after_a_discontinuity(
    sequence_numbers, publisher_count, expected
):
    detector, conflicts = ConflictDetector(), ""
    for index, sequence_number in enumerate(sequence_numbers):
        detector.update(sequence_number, publisher_count, 0.4 * index)
        conflicts += str(int(detector.has_conflict(0.4 * index)))
    assert conflicts == expected
