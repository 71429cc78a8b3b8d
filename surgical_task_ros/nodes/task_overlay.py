"""Draw the recognizer's result on the image, while `image_annotated` has a subscriber."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import Image

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.results import Forecast, Result, Status
from surgical_task_ros.core.samples import Frame
from surgical_task_ros.io import messages
from surgical_task_ros.io.messages import FORECAST, PROBABILITIES, register_types
from surgical_task_ros.nodes.scheduling import LoopThread
from surgical_task_ros.nodes.subscriber import Subscriber, get_image_topics, wait_for_messages
from surgical_task_ros.review.overlay import Overlay

_MAX_WAIT_S = 0.25
_RESULT_TIMEOUT_S = 0.5


class TaskOverlay(Node):
    def __init__(self) -> None:
        super().__init__("task_overlay")
        register_types()
        self._publisher = self.create_publisher(Image, "image_annotated", 1)
        self._subscribers: list[Subscriber] = []
        self._overlay = Overlay()
        self._result_received_s, self._stamp_ns = 0.0, 0
        self._remaining_s: dict[str, float] = {}  # By the task of the latest forecast.
        self._loop = LoopThread(self, self._process_messages)

    def close(self) -> None:
        self._loop.stop()

    def _process_messages(self) -> None:
        """Run one iteration of the receive loop: take, draw, publish, wait."""
        self._update_subscribers()
        if self._subscribers:
            forecasts, results, images = self._subscribers
            for message, *_ in forecasts.take_messages():
                self._remaining_s = {message.current_task: message.time_remaining_s}
            for message, *_ in results.take_messages():
                self._update_overlay(message)
            for message, *_ in images.take_messages():
                self._publish_annotated_image(message)
        wait_for_messages(self, self._subscribers, _MAX_WAIT_S)

    def _update_subscribers(self) -> None:
        """Subscribe only while `image_annotated` has a subscriber."""
        if not self._publisher.get_subscription_count():
            while self._subscribers:
                self._subscribers.pop().close()
        elif not self._subscribers:
            self._subscribers = [
                Subscriber(self, {"task_forecast": [FORECAST]}, 1),
                Subscriber(self, {"task_probabilities": [PROBABILITIES]}, 10),
                Subscriber(self, get_image_topics(self), 1),
            ]
        for subscriber in self._subscribers:
            subscriber.update_subscriptions()

    def _update_overlay(self, message: Any) -> None:
        if len(message.probabilities) == len(message.tasks) and message.status in list(Status):
            probabilities = np.clip(np.nan_to_num(message.probabilities), 0, 1)
            self._result_received_s, self._stamp_ns = (
                time.monotonic(),
                messages.get_stamp_ns(message),
            )
            remaining_s = self._remaining_s.get(message.current_task, np.nan)
            result = Result(
                self._stamp_ns,
                Status(message.status),
                probabilities,
                message.current_task,
                message.next_task,
                forecast=Forecast(np.empty(0), time_remaining_s=remaining_s),
            )
            self._overlay.update(result, message.tasks)

    def _publish_annotated_image(self, message: Any) -> None:
        if time.monotonic() - self._result_received_s > _RESULT_TIMEOUT_S:
            self._overlay.update(Result(self._stamp_ns, Status.STALE, np.zeros(0)), ())
        try:
            annotated = messages.encode_sample(
                Frame.of(0, self._overlay.draw(messages.decode_image(message)))
            )
        except InputError as error:
            self.get_logger().warning(str(error), throttle_duration_sec=5)
            return
        self._publisher.publish(
            messages.serialize_message(replace(annotated, header=message.header))
        )


NODE_CLASS = TaskOverlay
