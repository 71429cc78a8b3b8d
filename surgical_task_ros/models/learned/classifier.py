"""Task probabilities from the distances to each class's nearest archive entries.

A class is a set of tasks that were active together, or "no task". A task's probability is the sum
over the classes that contain it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from surgical_task_ros.compute.linalg import fit_discriminant_axes, softmax
from surgical_task_ros.core.samples import KINEMATICS, Array
from surgical_task_ros.features.config import BACKBONE
from surgical_task_ros.models.archive import Archive
from surgical_task_ros.models.learned.balanced_index import BalancedDistanceIndex
from surgical_task_ros.models.learned.config import (
    EMBEDDINGS_KEY,
    FRAME_VIEW,
    HINDSIGHT_SUFFIX,
    EncoderConfig,
    ViewConfig,
)
from surgical_task_ros.models.learned.phase_chain import (
    PhaseFilter,
    fit_legacy_chain,
    fit_phase_chain,
    iter_class_paths,
)
from surgical_task_ros.models.model import Predictions, Queries
from surgical_task_ros.models.recording_info import RecordingInfo

_EPSILON = 1e-9  # Added to a probability, so that its logarithm is finite.
_MIN_SQUARED_DISTANCE = 0.01  # Nearer to 0, the square root would amplify rounding errors.
_PADDING_SQUARED_NORM = 1e30  # Of the points that pad a class with fewer entries.


class DistanceClassifier:
    """Fuses the class likelihoods of each view. Those of a backbone pass through a Markov chain.

    Archives that are not in `k_by_task` use the median ratio of k to the number of entries.
    """

    def __init__(
        self,
        archives: Sequence[Archive],
        k_by_task: Mapping[str, int],
        reported_tasks: Sequence[str],
        recordings: Sequence[RecordingInfo],
        period_s: float,
        temperature: float,
        config: EncoderConfig,
    ) -> None:
        self._full_archives = archives
        archives = [archive.subsample_entries(config.max_searched_entries) for archive in archives]
        self._archives, self._temperature, self._config = archives, temperature, config
        self._reported_tasks, tasks = reported_tasks, archives[0].tasks
        fractions = {
            archive.task: k_by_task[archive.task] / len(archive)
            for archive in archives
            if archive.task in k_by_task
        }
        default_fraction = median(fractions.values())
        self._class_archives = [part for archive in archives for part in _split_by_class(archive)]
        self._neighbor_fractions = [
            fractions.get(archive.task, default_fraction) for archive in self._class_archives
        ]
        self.classes = np.array([archive.active[0] for archive in self._class_archives])
        columns = [tasks.index(task) for task in reported_tasks]
        self._has_task = self.classes[:, columns].astype(float)
        self._indexes: dict[str, ClassDistanceIndex | BalancedDistanceIndex | None] = {}
        self._backbone_weight = min(1.0, period_s / config.decorrelation_s) ** 0.5
        self._backbone_view = FRAME_VIEW if config.phases else BACKBONE
        self._chain = None
        if config.phases or BACKBONE in archives[0].vectors:
            paths = list(iter_class_paths(recordings, tasks, self.classes, period_s))
            self._chain = (
                fit_phase_chain(paths, len(self.classes), period_s, config.phases)
                if config.phases
                else fit_legacy_chain(paths, len(self.classes), config.pseudo_count)
            )

    def create_stream(self, current_task: str | None = None) -> "DistanceClassifierStream":
        posterior = None
        if current_task in self._reported_tasks:
            posterior = self._has_task[:, self._reported_tasks.index(current_task)]
        elif current_task is not None:
            posterior = np.ones(len(self.classes))
        phase_filter = self._chain.create_filter(posterior) if self._chain else None
        return DistanceClassifierStream(self, phase_filter)

    def predict(self, batches: Sequence[Queries]) -> Iterator[Predictions]:
        return map(self.to_predictions, self.predict_classes(batches), batches)

    def predict_classes(self, batches: Sequence[Queries]) -> Iterator[Array]:
        """Yield the offline (ticks, classes) probabilities of each batch of a whole recording."""
        likelihoods = [self.compute_likelihoods(queries) for queries in batches]
        if self._chain and (with_video := [views for views in likelihoods if BACKBONE in views]):
            parts = [views[BACKBONE] for views in with_video]
            posteriors = self._chain.smooth(np.concatenate(parts))
            offsets = np.cumsum([len(part) for part in parts])[:-1]
            for views, part in zip(with_video, np.split(posteriors, offsets), strict=True):
                views[BACKBONE] = part
        return map(self.fuse_views, likelihoods)

    def compute_distances(self, queries: Queries, task: int | None) -> list[tuple[Archive, Array]]:
        """Compare whole embeddings, which hold more information than the discriminants."""
        results = []
        for archive in self._archives:
            sums, view_counts = np.zeros(len(archive)), np.zeros(len(archive))
            for query in queries[EMBEDDINGS_KEY]:
                rows = archive.find_rows_with_view(query.views[0])
                offsets = archive.vectors[query.views[0]][rows] - query.vectors[-1]
                sums[rows] += np.linalg.norm(offsets, axis=1)
                view_counts[rows] += 1
            means = np.where(view_counts > 0, sums / np.maximum(view_counts, 1), np.inf)
            results.append((archive, means))
        return results

    def prepare(self) -> None:
        for view in self._archives[0].vectors:
            if not view.endswith(HINDSIGHT_SUFFIX):
                self._get_index(view)

    def compute_likelihoods(self, queries: Queries) -> dict[str, Array]:
        """Return normalized (ticks, classes) likelihoods by view. `BACKBONE` combines its views."""
        all_logits: dict[str, Array] = {}
        for query in queries[EMBEDDINGS_KEY]:
            view = query.views[0]
            logits = self.compute_logits(view, query.vectors)
            if view_config := self._get_view_config(view):
                view, logits = BACKBONE, all_logits.get(BACKBONE, 0) + view_config.weight * logits
            all_logits[view] = logits
        return {view: softmax(x).astype(float) + _EPSILON for view, x in all_logits.items()}

    def compute_logits(self, view: str, vectors: Array) -> Array:
        """Return the (ticks, classes) log-likelihoods of `vectors`, up to a constant."""
        if not (index := self._get_index(view)):
            return np.zeros((len(vectors), len(self.classes)))
        scale = self._backbone_weight if view == BACKBONE else 1
        if view_config := self._get_view_config(view):
            scale = self._backbone_weight * view_config.scale
        return np.where(
            index.has_class, -scale / self._temperature * index.search(vectors), -np.inf
        )

    def fuse_views(self, likelihoods: Mapping[str, Array]) -> Array:
        """Return each class's weighted geometric mean over the views that have entries of it."""
        logit_sum: Array | float = 0.0
        weights = np.zeros(len(self.classes))
        for view, probabilities in likelihoods.items():
            if index := self._get_index(self._backbone_view if view == BACKBONE else view):
                weight = self._config.kinematic_weight if view.startswith(KINEMATICS) else 1.0
                logits = np.log(probabilities + _EPSILON)
                if view == BACKBONE:
                    logits /= self._config.phase_temperature
                logit_sum = logit_sum + weight * index.has_class * logits
                weights += weight * index.has_class
        if not weights.any():
            return np.zeros_like(probabilities)
        return softmax(np.where(weights > 0, logit_sum / np.maximum(weights, _EPSILON), -np.inf))

    def to_predictions(self, class_probabilities: Array, queries: Queries) -> Predictions:
        task_probabilities = class_probabilities @ self._has_task
        return Predictions(np.minimum(1, task_probabilities), queries)

    def _get_index(self, view: str) -> "ClassDistanceIndex | BalancedDistanceIndex | None":
        """Return the index of `view`, or None if all entries with that view have been removed."""
        if view not in self._indexes:
            self._indexes[view] = self._build_index(view)
        return self._indexes[view]

    def _build_index(self, view: str) -> "ClassDistanceIndex | BalancedDistanceIndex | None":
        archives, fractions = self._class_archives, self._neighbor_fractions
        entries = [archive.vectors[view][archive.find_rows_with_view(view)] for archive in archives]
        if not any(map(len, entries)):
            return None
        if config := self._get_view_config(view):
            full = [part for archive in self._full_archives for part in _split_by_class(archive)]
            return BalancedDistanceIndex(full, archives, view, fractions, config.shrinkage)
        counts = [
            math.ceil(round(fraction * len(vectors), 6))
            for fraction, vectors in zip(fractions, entries, strict=True)
        ]
        return ClassDistanceIndex(entries, counts, self._config.shrinkage)

    def _get_view_config(self, view: str) -> ViewConfig | None:
        phases = self._config.phases
        return phases.views.get(view.removesuffix(HINDSIGHT_SUFFIX)) if phases else None


