"""Markov chains over the classes, which pool the weak evidence of single frames."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from surgical_task_ros.compute.markov import ForwardFilter, MarkovChain
from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import find_runs
from surgical_task_ros.features.config import MIN_PHASE_S
from surgical_task_ros.models.examples import UNKNOWN, find_nearest_classes
from surgical_task_ros.models.learned.config import PhaseConfig
from surgical_task_ros.models.recording_info import RecordingInfo

_MAX_STEP_PROBABILITY = 0.5  # Of leaving a stage in one tick.


@dataclass(frozen=True)
class ClassPath:
    classes: Array  # (ticks,) class indices, or `UNKNOWN`.
    is_complete: bool  # False for a taught recording, which may be any part of an operation.


@dataclass(frozen=True)
class PhaseChain:
    """Each class is `stage_count` consecutive states, which gives it a negative binomial duration."""

    chain: MarkovChain
    stage_count: int = 1

    def create_filter(self, previous_posterior: Array | None = None) -> "PhaseFilter":
        """Return a filter at the first tick, or at the tick after `previous_posterior` (classes,)."""
        states = None if previous_posterior is None else previous_posterior.repeat(self.stage_count)
        return PhaseFilter(self.chain.create_filter(states), self.stage_count)

    def smooth(self, likelihoods: Array) -> Array:
        """Return the (ticks, classes) posteriors, given the likelihoods of all ticks."""
        posteriors = self.chain.smooth(likelihoods.repeat(self.stage_count, axis=1))
        return np.asarray(posteriors.reshape(*likelihoods.shape, -1).sum(2))


@dataclass(frozen=True)
class PhaseFilter:
    states: ForwardFilter
    stage_count: int

    def update(self, likelihoods: Array) -> Array:
        """Return the (ticks, classes) causal posteriors of the next ticks' likelihoods."""
        posteriors = self.states.update(likelihoods.repeat(self.stage_count, axis=1))
        return np.asarray(posteriors.reshape(*likelihoods.shape, -1).sum(2))


def iter_class_paths(
    recordings: Sequence[RecordingInfo], tasks: Sequence[str], classes: Array, period_s: float
) -> Iterator[ClassPath]:
    """Yield the path of each labeled recording through `classes` (classes, tasks)."""
    for recording in recordings:
        if (labels := recording.labels) is not None:
            times_s = recording.get_times_s(period_s)
            nearest = find_nearest_classes(labels.get_active_mask(times_s, tasks), classes)
            path = np.where(labels.get_labeled_mask(times_s), nearest, UNKNOWN)
            yield ClassPath(path, not recording.is_taught)


def fit_phase_chain(
    paths: Sequence[ClassPath], class_count: int, period_s: float, config: PhaseConfig
) -> PhaseChain:
    """Return a chain of the classes' order and durations, which may start in any state.

    Any state can jump to any class, with a weight of `config.pseudo_count` transitions, so
    sustained evidence always overturns a wrong step.
    """
    stage_count = config.stage_count
    counts, run_lengths = _count_runs(paths, class_count)
    default_ticks = math.ceil(MIN_PHASE_S / period_s)
    geometric_means = np.array([np.exp(np.mean(np.log(n or [default_ticks]))) for n in run_lengths])
    # The last column counts the ends of operations, at which the state is kept.
    successors = counts[:, :-1] / np.maximum(counts.sum(1, keepdims=True), 1)
    transitions = np.zeros((class_count, stage_count, class_count, stage_count))
    for index, duration_ticks in enumerate(geometric_means):
        step = min(_MAX_STEP_PROBABILITY, stage_count / duration_ticks)
        transitions[index, :, index] = step * np.eye(stage_count, k=1)
        transitions[index, -1, :, 0] += step * successors[index]
    transitions[..., 0] += config.pseudo_count / geometric_means.mean()
    matrix = transitions.reshape(class_count * stage_count, -1)
    matrix += np.diag(1 - matrix.sum(1))
    return PhaseChain(MarkovChain(matrix, np.full(len(matrix), 1 / len(matrix))), stage_count)


def _count_runs(paths: Sequence[ClassPath], class_count: int) -> tuple[Array, list[list[int]]]:
    """Return (classes, classes + 1) transition counts, ends last, and each class's run lengths."""
    counts = np.zeros((class_count, class_count + 1))
    complete_lengths: list[list[int]] = [[] for _ in range(class_count)]
    partial_lengths: list[list[int]] = [[] for _ in range(class_count)]
    for path in paths:
        classes = path.classes[path.classes != UNKNOWN] if path.is_complete else path.classes
        runs = [(classes[start], stop - start) for start, stop in find_runs(classes)]
        for index, length in runs:
            if index != UNKNOWN:
                (complete_lengths if path.is_complete else partial_lengths)[index].append(length)
        for (source, _), (target, _) in pairwise(runs):
            if UNKNOWN not in (source, target):
                counts[source, target] += 1
        if path.is_complete and runs:
            counts[runs[-1][0], -1] += 1
    # A class that no complete path contains may follow or precede any other.
    is_unordered = np.array([not lengths for lengths in complete_lengths])
    is_possible = (is_unordered[:, None] | is_unordered) & ~np.eye(class_count, dtype=bool)
    counts[:, :-1] += is_possible / class_count
    return counts, [a or b for a, b in zip(complete_lengths, partial_lengths, strict=True)]


def fit_legacy_chain(
    paths: Sequence[ClassPath], class_count: int, pseudo_count: float
) -> PhaseChain:
    """Return the chain of format 2, which counts tick-to-tick transitions and the first classes."""
    counts = np.full((class_count, class_count), pseudo_count)
    initial_counts = np.full(class_count, pseudo_count)
    for path in paths:
        sources, targets = path.classes[:-1], path.classes[1:]
        is_labeled = (sources != UNKNOWN) & (targets != UNKNOWN)
        np.add.at(counts, (sources[is_labeled], targets[is_labeled]), 1)
        if path.is_complete:
            initial_counts[path.classes[path.classes != UNKNOWN][:1]] += 1
    transitions = counts / counts.sum(1, keepdims=True)
    return PhaseChain(MarkovChain(transitions, initial_counts / initial_counts.sum()))
