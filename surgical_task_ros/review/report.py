"""Assembly of the static review page from recordings, labels and predictions."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError, logger
from surgical_task_ros.core.options import PathLike
from surgical_task_ros.evaluation.recognition_scores import RecordingPrediction, Scores
from surgical_task_ros.inference.offline import recognize_recording
from surgical_task_ros.inference.timeline import Timeline
from surgical_task_ros.io.annotations.discovery import attach_external_labels
from surgical_task_ros.io.probe import get_duration_s, probe_streams
from surgical_task_ros.io.recording import ReadConfig, Recording
from surgical_task_ros.models.model import Model
from surgical_task_ros.review.media import Motion
from surgical_task_ros.review.media_jobs import MediaFutures, prepare_media_in_background
from surgical_task_ros.review.page_writer import (
    ASSET_DIRECTORY,
    INDEX_FILE,
    PageExtras,
    ReviewItem,
    get_media_stem,
    write_page,
)
from surgical_task_ros.review.suggestions.confidence import (
    Confidence,
    Confidences,
    compute_confidences,
    is_calibrated,
)
from surgical_task_ros.segmentation.levels import HierarchyLevels
from surgical_task_ros.segmentation.result import Segmentation
from surgical_task_ros.storage.outputs import PAGE, PAGE_FILES, OutputKind

_MAX_CALIBRATION_ERROR = 0.1  # Above this, no confidence is shown.


def get_page_outputs(directory: PathLike | None) -> dict[Path, OutputKind]:
    if directory is None:
        return {}
    return {Path(directory, INDEX_FILE): PAGE, Path(directory, ASSET_DIRECTORY): PAGE_FILES}


def build_review_item(
    config: ReadConfig,
    model: Model | None,
    hindsight: bool,
    device: str,
    recording: Recording,
) -> ReviewItem:
    """Select the labels to edit: from `config.labels`, else the model's, else the recording's."""
    duration_s = get_duration_s(probe_streams(recording))
    recording_labels, timeline = recording.read_labels(duration_s), None
    confidences: Confidences = {}
    if model:
        context = ExecutionContext(jobs=1, device=device)
        results = recognize_recording(
            model, recording, context, hindsight=hindsight, requested_inputs=config.inputs
        )
        timeline = Timeline.from_results(
            results, model.task_names, recording.zero_ns, backdate=hindsight
        )
        confidences = compute_confidences(timeline, calibrated=is_calibrated(model))
    external_labels = None
    if config.labels:
        relabeled = attach_external_labels(
            recording, recording.path.parent, config.labels, config.label_fps
        )
        external_labels = relabeled.read_labels(duration_s)
    editable_labels = external_labels or (timeline.labels if timeline else None)
    truth = recording_labels.ground_truth if recording_labels and editable_labels else None
    return ReviewItem(recording, editable_labels or recording_labels, truth, timeline, confidences)


def write_review(
    directory: PathLike,
    stage: Callable[[Path], Path],
    items: Sequence[ReviewItem],
    media: MediaFutures,
    extras: PageExtras,
) -> None:
    """Write the page. `stage` maps each path of `get_page_outputs` to its staging path."""
    (asset_directory := stage(Path(directory, ASSET_DIRECTORY))).mkdir()
    motions: dict[str, Motion | None] = {}
    item_names = {item.recording.name for item in items}
    for future, recording in (pair for pair in media if pair[1].name in item_names):
        try:
            preview_path, motions[recording.name] = future.result()
        except InputError as error:
            logger.warning("cannot write a preview: %s", error)
            preview_path, motions[recording.name] = None, None
        if preview_path:
            shutil.move(preview_path, asset_directory / f"{get_media_stem(recording)}.mp4")
    item_motions = [motions[item.recording.name] for item in items]
    index_path = stage(Path(directory, INDEX_FILE))
    write_page(Path(directory), index_path, asset_directory, items, item_motions, extras)


def write_segments_review(
    directory: PathLike,
    stage: Callable[[Path], Path],
    recordings: Sequence[Recording],
    result: Segmentation,
    levels: HierarchyLevels | None,
    media: MediaFutures,
) -> None:
    segments, labels, items = result.by_recording, result.labels, []
    for recording in recordings:
        confidences = {
            segment.span: Confidence(segment.confidence, is_calibrated=False)
            for segment in segments[recording.name]
        }
        items.append(ReviewItem(recording, labels[recording.name], confidences=confidences))
    typical_spans = [(segment.recording, segment.span) for segment in result.typical.values()]
    write_review(directory, stage, items, media, PageExtras(typical_spans, levels))


def write_scores_review(
    directory: PathLike,
    stage: Callable[[Path], Path],
    recordings: Sequence[Recording],
    predictions: Sequence[RecordingPrediction],
    scores: Scores,
    context: ExecutionContext,
) -> None:
    has_calibration = (scores.get("calibration_error") or 1) < _MAX_CALIBRATION_ERROR
    recordings_by_name, items = {recording.name: recording for recording in recordings}, []
    for prediction in predictions:
        timeline, recording = prediction.timeline, recordings_by_name[prediction.table.name]
        confidences = compute_confidences(timeline, calibrated=has_calibration) if timeline else {}
        truth = prediction.table.labels
        items.append(ReviewItem(recording, prediction.predicted, truth, timeline, confidences))
    with prepare_media_in_background([item.recording for item in items], context) as media:
        write_review(directory, stage, items, media, PageExtras(scores=scores))
