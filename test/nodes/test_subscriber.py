"""`Subscriber` against real publishers. The test decides when it takes and when it updates."""

import time

import pytest

from surgical_task_ros.core.samples import Pose
from surgical_task_ros.io import messages

rig = pytest.importorskip("support.rig")
wait_until, get_message_class = rig.wait_until, rig.get_message_class
subscriber_module = pytest.importorskip("surgical_task_ros.nodes.subscriber")
Subscriber, wait_for_messages = subscriber_module.Subscriber, subscriber_module.wait_for_messages


def publish_poses(publisher, stamps_ns):
    for stamp_ns in stamps_ns:
        pose = Pose(stamp_ns, "PSM1", (0, 0, 0), (0, 0, 0, 1))
        publisher.publish(messages.serialize_message(messages.encode_sample(pose)))


def test_message_ends_the_wait_and_is_not_taken_by_the_executor(testbed):
    subscriber = Subscriber(testbed.node, {"pose": [messages.POSE]}, 9)
    publisher = testbed.create_publisher("pose", messages.POSE, reliable=False)
    wait_until(publisher.get_subscription_count)
    publish_poses(publisher, [1])
    start_s = time.monotonic()
    wait_for_messages(testbed.node, [subscriber], 20)
    assert time.monotonic() - start_s < 10
    time.sleep(0.2)
    assert take_stamps(subscriber) == [1]


def create_publisher(testbed, topic, *, reliable=True):
    from rclpy.qos import QoSProfile, ReliabilityPolicy

    reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
    qos = QoSProfile(depth=256, reliability=reliability)
    return testbed.node.create_publisher(get_message_class(messages.POSE), topic, qos)


def take_stamps(subscriber):
    """Return the stamps of the queued messages. Delivery within one process is synchronous."""
    return [messages.get_stamp_ns(message) for message, *_ in subscriber.take_messages()]


def update_after(subscriber, delay_s):
    time.sleep(delay_s)
    subscriber.update_subscriptions()


def test_reliable_burst_after_silence_is_complete_and_in_order(testbed):
    """The burst starts before the idle subscriber adds its best-effort subscription."""
    publisher = create_publisher(testbed, "pose")
    subscriber = Subscriber(testbed.node, {"pose": [messages.POSE]}, 256)
    wait_until(lambda: publisher.get_subscription_count() == 2)
    publish_poses(publisher, [1])
    wait_until(subscriber.take_messages)
    update_after(subscriber, 0.3)
    time.sleep(1)
    publish_poses(publisher, range(2, 60))
    subscriber.update_subscriptions()
    wait_until(lambda: publisher.get_subscription_count() == 2)
    publish_poses(publisher, range(60, 120))
    assert take_stamps(subscriber) == list(range(2, 120))


@pytest.mark.parametrize("has_idle_publisher", [False, True])
def test_reliable_messages_are_not_duplicated(testbed, has_idle_publisher):
    """A killed best-effort publisher stays in the graph, like this idle one."""
    publisher = create_publisher(testbed, "pose")
    if has_idle_publisher:
        create_publisher(testbed, "pose", reliable=False)
    subscriber = Subscriber(testbed.node, {"pose": [messages.POSE]}, 256)
    wait_until(lambda: publisher.get_subscription_count() == 2)
    publish_poses(publisher, range(1, 60))
    assert take_stamps(subscriber) == list(range(1, 60))


def test_only_the_preferred_topic_is_used_while_both_are_published(testbed):
    preferred, fallback = (create_publisher(testbed, topic) for topic in ("preferred", "fallback"))
    subscriber = Subscriber(
        testbed.node, dict.fromkeys(["preferred", "fallback"], (messages.POSE,)), 256
    )
    wait_until(lambda: preferred.get_subscription_count() == fallback.get_subscription_count() == 2)
    publish_poses(preferred, range(1, 60))
    publish_poses(fallback, range(30, 60))
    assert take_stamps(subscriber) == list(range(1, 60))


def test_fallback_topic_is_used_until_the_preferred_one_has_messages(testbed):
    preferred, fallback = (create_publisher(testbed, topic) for topic in ("preferred", "fallback"))
    subscriber = Subscriber(
        testbed.node, dict.fromkeys(["preferred", "fallback"], (messages.POSE,)), 256
    )
    wait_until(lambda: preferred.get_subscription_count() == fallback.get_subscription_count() == 2)
    for stamp_ns in (1, 2, 3):
        publish_poses(fallback, [stamp_ns])
        assert take_stamps(subscriber) == [stamp_ns]
        update_after(subscriber, 0.3)
    assert subscriber.resolved_topic == "/fallback"
    publish_poses(preferred, [4])
    assert take_stamps(subscriber) == [4]
    update_after(subscriber, 0.3)
    assert subscriber.resolved_topic == "/preferred"
    assert (preferred.get_subscription_count(), fallback.get_subscription_count()) == (1, 0)
