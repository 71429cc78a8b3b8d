"""Signal preprocessing that the segmentation methods share."""

from collections.abc import Sequence

import numpy as np

from surgical_task_ros.core.errors import InputError, map_valid
from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import get_forward_fill_indices
from surgical_task_ros.features.table import FeatureTable

MIN_TICKS = 10  # A shorter recording cannot be segmented.


def skip_short_tables(tables: Sequence[FeatureTable]) -> list[FeatureTable]:
    """Return the tables with at least `MIN_TICKS` ticks. If there is none, raise `InputError`."""
    return map_valid(_check_length, tables)


def _check_length(table: FeatureTable) -> FeatureTable:
    if len(table) < MIN_TICKS:
        raise InputError(
            f"{table.name}: too short to segment ({len(table)} ticks; the minimum is {MIN_TICKS})"
        )
    return table


def fill_forward(table: FeatureTable, block: str) -> Array:
    """Return a feature block, (ticks, ...), with the last value held where its input is missing."""
    indices = get_forward_fill_indices(table.get_block_mask(block))
    return np.asarray(table.blocks[block][indices], np.float32)


def standardize(signals: Array) -> Array:
    """Return one recording's z-scores, which depend less on the robot's setup and the surgeon's posture."""
    std = signals.std(0)
    is_constant = std <= 1e-6 * (1 + np.abs(signals).max(0))
    return np.asarray((signals - signals.mean(0)) / np.where(is_constant, np.inf, std))


def subsample_rows(arrays: Sequence[Array], max_rows: int = 20_000) -> Array:
    """Concatenate evenly spaced rows of all `arrays`, at most about `max_rows` in total."""
    stride = -(-sum(map(len, arrays)) // max_rows)
    return np.concatenate([array[::stride] for array in arrays])


def stack_offsets(signals: Array, offsets: Sequence[int]) -> Array:
    """Return the rows at `offsets` from each row, (rows, len(offsets) × n), clamped at the ends."""
    rows = np.arange(len(signals))
    return np.hstack([signals[np.clip(rows + offset, 0, len(signals) - 1)] for offset in offsets])
