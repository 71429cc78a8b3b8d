"""The recognizer node's baseline: plain rclpy on the same transport, which only receives and replies."""

from contextlib import suppress

import rclpy
from geometry_msgs.msg import PoseStamped
from rclpy.executors import ExternalShutdownException
from sensor_msgs.msg import Image, JointState
from surgical_task_ros.msg import TaskProbabilities

from surgical_task_ros.nodes.transport import use_large_image_profile

use_large_image_profile()
rclpy.init()
node = rclpy.create_node("floor")
publisher = node.create_publisher(TaskProbabilities, "task_probabilities", 50)
frame_counter = iter(range(10**9))


def on_image(image: Image) -> None:
    if next(frame_counter) % 3 == 0:  # The recognizer's tick rate.
        publisher.publish(TaskProbabilities(header=image.header, status=TaskProbabilities.OK))


node.create_subscription(Image, "image", on_image, 6)
for arm in ("PSM1", "PSM2"):
    node.create_subscription(PoseStamped, f"{arm}/measured_cp", lambda _: None, 50)
    node.create_subscription(JointState, f"{arm}/jaw/measured_js", lambda _: None, 50)
with suppress(KeyboardInterrupt, ExternalShutdownException):
    rclpy.spin(node)
