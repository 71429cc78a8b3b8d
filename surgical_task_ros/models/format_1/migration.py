"""Converts the state dicts of format 1 to format 2."""

from collections.abc import Iterable

import numpy as np

from surgical_task_ros.core.samples import KINEMATICS, VIDEO, Array, is_jaw
from surgical_task_ros.core.spans import find_runs
from surgical_task_ros.features.config import WAVELET_MOTION
from surgical_task_ros.features.scene import compute_chroma
from surgical_task_ros.models.archive import Archive
from surgical_task_ros.models.input_limits import (
    MIN_REPEAT_S,
    MIN_STATIONARY_S,
    POSITION_UNIT_M,
    compute_position_std_m,
)
from surgical_task_ros.storage.serialization import StateDict

LAYOUT_ASPECT = f"{VIDEO}/layout"  # The OOD aspect that format 1 has instead of the scene.


def compute_layout(log_gray: Array, chroma: Array) -> Array:
    """Return (ticks, 14) points of `LAYOUT_ASPECT`, from (ticks, 12) cells and (ticks, 2) chroma.

    Both parts are weighted as they would be in 12 cells of 3 colors.
    """
    return np.hstack([3**0.5 * (log_gray - log_gray.mean(1, keepdims=True)), 8**0.5 * chroma])


# The defaults of the parameters that `params.yaml` of format 1 does not have.
PARAMETERS_SINCE_FORMAT_1 = {"rest_tolerance": 1.0, "frozen_after_s": MIN_REPEAT_S}

_COLOR_GRID_KEY, _COLOR_GRID_UNIT = "look", 1.8  # The OOD aspect of log colors on a 4×3 grid.
_BGR_TO_GRAY = np.array([0.114, 0.587, 0.299], np.float32)
_DECODER_CONFIG = {
    "probability_floor": 0.02,
    "pseudo_count": 0.3,
    "overlap_cost": 1.0,
    "unseen_overlap_cost": 40.0,
    "least_idle_weight": 0.01,
    "idle_weight_per_share": 20.0,
    "sudden_below": 0.05,
    "sudden_share": 0.9,
    "settling_cost": 2.0,
    "settling_s": 1.0,
    "hindsight_margin": 4.0,
    "successor_weight": 0.1,
}


def migrate_from_format_1(state: StateDict, archives: Iterable[Archive]) -> StateDict:
    """Return `model.npz` of format 2.

    Format 1 has no reference for the image's texture, so the brightness layout is checked instead.
    It has no stationarity limits either, but no pause within a task is longer than the longest span.
    """
    examples, limits = state["familiar"]["examples"], state["familiar"]["limits"]
    color_grids = examples.pop(_COLOR_GRID_KEY, None)
    positions_m = [poses[:, :3] * POSITION_UNIT_M for poses in examples.values()]
    if color_grids is not None:
        color_grids = color_grids.reshape(-1, 3, 4, 3) * _COLOR_GRID_UNIT
        log_gray = (color_grids @ _BGR_TO_GRAY).reshape(-1, 12)
        center_chroma = compute_chroma(color_grids[:, 1, 1:3].mean(1))
        examples[LAYOUT_ASPECT] = compute_layout(log_gray, center_chroma)
        limits[LAYOUT_ASPECT] = limits.pop(_COLOR_GRID_KEY) * _COLOR_GRID_UNIT
    features, inputs = state["features"], state["features"]["inputs"]
    if features["video"] == "quellec":  # These features had the method's name.
        features["video"] = WAVELET_MOTION
    encoder, scaler = _migrate_encoder(state["encoder"], state["method"])
    jaw_ranges = {}
    if scaler:
        jaws = zip(filter(is_jaw, inputs), scaler["jaw_centres"], scaler["jaws"], strict=True)
        jaw_ranges = {jaw: [mean[0] - 2 * std[0], mean[0] + 2 * std[0]] for jaw, mean, std in jaws}
    task_statistics = {
        task: {"model_seconds": 0.0} | values for task, values in state["facts"]["tasks"].items()
    }
    max_span_s = max(MIN_STATIONARY_S, *map(_compute_max_span_s, archives))
    return state | {
        "features": {"quantised": False, "consecutive_frames": False} | features,
        "facts": state["facts"] | {"tasks": task_statistics},
        "archives": {},
        "encoder": encoder,
        "decoding": _DECODER_CONFIG,
        "temperature": 1.0,
        "sources": [],
        "familiarity": {
            "examples": examples,
            "limits": limits,
            "jaw_ranges_rad": jaw_ranges,
            "origins": {},
        },
        "rest_limits": {
            "spread_m": compute_position_std_m(positions_m),
            "rest_s": dict.fromkeys((VIDEO, KINEMATICS), max_span_s),
            "repeat_s": {name: max_span_s for name in inputs if not is_jaw(name)},
        },
    }


def migrate_archive_from_format_1(state: StateDict) -> StateDict:
    """Return an archive of format 2. Format 1 had one array for all views, and Faiss's graphs."""
    del state["graphs"]
    views, vectors = state.pop("views"), state["vectors"]
    return state | {
        "task": "",
        "vectors": {view: vectors[:, column] for column, view in enumerate(views)},
        "has_view": np.ones(vectors.shape[:2], bool),
    }


def _migrate_encoder(state: StateDict, method: str) -> tuple[StateDict, StateDict | None]:
    """Return the state dicts of the encoder and of its kinematic scaler."""
    if method == "quellec":
        if state["instant"]["video"]:
            state["instant"]["video"] = WAVELET_MOTION
        return state, state["instant"]["scales"]
    weights = {view: network["weights"] for view, network in state["networks"].items()}
    inputs = {key: state[key] for key in ("kinematics", "scales")}
    return {"weights": weights, "inputs": inputs, "context": state["context"]}, state["scales"]


def _compute_max_span_s(archive: Archive) -> float:
    durations_s = [0.0]
    for active in archive.active.T:
        for start, stop in find_runs(np.where(active, archive.recording, -1)):
            if active[start]:
                durations_s.append(float(archive.time_s[stop - 1] - archive.time_s[start]))
    return max(durations_s)
