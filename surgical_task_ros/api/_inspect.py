"""The `inspect` command."""

from pathlib import Path
from typing import Any

from surgical_task_ros.api.command import declare_command
from surgical_task_ros.api.options import InspectOptions
from surgical_task_ros.core.samples import VIDEO, filter_arms
from surgical_task_ros.io.description import inspect_recordings
from surgical_task_ros.io.opening import to_paths
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.models.store.layout import is_model_directory


@declare_command(InspectOptions)
def inspect(options: InspectOptions) -> dict[str, Any]:
    """Describe recordings and models, and list their problems.

    Returns:
        `{"models": […], "recordings": […], "notes": […], "errors": […]}`, as `--json` prints it.
    """
    paths, progress = to_paths(options.data), options.to_context().progress
    model_paths = list(filter(is_model_directory, paths))
    recording_paths = [path for path in paths if path not in model_paths]
    result = inspect_recordings(recording_paths, options.to_read_config(), progress, _check_lag)
    return {"models": [_describe_model(path) for path in model_paths], **result}


def _check_lag(recording: Recording) -> float | None:
    if VIDEO not in recording.inputs or not filter_arms(recording.inputs):
        return None
    from surgical_task_ros.features.video_lag import check_video_lag  # A slow import.

    return check_video_lag(recording)


def _describe_model(directory: Path) -> dict[str, Any]:
    # A slow import, which inspecting recordings does not need.
    from surgical_task_ros.models.store.description import describe_model

    return describe_model(directory)