@dataclass(frozen=True)
class DistanceClassifierStream:
    classifier: DistanceClassifier
    phase_filter: PhaseFilter | None

    def update(self, queries: Queries) -> Predictions:
        likelihoods = self.classifier.compute_likelihoods(queries)
        if self.phase_filter and BACKBONE in likelihoods:
            likelihoods[BACKBONE] = self.phase_filter.update(likelihoods[BACKBONE])
        return self.classifier.to_predictions(self.classifier.fuse_views(likelihoods), queries)


class ClassDistanceIndex:
    """The distance to each class in one view, along the linear discriminants of the entries.

    The discriminants are refitted in closed form whenever the archives change, so a taught class
    also gets the directions that separate it. With a few hundred entries per class in a few
    dimensions, brute-force search is faster than a graph.
    """

    def __init__(
        self, entries: Sequence[Array], neighbor_counts: Sequence[int], shrinkage: float
    ) -> None:
        """Take the (entries, size) vectors and the number of neighbors of each class."""
        entry_counts = np.array([len(vectors) for vectors in entries])
        self.has_class = entry_counts > 0
        classes = np.repeat(np.arange(len(entries)), entry_counts)
        axes = fit_discriminant_axes(np.concatenate(entries), classes, shrinkage)
        self._axes = axes.astype(np.float32)
        self._shape = len(entries), entry_counts.max()
        points = np.zeros((*self._shape, self._axes.shape[1]), np.float32)
        squared_norms = np.full(self._shape, _PADDING_SQUARED_NORM, np.float32)
        k_by_class = np.minimum(neighbor_counts, entry_counts)
        self._rank_weights = np.zeros((len(entries), k_by_class.max()), np.float32)
        for index, (vectors, k) in enumerate(zip(entries, k_by_class, strict=True)):
            projected = vectors @ self._axes
            points[index, : len(vectors)] = projected
            squared_norms[index, : len(vectors)] = (projected**2).sum(1)
            # Harmonic weights give each decade of ranks the same total, so that either a few close
            # entries, such as a correction adds, or the bulk of the class can be decisive.
            weights = 1 / np.arange(1, k + 1)
            self._rank_weights[index, :k] = weights / weights.sum()
        # A query with its squared norm and a 1 appended, times this, gives the squared distances.
        self._factors = np.vstack(
            [-2 * np.concatenate(points).T, np.ones(squared_norms.size), squared_norms.ravel()],
            dtype=np.float32,
        )

    def search(self, vectors: Array) -> Array:
        """Return the (ticks, classes) rank-weighted mean distances to the nearest entries."""
        queries = np.ones((len(vectors), len(self._factors)), np.float32)
        queries[:, :-2] = projected = vectors @ self._axes
        queries[:, -2] = (projected * projected).sum(1)
        squared_distances = (queries @ self._factors).reshape(len(vectors), *self._shape)
        squared_distances.sort()
        nearest = squared_distances[..., : self._rank_weights.shape[1]]
        distances = np.maximum(nearest, _MIN_SQUARED_DISTANCE)
        np.sqrt(distances, out=distances)
        return np.asarray((distances.swapaxes(0, 1) @ self._rank_weights[..., None])[..., 0].T)


def _split_by_class(archive: Archive) -> Iterator[Archive]:
    """Yield each class's entries. An entry of several tasks counts only in the first's archive."""
    for active in np.unique(archive.active, axis=0):
        if not active.any() or archive.tasks[active.argmax()] == archive.task:
            yield archive.select_rows(np.flatnonzero((archive.active == active).all(1)))
