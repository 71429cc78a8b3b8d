"""Dynamic time warping (Zhao 2018, Eq. 4 and 5)."""

import numpy as np

from surgical_task_ros.compute.runtime import jit_compile
from surgical_task_ros.core.samples import Array


def resample_segment(segment: Array, length: int) -> Array:
    """Interpolate `segment` to (length, n), so that neither a measure nor its cost depends on duration."""
    positions = np.linspace(0, len(segment) - 1, length)
    lower, upper = positions.astype(int), np.ceil(positions).astype(int)
    fraction = (positions % 1)[:, None]
    return np.asarray(segment[lower] * (1 - fraction) + segment[upper] * fraction)


@jit_compile
def compute_dtw(a: Array, b: Array) -> tuple[float, int]:
    """Return the summed Euclidean distance along the optimal warping path, and the path's length."""
    costs = np.full((len(a) + 1, len(b) + 1), np.inf)
    path_lengths = np.zeros(costs.shape, np.int64)
    costs[0, 0] = 0
    for i in range(len(a)):
        for j in range(len(b)):
            row, column = i, j  # The cheapest predecessor of the cell (i + 1, j + 1).
            if costs[i, j + 1] < costs[row, column]:
                row, column = i, j + 1
            if costs[i + 1, j] < costs[row, column]:
                row, column = i + 1, j
            squared_distance = 0.0
            for k in range(a.shape[1]):
                squared_distance += (a[i, k] - b[j, k]) ** 2
            costs[i + 1, j + 1] = costs[row, column] + squared_distance**0.5
            path_lengths[i + 1, j + 1] = path_lengths[row, column] + 1
    return costs[-1, -1], path_lengths[-1, -1]
