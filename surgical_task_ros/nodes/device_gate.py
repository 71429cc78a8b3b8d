"""Enable a device only during the selected tasks."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rclpy.duration import Duration
from rclpy.node import Node
from std_msgs.msg import Bool

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.options import declare_option
from surgical_task_ros.core.samples import NS_PER_S
from surgical_task_ros.inference.gate import Gate, GateConfig, GateDecision, GateForecast, GateInput
from surgical_task_ros.inference.gate_faults import ConflictDetector, StallDetector
from surgical_task_ros.io.messages import FORECAST, PROBABILITIES, get_stamp_ns, register_types
from surgical_task_ros.nodes import diagnostics
from surgical_task_ros.nodes.parameters import declare_parameters
from surgical_task_ros.nodes.scheduling import LoopThread
from surgical_task_ros.nodes.subscriber import Subscriber, wait_for_messages

_HEARTBEAT_PERIOD_S, _DIAGNOSTICS_PERIOD_S = 0.05, 1.0
_QUEUE_DEPTH = 5


@dataclass(frozen=True)
class DeviceGateConfig(GateConfig):
    tasks: tuple[str, ...] = declare_option((), "Tasks during which the device is enabled")
    on_threshold: float = declare_option(
        GateConfig.on_threshold, "Probability at which the dwell time starts", limits=(0.01, 1)
    )
    off_threshold: float = declare_option(
        GateConfig.off_threshold, "Probability below which the device is disabled", limits=(0.01, 1)
    )
    dwell_s: float = declare_option(
        GateConfig.dwell_s, "Time above on_threshold before the device is enabled", limits=(0, 600)
    )
    timeout_s: float = declare_option(
        GateConfig.timeout_s, "Timeout for missing messages or a paused clock", limits=(0.05, 600)
    )
    max_age_s: float = declare_option(
        GateConfig.max_age_s, "Maximum offset of a tick's stamp from the clock", limits=(0.01, 1e10)
    )
    hold_s: float = declare_option(
        GateConfig.hold_s, "Off-delay below off_threshold; not applied to faults", limits=(0, 60)
    )
    lead_s: float = declare_option(
        GateConfig.lead_s,
        "Also enable this long before a task is forecast to start",
        limits=(0, 600),
    )

    def __post_init__(self) -> None:
        if not self.tasks:
            raise InputError("parameter tasks is required: pass --ros-args -p tasks:=[NAME,…]")
        if self.off_threshold > self.on_threshold:
            raise InputError(
                f"parameter off_threshold must not exceed on_threshold ({self.on_threshold}); "
                f"got {self.off_threshold}"
            )


class DeviceGate(Node):
    def __init__(self) -> None:
        super().__init__("device_gate")
        self._config = declare_parameters(self, DeviceGateConfig, self._request_config)
        self._requested_config = self._config
        self._gate = Gate(self._config)
        self._gate_input: GateInput | None = None
        self._reported_decision, self._reported_s = GateDecision(False, "starting"), 0.0
        self._enable_publisher = self.create_publisher(Bool, "enable", 1)
        self._diagnostics = diagnostics.DiagnosticsPublisher(self)
        register_types()
        self._subscriber = Subscriber(self, {"task_probabilities": [PROBABILITIES]}, _QUEUE_DEPTH)
        self._forecast: GateForecast | None = None
        self._forecast_subscriber: Subscriber | None = None
        self._stall_detector, self._conflict_detector = (
            StallDetector(_HEARTBEAT_PERIOD_S),
            ConflictDetector(),
        )
        self._next_heartbeat_s = time.monotonic()
        self._loop = LoopThread(self, self._process_messages)

    def close(self) -> None:
        self._loop.stop()
        self._publish_decision(GateDecision(False, "shutting down"))
        with suppress(RuntimeError):
            self._enable_publisher.wait_for_all_acked(Duration(seconds=0.3))

    def _process_messages(self) -> None:
        """Run one iteration of the receive loop: take, decide, publish, wait."""
        if (config := self._requested_config) is not self._config:
            self._config = config
            self._gate.set_config(config)
        received = self._subscriber.take_messages()
        self._take_forecast()
        now_s = time.monotonic()
        delay_s = self._stall_detector.update(now_s)
        for message, sequence_number, *_ in received:
            publisher_count = self.count_publishers(self._subscriber.resolved_topic)
            self._conflict_detector.update(sequence_number, publisher_count, now_s)
            self._gate_input = _create_gate_input(message, now_s - delay_s, self._forecast)
            # Any message of a batch can switch the device off, but only the last can switch it on.
            if (
                not (decision := self._update_gate(now_s, delay_s)).enabled
                and self._reported_decision.enabled
            ):
                self._publish_decision(decision)
        decision = self._update_gate(now_s, delay_s)
        is_heartbeat_due = now_s >= self._next_heartbeat_s
        if is_heartbeat_due or decision.enabled != self._reported_decision.enabled:
            self._publish_decision(decision)
        if is_heartbeat_due:
            lateness_s = (now_s - self._next_heartbeat_s) % _HEARTBEAT_PERIOD_S
            self._next_heartbeat_s = now_s + _HEARTBEAT_PERIOD_S - lateness_s
        self._subscriber.update_subscriptions()
        wait_for_messages(self, [self._subscriber], self._next_heartbeat_s - time.monotonic())

    def _request_config(self, config: DeviceGateConfig) -> None:
        """Pass `config` from the executor's thread to the receive loop."""
        self._requested_config = config

    def _take_forecast(self) -> None:
        if self._config.lead_s and not self._forecast_subscriber:
            self._forecast_subscriber = Subscriber(self, {"task_forecast": [FORECAST]}, 1)
        if self._forecast_subscriber:
            for message, *_ in self._forecast_subscriber.take_messages():
                probabilities = zip(
                    message.tasks, message.next_probabilities.tolist(), strict=False
                )
                stamp_s = get_stamp_ns(message) / NS_PER_S
                self._forecast = GateForecast(
                    stamp_s, message.time_remaining_s, dict(probabilities)
                )
            self._forecast_subscriber.update_subscriptions()

    def _update_gate(self, now_s: float, delay_s: float) -> GateDecision:
        """Return the current decision. Messages may have been queued for up to `delay_s`."""
        input_fault = ""
        if delay_s > self._config.timeout_s:
            input_fault = "the gate was stalled for longer than timeout_s"
        elif self._conflict_detector.has_conflict(now_s):
            input_fault = (
                f"{self._subscriber.resolved_topic} has more than one publisher; "
                "stop or remap all recognizers but one"
            )
        clock_s = self.get_clock().now().nanoseconds / NS_PER_S
        return self._gate.update(self._gate_input, now_s, clock_s, input_fault)

    def _publish_decision(self, decision: GateDecision) -> None:
        self._enable_publisher.publish(Bool(data=decision.enabled))
        if (
            decision != self._reported_decision
            or time.monotonic() - self._reported_s >= _DIAGNOSTICS_PERIOD_S
        ):
            has_unknown_task = self._gate_input and not set(self._config.tasks) <= set(
                self._gate_input.probabilities
            )
            level = (
                diagnostics.ERROR
                if has_unknown_task
                else diagnostics.WARN
                if decision.is_fault
                else diagnostics.OK
            )
            values = {"enabled": decision.enabled, "topic": self._subscriber.resolved_topic}
            self._diagnostics.publish(
                level, f"{'on' if decision.enabled else 'off'}: {decision.reason}", values
            )
            self._reported_decision, self._reported_s = decision, time.monotonic()


def _create_gate_input(message: Any, received_s: float, forecast: GateForecast | None) -> GateInput:
    values = message.probabilities.tolist()
    values = values if len(values) == len(message.tasks) else [math.nan] * len(message.tasks)
    probabilities = dict(zip(message.tasks, values, strict=True))
    return GateInput(
        received_s, get_stamp_ns(message) / NS_PER_S, message.status, probabilities, forecast
    )


NODE_CLASS, CONFIG_CLASS = DeviceGate, DeviceGateConfig
