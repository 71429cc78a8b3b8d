"""The metadata that a model stores for each training or taught recording."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import Labels
from surgical_task_ros.features.config import PATCHES
from surgical_task_ros.features.table import FeatureTable


@dataclass(frozen=True)
class RecordingInfo:
    """`labels` allow the transition prior to be refitted without the recording."""

    name: str
    duration_s: float
    labels: Labels | None
    is_taught: bool  # Added after training, so the networks do not depend on it.
    digests: tuple[str, ...]  # Hashes of its features, which identify it under another name.

    @classmethod
    def from_table(cls, table: FeatureTable, *, is_taught: bool = False) -> "RecordingInfo":
        # Models are shared, and a label file's other columns may hold notes on a patient.
        labels = table.labels and replace(
            table.labels, spans=tuple(replace(span, attributes=()) for span in table.labels.spans)
        )
        return cls(table.name, table.duration_s, labels, is_taught, compute_digests(table))

    @property
    def is_manual(self) -> bool:
        return self.labels is not None and not self.labels.is_predicted

    def get_times_s(self, period_s: float) -> Array:
        return np.arange(round(self.duration_s / period_s)) * period_s


def compute_digests(table: FeatureTable) -> tuple[str, ...]:
    """Return a hash of each non-constant block. Different recordings can share a constant jaw."""
    return tuple(
        hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()[:16]
        for block, values in table.blocks.items()
        if block != PATCHES and np.ptp(values[table.get_block_mask(block)], axis=0).any()
    )
