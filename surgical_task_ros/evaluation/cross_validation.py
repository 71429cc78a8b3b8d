"""Grouped cross-validation of a recognition method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.compute.torch_setup import is_gpu
from surgical_task_ros.evaluation.forecast_scores import ForecastPrior
from surgical_task_ros.evaluation.ground_truth import has_ground_truth, to_scoring_table
from surgical_task_ros.evaluation.recognition_scores import (
    RecordingPrediction,
    Scores,
    score_predictions,
)
from surgical_task_ros.evaluation.splits import Fold, make_folds
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.loading import compute_table_keys
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.inference.recognizer import Recognizer
from surgical_task_ros.inference.timeline import Timeline
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.models.model import Model
from surgical_task_ros.models.registry import get_method
from surgical_task_ros.storage import cache
from surgical_task_ros.training.config import TrainingConfig
from surgical_task_ros.training.groups import select_split


@dataclass(frozen=True)
class _FoldResult:
    timelines: Sequence[Timeline]
    prior: ForecastPrior


def predict_held_out(
    model: Model, table: FeatureTable, group: str, *, hindsight: bool = False
) -> RecordingPrediction:
    """Replay `table` through a `Recognizer`, and return the prediction to score."""
    tasks = model.task_names
    results = Recognizer(model).replay(
        table.select_inputs(model.features.inputs), hindsight=hindsight
    )
    timeline = Timeline.from_results(results, tasks, table.zero_ns, backdate=hindsight)
    return RecordingPrediction(
        to_scoring_table(table), group, timeline.labels, timeline, ForecastPrior.from_model(model)
    )


def _run_fold(
    config: TrainingConfig,
    features: FeatureConfig,
    context: ExecutionContext,
    hindsight: bool,
    fold: Fold,
) -> _FoldResult:
    model = config.fit(fold.training_tables, features, context)
    predictions = [
        predict_held_out(model, table, group, hindsight=hindsight) for table, group in fold.test_set
    ]
    timelines = [prediction.timeline for prediction in predictions if prediction.timeline]
    return _FoldResult(timelines, ForecastPrior.from_model(model))


def cross_validate(
    recordings: Sequence[Recording],
    config: TrainingConfig,
    context: ExecutionContext,
    split: str,
    held_out_groups: Sequence[str],
    hindsight: bool,
) -> tuple[Scores, list[RecordingPrediction]]:
    """Return the scores and the held-out predictions. Folds are cached, so a rerun resumes."""
    tables, features = config.load_tables(recordings, context)
    split = select_split(list(filter(has_ground_truth, tables)), split)
    folds = make_folds(tables, split, held_out_groups)
    annotations = [(table.name, table.surgeon, table.labels) for table in tables]
    data_key = cache.compute_key(
        annotations, compute_table_keys(recordings, features, context.device)
    )
    run_key = cache.compute_key(data_key, config, context.seed, context.device, hindsight, split)
    folds_by_key = {cache.compute_key(run_key, fold.held_out_groups): fold for fold in folds}
    results = {key: result for key in folds_by_key if (result := cache.get(key, _FoldResult))}
    pending = {key: fold for key, fold in folds_by_key.items() if key not in results}

    jobs = context.core_count if len(pending) == 1 else 1
    fold_context = ExecutionContext(jobs, seed=context.seed, device=context.device)
    run_fold = partial(_run_fold, config, features, fold_context, hindsight)
    if (
        not context.scheduler
        and get_method(config.method).trains_networks
        and is_gpu(context.device)
    ):
        context = replace(context, jobs=1)  # Each process would hold a CUDA context of its own.
    futures = context.submit_all(run_fold, list(pending.values()), "cross-validating")
    for future, key in zip(futures, pending, strict=True):
        results[key] = future.result()
        cache.put(key, results[key])

    predictions = [
        RecordingPrediction(
            to_scoring_table(table), group, timeline.labels, timeline, results[key].prior
        )
        for key, fold in folds_by_key.items()
        for (table, group), timeline in zip(fold.test_set, results[key].timelines, strict=True)
    ]
    metadata = {
        "method": config.method,
        "split": split,
        "folds": len(folds),
        "inputs": list(features.inputs),
        "hindsight": hindsight,
    }
    return metadata | score_predictions(predictions), predictions
