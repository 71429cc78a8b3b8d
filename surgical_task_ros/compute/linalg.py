"""Principal component analysis, linear discriminant analysis and softmax."""

from dataclasses import dataclass

import numpy as np

from surgical_task_ros.core.samples import Array


@dataclass(frozen=True)
class Pca:
    """A PCA projection. Quellec's search fits thousands, so only the leading axes are computed."""

    mean: Array  # (features,)
    axes: Array  # (features, components), by decreasing variance.

    @classmethod
    def fit(cls, rows: Array, max_components: int, energy: float | None = None) -> "Pca":
        """Fit up to `max_components` axes, or the fewest that explain the variance fraction `energy`."""
        from scipy.linalg import eigh  # Inference must not import SciPy.

        mean, feature_count = rows.mean(0), rows.shape[1]
        if not feature_count:
            return cls(mean, np.empty((0, 0), rows.dtype))
        centered = rows - mean
        scatter = centered.T @ centered
        index_range = max(0, feature_count - max_components), feature_count - 1
        variances, axes = eigh(scatter, subset_by_index=index_range, check_finite=False)
        component_count = max_components
        if energy is not None:
            component_count = (
                int(np.searchsorted(np.cumsum(variances[::-1]), energy * scatter.trace())) + 1
            )
        return cls(mean, np.ascontiguousarray(axes[:, ::-1][:, :component_count]))

    def __call__(self, rows: Array) -> Array:
        return np.asarray((rows - self.mean) @ self.axes)


def fit_linear_discriminants(
    rows: Array, scatter: Array, membership: Array, shrinkage: float
) -> tuple[Array, Array]:
    """Return the (features, classes) weights and (classes,) biases of the LDA log-likelihoods.

    `membership` (rows, classes) is each row's weight in its class. `scatter` is the weighted
    `rows.T @ rows`, which callers that fit the same rows many times compute once.
    """
    means, covariance = _compute_class_statistics(rows, scatter, membership)
    weights = np.linalg.solve(covariance + shrinkage * np.eye(len(covariance)), means.T)
    biases = -0.5 * (means.T * weights).sum(0)
    return weights, biases


def fit_discriminant_axes(
    rows: Array, classes: Array, shrinkage: float, weights: Array | None = None
) -> Array:
    """Return (features, classes − 1) axes that whiten the classes and span their mean differences.

    `shrinkage` times the mean variance is added to the diagonal of the covariance. `weights` are
    those of the rows.
    """
    rows = rows.astype(float)
    unique_classes, class_indices = np.unique(classes, return_inverse=True)
    weights = np.ones((len(rows), 1)) if weights is None else weights[:, None]
    weighted_rows = rows * np.sqrt(weights)
    means, covariance = _compute_class_statistics(
        rows, weighted_rows.T @ weighted_rows, weights * np.eye(len(unique_classes))[class_indices]
    )
    ridge = shrinkage * covariance.diagonal().mean() + 1e-9
    variances, directions = np.linalg.eigh(covariance)
    whitening = directions / np.sqrt(np.maximum(variances, 0) + ridge)
    mean_subspace, _ = np.linalg.qr(((means[1:] - means[0]) @ whitening).T)
    return np.asarray(whitening @ mean_subspace)


def _compute_class_statistics(
    rows: Array, scatter: Array, membership: Array
) -> tuple[Array, Array]:
    class_weights = membership.sum(0)
    means = membership.T @ rows / np.maximum(class_weights, 1e-9)[:, None]
    between_scatter = (means.T * class_weights) @ means
    return means, (scatter - between_scatter) / class_weights.sum()


def softmax(logits: Array) -> Array:
    exponentials = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(-1, keepdims=True))
