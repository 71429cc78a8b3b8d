"""The stored references for out-of-distribution (OOD) and stationarity detection.

An encoder maps even invalid input near some task, so these describe the inputs themselves: the
image's texture and color or its backbone embedding, each tool's position and direction, and each jaw's angle.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from surgical_task_ros.core.samples import Array

# The units of an arm's examples. A distance of 1 is always in distribution, as for a moved rig.
POSITION_UNIT_M, DIRECTION_UNIT = 0.07, 1.5
# Lower bounds: a few recordings without pauses do not show that surgeons never pause.
MIN_STATIONARY_S, MIN_REPEAT_S = 3.0, 2.0
MIN_IDLE_S = 60.0  # The same, for the time without a valid input that ends an operation.


@dataclass(frozen=True)
class OodReference:
    """The training distribution of each aspect of the inputs, and the range of each scalar."""

    examples: Mapping[str, Array]  # (examples, size) by aspect.
    limits: Mapping[str, float]  # The maximum distance to the nearest example, by aspect.
    jaw_ranges_rad: Mapping[str, Sequence[float]]
    origins: Mapping[str, Sequence[str]]  # The recording of each example, by aspect.
    # An unfamiliar scene stays so until its distance is below this fraction of the limit.
    scene_hysteresis: float = 0.8
    signal_ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)

    def compute_mean_poses(self, arms: Iterable[str]) -> dict[str, Array]:
        """Return each arm's (2, 3) mean position in meters and z axis."""
        units = np.array([[POSITION_UNIT_M], [DIRECTION_UNIT]])
        means = {arm: self.examples[arm].mean(0) for arm in arms if arm in self.examples}
        return {arm: mean.reshape(2, 3) * units for arm, mean in means.items()}

    def remove_recordings(self, recordings: Container[str]) -> "OodReference":
        """Return a reference without the examples from `recordings`.

        An aspect that has no other examples keeps them, since the model still takes that input.
        """
        examples, origins = dict(self.examples), dict(self.origins)
        for aspect, names in self.origins.items():
            if rows := [row for row, name in enumerate(names) if name not in recordings]:
                examples[aspect] = examples[aspect][rows]
                origins[aspect] = [names[row] for row in rows]
        return replace(self, examples=examples, origins=origins)


@dataclass(frozen=True)
class StationarityLimits:
    """How long an input may be stationary or repeat, fitted on the ticks within tasks."""

    position_std_m: float  # The standard deviation of a tool's position.
    max_stationary_s: Mapping[str, float]  # For the video, and for all kinematics together.
    max_repeat_s: Mapping[str, float]  # For the video, and for each arm.
    # `max_stationary_s` by taught recording, so that removing a recording removes its limits.
    taught_max_stationary_s: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    def remove_recordings(self, names: Container[str]) -> "StationarityLimits":
        """Return limits without those of the taught recordings in `names`."""
        taught_limits = self.taught_max_stationary_s
        remaining = {name: taught_limits[name] for name in taught_limits if name not in names}
        return replace(self, taught_max_stationary_s=remaining)

    def get_max_stationary_s(self, kind: str) -> float:
        """Return the largest limit of training and of the taught recordings."""
        all_limits = (self.max_stationary_s, *self.taught_max_stationary_s.values())
        return max(limits[kind] for limits in all_limits)


def compute_position_std_m(positions: Sequence[Array]) -> float:
    """Return the pooled standard deviation of (n, 3) position arrays, each of one arm."""
    variances = [arm_positions.var(0).mean() for arm_positions in positions]
    return max(1e-4, float(np.sqrt(np.mean(variances))) if variances else 0)
