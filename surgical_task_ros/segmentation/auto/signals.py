"""The signals of `auto`: tool or image motion on a uniform time grid, invariant to the robot's setup."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d, uniform_filter1d

from surgical_task_ros.compute.linalg import Pca
from surgical_task_ros.core.samples import Array, filter_arms, is_jaw, is_signal
from surgical_task_ros.core.spans import get_forward_fill_indices
from surgical_task_ros.features.config import BACKBONE, FLOW
from surgical_task_ros.features.kinematics import ANGULAR_VELOCITY, POSITION, VELOCITY, Z_AXIS
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.segmentation.auto.config import AutoInferenceConfig
from surgical_task_ros.segmentation.signals import fill_forward, stack_offsets, standardize

_SLOW_BRIGHTNESS_CHANNEL = 3  # Of the optical flow grid. It indicates the tool positions.


@dataclass(frozen=True)
class TimeGrid:
    """Uniformly spaced points over a recording's ticks. Gaps are shortened to one time scale."""

    tick_indices: Array  # (points,): the tick that provides each point's values.
    grid_indices: Array  # (ticks,): the point of each tick.
    points_per_time_scale: float  # The time scale, in points.

    @classmethod
    def from_table(cls, table: FeatureTable, time_scale_s: float) -> "TimeGrid":
        intervals_s = np.clip(np.diff(table.times_s), 0, max(time_scale_s, table.period_s))
        grid_indices = np.round(np.r_[0, intervals_s.cumsum()] / table.period_s).astype(int)
        tick_indices = np.searchsorted(grid_indices, np.arange(grid_indices[-1] + 1))
        return cls(tick_indices, grid_indices, time_scale_s / table.period_s)


class Cue(Enum):
    """A kind of signal whose change indicates a boundary."""

    JAW = auto()
    DIRECTION = auto()
    SPEED = auto()
    SCENE = auto()


class Quantity(Enum):
    POSITION = auto()
    SHAFT = auto()
    VELOCITY = auto()
    SPEED = auto()
    ANGULAR_VELOCITY = auto()
    ANGULAR_SPEED = auto()
    JAW = auto()
    SIGNAL = auto()


@dataclass(frozen=True)
class SignalGroup:
    """One quantity, such as velocity, of every tool or image strip."""

    values: Array  # (points, tools or strips, dimension). Centered, and of order 1 during motion.
    cue: Cue | None = None
    quantity: Quantity | None = None  # Only of kinematics.

    @property
    def signals(self) -> Array:
        return self.values.reshape(len(self.values), -1)


def extract_signal_groups(
    table: FeatureTable,
    kinematics: Sequence[str],
    grid: TimeGrid,
    image_pca: Pca | None,
    config: AutoInferenceConfig,
) -> list[SignalGroup]:
    """Return the signals of the inputs `kinematics`, or of the video if that is empty."""

    def normalize_group(values: Array, cue: Cue | None = None) -> SignalGroup:
        values = values - values.mean(0)
        stds = values.std(0)
        min_std = config.min_std_fraction * np.sqrt((stds**2).mean(-1).max())
        return SignalGroup(values / np.maximum(stds, max(min_std, 1e-6)), cue)

    def split_velocity(velocities: Array, direction_cue: Cue | None) -> list[SignalGroup]:
        norms = np.linalg.norm(velocities, axis=-1, keepdims=True)
        mean_norm, sigma = (
            norms.mean() + 1e-9,
            config.relative_smoothing * grid.points_per_time_scale,
        )
        direction = gaussian_filter1d(np.arcsinh(velocities / mean_norm), sigma, axis=0)
        speed = np.log(gaussian_filter1d(norms / mean_norm, sigma, axis=0) + config.speed_offset)
        return [normalize_group(direction, direction_cue), normalize_group(speed, Cue.SPEED)]

    def remove_drift(values: Array) -> SignalGroup:
        window = max(1, round(config.relative_drift_window * grid.points_per_time_scale))
        drift = uniform_filter1d(uniform_filter1d(values, window, axis=0), window, axis=0)
        return normalize_group(values - drift)

    if kinematics:
        arms = _stack_blocks(table, filter_arms(kinematics), grid.tick_indices)
        velocity, speed = split_velocity(arms[:, :, VELOCITY], Cue.DIRECTION)
        angular_velocity, angular_speed = split_velocity(arms[:, :, ANGULAR_VELOCITY], None)
        groups = {
            Quantity.POSITION: SignalGroup(np.arcsinh(remove_drift(arms[:, :, POSITION]).values)),
            Quantity.SHAFT: remove_drift(arms[:, :, Z_AXIS]),
            Quantity.VELOCITY: velocity,
            Quantity.SPEED: speed,
            Quantity.ANGULAR_VELOCITY: angular_velocity,
            Quantity.ANGULAR_SPEED: angular_speed,
        }
        if jaws := list(filter(is_jaw, kinematics)):
            angles = _stack_blocks(table, jaws, grid.tick_indices)[..., :1]
            groups[Quantity.JAW] = normalize_group(angles, Cue.JAW)
        if signals := list(filter(is_signal, kinematics)):
            values = _stack_blocks(table, signals, grid.tick_indices)[..., 0]
            # Channels have their own units. Like a jaw, a signal tends to step at a boundary.
            groups[Quantity.SIGNAL] = normalize_group(standardize(values)[..., None], Cue.JAW)
        return [replace(group, quantity=quantity) for quantity, group in groups.items()]
    assert image_pca
    components = image_pca(extract_image_features(table, grid, config))[:, None]
    components /= components.std() + 1e-9
    if BACKBONE in table.blocks:
        elapsed = np.arange(len(components), dtype=np.float32)[:, None, None]
        return [SignalGroup(components, Cue.SCENE), normalize_group(elapsed)]
    velocities = _compute_strip_velocities(table, config.image_strip_count)[grid.tick_indices]
    brightness = SignalGroup(config.brightness_weight * components)
    return [*split_velocity(velocities, Cue.DIRECTION), brightness]


