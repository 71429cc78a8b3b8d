"""Grammatical evolution of a temporal setup (section 5.1, Algorithm 1)."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.config import to_ticks
from surgical_task_ros.models.quellec.config import QuellecConfig
from surgical_task_ros.models.quellec.encoder import Interval, TemporalSetup

_CODON_VALUE_COUNT = 256
_CODONS_PER_INTERVAL = 4
_MIN_CODON_COUNT = 6


def decode_genotype(genotype: Array, config: QuellecConfig) -> TemporalSetup:
    """Return the expansion of `<bbi> ::= <bbi>, <bbi> | (<t>, <Δt>)`, with one codon per choice."""
    # A short genotype wraps around.
    codons = iter(np.resize(genotype, _CODONS_PER_INTERVAL * config.max_intervals).tolist())

    def choose_ticks(durations_s: Sequence[float]) -> int:
        return to_ticks(durations_s[next(codons) % len(durations_s)])

    intervals: list[Interval] = []
    pending_count = 1
    while pending_count:
        if next(codons) % 2 == 0 and len(intervals) + pending_count < config.max_intervals:
            pending_count += 1
        else:
            lag = choose_ticks(config.interval_lags_s)
            intervals.append((lag, choose_ticks(config.interval_lengths_s)))
            pending_count -= 1
    min_lag = min(lag for lag, _ in intervals)
    return tuple(sorted({(lag - min_lag, length) for lag, length in intervals}))


def evolve_setup(
    fitness: Callable[[TemporalSetup], float], config: QuellecConfig, seed: int
) -> TemporalSetup:
    """Return the fittest setup, found with tournament selection and elitism."""
    rng = np.random.default_rng(seed)
    fitness, size = cache(fitness), config.population
    max_codon_count = _CODONS_PER_INTERVAL * config.max_intervals
    population = [
        rng.integers(_CODON_VALUE_COUNT, size=rng.integers(_MIN_CODON_COUNT, max_codon_count))
        for _ in range(size)
    ]
    best: TemporalSetup = ()
    stall_count = 0
    while stall_count <= config.stall_generations:
        population.sort(key=lambda genotype: -fitness(decode_genotype(genotype, config)))
        previous_best, best = best, decode_genotype(population[0], config)
        stall_count = stall_count + 1 if best == previous_best else 0
        parents = rng.integers(size, size=(size - 1, 2, config.tournament_size)).min(2)
        children = [
            _create_child(population[first], population[second], config.mutation_rate, rng)
            for first, second in parents
        ]
        population = [population[0], *children]
    return best


def _create_child(
    first_parent: Array, second_parent: Array, mutation_rate: float, rng: np.random.Generator
) -> Array:
    """Return the one-point crossover of the parents, after mutation."""
    crossover_index = rng.integers(1, min(len(first_parent), len(second_parent)))
    child = np.concatenate([first_parent[:crossover_index], second_parent[crossover_index:]])
    is_mutated = rng.random(len(child)) < mutation_rate
    return np.where(is_mutated, rng.integers(_CODON_VALUE_COUNT, size=len(child)), child)
