"""The `auto` clusterer of format 1, its motion signals, and the constants that it did not store."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.ndimage import gaussian_filter1d, uniform_filter1d

from surgical_task_ros.core.samples import VIDEO, Array, filter_arms, is_jaw
from surgical_task_ros.features.config import FLOW, to_fractional_ticks, to_ticks
from surgical_task_ros.features.kinematics import ANGULAR_VELOCITY, POSITION, VELOCITY, Z_AXIS
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.segmentation.auto.hsmm import Hsmm
from surgical_task_ros.segmentation.signals import fill_forward, stack_offsets, standardize

# Durations in seconds assume 10 ticks per second.
MAX_STATE_STEPS = 100  # A state that lasts longer must be re-entered.
_TICKS_PER_STEP = 3
_CONTEXT_STEPS = 3  # The HSMM also gets the signals at ± this offset.
_CONTEXT_SMOOTHING_STEPS = 1.3
_SMOOTHING_S = 0.28  # Of velocities and other fast signals.
_DRIFT_WINDOW_S = 37.1  # Slower changes, as between stitches, are removed.
_POSITION_GAIN = 0.9  # Positions are compressed beyond 1 / gain standard deviations.
_JAW_GAIN = 0.9  # Jaw angles saturate beyond 1 / gain standard deviations.

# Signal weights, relative to an arm's speeds.
_POSITION_WEIGHT = 1.5
_SHAFT_DIRECTION_WEIGHT = 0.4
_VELOCITY_WEIGHT = 1.3  # Of an arm or an image strip.
_ANGULAR_VELOCITY_WEIGHT = 0.45
_ROLL_WEIGHT = 0.65  # Of the rotation about the shaft.
_JAW_WEIGHT = 1.6
_JAW_RATE_WEIGHT = 0.5
_TIP_DISTANCE_WEIGHT = 0.9
_IMAGE_SPEED_WEIGHT = 1.5


@dataclass(frozen=True)
class Format1Clusterer:
    kinematics: Sequence[str]  # Input names. If it is empty, `hsmm` uses the video.
    hsmm: Hsmm
    clusters: Array  # (states,)
    video_hsmm: Hsmm | None  # Predicts the same clusters for recordings without the kinematics.
    video_clusters: Array

    requires_all_inputs = False

    def predict(self, table: FeatureTable) -> tuple[Array, Array]:
        hsmm, clusters = self.hsmm, self.clusters
        if not self.kinematics:
            signals = _extract_strip_signals(table)
        elif set(self.kinematics) <= table.inputs:
            signals = _extract_arm_signals(table, self.kinematics)
        else:
            assert self.video_hsmm
            hsmm, clusters = self.video_hsmm, self.video_clusters
            signals = np.hstack([_extract_strip_signals(table), _extract_cell_signals(table)])
        steps = gaussian_filter1d(signals, _TICKS_PER_STEP / 2, axis=0)[::_TICKS_PER_STEP]
        smoothed = gaussian_filter1d(steps, _CONTEXT_SMOOTHING_STEPS, axis=0)
        context = stack_offsets(smoothed, (-_CONTEXT_STEPS, _CONTEXT_STEPS))
        path = hsmm.decode(np.hstack([steps, context]), np.zeros((len(steps), MAX_STATE_STEPS)))
        return clusters[path[np.arange(len(table)) // _TICKS_PER_STEP]], signals

    def accepts(self, table: FeatureTable) -> bool:
        has_primary_inputs = set(self.kinematics or [VIDEO]) <= table.inputs
        return has_primary_inputs or (VIDEO in table.inputs and self.video_hsmm is not None)

    def find_transition_states(self, table: FeatureTable) -> None:
        return None


def _extract_arm_signals(table: FeatureTable, inputs: Sequence[str]) -> Array:
    """Return the motion of the arms and jaws, (ticks, n), invariant to the robot's setup."""
    signals, tip_positions = [], []
    for name in filter_arms(inputs):
        arm = fill_forward(table, name)
        position = np.arcsinh(_POSITION_GAIN * _remove_drift(arm[:, POSITION]))
        velocity, speed = _compress_velocities(arm[:, VELOCITY])
        angular_velocity, angular_speed = _compress_velocities(arm[:, ANGULAR_VELOCITY])
        roll = np.cumsum((arm[:, ANGULAR_VELOCITY] * arm[:, Z_AXIS]).sum(1, keepdims=True), axis=0)
        signals += [
            _POSITION_WEIGHT * position,
            _SHAFT_DIRECTION_WEIGHT * _remove_drift(arm[:, Z_AXIS]),
            _VELOCITY_WEIGHT * velocity,
            _ANGULAR_VELOCITY_WEIGHT * angular_velocity,
            speed,
            angular_speed,
            _ROLL_WEIGHT * _remove_drift(roll),
        ]
        tip_positions.append(arm[:, POSITION])
    for name in filter(is_jaw, inputs):
        jaw = fill_forward(table, name)
        angle = standardize(np.tanh(_JAW_GAIN * standardize(jaw[:, :1])))
        signals += [_JAW_WEIGHT * angle, _JAW_RATE_WEIGHT * _smooth_signals(jaw[:, 1:])]
    for a, b in pairwise(tip_positions):
        log_distance = np.log(np.linalg.norm(a - b, axis=1, keepdims=True) + 1e-6)
        signals.append(_TIP_DISTANCE_WEIGHT * standardize(log_distance))
    return np.hstack(signals).astype(np.float32)


