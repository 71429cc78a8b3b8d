import time

import pytest
from support.helpers import open_recording

from surgical_task_ros.io import messages

wait_until = pytest.importorskip("support.rig").wait_until


def test_overlay_subscribes_only_while_its_output_has_a_subscriber(testbed, held_out_video):
    testbed.start("task_overlay")
    testbed.play(open_recording(held_out_video).iter_samples(["video"]))
    wait_until(lambda: "task_overlay" in testbed.node.get_node_names())
    time.sleep(1)
    assert testbed.node.count_subscribers("image") == 0
    images = testbed.subscribe("image_annotated", messages.IMAGE, 1)
    annotated = messages.decode_image(wait_until(lambda: images)[0][1])
    assert annotated.shape == (480, 640, 3)
    assert annotated[-5:].mean() < annotated[-30:-25].mean() / 2
