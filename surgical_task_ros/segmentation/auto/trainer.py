"""Fitting of `auto`: oversegment with more HSMM states than gestures, then merge the states."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import VIDEO, Array, filter_arms
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.segmentation.auto.clusterer import AutoClusterer, StateDecoder
from surgical_task_ros.segmentation.auto.config import AutoConfig
from surgical_task_ros.segmentation.auto.hierarchy import Hierarchy, merge_states
from surgical_task_ros.segmentation.auto.hsmm import Hsmm, fit_hsmm
from surgical_task_ros.segmentation.auto.signals import Cue
from surgical_task_ros.segmentation.auto.steps import StepExtractor, StepSequence
from surgical_task_ros.segmentation.auto.time_scale import estimate_time_scale_s
from surgical_task_ros.segmentation.signals import subsample_rows

_CONSENSUS_INIT_COUNT = 4


def fit_clusterer(
    tables: Sequence[FeatureTable],
    inputs: Sequence[str],
    config: AutoConfig,
    seed: int,
    progress: Callable[[float], None],
    time_scale_s: float | None = None,
) -> AutoClusterer:
    """Return a clusterer at the level closest to `time_scale_s`, which is estimated by default."""
    kinematics = [name for name in inputs if name != VIDEO] if filter_arms(inputs) else []
    tables = [table for table in tables if set(kinematics or [VIDEO]) <= table.inputs]
    if not tables:
        raise InputError(
            f"no recording has all of {', '.join(kinematics)}; select a subset with --arms"
        )
    time_scale_s = time_scale_s or estimate_time_scale_s(tables, kinematics, config)
    relative_duration = sum(len(table) * table.period_s for table in tables) / time_scale_s
    tables = tables[:: math.ceil(relative_duration / config.relative_max_data)]
    extractor, sequences = StepExtractor.fit(tables, kinematics, time_scale_s, config)
    initial_state_count = int(np.clip(relative_duration, 2, config.max_states))
    initial_paths = _find_consensus_paths(sequences, initial_state_count, config, seed, progress)
    hsmm, paths = _fit_context_hsmm(sequences, initial_paths, config)

    cues = {cue: np.concatenate([steps.extract_cues(cue) for steps in sequences]) for cue in Cue}
    levels = merge_states(paths, cues, len(hsmm.biases), config)
    point_count = sum(len(steps.time_grid.tick_indices) for steps in sequences)
    step_s = tables[0].period_s * point_count / sum(map(len, paths))
    hierarchy = Hierarchy.from_levels(levels, paths, step_s).select_closest_level(time_scale_s)

    decoders = [StateDecoder(extractor, hsmm, np.arange(len(hsmm.biases)))]
    video_indices = [index for index, table in enumerate(tables) if VIDEO in table.inputs]
    if kinematics and video_indices:
        video_tables = [tables[index] for index in video_indices]
        video_paths = [paths[index] for index in video_indices]
        decoders.append(_fit_video_decoder(video_tables, video_paths, time_scale_s, config))
    return AutoClusterer(decoders, hierarchy)


def _find_consensus_paths(
    sequences: Sequence[StepSequence],
    state_count: int,
    config: AutoConfig,
    seed: int,
    progress: Callable[[float], None],
) -> list[Array]:
    """Return each recording's states, (steps,), by consensus clustering over random restarts."""
    signals = [steps.signals for steps in sequences]
    costs = [steps.scatter_costs for steps in sequences]
    sigma = config.relative_init_smoothing * config.inference.steps_per_time_scale
    smoothed = [gaussian_filter1d(array, sigma, axis=0) for array in signals]
    one_hot, encodings_by_restart = np.eye(state_count, dtype=np.float32), []
    for restart in range(config.restarts):
        restart_seed = (config.restarts * seed + restart) % 2**32
        initial_paths = _run_k_means(smoothed, state_count, config, restart_seed, 1)
        _, paths = fit_hsmm(signals, costs, initial_paths, config.restart_evidence, config)
        encodings_by_restart.append([one_hot[path] for path in paths])
        progress((restart + 1) / config.restarts)
    memberships = [np.hstack(encodings) for encodings in zip(*encodings_by_restart, strict=True)]
    return _run_k_means(memberships, state_count, config, seed, _CONSENSUS_INIT_COUNT)


def _run_k_means(
    arrays: Sequence[Array], cluster_count: int, config: AutoConfig, seed: int, init_count: int
) -> list[Array]:
    """Return the cluster of each row of each array."""
    rows = subsample_rows(arrays, config.max_k_means_rows)
    k_means = KMeans(min(cluster_count, len(rows)), n_init=init_count, random_state=seed)
    with warnings.catch_warnings():
        # Too few distinct rows only result in fewer states.
        warnings.simplefilter("ignore", ConvergenceWarning)
        centers = k_means.fit(rows).cluster_centers_
    return [((centers**2).sum(1) - 2 * array @ centers.T).argmin(1) for array in arrays]


def _fit_context_hsmm(
    sequences: Sequence[StepSequence], initial_paths: Sequence[Array], config: AutoConfig
) -> tuple[Hsmm, list[Array]]:
    signals = [steps.context_signals for steps in sequences]
    costs = [steps.scatter_costs for steps in sequences]
    return fit_hsmm(signals, costs, initial_paths, config.final_evidence, config)


def _fit_video_decoder(
    tables: Sequence[FeatureTable], paths: Sequence[Array], time_scale_s: float, config: AutoConfig
) -> StateDecoder:
    """Return a decoder that predicts from video the states, `paths`, found in the kinematics."""
    extractor, sequences = StepExtractor.fit(tables, [], time_scale_s, config)
    hsmm, _ = _fit_context_hsmm(sequences, paths, replace(config, iteration_count=1))
    return StateDecoder(extractor, hsmm, np.unique(np.concatenate(paths)))
