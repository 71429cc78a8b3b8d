"""Scores of trained models on labeled recordings."""

from collections.abc import Sequence

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError, logger
from surgical_task_ros.core.text import escape_undecodable
from surgical_task_ros.evaluation.cross_validation import predict_held_out
from surgical_task_ros.evaluation.ground_truth import has_ground_truth
from surgical_task_ros.evaluation.recognition_scores import (
    RecordingPrediction,
    Scores,
    score_predictions,
)
from surgical_task_ros.features.loading import load_tables
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.models.model import Model
from surgical_task_ros.models.recording_info import compute_digests
from surgical_task_ros.models.registry import get_method
from surgical_task_ros.training.groups import assign_groups, select_split


def score_models(
    models: Sequence[tuple[str, Model]],
    recordings: Sequence[Recording],
    context: ExecutionContext,
    split: str,
    *,
    hindsight: bool,
) -> list[tuple[Scores, list[RecordingPrediction]]]:
    """Return each (name, model)'s scores and predictions, on the recordings valid for all models."""
    labeled = [recording for recording in recordings if recording.label_reader]
    tables_by_model = [_load_labeled_tables(model, labeled, context) for _, model in models]
    common_names = [
        name for name in tables_by_model[0] if all(name in tables for tables in tables_by_model)
    ]
    if not common_names:
        raise InputError(
            f"{recordings[0].path}: no recording with manual spans is valid for every model"
        )
    results = []
    for (model_name, model), tables_by_name in zip(models, tables_by_model, strict=True):
        tables = [tables_by_name[name] for name in common_names]
        split = select_split(tables, split)
        predictions = []
        for table, group in zip(tables, assign_groups(tables, split), strict=True):
            predictions.append(
                predict_held_out(model, table, group or "not named", hindsight=hindsight)
            )
            context.progress(f"scoring {model_name}", len(predictions) / len(tables))
        if archived := [table.name for table in tables if _is_in_archives(model, table)]:
            logger.warning(
                "%s has %s in its archives, which inflates its scores",
                model_name,
                ", ".join(archived),
            )
        metadata = {
            "model": escape_undecodable(model_name),
            "method": model.method,
            "split": split,
            "hindsight": hindsight,
            "inputs": list(model.features.inputs),
            "in_archives": archived,
        }
        results.append((metadata | score_predictions(predictions), predictions))
    return results


def _load_labeled_tables(
    model: Model, recordings: Sequence[Recording], context: ExecutionContext
) -> dict[str, FeatureTable]:
    requires_all = get_method(model.method).requires_all_inputs
    tables = load_tables(recordings, model.features, context, require_all_inputs=requires_all)
    return {table.name: table for table in tables if has_ground_truth(table)}


def _is_in_archives(model: Model, table: FeatureTable) -> bool:
    """Return whether `model` has a recording with the same name or the same feature digest."""
    digests = set(compute_digests(table))
    return table.name in model.statistics.recordings or any(
        digests & set(recording.digests) for recording in model.recordings
    )
