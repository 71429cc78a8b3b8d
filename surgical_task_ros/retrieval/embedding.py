"""A recording's sequence of unit vectors. Each is normalized alone, so its index needs no other."""

import math

import numpy as np
from scipy.ndimage import gaussian_filter1d

from surgical_task_ros.core.samples import VIDEO, Array, filter_arms, is_signal
from surgical_task_ros.features.config import BACKBONE, BRIGHTNESS, FLOW, FeatureConfig
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.inference.recognizer import Recognizer
from surgical_task_ros.inference.timeline import Timeline
from surgical_task_ros.models.model import Model
from surgical_task_ros.segmentation.auto.config import AutoInferenceConfig
from surgical_task_ros.segmentation.auto.signals import Quantity, TimeGrid, extract_signal_groups
from surgical_task_ros.segmentation.signals import fill_forward, standardize

_FRAME_RATE_HZ = 5.0
_TIME_SCALE_TICKS = 25  # Sets the smoothing, and the longest gap that is kept.
_SIGNAL_CONFIG = AutoInferenceConfig(relative_drift_window=12.0)
_WEIGHTS = {
    Quantity.POSITION: 1.0,
    Quantity.SHAFT: 0.5,
    Quantity.VELOCITY: 1.0,
    Quantity.SPEED: 1.0,
    Quantity.ANGULAR_VELOCITY: 1.0,
    Quantity.JAW: 2.0,
    Quantity.SIGNAL: 2.0,
}
# Of the flow in x and y, the two brightness changes, the speed and the brightness.
_FLOW_WEIGHTS = (1.0, 1.0, 0.5, 0.5, 1.0, 0.7)
_JAW_RATE_SIGMA_TICKS, _FLOW_SIGMA_TICKS, _BACKBONE_SIGMA_S = 3.0, 2.0, 10.0
_PROGRESS_WEIGHT = 0.6  # Of the elapsed fraction of a whole operation.
_MAX_SIZE = 128  # Larger vectors are reduced by a fixed random projection.
_MODEL_FRACTION = 0.5  # Of a similarity. The rest tells apart what the model has no task for.


def embed_table(
    table: FeatureTable, features: FeatureConfig, model: Model | None
) -> tuple[Array, Array]:
    """Return the (frames,) times in seconds, and the (frames, size) unit vectors."""
    grid = TimeGrid.from_table(table, _TIME_SCALE_TICKS * table.period_s)
    stride = max(1, round(1 / table.period_s / _FRAME_RATE_HZ))
    vectors = normalize_rows(_reduce_size(_extract_signals(table, features, grid)[::stride]))
    times_s = np.interp(
        np.arange(len(grid.tick_indices))[::stride], grid.grid_indices, table.times_s
    )
    if features.backbone and not filter_arms(features.inputs):
        angles = np.linspace(0, np.pi, len(vectors))[:, None]
        progress = _PROGRESS_WEIGHT * np.hstack([np.cos(angles), np.sin(angles)])
        vectors = normalize_rows(np.hstack([vectors, progress]))
    if model:
        results = Recognizer(model).replay(table, hindsight=True)
        timeline = Timeline.from_results(results, model.task_names, table.zero_ns)
        probabilities = timeline.probabilities[timeline.find_ticks(times_s)]
        idle = np.maximum(0, 1 - probabilities.sum(1, keepdims=True))
        roots = normalize_rows(np.sqrt(np.hstack([probabilities, idle])))
        parts = math.sqrt(1 - _MODEL_FRACTION) * vectors, math.sqrt(_MODEL_FRACTION) * roots
        vectors = np.hstack(parts)
    return times_s, vectors


def normalize_rows(vectors: Array) -> Array:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9))


def _extract_signals(table: FeatureTable, features: FeatureConfig, grid: TimeGrid) -> Array:
    """Return (grid points, size): of the kinematics if there is an arm, or else of the other inputs."""
    if filter_arms(features.inputs):
        kinematics = [name for name in features.inputs if name != VIDEO]
        parts = []
        for group in extract_signal_groups(table, kinematics, grid, None, _SIGNAL_CONFIG):
            if group.quantity in _WEIGHTS:
                parts.append(_WEIGHTS[group.quantity] * group.signals)
            if group.quantity == Quantity.JAW:
                rates = gaussian_filter1d(group.signals, _JAW_RATE_SIGMA_TICKS, axis=0, order=1)
                parts.append(rates / (rates.std() + 1e-9))
        return np.hstack(parts)
    signals = [fill_forward(table, name) for name in features.inputs if is_signal(name)]
    parts = [standardize(np.hstack(signals)[grid.tick_indices])] if signals else []
    if VIDEO in features.inputs:
        video = _extract_video_signals(table, features.video, grid)
        parts.append(video / math.sqrt(video.shape[1] / (parts[0].shape[1] if parts else 1)))
    return np.hstack(parts)


def _extract_video_signals(table: FeatureTable, block: str, grid: TimeGrid) -> Array:
    values = fill_forward(table, block)[grid.tick_indices].astype(np.float32)
    if block != FLOW:
        sigma = _BACKBONE_SIGMA_S / table.period_s if block == BACKBONE else _FLOW_SIGMA_TICKS
        return standardize(gaussian_filter1d(values, sigma, axis=0))
    speeds = np.linalg.norm(values[..., :2], axis=-1)
    brightness = fill_forward(table, BRIGHTNESS)[grid.tick_indices].astype(np.float32)
    maps = [*np.moveaxis(values, -1, 0), speeds, brightness]
    return np.hstack([w * _pool_cells(m) for w, m in zip(_FLOW_WEIGHTS, maps, strict=True)])


def _pool_cells(values: Array) -> Array:
    """Return the smoothed and standardized means of 4×4 cells, for (ticks, rows, columns) values."""
    count, rows, columns = values.shape
    means = values.reshape(count, rows // 4, 4, columns // 4, 4).mean((2, 4)).reshape(count, -1)
    return standardize(gaussian_filter1d(means, _FLOW_SIGMA_TICKS, axis=0))


def _reduce_size(vectors: Array) -> Array:
    if vectors.shape[1] <= _MAX_SIZE:
        return vectors
    gaussian = np.random.default_rng(0).standard_normal((vectors.shape[1], _MAX_SIZE))
    return np.asarray(vectors @ np.linalg.qr(gaussian)[0].astype(np.float32))
