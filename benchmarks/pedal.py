"""The time from a clutch press to the gate's off message, with the simulator on real topics."""

import tempfile
import time
from pathlib import Path

import common  # isort: skip

import numpy as np
from support.bags import make_joy
from support.rig import RosTestbed, wait_until

from surgical_task_ros import api
from surgical_task_ros.io import messages
from surgical_task_ros.simulation.operation import Operation, record_operation

PRESS_COUNT = 20


def measure_delays_s(model: Path) -> list[float]:
    delays_s, rng = [], np.random.default_rng(0)
    with RosTestbed() as testbed:
        clutch = testbed.create_publisher("/console/clutch", messages.JOY)
        states = testbed.subscribe("enable", messages.BOOL)
        testbed.start("device_gate", tasks=list(api.load_model(model).task_names))
        testbed.start("task_recognizer", model=model)
        wait_until(lambda: states and clutch.get_subscription_count())
        testbed.play(sample for sample in Operation(9, 8).iter_samples() if sample.input != "video")
        for _ in range(PRESS_COUNT):
            time.sleep(rng.uniform(0.3, 0.4))
            wait_until(lambda: states[-1][1].data)
            count, start_s = len(states), time.monotonic()
            clutch.publish(messages.serialize_message(make_joy(time.time_ns(), 1)))
            wait_until(lambda: not states[-1][1].data)
            delays_s.append(next(t for t, state in states[count:] if not state.data) - start_s)
            clutch.publish(messages.serialize_message(make_joy(time.time_ns(), 0)))
    return delays_s


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        videos = [record_operation(Path(directory), seed, 2) for seed in (1, 2)]
        api.train(videos, model_directory := Path(directory, "model"), inputs="kinematics")
        delays_ms = 1000 * np.array(measure_delays_s(model_directory))
    common.print_table(["median, ms", "maximum, ms"], [(np.median(delays_ms), delays_ms.max())])
