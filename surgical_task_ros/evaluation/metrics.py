"""Metrics of recognition and segmentation. Label arrays are (ticks,), over labeled time only.

scikit-learn is imported inside functions, because `segment` and `review` import this module too.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance import Levenshtein

from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import NO_TASK, Labels, find_runs

_SEG_ACC_MIN_IOU = 0.4
_BOUNDARY_TOLERANCE_S = 0.5 + 1e-6
_EARLY_START_TOLERANCE_S = 1.0  # A start predicted this long before the true one is not false.


def _find_segments(labels: Array) -> Array:
    """Return the start index and the exclusive stop index of each run, (segments, 2)."""
    return np.array(find_runs(labels), int).reshape(-1, 2)


def _get_segment_labels(labels: Array) -> Array:
    return np.asarray(labels[_find_segments(labels)[:, 0]])


@dataclass(frozen=True)
class _Overlaps:
    """The overlapping pairs of a predicted and a true segment, in time order. Each array is (pairs,).

    Both sides partition the same ticks, so there are no more pairs than segments.
    """

    starts: Array  # The first tick of the intersection.
    lengths: Array  # Of the intersection, in ticks.
    predicted_indices: Array
    true_indices: Array
    iou: Array

    @classmethod
    def from_labels(cls, predicted: Array, true: Array) -> "_Overlaps":
        a, b = _find_segments(predicted), _find_segments(true)
        starts = np.union1d(a[:, 0], b[:, 0])
        i, j = (np.searchsorted(segments[:, 0], starts, "right") - 1 for segments in (a, b))
        lengths = np.diff(starts, append=len(true))
        unions = np.diff(a)[i, 0] + np.diff(b)[j, 0] - lengths
        return cls(starts, lengths, i, j, lengths / unions)


def compute_edit_score(predicted: Array, true: Array) -> float:
    """Return 100 × (1 − Levenshtein distance of the segment sequences ÷ the longer one's length)."""
    a, b = (_get_segment_labels(labels).tolist() for labels in (predicted, true))
    return 100 * Levenshtein.normalized_similarity(a, b)


def compute_segment_f1(predicted: Array, true: Array, min_iou: float) -> float:
    """Return the F1, in percent, of segments matched one to one by task and by IoU ≥ `min_iou`."""
    segment_count = sum(
        int((_get_segment_labels(labels) != NO_TASK).sum()) for labels in (predicted, true)
    )
    if not segment_count:
        return 100.0
    pairs = _Overlaps.from_labels(predicted, true)
    tasks = predicted[pairs.starts]
    is_candidate = (tasks == true[pairs.starts]) & (tasks != NO_TASK) & (pairs.iou >= min_iou)
    best_first = np.flatnonzero(is_candidate)[np.argsort(-pairs.iou[is_candidate], kind="stable")]
    matches = best_first[np.unique(pairs.predicted_indices[best_first], return_index=True)[1]]
    return 200 * len(set(pairs.true_indices[matches].tolist())) / segment_count


def compute_roc(scores: Array, is_positive: Array) -> tuple[float | None, Array]:
    """Return Az and the ROC curve, (points, 2), or None and no points if a class is absent."""
    from sklearn.metrics import roc_auc_score, roc_curve

    if not 0 < is_positive.sum() < len(is_positive):
        return None, np.empty((0, 2))
    curve = np.column_stack(roc_curve(is_positive, scores)[:2])
    return float(roc_auc_score(is_positive, scores)), curve


def compute_calibration_error(confidences: Array, is_correct: Array, bin_count: int = 15) -> float:
    """Return the expected calibration error over bins of equal width."""
    bins = np.minimum((confidences * bin_count).astype(int), bin_count - 1)
    return float(np.abs(np.bincount(bins, confidences - is_correct)).sum() / len(confidences))


def compute_start_delays_s(predicted: Labels, true: Labels) -> list[float]:
    """Return the detection delay of each true span that was detected. An early start counts as 0."""
    starts_by_task: dict[str, list[float]] = {}
    max_ends_by_task: dict[str, list[float]] = {}  # The running maximum of the end times.
    for span in predicted.task_spans:
        starts_by_task.setdefault(span.task, []).append(span.start_s)
        max_ends_s = max_ends_by_task.setdefault(span.task, [])
        max_ends_s.append(max([span.end_s, *max_ends_s[-1:]]))
    delays_s = []
    for span in true.task_spans:
        starts_s = starts_by_task.get(span.task, [])
        index = bisect_right(max_ends_by_task.get(span.task, []), span.start_s)
        if index < len(starts_s) and starts_s[index] < span.end_s:
            delays_s.append(max(0.0, starts_s[index] - span.start_s))
    return delays_s


def count_detections(
    predicted: Labels, true: Labels, times_s: Array, tasks: Sequence[str]
) -> Array:
    """Return the true positive, false positive and false negative ticks, (3, tasks)."""
    is_labeled = true.get_labeled_mask(times_s)[:, None]
    is_predicted = predicted.get_active_mask(times_s, tasks) & is_labeled
    is_true = true.get_active_mask(times_s, tasks) & is_labeled
    masks = is_predicted & is_true, is_predicted & ~is_true, is_true & ~is_predicted
    return np.array([mask.sum(0) for mask in masks])


def count_false_starts(
    predicted: Labels, true: Labels, times_s: Array, tasks: Sequence[str]
) -> Array:
    """Return the number of predicted spans in labeled time that match no true span, (tasks,)."""
    is_labeled = true.get_labeled_mask(times_s)
    is_true = true.get_active_mask(times_s, tasks) & is_labeled[:, None]
    counts = np.zeros(len(tasks))
    for span in predicted.task_spans:
        ticks, column = span.get_tick_slice(times_s), tasks.index(span.task)
        stop = max(ticks.stop, np.searchsorted(times_s, span.start_s + _EARLY_START_TOLERANCE_S))
        if is_labeled[ticks].any() and not is_true[ticks.start : stop, column].any():
            counts[column] += 1
    return counts


def compute_nmi(predicted: Array, true: Array) -> float:
    """Return Eq. 9 of Zhao 2018, section IV, which divides by the entropies' geometric mean."""
    from sklearn.metrics import normalized_mutual_info_score

    return float(normalized_mutual_info_score(true, predicted, average_method="geometric"))


def compute_seg_acc(predicted: Array, true: Array) -> float:
    """Return Eq. 10 of Zhao 2018: the fraction of ticks in one-to-one matches with IoU > 0.4."""
    pairs = _Overlaps.from_labels(predicted, true)
    # Pairs that share a segment are adjacent, so dynamic programming finds the optimal matching.
    compatible_counts = np.minimum(
        np.searchsorted(pairs.predicted_indices, pairs.predicted_indices),
        np.searchsorted(pairs.true_indices, pairs.true_indices),
    )
    scored_lengths = pairs.lengths * (pairs.iou > _SEG_ACC_MIN_IOU)
    best = [(0, 0)]  # For each prefix of the pairs: the maximum overlap, and its scored part.
    for prefix, length, scored in np.c_[compatible_counts, pairs.lengths, scored_lengths].tolist():
        best.append(max(best[-1], (best[prefix][0] + length, best[prefix][1] + scored)))
    return float(best[-1][1] / len(true))


def compute_boundary_f1(predicted: Array, true: Array, times_s: Array) -> float:
    """Return the F1, from 0 to 1, of boundaries matched one to one within 0.5 s."""
    predicted_s, true_s = (times_s[1:][labels[1:] != labels[:-1]] for labels in (predicted, true))
    match_count = index = 0  # Matching the earliest unmatched true boundary in range is optimal.
    for time_s in predicted_s:
        while index < len(true_s) and true_s[index] < time_s - _BOUNDARY_TOLERANCE_S:
            index += 1
        if index < len(true_s) and true_s[index] <= time_s + _BOUNDARY_TOLERANCE_S:
            match_count, index = match_count + 1, index + 1
    boundary_count = len(predicted_s) + len(true_s)
    return 2 * match_count / boundary_count if boundary_count else 1.0
