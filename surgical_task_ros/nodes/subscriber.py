"""A polled subscriber that matches its publisher's topic, message type and reliability."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from rclpy.callback_groups import CallbackGroup
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription
from rosbags.serde import SerdeError

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import to_ns
from surgical_task_ros.io import messages
from surgical_task_ros.io.signal_messages import EVENT_TYPES
from surgical_task_ros.io.topics import LEGACY_IMAGE_TOPICS

try:
    from rclpy.event_handler import SubscriptionEventCallbacks
except ImportError:  # Humble
    from rclpy.qos_event import SubscriptionEventCallbacks  # type: ignore[no-redef, unused-ignore]

_RELIABLE, _BEST_EFFORT = ReliabilityPolicy.RELIABLE, ReliabilityPolicy.BEST_EFFORT
_GRAPH_POLL_INTERVAL_S = 0.25
_IDLE_TIMEOUT_S = 1.0


def get_message_class(type_name: str) -> Any:
    """Return the class for a `type_name` such as `sensor_msgs/msg/Image`."""
    module, _, name = type_name.replace("/", ".").rpartition(".")
    return getattr(import_module(module), name)


def get_image_topics(node: Node) -> dict[str, Sequence[str]]:
    """Return the message types of the raw, compressed and legacy image topics, in order of priority.

    The compressed topic follows a remapping of `image`, unless it has a remapping rule itself.
    """
    compressed = "image/compressed"
    if node.resolve_topic_name(compressed) == node.resolve_topic_name(compressed, only_expand=True):
        compressed = node.resolve_topic_name("image") + "/compressed"
    topics: dict[str, Sequence[str]] = {
        "image": (messages.IMAGE, messages.COMPRESSED_IMAGE),
        compressed: (messages.COMPRESSED_IMAGE,),
    }
    if legacy_topic := LEGACY_IMAGE_TOPICS.get(node.resolve_topic_name("image")):
        topics[legacy_topic] = (messages.IMAGE,)
    return topics


class ReceivedMessage(NamedTuple):
    message: Any
    sequence_number: int | None  # The publisher's. None on Humble and with some middlewares.
    source_ns: int  # When it was published, on the publisher's system clock.
    topic: str  # Before remapping.


def _is_best_effort(publisher: Any) -> bool:
    return bool(publisher.qos_profile.reliability == _BEST_EFFORT)


def _is_latched_event(publisher: Any) -> bool:
    """Return whether `publisher` keeps its last events for a late subscriber, as the dVRK does."""
    is_latched = publisher.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
    return is_latched and publisher.topic_type in EVENT_TYPES


class _Endpoint(NamedTuple):
    topic: str
    type_name: str
    reliability: ReliabilityPolicy
    durability: DurabilityPolicy

    def accepts_publisher(self, publisher: Any) -> bool:
        """Whether the type and the QoS of `publisher`, a `TopicEndpointInfo`, are compatible."""
        is_compatible = self.reliability == _BEST_EFFORT or not _is_best_effort(publisher)
        is_compatible &= self.durability == DurabilityPolicy.VOLATILE or _is_latched_event(
            publisher
        )
        return is_compatible and publisher.topic_type == self.type_name


class _PolledGroup(CallbackGroup):
    """The executor skips this group's subscriptions, so their messages stay queued."""

    def can_execute(self, entity: Any) -> bool:
        return False


