"""Estimation of the video's lag, by cross-correlating the image's change with the tools' speed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import cast

import numpy as np

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import NS_PER_S, VIDEO, Array, filter_arms
from surgical_task_ros.features.config import BRIGHTNESS, GESTURE_RATE_HZ, get_block_input
from surgical_task_ros.features.extractor import FeatureExtractor
from surgical_task_ros.features.kinematics import ANGULAR_VELOCITY, VELOCITY
from surgical_task_ros.features.loading import infer_feature_config
from surgical_task_ros.features.observation import Observation
from surgical_task_ros.features.table import Batch, FeatureTable, group_observations, join_blocks
from surgical_task_ros.io.discovery import MAX_VIDEO_LAG_S
from surgical_task_ros.io.recording import Recording

_TOLERANCE_S = 1.0
_LEVER_M = 0.01  # Converts a tool's angular speed to a speed.
_SMOOTHING_S, _TREND_S = 0.3, 3.0  # The windows of a band-pass filter.
# By how many standard errors the best lag must beat all that differ by the tolerance. Unrelated
# recordings rarely reach the first. The second only ends the reading of a video without a lag.
_MIN_MARGIN, _MIN_AGREEMENT_MARGIN = 2.0, 1.0
_MAX_TABLE_PERIOD_S = 0.25  # Slower ticks do not resolve a tool's motion.
_MAX_TABLE_S = 3600.0
_READ_STEP_S, _MAX_READ_S = 10.0, 120.0


@dataclass(frozen=True)
class _Peak:
    lag_s: float
    margin: float

    @property
    def is_conclusive(self) -> bool:
        agrees = abs(self.lag_s) <= _TOLERANCE_S
        return self.margin > (_MIN_AGREEMENT_MARGIN if agrees else _MIN_MARGIN)


def check_table_lags(recordings: Sequence[Recording], tables: Sequence[FeatureTable]) -> None:
    """Apply `check_video_lag` to each of `tables`, with its recording."""
    by_name = {recording.name: recording for recording in recordings}
    for table in tables:
        check_video_lag(by_name[table.name], table)


def check_video_lag(recording: Recording, table: FeatureTable | None = None) -> float | None:
    """Return the estimated lag, or None if unknown. Raise if it contradicts the declared lag.

    Without a suitable `table` of the recording, its start is decoded until the result is conclusive.
    """
    inputs = recording.inputs if table is None else table.inputs
    if VIDEO not in inputs or not filter_arms(inputs):
        return None
    if table is not None and table.period_s <= _MAX_TABLE_PERIOD_S:
        peaks = iter([_find_peak(table.stamps_ns, table.blocks, table.period_s)])
    else:
        peaks = _iter_peaks(recording)
    if not (peak := next((peak for peak in peaks if peak.is_conclusive), None)):
        return None
    lag_s = round(recording.video_lag_s + peak.lag_s, 1) + 0.0
    if abs(peak.lag_s) > _TOLERANCE_S:
        raise InputError(
            f"{recording.path}: by their motion, its video lags its kinematics by {lag_s:g} s, "
            f"not {recording.video_lag_s:g} s; give --video-lag {lag_s:g}, or that video_lag "
            "in recordings.csv"
        )
    return lag_s


def _iter_peaks(recording: Recording) -> Iterator[_Peak]:
    """Yield the peak of an increasingly long start of `recording`."""
    inputs = (VIDEO, *filter_arms(recording.inputs))
    recording = replace(recording, inputs=inputs, requested_inputs=(), signals=())
    config = infer_feature_config([recording], GESTURE_RATE_HZ)
    extract = FeatureExtractor(config)
    synchronizer = config.create_synchronizer(recording.video_lag_s)
    ticks = synchronizer.synchronize(recording.iter_samples())
    observations = ((tick.stamp_ns, cast(Observation, extract(tick))) for tick in ticks)
    step_ticks = max(1, round(_READ_STEP_S * config.rate_hz))
    batches: list[Batch] = []
    for _ in range(round(_MAX_READ_S / _READ_STEP_S)):
        if not (added := list(group_observations(islice(observations, step_ticks)))):
            return
        batches += added
        stamps_ns = np.concatenate([batch.stamps_ns for batch in batches])
        yield _find_peak(stamps_ns, join_blocks(batches), 1 / config.rate_hz)


def _find_peak(stamps_ns: Array, blocks: Mapping[str, Array], period_s: float) -> _Peak:
    indices = np.round((stamps_ns - stamps_ns[0]) / NS_PER_S / period_s).astype(int)
    is_in_range = (indices >= 0) & (indices < _MAX_TABLE_S / period_s)
    count = int(np.cumprod(is_in_range).sum())
    arms = [blocks[arm][:count] for arm in filter_arms(map(get_block_input, blocks))]
    if BRIGHTNESS not in blocks or not arms or indices[:count].max() * period_s < _TREND_S:
        return _Peak(0.0, 0.0)
    brightness = blocks[BRIGHTNESS][:count].astype(np.float32)
    change = abs(np.diff(brightness, axis=0, prepend=np.float32(np.nan))).mean((1, 2))
    video, kinematics = (
        _filter_motion(indices[:count], motion, period_s)
        for motion in (change, _compute_total_speed(arms))
    )
    max_lag = min(len(video) // 2, round(MAX_VIDEO_LAG_S / period_s))

    def correlate(a: Array, b: Array) -> Array:
        return np.correlate(np.pad(a, max_lag), b, "valid")

    has_video, has_kinematics = (video != 0).astype(float), (kinematics != 0).astype(float)
    variances = correlate(video**2, has_kinematics) * correlate(has_video, kinematics**2)
    correlations = correlate(video, kinematics) / np.sqrt(variances + 1e-30)
    # Fisher's z in standard errors, with one independent sample for each second of overlap.
    overlaps_s = correlate(has_video, has_kinematics) * period_s
    scores = np.arctanh(np.clip(correlations, -0.99, 0.99)) * np.sqrt(overlaps_s)
    lags_s = np.arange(-max_lag, max_lag + 1) * period_s
    lag_s = float(lags_s[scores.argmax()])
    rival_score = scores[abs(lags_s - lag_s) >= _TOLERANCE_S].max(initial=0)
    return _Peak(lag_s, float(scores.max() - rival_score))


def _compute_total_speed(arms: Sequence[Array]) -> Array:
    """Return the (ticks,) sum over the arms that are present, or NaN where none is."""
    norms = np.linalg.norm(np.stack(arms), axis=-1)
    speeds = norms[..., VELOCITY] + _LEVER_M * norms[..., ANGULAR_VELOCITY]
    return np.where(np.isnan(speeds).all(0), np.nan, np.nansum(speeds, 0))


def _filter_motion(indices: Array, motion: Array, period_s: float) -> Array:
    """Return the band-passed root of `motion` on a uniform grid, with 0 where it is unknown."""
    is_known = ~np.isnan(motion)
    values, weights = np.zeros((2, indices.max() + 1))
    values[indices[is_known]], weights[indices[is_known]] = np.sqrt(motion[is_known]), 1

    def average(window_s: float) -> Array:
        radius = int(window_s / period_s / 2)
        sums, counts = (
            np.convolve(np.pad(x, radius), np.ones(2 * radius + 1), "valid")
            for x in (values, weights)
        )
        return np.asarray(sums / np.maximum(counts, 1))

    return np.asarray((average(_SMOOTHING_S) - average(_TREND_S)) * weights)
