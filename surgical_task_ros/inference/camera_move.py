"""Detection of a camera move from poses in the endoscope's frame: all tools move as one rigid body.

The robot holds the tools still meanwhile, so the move lasts until they change relative to each other.
"""

import math
from collections import deque
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from surgical_task_ros.core.samples import Array, filter_arms, is_jaw
from surgical_task_ros.features.config import get_block_input
from surgical_task_ros.features.kinematics import POSITION, VELOCITY, X_AXIS
from surgical_task_ros.features.table import Batch

_WINDOWS_S = (0.2, 1.0)  # The first detects a fast move early, and the second a slow one.
_MIN_DISPLACEMENT_M = 0.001  # Of every tool tip, within a window.
_MAX_DEFORMATION_RATIO = 0.25  # The change of the tools' geometry, relative to that displacement.
_RESUME_DEFORMATION_M = 0.002
_LEVER_M = 0.03  # Converts the angles of tools and jaws to lengths.

# The tips, and the geometry of their batch with their index in it.
_State = tuple[Sequence[list[float]], "_BatchGeometry", int]


class _BatchGeometry:
    """Computed on first use, since most ticks are rejected by their tips alone."""

    def __init__(self, batch: Batch, arms: Sequence[str], jaws: Sequence[str]) -> None:
        self._blocks, self._arms, self._jaws = batch.blocks, arms, jaws

    @cached_property
    def lengths_m(self) -> Array:
        """Each tick's distances between the tips and the ends of their axes, then jaw openings."""
        arms = np.stack([self._blocks[arm] for arm in self._arms], 1)
        tips = arms[:, :, POSITION, None]
        points = np.concatenate([tips, tips + _LEVER_M * arms[:, :, X_AXIS:VELOCITY]], 2)
        offsets = points[:, 0, :, None] - points[:, 1:].reshape(len(arms), 1, -1, 3)
        distances = np.sqrt((offsets * offsets).sum(3)).reshape(len(arms), -1)
        return np.hstack([distances, *(_LEVER_M * self._blocks[jaw][:, :1] for jaw in self._jaws)])


def _compute_deformation_m(start: _State, end: _State) -> float:
    return float(abs(start[1].lengths_m[start[2]] - end[1].lengths_m[end[2]]).max())


class CameraMoveDetector:
    """Checks one stream. It requires at least two arms."""

    def __init__(self, period_s: float) -> None:
        self._lags = sorted({max(1, round(window_s / period_s)) for window_s in _WINDOWS_S})
        self._history = deque[_State](maxlen=self._lags[-1])
        self._block_names: list[str] = []
        self._arms: list[str] = []
        self._jaws: list[str] = []
        self._held_state: _State | None = None  # At the detection of the current move.

    def update(self, batch: Batch) -> list[bool]:
        """Return for each tick whether the camera moves, or the tools have been still since."""
        if (names := list(batch.blocks)) != self._block_names:
            arms, jaws = (
                filter_arms(sorted(map(get_block_input, names))),
                sorted(filter(is_jaw, names)),
            )
            if (arms, jaws) != (self._arms, self._jaws):
                self._history.clear()
                self._held_state = None
            self._block_names, self._arms, self._jaws = names, arms, jaws
        if len(self._arms) < 2:
            return [False] * len(batch)
        tips = zip(*(batch.blocks[arm][:, POSITION].tolist() for arm in self._arms), strict=True)
        geometry = _BatchGeometry(batch, self._arms, self._jaws)
        return [self._update_tick((row, geometry, tick)) for tick, row in enumerate(tips)]

    def _update_tick(self, state: _State) -> bool:
        if self._held_state:
            if _compute_deformation_m(self._held_state, state) > _RESUME_DEFORMATION_M:
                self._held_state = None
                self._history.clear()
        else:
            for lag in self._lags:
                if lag <= len(self._history) and _is_rigid_move(self._history[-lag], state):
                    self._held_state = state
                    break
        self._history.append(state)
        return self._held_state is not None


def _is_rigid_move(start: _State, end: _State) -> bool:
    displacement_m = min(map(math.dist, start[0], end[0]))
    limit_m = _MAX_DEFORMATION_RATIO * displacement_m
    return (
        displacement_m > _MIN_DISPLACEMENT_M
        # One of the distances, which rejects most ticks at a fraction of the cost.
        and abs(math.dist(*start[0][:2]) - math.dist(*end[0][:2])) < limit_m
        and _compute_deformation_m(start, end) < limit_m
    )
