"""Transition state clustering (Krishnan et al. 2015), as Zhao 2018 uses it. `trainer.py` fits it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from surgical_task_ros.compute.linalg import Pca
from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import find_runs
from surgical_task_ros.segmentation.dtw import compute_dtw, resample_segment
from surgical_task_ros.segmentation.signals import stack_offsets
from surgical_task_ros.segmentation.zhao.config import ZhaoInferenceConfig


@dataclass(frozen=True)
class StateSequence:
    """One recording at about `clustering_rate_hz`. Either modality may have no columns."""

    visual: Array  # (states, n)
    kinematic: Array  # (states, m)

    @property
    def signals(self) -> Array:
        return np.hstack([self.visual, self.kinematic])


@dataclass(frozen=True)
class GaussianMixture:
    """A fitted mixture as plain arrays, so that prediction does not need scikit-learn."""

    means: Array  # (components, n)
    precisions_cholesky: Array  # (components, n, n)
    offsets: Array  # (components,): the log weight minus half the covariance's log determinant.

    def predict(self, rows: Array) -> Array:
        """Return the most likely component of each row, (rows,)."""
        squared_distances = [
            (((rows - mean) @ cholesky) ** 2).sum(1)
            for mean, cholesky in zip(self.means, self.precisions_cholesky, strict=True)
        ]
        return np.asarray((self.offsets[:, None] - np.array(squared_distances) / 2).argmax(0))


@dataclass(frozen=True)
class Regimes:
    """A mixture over windows of states. Used alone, it is the paper's baseline `gmm`.

    Each regime has a full covariance, which models the dynamics between consecutive states.
    """

    mixture: GaussianMixture
    pca: Pca | None = None  # Only segmenters of format 1 reduce the windows.

    def predict(self, states: StateSequence, config: ZhaoInferenceConfig) -> Array:
        """Return the regime of each state, (states,)."""
        windows = stack_offsets(states.signals, config.window_offsets)
        return self.mixture.predict(self.pca(windows) if self.pca else windows)


def find_transitions(regimes: Array, signals: Array, config: ZhaoInferenceConfig) -> Array:
    """Return the indices at which the regime changes, after loop compaction.

    A loop is a pair of regimes that repeats immediately, with a similar trajectory under DTW.
    """
    edges = [*(start for start, _ in find_runs(regimes)), len(regimes)]
    is_transition = np.arange(len(edges) - 1) > 0
    for i in range(len(edges) - 4):
        if np.array_equal(regimes[edges[i : i + 2]], regimes[edges[i + 2 : i + 4]]):
            first = resample_segment(signals[edges[i] : edges[i + 2]], config.warp_length)
            second = resample_segment(signals[edges[i + 2] : edges[i + 4]], config.warp_length)
            cost, path_length = compute_dtw(first, second)
            if cost / path_length < config.max_loop_distance * signals.shape[1] ** 0.5:
                is_transition[i + 2 : i + 4] = False
    return np.array(edges[:-1])[is_transition]


def extract_transition_features(
    states: StateSequence, indices: Array, pcas: Sequence[Pca], config: ZhaoInferenceConfig
) -> list[Array]:
    """Return the visual, kinematic and temporal features of the states at `indices`."""
    normalized_times = config.time_weight * indices[:, None] / len(states.visual)
    return [pcas[0](states.visual[indices]), pcas[1](states.kinematic[indices]), normalized_times]


@dataclass(frozen=True)
class TransitionClusters:
    """Hierarchical clusters of transition states: by visual features, then kinematics, then time."""

    regimes: Regimes
    pcas: Sequence[Pca]  # Visual and kinematic.
    mixtures: Mapping[str, GaussianMixture]  # By node path, such as "", "/2" and "/2/0".
    leaf_clusters: Mapping[str, int]  # By leaf path. Pruned leaves are absent.

    def classify_transitions(
        self, states: StateSequence, config: ZhaoInferenceConfig
    ) -> tuple[Array, Array]:
        """Return the indices of the transitions that are not pruned, and their clusters."""
        indices = find_transitions(self.regimes.predict(states, config), states.signals, config)
        paths = np.full(len(indices), "", object)
        for features in extract_transition_features(states, indices, self.pcas, config):
            for path in set(paths) & set(self.mixtures):
                in_node = paths == path
                branches = self.mixtures[path].predict(features[in_node])
                paths[in_node] += [f"/{branch}" for branch in branches]
        clusters = np.array([self.leaf_clusters.get(path, 0) for path in paths], int)
        return indices[clusters > 0], clusters[clusters > 0]

    def predict(self, states: StateSequence, config: ZhaoInferenceConfig) -> Array:
        """Return the cluster of the preceding transition, (states,), or 0 before the first."""
        indices, clusters = self.classify_transitions(states, config)
        return np.repeat(np.r_[0, clusters], np.diff(np.r_[0, indices, len(states.visual)]))
