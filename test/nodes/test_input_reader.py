import pytest

from surgical_task_ros.core.samples import Pose
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.io import messages

rig = pytest.importorskip("support.rig")
wait_until, get_message_class = rig.wait_until, rig.get_message_class


@pytest.mark.parametrize(
    ("stale_after_s", "depth"), [(0.1, 256), (0.3, 256), (0.9, 768), (60, 1280)]
)
def test_queue_depth_grows_with_stale_after_s(testbed, stale_after_s, depth):
    from surgical_task_ros.nodes.input_reader import InputReader

    publisher = testbed.node.create_publisher(
        get_message_class(messages.POSE), "PSM1/measured_cp", 2000
    )
    features = FeatureConfig(("PSM1",), stale_after_s=stale_after_s)
    reader = InputReader(testbed.node, features, {}, use_arrival_time=False)
    wait_until(lambda: publisher.get_subscription_count() == 2)
    stamps_ns = list(range(1, 1500))
    for stamp_ns in stamps_ns:
        pose = Pose(stamp_ns, "PSM1", (0, 0, 0), (0, 0, 0, 1))
        publisher.publish(messages.serialize_message(messages.encode_sample(pose)))
    assert [sample.stamp_ns for sample in reader.take_samples()] == stamps_ns[-depth:]
