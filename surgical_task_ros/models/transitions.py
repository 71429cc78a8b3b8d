"""The stored parameters of `inference/decoder.py`, which all methods share.

The decoder runs a CUSUM test (Page 1954) for each possible change: a task is replaced by another,
ends, or is overlapped by another. It accumulates the change's log-odds, clamped at zero, and makes
the change once the sum exceeds its cost. Changes that were rare in training cost more, but none is
impossible.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from surgical_task_ros.core.samples import Array


@dataclass(frozen=True)
class DecoderConfig:
    """The same for every method, and stored with each model. Costs are in log-odds."""

    probability_floor: float = 0.02  # So that zero votes out of k do not make a task impossible.
    pseudo_count: float = 0.3  # Added to each transition count.
    overlap_cost: float = 1.0  # Added when a task starts during another.
    unseen_overlap_cost: float = 40.0  # Also added if the two never overlapped in training.
    min_idle_weight: float = 0.01  # The weight of "no task" if training had no idle time.
    idle_weight_slope: float = 20.0  # That weight's growth, up to 1, with the idle fraction.
    onset_threshold: float = 0.05  # An onset is abrupt if the previous probability was below this.
    max_onset_fraction: float = 0.9  # The fraction of a cost that an abrupt onset's tick can cover.
    refractory_cost: float = 2.0  # Added immediately after a change.
    refractory_s: float = 1.0  # The time constant with which `refractory_cost` decays.
    hindsight_margin: float = 4.0  # Added in hindsight, where latency does not matter.
    successor_weight: float = 0.1  # In `next_task`, of the prior relative to the archives.


@dataclass(frozen=True)
class DecoderCosts:
    """Specific to a method. Noisier or earlier probabilities require higher costs."""

    margin: float  # The cost of any change.
    transition_weight: float  # The cost per unit of a change's surprisal.


@dataclass(frozen=True)
class TransitionPrior:
    """The task order in training. The last row and column of `counts` are "no task"."""

    counts: Array  # (tasks + 1, tasks + 1): how often the column directly followed the row.
    can_overlap: Array  # (tasks, tasks)
    idle_fraction: float  # The fraction of the labeled time that has no task.
    weight: float  # The cost per unit of a change's surprisal.
    # `idle_fraction` including the taught recordings. The decoder uses the larger of the two.
    taught_idle_fraction: float = 0.0

    def select_tasks(self, tasks: Sequence[int]) -> "TransitionPrior":
        """Return the prior over the indices `tasks`. The time of the other tasks becomes idle."""
        rows = [*tasks, -1]
        return TransitionPrior(
            self.counts[np.ix_(rows, rows)],
            self.can_overlap[np.ix_(tasks, tasks)],
            self.idle_fraction if len(tasks) == len(self.can_overlap) else 1.0,
            self.weight,
            self.taught_idle_fraction,
        )
