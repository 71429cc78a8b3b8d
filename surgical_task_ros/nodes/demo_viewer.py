"""Print the recognized task next to the simulator's ground truth, and optionally teach a task."""

import time
from dataclasses import dataclass
from typing import Any

from rclpy.node import Node
from std_msgs.msg import String

from surgical_task_ros.core.options import declare_option
from surgical_task_ros.core.results import Status
from surgical_task_ros.core.samples import NS_PER_S
from surgical_task_ros.io.messages import get_stamp_ns
from surgical_task_ros.msg import TaskForecast, TaskProbabilities
from surgical_task_ros.nodes.parameters import declare_parameters
from surgical_task_ros.srv import Teach

_ALERT_S = 1.0


@dataclass(frozen=True)
class DemoViewerConfig:
    new_task: str = declare_option("", "Task to teach after its first occurrence")


class DemoViewer(Node):
    def __init__(self) -> None:
        super().__init__("demo_viewer")
        self.create_subscription(String, "true_task", self._on_true_task, 10)
        self.create_subscription(TaskProbabilities, "task_probabilities", self._on_result, 10)
        self.create_subscription(TaskForecast, "task_forecast", self._on_forecast, 10)
        self._is_announced = False  # Whether the end of the current task has been forecast.
        self._new_task = declare_parameters(self, DemoViewerConfig).new_task
        self._teach_client = self.create_client(Teach, "teach")
        self._true_task_start_s = 0.0
        self._true_task, self._first_ns = "", 0
        self._printed_tasks: tuple[str, str] | None = None

    def _on_true_task(self, message: Any) -> None:
        if message.data == self._true_task:
            return
        now_s = time.monotonic()
        if self._new_task and self._true_task == self._new_task:
            request = Teach.Request(
                task=self._new_task, start_s_ago=now_s - self._true_task_start_s
            )
            self._teach_client.call_async(request).add_done_callback(self._on_teach_response)
            self._new_task = ""
        self._true_task, self._true_task_start_s = message.data, now_s

    def _on_forecast(self, message: Any) -> None:
        is_current = self._printed_tasks and self._printed_tasks[1] == message.current_task
        if not is_current or message.elapsed_s < _ALERT_S:
            self._is_announced = False
        elif (
            message.current_task and message.time_remaining_s <= _ALERT_S and not self._is_announced
        ):
            self._is_announced = True
            print(
                f"{'':9}... forecast: {message.current_task} ends in {message.time_remaining_s:.1f} s "
                f"({message.time_remaining_low_s:.1f} to {message.time_remaining_high_s:.1f})",
                flush=True,
            )

    def _on_teach_response(self, future: Any) -> None:
        print(f"{'':9}>>> the teach pedal is pressed: {future.result().message}", flush=True)

    def _on_result(self, message: Any) -> None:
        if (
            message.status == Status.STALE
            or (self._true_task, message.current_task) == self._printed_tasks
        ):
            return
        if self._printed_tasks is None:
            self._first_ns = get_stamp_ns(message)
            print(f"{'time':>7}  {'true':<18}{'recognized':<18}{'p':<6}next")
        self._printed_tasks = self._true_task, message.current_task
        probability = f"{max(message.probabilities):.2f}" if message.current_task else ""
        true_task, predicted_task = (task or "no task" for task in self._printed_tasks)
        print(
            f"{(get_stamp_ns(message) - self._first_ns) / NS_PER_S:5.1f} s  "
            f"{true_task:<18}{predicted_task:<18}{probability:<6}{message.next_task}",
            flush=True,
        )


NODE_CLASS, CONFIG_CLASS = DemoViewer, DemoViewerConfig
