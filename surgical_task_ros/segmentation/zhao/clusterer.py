"""Inference with Zhao's methods: from a feature table to states, and from states to clusters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from surgical_task_ros.compute.linalg import Pca
from surgical_task_ros.core.samples import VIDEO, Array, is_scalar
from surgical_task_ros.features.config import LATENT_CODE
from surgical_task_ros.features.kinematics import DETRENDED_POSITION, DWELL_OFFSET
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.segmentation.signals import fill_forward, standardize
from surgical_task_ros.segmentation.zhao.config import ZhaoInferenceConfig
from surgical_task_ros.segmentation.zhao.denoising import denoise_signals
from surgical_task_ros.segmentation.zhao.tsc import Regimes, StateSequence, TransitionClusters

# Every quantity gets the same total variance, whether it has three dimensions, nine or one.
_ARM_WEIGHTS = [1.0] * 3 + [3**-0.5] * 9 + [1.0] * 6
_SCALAR_WEIGHTS = [3**0.5]


def _compute_stride(table: FeatureTable, config: ZhaoInferenceConfig) -> int:
    """Return the number of ticks per state."""
    return max(1, round(1 / table.period_s / config.clustering_rate_hz))


@dataclass(frozen=True)
class StateExtractor:
    """Denoises, standardizes and subsamples a feature table."""

    inputs: Sequence[str]
    denoise: bool
    visual_pca: Pca | None

    def transform(self, table: FeatureTable, config: ZhaoInferenceConfig) -> StateSequence:
        visual = kinematic = np.empty((len(table), 0), np.float32)
        weights: list[float] = []
        for name in self.inputs:
            if name == VIDEO:
                assert self.visual_pca
                visual = self.visual_pca(standardize(fill_forward(table, LATENT_CODE)))
            else:
                # The paper's 19 dimensions per arm: position, rotation, both velocities and jaw.
                block = fill_forward(table, name)
                block = (
                    block[:, :1]
                    if is_scalar(name)
                    else np.delete(block, [DETRENDED_POSITION, DWELL_OFFSET], 1)
                )
                kinematic = np.hstack([kinematic, block.reshape(len(table), -1)])
                weights += _SCALAR_WEIGHTS if is_scalar(name) else _ARM_WEIGHTS

        def preprocess_signals(signals: Array) -> Array:
            if self.denoise and signals.size:
                signals = denoise_signals(signals, config.wavelet, config.denoised_levels)
            return standardize(signals)[:: _compute_stride(table, config)]

        visual, kinematic = preprocess_signals(visual), preprocess_signals(kinematic)
        return StateSequence(visual, kinematic * np.array(weights, np.float32))


@dataclass(frozen=True)
class ZhaoClusterer:
    """The `Clusterer` of `tsc-scae`, `tsc` and `gmm`."""

    config: ZhaoInferenceConfig
    extractor: StateExtractor
    model: TransitionClusters | Regimes

    requires_all_inputs = True

    def predict(self, table: FeatureTable) -> tuple[Array, Array]:
        states = self.extractor.transform(table, self.config)
        state_indices = np.arange(len(table)) // _compute_stride(table, self.config)
        return self.model.predict(states, self.config)[state_indices], states.signals[state_indices]

    def accepts(self, table: FeatureTable) -> bool:
        return set(self.extractor.inputs) <= table.inputs

    def find_transition_states(self, table: FeatureTable) -> Array | None:
        """Return the tick indices of the transitions that are not pruned, or None for `gmm`."""
        if isinstance(self.model, Regimes):
            return None
        states = self.extractor.transform(table, self.config)
        state_indices, _ = self.model.classify_transitions(states, self.config)
        return state_indices * _compute_stride(table, self.config)
