"""Detection of inputs that have stopped changing, for which a network would hold its last output.

An input is *stationary* while it stays within sensor noise of one value. It is *repeating* while
its values are identical, as when a driver has died and its last sample is restamped.
Signals are not tested: a pedal is constant for most of the time.
"""

import math
from collections.abc import Iterator
from operator import sub

import numpy as np

from surgical_task_ros.core.results import Fault, FaultCause
from surgical_task_ros.core.samples import VIDEO, Array, get_modality, is_jaw, is_signal
from surgical_task_ros.features.config import BRIGHTNESS, get_block_input
from surgical_task_ros.features.kinematics import POSITION, X_AXIS, Z_AXIS
from surgical_task_ros.features.moving_average import MovingAverage
from surgical_task_ros.features.table import Batch
from surgical_task_ros.models.input_limits import StationarityLimits

# In radians, in multiples of the training positions' standard deviation, and in relative brightness.
_MOTION_THRESHOLD = 0.05
_POSE_VECTORS = np.array([POSITION, X_AXIS, Z_AXIS])
_SMOOTHING_S = 0.15  # Time constant of the filter against sensor noise.


_Durations = dict[str, list[float]]  # In seconds, at each tick of a batch.


def reduce_by_modality(stationary_s: _Durations) -> _Durations:
    """Return each modality's minimum, since one arm may be stationary while the other moves."""
    groups: dict[str, list[list[float]]] = {}
    for name, durations_s in stationary_s.items():
        groups.setdefault(get_modality(name), []).append(durations_s)
    return {name: [*map(min, zip(*group, strict=True))] for name, group in groups.items()}


class _InputTimer:
    """Measures one input's stationary and repeating time. A gap neither counts nor resets."""

    def __init__(self, period_s: float, first_state: Array) -> None:
        self._period_s = period_s
        self._smoother = MovingAverage(first_state, math.exp(-period_s / _SMOOTHING_S))
        self._previous: list[float] = []
        self._mean = [math.inf] * len(first_state)  # Over the current stationary interval.
        self._stationary_ticks = self._repeat_ticks = 0

    def measure_repeats_s(self, states: Array) -> list[float]:
        durations_s = []
        for state in states.tolist():
            self._repeat_ticks = self._repeat_ticks + 1 if state == self._previous else 0
            self._previous = state
            durations_s.append(self._repeat_ticks * self._period_s)
        return durations_s

    def measure_stationary_s(self, states: Array) -> list[float]:
        mean, count, durations_s = self._mean, self._stationary_ticks, []
        for state in self._smoother.update(states).tolist():
            # Relative to the interval's first value, an input could stop just inside the threshold,
            # and noise would then end the interval. The first test is a fast case of the second.
            if (
                math.dist(state, mean) < _MOTION_THRESHOLD
                or max(map(abs, map(sub, state, mean))) < _MOTION_THRESHOLD
            ):
                count += 1
                weight = 1 / (count + 1)
                mean = [a + weight * (b - a) for a, b in zip(mean, state)]  # noqa: B905 (faster)
            else:
                mean, count = state, 0
            durations_s.append(count * self._period_s)
        self._mean, self._stationary_ticks = mean, count
        return durations_s


class StationarityTimers:
    """Measures how long each input of one stream has been stationary and repeating."""

    def __init__(self, position_std_m: float, period_s: float) -> None:
        self._pose_units = np.array([[position_std_m], [1], [1]], np.float32)
        self._period_s = period_s
        self._timers: dict[str, _InputTimer] = {}

    def update(self, batch: Batch) -> tuple[_Durations, _Durations]:
        """Return the stationary and the repeating durations, by present input."""
        stationary_s, repeat_s = {}, {}
        for name, values in self._iter_states(batch):
            states = values.reshape(len(values), -1)
            if name not in self._timers:
                self._timers[name] = _InputTimer(self._period_s, states[0].copy())
            stationary_s[name] = self._timers[name].measure_stationary_s(states)
            repeat_s[name] = self._timers[name].measure_repeats_s(states)
        return stationary_s, repeat_s

    def _iter_states(self, batch: Batch) -> Iterator[tuple[str, Array]]:
        """Yield each input's name and its values in the units of `_MOTION_THRESHOLD`."""
        for name, values in batch.blocks.items():
            if name == BRIGHTNESS:
                yield VIDEO, np.exp(values, dtype=np.float32)
            elif is_jaw(name):
                yield name, values[:, :1]
            elif get_block_input(name) != VIDEO and not is_signal(name):
                yield name, values.take(_POSE_VECTORS, 1) / self._pose_units


class StationarityDetector:
    """Checks one stream. `tolerance` scales `limits`; `frozen_after_s` 0 allows any repeats."""

    def __init__(
        self, limits: StationarityLimits, period_s: float, tolerance: float, frozen_after_s: float
    ) -> None:
        self._timers = StationarityTimers(limits.position_std_m, period_s)
        self.set_limits(limits, tolerance, frozen_after_s)

    def set_limits(
        self, limits: StationarityLimits, tolerance: float, frozen_after_s: float
    ) -> None:
        self._max_stationary_s = {
            modality: limits.get_max_stationary_s(modality) * tolerance
            for modality in limits.max_stationary_s
        }
        max_repeat_s = {name: limit_s * tolerance for name, limit_s in limits.max_repeat_s.items()}
        self._max_repeat_s = max_repeat_s | {VIDEO: frozen_after_s} if frozen_after_s else {}

    def update(self, batch: Batch) -> tuple[list[dict[str, Fault]], list[float]]:
        """Return each tick's faults by input, and how long all inputs have been stationary."""
        stationary_s, repeat_s = self._timers.update(batch)
        modality_s = reduce_by_modality(stationary_s)
        robot_s = [*map(min, zip(*modality_s.values(), strict=True))] or [0.0] * len(batch)
        tick_faults: list[dict[str, Fault]] = [{} for _ in robot_s]
        # In order of increasing priority: the durations, their limit, the inputs and the cause.
        tests = [
            (values_s, self._max_stationary_s[modality], modality, FaultCause.STATIONARY)
            for modality, values_s in modality_s.items()
        ]
        for name, values_s in repeat_s.items():
            tests.append(
                (values_s, self._max_repeat_s.get(name, math.inf), name, FaultCause.FROZEN)
            )
        limit_s = min(map(self._max_stationary_s.__getitem__, modality_s), default=math.inf)
        tests.append((robot_s, limit_s, "", FaultCause.ROBOT_STATIONARY))
        for values_s, limit_s, scope, cause in tests:
            if max(values_s) > limit_s:
                names = [name for name in repeat_s if scope in ("", name, get_modality(name))]
                for faults, value_s in zip(tick_faults, values_s, strict=True):
                    if value_s > limit_s:
                        faults |= {name: Fault(name, cause) for name in names}
        return tick_faults, robot_s
