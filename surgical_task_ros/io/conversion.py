"""Conversion of any recording to a rosbag2 with the dVRK's topic names."""

import glob
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from surgical_task_ros.core.errors import logger
from surgical_task_ros.core.samples import VIDEO
from surgical_task_ros.io.annotations.table import write_labels
from surgical_task_ros.io.messages import encode_sample
from surgical_task_ros.io.probe import get_duration_s, probe_streams
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.io.rosbag.writer import get_stamp_offset_ns, write_bag
from surgical_task_ros.io.topics import get_input_topic
from surgical_task_ros.storage.outputs import (
    COPIED_LABELS,
    RECORDING_BAG,
    OutputTransaction,
    find_unmodified_files,
)

_IMAGE_TOPIC = "/dvrk/left/image_raw"


def convert_to_bag(
    recording: Recording, directory: Path, progress: Callable[[str, float], None], *, force: bool
) -> None:
    """Write `recording` as a bag in `directory`, and its labels to `DIRECTORY.csv`."""
    recording.check_not_overwritten([directory])
    streams = probe_streams(recording)
    used_streams = [stream for stream in streams if stream.input in recording.inputs]
    labels = recording.read_labels(get_duration_s(streams))
    # Label times are relative to the first frame, which a bag without the video does not have.
    has_video = any(stream.input == VIDEO for stream in streams)
    if labels and has_video and VIDEO not in recording.inputs:
        labels = labels.shift(-min(stream.start_s for stream in used_streams))
    sample_count = sum(stream.samples for stream in used_streams)
    offset_ns = get_stamp_offset_ns(recording.zero_ns)

    def iter_messages() -> Iterator[tuple[str, Any]]:
        for count, sample in enumerate(recording.iter_stream(), 1):
            if count <= sample_count and (count % 256 == 0 or count == sample_count):
                progress("converting", count / sample_count)
            topic = _IMAGE_TOPIC if sample.input == VIDEO else "/" + get_input_topic(sample.input)
            yield topic, encode_sample(sample, offset_ns)

    label_file, outputs = directory.with_name(directory.name + ".csv"), {directory: RECORDING_BAG}
    if labels and label_file != recording.label_file:
        outputs[label_file] = COPIED_LABELS
    # The labels of a previous conversion would be mistaken for those of this one.
    previous = find_unmodified_files(directory.parent, glob.escape(label_file.name), COPIED_LABELS)
    stale_files = previous if force and not labels else []
    with OutputTransaction(outputs, force=force).begin(stale_files) as get_staging_path:
        if labels and label_file in outputs:
            write_labels(get_staging_path(label_file), labels)
        write_bag(get_staging_path(directory), iter_messages())
    if recording.video_lag_s:
        logger.warning(
            "%s: the stamps are unchanged, so its video lag of %g s still applies",
            directory,
            recording.video_lag_s,
        )
