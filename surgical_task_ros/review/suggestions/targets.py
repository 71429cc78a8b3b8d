"""Labels as a class for each step. A class is a set of concurrent tasks, or "no task"."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import UNLABELED, Labels, sort_naturally
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.models.examples import UNKNOWN
from surgical_task_ros.review.suggestions.authorship import extract_manual_labels
from surgical_task_ros.review.suggestions.steps import STEPS_PER_TIME_SCALE, StepFeatures
from surgical_task_ros.segmentation.segmenter import CLUSTER_PREFIX
from surgical_task_ros.training.point_labels import add_seed_spans, infer_gap_policy

_MIN_CLASS_FRACTION = 0.01  # Rarer overlaps and gaps are only imprecise boundaries.


@dataclass(frozen=True)
class StepTargets:
    tasks: Sequence[str]  # The last is `?`, the name that excludes a cluster from training.
    classes: Array  # (classes, tasks)
    manual_indices: Array  # (steps,): the manually labeled class, or `UNKNOWN`.
    merged_indices: Array  # (steps,): the manual class, or else the predicted one.

    def encode_one_hot(self, class_indices: Array) -> Array:
        """Return `class_indices` as (steps, classes) one-hot rows, all zero for `UNKNOWN`."""
        return np.eye(len(self.classes) + 1, dtype=np.float32)[class_indices, :-1]

    @classmethod
    def from_labels(
        cls,
        steps: StepFeatures,
        tables: Sequence[FeatureTable],
        labels: Mapping[str, Labels],
        initial_labels: Mapping[str, Labels],
    ) -> "StepTargets":
        """Take the manual classes from `labels`, and the predicted ones from `initial_labels`."""
        all_labels = (*labels.values(), *initial_labels.values())
        task_names = {task for recording_labels in all_labels for task in recording_labels.tasks}
        tasks = [*sort_naturally(task_names), UNLABELED]
        predicted_mask, manual_mask = np.zeros((2, len(steps), len(tasks)), bool)
        is_manual, has_prediction, is_reviewed = np.zeros((3, len(steps)), bool)
        tables = [table for table in tables if table.name in labels]
        point_tables = [replace(t, labels=Labels(points=labels[t.name].points)) for t in tables]
        gap_policy = infer_gap_policy([t for t in point_tables if t.labels and t.labels.points])
        seeded_tables = add_seed_spans(point_tables, gap_policy)
        for table, seeded_table in zip(tables, seeded_tables, strict=True):
            step_slice, times_s = steps.slices[table.name], steps.get_times_s(table.name)
            current = labels[table.name]
            predicted_mask[step_slice], has_prediction[step_slice] = _get_predicted_mask(
                initial_labels[table.name], current, times_s, tasks
            )
            layers = [seeded_table.labels] if current.points and seeded_table.labels else []
            for layer in (*layers, extract_manual_labels(current, table.duration_s)):
                is_labeled = layer.get_labeled_mask(times_s)
                layer_mask = layer.get_active_mask(times_s, tasks)
                manual_mask[step_slice][is_labeled] = layer_mask[is_labeled]
                is_manual[step_slice] |= is_labeled
            is_reviewed[step_slice] = not current.predicted_spans
        renamed = _map_to_manual_names(predicted_mask, manual_mask, is_manual, is_reviewed, tasks)
        has_prediction &= renamed.any(1) == predicted_mask.any(1)
        active = np.where(is_manual[:, None], manual_mask, renamed)
        classes, class_indices = _find_classes(active, is_manual | has_prediction)
        return cls(tasks, classes, np.where(is_manual, class_indices, UNKNOWN), class_indices)


def _map_to_manual_names(
    is_predicted: Array,
    manual_mask: Array,
    is_manual: Array,
    is_reviewed: Array,
    tasks: Sequence[str],
) -> Array:
    """Return `is_predicted` (steps, tasks) with task names mapped to the manual ones.

    A predicted name with no manual use takes the majority manual label of its time. Any correction
    renames a cluster, or dissolves it if it has become several tasks. A named task takes only a new
    name, and only from fully reviewed recordings: a few corrections of low-confidence spans are
    just prediction errors.
    """
    renamed, is_new = is_predicted.copy(), ~is_predicted.any(0)
    for column in np.flatnonzero(~manual_mask[:, :-1].any(0)).tolist():
        is_cluster = tasks[column].startswith(CLUSTER_PREFIX)
        corrected = manual_mask[is_predicted[:, column] & is_manual & (is_reviewed | is_cluster)]
        counts = corrected.sum(0) * (is_new | is_cluster)
        if counts.max() > len(corrected) / 2:
            renamed[:, counts.argmax()] |= is_predicted[:, column]
            renamed[:, column] = False
        elif is_cluster and len(corrected) > STEPS_PER_TIME_SCALE / 4:
            renamed[:, column] = False
    return renamed


def _get_predicted_mask(
    initial: Labels, current: Labels, times_s: Array, tasks: Sequence[str]
) -> tuple[Array, Array]:
    """Return the (steps, tasks) mask of `initial`, and the (steps,) mask of where it is valid.

    A span that contains a point label of another task is invalid.
    """
    active = initial.get_active_mask(times_s, tasks)
    is_valid = np.full(len(times_s), bool(initial.task_spans) and not initial.clip_tasks)
    active[:, -1] = ~initial.get_labeled_mask(times_s)
    if not initial.is_predicted:
        is_valid &= ~active[:, -1]
    for span in initial.spans:
        if any(
            span.start_s <= p.time_s < span.end_s and p.task != span.task for p in current.points
        ):
            is_valid[span.get_tick_slice(times_s)] = False
    return active, is_valid


def _find_classes(active: Array, is_labeled: Array) -> tuple[Array, Array]:
    """Return the (classes, tasks) masks that occur in `active`, and each step's class index."""
    packed = np.packbits(active[is_labeled], axis=1)
    rows = packed.view(f"V{packed.shape[1]}").ravel()
    _, first_indices, inverse, counts = np.unique(rows, True, True, True)
    classes = active[is_labeled][first_indices]
    is_single_task = (classes.sum(1) == 1) & ~classes[:, -1]
    is_retained = is_single_task | (counts > _MIN_CLASS_FRACTION * len(rows))
    class_indices = np.full(len(active), UNKNOWN)
    class_indices[is_labeled] = np.where(is_retained, is_retained.cumsum() - 1, UNKNOWN)[inverse]
    return classes[is_retained], class_indices
