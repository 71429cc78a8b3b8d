"""Alignment of mirrored positions with the workspace of the unmirrored recordings.

`Mirror` reflects in a plane through the origin, which suits poses in the endoscope's frame. In
another frame, the plane lies between the arms, or each arm has an origin of its own. Each of these
three hypotheses is a translation, and the one that has fitted the stream best so far is applied.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from surgical_task_ros.core.mirror import Mirror
from surgical_task_ros.core.samples import Array, filter_arms
from surgical_task_ros.features.kinematics import POSITION, Z_AXIS
from surgical_task_ros.features.table import FeatureTable


class MirrorAligner:
    """Aligns one stream with `mean_poses`, as in `Mirror.from_mean_poses`."""

    def __init__(self, mean_poses: Mapping[str, Array]) -> None:
        mirror = Mirror.from_mean_poses(mean_poses, {})
        self._centers = {arm: pose[0] for arm, pose in mean_poses.items()}
        own_offsets = {
            arm: self._centers[arm] - mirror.signs * self._centers[partner]
            for arm, partner in mirror.partners.items()
        }
        plane_offset = own_offsets[min(own_offsets)] * (mirror.signs < 0) if own_offsets else 0
        self._offsets = {  # (hypotheses, 3)
            arm: np.array([0 * offset, plane_offset, offset]) for arm, offset in own_offsets.items()
        }
        self._costs = np.zeros((1, 3))

    def update(self, blocks: Mapping[str, Array]) -> dict[str, Array]:
        """Return the next ticks' `blocks` with aligned positions. NaN marks a missing arm."""
        aligned = dict(blocks)
        if not (arms := sorted(self._offsets.keys() & blocks.keys())):
            return aligned
        errors = [
            blocks[arm][:, POSITION, None] + (self._offsets[arm].astype(float) - self._centers[arm])
            for arm in arms
        ]
        costs = np.vstack([self._costs, np.nansum(np.square(errors), (0, 3))]).cumsum(0)[1:]
        self._costs = costs[-1:]
        for arm in arms:
            aligned[arm] = blocks[arm].copy()
            aligned[arm][:, POSITION] += self._offsets[arm][costs.argmin(1)]
        return aligned


def align_table(table: FeatureTable, mean_poses: Mapping[str, Array]) -> FeatureTable:
    """Return `table` aligned with `mean_poses`, if it is mirrored."""
    if not table.is_mirrored:
        return table
    return replace(table, blocks=MirrorAligner(mean_poses).update(table.blocks), is_mirrored=False)


def compute_mean_poses(tables: Sequence[FeatureTable]) -> dict[str, Array]:
    """Return each arm's (2, 3) mean position and z axis."""
    poses: dict[str, list[Array]] = {}
    for table in tables:
        for arm in filter_arms(table.inputs):
            if (mask := table.get_block_mask(arm)).any():
                poses.setdefault(arm, []).append(table.blocks[arm][mask][:, [POSITION, Z_AXIS]])
    return {arm: np.concatenate(poses[arm]).mean(0, dtype=float) for arm in sorted(poses)}
