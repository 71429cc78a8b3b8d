"""Archives: labeled ticks of the training recordings, each with its vectors and its tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import NO_TASK
from surgical_task_ros.storage.serialization import StateDict

_ENTRY_FIELDS = ("has_view", "recording", "time_s", "active", "weight", "next_task")


@dataclass(frozen=True)
class Query:
    """Vectors to compare with the mean of each entry's `views`."""

    views: tuple[str, ...]
    vectors: Array  # (ticks, size)


@dataclass(frozen=True)
class Neighbor:
    recording: str
    time_s: float
    tasks: tuple[str, ...]
    distance: float


@dataclass(frozen=True)
class Archive:
    """Labeled entries. A view is the output of one branch of the encoder, such as video alone."""

    task: str  # Empty for the "no task" archive, and for one that all tasks share.
    encoder: str  # The key of the queries that search this archive.
    tasks: tuple[str, ...]
    recordings: tuple[str, ...]
    vectors: Mapping[str, Array]  # (entries, size) by view.
    has_view: Array  # (entries, views). The vector of a missing view is zero.
    recording: Array  # (entries,): indices into `recordings`.
    time_s: Array  # (entries,)
    active: Array  # (entries, tasks)
    weight: Array  # (entries,): weights in a k-NN vote.
    next_task: Array  # (entries,): the index of the task that started next, or `NO_TASK`.

    def __post_init__(self) -> None:
        count = len(self)
        if not (
            all(vectors.ndim == 2 and len(vectors) == count for vectors in self.vectors.values())
            and self.has_view.shape == (count, len(self.vectors))
            and self.active.shape == (count, len(self.tasks))
            and self.recording.shape == self.weight.shape == self.next_task.shape == (count,)
            and np.all(self.weight > 0)
            and np.all((self.recording >= 0) & (self.recording < len(self.recordings)))
            and np.all((self.next_task >= NO_TASK) & (self.next_task < len(self.tasks)))
        ):
            raise ValueError("the archive's arrays have inconsistent shapes or out-of-range values")

    def __len__(self) -> int:
        return len(self.time_s)

    def find_rows_with_view(self, view: str) -> Array:
        return np.flatnonzero(self.has_view[:, list(self.vectors).index(view)])

    def get_mean_vectors(self, views: Sequence[str]) -> Array:
        """Return the (entries, size) mean over `views`."""
        return np.asarray(np.mean([self.vectors[view] for view in views], 0, dtype=np.float32))

    def count_entries_by_recording(self) -> dict[str, int]:
        counts = np.bincount(self.recording, minlength=len(self.recordings)).tolist()
        return {name: count for name, count in zip(self.recordings, counts, strict=True) if count}

    def get_recording_mask(self, recording: str) -> Array:
        """Return the (entries,) mask of the entries from `recording`."""
        return np.array([name == recording for name in self.recordings], bool)[self.recording]

    def get_neighbor(self, row: int, distance: float) -> Neighbor:
        recording = self.recordings[self.recording[row]]
        tasks = tuple(self.tasks[index] for index in np.flatnonzero(self.active[row]))
        return Neighbor(recording, float(self.time_s[row]), tasks, distance)

    def select_rows(self, rows: Array) -> "Archive":
        """Return an archive of `rows`, without the names of recordings that have no entry left."""
        fields = {name: getattr(self, name)[rows] for name in _ENTRY_FIELDS}
        old_indices, new_indices = np.unique(fields["recording"], return_inverse=True)
        fields["recording"] = new_indices.astype(np.int32)
        return replace(
            self,
            recordings=tuple(self.recordings[index] for index in old_indices),
            vectors={view: vectors[rows] for view, vectors in self.vectors.items()},
            **fields,
        )

    def subsample_entries(self, max_count: int) -> "Archive":
        """Return an archive with at most `max_count` entries of each class."""
        if len(self) <= max_count:
            return self
        return self.select_rows(sample_rows(self.active, self.recording, max_count))

    def reindex_tasks(self, tasks: Sequence[str]) -> "Archive":
        """Return an archive whose task columns are exactly `tasks`."""
        new_indices = [tasks.index(task) if task in tasks else NO_TASK for task in self.tasks]
        active = np.zeros((len(self), len(tasks)), bool)
        for old_index, new_index in enumerate(new_indices):
            if new_index != NO_TASK:
                active[:, new_index] = self.active[:, old_index]
        next_task = np.array([*new_indices, NO_TASK], np.int16)[self.next_task]
        return replace(self, tasks=tuple(tasks), active=active, next_task=next_task)

    def concatenate(self, other: "Archive") -> "Archive":
        """Return this archive followed by `other`, which must have the same tasks and views."""
        recordings = tuple(dict.fromkeys([*self.recordings, *other.recordings]))
        new_indices = np.array([recordings.index(name) for name in other.recordings], np.int32)
        other = replace(other, recordings=recordings, recording=new_indices[other.recording])
        fields: StateDict = {
            name: np.concatenate([getattr(self, name), getattr(other, name)])
            for name in _ENTRY_FIELDS
        }
        vectors = {
            view: np.concatenate([self.vectors[view], other.vectors[view]]) for view in self.vectors
        }
        return replace(self, recordings=recordings, vectors=vectors, **fields)


def sample_rows(active: Array, recordings: Array, max_count: int) -> Array:
    """Return the sorted indices of at most `max_count` rows of each class.

    The rows are evenly spaced, and divided as evenly as possible among the recordings.

    Args:
        active: (rows, tasks). Rows with the same active tasks form a class.
        recordings: (rows,), the index of each row's recording.
        max_count: The limit for each class.
    """
    classes = np.unique(np.packbits(active, axis=1), axis=0, return_inverse=True)[1].ravel()
    selected = [np.empty(0, int)]
    for label in np.unique(classes):
        class_rows = np.flatnonzero(classes == label)
        indices, sizes = np.unique(recordings[class_rows], return_counts=True)
        remaining_count = max_count
        # Shortest first, so that the quota that a recording cannot fill goes to the longer ones.
        for position, index in enumerate(indices[np.argsort(sizes, kind="stable")]):
            rows = class_rows[recordings[class_rows] == index]
            quota = min(len(rows), round(remaining_count / (len(indices) - position)))
            offsets = (np.arange(quota) + 0.5) * len(rows) / max(quota, 1)
            selected.append(rows[offsets.astype(int)])
            remaining_count -= quota
    return np.sort(np.concatenate(selected))


def select_distinct_neighbors(
    archive_distances: Sequence[tuple[Archive, Array]], count: int, min_separation_s: float
) -> list[Neighbor]:
    """Return the `count` nearest entries, no two within `min_separation_s` in one recording.

    `archive_distances` pairs each archive with its (entries,) distances.
    """
    candidates = [
        archive.get_neighbor(row, float(distances[row]))
        for archive, distances in archive_distances
        for row in np.argsort(distances)[: 64 * count]
        if np.isfinite(distances[row])
    ]
    neighbors: list[Neighbor] = []
    for candidate in sorted(candidates, key=lambda neighbor: neighbor.distance):
        if len(neighbors) == count:
            break
        if not any(
            neighbor.recording == candidate.recording
            and abs(neighbor.time_s - candidate.time_s) < min_separation_s
            for neighbor in neighbors
        ):
            neighbors.append(candidate)
    return neighbors
