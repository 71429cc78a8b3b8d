"""Reading and writing of `segmenter.npz`, and its stored keys."""

from pathlib import Path

from surgical_task_ros.features.schema import FORMAT_2_FEATURES
from surgical_task_ros.segmentation.auto.clusterer import AutoClusterer, StateDecoder
from surgical_task_ros.segmentation.auto.config import AutoInferenceConfig
from surgical_task_ros.segmentation.auto.hierarchy import Hierarchy
from surgical_task_ros.segmentation.auto.hsmm import Hsmm
from surgical_task_ros.segmentation.auto.steps import StepExtractor
from surgical_task_ros.segmentation.format_1 import migration as format_1
from surgical_task_ros.segmentation.pmdd import PmddConfig
from surgical_task_ros.segmentation.registry import check_method
from surgical_task_ros.segmentation.segmenter import Segmenter
from surgical_task_ros.segmentation.zhao.clusterer import StateExtractor, ZhaoClusterer
from surgical_task_ros.segmentation.zhao.config import ZhaoInferenceConfig
from surgical_task_ros.segmentation.zhao.tsc import GaussianMixture, Regimes, TransitionClusters
from surgical_task_ros.storage.outputs import SEGMENTER_FILE
from surgical_task_ros.storage.schema import (
    FORMAT_VERSION,
    declare_schema,
    from_state_dict,
    parse_format_version,
    to_state_dict,
)
from surgical_task_ros.storage.serialization import (
    StateDict,
    load_finite_state_dict,
    save_state_dict,
    translate_load_errors,
)


def save_segmenter(segmenter: Segmenter, path: Path) -> None:
    save_state_dict(path, to_state_dict(segmenter) | {"format_version": FORMAT_VERSION})


def load_segmenter(path: Path) -> Segmenter:
    """Load a segmenter of any format version from its file, or from the directory that holds it."""
    path = path / SEGMENTER_FILE if path.is_dir() else path
    with translate_load_errors(path):
        state_dict = load_finite_state_dict(path)
        version = parse_format_version(state_dict["format_version"], path)
        check_method(state_dict["method"])
        if version < 2:
            state_dict = format_1.migrate_segmenter(state_dict)
        if version < 3:
            state_dict = _add_type_tags(state_dict)
            state_dict["features"] |= FORMAT_2_FEATURES
        return from_state_dict(state_dict, Segmenter)


def _add_type_tags(state_dict: StateDict) -> StateDict:
    """Migrate format 2, which has no type tags, to format 3. Format 1's own tag is preserved."""
    method, clusterer = state_dict["method"], state_dict["clusterer"]
    if method == "auto":
        return state_dict | {"clusterer": {"type": "auto"} | clusterer}
    tag = "regimes" if method == "gmm" else "transition-clusters"
    clusters = clusterer["clusters"] | {"type": tag}
    return state_dict | {"clusterer": clusterer | {"type": "zhao", "clusters": clusters}}


declare_schema(
    Segmenter,
    method="method",
    features="features",
    clusterer="clusterer",
    pmdd="pmdd",
    autoencoder="autoencoder",
    cluster_order="order",
    max_gap_s="longest_gap_s",
)
declare_schema(
    PmddConfig, tau="tau", component_count="components", bin_count="bins", resampled_length="length"
)

# The method `auto`.
declare_schema(AutoClusterer, "auto", decoders="finders", hierarchy="hierarchy")
declare_schema(StateDecoder, extractor="steps", hsmm="hsmm", state_indices="states")
declare_schema(
    Hierarchy,
    levels="cuts",
    mean_durations_s="spans_s",
    cluster_counts="counts",
    selected_level="chosen",
)
declare_schema(
    StepExtractor,
    kinematics="kinematics",
    time_scale_s="span_s",
    image_pca="picture_axes",
    weights="weights",
    config="settings",
)
declare_schema(
    AutoInferenceConfig,
    steps_per_time_scale="steps_per_span",
    relative_smoothing="smoothing_spans",
    relative_drift_window="drift_spans",
    relative_context="context_spans",
    relative_max_duration="longest_spans",
    min_std_fraction="least_spread",
    speed_offset="rest_speed",
    image_strip_count="picture_strips",
    brightness_weight="brightness_weight",
)
declare_schema(
    Hsmm,
    weights="weights",
    biases="biases",
    log_transitions="transitions",
    log_durations="durations",
    emission_weight="evidence",
    outlier_log_odds="outlier_log_odds",
    change_weight="change_weight",
)
format_1.declare_schemas()

# The methods of Zhao 2018.
declare_schema(ZhaoClusterer, "zhao", config="settings", extractor="prepare", model="clusters")
declare_schema(StateExtractor, inputs="inputs", denoise="denoise", visual_pca="visual_axes")
declare_schema(
    ZhaoInferenceConfig,
    wavelet="wavelet",
    denoised_levels="denoised_levels",
    clustering_rate_hz="clustering_rate_hz",
    window_s="window_s",
    max_loop_distance="loop_distance",
    warp_length="warp_length",
    time_weight="time_weight",
)
declare_schema(GaussianMixture, means="means", precisions_cholesky="whiteners", offsets="offsets")
declare_schema(Regimes, "regimes", mixture="mixture", pca="axes")
declare_schema(
    TransitionClusters,
    "transition-clusters",
    regimes="regimes",
    pcas="axes",
    mixtures="mixtures",
    leaf_clusters="kept",
)
