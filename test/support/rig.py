"""A testbed for ROS 2 nodes in real processes, with DDS restricted to localhost."""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions

from surgical_task_ros.core.samples import NS_PER_S, Sample
from surgical_task_ros.io import messages
from surgical_task_ros.io.topics import get_input_topic
from surgical_task_ros.nodes.subscriber import get_message_class
from surgical_task_ros.nodes.transport import build_localhost_environment, can_restrict_to_localhost

# ROS reads these variables when a context is initialized, and every child process inherits them.
if not can_restrict_to_localhost():
    raise RuntimeError("unset RMW_IMPLEMENTATION: this middleware is not restricted to localhost")
_environment = build_localhost_environment()
for _name in os.environ.keys() - _environment.keys():
    del os.environ[_name]
os.environ |= _environment


class RosTestbed:
    """A separate ROS domain, with one node in this process that publishes and subscribes."""

    def __init__(self) -> None:
        self.domain = random.SystemRandom().randint(20, 100)
        self.context = rclpy.Context()
        rclpy.init(
            args=[],
            context=self.context,
            domain_id=self.domain,
            signal_handler_options=SignalHandlerOptions.NO,
        )
        self.node = rclpy.create_node("testbed", context=self.context)
        self._executor = SingleThreadedExecutor(context=self.context)
        self._executor.add_node(self.node)
        self._closing = threading.Event()
        self._threads = [threading.Thread(target=self._spin_executor)]
        self._threads[0].start()
        self._publishers: dict[str, Any] = {}
        self._logs: dict[subprocess.Popen[bytes], Any] = {}

    def __enter__(self) -> "RosTestbed":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._closing.set()
        for process in self._logs:
            process.send_signal(signal.SIGCONT)
            process.terminate()
        for process, log in self._logs.items():
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()
            if exc_info[0]:
                print(self.read_log(process))
            log.close()
        for thread in self._threads:
            thread.join()
        self.node.destroy_node()
        self.context.shutdown()

    def run(
        self, *command: str | Path, environment: dict[str, str] | None = None
    ) -> "subprocess.Popen[bytes]":
        log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        variables = (environment or dict(os.environ)) | {"ROS_DOMAIN_ID": str(self.domain)}
        process = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
        self._logs[process] = log
        return process

    def start(
        self, node: str, *arguments: str | Path, **parameters: Any
    ) -> "subprocess.Popen[bytes]":
        values = [
            f"{name}:={json.dumps(value, default=str, ensure_ascii=False)}"
            for name, value in parameters.items()
        ]
        options = [part for value in values for part in ("-p", value)]
        return self.run(Path(sys.executable).with_name(node), "--ros-args", *arguments, *options)

    def read_log(self, process: "subprocess.Popen[bytes]") -> str:
        return Path(self._logs[process].name).read_text()

    def subscribe(self, topic: str, type_name: str, qos: Any = 1000) -> list[tuple[float, Any]]:
        """Return a list to which each (steady arrival time in s, message) is appended."""
        received: list[tuple[float, Any]] = []
        self.node.create_subscription(
            get_message_class(type_name),
            topic,
            lambda message: received.append((time.monotonic(), message)),
            qos,
        )
        return received

    def create_publisher(self, topic: str, type_name: str, *, reliable: bool = True) -> Any:
        if topic not in self._publishers:
            reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
            self._publishers[topic] = self.node.create_publisher(
                get_message_class(type_name), topic, QoSProfile(depth=10, reliability=reliability)
            )
        return self._publishers[topic]

    def destroy_publishers(self) -> None:
        while self._publishers:
            self.node.destroy_publisher(self._publishers.popitem()[1])

    def play(
        self,
        samples: Iterable[Sample],
        transform: Callable[[str, Any], tuple[str, Any] | None] = lambda topic, message: (
            topic,
            message,
        ),
        *,
        reliable: bool = True,
        offset_ns: int | None = None,
    ) -> threading.Thread:
        """Publish `samples` in real time on a new thread. `transform` edits or drops each message."""

        def publish_samples() -> None:
            start_s, first_ns = time.monotonic(), None
            start_ns = time.time_ns() if offset_ns is None else offset_ns
            for sample in samples:
                first_ns = sample.stamp_ns if first_ns is None else first_ns
                transformed = transform(
                    get_input_topic(sample.input),
                    messages.encode_sample(sample, start_ns - first_ns),
                )
                if self._closing.wait(
                    start_s + (sample.stamp_ns - first_ns) / NS_PER_S - time.monotonic()
                ):
                    return
                if transformed:
                    topic, message = transformed
                    self.create_publisher(topic, message.__msgtype__, reliable=reliable).publish(
                        messages.serialize_message(message)
                    )

        self._threads.append(threading.Thread(target=publish_samples))
        self._threads[-1].start()
        return self._threads[-1]

    def call(self, type_name: str, name: str, **fields: Any) -> Any:
        service_class = get_message_class(type_name)
        client = self.node.create_client(service_class, name)
        wait_until(client.service_is_ready)
        return self.call_service(lambda: client.call_async(service_class.Request(**fields)))

    def call_service(self, request: Callable[[], Any], timeout_s: float = 60) -> Any:
        """Return the response. `request` runs on the executor, or rclpy may drop a fast response."""
        task = self._executor.create_task(request)
        wait_until(lambda: task.done() and task.result().done(), timeout_s)
        return task.result().result()

    def _spin_executor(self) -> None:
        while not self._closing.is_set():
            self._executor.spin_once(0.05)


def wait_until(condition: Callable[[], Any], timeout_s: float = 30) -> Any:
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"condition not met within {timeout_s} s")
        time.sleep(0.01)
    return value
