"""Online decoding of task probabilities into boundaries, for every method.

A CUSUM test (Page 1954) runs for each possible transition: an open task is replaced, ends, or is
joined by another. Its statistic accumulates the transition's log-odds, clipped at zero, and the
transition is applied once that exceeds its cost. Transitions that were rare in training cost more,
but none is excluded.
"""

import math
from collections.abc import Sequence
from itertools import cycle
from operator import sub

import numpy as np

from surgical_task_ros.core.results import Boundary, BoundaryKind, EndReason
from surgical_task_ros.core.samples import NS_PER_S, Array
from surgical_task_ros.features.config import to_fractional_ticks
from surgical_task_ros.models.transitions import DecoderConfig, TransitionPrior

_REFRACTORY_TIME_CONSTANTS = 10  # After this many, the refractory cost is negligible.


class Decoder:
    """Turns one stream's probabilities into starts and ends of tasks.

    Evidence for a task accumulates above its start threshold, and against it below its end
    threshold. The possible transitions form a matrix with a row for each open task, or one row for
    "no task". Its columns are the successors, with "no task" last. While any task is open, an
    additional last row holds the tasks that may join. It is stored as a flat list, because NumPy's
    overhead would dominate at this size.
    """

    _evidence: list[float]
    _previous_scores: list[float]

    def __init__(
        self,
        tasks: Sequence[str],
        prior: TransitionPrior,
        config: DecoderConfig,
        margin: float,
        start_thresholds: Array,
        end_thresholds: Array,
    ) -> None:
        self._tasks, self._no_task_index, self._config = tasks, len(tasks), config
        self._start_odds = (1 - start_thresholds) / start_thresholds
        self._end_odds = (1 - end_thresholds) / end_thresholds
        self._overlapping_tasks = [np.flatnonzero(row).tolist() for row in prior.can_overlap]
        idle_fraction = max(prior.idle_fraction, prior.taught_idle_fraction)
        idle_weight = config.min_idle_weight + config.idle_weight_slope * idle_fraction
        self._idle_weight = min(1.0, idle_weight)
        counts = (prior.counts + config.pseudo_count) * (1 - np.eye(len(tasks) + 1))
        # (tasks + 1, tasks + 1)
        self.transition_probabilities = counts / counts.sum(1, keepdims=True)
        self._switch_costs = margin - prior.weight * np.log(self.transition_probabilities + 1e-9)
        self._join_costs = (
            margin
            + config.overlap_cost
            + config.unseen_overlap_cost * ~np.pad(prior.can_overlap, (0, 1))
        )
        self._refractory_ticks = to_fractional_ticks(config.refractory_s)
        self._open_tasks: list[int] = []
        self._start_ns: dict[int | None, int] = {}  # By task. None is "no task".
        self._is_interrupted = False  # If so, the ends of `_open_tasks` have been reported.
        self._suspended_ns: int | None = None  # The start of the current pause.
        self._reset_history()

    @property
    def current_task_index(self) -> int | None:
        """The index of the open task that started last."""
        return self._open_tasks[-1] if self._open_tasks and not self._is_interrupted else None

    def get_elapsed_s(self, stamp_ns: int) -> float:
        """Return the time since the onset of the current task, or of "no task", without pauses."""
        return (stamp_ns - self._start_ns.setdefault(self.current_task_index, stamp_ns)) / NS_PER_S

    def update(self, stamp_ns: int, probabilities: Sequence[float]) -> list[Boundary]:
        """Return the boundaries detected at a tick with (tasks,) `probabilities`."""
        if self._suspended_ns is not None:
            pause_ns, self._suspended_ns = stamp_ns - self._suspended_ns, None
            self._start_ns = {task: start + pause_ns for task, start in self._start_ns.items()}
        scores, transition = self._compute_scores(probabilities), None
        self._ticks_since_transition += 1
        if any(self._evidence) or not self._is_dominant(scores):
            self._accumulate_evidence(stamp_ns, scores)
            transition = self._select_transition()
        self._previous_scores = scores
        boundaries = self._apply(*transition, stamp_ns, probabilities) if transition else []
        if not self._is_interrupted:
            return boundaries
        self._is_interrupted = False
        return [
            Boundary(
                stamp_ns, stamp_ns, self._tasks[t], BoundaryKind.START, float(probabilities[t])
            )
            for t in self._open_tasks
        ]

    def copy_open_tasks(self, other: "Decoder", stamp_ns: int) -> list[Boundary]:
        """Copy the open tasks of `other`, and return an end for each that this decoder lacks."""
        names = [other._tasks[index] for index in other._open_tasks]
        self._open_tasks = [self._tasks.index(name) for name in names if name in self._tasks]
        self._is_interrupted, self._suspended_ns = other._is_interrupted, other._suspended_ns
        self._start_ns = {
            None if index is None else self._tasks.index(other._tasks[index]): start_ns
            for index, start_ns in other._start_ns.items()
            if index is None or other._tasks[index] in self._tasks
        }
        self._reset_transitions()
        removed = (
            [] if self._is_interrupted else [name for name in names if name not in self._tasks]
        )
        return [_create_interruption(stamp_ns, name) for name in removed]

    def suspend(self, stamp_ns: int) -> None:
        """Start or continue a pause, through which the open tasks stay open."""
        if self._suspended_ns is None:
            self._suspended_ns = stamp_ns
            self._reset_transitions()

    def interrupt(self, stamp_ns: int) -> list[Boundary]:
        """Return an end for each open task. The next `update` restarts those that it leaves open."""
        if self._is_interrupted:
            return []
        self._is_interrupted = True
        self._reset_history()
        return [_create_interruption(stamp_ns, self._tasks[index]) for index in self._open_tasks]

    def _is_dominant(self, scores: list[float]) -> bool:
        """Return whether one open task leaves no transition with positive log-odds, as is usual."""
        if len(self._open_tasks) != 1:
            return False
        second, first = sorted(scores)[-2:]
        return second <= 0.5 < first == scores[self._open_tasks[0]]

    def _accumulate_evidence(self, stamp_ns: int, scores: list[float]) -> None:
        config, evidence = self._config, self._evidence
        transitions = zip(self._compute_log_odds(scores), cycle(self._previous_scores))
        for index, (log_odds, previous_score) in enumerate(transitions):
            if evidence[index]:
                evidence[index] = max(0.0, evidence[index] + log_odds)
                continue
            self._onset_ns[index] = stamp_ns
            if log_odds > 0 and self._costs[index] < math.inf:
                is_abrupt = previous_score < config.onset_threshold
                cap = config.max_onset_fraction * self._costs[index] if is_abrupt else math.inf
                evidence[index] = max(0.0, min(log_odds, cap))

    def _compute_scores(self, probabilities: Sequence[float]) -> list[float]:
        """Return the probabilities rescaled to thresholds of 0.5, and last that of "no task"."""
        pairs = zip(probabilities, self._threshold_odds, strict=True)
        scores = [value * odds / (value * odds + 1 - value) for value, odds in pairs]
        return [*scores, max(0.0, 1 - math.fsum(scores)) * self._idle_weight]

    def _compute_log_odds(self, scores: list[float]) -> list[float]:
        """Return the log-odds of each transition in the matrix."""
        floor, open_tasks = self._config.probability_floor, self._open_tasks
        log_scores = [math.log(score + floor) for score in scores]
        if not open_tasks:
            return [value - log_scores[-1] for value in log_scores]
        log_complements = [math.log(1 - score + floor) for score in (*scores[:-1], 0.0)]
        presence = [*map(sub, log_scores, log_complements)]
        log_odds = []
        for task in open_tasks:
            row = [value - log_scores[task] for value in log_scores]
            # A task that is still likely is not replaced by one that can overlap it.
            for other in self._overlapping_tasks[task]:
                row[other] = min(row[other], -presence[task])
            if len(open_tasks) > 1:  # One task ends, and the others stay open.
                row[-1] = -presence[task]
            log_odds += row
        cap = min(presence[task] for task in open_tasks)
        return log_odds + [value if value < cap else cap for value in presence]

    def _select_transition(self) -> tuple[int, int] | None:
        """Return the row and column whose evidence most exceeds its cost, if any does."""
        excess = [*map(sub, self._evidence, self._costs)]
        decay = math.exp(-self._ticks_since_transition / self._refractory_ticks)
        if (max_excess := max(excess)) <= self._config.refractory_cost * decay:
            return None
        return divmod(excess.index(max_excess), len(self._tasks) + 1)

    def _apply(
        self, row: int, column: int, stamp_ns: int, probabilities: Sequence[float]
    ) -> list[Boundary]:
        """Apply one transition of the matrix, and return its boundaries."""
        onset_ns = self._onset_ns[row * (len(self._tasks) + 1) + column]
        events: list[tuple[int, BoundaryKind, float, EndReason]] = []
        if row < len(self._open_tasks):
            ended_task = self._open_tasks.pop(row)
            confidence = 1 - float(probabilities[ended_task])
            events.append((ended_task, BoundaryKind.END, confidence, EndReason.COMPLETED))
        if column != self._no_task_index:
            self._open_tasks.append(column)
            events.append(
                (column, BoundaryKind.START, float(probabilities[column]), EndReason.NONE)
            )
        self._start_ns[None if column == self._no_task_index else column] = onset_ns
        self._ticks_since_transition = 0.0
        self._reset_transitions()
        return [
            Boundary(stamp_ns, onset_ns, self._tasks[index], kind, confidence, reason)
            for index, kind, confidence, reason in events
        ]

    def _reset_history(self) -> None:
        """Disable the onset cap and the refractory cost, since a gap can hide any transition."""
        self._ticks_since_transition = _REFRACTORY_TIME_CONSTANTS * self._refractory_ticks
        self._previous_scores = [1.0] * (len(self._tasks) + 1)
        self._reset_transitions()

    def _reset_transitions(self) -> None:
        """Build the cost matrix for the open tasks, and clear the evidence."""
        open_tasks = self._open_tasks
        row_tasks = open_tasks or [self._no_task_index]
        costs = self._switch_costs[row_tasks]
        if open_tasks:
            costs = np.vstack([costs, self._join_costs[open_tasks].max(0)])
            costs[-1, -1] = np.inf  # "No task" cannot join.
            if len(open_tasks) > 1:
                costs[:-1, -1] = self._join_costs.min()
        costs[:, row_tasks] = np.inf  # An open task cannot start.
        self._costs: list[float] = costs.ravel().tolist()
        self._evidence, self._onset_ns = [0.0] * costs.size, [0] * costs.size
        threshold_odds = self._start_odds.copy()
        threshold_odds[open_tasks] = self._end_odds[open_tasks]
        self._threshold_odds: list[float] = threshold_odds.tolist()


def _create_interruption(stamp_ns: int, task: str) -> Boundary:
    return Boundary(stamp_ns, stamp_ns, task, BoundaryKind.END, 0.0, EndReason.INTERRUPTED)
