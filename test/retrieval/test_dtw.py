from functools import cache

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from surgical_task_ros.retrieval import dtw
from surgical_task_ros.retrieval.dtw import VECTOR_SCALE, SubsequenceSearch, find_alignments
from surgical_task_ros.retrieval.embedding import normalize_rows


def create_sequence(frame_count, seed=0):
    vectors = normalize_rows(np.random.default_rng(seed).standard_normal((frame_count, 12)))
    return np.round(VECTOR_SCALE * vectors).astype(np.int8)


def find_best(query, sequence, count, is_blocked=None):
    is_blocked = np.zeros(len(sequence), bool) if is_blocked is None else is_blocked
    return SubsequenceSearch(query / VECTOR_SCALE, sequence, is_blocked).find_best(count)


def compute_reference_distance(query, sequence):
    """Return the lowest mean cost by the recurrence itself."""
    costs = 1 - (query / VECTOR_SCALE) @ (sequence / VECTOR_SCALE).T

    @cache
    def compute_total(row, column):
        if min(row, column) < 0:
            return np.inf
        if row == 0:
            return costs[row, column]
        return costs[row, column] + min(
            compute_total(row - 1, column - 1),
            compute_total(row - 1, column - 2) + 0.1,
            compute_total(row - 2, column - 1) + costs[row - 1, column] + 0.1,
        )

    return min(compute_total(len(query) - 1, end) for end in range(len(sequence))) / len(query)


@pytest.mark.parametrize("query_length", [1, 2, 3, 9, 20])
def test_best_distance_equals_the_recurrence_across_chunks(query_length, monkeypatch):
    monkeypatch.setattr(dtw, "_CHUNK_FRAMES", 37)
    query, sequence = create_sequence(query_length, seed=1), create_sequence(300)
    (best,) = find_best(query, sequence, 1)
    assert best.distance == pytest.approx(compute_reference_distance(query, sequence), abs=1e-5)


def test_slower_and_faster_copies_are_found_with_their_alignments():
    sequence, pattern = create_sequence(400), create_sequence(9, seed=1)
    query = np.repeat(pattern, 2, axis=0)[1:]
    sequence[100:109], sequence[300:334] = pattern, np.repeat(query, 2, axis=0)
    faster, slower = sorted(find_best(query, sequence, 2), key=lambda match: match.path[0])
    assert faster.path.tolist() == np.repeat(range(100, 109), 2)[1:].tolist()
    assert 300 <= slower.path[0] < slower.path[-1] < 334
    assert np.array_equal(sequence[slower.path], query)


def test_matches_are_sorted_and_avoid_each_other_and_blocked_frames():
    is_blocked = np.arange(200) // 20 == 3
    matches = find_best(create_sequence(8, seed=1), create_sequence(200), 1000, is_blocked)
    frames = np.concatenate([np.arange(match.path[0], match.path[-1] + 1) for match in matches])
    assert len(set(frames)) == len(frames) > 120
    assert not is_blocked[frames].any()
    assert np.all(np.diff([match.distance for match in matches]) >= -1e-6)


def test_screening_a_long_sequence_finds_the_matches_of_the_full_search():
    vectors = normalize_rows(gaussian_filter1d(create_sequence(40_000).astype(float), 2, axis=0))
    sequence, is_blocked = np.round(VECTOR_SCALE * vectors).astype(np.int8), np.zeros(40_000, bool)
    query, is_blocked[500:525] = vectors[500:525], True
    expected = SubsequenceSearch(query, sequence, is_blocked).find_best(10)
    actual = find_alignments(query, sequence, is_blocked, 10)
    assert [match.path.tolist() for match in actual] == [match.path.tolist() for match in expected]
