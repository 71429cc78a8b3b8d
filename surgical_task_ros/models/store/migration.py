"""Converts the state dicts of earlier format versions to the current one."""

from collections.abc import Mapping, Sequence

import numpy as np

from surgical_task_ros.core.spans import MANUAL, MODEL
from surgical_task_ros.features.schema import FORMAT_2_FEATURES
from surgical_task_ros.models.archive import Archive
from surgical_task_ros.models.format_1.migration import (
    migrate_from_format_1,
)
from surgical_task_ros.storage.serialization import StateDict


def migrate_model(state: StateDict, version: int, archives: Mapping[str, Archive]) -> StateDict:
    """Return the contents of `model.npz` in the current format. `archives` are by path."""
    if version < 2:
        state = migrate_from_format_1(state, archives.values())
    if version < 3:
        state = migrate_from_format_2(state, next(iter(archives.values())).tasks)
    return state


def migrate_from_format_2(state: StateDict, all_tasks: Sequence[str]) -> StateDict:
    """Return `model.npz` of format 3.

    Format 2 stored the transition prior only over the tasks that were reported at the last save.
    The other tasks in `all_tasks` get zero counts.
    """
    prior, task_count = state["order"], len(all_tasks)
    indices = [all_tasks.index(task) for task in state["tasks"]]
    counts = np.zeros((task_count + 1, task_count + 1))
    counts[np.ix_([*indices, -1], [*indices, -1])] = prior["follows"]
    can_overlap = np.zeros((task_count, task_count), bool)
    can_overlap[np.ix_(indices, indices)] = prior["together"]
    return state | {
        "features": state["features"] | FORMAT_2_FEATURES,
        "tasks": list(all_tasks),
        "order": prior | {"follows": counts, "together": can_overlap, "taught_idle_share": 0.0},
        "familiarity": state["familiarity"] | {"scene_hysteresis": 1.0, "signal_ranges": {}},
        "rest_limits": state["rest_limits"] | {"taught_rest_s": {}},
        "encoder": _migrate_encoder(state["encoder"], state["method"]),
        "archives": list(state["archives"].items()),
        # In format 2, an empty list of recordings was the only mark of training in format 1.
        "training_format_version": 2 if state["sources"] else 1,
        "sources": [
            recording | {"labels": recording["labels"] and _add_authors(recording["labels"])}
            for recording in state["sources"]
        ],
        "custom_k": {},
        "max_idle_s": None,
        "handedness": None,
        "detects_camera_moves": True,
    }


def _migrate_encoder(state: StateDict, method: str) -> StateDict:
    if method == "quellec":
        return state | {"type": "quellec"}
    state = state | {"inputs": state["inputs"] | {"patch_layer": None, "temporal_axes": None}}
    if "settings" not in state:
        return state | {"type": "learned-format-1"}
    # Format 2 stored at most 1,200 entries of each class, and searched all of them.
    config = state["settings"] | {"max_searched_entries": 1200, "phases": None}
    return state | {"type": "learned", "settings": config}


def _add_authors(labels: StateDict) -> StateDict:
    """Format 2 listed the predicted spans of a partly corrected recording a second time."""
    spans = [
        span
        | {"author": MODEL if labels["by_model"] or span in labels["model_spans"] else MANUAL}
        | {"attributes": ()}
        for span in labels["spans"]
    ]
    return labels | {"spans": spans}
