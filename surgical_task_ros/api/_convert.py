"""The `convert` command."""

from pathlib import Path

from surgical_task_ros.api.command import declare_command
from surgical_task_ros.api.options import ConvertOptions
from surgical_task_ros.io.conversion import convert_to_bag
from surgical_task_ros.io.opening import open_single_recording


@declare_command(ConvertOptions)
def convert(options: ConvertOptions) -> None:
    """Write a recording as a rosbag2 with the dVRK's topic names."""
    recording = open_single_recording(options.recording, options.to_read_config())
    bag_directory = Path(options.out).absolute()
    convert_to_bag(recording, bag_directory, options.to_context().progress, force=options.force)
