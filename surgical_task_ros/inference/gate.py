"""The device gate's logic: hysteresis and a dwell time. Any fault disables the device at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from surgical_task_ros.core.results import Status

_TIME_TOLERANCE_S = 1e-3


@dataclass(frozen=True)
class GateConfig:
    """The parameters of the node `device_gate`; see docs/nodes.md."""

    tasks: Sequence[str]
    on_threshold: float = 0.7
    off_threshold: float = 0.4
    dwell_s: float = 0.2
    timeout_s: float = 0.3
    max_age_s: float = 0.5
    hold_s: float = 0.0
    lead_s: float = 0.0


@dataclass(frozen=True)
class GateForecast:
    """A recognizer's forecast. `stamp_s` is on the ROS clock."""

    stamp_s: float
    time_remaining_s: float
    next_probabilities: dict[str, float]


@dataclass(frozen=True)
class GateInput:
    """A recognizer's message. `received_s` is on a steady clock, and `stamp_s` on the ROS clock."""

    received_s: float
    stamp_s: float
    status: int
    probabilities: dict[str, float]
    forecast: GateForecast | None = None  # The latest one, which may be of an adjacent tick.


@dataclass(frozen=True)
class GateDecision:
    enabled: bool
    reason: str
    is_fault: bool = False


class Gate:
    """The recognizer repeats its last result between ticks, so only new stamps count as dwell."""

    def __init__(self, config: GateConfig) -> None:
        self._config = config
        self._dwell_start_s: float | None = None  # A message's stamp.
        self._hold_start_s: float | None = None  # On the ROS clock.
        self._is_enabled = False
        self._tick_stamps_s: list[float] = []  # Of the last three ticks.
        self._age_limit_s = config.max_age_s
        self._clock_s: float | None = None
        self._clock_changed_s = -math.inf  # On the steady clock.

    def set_config(self, config: GateConfig) -> None:
        """Change the parameters. Other tasks disable the device, so that they must pass the dwell."""
        if config.tasks != self._config.tasks:
            self._disable()
        if config.max_age_s != self._config.max_age_s:
            self._age_limit_s = config.max_age_s
        self._config = config

    def update(
        self, message: GateInput | None, steady_s: float, clock_s: float, input_fault: str = ""
    ) -> GateDecision:
        """Return the current decision. Call this for every message, and periodically in between.

        Args:
            message: The latest message, or None before the first.
            steady_s: The time of the steady clock.
            clock_s: The time of the ROS clock.
            input_fault: The caller's reason, if any, why `message` is invalid.
        """
        if self._clock_s is not None and clock_s != self._clock_s:
            self._clock_changed_s = steady_s
        self._clock_s = clock_s
        is_new_tick = message is not None and self._register_tick(message, clock_s)
        if fault := input_fault or self._find_fault(message, steady_s, clock_s):
            self._disable()
            return GateDecision(False, fault, is_fault=True)
        assert message
        config = self._config
        threshold = config.off_threshold if self._is_enabled else config.on_threshold
        active_tasks = [task for task in config.tasks if message.probabilities[task] >= threshold]
        state = "is active" if active_tasks else "is about to start"
        active_tasks = active_tasks or self._find_imminent_tasks(message, threshold)
        if not active_tasks:
            if self._is_enabled and self._update_hold(clock_s):
                return GateDecision(True, "below off_threshold for less than hold_s")
            self._disable()
            return GateDecision(False, "no chosen task is active")
        self._hold_start_s = None
        if is_new_tick:
            if self._dwell_start_s is None or message.stamp_s < self._dwell_start_s:
                self._dwell_start_s = message.stamp_s
            elapsed_s = message.stamp_s - self._dwell_start_s
            self._is_enabled |= elapsed_s >= config.dwell_s - _TIME_TOLERANCE_S
        reason = f"{active_tasks[0]} {state}" if self._is_enabled else "waiting for dwell_s"
        return GateDecision(self._is_enabled, reason)

    def _find_imminent_tasks(self, message: GateInput, threshold: float) -> list[str]:
        """Return the chosen tasks that a current forecast expects to start within `lead_s`."""
        forecast, config = message.forecast, self._config
        if not (config.lead_s and forecast and forecast.time_remaining_s <= config.lead_s):
            return []
        if abs(message.stamp_s - forecast.stamp_s) > self._age_limit_s:
            return []
        return [t for t in config.tasks if forecast.next_probabilities.get(t, 0) >= threshold]

    def _disable(self) -> None:
        self._is_enabled, self._dwell_start_s, self._hold_start_s = False, None, None

    def _update_hold(self, clock_s: float) -> bool:
        """Start the hold timer if necessary, and return whether it is still running."""
        if self._hold_start_s is None:
            self._hold_start_s = clock_s
        return abs(clock_s - self._hold_start_s) < self._config.hold_s - _TIME_TOLERANCE_S

    def _register_tick(self, message: GateInput, clock_s: float) -> bool:
        """Return whether `message` is a new tick, and if so update the age limit.

        A low-rate model's tick that arrived in time stays valid for two periods.
        """
        if message.status == Status.STALE or [message.stamp_s] == self._tick_stamps_s[-1:]:
            return False
        self._tick_stamps_s = [*self._tick_stamps_s[-2:], message.stamp_s]
        period_s = min((b - a for a, b in pairwise(self._tick_stamps_s)), default=0.0)
        max_age_s = self._config.max_age_s
        is_on_time = abs(clock_s - message.stamp_s) <= max_age_s
        self._age_limit_s = max(max_age_s, 2 * period_s) if is_on_time else max_age_s
        return True

    def _find_fault(self, message: GateInput | None, steady_s: float, clock_s: float) -> str:
        """Return the description of the first fault, or an empty string."""
        config = self._config
        if message is None:
            return "no message from the recognizer yet"
        if unknown_tasks := [task for task in config.tasks if task not in message.probabilities]:
            return (
                f"the model has no task {', '.join(map(repr, unknown_tasks))}, "
                f"only {', '.join(message.probabilities)}"
            )
        if any(math.isnan(message.probabilities[task]) for task in config.tasks):
            return "a probability is NaN"
        if steady_s - message.received_s > config.timeout_s:
            return "no message from the recognizer within timeout_s"
        if message.status != Status.OK:
            names = {status.value: status.name for status in Status}
            return f"the recognizer's status is {names.get(message.status, message.status)}"
        if steady_s - self._clock_changed_s > config.timeout_s:
            return "the clock is paused"
        if abs(clock_s - message.stamp_s) > self._age_limit_s:
            age = "old" if clock_s > message.stamp_s else "from the future"
            return (
                f"the message is {age}: its stamp is over max_age_s from this node's clock "
                "(with a bag, set use_sim_time)"
            )
        return ""
