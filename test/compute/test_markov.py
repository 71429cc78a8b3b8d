from itertools import product

import numpy as np
import pytest

from surgical_task_ros.compute.markov import MarkovChain

rng = np.random.default_rng(0)
CHAIN = MarkovChain(rng.dirichlet(np.ones(3), 3), rng.dirichlet(np.ones(3)))
LIKELIHOODS = rng.random((5, 3))


def compute_exact_posteriors(likelihoods):
    """Return the (steps, states) posteriors by enumerating all state sequences."""
    joint, steps = np.zeros_like(likelihoods), range(len(likelihoods))
    for path in product(range(3), repeat=len(steps)):
        prior = CHAIN.initial[path[0]] * CHAIN.transitions[path[:-1], path[1:]].prod()
        joint[steps, path] += prior * likelihoods[steps, path].prod()
    return joint / joint.sum(1, keepdims=True)


@pytest.mark.parametrize("use_jit", [False, True])
def test_smoothing_equals_the_sum_over_all_paths(use_jit):
    actual = CHAIN.smooth(LIKELIHOODS, use_jit=use_jit)
    np.testing.assert_allclose(actual, compute_exact_posteriors(LIKELIHOODS))


def test_filter_equals_the_sum_over_past_paths_across_batches():
    forward_filter = CHAIN.create_filter()
    actual = np.concatenate([forward_filter.update(batch) for batch in np.split(LIKELIHOODS, [2])])
    expected = [compute_exact_posteriors(LIKELIHOODS[:stop])[-1] for stop in range(2, 6)]
    np.testing.assert_allclose(actual[1:], expected)


def test_filter_resumes_from_a_posterior():
    resumed = CHAIN.create_filter(compute_exact_posteriors(LIKELIHOODS[:2])[-1])
    np.testing.assert_allclose(
        resumed.update(LIKELIHOODS[2:])[-1], compute_exact_posteriors(LIKELIHOODS)[-1]
    )
