"""Scores of a recognizer's predictions on held-out recordings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from surgical_task_ros.core.results import Status
from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import (
    NO_TASK,
    TIME_TOLERANCE_S,
    Labels,
    find_runs,
    sort_naturally,
)
from surgical_task_ros.evaluation import metrics
from surgical_task_ros.evaluation.forecast_scores import (
    ForecastPrior,
    average_samples,
    collect_forecast_samples,
)
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.inference.timeline import Timeline
from surgical_task_ros.models.examples import Example, extract_clips

Scores = dict[str, Any]
_MIN_IOUS = {"f1_10": 0.1, "f1_25": 0.25, "f1_50": 0.5}
_MAX_ROC_POINTS = 200


@dataclass(frozen=True)
class RecordingPrediction:
    """The prediction for one recording, with its ground truth."""

    table: FeatureTable  # From `build_scoring_table`.
    group: str
    predicted: Labels
    timeline: Timeline | None = None  # None for label files and segmentations.
    prior: ForecastPrior | None = None  # Of the model that gave the timeline.

    @property
    def true(self) -> Labels:
        return self.table.labels or Labels()

    @property
    def is_labeled(self) -> Array:
        """Whether each tick has ground truth, (ticks,)."""
        return self.true.get_labeled_mask(self.table.times_s)

    @property
    def has_prediction(self) -> Array:
        """Whether each tick has a prediction, which may be "no task", (ticks,)."""
        mask = self.predicted.get_labeled_mask(self.table.times_s)
        if self.timeline is not None:
            mask &= self.table.times_s < self.timeline.end_s - TIME_TOLERANCE_S
        return mask

    def sample_probabilities(self, tasks: Sequence[str]) -> Array:
        """Return the probabilities, (ticks, tasks). They are 0 for a task unknown to the model."""
        if (timeline := self.timeline) is None:
            return self.predicted.get_active_mask(self.table.times_s, tasks).astype(np.float32)
        probabilities = np.zeros((len(self.table), len(tasks)), np.float32)
        columns = [tasks.index(task) for task in timeline.tasks]
        probabilities[:, columns] = timeline.probabilities[timeline.find_ticks(self.table.times_s)]
        return probabilities * self.has_prediction[:, None]


def score_predictions(predictions: Sequence[RecordingPrediction]) -> Scores:
    """Return the scores as `--json` prints them.

    Frame and segment scores are in percent, and are unweighted means over the recordings.
    """
    task_names: set[str] = set()
    for prediction in predictions:
        model_tasks = prediction.timeline.tasks if prediction.timeline else ()
        task_names.update(prediction.true.tasks, prediction.predicted.tasks, model_tasks)
    tasks = sort_naturally(task_names)
    labeled = [prediction for prediction in predictions if prediction.is_labeled.any()]
    confusion_s = np.zeros((len(tasks) + 1,) * 2)
    recording_scores = {
        prediction.table.name: _score_ticks(prediction, tasks, confusion_s)
        for prediction in labeled
    }
    rows = list(recording_scores.values())
    group_scores = {
        group: _average_scores([row for row in rows if row["group"] == group])
        for group in sort_naturally({prediction.group for prediction in labeled})
    }
    task_scores, clip_scores = _score_clips(predictions, tasks)
    return {
        **_average_scores(rows),
        **clip_scores,
        **_score_detections(labeled, tasks, task_scores),
        **_score_timelines([prediction for prediction in labeled if prediction.timeline], tasks),
        "tasks": task_scores,
        "groups": group_scores,
        "recordings": recording_scores,
        "confusion_s": confusion_s.round(2).tolist(),
    }


def _compute_mean(values: Sequence[float | None]) -> float | None:
    numbers = [value for value in values if value is not None]
    return float(np.mean(numbers)) if numbers else None


def _average_scores(rows: Sequence[Scores]) -> Scores:
    keys = ("accuracy", "no_answer", "edit", *_MIN_IOUS)
    return {key: _compute_mean([row[key] for row in rows]) for key in keys}


def _score_ticks(
    prediction: RecordingPrediction, tasks: Sequence[str], confusion_s: Array
) -> Scores:
    """Return one recording's scores, and add to `confusion_s`, (true, predicted), with "no task" last.

    A tick with no prediction is an error, but does not split a segment.
    """
    times_s, is_labeled = prediction.table.times_s, prediction.is_labeled
    has_prediction = prediction.has_prediction[is_labeled]
    predicted = prediction.predicted.get_current_indices(times_s, tasks)[is_labeled]
    true = prediction.true.get_current_indices(times_s, tasks)[is_labeled]
    is_active = prediction.true.get_active_mask(times_s, tasks)[is_labeled]
    is_correct = _is_correct(predicted, is_active) & has_prediction
    cells = np.where(is_correct, predicted, true)[has_prediction], predicted[has_prediction]
    np.add.at(confusion_s, cells, prediction.table.period_s)
    filled = _fill_gaps(predicted, has_prediction)
    return {
        "group": prediction.group,
        "accuracy": 100 * float(is_correct.mean()),
        "no_answer": 100 * float(1 - has_prediction.mean()),
        "edit": metrics.compute_edit_score(predicted[has_prediction], true),
        **{key: metrics.compute_segment_f1(filled, true, iou) for key, iou in _MIN_IOUS.items()},
    }


def _is_correct(predicted: Array, is_active: Array) -> Array:
    """Return whether each predicted index is active in (ticks, tasks). "No task" is the last index."""
    return np.asarray(np.c_[is_active, ~is_active.any(1)][np.arange(len(predicted)), predicted])


def _fill_gaps(predicted: Array, has_prediction: Array) -> Array:
    """Return `predicted` with the gaps filled that have the same label on both sides."""
    filled = predicted.copy()
    for start, stop in find_runs(has_prediction)[1:-1]:
        if not has_prediction[start] and predicted[start - 1] == predicted[stop]:
            filled[start:stop] = predicted[stop]
    return filled


def _score_clips(
    predictions: Sequence[RecordingPrediction], tasks: Sequence[str]
) -> tuple[dict[str, Scores], Scores]:
    """Return the per-task and the overall clip scores (Quellec 2014, sections 5.4 and 7)."""
    means, targets = [], []
    for prediction in predictions:
        probabilities = prediction.sample_probabilities(tasks)
        for clip in extract_clips(prediction.table, tasks):
            means.append(probabilities[clip.ticks].mean(0))
            targets.append(clip.tasks)
    scores, is_positive = (np.array(rows).reshape(-1, len(tasks)) for rows in (means, targets))
    task_scores: dict[str, Scores] = {}
    for column, task in enumerate(tasks):
        area, curve = metrics.compute_roc(scores[:, column], is_positive[:, column])
        indices = np.linspace(0, len(curve) - 1, min(len(curve), _MAX_ROC_POINTS)).astype(int)
        task_scores[task] = {
            "az": area,
            "clips": int(is_positive[:, column].sum()),
            "roc": curve[indices].round(3).tolist(),
        }
    accuracies = [
        100.0 * bool(target[row.argmax()] and row.any())
        for row, target in zip(scores, is_positive, strict=True)
        if target.any()
    ]
    return task_scores, {
        "mean_az": _compute_mean([row["az"] for row in task_scores.values()]),
        "clip_accuracy": _compute_mean(accuracies),
    }


def _score_detections(
    predictions: Sequence[RecordingPrediction], tasks: Sequence[str], task_scores: dict[str, Scores]
) -> Scores:
    """Return start delays, false starts and means over tasks, and add to `task_scores`."""
    if not predictions:
        return {}
    durations_s = np.zeros((len(predictions), 3, len(tasks)))
    false_starts, labeled_minutes, delays_s = np.zeros(len(tasks)), 0.0, []
    for index, prediction in enumerate(predictions):
        table, predicted, true = prediction.table, prediction.predicted, prediction.true
        durations_s[index] = table.period_s * metrics.count_detections(
            predicted, true, table.times_s, tasks
        )
        false_starts += metrics.count_false_starts(predicted, true, table.times_s, tasks)
        labeled_minutes += table.period_s * prediction.is_labeled.sum() / 60
        delays_s += metrics.compute_start_delays_s(predicted, true)
    for column, task in enumerate(tasks):
        task_durations_s = durations_s[..., column]
        true_positive_s, false_positive_s, false_negative_s = task_durations_s.sum(0).tolist()
        denominator = 2 * true_positive_s + false_positive_s + false_negative_s
        task_scores[task] |= {
            "f1": 2 * true_positive_s / denominator if denominator else None,
            **_average_overlap_scores(task_durations_s),
            "false_s_per_min": float(false_positive_s / labeled_minutes),
            "false_starts_per_min": float(false_starts[column] / labeled_minutes),
        }
    median_s, p90_s = np.percentile(delays_s, [50, 90]).tolist() if delays_s else (None, None)
    return {
        **{
            key: _compute_mean([scores[key] for scores in task_scores.values()])
            for key in ("precision", "recall", "jaccard")
        },
        "start_delay_median_s": median_s,
        "start_delay_p90_s": p90_s,
        "false_starts_per_min": float(false_starts.sum() / labeled_minutes),
    }


def _average_overlap_scores(durations_s: Array) -> Scores:
    """Return one task's mean percentages over the recordings that contain it (Twinanda et al. 2016).

    `durations_s` is (recordings, 3): true positive, false positive and false negative time.
    Precision is undefined for a recording in which the task is never predicted.
    """
    rows = [(tp, fp, fn) for tp, fp, fn in durations_s.tolist() if tp + fn]
    return {
        "precision": _compute_mean([100 * tp / (tp + fp) for tp, fp, _ in rows if tp + fp]),
        "recall": _compute_mean([100 * tp / (tp + fn) for tp, _, fn in rows]),
        "jaccard": _compute_mean([100 * tp / (tp + fp + fn) for tp, fp, fn in rows]),
    }


def _score_timelines(predictions: Sequence[RecordingPrediction], tasks: Sequence[str]) -> Scores:
    """Return the calibration error, and the status and forecast scores pooled over all ticks."""
    if not predictions:
        return {}
    rows = []
    for prediction in predictions:
        timeline = prediction.timeline
        assert timeline
        ticks = timeline.find_ticks(prediction.table.times_s[prediction.is_labeled])
        top_class, next_task = (
            _check_top_class(prediction, tasks),
            _check_next_task(prediction, tasks),
        )
        rows.append((timeline.statuses[ticks], *top_class, *next_task))
    statuses, confidences, is_correct, is_next_correct, is_baseline_correct = map(
        np.concatenate, zip(*rows, strict=True)
    )
    masks = {
        "unfamiliar": statuses == Status.UNFAMILIAR,
        "degraded": statuses == Status.DEGRADED,
        "next_task_accuracy": is_next_correct,
        "next_task_baseline": is_baseline_correct,
    }
    error = metrics.compute_calibration_error(confidences, is_correct) if len(is_correct) else None
    percentages = {key: _compute_mean((100.0 * mask).tolist()) for key, mask in masks.items()}
    samples = [
        collect_forecast_samples(prediction.timeline, prediction.true, prediction.prior)
        for prediction in predictions
        if prediction.timeline and prediction.prior
    ]
    return {"calibration_error": error, **percentages, **average_samples(samples)}


def _check_top_class(prediction: RecordingPrediction, tasks: Sequence[str]) -> tuple[Array, Array]:
    """Return the most probable class's probability and whether it is correct, (scored ticks,)."""
    is_scored = prediction.is_labeled & prediction.has_prediction
    probabilities = prediction.sample_probabilities(tasks)[is_scored]
    probabilities = np.c_[probabilities, np.maximum(0, 1 - probabilities.sum(1))]
    is_active = prediction.true.get_active_mask(prediction.table.times_s, tasks)[is_scored]
    return probabilities.max(1), _is_correct(probabilities.argmax(1), is_active)


def _check_next_task(prediction: RecordingPrediction, tasks: Sequence[str]) -> tuple[Array, Array]:
    """Return whether `next_task` and the most frequent successor are correct, where a task follows."""
    timeline, times_s = prediction.timeline, prediction.table.times_s
    assert timeline and prediction.prior
    true = Example.from_table(prediction.table, prediction.group, tasks).find_next_tasks()
    is_scored = prediction.is_labeled & prediction.has_prediction & (true != NO_TASK)
    task_indices = np.array([*map(tasks.index, timeline.tasks), NO_TASK])
    successors = np.full(len(tasks) + 1, NO_TASK)
    successors[task_indices] = [tasks.index(task) for task in prediction.prior.successors]
    predicted = task_indices[timeline.next_tasks[timeline.find_ticks(times_s)]]
    baseline = successors[prediction.predicted.get_current_indices(times_s, tasks)]
    return (predicted == true)[is_scored], (baseline == true)[is_scored]
