"""Measures of each span, by which `report --group-by` compares groups of recordings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError, logger
from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import normalize_name, sort_naturally
from surgical_task_ros.io.kinematics.jigsaws import EXPERT
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.io.tables import format_truncated_list
from surgical_task_ros.retrieval.similarity import compute_neighbor_distances
from surgical_task_ros.retrieval.span_selection import LabeledSpan, describe_spans, group_by_task
from surgical_task_ros.review.media import CURVE_RATE_HZ, Motion

_SPECTRUM_PADDING = 16  # Times the speed profile's length.
_MIN_AMPLITUDE = 0.05  # Of the spectrum's maximum. It sets the cutoff frequency.


@dataclass(frozen=True)
class Grouping:
    column: str
    reference: str  # The group from which distances are measured.
    groups: Mapping[str, str]  # By recording. One with an empty cell is in no group.

    @classmethod
    def from_recordings(
        cls, recordings: Sequence[Recording], column: str, reference: str
    ) -> "Grouping":
        """`reference` defaults to the experts, or else to the first group."""
        values = [
            {normalize_name(name): value for name, value in recording.metadata.items()}
            for recording in recordings
        ]
        spellings: dict[str, str] = {}  # The first of each group.
        groups = {
            recording.name: spellings.setdefault(normalize_name(value), value)
            for recording, row in zip(recordings, values, strict=True)
            if (value := row.get(normalize_name(column)))
        }
        if not groups:
            listing = ", ".join(sorted({name for row in values for name in row})) or "none"
            raise InputError(
                f"--group-by: no recording has a value for {column!r} in recordings.csv; "
                f"the columns are {listing}"
            )
        if ungrouped := [item.name for item in recordings if item.name not in groups]:
            logger.warning("%s: no %s, so in no group", format_truncated_list(ungrouped), column)
        names = sort_naturally(spellings.values())
        if reference and normalize_name(reference) not in spellings:
            raise InputError(f"--reference {reference}: choose from {', '.join(names)}")
        return cls(column, spellings.get(normalize_name(reference or EXPERT), names[0]), groups)


@dataclass(frozen=True)
class SpanMeasures:
    """NaN is unknown, as the path is without an arm."""

    recording: str
    task: str
    duration_s: float
    path_length_m: float
    smoothness: float
    reference_distance: float


def compute_smoothness(speeds: Array) -> float:
    """Return the spectral arc length (Balasubramanian et al. 2015). Closer to 0 is smoother."""
    if len(speeds) < 2 or not speeds.any():
        return math.nan
    spectrum = abs(np.fft.rfft(speeds, _SPECTRUM_PADDING * 2 ** math.ceil(math.log2(len(speeds)))))
    spectrum /= spectrum.max()
    steps = np.diff(spectrum[: np.flatnonzero(spectrum >= _MIN_AMPLITUDE)[-1] + 1])
    return -float(np.hypot(1 / len(steps), steps).sum())


def measure_spans(
    spans: Sequence[LabeledSpan],
    motions: Mapping[str, Motion | None],
    grouping: Grouping,
    context: ExecutionContext,
) -> list[SpanMeasures]:
    distances = _compute_reference_distances(spans, grouping, context)
    measures = []
    for item, distance in zip(spans, distances.tolist(), strict=True):
        name, span, motion = item.recording.name, item.span, motions[item.recording.name]
        length_m = smoothness = math.nan
        if motion and motion.travel_m is not None:
            travel_m = motion.travel_m[
                round(span.start_s * CURVE_RATE_HZ) : round(span.end_s * CURVE_RATE_HZ)
            ]
            length_m, smoothness = float(travel_m.sum()), compute_smoothness(travel_m)
        duration_s = span.end_s - span.start_s
        measures.append(SpanMeasures(name, span.task, duration_s, length_m, smoothness, distance))
    return measures


def _compute_reference_distances(
    spans: Sequence[LabeledSpan], grouping: Grouping, context: ExecutionContext
) -> Array:
    """Return each span's distance to the nearest spans of its task, averaged over reference operators.

    Its own operator is excluded, or the reference group would be near itself by habit alone. Pooling
    the others would favor the other groups, which would then have more spans to be near.
    """
    recordings = [item.recording for item in spans]
    operators = [recording.surgeon or recording.name for recording in recordings]
    keys = np.unique(operators, return_inverse=True)[1]
    is_reference = np.array([grouping.groups.get(r.name) == grouping.reference for r in recordings])
    points, distances = describe_spans(spans, context), np.full(len(spans), np.nan)
    for rows in group_by_task(spans, points).values():
        task_points, task_keys = np.array([points[row] for row in rows]), keys[rows]
        masks = (is_reference[rows] & (task_keys == k) for k in set(task_keys[is_reference[rows]]))
        if parts := [compute_neighbor_distances(task_points, task_keys.tolist(), m) for m in masks]:
            distances[rows] = np.ma.masked_invalid(parts).mean(0).filled(np.nan)
    return distances
