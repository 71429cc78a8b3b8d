"""Random transforms that simulate another surgeon and another placement of the robot and camera.

Arrays are (windows, ticks, ...). Each window gets one transform, drawn independently.
"""

from functools import partial

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.kinematics import (
    POSITION,
    VELOCITY,
    X_AXIS,
    Z_AXIS,
    KinematicScaler,
)
from surgical_task_ros.models.learned.config import AugmentationConfig


def _draw_noise(rng: np.random.Generator, window_count: int, *shape: int) -> Array:
    return rng.standard_normal((window_count, 1, *shape), np.float32)


def augment_arms(
    arms: Array,
    speeds: Array,
    scaler: KinematicScaler,
    config: AugmentationConfig,
    rng: np.random.Generator,
) -> Array:
    """Return transformed `arms`. `speeds` (windows,) are the playback speeds."""
    window_count, arm_count = len(arms), arms.shape[2]
    if not arm_count:
        return arms
    draw_noise = partial(_draw_noise, rng, window_count)
    arms, center = arms.copy(), scaler.centers.mean(0)
    arms[..., POSITION, :] -= center
    rotations = Rotation.from_rotvec(draw_noise(3)[:, 0] * config.rotation_deg, degrees=True)
    matrices = rotations.as_matrix().astype(np.float32)
    arms = (arms.reshape(window_count, -1, 3) @ matrices).reshape(arms.shape)
    arms[..., POSITION, :] += center + draw_noise(1, 3) * config.translation * scaler.position_scale
    # A gripper is symmetric under a roll of 180 degrees, and surgeons start in either orientation.
    arms[..., X_AXIS:Z_AXIS, :] *= np.sign(draw_noise(arm_count, 1, 1))
    gains = np.exp(draw_noise(arm_count, 1, 1) * config.log_gain)
    arms[..., VELOCITY:, :] *= speeds.astype(np.float32)[:, None, None, None, None] * gains
    return arms


def augment_scalars(
    scalars: Array,
    speeds: Array,
    scaler: KinematicScaler,
    signal_count: int,
    config: AugmentationConfig,
    rng: np.random.Generator,
) -> Array:
    """Return transformed jaws and signals. A jaw is scaled about 0, and a signal about its mean."""
    count = scalars.shape[2]
    draw_noise = partial(_draw_noise, rng, len(scalars), count, 1)
    pivots = scaler.scalar_centers * (np.arange(count) >= count - signal_count)[:, None]
    scalars = (scalars - pivots) * np.exp(draw_noise() * config.log_gain) + pivots
    scalars[..., :1] += draw_noise() * scaler.scalar_scales[:, :1] * config.log_gain
    scalars[..., 1:] *= speeds.astype(np.float32)[:, None, None, None]
    return np.asarray(scalars)


def drop_inputs(
    arms: Array, scalars: Array, config: AugmentationConfig, rng: np.random.Generator
) -> None:
    """Set random arms and scalars to NaN for a whole window, in place. A single arm is kept."""
    for values in (arms, scalars) if arms.shape[2] > 1 else (scalars,):
        is_dropped = rng.random((len(values), values.shape[2])) < config.input_dropout
        windows, inputs = np.nonzero(is_dropped)
        values[windows, :, inputs] = np.nan


def augment_embeddings(
    vectors: Array, config: AugmentationConfig, rng: np.random.Generator
) -> Array:
    """Return standardized (windows, ticks, size) `vectors` with a shift for each window, and noise."""
    shifts = rng.standard_normal((len(vectors), 1, vectors.shape[2]), np.float32)
    noise = rng.standard_normal(vectors.shape, np.float32)
    return np.asarray(vectors + config.embedding_shift * shifts + config.embedding_noise * noise)


def augment_grids(grids: Array, config: AugmentationConfig, rng: np.random.Generator) -> Array:
    """Return (windows, ticks, rows, columns, channels) after an affine warp and a channel gain."""
    window_count, tick_count, row_count, column_count, channel_count = grids.shape
    size = np.array([[row_count], [column_count]])
    cells = np.indices((row_count, column_count)).reshape(2, -1) - (size - 1) / 2
    linear_maps = np.eye(2) + rng.normal(0, config.image_warp, (window_count, 2, 2))
    offsets = rng.normal(0, config.image_warp, (window_count, 2, 1)) * size
    coordinates = np.clip(linear_maps @ cells + offsets + (size - 1) / 2, 0, size - 1)
    gains = np.exp(rng.normal(0, config.log_gain, (window_count, channel_count, 1)))
    rotation_vectors = rng.normal(0, [0, 0, np.radians(config.rotation_deg)], (window_count, 3))
    rotations = Rotation.from_rotvec(rotation_vectors).as_matrix()
    channel_maps = np.eye(channel_count) * gains
    channel_maps[:, :2, :2] = channel_maps[:, :2, :2] @ rotations[:, :2, :2]
    # A window's ticks are stacked vertically, so that one call warps them all.
    row_offsets = row_count * np.arange(tick_count, dtype=np.float32)[:, None]
    outputs = []
    for window, (y, x), channel_map in zip(
        grids, coordinates.astype(np.float32), channel_maps, strict=True
    ):
        map_x = np.tile(x, tick_count).reshape(-1, column_count)
        map_y = (y + row_offsets).reshape(-1, column_count)
        image = window.reshape(-1, column_count, channel_count)
        outputs.append(cv2.transform(cv2.remap(image, map_x, map_y, cv2.INTER_LINEAR), channel_map))
    return np.reshape(outputs, grids.shape)
