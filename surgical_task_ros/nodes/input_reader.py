"""Conversion of the recognizer's input topics to samples, and diagnosis of input faults."""

import heapq
import math
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from operator import attrgetter
from statistics import median

from rclpy.node import Node

from surgical_task_ros.core.samples import NS_PER_S, VIDEO, Sample, is_jaw, is_signal
from surgical_task_ros.core.synchronizer import compute_stale_timeout_s
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.io import messages
from surgical_task_ros.io.signal_messages import get_optional_stamp_ns
from surgical_task_ros.io.signals import SignalSpec
from surgical_task_ros.io.topics import (
    CONSOLE_PAUSE_TOPICS,
    LEGACY_POSE_SUFFIX,
    PAUSE_TOPIC,
    POSE_SUFFIX,
    get_input_topic,
    get_jaw_topic,
)
from surgical_task_ros.nodes.signal_subscribers import PauseSubscriber, SignalSubscriber
from surgical_task_ros.nodes.subscriber import (
    ReceivedMessage,
    Subscriber,
    get_image_topics,
    wait_for_messages,
)
from surgical_task_ros.nodes.transport import LARGE_IMAGE_REMEDY

_MAX_WAIT_S = 0.05  # A bag played faster than real time completes ticks earlier than predicted.
_WAKE_MARGIN_S = 0.004  # Queued messages are read this long before a tick, so as not to delay it.
_READ_DURATION_DECAY = 0.9  # Per read.
# Queue depths bound the lag of an overloaded node. They grow with the lag that stale_after_s allows.
_IMAGE_DEPTH, _KINEMATICS_DEPTH = 6, 256
_DEFAULT_STALE_AFTER_S, _MAX_DEPTH_SCALE = 0.3, 5
_MAX_SUGGESTED_TOPICS = 4
_INTERVAL_WINDOW = 9  # The number of arrival intervals from which a sensor's rate is estimated.


@dataclass
class _InputState:
    """The state of one input. Counts are since the last call of `collect_problems`."""

    subscriber: Subscriber
    newest_ns: int | None = None
    received_s: float = -math.inf  # Steady time of the last valid sample.
    valid_count: int = 0
    invalid_count: int = 0
    step_ns: int = 0  # Between the last two stamps.
    intervals_s: deque[float] = field(default_factory=lambda: deque(maxlen=_INTERVAL_WINDOW))

    @property
    def is_held(self) -> bool:
        """Whether its samples repeat an event, at the stamps of the other inputs."""
        return isinstance(self.subscriber, SignalSubscriber) and self.subscriber.is_event_topic

    @property
    def missing_channels(self) -> list[str]:
        subscriber = self.subscriber
        if isinstance(subscriber, SignalSubscriber) and subscriber.received_s > -math.inf:
            return sorted(subscriber.missing_channels)
        return []

    def count_samples(self, count: int) -> None:
        """Register `count` valid samples that have just been taken."""
        if count:
            now_s = time.monotonic()
            if self.received_s > -math.inf:
                self.intervals_s.append((now_s - self.received_s) / count)
            self.received_s = now_s
            self.valid_count += count


