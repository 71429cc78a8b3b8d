"""The part of `segment` that needs slow imports: the segmentation and its output files."""

from collections.abc import Sequence
from pathlib import Path

from surgical_task_ros.api.options import SegmentOptions
from surgical_task_ros.core.errors import logger
from surgical_task_ros.io.annotations.table import write_labels
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.review.media_jobs import MediaFutures
from surgical_task_ros.review.report import (
    get_page_outputs,
    write_segments_review,
)
from surgical_task_ros.segmentation.base import SegmentationConfig
from surgical_task_ros.segmentation.export import (
    export_segments,
    find_outdated_label_files,
    write_boundaries,
)
from surgical_task_ros.segmentation.levels import compute_levels
from surgical_task_ros.segmentation.pipeline import segment_recordings
from surgical_task_ros.segmentation.result import Segmentation
from surgical_task_ros.segmentation.store import save_segmenter
from surgical_task_ros.storage.outputs import (
    MESSAGE_BAG,
    PREDICTED_LABELS,
    SEGMENT_TABLES,
    SEGMENTER,
    SEGMENTER_FILE,
    OutputTransaction,
)

_EXPORT_DIRECTORY = "segments"


def segment_and_write(
    options: SegmentOptions,
    config: SegmentationConfig,
    recordings: Sequence[Recording],
    media: MediaFutures,
) -> Segmentation:
    out, bag, context = options.out, options.bag, options.to_context()
    saves_segmenter = not config.model or config.selects_level
    output_kinds = {Path(bag): MESSAGE_BAG} if bag else {}
    for recording in recordings if bag else ():
        recording.check_not_overwritten(output_kinds)
    if out is not None:
        for recording in recordings:
            output_kinds[Path(out, f"{recording.name}.csv")] = PREDICTED_LABELS
        output_kinds |= get_page_outputs(out if options.page else None)
        output_kinds |= {Path(out, _EXPORT_DIRECTORY): SEGMENT_TABLES} if options.export else {}
        output_kinds |= {Path(out, SEGMENTER_FILE): SEGMENTER} if saves_segmenter else {}
    transaction = OutputTransaction(output_kinds, force=options.force)
    segmenter, tables, result = segment_recordings(recordings, config, context)
    labels_by_name, outdated_files = result.labels, []
    recordings = [recording for recording in recordings if recording.name in labels_by_name]
    if out is not None and saves_segmenter and Path(out, SEGMENTER_FILE).exists():
        outdated_files = find_outdated_label_files(Path(out), labels_by_name)
    with transaction.begin(outdated_files) as stage_output:
        if bag:
            write_boundaries(stage_output(Path(bag)), result, recordings)
        if out is None:
            return result
        for name, labels in labels_by_name.items():
            write_labels(stage_output(Path(out, f"{name}.csv")), labels)
        if saves_segmenter:
            save_segmenter(segmenter, stage_output(Path(out, SEGMENTER_FILE)))
        if options.export:
            export_segments(stage_output(Path(out, _EXPORT_DIRECTORY)), result, recordings)
        if options.page:
            levels = compute_levels(segmenter, tables)
            write_segments_review(out, stage_output, recordings, result, levels, media)
    for file in outdated_files:
        logger.warning("removed %s, whose clusters were those of the replaced segmenter", file)
    return result
