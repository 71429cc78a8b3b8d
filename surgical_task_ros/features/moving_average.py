"""An exponential moving average, computed for a batch of ticks as one matrix product."""

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.table import BATCH_TICKS, apply_in_batches


class MovingAverage:
    def __init__(self, initial: Array, decay: float) -> None:
        self._average = initial[None]
        lags = np.arange(1, BATCH_TICKS + 1)[:, None] - np.arange(BATCH_TICKS + 1)
        weights = np.where(lags >= 0, decay ** abs(lags), 0)
        weights[:, 1:] *= 1 - decay  # The first column weights the previous average.
        weights[weights < 1e-12] = 0  # Denormal numbers are slow.
        self._weights = weights.astype(np.float32)

    def update(self, rows: Array) -> Array:
        """Return the exponential moving average after each of the next (ticks, size) `rows`."""
        if len(rows) > BATCH_TICKS:
            return apply_in_batches(self.update, rows)
        averages = self._weights[: len(rows), : len(rows) + 1] @ np.concatenate(
            [self._average, rows]
        )
        self._average = averages[-1:].copy()
        return np.asarray(averages)
