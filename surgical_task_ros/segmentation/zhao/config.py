"""Hyperparameters of Zhao's methods, except those of the autoencoder and of PMDD."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ZhaoInferenceConfig:
    """Hyperparameters that affect predictions. They are stored with the segmenter."""

    wavelet: str = "db10"  # For denoising (section II-B).
    denoised_levels: int = 5  # The number of detail levels that denoising removes.
    clustering_rate_hz: float = 10.0  # The sampling rate of the states.
    window_s: float = 0.3  # Regimes are fitted on windows of consecutive states of this duration.
    max_loop_distance: float = (
        1.0  # Between a loop's iterations, in standard deviations per signal.
    )
    warp_length: int = 32  # The iterations are resampled to this many states for DTW.
    time_weight: float = 3.0  # Of a transition's normalized time, in the last clustering level.

    @property
    def window_offsets(self) -> range:
        return range(round(self.window_s * self.clustering_rate_hz))


@dataclass(frozen=True)
class MixtureConfig:
    max_rows: int = 5000  # Larger inputs are subsampled.
    shrinkage: float = 0.01  # Added to the diagonal of each covariance.
    max_iterations: int = 60  # The assignments converge long before the parameters do.


@dataclass(frozen=True)
class ZhaoConfig:
    inference: ZhaoInferenceConfig = ZhaoInferenceConfig()
    mixture: MixtureConfig = MixtureConfig()

    rate_hz: float = 30.0  # As in the paper. It determines the cutoff frequency of the denoising.
    visual_components: int = 8  # Principal components of the autoencoder's codes.
    max_regimes: int = 10
    transition_components: int = 4  # Principal components of each of a transition's two modalities.
    max_branches: tuple[int, int, int] = (2, 8, 2)  # At the visual, kinematic and temporal level.
    rho: float = 0.3  # A cluster that occurs in a smaller fraction of the recordings is pruned.
