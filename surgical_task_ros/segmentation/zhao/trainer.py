"""Fitting of the regimes and the transition state clusters of `tsc.py`."""

import warnings
from collections.abc import Sequence

import numpy as np
import sklearn.mixture
from sklearn.exceptions import ConvergenceWarning

from surgical_task_ros.compute.linalg import Pca
from surgical_task_ros.core.samples import VIDEO, Array
from surgical_task_ros.features.config import LATENT_CODE
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.segmentation.signals import (
    fill_forward,
    stack_offsets,
    standardize,
    subsample_rows,
)
from surgical_task_ros.segmentation.zhao.clusterer import StateExtractor, ZhaoClusterer
from surgical_task_ros.segmentation.zhao.config import MixtureConfig, ZhaoConfig
from surgical_task_ros.segmentation.zhao.tsc import (
    GaussianMixture,
    Regimes,
    StateSequence,
    TransitionClusters,
    extract_transition_features,
    find_transitions,
)


def fit_clusterer(
    tables: Sequence[FeatureTable],
    inputs: Sequence[str],
    config: ZhaoConfig,
    *,
    is_gmm: bool,
    denoise: bool,
    seed: int,
) -> ZhaoClusterer:
    visual_pca = None
    if VIDEO in inputs:
        codes = subsample_rows([standardize(fill_forward(table, LATENT_CODE)) for table in tables])
        visual_pca = Pca.fit(codes, config.visual_components)
    extractor = StateExtractor(inputs, denoise, visual_pca)
    sequences = [extractor.transform(table, config.inference) for table in tables]
    windows = [
        stack_offsets(states.signals, config.inference.window_offsets) for states in sequences
    ]
    regimes = Regimes(
        _fit_mixture(windows, config.max_regimes, config.mixture, seed, use_dirichlet=not is_gmm)
    )
    model = regimes if is_gmm else _fit_transition_clusters(sequences, regimes, config, seed)
    return ZhaoClusterer(config.inference, extractor, model)


def _fit_transition_clusters(
    sequences: Sequence[StateSequence], regimes: Regimes, config: ZhaoConfig, seed: int
) -> TransitionClusters:
    modalities = [states.visual for states in sequences], [states.kinematic for states in sequences]
    pcas = [Pca.fit(subsample_rows(arrays), config.transition_components) for arrays in modalities]
    inference, features_by_recording = config.inference, []
    for states in sequences:
        indices = find_transitions(regimes.predict(states, inference), states.signals, inference)
        features_by_recording.append(extract_transition_features(states, indices, pcas, inference))
    features_by_level = map(np.concatenate, zip(*features_by_recording, strict=True))
    transition_counts = [len(features[0]) for features in features_by_recording]
    recording_indices = np.repeat(np.arange(len(sequences)), transition_counts)

    mixtures, paths = {}, np.full(len(recording_indices), "", object)
    for features, max_components in zip(features_by_level, config.max_branches, strict=True):
        for path in sorted(set(paths)):
            in_node = paths == path
            rows = features[in_node]
            mixtures[path] = _fit_mixture([rows], max_components, config.mixture, seed)
            paths[in_node] += [f"/{branch}" for branch in mixtures[path].predict(rows)]

    recording_fractions = {
        path: len(set(recording_indices[paths == path])) / len(sequences)
        for path in sorted(set(paths))
    }
    # If no leaf reaches `rho`, the most frequent ones are retained.
    min_fraction = min(config.rho, max(recording_fractions.values(), default=0))
    leaves = [path for path, fraction in recording_fractions.items() if fraction >= min_fraction]
    # Leaves that differ only in time are the same movement, so they get their parent's cluster.
    parents = sorted({leaf.rpartition("/")[0] for leaf in leaves})
    leaf_clusters = {leaf: 1 + parents.index(leaf.rpartition("/")[0]) for leaf in leaves}
    return TransitionClusters(regimes, pcas, mixtures, leaf_clusters)


def _fit_mixture(
    arrays: Sequence[Array],
    max_components: int,
    config: MixtureConfig,
    seed: int,
    *,
    use_dirichlet: bool = True,
) -> GaussianMixture:
    """Fit a mixture to the rows of `arrays`. A Dirichlet process may use fewer components."""
    rows = subsample_rows(arrays, config.max_rows)
    dimension = rows.shape[1]
    max_components = min(max_components, len(np.unique(rows, axis=0)) // 2)
    if max_components < 2:
        return GaussianMixture(np.zeros((1, dimension)), np.eye(dimension)[None], np.zeros(1))
    if use_dirichlet:
        prior = np.diag(rows.var(0) + 1e-6)
        estimator = sklearn.mixture.BayesianGaussianMixture(covariance_prior=prior)
    else:
        estimator = sklearn.mixture.GaussianMixture()
    estimator.set_params(
        n_components=max_components,
        reg_covar=config.shrinkage,
        max_iter=config.max_iterations,
        random_state=seed,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        components = np.unique(estimator.fit_predict(rows.astype(float)))
    cholesky = estimator.precisions_cholesky_[components]
    offsets = np.log(estimator.weights_[components]) + np.log(cholesky.diagonal(0, 1, 2)).sum(1)
    return GaussianMixture(estimator.means_[components], cholesky, offsets)
