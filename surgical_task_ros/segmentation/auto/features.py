"""Feature selection for `auto`: motion for gestures, and the backbone for whole operations."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import VIDEO, filter_arms
from surgical_task_ros.features.backbone.sources import use_backbone
from surgical_task_ros.features.config import (
    GESTURE_RATE_HZ,
    MIN_PHASE_S,
    PHASE_RATE_HZ,
    FeatureConfig,
)
from surgical_task_ros.features.loading import infer_feature_config
from surgical_task_ros.io.input_selection import subsample_recordings
from surgical_task_ros.io.probe import get_duration_s, probe_streams
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.segmentation.auto.config import AutoConfig

_MIN_TICKS_PER_TIME_SCALE, _MAX_TICKS_PER_TIME_SCALE = 3, 100
_MIN_FLOW_RATE_HZ = 2.0  # Optical flow cannot track motion at lower frame rates.


def select_features(
    recordings: Sequence[Recording],
    time_scale_s: float | None,
    backbone: str | None,
    config: AutoConfig,
) -> FeatureConfig:
    """Return the inputs, video features and tick rate that suit the recordings' time scale."""
    features = infer_feature_config(recordings, GESTURE_RATE_HZ)
    if time_scale_s and time_scale_s * features.rate_hz < _MIN_TICKS_PER_TIME_SCALE:
        raise InputError(
            f"span {time_scale_s:g}: too short for inputs at {features.rate_hz:.3g} Hz; "
            f"the minimum is {_MIN_TICKS_PER_TIME_SCALE / features.rate_hz:.3g} s"
        )
    if features.signals and not filter_arms(features.inputs):
        raise InputError(
            f"signal {features.signals[0]}: the method auto uses signals only together with an arm; "
            "use --method tsc or tsc-scae"
        )
    if filter_arms(features.inputs) or VIDEO not in features.inputs:
        if backbone:
            raise InputError(f"backbone {backbone}: only for video; add --inputs video")
        kinematics = tuple(name for name in features.inputs if name != VIDEO)
        if all(set(kinematics) <= set(recording.inputs) for recording in recordings):
            features = replace(features, inputs=kinematics)  # Avoids decoding the video.
    else:
        median_s = 0.0 if time_scale_s else _compute_median_duration_s(recordings)
        has_phases = (
            time_scale_s > MIN_PHASE_S if time_scale_s else median_s > config.min_operation_s
        )
        if has_phases or backbone or features.rate_hz < _MIN_FLOW_RATE_HZ:
            time_scale_s = time_scale_s or median_s / config.phases_per_operation
            features = use_backbone(features, backbone or "")
            features = replace(features, rate_hz=min(features.rate_hz, PHASE_RATE_HZ))
    if time_scale_s:
        max_rate_hz = _MAX_TICKS_PER_TIME_SCALE / time_scale_s
        features = replace(features, rate_hz=min(features.rate_hz, max_rate_hz))
    return features


def _compute_median_duration_s(recordings: Sequence[Recording]) -> float:
    durations_s = []
    for recording in subsample_recordings(recordings):
        with suppress(InputError, OSError):  # It is reported when its features are loaded.
            durations_s.append(get_duration_s(probe_streams(recording)))
    return float(np.median(durations_s or [0]))