class Subscriber:
    """Call `take_messages` and `update_subscriptions` in a loop, from one thread.

    While idle, it has a reliable and a best-effort subscription to each topic, since a reliable
    one receives nothing from a best-effort publisher. Their queues hold copies of the same
    messages at different offsets, so they are never merged: only the active one is used. That
    changes when a subscription of higher priority delivers, or after `_IDLE_TIMEOUT_S` without a
    message. Those of lower priority are destroyed, which halves the traffic.

    Args:
        topics: Candidate topics in order of priority, each with its message types, the default
            first. The names are not yet remapped: rclpy remaps them when it subscribes.
        depth: The number of messages queued between two calls of `take_messages`.
        is_lazy: Subscribe to a topic only while it has a publisher, so with no default type.
    """

    def __init__(
        self, node: Node, topics: Mapping[str, Sequence[str]], depth: int, *, is_lazy: bool = False
    ) -> None:
        self._node, self._topics, self._depth, self._is_lazy = node, topics, depth, is_lazy
        self._resolved_names = {topic: node.resolve_topic_name(topic) for topic in topics}
        self._subscriptions: dict[_Endpoint, Subscription] = {}  # In order of priority.
        self._active_endpoint: _Endpoint | None = None
        self._source_ns = 0  # When the last message was published, on its publisher's clock.
        self._group = _PolledGroup()
        self._updated_s = -math.inf
        self.resolved_topic = self._resolved_names[next(iter(topics))]
        self.supported_types = {name for type_names in topics.values() for name in type_names}
        self.unsupported_types: set[str] = set()
        self.publishers: list[Any] = []
        self.received_s = -math.inf  # Steady time of the last message.
        self.has_decode_error = False
        self.update_subscriptions()

    @property
    def has_best_effort_publisher(self) -> bool:
        return any(map(_is_best_effort, self.publishers))

    @property
    def subscriptions(self) -> Iterable[Subscription]:
        return self._subscriptions.values()

    def take_messages(self) -> list[ReceivedMessage]:
        """Return the queued messages of one subscription, oldest first, and discard the others'."""
        if not self._subscriptions:
            return []
        # A preferred subscription is read last, so that it has all that the others had.
        queues = {
            endpoint: queue
            for endpoint in reversed(self._subscriptions)
            if (queue := self._take_queue(self._subscriptions[endpoint]))
        }
        if not queues or not self._can_activate(endpoint := next(reversed(queues))):
            return []
        queue = queues[endpoint]
        if endpoint != self._active_endpoint and not self._is_idle():
            # The previous subscription may have delivered these already.
            queue = [taken for taken in queue if taken[1]["source_timestamp"] > self._source_ns]
            if not queue:
                return []
        self._active_endpoint, self.received_s = endpoint, time.monotonic()
        self._source_ns = queue[-1][1]["source_timestamp"]
        received = []
        for data, info in queue:
            try:  # The decoder for bags, which does not copy an image.
                message = messages.load_typestore().deserialize_cdr(
                    memoryview(data), endpoint.type_name
                )
            except (SerdeError, ValueError):
                self.has_decode_error = True
            else:
                number, source_ns = (
                    info.get("publication_sequence_number"),
                    info["source_timestamp"],
                )
                received.append(ReceivedMessage(message, number, source_ns, endpoint.topic))
        return received

    def update_subscriptions(self) -> None:
        """Match the subscriptions to the graph, at most every `_GRAPH_POLL_INTERVAL_S`."""
        now_s = time.monotonic()
        if now_s - self._updated_s < _GRAPH_POLL_INTERVAL_S:
            return
        self._updated_s = now_s
        active = None if self._is_idle() else self._active_endpoint
        self.resolved_topic = self._resolved_names[next(iter(self._topics))]
        self.publishers, self.unsupported_types = [], set()
        endpoints: list[_Endpoint] = []
        for topic, types in self._topics.items():
            publishers = self._node.get_publishers_info_by_topic(topic)
            self.unsupported_types |= {info.topic_type for info in publishers} - set(types)
            matches = [info for info in publishers if info.topic_type in types]
            is_active = (
                active is not None
                and active.topic == topic
                and any(map(active.accepts_publisher, matches))
            )
            if is_active or (matches and not self.publishers):
                self.resolved_topic, self.publishers = self._resolved_names[topic], matches
            if active and is_active:
                endpoints += [active._replace(reliability=_RELIABLE), active]
                break
            if self._is_lazy and not matches:
                continue
            # A node can subscribe to a topic with one type only, and a killed publisher stays in
            # the graph until its lease expires, so the publishers' types are tried in rotation.
            type_name = matches[int(now_s) % len(matches)].topic_type if matches else types[0]
            is_latched = bool(matches) and all(map(_is_latched_event, matches))
            durability = (
                DurabilityPolicy.TRANSIENT_LOCAL if is_latched else DurabilityPolicy.VOLATILE
            )
            endpoints += [
                _Endpoint(topic, type_name, reliability, durability)
                for reliability in (_RELIABLE, _BEST_EFFORT)
            ]
        else:
            self._active_endpoint = None
        self._set_endpoints(endpoints)

    def close(self) -> None:
        self._set_endpoints([])

    def _is_idle(self) -> bool:
        return self._active_endpoint is None or time.monotonic() - self.received_s > _IDLE_TIMEOUT_S

    def _take_queue(self, subscription: Any) -> list[tuple[bytes, dict[str, Any]]]:
        """Return up to `depth` serialized messages, each with its message info."""
        queue: list[tuple[bytes, dict[str, Any]]] = []
        with subscription.handle:
            take_message, message_type = subscription.handle.take_message, subscription.msg_type
            while len(queue) < self._depth and (taken := take_message(message_type, True)):
                queue.append(taken)
        return queue

    def _can_activate(self, endpoint: _Endpoint) -> bool:
        if not self._is_idle():
            if endpoint == self._active_endpoint:
                return True
            candidates = (endpoint, self._active_endpoint)
            if next(key for key in self._subscriptions if key in candidates) != endpoint:
                return False
        if endpoint.reliability == _RELIABLE:
            return True
        # A best-effort copy can overtake reliable messages that wait for a retransmission.
        publishers = self._node.get_publishers_info_by_topic(endpoint.topic)
        return not publishers or any(map(_is_best_effort, publishers))

    def _set_endpoints(self, endpoints: Sequence[_Endpoint]) -> None:
        for endpoint in self._subscriptions.keys() - endpoints:
            self._node.destroy_subscription(self._subscriptions.pop(endpoint))
        for endpoint in endpoints:
            if endpoint in self._subscriptions:  # Reinserted, to keep the order of priority.
                self._subscriptions[endpoint] = self._subscriptions.pop(endpoint)
                continue
            try:
                self._subscriptions[endpoint] = self._node.create_subscription(
                    get_message_class(endpoint.type_name),
                    endpoint.topic,
                    lambda _: None,
                    QoSProfile(
                        depth=self._depth,
                        reliability=endpoint.reliability,
                        durability=endpoint.durability,
                    ),
                    event_callbacks=SubscriptionEventCallbacks(use_default_callbacks=False),
                    callback_group=self._group,
                    raw=True,
                )
            except rclpy_implementation.RCLError as error:
                topic, cause = (
                    self._resolved_names[endpoint.topic],
                    str(error).partition(", at ")[0],
                )
                raise InputError(
                    f"cannot subscribe to {topic} as {endpoint.type_name}: {cause}"
                ) from error


def wait_for_messages(node: Node, subscribers: Iterable[Subscriber], timeout_s: float) -> None:
    """Block until one of `subscribers` has a queued message, or for `timeout_s`."""
    timeout_s = max(0.0, timeout_s)  # A negative timeout would block indefinitely.
    handles = [
        subscription.handle
        for subscriber in subscribers
        for subscription in subscriber.subscriptions
    ]
    if not handles:
        time.sleep(timeout_s)
        return
    wait_set = rclpy_implementation.WaitSet(len(handles), 0, 0, 0, 0, 0, node.context.handle)
    with wait_set:
        wait_set.clear_entities()
        for handle in handles:
            wait_set.add_subscription(handle)
        wait_set.wait(to_ns(timeout_s))
