"""The teacher for methods that have none: shrinkage LDA of each tick and its temporal context."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.compute.linalg import Pca, fit_linear_discriminants
from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.config import to_ticks
from surgical_task_ros.features.instant import InstantFeatures
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.models.base import Teacher, TrainingSet
from surgical_task_ros.segmentation.signals import stack_offsets, subsample_rows

_COMPONENT_COUNT, _CONTEXT_S, _SHRINKAGE = 48, 0.5, 0.3


@dataclass(frozen=True)
class LinearTeacher:
    instant: InstantFeatures
    pca: Pca
    weights: Array  # (3 * components, classes)
    biases: Array  # (classes,)

    def predict(self, table: FeatureTable) -> Array:
        """Return (ticks, classes) logits."""
        features = _stack_context(self.pca(self.instant.transform_table(table)))
        return np.asarray(features @ self.weights + self.biases)


def fit_linear_teacher(data: TrainingSet, context: ExecutionContext, stage: str) -> Teacher:
    """Fit on the labeled ticks of `data`. The signature is `RecognitionMethod.fit_teacher`'s."""
    transform, examples = data.instant.transform_table, data.labeled
    pca = Pca.fit(subsample_rows([transform(e.table) for e in examples]), _COMPONENT_COUNT)
    features = np.concatenate([_stack_context(pca(transform(e.table)))[e.known] for e in examples])
    class_indices = np.concatenate([e.get_class_indices(data.classes)[e.known] for e in examples])
    one_hot = np.eye(len(data.classes), dtype=np.float32)[class_indices]
    weights, biases = fit_linear_discriminants(features, features.T @ features, one_hot, _SHRINKAGE)
    return LinearTeacher(data.instant, pca, weights, biases)


def _stack_context(components: Array) -> Array:
    """Return (ticks, 3 * components): the smoothed values before, at and after each tick."""
    offset = to_ticks(_CONTEXT_S)
    return stack_offsets(gaussian_filter1d(components, offset / 2, axis=0), (-offset, 0, offset))