class InputReader:
    """Reads a model's inputs. Kinematics arrive much faster than ticks, so they are batched.

    `arm_topics` maps an arm to its pose topic, or to the namespace of its `measured_cp`.
    """

    def __init__(
        self,
        node: Node,
        features: FeatureConfig,
        arm_topics: Mapping[str, str],
        signals: Sequence[SignalSpec] = (),
        pause_topics: Sequence[str] = (),
        *,
        use_arrival_time: bool,
    ) -> None:
        self._node, self._optional_inputs = node, features.optional_inputs
        self._use_arrival_time, self._stale_after_s = use_arrival_time, features.stale_after_s
        self._reported_s = time.monotonic()
        self._read_duration_s = 0.0  # A decaying maximum.
        self.rates_hz: dict[str, float] = {}
        self._states = {
            name: _InputState(self._create_subscriber(name, arm_topics))
            for name in features.inputs
            if not is_signal(name)
        }
        # From a publisher's system clock to the stamps. None until a stamped input has arrived.
        self._clock_offset_ns: int | None = None if self._states else 0
        self._state_names = {name: name for name in self._states}  # By input.
        for spec in signals:  # After the inputs that set the clock.
            if inputs := list(filter(spec.owns_input, features.inputs)):
                self._states[inputs[0]] = _InputState(SignalSubscriber(node, spec, inputs))
                self._state_names |= dict.fromkeys(inputs, inputs[0])
        self._pause_subscribers = {
            topic: PauseSubscriber(node, topic) for topic in dict.fromkeys(pause_topics)
        }
        self._subscribers = [
            *(state.subscriber for state in self._states.values()),
            *self._pause_subscribers.values(),
        ]

    @property
    def received_s(self) -> float:
        """The steady time of the last valid sample of any input."""
        return max(state.received_s for state in self._states.values())

    @property
    def has_overdue_input(self) -> bool:
        """Whether an input has timed out by its sensor's rate, regardless of the tick rate."""
        now_s = time.monotonic()
        return any(
            now_s - state.received_s
            > min(self._stale_after_s, compute_stale_timeout_s(median(state.intervals_s)))
            for name, state in self._states.items()
            if state.intervals_s and name not in self._optional_inputs
        )

    def get_topic(self, name: str) -> str:
        return self._states[self._state_names[name]].subscriber.resolved_topic if name else ""

    def take_samples(self) -> list[Sample]:
        """Return the queued samples of all inputs, merged by stamp."""
        start_s = time.monotonic()
        batches: list[Sequence[Sample]] = [
            self._take_input_samples(name, state) for name, state in self._states.items()
        ]
        pauses = [s.take_samples(self._get_stamp_ns) for s in self._pause_subscribers.values()]
        self._read_duration_s = max(
            time.monotonic() - start_s, _READ_DURATION_DECAY * self._read_duration_s
        )
        return list(heapq.merge(*filter(None, (*pauses, *batches)), key=attrgetter("stamp_ns")))

    def wait_for_samples(self, awaited_ns: Mapping[str, int], timeout_s: float) -> None:
        """Block until the next tick may be complete, for at most `timeout_s`.

        `awaited_ns` maps each input that the tick still needs to the stamp that it must reach.
        Frames and pauses always end the wait. Of the kinematics, only the input expected last does, and only
        when the tick is nearly due.
        """
        timeout_s, names = min(timeout_s, _MAX_WAIT_S), self._states.keys() & {VIDEO}
        slacks_s = {
            name: self._estimate_slack_s(name, awaited_ns[name])
            for name, state in self._states.items()
            if name in awaited_ns and not state.is_held
        }
        if self._use_arrival_time:  # Each message must be stamped as it arrives.
            names = set(self._states)
        elif (slack_s := max(slacks_s.values(), default=math.inf)) > 0:
            timeout_s = min(timeout_s, slack_s)
        elif kinematics := slacks_s.keys() - {VIDEO}:
            names.add(max(kinematics, key=slacks_s.__getitem__))
        subscribers = [self._states[name].subscriber for name in names]
        wait_for_messages(self._node, [*subscribers, *self._pause_subscribers.values()], timeout_s)

    def update_subscriptions(self) -> None:
        for subscriber in self._subscribers:
            subscriber.update_subscriptions()

    def close(self) -> None:
        for subscriber in self._subscribers:
            subscriber.close()

    def collect_problems(self, rate_hz: float) -> list[str]:
        """Describe the input faults since the last call. `rate_hz` is the model's tick rate."""
        now_s = time.monotonic()
        elapsed_s, self._reported_s = now_s - self._reported_s, now_s
        problems, stamps_s = [], {}
        for name, state in self._states.items():
            topic, age_s = state.subscriber.resolved_topic, now_s - state.received_s
            self.rates_hz[topic] = state.valid_count / elapsed_s
            if state.newest_ns is not None and age_s < max(1, self._stale_after_s):
                stamps_s[topic] = state.newest_ns / NS_PER_S + age_s
                if state.valid_count + 1 < 0.9 * rate_hz * elapsed_s:
                    remedy = f"; {LARGE_IMAGE_REMEDY}" if name == VIDEO else ""
                    problems.append(
                        f"{topic} has a low rate, {self.rates_hz[topic]:.1f} Hz "
                        f"for the model's {rate_hz:g} Hz{_describe_qos(state.subscriber)}{remedy}"
                    )
            elif name not in self._optional_inputs or state.subscriber.publishers:
                problems.append(self._diagnose_silence(name, now_s))
            if state.missing_channels:
                problems.append(f"{topic} has no value for {', '.join(state.missing_channels)}")
            state.valid_count = state.invalid_count = 0
        for topic, subscriber in self._pause_subscribers.items():
            is_default = topic.lstrip("/") in (*CONSOLE_PAUSE_TOPICS, PAUSE_TOPIC)
            if not subscriber.publishers and (subscriber.unsupported_types or not is_default):
                problems.append(
                    f"the pause topic {subscriber.resolved_topic} has no publisher of Joy or Bool"
                )
        if stamps_s:
            oldest, newest = (select(stamps_s, key=stamps_s.__getitem__) for select in (min, max))
            if (skew_s := stamps_s[newest] - stamps_s[oldest]) > self._stale_after_s:
                problems.append(
                    f"clocks disagree: {oldest} is stamped {skew_s:.2f} s behind {newest}; "
                    "synchronize them, raise stale_after_s, or set use_arrival_time"
                )
        return problems

    def _create_subscriber(self, name: str, arm_topics: Mapping[str, str]) -> Subscriber:
        scale = min(max(1, self._stale_after_s / _DEFAULT_STALE_AFTER_S), _MAX_DEPTH_SCALE)
        depth = round(scale * (_IMAGE_DEPTH if name == VIDEO else _KINEMATICS_DEPTH))
        if name == VIDEO:
            return Subscriber(self._node, get_image_topics(self._node), depth)
        arm_topic = arm_topics.get(name.partition("/")[0], "").rstrip("/")
        if not arm_topic:
            topics = [get_input_topic(name)]
        elif arm_topic.endswith((POSE_SUFFIX, LEGACY_POSE_SUFFIX)):
            topics = [arm_topic]
        else:
            topics = [arm_topic + POSE_SUFFIX, arm_topic]
        if arm_topic and is_jaw(name):
            topics = [get_jaw_topic(topics[0])]
        types = (messages.JOINTS,) if is_jaw(name) else (messages.POSE, messages.TRANSFORM)
        return Subscriber(self._node, dict.fromkeys(topics, types), depth)

    def _take_input_samples(self, name: str, state: _InputState) -> list[Sample]:
        subscriber = state.subscriber
        if isinstance(subscriber, SignalSubscriber):
            return self._take_signal_samples(subscriber, state)
        samples, arm = [], name.partition("/")[0]
        for message, _, source_ns, _ in subscriber.take_messages():
            arrival_ns = (
                self._node.get_clock().now().nanoseconds if self._use_arrival_time else None
            )
            sample = messages.decode_message(message, arm, arrival_ns)
            if sample is None or sample.stamp_ns == state.newest_ns:
                state.invalid_count += 1
                continue
            state.step_ns = sample.stamp_ns - (state.newest_ns or sample.stamp_ns)
            state.newest_ns = sample.stamp_ns
            self._clock_offset_ns = sample.stamp_ns - source_ns
            samples.append(sample)
        state.count_samples(len(samples))
        return samples

    def _take_signal_samples(
        self, subscriber: SignalSubscriber, state: _InputState
    ) -> list[Sample]:
        stamps_ns = [other.newest_ns for other in self._states.values() if not other.is_held]
        stream_ns = max(filter(None, stamps_ns), default=None)
        samples: list[Sample] = list(subscriber.take_samples(self._get_stamp_ns, stream_ns))
        if samples:
            state.newest_ns = samples[-1].stamp_ns
            state.count_samples(len({sample.stamp_ns for sample in samples}))
        return samples

    def _get_stamp_ns(self, received: ReceivedMessage) -> int:
        """Return the stamp, or else the time of publication on the clock of the stamped inputs."""
        if self._use_arrival_time:
            return int(self._node.get_clock().now().nanoseconds)
        if stamp_ns := get_optional_stamp_ns(received.message):
            return stamp_ns
        return 0 if self._clock_offset_ns is None else received.source_ns + self._clock_offset_ns

    def _estimate_slack_s(self, name: str, stamp_ns: int) -> float:
        """Return the time until the input may reach `stamp_ns`, if it arrives in real time."""
        state = self._states[name]
        queued_ns = 0 if name == VIDEO else state.step_ns  # A polled sample may be this old.
        remaining_ns = stamp_ns - (state.newest_ns or stamp_ns) - queued_ns
        elapsed_s = time.monotonic() - state.received_s
        return remaining_ns / NS_PER_S - elapsed_s - self._read_duration_s - _WAKE_MARGIN_S

    def _diagnose_silence(self, name: str, now_s: float) -> str:
        state = self._states[name]
        subscriber, topic = state.subscriber, state.subscriber.resolved_topic
        is_receiving = now_s - subscriber.received_s < 1
        if state.invalid_count and is_receiving:
            return (
                f"{topic} has only invalid samples, with a zero or unchanging stamp or NaN "
                "(for stamps, see use_arrival_time)"
            )
        if subscriber.has_decode_error and is_receiving:
            return f"{topic} has messages that cannot be decoded"
        if subscriber.publishers:
            remedy = (
                f"; {LARGE_IMAGE_REMEDY}"
                if name == VIDEO and subscriber.has_best_effort_publisher
                else ""
            )
            return (
                f"{topic} is silent, though it has a publisher{_describe_qos(subscriber)}{remedy}"
            )
        if subscriber.unsupported_types:
            return (
                f"{topic} has a type mismatch: "
                f"it is {', '.join(sorted(subscriber.unsupported_types))}, "
                f"not {' or '.join(sorted(subscriber.supported_types))}"
            )
        similar_topics = ", ".join(self._find_similar_topics(subscriber))
        suggestion = f"; similar topics: {similar_topics}" if similar_topics else ""
        return f"{topic} is silent: it has no publisher{suggestion}"

    def _find_similar_topics(self, subscriber: Subscriber) -> list[str]:
        used_topics = {state.subscriber.resolved_topic for state in self._states.values()}
        candidates = [
            topic
            for topic, types in self._node.get_topic_names_and_types()
            if set(types) & subscriber.supported_types
            and topic not in used_topics
            and self._node.count_publishers(topic)
        ]
        expected = subscriber.resolved_topic.lower()
        candidates.sort(key=lambda topic: -SequenceMatcher(None, topic.lower(), expected).ratio())
        return candidates[:_MAX_SUGGESTED_TOPICS]


def _describe_qos(subscriber: Subscriber) -> str:
    if subscriber.has_best_effort_publisher:
        return " (its QoS is best effort, which may lose messages)"
    return ""
