"""The stored keys of the feature classes, which models and segmenters share. Import it to load them."""

from surgical_task_ros.compute.linalg import Pca
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.instant import InstantFeatures
from surgical_task_ros.features.kinematics import KinematicScaler
from surgical_task_ros.storage.schema import declare_schema

# The keys that it does not store.
FORMAT_2_FEATURES = {"patch_count": 0, "legacy_video": True, "signals": (), "optional_inputs": ()}

declare_schema(Pca, mean="mean", axes="axes")
declare_schema(
    FeatureConfig,
    inputs="inputs",
    video="video",
    rate_hz="rate_hz",
    stale_after_s="stale_after_s",
    wavelet="wavelet",
    backbone="backbone",
    quantized="quantised",
    consecutive_frames="consecutive_frames",
    patch_count="patch_count",
    legacy_video="legacy_video",
    signals="signals",
    optional_inputs="optional_inputs",
)
declare_schema(
    KinematicScaler,
    centers="centres",
    vector_scales="vectors",
    scalar_centers="jaw_centres",
    scalar_scales="jaws",
)
declare_schema(
    InstantFeatures,
    video="video",
    video_size="video_size",
    kinematics="kinematics",
    scaler="scales",
    mean="mean",
    std="std",
)
