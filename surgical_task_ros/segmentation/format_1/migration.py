"""Migration of segmenters from format 1 to format 2, and the stored keys of its `auto` clusterer."""

from surgical_task_ros.segmentation.auto.hsmm import compute_log_durations
from surgical_task_ros.segmentation.format_1.clusterer import MAX_STATE_STEPS, Format1Clusterer
from surgical_task_ros.storage.schema import declare_schema
from surgical_task_ros.storage.serialization import StateDict

_CLUSTERER_TAG = "auto-format-1"

# Hyperparameters that format 1 used but did not store.
_LOG_DURATION_STD = 0.45
_HSMM_CONFIG = {"outlier_log_odds": 4.0, "change_weight": 0.0}
_PMDD_CONFIG = {"tau": 0.65, "components": 3, "bins": 4, "length": 32}
_ZHAO_CONFIG = {
    "wavelet": "db10",
    "denoised_levels": 5,
    "clustering_rate_hz": 10.0,
    "window_s": 0.3,
    "loop_distance": 1.0,
    "warp_length": 32,
    "time_weight": 3.0,
}


def declare_schemas() -> None:
    declare_schema(
        Format1Clusterer,
        _CLUSTERER_TAG,
        kinematics="kinematics",
        hsmm="states",
        clusters="clusters",
        video_hsmm="from_video",
        video_clusters="video_clusters",
    )


def migrate_segmenter(state_dict: StateDict) -> StateDict:
    """Return the contents of `segmenter.npz` in format 2. An `auto` clusterer gets its type tag."""
    clusterer = state_dict["segmenter"]
    if state_dict["method"] == "auto":
        keys = ("states", "from_video")
        hsmms = {key: clusterer[key] and _migrate_hsmm(clusterer[key]) for key in keys}
        clusterer = clusterer | hsmms | {"type": _CLUSTERER_TAG}
    else:
        clusterer = clusterer | {"settings": _ZHAO_CONFIG}
    return state_dict | {
        "features": {"quantised": False, "consecutive_frames": False} | state_dict["features"],
        "clusterer": clusterer,
        "pmdd": _PMDD_CONFIG if state_dict["pmdd"] else None,
        "longest_gap_s": 0.0,
    }


def _migrate_hsmm(hsmm: StateDict) -> StateDict:
    log_durations = compute_log_durations(hsmm["log_durations"], _LOG_DURATION_STD, MAX_STATE_STEPS)
    return hsmm | _HSMM_CONFIG | {"durations": log_durations}
