"""A density of two arms' motion, which tells a stream from its mirror image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.kinematics import (
    ANGULAR_VELOCITY,
    DETRENDED_POSITION,
    DWELL_OFFSET,
    VELOCITY,
    Z_AXIS,
)
from surgical_task_ros.storage.schema import declare_schema

# Those of an arm's vectors that depend on neither its origin nor the roll of its gripper.
VECTORS = [DETRENDED_POSITION, DWELL_OFFSET, Z_AXIS, VELOCITY, ANGULAR_VELOCITY]
SAMPLE_PERIOD_S = 0.5  # Closer ticks add little evidence.
MAX_LOG_RATIO = 8.0  # Of one sample, so that a few outliers cannot decide.
_MIN_SPEED = 0.25  # In multiples of the mean speed. Parked tools are no evidence.


@dataclass(frozen=True)
class HandednessFeatures:
    arms: Sequence[str]  # The two that exchange roles.
    jaws: Sequence[str]  # Theirs, or none.
    signs: Array  # As in `Mirror`.
    vector_scales: Array  # (vectors, 1)
    jaw_scale: float

    def extract(
        self, blocks: Mapping[str, Array], ticks: Array | Sequence[int]
    ) -> tuple[Array, Array]:
        """Return (2, ticks, size) features, as given and mirrored, and whether each tick has motion."""
        vectors = np.stack([blocks[arm][ticks] for arm in self.arms], 1)[:, :, VECTORS]
        vectors = np.arcsinh(vectors / self.vector_scales)
        is_moving = abs(vectors[:, :, VECTORS.index(VELOCITY)]).max((1, 2)) > _MIN_SPEED
        mirrored = vectors[:, ::-1] * self.signs
        mirrored[:, :, -1] *= -1  # Angular velocity is a pseudovector.
        parts = [np.array([vectors, mirrored]).reshape(2, len(vectors), -1)]
        if self.jaws:
            angles = np.stack([blocks[jaw][ticks, 0] for jaw in self.jaws], 1) / self.jaw_scale
            parts.append(np.array([angles, angles[:, ::-1]]))
        return np.concatenate(parts, 2), is_moving


@dataclass(frozen=True)
class GaussianMixture:
    whitening: Array  # (size, components × size): each precision's Cholesky factor.
    whitened_means: Array  # (components × size,)
    log_weights: Array  # (components,), with each one's normalization.

    def compute_log_densities(self, points: Array) -> Array:
        """Return (...,) for (..., size) `points`, up to a constant."""
        offsets = points @ self.whitening - self.whitened_means
        squared = (offsets * offsets).reshape(*points.shape[:-1], len(self.log_weights), -1)
        return np.asarray(np.logaddexp.reduce(self.log_weights - squared.sum(-1) / 2, axis=-1))

    def compute_log_ratios(self, features: Array) -> Array:
        """Return the (ticks,) clipped evidence for the mirror image, from `extract`'s features."""
        original, mirrored = self.compute_log_densities(features)
        return np.asarray(np.clip(mirrored - original, -MAX_LOG_RATIO, MAX_LOG_RATIO))


@dataclass(frozen=True)
class HandednessReference:
    features: HandednessFeatures
    mixture: GaussianMixture
    threshold: float  # The accumulated log-likelihood ratio at which a stream counts as mirrored.


declare_schema(
    HandednessFeatures,
    arms="arms",
    jaws="jaws",
    signs="signs",
    vector_scales="vector_scales",
    jaw_scale="jaw_scale",
)
declare_schema(
    GaussianMixture,
    whitening="whitening",
    whitened_means="whitened_means",
    log_weights="log_weights",
)
declare_schema(HandednessReference, features="features", mixture="mixture", threshold="threshold")