def extract_image_features(
    table: FeatureTable, grid: TimeGrid, config: AutoInferenceConfig
) -> Array:
    """Return the backbone's features, or else brightness minus its moving average, (points, n)."""
    sigma = config.relative_smoothing * grid.points_per_time_scale
    if BACKBONE in table.blocks:
        features = stack_offsets(fill_forward(table, BACKBONE), [table.backbone_lag_ticks])
        return standardize(gaussian_filter1d(features[grid.tick_indices], sigma, axis=0))
    brightness = fill_forward(table, FLOW)[grid.tick_indices, ..., _SLOW_BRIGHTNESS_CHANNEL]
    cells = gaussian_filter(brightness, (sigma, 1, 1))[:, ::2, ::2].reshape(len(brightness), -1)
    cells -= cells.mean(0)
    return np.asarray(cells / (cells.std() + 1e-9))


def extract_speeds(
    table: FeatureTable, kinematics: Sequence[str], config: AutoInferenceConfig
) -> Array:
    """Return the speeds, (ticks, tools or strips), relative to their mean and compressed above it."""
    if kinematics:
        arms = _stack_blocks(table, filter_arms(kinematics), np.arange(len(table)))
        velocities = arms[:, :, VELOCITY]
    else:
        velocities = _compute_strip_velocities(table, config.image_strip_count)
    speeds = np.linalg.norm(velocities, axis=-1)
    return np.asarray(np.arcsinh(speeds / (speeds.mean() + 1e-9)))


def _stack_blocks(table: FeatureTable, blocks: Sequence[str], tick_indices: Array) -> Array:
    """Return the blocks at `tick_indices`, (indices, blocks, ...).

    Gaps are filled backward, because the velocity after a gap is the mean velocity across it.
    """
    arrays = []
    for block in blocks:
        reversed_indices = get_forward_fill_indices(table.get_block_mask(block)[::-1])
        next_valid_indices = len(table) - 1 - reversed_indices[::-1]
        arrays.append(table.blocks[block][next_valid_indices[tick_indices]])
    return np.stack(arrays, axis=1)


def _compute_strip_velocities(table: FeatureTable, strip_count: int) -> Array:
    """Return the weighted mean optical flow of each vertical strip, (ticks, strips, 2)."""
    velocities = []
    for strip in np.array_split(fill_forward(table, FLOW), strip_count, axis=2):
        flow, brightness_change = strip[..., :2], strip[..., 2:3]
        # Flow without a brightness change is noise.
        weights = np.linalg.norm(flow, axis=-1, keepdims=True) * abs(brightness_change) + 1e-6
        velocities.append((flow * weights).sum((1, 2)) / weights.sum((1, 2)))
    return np.stack(velocities, axis=1)
