"""The spans of indexed recordings that are most like a clip."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import TIME_TOLERANCE_S
from surgical_task_ros.retrieval.dtw import MAX_STRETCH, VECTOR_SCALE, find_alignments
from surgical_task_ros.retrieval.index import RecordingIndex

_MAX_QUERY_FRAMES = 64  # For a longer query, consecutive frames are averaged.
_END_TOLERANCE_S = 2.0  # Labels may end this long after the inputs that are indexed.


@dataclass(frozen=True)
class Match:
    recording: str
    start_s: float
    end_s: float
    distance: float  # The mean cosine distance along the alignment, with penalties for its pace.
    alignment_s: Sequence[tuple[float, float]] = ()  # Pairs of times in the query and in the match.

    def to_json(self) -> dict[str, float | str]:
        """Return the match as `--json` prints it."""
        return {key: getattr(self, key) for key in ("recording", "start_s", "end_s", "distance")}


def check_interval(start_s: float, end_s: float) -> None:
    if not 0 <= start_s < end_s < np.inf:
        raise InputError(f"the query from {start_s:g} s to {end_s:g} s: needs 0 ≤ start < end")


class Searcher:
    """Searches `indexes`, which are concatenated once for all queries of a similar length."""

    def __init__(self, indexes: Sequence[RecordingIndex]) -> None:
        self._indexes = indexes
        self._positions = {index.name: position for position, index in enumerate(indexes)}
        self._sequence: tuple[int, Array, Array, list[int]] | None = None

    def find_matches(
        self, query: RecordingIndex, start_s: float, end_s: float, count: int
    ) -> list[Match]:
        """Return up to `count` matches that overlap neither each other nor the query, nearest first."""
        check_query(query, start_s, end_s)
        frames = query.get_frame_slice(start_s, end_s)
        factor = -((frames.start - frames.stop) // _MAX_QUERY_FRAMES)
        sequence, is_blocked, offsets = self._get_sequence(factor)
        if (position := self._positions.get(query.name)) is not None:
            # The frame before the query may cover its start.
            first = max(0, frames.start - int(query.times_s[frames.start] > start_s)) // factor
            is_blocked = is_blocked.copy()
            is_blocked[offsets[position] + first : offsets[position] - (-frames.stop // factor)] = 1
        vectors = _pool_frames(query.vectors[frames], factor) / VECTOR_SCALE
        query_times_s = [start_s, *query.times_s[frames][factor::factor].tolist(), end_s]
        matches = []
        for alignment in find_alignments(vectors, sequence, is_blocked, count):
            position = int(np.searchsorted(offsets, alignment.path[0], "right")) - 1
            index, path = self._indexes[position], factor * (alignment.path - offsets[position])
            times_s = [*index.times_s[path].tolist(), index.get_end_s(path[-1] + factor - 1)]
            times_s = [round(max(0.0, time_s), 3) for time_s in times_s]
            pairs = tuple(zip(query_times_s, times_s, strict=True))
            distance = round(alignment.distance, 4)
            matches.append(Match(index.name, times_s[0], times_s[-1], distance, pairs))
        return matches

    def _get_sequence(self, factor: int) -> tuple[Array, Array, list[int]]:
        """Return all vectors, the mask of the frames between recordings, and each one's offset."""
        if not self._sequence or self._sequence[0] != factor:
            parts = [_pool_frames(index.vectors, factor) for index in self._indexes]
            *offsets, length = accumulate((len(part) + MAX_STRETCH for part in parts), initial=0)
            sequence = np.zeros((length, parts[0].shape[1]), np.int8)
            is_blocked = np.ones(length, bool)
            for offset, part in zip(offsets, parts, strict=True):
                frames = slice(offset, offset + len(part))
                sequence[frames], is_blocked[frames] = part, False
            self._sequence = factor, sequence, is_blocked, offsets
        return self._sequence[1:]


def check_query(query: RecordingIndex, start_s: float, end_s: float) -> None:
    check_interval(start_s, end_s)
    description = f"{query.name}: the query from {start_s:g} s to {end_s:g} s"
    if start_s >= query.duration_s or end_s > query.duration_s + max(
        _END_TOLERANCE_S, query.period_s
    ):
        raise InputError(f"{description} is outside the recording of {query.duration_s:.1f} s")
    if min(end_s, query.duration_s) - start_s < 2 * query.period_s - TIME_TOLERANCE_S:
        raise InputError(f"{description} is shorter than two ticks, {2 * query.period_s:.3g} s")


def _pool_frames(vectors: Array, factor: int) -> Array:
    """Return the mean direction of every `factor` consecutive vectors, in the same scale."""
    if factor == 1:
        return vectors
    sums = np.add.reduceat(vectors, np.arange(0, len(vectors), factor), dtype=np.float32)
    norms = np.linalg.norm(sums, axis=1, keepdims=True)
    return np.asarray(np.round(VECTOR_SCALE * sums / (norms + 1e-9)), np.int8)
