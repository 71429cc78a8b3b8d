"""Fitting the limits of input monitoring, in training and in teaching.

`inference.ood` and `inference.stationarity` apply them to a stream, and define the terms.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from surgical_task_ros.core.samples import VIDEO, Array, filter_arms, is_jaw, is_scalar, is_signal
from surgical_task_ros.features.config import BACKBONE, BRIGHTNESS, PATCHES
from surgical_task_ros.features.kinematics import POSITION
from surgical_task_ros.features.table import Batch, FeatureTable
from surgical_task_ros.inference.camera_move import CameraMoveDetector
from surgical_task_ros.inference.ood import (
    BACKBONE_ASPECT,
    SCENE_ASPECT,
    NearestExampleDistance,
    OodDetector,
    iter_aspects,
)
from surgical_task_ros.inference.stationarity import (
    StationarityTimers,
    reduce_by_modality,
)
from surgical_task_ros.models.examples import Example
from surgical_task_ros.models.input_limits import (
    MIN_IDLE_S,
    MIN_REPEAT_S,
    MIN_STATIONARY_S,
    OodReference,
    StationarityLimits,
    compute_position_std_m,
)

_MAX_EXAMPLES = 512  # For each aspect, from all of training.
_MAX_TAUGHT_EXAMPLES = 32  # For each aspect, from one taught recording.
_DISTANCE_MARGIN = 1.25  # Factor on the 99th percentile of the held-out distances.
# Operations contain out-of-body frames, so the limit of a backbone's distances excludes the highest.
_BACKBONE_QUANTILE = 0.98
_MIN_BACKBONE_LIMIT = 1.25  # In multiples of the examples' root-mean-square distance to their mean.
_DURATION_MARGIN = 1.5  # Factor on the longest stationary or repeating interval in training.
_MAX_RIGID_FRACTION = 0.05  # Of the time in tasks. Camera moves within tasks take less.


@dataclass(frozen=True)
class _AspectPoints:
    """One recording's (ticks, dimensions) points of one aspect."""

    recording: str
    group: str
    points: Array


def fit_ood_reference(tables: Sequence[FeatureTable], groups: Sequence[str]) -> OodReference:
    """Return each aspect's examples and distance limit, and the range of each jaw and signal."""
    aspect_points = defaultdict[str, list[_AspectPoints]](list)
    scalar_values = defaultdict[str, list[Array]](list)
    for table, group in zip(tables, groups, strict=True):
        blocks = _select_ticks(table, table.has_input)
        for aspect, points in iter_aspects(blocks):
            if not len(points) or (aspect == SCENE_ASPECT and BACKBONE in blocks):
                continue
            subset = _subsample(points, _MAX_EXAMPLES)
            aspect_points[aspect].append(_AspectPoints(table.name, group, subset))
        for name in filter(is_scalar, blocks):
            scalar_values[name].append(blocks[name][:, 0])
    examples, origins, limits = {}, {}, {}
    for aspect, parts in aspect_points.items():
        fit = _fit_backbone_aspect if aspect == BACKBONE_ASPECT else _fit_aspect
        examples[aspect], origins[aspect], limits[aspect] = fit(parts)
    jaw_ranges_rad, signal_ranges = (
        {
            name: np.quantile(np.concatenate(values), levels).tolist()
            for name, values in scalar_values.items()
            if is_selected(name)
        }
        # A signal's extremes count, since a contact force may be brief.
        for is_selected, levels in ((is_jaw, [0.01, 0.99]), (is_signal, [0, 1]))
    )
    return OodReference(examples, limits, jaw_ranges_rad, origins, signal_ranges=signal_ranges)


