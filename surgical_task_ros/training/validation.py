"""Checks that labels can be trained on."""

from collections.abc import Sequence

import numpy as np

from surgical_task_ros.core.errors import MAX_TASKS, InputError
from surgical_task_ros.core.spans import normalize_name, sort_naturally
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.models.examples import extract_clips


def require_labels(recording: Recording) -> Recording:
    """Return `recording`, or raise `InputError` if it has no labels."""
    if not recording.label_reader:
        raise InputError(f"{recording.path}: has no labels")
    return recording


def list_trainable_tasks(tables: Sequence[FeatureTable]) -> list[str]:
    """Return the sorted task names. Raise unless each has examples and counter-examples."""
    tasks = sort_naturally({task for t in tables if t.labels for task in t.labels.tasks})
    source = tables[0].name + (f" and {len(tables) - 1} more" if len(tables) > 1 else "")
    if not tasks:
        raise InputError(
            f"{source}: no labeled task; put NAME.csv beside each recording, or see --labels"
        )
    validate_task_names(tasks, source)
    clip_has_task = np.array(
        [clip.tasks for table in tables for clip in extract_clips(table, tasks)]
    ).reshape(-1, len(tasks))
    for task, is_in_clip in zip(tasks, clip_has_task.T, strict=True):
        if not is_in_clip.any():
            raise InputError(
                f"{source}: the spans of {task!r} are too short, or outside the recordings"
            )
        if is_in_clip.all() and not any(_has_negative_ticks(table, task) for table in tables):
            raise InputError(
                f"{source}: {task!r} has no counter-examples; add time or clips without it"
            )
    return tasks


def validate_task_names(tasks: Sequence[str], source: str) -> None:
    """Raise an `InputError` that names `source` for near-duplicate names or too many tasks."""
    spellings: dict[str, str] = {}
    for task in tasks:
        if (first_spelling := spellings.setdefault(normalize_name(task), task)) != task:
            raise InputError(
                f"{source}: the tasks {first_spelling!r} and {task!r} differ only in case or form; "
                "use one spelling"
            )
    if len(tasks) > MAX_TASKS:
        raise InputError(f"{source}: {len(tasks)} tasks, over the limit of {MAX_TASKS}")


def _has_negative_ticks(table: FeatureTable, task: str) -> bool:
    if table.labels is None or task in table.labels.clip_tasks:
        return False
    is_active = table.labels.get_active_mask(table.times_s, [task])[:, 0]
    return bool((table.labels.get_labeled_mask(table.times_s) & ~is_active).any())
