"""The components of Quellec's method, against formulas and libraries."""

import cv2
import numpy as np
from scipy.optimize import nnls
from scipy.stats import ks_2samp

from surgical_task_ros import api
from surgical_task_ros.core.samples import NS_PER_S, Frame
from surgical_task_ros.features.config import WAVELET_MOTION
from surgical_task_ros.features.extractor import FeatureExtractor
from surgical_task_ros.features.optical_flow import AMPLITUDE_EDGES
from surgical_task_ros.models.quellec import method, trainer
from surgical_task_ros.models.quellec.config import QuellecConfig
from surgical_task_ros.models.quellec.encoder import IntervalQueue
from surgical_task_ros.models.quellec.evolution import decode_genotype, evolve_setup
from surgical_task_ros.models.quellec.weights import compute_ks_distances, fit_weights

rng = np.random.default_rng(0)


def test_interval_means_match_eq_3_and_are_clipped_at_the_start():
    vectors, queue = rng.normal(size=(100, 2)), IntervalQueue(np.array([[0, 1], [5, 10]]), 2)
    for tick, vector in enumerate(vectors):
        interval = vectors[max(0, tick - 14) : max(1, tick - 4)]
        np.testing.assert_allclose(queue.push(vector), [vector, interval.mean(0)], atol=1e-6)


def test_ks_distances_approximate_scipy_for_clips_of_unequal_length():
    clips = [rng.normal(mean, size=length) for mean, length in ((0, 60), (1, 7), (0.2, 300))]
    expected = [ks_2samp(clips[a], clips[b]).statistic for a, b in ((0, 1), (0, 2), (1, 2))]
    actual = compute_ks_distances(np.concatenate(clips)[:, None], np.array([60, 7, 300]), 128)
    np.testing.assert_allclose(actual[:, 0], expected, atol=0.03)


def test_final_projection_is_independent_of_the_search_sample(operations, monkeypatch):
    monkeypatch.setattr(trainer, "evolve_setup", lambda *_: ((0, 5), (5, 10)))
    matrices = []
    for clip_count in (8, 320):
        monkeypatch.setattr(
            method, "METHOD", method.QuellecMethod(QuellecConfig(search_clip_count=clip_count))
        )
        model = api.train(operations, method="quellec", inputs="kinematics")
        matrices.append(model.encoder.projections["pull_thread"].matrix)
    np.testing.assert_array_equal(*matrices)


def test_motion_at_1_hz_is_computed_from_consecutive_frames(low_rate_model):
    """At 0.375 image widths per second, frames a second apart are beyond the tracker's range."""
    texture = cv2.GaussianBlur(rng.integers(256, size=(240, 320, 3), dtype=np.uint8), (0, 0), 2)
    frames = [Frame.of(n * NS_PER_S // 30, np.roll(texture, 4 * n, axis=1)) for n in range(61)]
    features = api.load_model(low_rate_model).features
    *_, last = map(FeatureExtractor(features), features.create_synchronizer(0).synchronize(frames))
    amplitudes, _, _, directions = last[WAVELET_MOTION][-32:].reshape(4, 8) ** 2
    assert amplitudes[np.searchsorted(AMPLITUDE_EDGES, 0.375)] > 0.9
    assert directions[0] > 0.9 * directions.sum()


def test_weights_match_non_negative_least_squares():
    has_task, (first, second) = rng.random((20, 1)) < 0.4, np.triu_indices(20, 1)
    semantic = (has_task[first] != has_task[second]).astype(float)
    distances = (rng.random((len(first), 4)) + semantic * [1, 0.3, 0, -0.5]).astype(np.float32)
    expected = nnls(distances, semantic[:, 0])[0]
    np.testing.assert_allclose(
        fit_weights(distances, has_task)[0], expected / expected.max(), atol=1e-3
    )


def test_grammar_branches_on_even_codons_and_shifts_lags_to_zero():
    assert decode_genotype(np.array([0, 1, 3, 2, 1, 5, 6]), QuellecConfig()) == (
        (0, 5),
        (20 - 5, 100),
    )


def test_evolution_finds_the_setup_of_maximum_fitness():
    best = evolve_setup(
        lambda setup: (
            ((0, 20) in setup) + 0.1 * any(start for start, _ in setup) - 0.01 * len(setup)
        ),
        QuellecConfig(),
        0,
    )
    assert (0, 20) in best
    assert len(best) == 2