def _extract_strip_signals(table: FeatureTable) -> Array:
    """Return the motion in three vertical strips, (ticks, n). Each approximates a tool's."""
    signals = []
    for strip in np.array_split(fill_forward(table, FLOW), 3, axis=2):
        flow, brightness_change = strip[..., :2], strip[..., 2:3]
        # Flow without a brightness change is noise.
        weights = np.linalg.norm(flow, axis=-1, keepdims=True) * abs(brightness_change) + 1e-6
        weights /= weights.sum((1, 2), keepdims=True)
        velocity, speed = _compress_velocities((flow * weights).sum((1, 2)))
        cell_positions = np.moveaxis(np.indices(strip.shape[1:3]), 0, -1)
        signals += [
            _VELOCITY_WEIGHT * velocity,
            _IMAGE_SPEED_WEIGHT * speed,
            _smooth_signals((cell_positions * weights).sum((1, 2))),
            _remove_drift(np.cumsum(velocity, 0)),
        ]
    return np.hstack(signals).astype(np.float32)


def _extract_cell_signals(table: FeatureTable) -> Array:
    """Return flow and brightness change on an 8×6 grid: too many signals except for supervised fitting."""
    grid = fill_forward(table, FLOW)[..., :3]
    pooled = (grid[:, ::2, ::2] + grid[:, 1::2, ::2] + grid[:, ::2, 1::2] + grid[:, 1::2, 1::2]) / 4
    sigma = to_fractional_ticks(_SMOOTHING_S)
    cells = gaussian_filter1d(pooled.reshape(len(table), -1), sigma, axis=0)
    return np.asarray(cells / (cells.std() + 1e-9))


def _smooth_signals(signals: Array) -> Array:
    return standardize(gaussian_filter1d(signals, to_fractional_ticks(_SMOOTHING_S), axis=0))


def _remove_drift(signals: Array) -> Array:
    window = to_ticks(_DRIFT_WINDOW_S)
    drift = uniform_filter1d(uniform_filter1d(signals, window, axis=0), window, axis=0)
    return standardize(signals - drift)


def _compress_velocities(velocities: Array) -> tuple[Array, Array]:
    """Return the smoothed velocities and speeds, compressed above the recording's mean speed."""
    speeds = np.linalg.norm(velocities, axis=1, keepdims=True)
    mean_speed = speeds.mean() + 1e-9
    velocities, speeds = np.arcsinh(velocities / mean_speed), np.arcsinh(speeds / mean_speed)
    return _smooth_signals(velocities), _smooth_signals(speeds)
