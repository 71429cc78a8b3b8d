"""Scores of predicted label files against the ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from surgical_task_ros.core.errors import InputError, logger, map_valid
from surgical_task_ros.core.spans import Labels
from surgical_task_ros.evaluation.ground_truth import build_scoring_table
from surgical_task_ros.evaluation.recognition_scores import (
    RecordingPrediction,
    Scores,
    score_predictions,
)
from surgical_task_ros.evaluation.segmentation_scores import score_segments
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.io.annotations.discovery import attach_labels, check_label_paths
from surgical_task_ros.io.probe import get_duration_s, probe_streams
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.training.groups import assign_groups, select_split


@dataclass(frozen=True)
class _LabelFilePair:
    table: FeatureTable  # It holds the ground truth.
    true_path: Path | None
    predicted: Labels | None
    predicted_path: Path | None


def score_label_files(
    recordings: Sequence[Recording], directory: Path, split: str, label_fps: float | None = None
) -> tuple[Scores, list[RecordingPrediction]]:
    """Return the recognition and segmentation scores of the labels in `directory`, and those labels."""
    check_label_paths([directory], len(recordings))
    # The files are read outside `map_valid`, because a malformed one must abort the command.
    pairs = [
        pair for recording in recordings if (pair := _read_pair(recording, directory, label_fps))
    ]
    valid_pairs = map_valid(partial(_validate_pair, directory), pairs)
    tables = [table for table, _ in valid_pairs]
    split = select_split(tables, split)
    predictions = [
        RecordingPrediction(table, group or "not named", labels)
        for (table, labels), group in zip(valid_pairs, assign_groups(tables, split), strict=True)
    ]
    scores = {"method": "label files", "split": split, **score_predictions(predictions)}
    try:
        segmentation_scores = score_segments(tables, [labels for _, labels in valid_pairs])
    except InputError as error:
        logger.info("no segmentation scores: %s", error)
        return scores, predictions
    for name, row in segmentation_scores.pop("recordings").items():
        scores["recordings"][name] |= row
    return scores | segmentation_scores, predictions


def _read_pair(
    recording: Recording, directory: Path, label_fps: float | None
) -> _LabelFilePair | None:
    """Return None if `recording` has no ground truth. No features are computed."""
    if not recording.label_reader:
        return None
    duration_s = get_duration_s(probe_streams(recording))
    true = recording.read_labels(duration_s)
    table = build_scoring_table(recording.name, recording.surgeon, true, duration_s)
    if table.labels is None:
        return None
    relabeled = attach_labels(recording, directory, directory, label_fps)
    predicted = relabeled.read_labels(table.duration_s) if relabeled.label_file else None
    return _LabelFilePair(table, recording.label_file, predicted, relabeled.label_file)


def _validate_pair(directory: Path, pair: _LabelFilePair) -> tuple[FeatureTable, Labels]:
    if not (pair.predicted_path and pair.predicted):
        raise InputError(f"{directory}: has no labels for {pair.table.name}")
    if pair.true_path and pair.predicted_path.samefile(pair.true_path):
        raise InputError(f"{pair.predicted_path}: is both the ground truth and the prediction")
    return pair.table, pair.predicted
