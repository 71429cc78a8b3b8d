"""All hierarchy levels of a segmentation, so that the review page can switch between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from surgical_task_ros.core.spans import Span, find_unlabeled_spans
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.segmentation.auto.clusterer import AutoClusterer
from surgical_task_ros.segmentation.result import find_cluster_runs
from surgical_task_ros.segmentation.segmenter import Segmenter


@dataclass(frozen=True)
class HierarchyLevels:
    levels: Sequence[Sequence[int]]  # (levels, states): the cluster of each state.
    # (start_s, end_s, state) by recording name. The state is None in a gap in the data.
    segments: Mapping[str, Sequence[tuple[float, float, int | None]]]


def has_levels(segmenter: Segmenter) -> bool:
    return isinstance(segmenter.clusterer, AutoClusterer)


def compute_levels(segmenter: Segmenter, tables: Sequence[FeatureTable]) -> HierarchyLevels | None:
    """Return the levels and each recording's states, or None if `segmenter` has no hierarchy."""
    if not isinstance(clusterer := segmenter.clusterer, AutoClusterer):
        return None
    hierarchy, segments = clusterer.hierarchy, {}
    states = np.arange(hierarchy.levels.shape[1])
    identity = replace(hierarchy, levels=states[None], selected_level=0)
    state_clusterer = replace(clusterer, hierarchy=identity)
    for table in filter(clusterer.accepts, tables):
        runs = find_cluster_runs(table, *state_clusterer.predict(table), segmenter.max_gap_s)
        gaps = find_unlabeled_spans((Span(run.start_s, run.end_s, "") for run in runs), 0.0)
        rows: list[tuple[float, float, int | None]] = [
            *((round(run.start_s, 3), round(run.end_s, 3), run.cluster) for run in runs),
            *((round(gap.start_s, 3), round(gap.end_s, 3), None) for gap in gaps),
        ]
        rows.sort(key=lambda row: row[0])
        segments[table.name] = [row for row in rows if row[1] > row[0]]
    return HierarchyLevels(hierarchy.levels.tolist(), segments)
