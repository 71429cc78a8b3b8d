"""Export of segments as kinematics tables or a bag, and detection of outdated label files."""

from collections.abc import Container, Sequence
from pathlib import Path

import numpy as np

from surgical_task_ros.core.samples import NS_PER_S, VIDEO, unwrap_quaternions
from surgical_task_ros.io.annotations.base import AUTHOR_COLUMN, BY_MODEL
from surgical_task_ros.io.annotations.table import read_labels
from surgical_task_ros.io.kinematics.table import KINEMATICS_SUFFIX, write_kinematics
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.io.tables import write_table
from surgical_task_ros.segmentation.result import Segmentation, get_boundaries
from surgical_task_ros.segmentation.segmenter import CLUSTER_PREFIX
from surgical_task_ros.storage.outputs import (
    PREDICTED_LABELS,
    RESULTS_MARKER,
    find_unmodified_files,
)

_BOUNDARY_TOPIC = "/trajectory_segmenter/segment_boundaries"


def export_segments(
    directory: Path, segmentation: Segmentation, recordings: Sequence[Recording]
) -> None:
    """Write each segment's kinematics, in the recording's units, and the index `segments.csv`."""
    directory.mkdir()
    (directory / RESULTS_MARKER).touch()
    typical_segments, segments_by_recording = segmentation.typical, segmentation.by_recording
    rows: list[Sequence[object]] = [
        ("recording", "start", "end", "label", "confidence", "typical", "file", AUTHOR_COLUMN)
    ]
    for recording in recordings:
        inputs, zero_ns = [name for name in recording.inputs if name != VIDEO], recording.zero_ns
        samples = sorted(recording.iter_samples(inputs), key=lambda sample: sample.stamp_ns)
        samples = list(unwrap_quaternions(samples))
        times_s = np.array(
            [(sample.stamp_ns - zero_ns) / NS_PER_S + recording.video_lag_s for sample in samples]
        )
        for index, segment in enumerate(segments_by_recording[recording.name], 1):
            span, relative_path = segment.span, ""
            if inputs:
                relative_path = f"{span.task}/{recording.name}_{index:03}{KINEMATICS_SUFFIX}"
                (directory / span.task).mkdir(exist_ok=True)
                segment_samples = samples[span.get_tick_slice(times_s)]
                write_kinematics(directory / relative_path, inputs, segment_samples, zero_ns)
            interval_s = round(span.start_s, 3), round(span.end_s, 3)
            scores = round(segment.confidence, 3), int(typical_segments[span.task] is segment)
            rows.append((recording.name, *interval_s, span.task, *scores, relative_path, BY_MODEL))
    write_table(directory / "segments.csv", rows)


def write_boundaries(
    directory: Path, segmentation: Segmentation, recordings: Sequence[Recording]
) -> None:
    """Write the start and the end of each segment to a rosbag2."""
    from surgical_task_ros.io.messages import build_boundary_message
    from surgical_task_ros.io.rosbag.writer import get_stamp_offset_ns, write_bag

    offsets_ns = {
        recording.name: recording.zero_ns + get_stamp_offset_ns(recording.zero_ns)
        for recording in recordings
    }
    messages = (
        build_boundary_message(boundary, offsets_ns[segment.recording], segment.recording)
        for segment in segmentation.segments
        for boundary in get_boundaries(segment)
    )
    write_bag(directory, ((_BOUNDARY_TOPIC, message) for message in messages))


def find_outdated_label_files(directory: Path, updated_recordings: Container[str]) -> list[Path]:
    """Return the other recordings' unmodified label files, whose cluster names a refit invalidates."""
    return [
        path
        for path in find_unmodified_files(directory, "*.csv", PREDICTED_LABELS)
        if path.stem not in updated_recordings
        and all(task.startswith(CLUSTER_PREFIX) for task in read_labels(path).tasks)
    ]
