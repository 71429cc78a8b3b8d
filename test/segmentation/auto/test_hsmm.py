from itertools import product

import numpy as np
import pytest

from surgical_task_ros.core.spans import find_runs
from surgical_task_ros.segmentation.auto.config import AutoConfig
from surgical_task_ros.segmentation.auto.hsmm import fit_hsmm, run_viterbi


@pytest.mark.parametrize("seed", range(5))
def test_viterbi_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    emissions, durations = rng.normal(size=(7, 3)), rng.normal(size=(7, 3))
    costs = rng.random((7, 7))
    transitions = rng.normal(size=(3, 3)) - 1e9 * np.eye(3)

    def compute_log_probability(path):
        runs = find_runs(np.array(path))
        states = [path[start] for start, _ in runs]
        return (
            emissions[range(7), path].sum()
            + sum(durations[stop - start - 1, path[start]] for start, stop in runs)
            - sum(costs[stop - 1, stop - start - 1] for start, stop in runs)
            + transitions[states[:-1], states[1:]].sum()
        )

    expected = max(product(range(3), repeat=7), key=compute_log_probability)
    assert tuple(run_viterbi(emissions, transitions, durations, costs)) == expected


def test_viterbi_training_recovers_the_true_path_from_a_noisy_initialization():
    rng, lengths = np.random.default_rng(0), np.array([8, 14, 24])
    expected = np.repeat(np.tile([0, 1, 2], 12), np.tile(lengths, 12) + rng.integers(-2, 3, 36))
    signals = (1.4 * np.eye(3)[expected] + rng.normal(size=(len(expected), 3))).astype(np.float32)
    initial_path, costs = signals.argmax(1), np.zeros((len(expected), 70))
    hsmm, (path,) = fit_hsmm([signals], [costs], [initial_path], 0.8, AutoConfig())
    assert np.mean(initial_path == expected) < 0.8
    assert np.mean(path == expected) > 0.93
    assert hsmm.log_transitions.argmax(1).tolist() == [1, 2, 0]
    assert hsmm.log_durations.argmax(0).argsort().tolist() == [0, 1, 2]
