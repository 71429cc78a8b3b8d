"""Each launch file's nodes, against a stand-in for the robot or simulator that it is written for."""

import time
from dataclasses import dataclass, replace

import numpy as np
import pytest
from support.bags import START_NS
from support.launch_files import read_node_arguments

from surgical_task_ros.core.results import Status
from surgical_task_ros.core.samples import NS_PER_S, Frame
from surgical_task_ros.io import messages
from surgical_task_ros.simulation.operation import INPUTS, Operation

rig = pytest.importorskip("support.rig")


@dataclass(frozen=True)
class StandIn:
    image_topic: str
    arm_prefix: str = "/PSM"
    is_side_by_side: bool = False
    unstamped_suffixes: tuple[str, ...] = ()
    clock_start_ns: int | None = None  # If set, stamps are in simulated time, which is on /clock.

    def play(self, testbed):
        def convert_message(topic, message):
            if self.clock_start_ns is not None and topic == "PSM1/measured_cp":
                clock = messages.build_message(CLOCK, clock=message.header.stamp)
                testbed.create_publisher("/clock", CLOCK).publish(messages.serialize_message(clock))
            topic = self.image_topic if topic == "image" else topic.replace("PSM", self.arm_prefix)
            if topic.endswith(self.unstamped_suffixes):
                message = replace(message, header=messages.build_header(0))
            return topic, message

        samples = Operation(9).iter_samples()
        if self.is_side_by_side:
            samples = map(add_right_eye, samples)
        testbed.play(samples, convert_message, offset_ns=self.clock_start_ns)


def add_right_eye(sample):
    """The right eye is white, which is out of distribution unless it is cropped."""
    if not isinstance(sample, Frame):
        return sample
    left = sample.pixels()
    return Frame.of(sample.stamp_ns, np.hstack([left, np.full_like(left, 255)]))


CLOCK = "rosgraph_msgs/msg/Clock"
STAND_INS = {
    "recognizer": StandIn("/image"),
    "dvrk": StandIn("/dvrk/left/image_raw"),
    "dvrk_stereo": StandIn("/stereo_source/stereo/image_raw", is_side_by_side=True),
    "isaac_sim": StandIn("/ECM/image_raw", is_side_by_side=True, clock_start_ns=NS_PER_S),
    "bag": StandIn("/dvrk/left/image_raw", clock_start_ns=START_NS),
    "ambf": StandIn(
        "/ambf/env/stereo/left/ImageData", "/CRTK/psm", unstamped_suffixes=("jaw/measured_js",)
    ),
    "ambf-legacy": StandIn(
        "/ambf/env/cameras/cameraL/ImageData",
        "/CRTK/psm",
        unstamped_suffixes=("ImageData", "measured_cp", "measured_js"),
    ),
}


def launch_nodes(testbed, name, **launch_arguments):
    nodes = read_node_arguments(f"{name}.launch.xml", overlay="false", **launch_arguments)
    for executable, ros_arguments in nodes.items():
        testbed.start(executable, *ros_arguments)


def wait_for_ok_results(results):
    """Return the last of five consecutive `OK` ticks that have every input."""

    def has_ok_results():
        ticks = {messages.get_stamp_ns(message): message for _, message in list(results)}
        states = [(tick.status, set(tick.inputs)) for tick in ticks.values()]
        return states[-5:] == [(Status.OK, set(INPUTS))] * 5

    rig.wait_until(has_ok_results, 20)
    return results[-1][1]


@pytest.mark.parametrize("source", STAND_INS)
def test_status_is_ok_with_the_topics_stamps_and_clock_of_the_source(testbed, get_model, source):
    stand_in, results = (
        STAND_INS[source],
        testbed.subscribe("task_probabilities", messages.PROBABILITIES),
    )
    launch_nodes(testbed, source.partition("-")[0], model=get_model(), bag="unused")
    rig.wait_until(lambda: results)
    stand_in.play(testbed)
    stamp_ns = messages.get_stamp_ns(wait_for_ok_results(results))
    assert abs(stamp_ns - (stand_in.clock_start_ns or time.time_ns())) < 30 * NS_PER_S
    assert testbed.node.count_subscribers("/clock") == (stand_in.clock_start_ns is not None)


def test_status_is_ok_with_the_player(testbed, get_model, held_out_video):
    results = testbed.subscribe("task_probabilities", messages.PROBABILITIES)
    launch_nodes(testbed, "player", model=get_model(), recording=held_out_video)
    assert wait_for_ok_results(results).tasks