def extend_ood_reference(
    reference: OodReference, table: FeatureTable, tick_mask: Array, trained_names: Container[str]
) -> OodReference:
    """Return `reference` with examples of the ticks in `tick_mask` that are beyond half the limit.

    Distances are measured only to the examples of `table` itself and of the recordings in
    `trained_names`, so a tick stays in distribution when another taught recording is removed.
    """
    examples, origins = dict(reference.examples), dict(reference.origins)
    for aspect, points in iter_aspects(_select_ticks(table, tick_mask)):
        if aspect in examples:
            points = _subsample(points, _MAX_EXAMPLES)
            is_reference = [name in trained_names or name == table.name for name in origins[aspect]]
            if any(is_reference):
                distances = NearestExampleDistance(examples[aspect][is_reference])(points)
                points = points[distances > reference.limits[aspect] / 2]
            added = _subsample(points, _MAX_TAUGHT_EXAMPLES).astype(examples[aspect].dtype)
            examples[aspect] = np.concatenate([examples[aspect], added])
            origins[aspect] = [*origins[aspect], *[table.name] * len(added)]
    return replace(reference, examples=examples, origins=origins)


def fit_stationarity_limits(
    tables: Sequence[FeatureTable], task_masks: Sequence[Array], position_std_m: float = 0
) -> StationarityLimits:
    """Return limits from the longest stationary and repeating intervals within tasks.

    Args:
        tables: The recordings.
        task_masks: For each table, (ticks,) booleans: whether any task is active.
        position_std_m: The scale of positions. 0 computes it from `tables`.
    """
    positions_m = [
        table.blocks[arm][table.get_block_mask(arm), POSITION]
        for table in tables
        for arm in filter_arms(sorted(table.inputs))
    ]
    position_std_m = position_std_m or compute_position_std_m(positions_m)
    max_stationary_s, max_repeat_s = defaultdict[str, float](float), defaultdict[str, float](float)
    for table, task_mask in zip(tables, task_masks, strict=True):
        timers, offset = StationarityTimers(position_std_m, table.period_s), 0
        counts = np.arange(1, len(table) + 1)
        in_task_s = (counts - np.maximum.accumulate(counts * ~task_mask)) * table.period_s
        for batch in table.iter_batches():
            stationary_s, repeat_s = timers.update(batch)
            caps_s, offset = in_task_s[offset : offset + len(batch)], offset + len(batch)
            pairs = (max_stationary_s, reduce_by_modality(stationary_s)), (max_repeat_s, repeat_s)
            for maxima_s, durations_s in pairs:
                for name, values_s in durations_s.items():
                    maxima_s[name] = max(maxima_s[name], float(np.minimum(values_s, caps_s).max()))
    return StationarityLimits(
        position_std_m,
        {
            modality: max(MIN_STATIONARY_S, _DURATION_MARGIN * duration_s)
            for modality, duration_s in max_stationary_s.items()
        },
        {
            name: max(MIN_REPEAT_S, _DURATION_MARGIN * duration_s)
            for name, duration_s in max_repeat_s.items()
            if not is_jaw(name)  # A jaw's angle is constant for as long as it grips an object.
        },
    )


def extend_stationarity_limits(
    limits: StationarityLimits, table: FeatureTable, task_mask: Array
) -> StationarityLimits:
    """Return `limits` extended to the stationary intervals within the tasks of `table`.

    The limits on repeated values do not change.
    """
    added_s = fit_stationarity_limits([table], [task_mask], limits.position_std_m).max_stationary_s
    existing_s = limits.taught_max_stationary_s.get(table.name, {})
    merged_s = {
        modality: max(added_s.get(modality, 0.0), existing_s.get(modality, 0.0))
        for modality in limits.max_stationary_s
    }
    return replace(
        limits, taught_max_stationary_s={**limits.taught_max_stationary_s, table.name: merged_s}
    )


def fit_max_idle_s(examples: Sequence[Example], reference: OodReference) -> float:
    """Return the longest interval between tasks, or without a valid input, within a recording."""
    max_idle_s = MIN_IDLE_S
    for example in examples:
        table = example.table
        is_valid = table.get_any_block_mask(table.blocks.keys() - {BRIGHTNESS})
        if BACKBONE_ASPECT in reference.examples and table.inputs == {VIDEO}:
            ticks = np.flatnonzero(table.get_block_mask(BACKBONE))
            batch = Batch(
                table.stamps_ns[ticks].tolist(), {BACKBONE: table.blocks[BACKBONE][ticks]}
            )
            faults = OodDetector(reference, table.period_s, 1.0).update(batch)
            is_valid[ticks[[tick for tick, _ in faults]]] = False
        is_busy = is_valid & (example.active.any(1) | ~example.known)
        max_idle_s = max(max_idle_s, np.diff(table.times_s[is_busy]).max(initial=0))
    return float(max_idle_s)


