"""The hyperparameters of Quellec's method. Durations scale with the tick rate: see `to_ticks`.

They affect only training, whose results are stored with the model.
"""

from dataclasses import dataclass

from surgical_task_ros.models.transitions import DecoderCosts


@dataclass(frozen=True)
class QuellecConfig:
    # From the paper.
    k: int = 5  # K of section 4.3.
    explained_variance: float = 0.9  # The fraction that the principal components keep.
    max_components: int = 32  # The size of the paper's largest vectors.
    interval_lags_s: tuple[float, ...] = (0, 0.1, 0.2, 0.5, 1, 2, 5, 10)  # From an interval's end.
    interval_lengths_s: tuple[float, ...] = (0.1, 0.2, 0.5, 1, 2, 5, 10)
    max_intervals: int = 8  # The size of the paper's largest temporal setup.
    population: int = 30  # Temporal setups in a generation.
    stall_generations: int = 5  # The search ends when its best setup is unchanged for longer.

    # Where the paper gives no value, or this implementation differs from it.
    mutation_rate: float = 0.08  # The probability that a child's codon is resampled.
    tournament_size: int = 3
    interval_cost: float = 0.001  # Subtracted from the fitness for each interval, to break ties.
    search_clip_count: int = 320  # The size of the sample on which setups are scored.
    search_tick_count: int = 1920  # The total number of ticks in that sample.
    max_ticks_per_clip: int = 64  # In that sample.
    clip_balance: float = 0.5  # The exponent of inverse class frequency in sampling clips.
    search_ks_quantiles: int = 16  # Quantiles at which the search compares distributions.
    ks_quantiles: int = 128  # The same, for the final weights.
    max_clips: int = 2000  # The final weights are fitted on all pairs of at most this many.
    max_fitted_ticks: int = 50_000  # The ticks of those clips are subsampled to this many.
    base_weight: float = 0.3  # Added to each weight, since least squares keeps few components.
    entry_spacing_s: float = 0.6  # With less, the K neighbors are near-duplicates.
    target_entry_count: int = 3000  # The spacing shrinks if there would be fewer entries.
    max_entry_count: int = 200_000  # The spacing grows if there would be more.
    temperature: float = 1.0  # At 1, a probability is the fraction of the votes.
    costs: DecoderCosts = DecoderCosts(margin=3.0, transition_weight=0.7)  # Five votes are noisy.
