"""Subsequence search with other libraries. Each returns the first and last frames of its matches."""

from collections.abc import Sequence

import numpy as np

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.samples import filter_arms, is_jaw
from surgical_task_ros.features.kinematics import ANGULAR_VELOCITY, POSITION, VELOCITY, Z_AXIS
from surgical_task_ros.features.loading import load_tables
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.retrieval.index import select_index_features
from surgical_task_ros.segmentation.signals import fill_forward, standardize

STRIDE = 2  # From 10 Hz to the 5 Hz of `search`.


def read_standardized_kinematics(
    recordings: Sequence[Recording],
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return each recording's times and (frames, 26) values, standardized within the recording."""
    features = select_index_features(recordings[0], recordings, None)
    vectors, series = [POSITION, Z_AXIS, VELOCITY, ANGULAR_VELOCITY], {}
    for table in load_tables(recordings, features, ExecutionContext(), require_all_inputs=True):
        parts = [fill_forward(table, arm)[:, vectors] for arm in filter_arms(features.inputs)]
        parts += [fill_forward(table, jaw)[:, :1] for jaw in filter(is_jaw, features.inputs)]
        values = np.hstack([part.reshape(len(part), -1) for part in parts])[table.has_input]
        times_s = table.times_s[table.has_input]
        series[table.name] = times_s[::STRIDE], standardize(values)[::STRIDE].astype(float)
    return series


def search_with_dtaidistance(
    query: np.ndarray, sequence: np.ndarray, count: int
) -> list[tuple[int, int]]:
    from dtaidistance.subsequence.dtw import subsequence_alignment

    alignment = subsequence_alignment(query, sequence, use_c=True)
    return [tuple(match.segment) for match in alignment.kbest_matches_fast(count)]


def search_with_mass(query: np.ndarray, sequence: np.ndarray, count: int) -> list[tuple[int, int]]:
    import stumpy

    # The channels are already standardized. Normalizing each window again scores lower.
    distances = sum(
        stumpy.mass(*pair, normalize=False) ** 2 for pair in zip(query.T, sequence.T, strict=True)
    )
    matches = []
    for _ in range(count):
        start = int(distances.argmin())
        matches.append((start, start + len(query) - 1))
        distances[max(0, start - len(query) + 1) : start + len(query)] = np.inf
    return matches


PEERS = {"dtaidistance": search_with_dtaidistance, "stumpy MASS": search_with_mass}
