"""The recognizer's `teach` service. Teaching runs on a worker thread, so that ticks continue."""

import threading
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future as ThreadFuture
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.task import Future

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.results import Status
from surgical_task_ros.core.samples import NS_PER_S, to_ns
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.inference.history import MAX_TEACHABLE_AGE_S
from surgical_task_ros.inference.recognizer import Recognizer
from surgical_task_ros.models.model import Model
from surgical_task_ros.srv import Teach
from surgical_task_ros.training.teaching_session import TeachingSession

# Any two ROS stamps are less than this apart.
_MAX_OFFSET_S = 2**32


class TeachService:
    """Handles requests in order. A taught model is saved before the recognizer uses it.

    `lock` guards `recognizer`, and is held while `set_model` passes it a taught model.
    """

    def __init__(
        self,
        node: Node,
        recognizer: Recognizer,
        lock: threading.Lock,
        model_directory: Path,
        output_directory: Path,
        set_model: Callable[[Model], None],
    ) -> None:
        # Only the worker thread uses the session.
        self._session = TeachingSession(recognizer.model, model_directory, output_directory)
        self._node, self._recognizer, self._set_model = node, recognizer, set_model
        self._lock = lock
        self._worker = ThreadPoolExecutor(1)
        # Each request's worker future, and the ROS future for its error message (empty on success).
        self._pending: deque[tuple[ThreadFuture[Model], Future]] = deque()
        self._finished_condition = node.create_guard_condition(self._apply_finished_requests)
        self._service = node.create_service(
            Teach, "teach", self._on_request, callback_group=ReentrantCallbackGroup()
        )

    def _apply_finished_requests(self) -> None:
        while self._pending and self._pending[0][0].done():
            model_future, error_future = self._pending.popleft()
            if (error := model_future.exception()) is None:
                with self._lock:
                    self._set_model(model_future.result())
            elif not isinstance(error, InputError | OSError):
                self._node.get_logger().error("".join(traceback.format_exception(error)))
            error_future.set_result("" if error is None else str(error) or repr(error))

    def close(self) -> None:
        """Wait until the accepted examples are saved, and remove the service."""
        self._worker.shutdown()
        self._node.destroy_guard_condition(self._finished_condition)
        self._node.destroy_service(self._service)

    async def _on_request(self, request: Any, response: Any) -> Any:
        try:
            with self._lock:
                example = self._build_example(request)
        except InputError as error:
            response.message = str(error)
            return response
        error_future: Future = Future(executor=self._node.executor)
        model_future = self._worker.submit(self._session.add_example, example)
        self._pending.append((model_future, error_future))
        model_future.add_done_callback(lambda _: self._finished_condition.trigger())
        error_message = await error_future
        assert example.labels
        is_labeled = example.labels.get_labeled_mask(example.times_s) & example.has_input
        duration_s = is_labeled.sum() * example.period_s
        response.success = not error_message
        response.message = (
            error_message or f"taught {duration_s:.1f} s of {request.task.strip() or 'no task'}"
        )
        self._node.get_logger().info(response.message)
        return response

    def _build_example(self, request: Any) -> FeatureTable:
        for name in ("start_s_ago", "end_s_ago"):
            if not abs(value := getattr(request, name)) <= _MAX_OFFSET_S:  # Also true for NaN.
                raise InputError(
                    f"{name} must be from -{_MAX_OFFSET_S} to {_MAX_OFFSET_S}; got {value}, and "
                    f"only the last {MAX_TEACHABLE_AGE_S:.0f} s can be taught"
                )
        stamp_ns = request.stamp.sec * NS_PER_S + request.stamp.nanosec
        if not stamp_ns:
            last_result = self._recognizer.get_last_result()
            if last_result.status == Status.STALE:
                raise InputError(
                    "the inputs are silent, so there is no current tick to measure start_s_ago from"
                )
            stamp_ns = last_result.stamp_ns + to_ns(1 / self._recognizer.model.features.rate_hz)
        start_ns, end_ns = (
            stamp_ns - to_ns(offset_s) for offset_s in (request.start_s_ago, request.end_s_ago)
        )
        return self._recognizer.label_recent_ticks(request.task.strip(), start_ns, end_ns)
