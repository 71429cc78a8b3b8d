"""Self-training: pseudo-labels for recordings without manual labels.

A teacher fitted on one or two recordings classifies a new surgeon's movements unreliably, but
unsupervised clusters show which movements belong together. Each tick's logits therefore get a
prior from the teacher's predictions over its whole cluster.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter1d
from threadpoolctl import threadpool_limits

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.compute.linalg import softmax
from surgical_task_ros.core.samples import Array, filter_arms
from surgical_task_ros.features.config import PHASE_RATE_HZ, to_fractional_ticks
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.models.base import Teacher, TrainingSet
from surgical_task_ros.models.examples import Example
from surgical_task_ros.segmentation.auto.config import AutoConfig
from surgical_task_ros.segmentation.signals import MIN_TICKS


@dataclass(frozen=True)
class SelfTrainingConfig:
    # For each round, the most confident fraction of each class's ticks that is pseudo-labeled.
    keep_fractions: tuple[float, ...] = (0.6, 0.85)
    smoothing_s: float = 0.3  # Standard deviation of the temporal filter on the logits.
    cluster_weight: float = 3.0  # Weight of the cluster prior relative to the logits…
    few_labels_s: float = 150.0  # …which decays once there are more manual labels than this.
    prior_floor: float = 0.1  # Added to a class's likelihood ratio in a cluster.


_CONFIG = SelfTrainingConfig()


def add_pseudo_labels(
    data: TrainingSet,
    examples: Sequence[Example],
    fit_teacher: Callable[[TrainingSet, ExecutionContext, str], Teacher],
    context: ExecutionContext,
) -> TrainingSet:
    """Return `data` with pseudo-labels for those of `examples` that have no manual labels.

    If any example has manual labels, predicted labels serve only as clusters, except that they
    are kept for a class that no manual label has. Otherwise they are trained on as they are.
    """
    manual_examples = [example for example in data.labeled if example.is_manual]
    data = replace(data, labeled=manual_examples or data.labeled)
    labeled_names = {example.table.name for example in data.labeled}
    unlabeled = [e for e in examples if not e.is_manual and e.table.name not in labeled_names]
    if not unlabeled:
        return data
    classes = data.classes
    tick_classes = np.concatenate([e.get_class_indices(classes)[e.known] for e in data.labeled])
    unseen_classes = np.setdiff1d(np.arange(len(classes)), tick_classes)
    clusters_by_name = _cluster_unlabeled([example.table for example in examples], data, context)
    all_clusters = [_get_clusters(example, clusters_by_name, classes) for example in unlabeled]
    scarcity = min(1, to_fractional_ticks(_CONFIG.few_labels_s) / len(tick_classes))
    prior_weight = _CONFIG.cluster_weight * scarcity**0.5
    for round_number, keep_fraction in enumerate(_CONFIG.keep_fractions, 1):
        teacher = fit_teacher(data, context, f"self-training, round {round_number}")
        all_logits = [_smooth(teacher.predict(example.table)) for example in unlabeled]
        priors = _compute_cluster_priors(np.concatenate(all_logits), np.concatenate(all_clusters))
        pseudo_labeled = []
        for example, logits, clusters in zip(unlabeled, all_logits, all_clusters, strict=True):
            posteriors = softmax(logits + prior_weight * _smooth(priors[clusters]))
            is_unseen = np.isin(clusters, unseen_classes)
            posteriors[is_unseen] = np.eye(len(classes))[clusters[is_unseen]]
            pseudo_labeled.append(_label_confident(example, posteriors, classes, keep_fraction))
        data = replace(data, pseudo_labeled=pseudo_labeled)
    return data


def _cluster_unlabeled(
    tables: Sequence[FeatureTable], data: TrainingSet, context: ExecutionContext
) -> dict[str, Array]:
    """Return the (ticks,) cluster indices of each unlabeled table, by name.

    Only kinematics at the time scale of gestures are clustered.
    """
    kinematics = data.instant.kinematics
    kinematic_tables = [
        table.select_inputs(kinematics)
        for table in tables
        if set(kinematics) <= table.inputs and len(table) >= MIN_TICKS
    ]
    unlabeled = [table for table in kinematic_tables if table.labels is None]
    if not (unlabeled and filter_arms(kinematics) and data.features.rate_hz > PHASE_RATE_HZ):
        return {}
    # Numba is slow to import.
    from surgical_task_ros.segmentation.auto.trainer import fit_clusterer

    with threadpool_limits(1):
        progress = partial(context.progress, "clustering")
        clusterer = fit_clusterer(
            kinematic_tables, kinematics, AutoConfig(), context.seed, progress
        )
        return {table.name: clusterer.predict(table)[0] for table in unlabeled}


def _get_clusters(example: Example, clusters_by_name: Mapping[str, Array], classes: Array) -> Array:
    """Return (ticks,) indices: the predicted class, or `len(classes)` plus the cluster, or -1."""
    if not example.known.any() and example.table.name in clusters_by_name:
        return len(classes) + clusters_by_name[example.table.name]
    return example.get_class_indices(classes)


def _smooth(values: Array) -> Array:
    return np.asarray(gaussian_filter1d(values, to_fractional_ticks(_CONFIG.smoothing_s), axis=0))


def _compute_cluster_priors(logits: Array, clusters: Array) -> Array:
    """Return (clusters + 1, classes) log likelihood ratios. The last row, for index -1, is zero."""
    counts = np.ones((clusters.max() + 2, logits.shape[1]))
    np.add.at(counts, clusters, softmax(logits))
    conditional = counts / counts.sum(1, keepdims=True)
    marginal = counts.sum(0) / counts.sum()
    priors = np.log(conditional / marginal + _CONFIG.prior_floor)
    priors[-1] = 0
    return np.asarray(priors)


def _label_confident(
    example: Example, posteriors: Array, classes: Array, keep_fraction: float
) -> Example:
    """Return `example` labeled on the most confident `keep_fraction` of each class's ticks."""
    predictions, confidences = posteriors.argmax(1), posteriors.max(1)
    is_labeled = example.known.copy() if example.known.any() else example.table.has_input
    for class_index in np.unique(predictions):
        mask = predictions == class_index
        is_labeled[mask] &= confidences[mask] >= np.quantile(confidences[mask], 1 - keep_fraction)
    return replace(example, active=classes[predictions], known=is_labeled)
