"""Kernel ridge regression, with quantiles from its held-out predictions."""

import numpy as np

from surgical_task_ros.core.samples import Array

_RIDGE = 1.0  # Relative to the kernel's maximum.
_QUANTILE_BANDWIDTH = 0.25  # In standard deviations of the target.
_GRID = np.linspace(-3, 3, 121)  # Predictions, in the same unit, at which quantiles are tabulated.


class KernelRegression:
    """Fits (rows, outputs) `targets` of (rows, size) `points`, with a Gaussian kernel of unit width."""

    def __init__(self, points: Array, targets: Array, groups: Array) -> None:
        self._points = np.ascontiguousarray(points.T, np.float32)
        self._half_squared_norms = (self._points**2).sum(0) / 2
        squared_norms = (points**2).sum(1)
        kernel = np.exp(points @ points.T - (squared_norms[:, None] + squared_norms) / 2)
        inverse = np.linalg.inv(kernel + _RIDGE * np.eye(len(points)))
        self._means = targets.mean(0)
        coefficients = inverse @ (targets - self._means)
        self._coefficients = coefficients.astype(np.float32)
        # (rows, outputs): each row's prediction without its group, in closed form.
        self.held_out_predictions = targets.copy()
        for group in np.unique(groups):
            rows = np.flatnonzero(groups == group)
            self.held_out_predictions[rows] -= np.linalg.solve(
                inverse[np.ix_(rows, rows)], coefficients[rows]
            )

    def predict(self, points: Array) -> Array:
        """Return the (rows, outputs) predictions at float32 `points`."""
        half_squared_norms = (points * points).sum(1, keepdims=True) / 2
        kernel = np.exp(points @ self._points - self._half_squared_norms - half_squared_norms)
        return np.asarray(kernel @ self._coefficients + self._means)


class QuantileTable:
    """Maps a standardized prediction to quantiles of the values whose predictions were similar."""

    def __init__(self, predictions: Array, values: Array, levels: tuple[float, ...]) -> None:
        order = np.argsort(values, kind="stable")
        logits = -(((_GRID[:, None] - predictions[order]) / _QUANTILE_BANDWIDTH) ** 2) / 2
        cumulative = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1)
        indices = (cumulative[..., None] < cumulative[:, -1:, None] * levels).sum(1)
        self._quantiles = np.ascontiguousarray(values[order][indices].T)

    def __call__(self, predictions: Array) -> list[Array]:
        """Return each level's quantiles, interpolated so that they are continuous."""
        return [np.interp(predictions, _GRID, quantiles) for quantiles in self._quantiles]
