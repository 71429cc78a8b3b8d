"""Hyperparameters of `auto`.

The time scale is the typical segment duration, which is estimated from the recordings. Every field
named `relative_*` is a duration in multiples of it.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class AutoInferenceConfig:
    """Hyperparameters that affect predictions. They are stored with the segmenter."""

    steps_per_time_scale: int = 14  # The temporal resolution of the HSMM.
    relative_smoothing: float = 0.06  # The Gaussian sigma for velocities and other fast signals.
    relative_drift_window: float = 6.0  # Slower changes, as between stitches, are removed.
    relative_context: float = 0.5  # The final model also gets the signals at ± this offset.
    relative_max_duration: float = 5.0  # A state that lasts longer must be re-entered.
    min_std_fraction: float = 0.3  # Of a group's largest, so an idle arm's noise is not amplified.
    speed_offset: float = 0.3  # Added to speed / mean speed before the logarithm.
    image_strip_count: int = 4  # In video, each vertical strip's motion approximates a tool's.
    brightness_weight: float = 0.5  # Of the brightness pattern, which indicates tool positions.

    def to_steps(self, relative_duration: float) -> int:
        return max(1, round(relative_duration * self.steps_per_time_scale))


@dataclass(frozen=True)
class AutoConfig:
    inference: AutoInferenceConfig = AutoInferenceConfig()

    # The time scale.
    time_scale_factor_s: float = (
        28.0  # It is the geometric mean of this and the speeds' correlation time.
    )
    min_operation_s: float = 300.0  # Video with a longer median duration shows whole operations.
    phases_per_operation: float = 6.0  # Their time scale is their duration divided by this.

    # The signal weights: (autocorrelation / dimension of the signal's group) ** weight_exponent.
    image_components: int = 8  # Principal components of the image features.
    relative_autocorrelation_lag: float = 0.15
    weight_exponent: float = 0.25
    total_variance: float = 40.0  # Summed over all signals, regardless of their number.

    # The HSMM.
    max_states: int = 28  # Several per gesture, but at most one per time scale of data.
    relative_max_data: float = 3000.0  # More data is subsampled by whole recordings.
    shrinkage: float = 0.22  # Added to the diagonal of the covariance.
    outlier_log_odds: float = 3.0  # A step's penalty for a state grows logarithmically above this.
    change_weight: float = 4.5  # Of the scatter of jaw angles and speeds within a run of a state.
    order_weight: float = 2.5  # Of the log transition probabilities.
    pseudo_count: float = 0.6  # Added to each transition count.
    log_duration_std: float = 0.7  # Of each state's log-normal duration.
    duration_prior_weight: float = 0.2  # Shrinks a state's mean log duration to the time scale.

    # Its training. An evidence is the emission weight: adjacent steps are far from independent.
    restarts: int = 16  # Each ends in a poor local optimum, but their consensus is stable.
    relative_init_smoothing: float = 0.2  # Of the signals for a restart's k-means initialization.
    max_k_means_rows: int = 3000
    iteration_count: int = 4  # Of Viterbi training.
    restart_evidence: float = 0.5
    final_evidence: float = 0.25  # Lower, because the final model's steps include their context.

    # Boundary strength, by which states are merged into clusters. A change of jaw angle weighs 1.
    relative_boundary_window: float = 0.15  # Changes compare means over this long on both sides.
    direction_weight: float = 0.8  # Of a change of velocity or of the scene.
    speed_weight: float = 0.6  # Of an increase in speed. A decrease has the opposite sign.
    rarity_weight: float = 1.1  # Of the negative log frequency at which two states are adjacent.
