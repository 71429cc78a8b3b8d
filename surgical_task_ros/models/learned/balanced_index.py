"""Class distances for a backbone's views, in which every operation has a similar weight.

Phases differ in duration a hundredfold, and the frames of one operation resemble each other. With
unweighted neighbors, a long phase of one operation would attract every unusual frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from surgical_task_ros.compute.linalg import fit_discriminant_axes
from surgical_task_ros.core.samples import Array
from surgical_task_ros.models.archive import Archive

_HALF_WEIGHT_COUNT = 3  # A recording with this many rows of a class has half a long one's weight.


def compute_balanced_weights(classes: Array, recordings: Array) -> Array:
    """Return (rows,) weights whose sum is about 1 for each class of each recording."""
    _, cells, counts = np.unique(
        classes * (recordings.max() + 1) + recordings, return_inverse=True, return_counts=True
    )
    return np.asarray(1 / (counts[cells] + _HALF_WEIGHT_COUNT))


@dataclass(frozen=True)
class _Entries:
    vectors: Array
    classes: Array
    weights: Array

    @classmethod
    def from_archives(cls, class_archives: Sequence[Archive], view: str) -> "_Entries":
        pairs = [(archive, archive.find_rows_with_view(view)) for archive in class_archives]
        classes = np.repeat(np.arange(len(pairs)), [len(rows) for _, rows in pairs])
        recordings = np.concatenate([archive.recording[rows] for archive, rows in pairs])
        vectors = np.concatenate([archive.vectors[view][rows] for archive, rows in pairs])
        return cls(vectors, classes, compute_balanced_weights(classes, recordings))


class BalancedDistanceIndex:
    """The distance to each class in one view, along linear discriminants.

    Args:
        all_archives: One archive for each class, from which the discriminants are fitted.
        searched_archives: A sample of each of those archives.
        view: The view.
        neighbor_fractions: For each class, the fraction of its entries' weight that is neighbors.
        shrinkage: As in `fit_discriminant_axes`.
    """

    def __init__(
        self,
        all_archives: Sequence[Archive],
        searched_archives: Sequence[Archive],
        view: str,
        neighbor_fractions: Sequence[float],
        shrinkage: float,
    ) -> None:
        entries = _Entries.from_archives(all_archives, view)
        axes = fit_discriminant_axes(entries.vectors, entries.classes, shrinkage, entries.weights)
        self._axes, self._fractions = axes.astype(np.float32), np.minimum(neighbor_fractions, 1)
        entries = _Entries.from_archives(searched_archives, view)
        masks = [entries.classes == index for index in range(len(searched_archives))]
        self.has_class = np.array([mask.any() for mask in masks])
        self._points = [np.ascontiguousarray((entries.vectors[m] @ self._axes).T) for m in masks]
        self._weights = [entries.weights[mask] / entries.weights[mask].sum() for mask in masks]

    def search(self, vectors: Array) -> Array:
        """Return the (ticks, classes) weighted mean squared distances to the nearest entries."""
        queries = (vectors[:, None] @ self._axes).swapaxes(1, 2)
        means = np.zeros((len(vectors), len(self._points)))
        for index in np.flatnonzero(self.has_class):
            squared_distances = ((queries - self._points[index]) ** 2).sum(1)
            order, fraction = squared_distances.argsort(1), self._fractions[index]
            # The farthest neighbor counts in part, which keeps the result continuous.
            cumulative_weights = np.minimum(self._weights[index][order].cumsum(1), fraction)
            weights = np.diff(cumulative_weights, axis=1, prepend=0) / fraction
            means[:, index] = (np.take_along_axis(squared_distances, order, 1) * weights).sum(1)
        return means
