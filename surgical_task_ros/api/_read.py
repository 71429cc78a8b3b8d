"""The `read` function, which has no command-line counterpart."""

from collections.abc import Iterator

from surgical_task_ros.api.command import declare_command
from surgical_task_ros.api.options import ReadOptions
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.io.opening import open_single_recording
from surgical_task_ros.io.probe import probe_streams
from surgical_task_ros.io.resampling import SampleSet, get_default_rate_hz, resample_recording


@declare_command(ReadOptions)
def read(options: ReadOptions) -> Iterator[SampleSet]:
    """Resample a recording at a constant rate, compensating for its video lag.

    Returns:
        One item per time step, with its `time_s`, its `task`, and in `samples` each input's nearest
        `Frame`, `Pose` or `Jaw`. An arm's quaternions never flip their sign.
    """
    if options.rate_hz is not None and not 0 < options.rate_hz <= 1000:
        raise InputError(f"rate_hz must be above 0 and at most 1000; got {options.rate_hz}")
    recording = open_single_recording(options.recording, options.to_read_config())
    streams = probe_streams(recording)
    return resample_recording(recording, streams, options.rate_hz or get_default_rate_hz(streams))
