"""Inference with `auto`: from a feature table to steps, HSMM states and clusters."""

from dataclasses import dataclass, replace

import numpy as np

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import VIDEO, Array
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.segmentation.auto.hierarchy import Hierarchy
from surgical_task_ros.segmentation.auto.hsmm import Hsmm
from surgical_task_ros.segmentation.auto.steps import StepExtractor
from surgical_task_ros.segmentation.base import SegmentationConfig
from surgical_task_ros.segmentation.segmenter import Segmenter


@dataclass(frozen=True)
class StateDecoder:
    """The step extractor and the HSMM of one modality, kinematics or video."""

    extractor: StepExtractor
    hsmm: Hsmm
    state_indices: Array  # (HSMM states,): the index of each among the hierarchy's states.

    def accepts(self, table: FeatureTable) -> bool:
        return set(self.extractor.kinematics or [VIDEO]) <= table.inputs


@dataclass(frozen=True)
class AutoClusterer:
    """The `Clusterer` of `auto`. It prefers kinematics: adding video gave no measurable gain."""

    decoders: list[StateDecoder]  # A second one is for recordings without the kinematics.
    hierarchy: Hierarchy

    requires_all_inputs = False

    def predict(self, table: FeatureTable) -> tuple[Array, Array]:
        decoder = next(decoder for decoder in self.decoders if decoder.accepts(table))
        steps = decoder.extractor.transform(table)
        path = decoder.hsmm.decode(steps.context_signals, steps.scatter_costs)
        states = steps.expand_to_ticks(decoder.state_indices[path])
        signals = np.asarray(steps.grid_signals[steps.time_grid.grid_indices])
        return self.hierarchy.clusters[states], signals

    def accepts(self, table: FeatureTable) -> bool:
        return any(decoder.accepts(table) for decoder in self.decoders)

    def find_transition_states(self, table: FeatureTable) -> None:
        return None


def select_level(segmenter: Segmenter, options: SegmentationConfig) -> Segmenter:
    """Return `segmenter` at the hierarchy level that `options.span_s` or `.clusters` selects."""
    if segmenter.method != "auto":
        raise InputError(f"{options.model}: only the method auto has hierarchy levels")
    if not isinstance(clusterer := segmenter.clusterer, AutoClusterer):
        raise InputError(f"{options.model}: format 1 has no hierarchy levels; run segment again")
    hierarchy = clusterer.hierarchy.select_level(options.span_s, options.clusters)
    return replace(
        segmenter,
        clusterer=replace(clusterer, hierarchy=hierarchy),
        cluster_order=list(range(hierarchy.clusters.max() + 1)),
        max_gap_s=hierarchy.mean_duration_s,
    )
