"""A fitted segmenter. It is stored so that later recordings get the same cluster names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.segmentation.pmdd import PmddConfig, merge_similar_segments

CLUSTER_PREFIX = "cluster_"


class Clusterer(Protocol):
    """The fitted part of a method: a dataclass of arrays and plain values, with a stored schema."""

    @property
    def requires_all_inputs(self) -> bool:
        """Whether a recording is rejected if one of the segmenter's inputs is missing."""

    def predict(self, table: FeatureTable) -> tuple[Array, Array]:
        """Return the clusters, (ticks,), and the signals that were clustered, (ticks, n)."""

    def accepts(self, table: FeatureTable) -> bool:
        """Return whether `table` has the inputs that `predict` requires."""

    def find_transition_states(self, table: FeatureTable) -> Array | None:
        """Return the indices of the clustered ticks, or None unless only transitions are clustered."""


@dataclass(frozen=True)
class Segmenter:
    method: str
    features: FeatureConfig
    clusterer: Clusterer
    pmdd: PmddConfig | None  # None disables the merging of similar adjacent segments.
    autoencoder: Mapping[str, Array] | None = None
    cluster_order: Sequence[int] = ()  # By median first occurrence. It determines the names.
    max_gap_s: float = 0.0  # A longer gap in the data ends a segment and stays unlabeled.

    def predict(self, table: FeatureTable) -> tuple[Array, Array]:
        """Return the clusters after PMDD, (ticks,), and the clustered signals, (ticks, n)."""
        clusters, signals = self.clusterer.predict(table)
        if self.pmdd:
            clusters = merge_similar_segments(clusters, signals, self.pmdd)
        return clusters, signals

    def get_cluster_name(self, cluster: int) -> str:
        order = self.cluster_order
        index = order.index(cluster) if cluster in order else len(order) + cluster
        return f"{CLUSTER_PREFIX}{index + 1}"
