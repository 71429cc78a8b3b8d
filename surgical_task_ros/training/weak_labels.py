"""Weak supervision: tick labels from clip labels, which only list the tasks that occur in a clip.

The nearest neighbors of a tick of a task lie in clips that list the task. For any other tick,
the fraction of neighbors from such clips is close to the base rate.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter1d
from sklearn.neighbors import NearestNeighbors

from surgical_task_ros.compute.linalg import Pca
from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.config import to_ticks
from surgical_task_ros.features.instant import InstantFeatures
from surgical_task_ros.models.examples import Example

LOCATE, WHOLE_CLIP = "locate", "whole-clip"
_SMOOTHING_S = 0.9
_COMPONENT_COUNT = 24
_MAX_REFERENCE_TICKS = 20_000
_NEIGHBOR_COUNT = 20
_PRESENT_THRESHOLD, _ABSENT_THRESHOLD = 0.8, 0.6  # Fractions of the task's peak score in a clip.


def label_whole_clips(examples: Sequence[Example], tasks: Sequence[str]) -> list[Example]:
    """Label every tick of a clip with all the tasks that it lists (Quellec et al., section 5)."""
    return [
        replace(e, active=e.active | _get_clip_task_mask(e, tasks), known=e.table.has_input)
        if e.is_weak
        else e
        for e in examples
    ]


def locate_tasks(
    examples: Sequence[Example], instant: InstantFeatures, tasks: Sequence[str]
) -> list[Example]:
    """Label the ticks of each weakly labeled example from their neighbors in the other examples."""
    if not any(example.is_weak for example in examples):
        return list(examples)
    all_features = [_smooth(instant.transform_table(example.table)) for example in examples]
    stride = -(-sum(map(len, all_features)) // _MAX_REFERENCE_TICKS)
    point_parts, label_parts = [], []
    for example, features in zip(examples, all_features, strict=True):
        ticks = np.flatnonzero(example.known | example.is_weak)[::stride]
        point_parts.append(features[ticks])
        label_parts.append(example.active[ticks] | _get_clip_task_mask(example, tasks))
    points, labels = np.concatenate(point_parts), np.concatenate(label_parts)
    example_indices = np.repeat(np.arange(len(examples)), [len(part) for part in point_parts])
    pca = Pca.fit(points, _COMPONENT_COUNT)
    references = pca(points)
    located = list(examples)
    for index, example in enumerate(examples):
        is_other = example_indices != index
        if example.is_weak and is_other.any():
            neighbor_count = min(_NEIGHBOR_COUNT, int(is_other.sum()))
            search = NearestNeighbors(n_neighbors=neighbor_count, algorithm="brute")
            rows = search.fit(references[is_other]).kneighbors(pca(all_features[index]))[1]
            scores = labels[is_other][rows].mean(1) - labels[is_other].mean(0)
            located[index] = _threshold_scores(example, _smooth(scores), tasks)
    return located


def _smooth(values: Array) -> Array:
    return np.asarray(uniform_filter1d(values, to_ticks(_SMOOTHING_S), axis=0))


def _get_clip_task_mask(example: Example, tasks: Sequence[str]) -> Array:
    return np.isin(tasks, example.table.labels.clip_tasks if example.table.labels else ())


def _threshold_scores(example: Example, scores: Array, tasks: Sequence[str]) -> Example:
    """Label `example` from (ticks, tasks) `scores`. Ticks between the thresholds are unlabeled."""
    is_listed, peaks = _get_clip_task_mask(example, tasks), scores.max(0)
    # If no tick exceeds the base rate, the whole clip is labeled, as in the paper.
    is_present = is_listed & ((scores >= _PRESENT_THRESHOLD * peaks) | (peaks <= 0))
    is_ambiguous = is_listed & ~is_present & (scores > _ABSENT_THRESHOLD * peaks)
    return replace(example, active=example.active | is_present, known=~is_ambiguous.any(1))
