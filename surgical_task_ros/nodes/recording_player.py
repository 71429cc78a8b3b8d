"""Publish a recording on the recognizer's input topics."""

from dataclasses import dataclass
from pathlib import Path

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.options import declare_option
from surgical_task_ros.core.samples import PAUSE
from surgical_task_ros.io.opening import open_single_recording
from surgical_task_ros.io.recording import ReadConfig
from surgical_task_ros.io.signals import parse_signals
from surgical_task_ros.nodes.parameters import declare_parameters
from surgical_task_ros.nodes.playback import PlaybackConfig, PlaybackNode


@dataclass(frozen=True)
class RecordingPlayerConfig(PlaybackConfig):
    recording: str = declare_option("", "Path of the recording")
    inputs: tuple[str, ...] = declare_option((), "video, kinematics; empty for all")
    arms: tuple[str, ...] = declare_option((), "NAME or NAME=TOPIC; empty for every PSM")
    signals: tuple[str, ...] = declare_option((), "NAME=COLUMN or NAME=TOPIC:FIELD")
    mirror: bool = declare_option(False, "Reflect left to right, and exchange the two arms")
    image_topic: str = declare_option("", "Camera topic, if the recording has several")
    crop: str = declare_option("", "Image region to publish: left, right or X,Y,WIDTH,HEIGHT")
    fps: float = declare_option(0.0, "Frame rate of an image directory", limits=(0, 10_000))
    units: tuple[str, ...] = declare_option(
        (), "Position and jaw units, if the file declares none: mm, cm, deg"
    )


class RecordingPlayer(PlaybackNode):
    def __init__(self) -> None:
        super().__init__("recording_player")
        config = declare_parameters(self, RecordingPlayerConfig)
        if not config.recording:
            raise InputError("parameter recording is required: pass --ros-args -p recording:=PATH")
        signals = parse_signals(config.signals)
        read_config = ReadConfig(
            signals=signals,
            requested_signals=signals,
            mirror=config.mirror,
            inputs=config.inputs,
            arms=config.arms,
            image_topic=config.image_topic,
            crop=config.crop,
            fps=config.fps or None,
            units=config.units,
            skip_labels=True,
        )
        recording = open_single_recording(Path(config.recording).expanduser(), read_config)
        if recording.video_lag_s:
            self.get_logger().warning(
                f"the recording has video lag; start the recognizer with video_lag_s:={recording.video_lag_s}"
            )
        inputs = (*recording.inputs, PAUSE) if recording.pause_sources else recording.inputs
        self.start_playback(config, inputs, recording.iter_stream)


NODE_CLASS, CONFIG_CLASS = RecordingPlayer, RecordingPlayerConfig
