"""The device gate's logic, without ROS."""

import numpy as np
import pytest

from surgical_task_ros.core.results import Status
from surgical_task_ros.inference.gate import Gate, GateConfig, GateForecast, GateInput


def run_gate(probabilities, hold_s=0.0, fault_indices=()):
    """Return the gate's state at each 10 Hz tick, as a string of 0 and 1."""
    gate = Gate(GateConfig(["a"], dwell_s=0.25, hold_s=hold_s))
    gate.update(None, -0.1, -0.1)
    messages = (
        GateInput(
            index / 10,
            index / 10,
            Status.DEGRADED if index in fault_indices else Status.OK,
            {"a": p, "b": 1 - p},
        )
        for index, p in enumerate(probabilities)
    )
    return "".join(str(int(gate.update(m, m.received_s, m.stamp_s).enabled)) for m in messages)


def test_dwell_delays_enabling_but_not_disabling():
    assert run_gate([0.9, 0.9, 0.6, 0.9, 0.9, 0.9, 0.9, 0.1, 0.9]) == "000000100"


def test_state_is_unchanged_between_the_thresholds():
    assert run_gate([0.5] * 5 + [0.9] * 4 + [0.5, 0.4, 0.39, 0.5]) == "0000000011100"


def test_hold_covers_short_dropouts_but_not_long_ones_or_faults():
    high = [0.9] * 4
    assert run_gate([*high, 0, 0, 0.5, 0, 0, 0, 0.5], hold_s=0.2) == "00011111100"
    assert run_gate([*high, 0, 0, 0.5], hold_s=0.5, fault_indices=[5]) == "0001100"
    assert run_gate([*high, np.nan], hold_s=0.5) == "00010"
    assert run_gate([0.9, 0.9, 0, 0.9, 0.9], hold_s=0.5) == "00000"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, True),
        ({"lead_s": 0.0}, False),
        ({"remaining_s": 1.1}, False),
        ({"remaining_s": np.nan}, False),
        ({"probability": 0.6}, False),
        ({"age_s": 0.6}, False),
        ({"status": Status.DEGRADED}, False),
    ],
)
def test_lead_requires_a_recent_and_confident_forecast_of_an_imminent_start(changes, expected):
    def run(lead_s=1.0, remaining_s=0.9, probability=0.8, age_s=0.1, status=Status.OK):
        gate = Gate(GateConfig(["a"], dwell_s=0, lead_s=lead_s))
        gate.update(None, 4.9, 4.9)
        forecast = GateForecast(5 - age_s, remaining_s, {"a": probability})
        return gate.update(GateInput(5, 5, status, {"a": 0.0}, forecast), 5, 5).enabled

    assert run(**changes) == expected


def test_nan_probability_disables_the_gate():
    assert run_gate([0.9] * 4 + [np.nan]) == "00010"


def run_gate_at_1_hz(tick_count, heartbeats_s):
    """Return the gate's states for 1 Hz ticks whose last result is repeated at 5 Hz."""
    gate = Gate(GateConfig(["a"], 0.7, 0.4, 0.2, 0.3, 0.5))
    gate.update(None, -0.1, -0.1)
    times_s = [step / 5 for step in range(round(5 * (tick_count - 1 + heartbeats_s)))]
    messages = (
        GateInput(now_s, min(now_s // 1, tick_count - 1), Status.OK, {"a": 1}) for now_s in times_s
    )
    return [gate.update(m, m.received_s, m.received_s).enabled for m in messages]


def test_repeated_stamp_does_not_count_as_dwell():
    assert not any(run_gate_at_1_hz(1, 3))


def test_low_rate_tick_is_valid_for_two_periods():
    assert run_gate_at_1_hz(4, 3) == [False] * 10 + [True] * 16 + [False] * 4
