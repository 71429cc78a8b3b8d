"""Real-time publication of samples on the recognizer's input topics."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from geometry_msgs.msg import PoseStamped
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import Image, JointState, Joy

from surgical_task_ros.core.options import declare_option
from surgical_task_ros.core.samples import NS_PER_S, PAUSE, VIDEO, Sample, is_scalar
from surgical_task_ros.io import messages
from surgical_task_ros.io.topics import get_input_topic
from surgical_task_ros.nodes.scheduling import create_steady_timer

_DISCOVERY_DELAY_S = 0.5  # After the first subscriber, so that its other subscriptions can match.
_LOOP_GAP_S = 0.5  # Between loops, so that the recognizer ends its open tasks.
_TIME_SLICE_S = 0.05
# A burst of images overflows a subscriber's socket buffer. After a stall, only this much is
# published at once, and the remainder at a multiple of the playback speed.
_MAX_BURST_S, _CATCH_UP_FACTOR = 0.03, 1.25
# A lost message can be retransmitted only while it is in the publisher's history.
_IMAGE_DEPTH, _KINEMATICS_DEPTH, _PAUSE_DEPTH = 60, 1000, 10


@dataclass(frozen=True)
class PlaybackConfig:
    speed: float = declare_option(1.0, "Playback rate relative to real time", limits=(0.01, 100))
    loop: bool = declare_option(False, "Restart at the end")
    wait_for_subscribers_s: float = declare_option(
        10.0, "Timeout for the first subscriber", limits=(0, 3600)
    )


class PlaybackNode(Node):
    """Base class of the players. Stamps keep their spacing, and start at the node's current time."""

    is_done = False

    def start_playback(
        self,
        config: PlaybackConfig,
        inputs: Sequence[str],
        iter_samples: Callable[[], Iterator[Sample]],
    ) -> None:
        self._config = config
        messages.load_typestore()  # It takes 0.3 s, which would delay the first samples.
        inputs_by_topic = {get_input_topic(name): name for name in inputs}  # Signals share one.
        publishers = {
            topic: self._create_publisher(name) for topic, name in inputs_by_topic.items()
        }
        self._input_publishers = {name: publishers[get_input_topic(name)] for name in inputs}
        self._due_times_s = self._publish_samples(iter_samples)
        self._timer = create_steady_timer(self, 0.001, self._run_time_slice)

    def on_sample_published(self, sample: Sample) -> None:
        """Called after `sample` is published. Subclasses may override it."""

    def _create_publisher(self, name: str) -> Publisher:
        topic = get_input_topic(name)
        if name == PAUSE:
            qos = QoSProfile(depth=_PAUSE_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
            return self.create_publisher(Joy, topic, qos)
        if name == VIDEO:
            return self.create_publisher(Image, topic, _IMAGE_DEPTH)
        message_class = JointState if is_scalar(name) else PoseStamped
        return self.create_publisher(message_class, topic, _KINEMATICS_DEPTH)

    def _run_time_slice(self) -> None:
        """Publish for `_TIME_SLICE_S`, then let the executor handle services and signals."""
        deadline_s = time.monotonic() + _TIME_SLICE_S
        while (due_s := next(self._due_times_s, None)) is not None:
            if (now_s := time.monotonic()) >= deadline_s:
                return
            if due_s > now_s:  # Even sleep(0) yields the CPU, which delays the next sample.
                time.sleep(min(due_s, deadline_s) - now_s)
        for publisher in self._input_publishers.values():
            with suppress(RuntimeError):
                publisher.wait_for_all_acked(Duration(seconds=1))
        self.is_done = True

    def _publish_samples(self, iter_samples: Callable[[], Iterator[Sample]]) -> Iterator[float]:
        """Publish each sample when it is due. Until then, yield its due time on the steady clock."""
        timeout_s = self._config.wait_for_subscribers_s
        deadline_s = time.monotonic() + timeout_s
        while time.monotonic() < deadline_s and not any(
            publisher.get_subscription_count() for publisher in self._input_publishers.values()
        ):
            yield time.monotonic() + 0.01
        yield from _yield_until(
            min(deadline_s, time.monotonic()) + _DISCOVERY_DELAY_S * bool(timeout_s)
        )
        while True:
            previous_ns = None
            for sample in iter_samples():
                if previous_ns is None:
                    previous_ns = sample.stamp_ns
                    due_s = earliest_s = time.monotonic()
                    offset_ns = max(NS_PER_S, self.get_clock().now().nanoseconds) - previous_ns
                data = messages.serialize_message(messages.encode_sample(sample, offset_ns))
                step_s = (sample.stamp_ns - previous_ns) / NS_PER_S / self._config.speed
                previous_ns, due_s = sample.stamp_ns, due_s + step_s
                earliest_s = max(
                    earliest_s + step_s / _CATCH_UP_FACTOR, time.monotonic() - _MAX_BURST_S
                )
                yield from _yield_until(max(due_s, earliest_s))
                self._input_publishers[sample.input].publish(data)
                self.on_sample_published(sample)
            if not self._config.loop:
                return
            yield from _yield_until(time.monotonic() + _LOOP_GAP_S)


def _yield_until(due_s: float) -> Iterator[float]:
    yield due_s
    while time.monotonic() < due_s:
        yield due_s
