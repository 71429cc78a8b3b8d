"""Export of labels to BORIS, ELAN and Label Studio, with videos that the tool can play."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import logger
from surgical_task_ros.core.samples import VIDEO, Frame, to_ns
from surgical_task_ros.core.spans import Labels
from surgical_task_ros.io.annotations import boris, elan, label_studio
from surgical_task_ros.io.annotations.base import ExportItem
from surgical_task_ros.io.probe import get_duration_s, probe_streams
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.io.resampling import get_default_rate_hz, iter_nearest_samples
from surgical_task_ros.io.video.reader import VideoFile
from surgical_task_ros.io.video.writer import write_video
from surgical_task_ros.storage.outputs import RESULTS_MARKER

WRITERS = {
    "boris": boris.write_export,
    "elan": elan.write_export,
    "label-studio": label_studio.write_export,
}
_RATE_WITHOUT_VIDEO_HZ = 100.0  # Label Studio counts frames even without a video.


def export_annotations(
    tool: str,
    staging_directory: Path,
    output_directory: Path,
    recordings: Sequence[Recording],
    context: ExecutionContext,
) -> list[str]:
    """Write an export to `staging_directory`, and return the names of the exported recordings.

    Links are relative to `output_directory`, to which the caller renames `staging_directory`.
    """
    (staging_directory / RESULTS_MARKER).touch()
    prepare_item = partial(_prepare_item, tool, staging_directory, output_directory)
    items = context.map_valid(prepare_item, recordings, "exporting")
    WRITERS[tool](staging_directory, output_directory, items)
    for item in items:
        if item.labels.clip_tasks or (item.labels.points and tool != "boris"):
            logger.warning("%s: skipped rows with no end, which %s cannot store", item.name, tool)
    return [item.name for item in items]


def _prepare_item(
    tool: str, staging_directory: Path, output_directory: Path, recording: Recording
) -> ExportItem:
    """Return the item to export, transcoding the video if `tool` cannot play the original."""
    streams = probe_streams(recording)
    duration_s = get_duration_s(streams)
    labels = recording.read_labels(duration_s) or Labels()
    make_item = partial(ExportItem, recording.name, labels, duration_s)
    if VIDEO not in recording.inputs:
        return make_item(None, _RATE_WITHOUT_VIDEO_HZ)
    video, *other_videos = (source for source in recording.sources if VIDEO in source.inputs)
    # Label Studio needs a codec that browsers play, at a constant frame rate.
    can_link = tool != "label-studio" and not other_videos
    if can_link and isinstance(video, VideoFile) and video.is_playable():
        return make_item(video.path, video.get_rate_hz())
    file_name, rate_hz = f"{recording.name}.mp4", max(1, round(get_default_rate_hz(streams)))
    nearest = iter_nearest_samples(recording.iter_samples([VIDEO]), recording.zero_ns, rate_hz)
    frames = (
        Frame(to_ns(index / rate_hz), frame.pixels)
        for index, frame in enumerate(islice(nearest, round(duration_s * rate_hz)))
        if isinstance(frame, Frame)
    )
    write_video(staging_directory / file_name, frames, rate_hz, for_dataset=True)
    return make_item(output_directory / file_name, rate_hz)
