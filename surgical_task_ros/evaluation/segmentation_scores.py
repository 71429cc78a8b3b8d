"""Scores of a segmentation and of the blind baseline, which splits recordings into equal parts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import Labels, find_runs, get_forward_fill_indices, sort_naturally
from surgical_task_ros.evaluation.ground_truth import MAX_PERIOD_S, to_scoring_table
from surgical_task_ros.evaluation.metrics import compute_boundary_f1, compute_nmi, compute_seg_acc
from surgical_task_ros.evaluation.recognition_scores import RecordingPrediction, Scores
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.segmentation.base import SegmentationConfig
from surgical_task_ros.segmentation.pipeline import segment_recordings

_NO_PREDICTION = -2
# A transition's true task is the one that it starts. It is read this much later, as a tolerance.
_TRANSITION_OFFSET_S = 0.5


def score_segmentation(
    recordings: Sequence[Recording], config: SegmentationConfig, context: ExecutionContext
) -> tuple[Scores, list[RecordingPrediction]]:
    """Segment and score `recordings`. Their labels are read only after the segmentation."""
    unlabeled = [replace(recording, label_reader=None) for recording in recordings]
    segmenter, tables, segmentation = segment_recordings(unlabeled, config, context)
    transitions_s = []
    if not segmenter.pmdd:
        for table in tables:
            ticks = segmenter.clusterer.find_transition_states(table)
            transitions_s.append(None if ticks is None else table.times_s[ticks])
    labels, by_name = segmentation.labels, {recording.name: recording for recording in recordings}
    tables = [
        replace(table, labels=by_name[table.name].read_labels(table.duration_s)) for table in tables
    ]
    scores = score_segments(tables, [labels[table.name] for table in tables], transitions_s)
    metadata = {
        "method": segmenter.method,
        "split": "none: fitted on all recordings, without their labels",
        "inputs": list(segmenter.features.inputs),
    }
    return metadata | scores, [
        RecordingPrediction(to_scoring_table(table), table.surgeon, labels[table.name])
        for table in tables
    ]


def score_segments(
    tables: Sequence[FeatureTable],
    predictions: Sequence[Labels],
    transitions_s: Sequence[Array | None] = (),
) -> Scores:
    """Return the scores. `transitions_s` holds each recording's unpruned transition times, if any."""
    tables = [to_scoring_table(table, MAX_PERIOD_S) for table in tables]
    clusters = sort_naturally({task for labels in predictions for task in labels.tasks})
    tasks = sort_naturally(
        {task for table in tables if table.labels for task in table.labels.tasks}
    )
    names, labeled_times_s, predicted, true, transition_pairs = [], [], [], [], []
    for index, (table, labels) in enumerate(zip(tables, predictions, strict=True)):
        times_s, truth = table.times_s, table.labels
        if not (truth and (is_labeled := truth.get_labeled_mask(times_s)).any()):
            continue
        cluster_indices = labels.get_current_indices(times_s, clusters)
        cluster_indices = np.where(
            labels.get_labeled_mask(times_s), cluster_indices, _NO_PREDICTION
        )
        names.append(table.name)
        labeled_times_s.append(times_s[is_labeled])
        predicted.append(cluster_indices[is_labeled])
        true.append(truth.get_current_indices(times_s, tasks)[is_labeled])
        if transitions_s and (starts_s := transitions_s[index]) is not None:
            shifted_s = np.minimum(starts_s + _TRANSITION_OFFSET_S, times_s[-1])
            transition_clusters = labels.get_current_indices(starts_s, clusters)
            pairs = np.stack([transition_clusters, truth.get_current_indices(shifted_s, tasks)])
            transition_pairs.append(pairs[:, truth.get_labeled_mask(shifted_s)])
    if not names:
        raise InputError(f"{tables[0].name}: no labeled time to score against")
    segment_count = round(float(np.mean([len(find_runs(indices)) for indices in true])))
    blind = [np.arange(len(indices)) * segment_count // len(indices) for indices in true]
    scores, rows = _score_recordings(predicted, true, labeled_times_s)
    scores["clusters"] = len(clusters)
    scores["blind"], _ = _score_recordings(blind, true, labeled_times_s)
    if transition_pairs and (pairs := np.hstack(transition_pairs)).size:
        scores["transition_nmi"] = compute_nmi(*pairs)
    return scores | {"recordings": dict(zip(names, rows, strict=True))}


def _score_recordings(
    predicted: Sequence[Array], true: Sequence[Array], times_s: Sequence[Array]
) -> tuple[Scores, list[Scores]]:
    """Return the mean scores with the pooled NMI, and each recording's scores."""
    rows = [_score_recording(*arrays) for arrays in zip(predicted, true, times_s, strict=True)]
    means = {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}
    return means | {"nmi": compute_nmi(np.concatenate(predicted), np.concatenate(true))}, rows


def _score_recording(predicted: Array, true: Array, times_s: Array) -> Scores:
    """Return the scores. Time with no prediction matches nothing, but does not split a segment."""
    has_prediction = predicted != _NO_PREDICTION
    if not (coverage := float(has_prediction.mean())):
        return {"seg_acc": 0.0, "boundary_f1": 0.0, "no_answer": 100.0}
    filled = predicted[get_forward_fill_indices(has_prediction)]
    return {
        "seg_acc": coverage * compute_seg_acc(predicted[has_prediction], true[has_prediction]),
        "boundary_f1": compute_boundary_f1(filled, true, times_s),
        "no_answer": 100 * (1 - coverage),
    }
