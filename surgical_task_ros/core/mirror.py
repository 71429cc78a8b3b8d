"""Left-right reflection of samples, which maps a left-handed surgeon to a right-handed one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from surgical_task_ros.core.samples import Array, Frame, Jaw, Pose, Sample

_LENGTH_UNIT_M = 0.07  # A distance between two tools that counts as much as a unit of direction.


def pair_arms(arms: Sequence[str]) -> dict[str, str]:
    """Return the arm that takes each arm's role. The first two by name exchange theirs."""
    pair = sorted(arms)[:2]
    return dict(zip(arms, arms, strict=True)) | dict(zip(pair, reversed(pair), strict=True))


@dataclass(frozen=True)
class Mirror:
    """A reflection in the plane through the origin that is normal to the coordinate `axis`."""

    axis: int
    partners: Mapping[str, str]  # From `pair_arms`.
    frame_ids: Mapping[str, str]  # The `frame_id` of each arm's partner, by the arm's own.

    @classmethod
    def from_mean_poses(
        cls, mean_poses: Mapping[str, Array], frame_ids: Mapping[str, str]
    ) -> "Mirror":
        """Return the reflection along the axis on which the paired tools differ most, or along x.

        Args:
            mean_poses: By arm, (2, 3): the tool's mean position in meters, and its mean z axis.
            frame_ids: By arm, where known.
        """
        partners, separation = pair_arms(list(mean_poses)), np.zeros(3)
        for arm, partner in partners.items():
            position_m, direction = abs(mean_poses[arm] - mean_poses[partner])
            separation += position_m / _LENGTH_UNIT_M + direction
        exchanged_ids = {
            frame_ids[arm]: frame_ids[partner]
            for arm, partner in partners.items()
            if arm != partner and frame_ids.get(arm) and frame_ids.get(partner)
        }
        return cls(int(separation.argmax()), partners, exchanged_ids)

    @property
    def signs(self) -> Array:
        """The (3,) diagonal of the reflection matrix."""
        return np.where(np.arange(3) == self.axis, np.float32(-1), np.float32(1))

    def map_input(self, name: str) -> str:
        """Return the input that the samples of the input `name` become, and vice versa."""
        arm, separator, suffix = name.partition("/")
        return self.partners.get(arm, arm) + separator + suffix

    def apply(self, sample: Sample) -> Sample:
        """Return the reflected sample. Signals and pauses are unchanged."""
        if isinstance(sample, Frame):
            return replace(
                sample,
                pixels=lambda: cv2.flip(sample.pixels(), 1),
                subsampled_pixels=lambda: cv2.flip(sample.get_subsampled_rows(), 1),
                yuv=None,
            )
        if isinstance(sample, Jaw):
            return Jaw(sample.stamp_ns, self.map_input(sample.arm), sample.angle)
        return self._reflect_pose(sample) if isinstance(sample, Pose) else sample

    def _reflect_pose(self, pose: Pose) -> Pose:
        position = [-value if i == self.axis else value for i, value in enumerate(pose.position)]
        x, y, z, w = (q if i in (self.axis, 3) else -q for i, q in enumerate(pose.orientation))
        # The tool's own axis of that index is reversed to keep its frame right-handed. Its z axis
        # is the shaft, so a half turn about y reverses its x axis instead.
        orientation = (-z, w, x, -y) if self.axis == 2 else (x, y, z, w)
        frame_id = self.frame_ids.get(pose.frame_id, pose.frame_id)
        return Pose(pose.stamp_ns, self.map_input(pose.arm), position, orientation, frame_id)
