"""Subscribers for numeric signals and pause topics, whose messages may have no stamp."""

from collections.abc import Callable, Sequence

from rclpy.node import Node

from surgical_task_ros.core.samples import Pause, Signal, get_signal_channel
from surgical_task_ros.io.messages import JOINTS
from surgical_task_ros.io.signal_messages import (
    EVENT_TYPES,
    SIGNAL_TYPES,
    SampleAndHold,
    SignalDecoder,
    decode_pause,
)
from surgical_task_ros.io.signals import SignalSpec
from surgical_task_ros.io.topics import SIGNALS_TOPIC
from surgical_task_ros.nodes.subscriber import ReceivedMessage, Subscriber

StampFunction = Callable[[ReceivedMessage], int]  # It returns 0 while the clock is unknown.
_SIGNAL_DEPTH, _PAUSE_DEPTH = 1024, 16


class SignalSubscriber(Subscriber):
    """Reads the channels `inputs` of one signal from its topic, or else from `signals`."""

    def __init__(self, node: Node, spec: SignalSpec, inputs: Sequence[str]) -> None:
        topics = {spec.topic: SIGNAL_TYPES} if spec.topic else {}
        super().__init__(node, {**topics, SIGNALS_TOPIC: (JOINTS,)}, _SIGNAL_DEPTH, is_lazy=True)
        self._own_decoder, self._named_decoder = (
            SignalDecoder(spec),
            SignalDecoder(spec, by_name=True),
        )
        self._channels = list(map(get_signal_channel, inputs))
        self._hold = SampleAndHold(self._channels)
        self.missing_channels = set(self._channels)  # Those that no message has had.

    @property
    def is_event_topic(self) -> bool:
        return any(publisher.topic_type in EVENT_TYPES for publisher in self.publishers)

    def take_samples(self, get_stamp_ns: StampFunction, stream_ns: int | None) -> list[Signal]:
        """Return the new samples. An event's value is held until `stream_ns`, the newest stamp."""
        samples, is_event_topic = [], self.is_event_topic
        for received in self.take_messages():
            decoder = self._named_decoder if received.topic == SIGNALS_TOPIC else self._own_decoder
            decoded = decoder.decode(received.message, get_stamp_ns(received))
            self.missing_channels -= {sample.name for sample in decoded}
            samples += self._hold.update(decoded) if is_event_topic else decoded
        if is_event_topic and stream_ns is not None:
            samples += self._hold.advance(stream_ns)
        return [sample for sample in samples if sample.stamp_ns and sample.is_valid]


class PauseSubscriber(Subscriber):
    def __init__(self, node: Node, topic: str) -> None:
        super().__init__(node, {topic: EVENT_TYPES}, _PAUSE_DEPTH, is_lazy=True)

    def take_samples(self, get_stamp_ns: StampFunction) -> list[Pause]:
        pauses = (
            decode_pause(received.message, self.resolved_topic, get_stamp_ns(received))
            for received in self.take_messages()
        )
        return list(filter(None, pauses))
