"""The learned method's hyperparameters. Durations scale with the tick rate: see `to_ticks`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from surgical_task_ros.features.config import PATCHES, to_ticks
from surgical_task_ros.models.transitions import DecoderCosts

# These are part of the stored format.
CONVOLUTIONS = ((4, 2), (3, 1))  # The kernel size and stride of each layer.
EMBEDDINGS_KEY = "embeddings"  # `Archive.encoder` of all archives, which share their queries.
HINDSIGHT_SUFFIX = " in hindsight"  # Ends the name of a non-causal view.
# The views of a backbone are these and `PATCHES`. In format 2, its only view has its block's name.
FRAME_VIEW, TEMPORAL_VIEW = "frame", "temporal"

# The training heads predict the current class, the next class, and the current class in hindsight.
# A video network has one more, for the class `LearnedConfig.past_head_lag_s` earlier.
CURRENT_HEAD, NEXT_HEAD, HINDSIGHT_HEAD = range(HEAD_COUNT := 3)


@dataclass(frozen=True)
class ViewConfig:
    """How one of a backbone's views is classified."""

    weight: float  # Relative to its other views.
    scale: float  # The log-likelihood of a unit of squared distance.
    shrinkage: float  # As in `EncoderConfig`.


@dataclass(frozen=True)
class PhaseConfig:
    """How a backbone's features are classified. Training selects the views and `stage_count`."""

    views: Mapping[str, ViewConfig] = field(
        default_factory=lambda: {
            FRAME_VIEW: ViewConfig(weight=0.5, scale=0.18, shrinkage=0.3),
            PATCHES: ViewConfig(weight=1.0, scale=0.57, shrinkage=10.0),
            TEMPORAL_VIEW: ViewConfig(weight=0.5, scale=0.2, shrinkage=3.0),
        }
    )
    stage_count: int = 3  # Markov states for each class. With more, its duration varies less.
    pseudo_count: float = 0.001  # The weight of a transition that training did not have.


@dataclass(frozen=True)
class EncoderConfig:
    """The parameters that affect a trained model's predictions, and are stored with it."""

    stride_s: float = 0.3  # Between LSTM steps. One state for each tick of it is interleaved.
    smoothing: float = 0.3  # The decay of the moving average over those differing states.
    shrinkage: float = 0.2  # Of the discriminants' covariance, in units of its mean variance.
    kinematic_weight: float = 1.6  # Of the kinematic evidence, relative to video.
    elapsed_weight: float = 1.0  # Format 2: of the elapsed time, relative to a backbone feature.
    decorrelation_s: float = 4.0  # Not scaled. Closer backbone frames each get less weight.
    phase_temperature: float = 3.0  # Softens the chain's posteriors, as frame errors correlate.
    pseudo_count: float = 0.02  # Format 2: added to each count of the chain's transitions.
    max_searched_entries: int = 1200  # For each class. More are stored, and subsampled on loading.
    phases: PhaseConfig | None = None  # None without a backbone, and in format 2.

    @property
    def stride(self) -> int:
        return to_ticks(self.stride_s)


@dataclass(frozen=True)
class AugmentationConfig:
    """The random transform of a training window. All but the last are standard deviations."""

    log_speed: float = 0.33  # Of the playback speed.
    log_gain: float = 0.25  # Of velocities, jaws and flow. Also a jaw's offset, in its deviations.
    rotation_deg: float = 6.5  # Of the robot's base, and of the flow direction.
    translation: float = 0.35  # In the data's length scale, which is about 2 cm on a da Vinci.
    image_warp: float = 0.04  # Pan, zoom and shear, as fractions of the image size.
    embedding_shift: float = 0.7  # Of a backbone's embeddings, in their deviations: for a window…
    embedding_noise: float = 0.7  # …and for each tick.
    input_dropout: float = 0.1  # The probability that an arm or a jaw is missing.


@dataclass(frozen=True)
class PatchConfig:
    patch_count: int = 16  # Of a frame, after clustering.
    unit_count: int = 128
    shift_std: float = 1.0  # Of a frame's random shift, in each channel's standard deviations.
    dropout: float = 0.25
    label_smoothing: float = 0.1
    batch_size: int = 64  # Frames in a training step.
    step_factor: float = 8.0  # Training steps over the square root of the labeled frames.
    min_step_count: int = 120
    learning_rate: float = 0.003  # Of AdamW. It decays linearly to zero.
    weight_decay: float = 0.05


@dataclass(frozen=True)
class LearnedConfig:
    encoder: EncoderConfig = EncoderConfig()
    augmentation: AugmentationConfig = AugmentationConfig()
    phases: PhaseConfig = field(default_factory=PhaseConfig)  # The basis of the candidates.
    patches: PatchConfig = PatchConfig()

    # Networks.
    kinematic_members: int = 3  # The size of the ensemble.
    video_members: int = 2  # A video network takes four times as long to train.
    kinematic_width: int = 80  # Of the LSTM and its input layer.
    video_width: int = 128
    backward_width: int = 64  # Of the backward LSTM, for hindsight.
    channel_count: int = 16  # Of the first convolution. The second has twice as many.
    dropout: float = 0.2  # Before and after the LSTM.

    # Sampling and loss.
    window_s: float = 24.0  # The duration of a training window.
    max_window_fraction: float = 0.35  # Of the longest recording, to prevent memorizing it.
    batch_size: int = 16  # Windows in a training step.
    burn_in_s: float = 1.2  # Excluded from the loss at a window's edges, for lack of context.
    class_balance: float = 0.5  # The exponent of inverse frequency, in sampling and in the loss.
    past_head_lag_s: float = 1.5  # A video network also predicts the class this much earlier.
    auxiliary_head_weight: float = 0.3  # The loss weight of the past and next heads.
    # A kinematic network also predicts whether the class lasts beyond each of these horizons, so
    # that its state, from which the forecast is regressed, encodes the time remaining.
    horizons_s: tuple[float, ...] = (0.4, 0.8, 1.3, 2.0, 3.0, 4.5, 7.0)
    horizon_head_weight: float = 4.0
    mixup_alpha: float = 0.35  # The parameter of mixup's beta distribution.
    loss_q: float = 0.4  # q of generalized cross-entropy, which tolerates imprecise boundaries.

    # Optimizers. Their learning rates decay linearly to zero.
    kinematic_step_factor: float = 3.2  # Training steps over the square root of the labeled ticks.
    video_step_factor: float = 5.0
    min_step_count: int = 120
    adam_learning_rate: float = 0.008  # For biases and output layers.
    muon_learning_rate: float = 0.04  # For the other matrices.
    weight_decay: float = 0.08  # Of both optimizers.

    # Archives.
    component_count: int = 48  # Principal components of the network states in an entry.
    frame_component_count: int = 768  # The same, of a backbone's features.
    temporal_input_size: int = 64  # The same, of a frame's embeddings for the temporal network.
    entries_per_class: int = 300  # From training, and from each taught recording.
    look_ahead_s: float = 0.2  # Not scaled. A live entry has the label of this much later.
    neighbor_fraction: float = 0.5  # A task's default k, as a fraction of its archive's entries.
    temperature: float = 0.9  # Divides the distances.

    costs: DecoderCosts = DecoderCosts(margin=0.3, transition_weight=0.6)

    def get_default_k(self, entry_count: int) -> int:
        return math.ceil(
            self.neighbor_fraction * min(entry_count, self.encoder.max_searched_entries)
        )

    def with_phases(self, phases: PhaseConfig | None) -> "LearnedConfig":
        """Return a copy whose encoder uses `phases`."""
        return replace(self, encoder=replace(self.encoder, phases=phases))
