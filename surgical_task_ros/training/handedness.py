"""Fitting the reference of `inference.handedness`, with its threshold from held-out recordings."""

import warnings
from collections.abc import Sequence

import numpy as np

from surgical_task_ros.core.mirror import Mirror
from surgical_task_ros.core.samples import Array, get_jaw_input, is_scalar
from surgical_task_ros.features.instant import InstantFeatures
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.models.handedness import (
    MAX_LOG_RATIO,
    SAMPLE_PERIOD_S,
    VECTORS,
    GaussianMixture,
    HandednessFeatures,
    HandednessReference,
)

_MAX_COMPONENTS, _MIN_POINTS_PER_COMPONENT, _MAX_POINTS = 8, 100, 6000
_COVARIANCE_FLOOR, _MAX_ITERATIONS = 0.1, 20
_FOLD_COUNT = 3
_MIN_THRESHOLD = 5 * MAX_LOG_RATIO
# Of the held-out samples, halfway from chance to certainty. Below it, the exercise is symmetric,
# and only an operator's habits would be tested.
_MIN_CORRECT_FRACTION = 0.75


def fit_handedness(
    tables: Sequence[FeatureTable], groups: Sequence[str], instant: InstantFeatures, mirror: Mirror
) -> HandednessReference | None:
    """Return the reference, or None unless held-out recordings differ from their mirror images."""
    arms = sorted(arm for arm, partner in mirror.partners.items() if arm != partner)
    if not (arms and instant.scaler):
        return None
    scalars, jaws = list(filter(is_scalar, instant.kinematics)), list(map(get_jaw_input, arms))
    jaws = jaws if set(jaws) <= set(scalars) else []
    jaw_scales = [float(instant.scaler.scalar_scales[scalars.index(jaw), 0]) for jaw in jaws]
    features = HandednessFeatures(
        arms, jaws, mirror.signs, instant.scaler.vector_scales[VECTORS], max(jaw_scales, default=1)
    )
    parts = [
        (group, points)
        for table, group in zip(tables, groups, strict=True)
        if (points := _extract_moving_samples(table, features)).size
    ]
    folds = {
        group: i % _FOLD_COUNT for i, group in enumerate(sorted({group for group, _ in parts}))
    }
    if len(folds) < 2 or sum(points.shape[1] for _, points in parts) < _MIN_POINTS_PER_COMPONENT:
        return None
    log_ratios = []
    for fold in set(folds.values()):
        mixture = _fit_mixture([points for group, points in parts if folds[group] != fold])
        held_out = (points for group, points in parts if folds[group] == fold)
        log_ratios += [mixture.compute_log_ratios(points) for points in held_out]
    if np.mean(np.concatenate(log_ratios) < 0) < _MIN_CORRECT_FRACTION:
        return None
    threshold = max(_MIN_THRESHOLD, *(float(ratios.cumsum().max()) for ratios in log_ratios))
    return HandednessReference(features, _fit_mixture([points for _, points in parts]), threshold)


def _extract_moving_samples(table: FeatureTable, features: HandednessFeatures) -> Array:
    """Return the (2, samples, size) features, or an empty array for fewer than two samples."""
    is_present = np.all([*map(table.get_block_mask, (*features.arms, *features.jaws))], axis=0)
    ticks = np.flatnonzero(is_present)[:: max(1, round(SAMPLE_PERIOD_S / table.period_s))]
    if not len(ticks):
        return np.empty(0)
    points, is_moving = features.extract(table.blocks, ticks)
    return points[:, is_moving] if is_moving.sum() > 1 else np.empty(0)


def _fit_mixture(parts: Sequence[Array]) -> GaussianMixture:
    from sklearn import exceptions, mixture  # Slow to import.

    points = np.concatenate([part[0] for part in parts], dtype=float)
    points = points[:: -(-len(points) // _MAX_POINTS)]
    estimator = mixture.GaussianMixture(
        int(np.clip(len(points) // _MIN_POINTS_PER_COMPONENT, 1, _MAX_COMPONENTS)),
        reg_covar=_COVARIANCE_FLOOR,
        max_iter=_MAX_ITERATIONS,
        init_params="k-means++",
        random_state=0,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", exceptions.ConvergenceWarning)
        factors = estimator.fit(points).precisions_cholesky_
    return GaussianMixture(
        np.hstack(factors, dtype=np.float32),
        np.einsum("ki,kij->kj", estimator.means_, factors).ravel().astype(np.float32),
        np.log(estimator.weights_) + np.log(factors.diagonal(0, 1, 2)).sum(1),
    )
