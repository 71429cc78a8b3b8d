"""The instant feature vector (Quellec 2014, section 4.1): all inputs, concatenated and standardized."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from surgical_task_ros.core.samples import Array, list_primary_inputs
from surgical_task_ros.features.kinematics import (
    KinematicScaler,
    gather_kinematics,
    get_signal_mask,
)
from surgical_task_ros.features.table import FeatureTable

_MAX_FIT_TICKS = 100_000


def _subsample_blocks(
    tables: Sequence[FeatureTable], blocks: Sequence[str]
) -> tuple[dict[str, Array], int]:
    """Return `blocks` at evenly spaced ticks of all tables, NaN where missing, and the tick count."""
    stride = -(-sum(map(len, tables)) // _MAX_FIT_TICKS)
    subsampled = {}
    for block in blocks:
        template = next(table.blocks[block][:1] for table in tables if block in table.blocks)
        parts = [
            t.blocks.get(block, np.broadcast_to(template * np.nan, (len(t), *template.shape[1:])))
            for t in tables
        ]
        subsampled[block] = np.concatenate([part[::stride] for part in parts])
    return subsampled, len(subsampled[blocks[0]])


def _fit_scaler(tables: Sequence[FeatureTable], inputs: Sequence[str]) -> KinematicScaler:
    blocks, tick_count = _subsample_blocks(tables, inputs)
    arms, scalars = gather_kinematics(blocks, inputs, tick_count)
    return KinematicScaler.fit(arms, scalars, get_signal_mask(inputs))


@dataclass(frozen=True)
class InstantFeatures:
    """Maps blocks to standardized (ticks, features) vectors. A missing value becomes 0, the mean."""

    video: str  # The name of the video block, or empty.
    video_size: int
    kinematics: Sequence[str]
    scaler: KinematicScaler | None
    mean: Array
    std: Array

    @classmethod
    def fit(
        cls, tables: Sequence[FeatureTable], video: str, kinematics: Sequence[str]
    ) -> "InstantFeatures":
        blocks, tick_count = _subsample_blocks(tables, [*filter(None, [video]), *kinematics])
        scales = _fit_scaler(tables, kinematics) if list_primary_inputs(kinematics) else None
        video_size = blocks[video][0].size if video else 0
        unstandardized = cls(video, video_size, kinematics, scales, np.zeros(1), np.ones(1))
        vectors = unstandardized._concatenate_blocks(blocks, tick_count)
        return replace(
            unstandardized, mean=np.nanmean(vectors, 0), std=np.maximum(np.nanstd(vectors, 0), 1e-3)
        )

    def __call__(self, blocks: Mapping[str, Array], tick_count: int) -> Array:
        vectors = (self._concatenate_blocks(blocks, tick_count) - self.mean) / self.std
        vectors[np.isnan(vectors)] = 0
        return np.asarray(vectors)

    def transform_table(self, table: FeatureTable) -> Array:
        return self(table.blocks, len(table))

    def _concatenate_blocks(self, blocks: Mapping[str, Array], tick_count: int) -> Array:
        if self.video in blocks:
            parts = [blocks[self.video].reshape(tick_count, -1)]
        else:
            parts = [np.full((tick_count, self.video_size), np.nan, np.float32)]
        if self.scaler:
            parts.append(
                self.scaler.transform(*gather_kinematics(blocks, self.kinematics, tick_count))
            )
        return np.concatenate(parts, axis=-1, dtype=np.float32)
