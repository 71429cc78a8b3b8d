"""Subsequence dynamic time warping (Müller 2007, section 4.4), vectorized along the sequence.

Every step advances the query, so each row depends only on earlier rows. A match may be up to
`MAX_STRETCH` times faster or slower than the query, at a penalty for each frame skipped or repeated.
"""

from dataclasses import dataclass

import numpy as np

from surgical_task_ros.core.samples import Array

MAX_STRETCH = 2
VECTOR_SCALE = 127  # A sequence has unit vectors times this, as int8.
_STRETCH_PENALTY = np.float32(0.1)  # In units of cosine distance.
# A long sequence is first searched at a lower rate, for this many candidate regions per match.
_REGIONS_PER_MATCH = 8
_MIN_SCREENED_QUERY_FRAMES, _MAX_SCREENING_STRIDE = 8, 3
_CHUNK_FRAMES = 8192  # Keeps a chunk's matrices in the processor's cache.


@dataclass(frozen=True)
class Alignment:
    path: Array  # (query frames,): the sequence's frame for each.
    distance: float  # The mean cosine distance, with the penalties.


def find_alignments(
    query: Array, sequence: Array, is_blocked: Array, count: int
) -> list[Alignment]:
    """Return `SubsequenceSearch.find_best`, within the candidate regions if `sequence` is long."""
    region_count, length = _REGIONS_PER_MATCH * count, MAX_STRETCH * len(query)
    if len(query) < _MIN_SCREENED_QUERY_FRAMES or len(sequence) < 4 * region_count * length:
        return SubsequenceSearch(query, sequence, is_blocked).find_best(count)
    stride = min(_MAX_SCREENING_STRIDE, max(2, len(query) // _MIN_SCREENED_QUERY_FRAMES))
    screening = SubsequenceSearch(query[::stride], sequence[::stride], is_blocked[::stride])
    scores = screening.compute_scores()
    maxima = np.maximum.reduceat(scores, np.arange(0, len(scores), length // stride))
    starts = length // stride * stride * np.argpartition(-maxima, region_count)[:region_count]
    is_selected = np.zeros(len(sequence), bool)
    for start in starts.tolist():  # A path that ends in a region starts at most its length earlier.
        is_selected[max(0, start - length - MAX_STRETCH) : start + length + stride] = True
    frames = np.flatnonzero(is_selected)
    follows_gap = np.zeros(len(frames), bool)
    follows_gap[MAX_STRETCH:] = frames[MAX_STRETCH:] - frames[:-MAX_STRETCH] > MAX_STRETCH
    search = SubsequenceSearch(query, sequence[frames], is_blocked[frames] | follows_gap)
    return [Alignment(frames[match.path], match.distance) for match in search.find_best(count)]


class SubsequenceSearch:
    """Aligns (frames, size) unit vectors `query` with a sequence, except its `is_blocked` frames."""

    def __init__(self, query: Array, sequence: Array, is_blocked: Array) -> None:
        self._query = np.asarray(query / VECTOR_SCALE, np.float32)
        self._sequence, self._is_blocked = sequence, is_blocked.copy()
        self._max_length = MAX_STRETCH * len(query)

    def compute_scores(self) -> Array:
        """Return the total similarity of the best path that ends at each frame."""
        scores = np.empty(len(self._sequence), np.float32)
        for start in range(0, len(scores), _CHUNK_FRAMES):
            self._update_scores(scores, start, start + _CHUNK_FRAMES)
        return scores

    def find_best(self, count: int) -> list[Alignment]:
        """Return up to `count` alignments that do not overlap, nearest first."""
        scores = self.compute_scores()
        alignments: list[Alignment] = []
        while len(alignments) < count and scores[end := int(scores.argmax())] > -np.inf:
            path = self._trace_path(end)
            alignments.append(Alignment(path, max(0.0, 1 - float(scores[end]) / len(path))))
            self._is_blocked[path[0] : end + 1] = True
            self._update_scores(scores, path[0], end + self._max_length)
        return alignments

    def _update_scores(self, scores: Array, start: int, stop: int) -> None:
        first = max(0, start - self._max_length)
        totals = _accumulate(self._compute_similarities(first, stop))
        scores[start:stop] = totals[-1, start - first :]

    def _compute_similarities(self, start: int, stop: int) -> Array:
        similarities = self._query @ self._sequence[start:stop].astype(np.float32).T
        similarities[:, self._is_blocked[start:stop]] = -np.inf
        return np.asarray(similarities)

    def _trace_path(self, end: int) -> Array:
        first = max(0, end - self._max_length)
        similarities = self._compute_similarities(first, end + 1)
        totals = _accumulate(similarities)
        path = np.empty(len(totals), int)
        row, column = len(totals) - 1, end - first
        while row > 0:
            options = [(totals[row - 1, column - 1], 1, 1)]
            if column >= 2:
                options.append((totals[row - 1, column - 2] - _STRETCH_PENALTY, 1, 2))
            if row >= 2:
                repeated = totals[row - 2, column - 1] + similarities[row - 1, column]
                options.append((repeated - _STRETCH_PENALTY, 2, 1))
            _, row_step, column_step = max(options)
            path[row - row_step + 1 : row + 1] = column
            row, column = row - row_step, column - column_step
        path[0] = column
        return np.asarray(first + path)


def _accumulate(similarities: Array) -> Array:
    """Return for each cell the highest total similarity of a path from any cell of the first row."""
    totals = np.empty_like(similarities)
    totals[0], totals[1:, 0] = similarities[0], -np.inf
    best = np.empty_like(similarities[0, 1:])
    for row in range(1, len(totals)):
        previous = totals[row - 1]
        if row > 1:
            np.add(totals[row - 2, :-1], similarities[row - 1, 1:], out=best)
        else:
            best.fill(-np.inf)
        np.maximum(best[1:], previous[:-2], out=best[1:])
        best -= _STRETCH_PENALTY
        np.maximum(best, previous[:-1], out=best)
        np.add(best, similarities[row, 1:], out=totals[row, 1:])
    return totals