def has_rigid_tasks(tables: Sequence[FeatureTable], task_masks: Sequence[Array]) -> bool:
    """Return whether the tasks themselves look like camera moves, as a scripted lift may."""
    rigid_count = 0
    for table, task_mask in zip(tables, task_masks, strict=True):
        flags = map(CameraMoveDetector(table.period_s).update, table.iter_batches())
        rigid_count += int(task_mask[list(chain.from_iterable(flags))].sum())
    return bool(rigid_count > _MAX_RIGID_FRACTION * sum(mask.sum() for mask in task_masks))


def _select_ticks(table: FeatureTable, tick_mask: Array) -> dict[str, Array]:
    """Return each monitored block at the ticks in `tick_mask` that have it."""
    names = (name for name in table.blocks if name != PATCHES)
    return {name: table.blocks[name][tick_mask & table.get_block_mask(name)] for name in names}


def _subsample(rows: Array, max_count: int) -> Array:
    """Return at most `max_count` evenly spaced rows."""
    indices = np.linspace(0, len(rows) - 1, min(max_count, len(rows)), dtype=int)
    return np.take(rows, indices, axis=0)


def _fit_aspect(parts: Sequence[_AspectPoints]) -> tuple[Array, list[str], float]:
    """Return the examples, each one's recording, and a limit from held-out distances."""
    examples, origins = _select_examples(parts)
    distances = np.concatenate(_compute_held_out_distances(parts))
    limit = max(1.0, _DISTANCE_MARGIN * float(np.quantile(distances, 0.99)))
    return examples, [origin.recording for origin in origins], limit


def _fit_backbone_aspect(parts: Sequence[_AspectPoints]) -> tuple[Array, list[str], float]:
    """Like `_fit_aspect`, but points beyond the limit do not become examples."""
    if len({part.group for part in parts}) == 1:  # Hold out each half of the recordings' ticks.
        parts = [
            replace(part, group=str(index), points=half)
            for part in parts
            for index, half in enumerate(np.array_split(part.points, min(2, len(part.points))))
        ]
    distances = _compute_held_out_distances(parts)
    spread = float(np.sqrt(_select_examples(parts)[0].var(0).sum()))
    quantile = float(np.quantile(np.concatenate(distances), _BACKBONE_QUANTILE))
    limit = max(quantile, _MIN_BACKBONE_LIMIT * spread)
    inliers = [
        replace(p, points=p.points[d <= limit]) for p, d in zip(parts, distances, strict=True)
    ]
    examples, origins = _select_examples(inliers)
    return examples, [origin.recording for origin in origins], limit


def _select_examples(parts: Sequence[_AspectPoints]) -> tuple[Array, list[_AspectPoints]]:
    """Return evenly spaced points, and the part that each is from."""
    examples = _subsample(np.concatenate([part.points for part in parts]), _MAX_EXAMPLES)
    part_indices = np.repeat(np.arange(len(parts)), [len(part.points) for part in parts])
    return examples, [parts[index] for index in _subsample(part_indices, _MAX_EXAMPLES)]


def _compute_held_out_distances(parts: Sequence[_AspectPoints]) -> list[Array]:
    """Return each part's distances to the examples of the other groups, if there are any."""
    examples, origins = _select_examples(parts)
    example_groups = np.array([origin.group for origin in origins])
    distances = []
    for part in parts:
        is_other_group = example_groups != part.group
        references = examples[is_other_group] if is_other_group.any() else examples
        distances.append(NearestExampleDistance(references)(part.points))
    return distances
