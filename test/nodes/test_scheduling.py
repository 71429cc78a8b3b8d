import time

import pytest


def test_loop_exception_is_raised_in_the_executor(testbed):
    import rclpy
    from rclpy.executors import SingleThreadedExecutor

    from surgical_task_ros.nodes.scheduling import LoopThread

    node = rclpy.create_node("failing", context=testbed.context)
    (executor := SingleThreadedExecutor(context=testbed.context)).add_node(node)
    LoopThread(node, lambda: 1 / 0)
    deadline_s = time.monotonic() + 10
    with pytest.raises(ZeroDivisionError):
        while time.monotonic() < deadline_s:
            executor.spin_once(0.1)
    node.destroy_node()
