"""The feature configuration, the names of feature blocks, and the conversion of durations to ticks."""

from collections.abc import Collection, Container
from dataclasses import dataclass

from surgical_task_ros.core.samples import VIDEO, filter_arms
from surgical_task_ros.core.synchronizer import Synchronizer, compute_stale_timeout_s

GESTURE_RATE_HZ, PHASE_RATE_HZ = 10.0, 1.0
MIN_PHASE_S = 20.0  # Tasks with a longer typical duration are phases, the others gestures.


def to_fractional_ticks(duration_s: float) -> float:
    """Return a method's duration parameter in ticks at `GESTURE_RATE_HZ`.

    The tick count is the same at any rate, so the duration is ten times as long at `PHASE_RATE_HZ`.
    """
    return round(duration_s * GESTURE_RATE_HZ, 6)


def to_ticks(duration_s: float) -> int:
    return round(to_fractional_ticks(duration_s))


# The names of the video feature blocks.
WAVELET_MOTION = "wavelet-motion"  # Quellec's wavelet statistics and motion histograms.
FLOW = "flow"  # Optical flow on a grid.
BACKBONE = "backbone"  # The embedding of a pretrained network.
PATCHES = "patches"  # That network's patch tokens, compressed.
LATENT_CODE = "code"  # The latent code of Zhao's autoencoder.
SCENE, BRIGHTNESS = "scene", "light"  # For out-of-distribution and stationary-image detection.
VIDEO_BLOCKS = (WAVELET_MOTION, FLOW, BACKBONE, PATCHES, LATENT_CODE, SCENE, BRIGHTNESS)
# A third of the whole network's arithmetic, with a similar phase accuracy: see docs/results.md.
DEFAULT_BACKBONE = "facebook/dinov2-small,size=168,blocks=8"
_BACKBONE_RATE_HZ = 1.0


def get_block_input(block: str) -> str:
    return VIDEO if block in VIDEO_BLOCKS else block


def is_video_dark(blocks: Container[str]) -> bool:
    """Return whether `blocks` are those of an image with no content area."""
    return BRIGHTNESS in blocks and SCENE not in blocks


@dataclass(frozen=True)
class FeatureConfig:
    """All parameters that determine a recording's features."""

    inputs: tuple[str, ...]
    video: str = FLOW
    rate_hz: float = 10.0
    stale_after_s: float = compute_stale_timeout_s(0)
    wavelet: str = "haar"
    backbone: str = ""
    quantized: bool = False  # Whether the backbone has 8-bit weights. False in format 1.
    consecutive_frames: bool = False  # Compute Quellec's motion between frames, not between ticks.
    patch_count: int = 0  # The number of the backbone's patch clusters to keep of each image.
    # The video features of formats 1 and 2: no content area, and a backbone that always lags.
    legacy_video: bool = False
    signals: tuple[str, ...] = ()  # `NAME=SOURCE` for the signals in `inputs`.
    optional_inputs: tuple[str, ...] = ()  # The arms, with jaws, that only some recordings have.

    @property
    def required_inputs(self) -> tuple[str, ...]:
        return tuple(name for name in self.inputs if name not in self.optional_inputs)

    def is_complete(self, inputs: Collection[str]) -> bool:
        """Return whether `inputs` lacks only optional arms with their jaws, and not every arm."""
        missing = [name for name in self.inputs if name not in inputs]
        return not missing or (
            all(n in self.optional_inputs and n.partition("/")[0] not in inputs for n in missing)
            and bool(filter_arms(inputs))
        )

    @property
    def backbone_stride(self) -> int:
        """The number of ticks between the backbone's images."""
        return max(1, round(self.rate_hz / _BACKBONE_RATE_HZ))

    @property
    def backbone_lag_ticks(self) -> int:
        """The delay of the backbone's features, which lets faster ticks proceed without waiting."""
        return self.backbone_stride if self.legacy_video or self.backbone_stride > 1 else 0

    def create_synchronizer(self, video_lag_s: float) -> Synchronizer:
        return Synchronizer(self.inputs, self.rate_hz, self.stale_after_s, video_lag_s)
