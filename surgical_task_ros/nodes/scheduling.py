"""Periodic work in a node: steady timers, and a thread for the receive loop."""

import threading
from collections.abc import Callable

from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.timer import Timer


def create_steady_timer(node: Node, period_s: float, callback: Callable[[], None]) -> Timer:
    """Return a timer that keeps firing while simulated time is paused."""
    return node.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


class LoopThread:
    """Calls `iterate` until `stop`. A wake-up of rclpy's executor would cost several times as much.

    An exception ends the loop and is raised in the node's executor.
    """

    def __init__(self, node: Node, iterate: Callable[[], None]) -> None:
        self._node, self._iterate = node, iterate
        self._is_stopped = False
        self._error: Exception | None = None
        self._error_condition = node.create_guard_condition(self._raise_error)
        self._thread = threading.Thread(target=self._run_loop, name="receive_loop", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Return once the current iteration has ended."""
        self._is_stopped = True
        self._thread.join()
        self._node.destroy_guard_condition(self._error_condition)

    def _run_loop(self) -> None:
        try:
            while not self._is_stopped:
                self._iterate()
        except Exception as error:
            self._error = error
            self._error_condition.trigger()

    def _raise_error(self) -> None:
        if self._error:
            raise self._error
