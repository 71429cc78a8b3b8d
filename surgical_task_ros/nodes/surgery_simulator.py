"""Publish a synthetic suturing exercise, and its ground-truth task on `true_task`."""

from dataclasses import dataclass

from std_msgs.msg import String

from surgical_task_ros.core.options import declare_option
from surgical_task_ros.core.samples import NS_PER_S, Frame, Sample
from surgical_task_ros.nodes.parameters import declare_parameters
from surgical_task_ros.nodes.playback import PlaybackConfig, PlaybackNode
from surgical_task_ros.simulation.operation import INPUTS, Operation


@dataclass(frozen=True)
class SurgerySimulatorConfig(PlaybackConfig):
    seed: int = declare_option(0, "Random seed for pace, style and task order", limits=(0, 2**32))
    stitches: int = declare_option(4, "Number of stitches", limits=(1, 1000))


class SurgerySimulator(PlaybackNode):
    def __init__(self) -> None:
        super().__init__("surgery_simulator")
        config = declare_parameters(self, SurgerySimulatorConfig)
        self._operation = Operation(config.seed, config.stitches)
        self._true_task_publisher = self.create_publisher(String, "true_task", 10)
        self.get_logger().info(
            f"publishing a synthetic operation of {self._operation.duration_s:.0f} s"
        )
        self.start_playback(config, INPUTS, self._operation.iter_samples)

    def on_sample_published(self, sample: Sample) -> None:
        if isinstance(sample, Frame):
            self._true_task_publisher.publish(
                String(data=self._operation.get_task_at(sample.stamp_ns / NS_PER_S))
            )


NODE_CLASS, CONFIG_CLASS = SurgerySimulator, SurgerySimulatorConfig
