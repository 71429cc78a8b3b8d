"""Inference in a hidden Markov model (Rabiner 1989, section III.A)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from surgical_task_ros.core.samples import Array


@dataclass(frozen=True)
class MarkovChain:
    transitions: Array  # (states, states): the probability of the column's state after the row's.
    initial: Array  # (states,): the prior of the first step.

    def create_filter(self, previous_posterior: Array | None = None) -> "ForwardFilter":
        """Return a filter at the first step, or at the step after `previous_posterior` (states,)."""
        prior = (
            self.initial if previous_posterior is None else previous_posterior @ self.transitions
        )
        return ForwardFilter(self.transitions, prior)

    def smooth(self, likelihoods: Array, *, use_jit: bool = False) -> Array:
        """Return the (steps, states) posteriors, given the likelihoods of all steps.

        `use_jit` is faster for many long sequences, but has to import Numba.
        """
        function = _compile_forward_backward() if use_jit else run_forward_backward
        return function(likelihoods, self.transitions, self.initial)


class ForwardFilter:
    """The forward algorithm, which keeps its state between batches."""

    def __init__(self, transitions: Array, prior: Array) -> None:
        self._transitions, self._prior = transitions, prior

    def update(self, likelihoods: Array) -> Array:
        """Return the (steps, states) causal posteriors of the next steps' likelihoods."""
        posteriors = np.empty_like(likelihoods)
        for step, likelihood in enumerate(likelihoods):
            posteriors[step] = likelihood * self._prior / (likelihood @ self._prior)
            self._prior = posteriors[step] @ self._transitions
        return posteriors


@cache
def _compile_forward_backward() -> Callable[[Array, Array, Array], Array]:
    from surgical_task_ros.compute.runtime import jit_compile

    return jit_compile(run_forward_backward)


def run_forward_backward(likelihoods: Array, transitions: Array, initial: Array) -> Array:
    """Implement `MarkovChain.smooth` in the subset of NumPy that Numba compiles."""
    posteriors, prior = np.empty_like(likelihoods), initial
    for step in range(len(likelihoods)):
        joint = likelihoods[step] * prior
        posteriors[step] = joint / joint.sum()
        prior = posteriors[step] @ transitions
    backward_message = np.ones(len(transitions))
    for step in range(len(likelihoods) - 1, -1, -1):
        joint = posteriors[step] * backward_message
        posteriors[step] = joint / joint.sum()
        backward_message = transitions @ (likelihoods[step] * backward_message)
        backward_message /= backward_message.sum()
    return posteriors
