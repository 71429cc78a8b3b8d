"""Kinematic features. Velocities are differentiated from poses, so a robot need not publish them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from surgical_task_ros.core.samples import (
    Array,
    Component,
    Jaw,
    Pose,
    Signal,
    compute_rotation_axes,
    filter_arms,
    is_scalar,
    is_signal,
)

# An arm's state is eight vectors in the robot's frame, so one matrix product rotates all of it.
POSITION, DETRENDED_POSITION, DWELL_OFFSET, X_AXIS, Y_AXIS, Z_AXIS, VELOCITY, ANGULAR_VELOCITY = (
    range(8)
)
ARM_SHAPE = (8, 3)
# `DWELL_OFFSET` is the position minus its dwell-weighted mean. The tool dwells at the tissue, so this
# does not depend on the tissue's location. `DETRENDED_POSITION` subtracts a moving average instead.
_DWELL_TIME_CONSTANT_S, _DWELL_SPEED_M_PER_S = 40.0, 0.005
_DRIFT_TIME_CONSTANT_S = 10.0
_ONES = np.ones((3, 1), np.float32)  # A product with it is the fastest sum of three components.
_Vector = Sequence[Component]
_ZERO: _Vector = (0.0, 0.0, 0.0)


class ArmStateExtractor:
    """Maps each pose to an (8, 3) state. An `elapsed_s` of 0 resets the filters.

    One pose is computed on floats, which for three components is several times as fast as NumPy.
    """

    def __init__(self) -> None:
        self._pose: Sequence[_Vector] = ()  # The position and the three axes.
        self._offsets, self._total_dwell_s = (_ZERO, _ZERO), 0.0

    def __call__(self, pose: Pose, elapsed_s: float) -> Array:
        previous = self._pose
        velocities: tuple[_Vector, _Vector] = _ZERO, _ZERO
        position, *axes = self._pose = (
            [*map(float, pose.position)],
            *compute_rotation_axes(map(float, pose.orientation)),
        )
        if elapsed_s:
            velocities = _differentiate(previous, self._pose, elapsed_s)
            self._update_offsets(velocities[0], elapsed_s)
        else:
            self._offsets, self._total_dwell_s = (_ZERO, _ZERO), 0.0
        return np.array((position, *self._offsets, *axes, *velocities), np.float32)

    def extract_rows(self, rows: Array, elapsed_s: Array) -> Array:
        """Return the states of the next (poses, 7) `rows`. No `elapsed_s` may be 0."""
        poses = np.array([rows.T[:3], *compute_rotation_axes(rows.T[3:])])  # (4, 3, poses)
        previous = np.dstack([self._pose, poses[..., :-1]])
        self._pose = poses[..., -1].tolist()
        velocities: Array = np.array(_differentiate(list(previous), list(poses), elapsed_s))
        offsets = np.array(
            [*map(self._update_offsets, velocities[0].T.tolist(), elapsed_s.tolist())]
        )
        states = np.concatenate([poses[:1], np.moveaxis(offsets, 0, -1), poses[1:], velocities])
        return np.ascontiguousarray(np.moveaxis(states, -1, 0), np.float32)

    def _update_offsets(self, velocity: _Vector, elapsed_s: float) -> tuple[_Vector, _Vector]:
        """Return the detrended position and the dwell offset."""
        dwell_s = elapsed_s / (1 + (math.hypot(*velocity) / _DWELL_SPEED_M_PER_S) ** 2)
        self._total_dwell_s = (
            self._total_dwell_s * math.exp(-elapsed_s / _DWELL_TIME_CONSTANT_S) + dwell_s
        )
        dx, dy, dz = velocity[0] * elapsed_s, velocity[1] * elapsed_s, velocity[2] * elapsed_s
        (x, y, z), decay = self._offsets[0], math.exp(-elapsed_s / _DRIFT_TIME_CONSTANT_S)
        detrended = (x + dx) * decay, (y + dy) * decay, (z + dz) * decay
        (x, y, z), decay = self._offsets[1], 1 - dwell_s / (self._total_dwell_s + 1e-30)
        self._offsets = detrended, ((x + dx) * decay, (y + dy) * decay, (z + dz) * decay)
        return self._offsets


def _differentiate(
    start: Sequence[_Vector], end: Sequence[_Vector], elapsed_s: Component
) -> tuple[_Vector, _Vector]:
    """Return the velocity and the angular velocity between two positions, each with its axes."""
    x = y = z = trace = 0.0
    for (ax, ay, az), (bx, by, bz) in zip(start[1:], end[1:], strict=True):
        x, y, z = x + ay * bz - az * by, y + az * bx - ax * bz, z + ax * by - ay * bx
        trace = trace + ax * bx + ay * by + az * bz
    sine = (
        x * x + y * y + z * z
    ) ** 0.5  # Twice the angle's sine; `trace - 1` is twice its cosine.
    scale = np.arctan2(sine, trace - 1) / (sine + 1e-12) / elapsed_s
    velocity = [(b - a) / elapsed_s for a, b in zip(start[0], end[0], strict=True)]
    return velocity, (x * scale, y * scale, z * scale)


class ScalarStateExtractor:
    """Maps each sample of a jaw or a signal to (value, rate per second)."""

    def __init__(self) -> None:
        self._previous = 0.0

    def __call__(self, sample: Jaw | Signal, elapsed_s: float) -> Array:
        rate = (sample.value - self._previous) / elapsed_s if elapsed_s else 0
        self._previous = sample.value
        return np.array([sample.value, rate], np.float32)

    def extract_rows(self, rows: Array, elapsed_s: Array) -> Array:
        """Return the states of the next (samples, 1) `rows`. No `elapsed_s` may be 0."""
        rates = np.diff(rows[:, 0], prepend=self._previous) / elapsed_s
        self._previous = float(rows[-1, 0])
        return np.column_stack([rows, rates]).astype(np.float32)


def gather_kinematics(
    blocks: Mapping[str, Array], inputs: Sequence[str], tick_count: int
) -> tuple[Array, Array]:
    """Return (ticks, arms, 8, 3) and (ticks, jaws and signals, 2) states, NaN where missing."""
    groups, scalars = [], list(filter(is_scalar, inputs))
    for names, shape in ((filter_arms(inputs), ARM_SHAPE), (scalars, (2,))):
        group = np.full((tick_count, len(names), *shape), np.nan, np.float32)
        for index, name in enumerate(names):
            if name in blocks:
                group[:, index] = blocks[name]
        groups.append(group)
    return groups[0], groups[1]


def get_signal_mask(inputs: Sequence[str]) -> Array:
    """Return for each scalar of `gather_kinematics` whether it is a signal."""
    return np.array([is_signal(name) for name in inputs if is_scalar(name)], bool)


@dataclass(frozen=True)
class KinematicScaler:
    """Offsets and scales from the training data, which make kinematic features dimensionless."""

    centers: Array  # (arms, 3)
    vector_scales: Array  # (8, 1)
    scalar_centers: Array  # (jaws and signals, 2)
    scalar_scales: Array  # (jaws and signals, 2)

    @classmethod
    def fit(cls, arms: Array, scalars: Array, signal_mask: Array) -> "KinematicScaler":
        """Fit the arrays of `gather_kinematics`. `signal_mask` marks the scalars that are no jaws."""
        centers = np.nanmean(arms[:, :, POSITION], axis=0)
        position_std = speed = angular_speed = 1.0
        if len(centers):
            position_std = np.sqrt(np.nanmean((arms[:, :, POSITION] - centers) ** 2))
            speed, angular_speed = np.nanmean(
                np.linalg.norm(arms[:, :, VELOCITY:], axis=-1), axis=(0, 1)
            )
        vector_scales = np.array(
            [
                1.5 * position_std,
                0.75 * position_std,
                0.4 * position_std,
                0.5,
                0.5,
                0.5,
                speed,
                angular_speed,
            ],
            np.float32,
        )
        scalar_centers = np.nanmean(scalars, axis=0) * np.array([1, 0], np.float32)
        scalar_scales = np.nanstd(scalars, axis=0) * np.array([1, 0.5], np.float32)
        # A signal has any unit, so only a constant one gets a minimum scale.
        is_kept = signal_mask[:, None] & (scalar_scales > 1e-6 * abs(scalar_centers))
        return cls(
            centers,
            np.maximum(vector_scales, 1e-4)[:, None],
            scalar_centers,
            np.where(is_kept, scalar_scales, np.maximum(scalar_scales, 0.01)),
        )

    @property
    def position_scale(self) -> float:
        return float(self.vector_scales[POSITION, 0])

    def transform(self, arms: Array, scalars: Array) -> Array:
        """Return (..., features) for the arrays of `gather_kinematics`. Missing inputs give zeros."""
        batch_shape = arms.shape[:-3]
        scaled = arms / self.vector_scales
        tips = scaled[..., POSITION, :].copy()
        scaled[..., POSITION, :] -= self.centers / self.position_scale
        scaled[..., DWELL_OFFSET, :] = np.arcsinh(scaled[..., DWELL_OFFSET, :])
        motion = scaled[..., VELOCITY:, :]
        tool_frame_motion = motion @ arms[..., X_AXIS:VELOCITY, :].swapaxes(-1, -2)
        rates = np.concatenate([motion, tool_frame_motion, _compute_norms(motion)], axis=-1)
        scaled_scalars = (scalars - self.scalar_centers) / self.scalar_scales
        parts = [scaled[..., :VELOCITY, :], np.arcsinh(rates), np.arcsinh(scaled_scalars)]
        for a, b in pairwise(range(arms.shape[-3])):
            tip_offset = tips[..., a, :] - tips[..., b, :]
            mean_offset = (self.centers[a] - self.centers[b]) / self.position_scale
            distance = _compute_norms(tip_offset)
            tool_axes = scaled[..., a : b + 1, Z_AXIS, :]
            parts += [2 * (tip_offset - mean_offset), 2 * (distance - _compute_norms(mean_offset))]
            parts += [tool_axes @ (tip_offset / (distance + 1e-6))[..., None]]
        features = np.concatenate([part.reshape(*batch_shape, -1) for part in parts], axis=-1)
        features[np.isnan(features)] = 0
        return features


def _compute_norms(vectors: Array) -> Array:
    return np.asarray(np.sqrt(np.square(vectors) @ _ONES))
