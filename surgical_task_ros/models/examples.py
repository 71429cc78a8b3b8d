"""Labeled recordings as every method's training takes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import NO_TASK, Labels, find_runs
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.models.archive import Archive

UNKNOWN = -1  # The class index of an unlabeled tick.


@dataclass(frozen=True)
class Clip:
    """A "video" of Quellec et al. (section 5): a range of ticks, and the tasks that occur in it."""

    ticks: slice
    tasks: Array  # (tasks,) mask


@dataclass(frozen=True)
class Example:
    table: FeatureTable
    group: str
    active: Array  # (ticks, tasks)
    known: Array  # (ticks,): whether the tick has both a label and an input.

    @classmethod
    def from_table(cls, table: FeatureTable, group: str, tasks: Sequence[str]) -> "Example":
        times_s, labels = table.times_s, table.labels
        is_labeled = np.zeros(len(table), bool)
        if labels:
            is_labeled = labels.get_labeled_mask(times_s) & table.has_input
        return cls(table, group, (labels or Labels()).get_active_mask(times_s, tasks), is_labeled)

    @property
    def is_manual(self) -> bool:
        return self.table.labels is not None and not self.table.labels.is_predicted

    @property
    def is_weak(self) -> bool:
        return bool(self.table.labels and self.table.labels.clip_tasks)

    def get_class_indices(self, classes: Array) -> Array:
        """Return each tick's nearest row of `classes` (classes, tasks), or `UNKNOWN`."""
        return np.where(self.known, find_nearest_classes(self.active, classes), UNKNOWN)

    def find_next_tasks(self) -> Array:
        """Return for each tick the index of the next task to start, or `NO_TASK`."""
        is_start = self.active & ~np.roll(self.active, 1, axis=0)
        start_ticks = np.flatnonzero(is_start[1:].any(1)) + 1
        next_starts = np.searchsorted(start_ticks, np.arange(len(self.active)), side="right")
        return np.asarray(np.append(is_start[start_ticks].argmax(1), NO_TASK)[next_starts])


def find_nearest_classes(active: Array, classes: Array) -> Array:
    """Return for each row of `active` the row of `classes` at the smallest Hamming distance."""
    signs, class_signs = (2 * mask.astype(np.float32) - 1 for mask in (active, classes))
    return np.asarray((signs @ class_signs.T).argmax(1))


def extract_clips(table: FeatureTable, tasks: Sequence[str]) -> list[Clip]:
    """Return a clip for each span and each idle interval, or one for a weakly labeled recording."""
    labels, times_s = table.labels or Labels(), table.times_s
    if labels.clip_tasks:
        return [Clip(slice(0, len(table)), np.isin(tasks, list(labels.tasks)))]
    active = labels.get_active_mask(times_s, tasks)
    is_idle = labels.get_labeled_mask(times_s) & ~active.any(1) & bool(table.labels)
    slices = [span.get_tick_slice(times_s) for span in labels.task_spans]
    slices += [slice(start, stop) for start, stop in find_runs(is_idle) if is_idle[start]]
    return [Clip(ticks, active[ticks].max(0)) for ticks in slices if ticks.stop > ticks.start]


def build_archive(
    task: str,
    encoder: str,
    tasks: Sequence[str],
    entries: Sequence[tuple[Example, Array, Mapping[str, Array]]],
) -> Archive:
    """Return an archive of (example, tick indices, vectors by view). NaN marks a missing view."""
    views = {
        view: np.concatenate([vectors[view] for _, _, vectors in entries]).astype(np.float32)
        for view in entries[0][2]
    }
    counts = [len(ticks) for _, ticks, _ in entries]
    next_tasks = [example.find_next_tasks()[ticks] for example, ticks, _ in entries]
    return Archive(
        task,
        encoder,
        tuple(tasks),
        tuple(example.table.name for example, _, _ in entries),
        vectors={view: np.nan_to_num(vectors) for view, vectors in views.items()},
        has_view=np.column_stack([~np.isnan(vectors[:, 0]) for vectors in views.values()]),
        recording=np.repeat(np.arange(len(entries), dtype=np.int32), counts),
        time_s=np.concatenate([example.table.times_s[ticks] for example, ticks, _ in entries]),
        active=np.concatenate([example.active[ticks] for example, ticks, _ in entries]),
        weight=np.ones(sum(counts), np.float32),
        next_task=np.concatenate(next_tasks).astype(np.int16),
    )
