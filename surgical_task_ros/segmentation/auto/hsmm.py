"""A hidden semi-Markov model shared by all recordings, fitted by Viterbi training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from surgical_task_ros.compute.linalg import fit_linear_discriminants
from surgical_task_ros.compute.runtime import jit_compile
from surgical_task_ros.core.samples import Array
from surgical_task_ros.segmentation.auto.config import AutoConfig

_SELF_TRANSITION_COUNT = 1e-3  # Allows a state to exceed the maximum duration.


@dataclass(frozen=True)
class Hsmm:
    """Gaussian emissions with a shared covariance, hence linear scores, and log-normal durations."""

    weights: Array  # (signals, states)
    biases: Array  # (states,)
    log_transitions: Array  # (states, states)
    log_durations: Array  # (lengths, states)
    emission_weight: float  # Below 1, because adjacent steps are far from independent.
    outlier_log_odds: float
    change_weight: float = 0.0

    def decode(self, signals: Array, scatter_costs: Array) -> Array:
        """Return the most likely states, (steps,). `scatter_costs` is (steps, lengths)."""
        scores = signals @ self.weights + self.biases
        log_odds = scores.max(1, keepdims=True) - scores
        penalties = self.outlier_log_odds * np.log1p(log_odds / self.outlier_log_odds)
        log_emissions = -self.emission_weight * penalties
        costs = self.emission_weight * self.change_weight * scatter_costs
        return np.asarray(
            run_viterbi(log_emissions, self.log_transitions, self.log_durations, costs)
        )


@dataclass(frozen=True)
class StateRuns:
    """The runs of equal states in concatenated recordings. Each array is (runs,)."""

    starts: Array
    lengths: Array
    has_predecessor: Array  # False for the first run of a recording.

    @classmethod
    def from_states(cls, states: Array, paths: Sequence[Array]) -> "StateRuns":
        """Find the runs of `states`, (steps,). `paths` provides only the recordings' lengths."""
        is_first_step = np.zeros(len(states), bool)
        is_first_step[np.cumsum([0, *map(len, paths[:-1])])] = True
        starts = np.flatnonzero(is_first_step | (states != np.roll(states, 1)))
        return cls(starts, np.diff(np.r_[starts, len(states)]), ~is_first_step[starts])

    @property
    def change_points(self) -> Array:
        return np.asarray(self.starts[self.has_predecessor])


def compute_log_durations(log_means: Array, log_std: float, max_length: int) -> Array:
    """Return log-normal log densities up to a constant, (max_length, states)."""
    log_lengths = np.log(np.arange(1, max_length + 1))[:, None]
    return np.asarray(-0.5 * ((log_lengths - log_means) / log_std) ** 2 - log_lengths)


def fit_hsmm(
    signals: Sequence[Array],
    scatter_costs: Sequence[Array],
    paths: Sequence[Array],
    emission_weight: float,
    config: AutoConfig,
) -> tuple[Hsmm, list[Array]]:
    """Run Viterbi training from each recording's initial path. Return the model and the final paths."""
    all_signals = np.concatenate(signals)
    gram_matrix = all_signals.T @ all_signals
    for _ in range(config.iteration_count):
        hsmm = _estimate_parameters(all_signals, gram_matrix, paths, emission_weight, config)
        paths = list(map(hsmm.decode, signals, scatter_costs))
    return hsmm, list(paths)


def _estimate_parameters(
    signals: Array,
    gram_matrix: Array,
    paths: Sequence[Array],
    emission_weight: float,
    config: AutoConfig,
) -> Hsmm:
    """Return the model for fixed `paths`. States that do not occur in them are dropped."""
    unique_states, states = np.unique(np.concatenate(paths), return_inverse=True)
    state_count, inference = len(unique_states), config.inference
    one_hot = np.eye(state_count, dtype=np.float32)[states]
    weights, biases = fit_linear_discriminants(signals, gram_matrix, one_hot, config.shrinkage)

    runs = StateRuns.from_states(states, paths)
    counts = np.full((state_count, state_count), config.pseudo_count)
    np.add.at(counts, (states[runs.change_points - 1], states[runs.change_points]), 1)
    np.fill_diagonal(counts, _SELF_TRANSITION_COUNT)
    log_transitions = config.order_weight * np.log(counts / counts.sum(1, keepdims=True))

    run_states = states[runs.starts]
    log_means = np.bincount(run_states, np.log(runs.lengths)) / np.bincount(run_states)
    log_means += config.duration_prior_weight * (np.log(inference.steps_per_time_scale) - log_means)
    max_length = inference.to_steps(inference.relative_max_duration)
    log_durations = compute_log_durations(log_means, config.log_duration_std, max_length)
    return Hsmm(
        weights.astype(np.float32),
        biases.astype(np.float32),
        log_transitions.astype(np.float32),
        log_durations.astype(np.float32),
        emission_weight,
        config.outlier_log_odds,
        config.change_weight,
    )


@jit_compile
def run_viterbi(emissions: Array, transitions: Array, durations: Array, costs: Array) -> Array:
    """Return the most likely path, (steps,).

    `emissions` (steps, states), `transitions` (states, states) and `durations` (lengths, states)
    are log probabilities. `costs` (steps, lengths) is subtracted for a run that ends at that step.
    """
    step_count, state_count = emissions.shape
    cumulative = np.zeros(state_count, emissions.dtype)  # Each state's emissions up to the step.
    # The best score on entering a state at a step, minus `cumulative` there, and on leaving it.
    entry_scores = np.zeros((step_count + 1, state_count), emissions.dtype)
    exit_scores = np.zeros((step_count + 1, state_count), emissions.dtype)
    best = np.empty(state_count, emissions.dtype)
    for step in range(1, step_count + 1):
        best[:] = -1e30
        for lag in range(min(len(durations), step)):
            cost = costs[step - 1, lag]
            for state in range(state_count):
                score = entry_scores[step - 1 - lag, state] + durations[lag, state] - cost
                best[state] = max(best[state], score)
        for state in range(state_count):
            cumulative[state] += emissions[step - 1, state]
            exit_scores[step, state] = best[state] + cumulative[state]
        best[:] = -1e30
        for source in range(state_count):
            for state in range(state_count):
                best[state] = max(
                    best[state], exit_scores[step, source] + transitions[source, state]
                )
        for state in range(state_count):
            entry_scores[step, state] = best[state] - cumulative[state]
    # Backtracking recomputes the maxima. Without backpointers, the loops above can use SIMD.
    path = np.empty(step_count, np.int64)
    step, state = step_count, int(exit_scores[step_count].argmax())
    while step > 0:
        start, best_score = step - 1, -1e30
        for lag in range(min(len(durations), step)):
            score = (
                entry_scores[step - 1 - lag, state] + durations[lag, state] - costs[step - 1, lag]
            )
            if score > best_score:
                start, best_score = step - 1 - lag, score
        path[start:step] = state
        step, state = start, int((exit_scores[start] + transitions[:, state]).argmax())
    return path
