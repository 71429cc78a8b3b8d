"""Wait for the recognizer's first message, then execute the command in the arguments."""

from rclpy.node import Node

from surgical_task_ros.msg import TaskProbabilities


class AfterRecognizer(Node):
    def __init__(self) -> None:
        super().__init__("after_recognizer")
        self.is_done = False
        self.create_subscription(TaskProbabilities, "task_probabilities", self._on_result, 1)
        self.get_logger().info("waiting for the recognizer to load its model")

    def _on_result(self, _: object) -> None:
        self.is_done = True


NODE_CLASS = AfterRecognizer
