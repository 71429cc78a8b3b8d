"""A scripted suturing exercise whose pace, style and order depend on a seed, and its recording."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from surgical_task_ros.core.samples import (
    VIDEO,
    Array,
    Frame,
    Jaw,
    Pose,
    Sample,
    get_jaw_input,
    to_ns,
)
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.io.annotations.table import write_labels
from surgical_task_ros.io.kinematics.table import KINEMATICS_SUFFIX, write_kinematics
from surgical_task_ros.io.video.writer import write_video
from surgical_task_ros.simulation.scene import Scene, SceneState, compute_stitch_points


def record_operation(directory: Path, seed: int, stitches: int = 4) -> Path:
    """Write the video, the kinematics and the ground-truth labels, and return the video's path."""
    operation, name = Operation(seed, stitches), f"synthetic_{seed}"
    directory.mkdir(parents=True, exist_ok=True)
    write_video(
        video := directory / f"{name}.mp4",
        (sample for sample in operation.iter_samples() if isinstance(sample, Frame)),
        RATE_HZ,
    )
    write_kinematics(directory / f"{name}{KINEMATICS_SUFFIX}", INPUTS[1:], operation.iter_samples())
    write_labels(directory / f"{name}.csv", operation.labels)
    return video


ARMS = ("PSM1", "PSM2")
INPUTS = (VIDEO, *(name for arm in ARMS for name in (arm, get_jaw_input(arm))))
REACH, POSITION, PUSH, PULL = "Reach for needle", "Position needle", "Push needle", "Pull thread"
TRANSFER, ADJUST = "Transfer needle", "Adjust grip"
RATE_HZ = 30
_RIGHT, _LEFT = 0, 1
_JAW_OPEN, _JAW_CLOSED = 0.8, 0.0
_INITIAL_ARMS = np.array(
    [[0.035, 0.005, 0.095, 0, _JAW_CLOSED], [-0.035, 0.005, 0.095, 0, _JAW_CLOSED]]
)
_Target = tuple[float | None, ...]  # x, y, z, roll and jaw angle. None keeps the previous value.


@dataclass(frozen=True)
class _Keyframe:
    """The state at `end_s`. The rows of `arms` are x, y, z, roll and jaw, in the endoscope's frame."""

    end_s: float
    arms: Array
    needle_arm: int | None
    stitch_count: int


class Operation:
    def __init__(self, seed: int, stitches: int = 4) -> None:
        self._rng = rng = np.random.default_rng(seed)
        self._duration_scale, self._position_noise_m = (
            rng.uniform(0.8, 1.2),
            rng.uniform(0.0005, 0.0015),
        )
        self._rig_offset = rng.normal(0, 0.003, 3)
        self._tremor = rng.uniform([0.3, 0, 1e-4], [2.5, 2 * math.pi, 2.5e-4], (2, 3, 3))
        self._stitch_points = compute_stitch_points(stitches)
        self._scene = Scene(seed, self._stitch_points + self._rig_offset)
        self._keyframes = [_Keyframe(0.0, _INITIAL_ARMS, None, 0)]
        self._spans: list[Span] = []
        self._generate_keyframes()
        self.labels = Labels(tuple(self._spans))
        self.duration_s = self._keyframes[-1].end_s
        self._keyframe_times_s = [keyframe.end_s for keyframe in self._keyframes]

    def iter_samples(self) -> Iterator[Sample]:
        for index in range(int(self.duration_s * RATE_HZ)):
            stamp_ns, state = to_ns(index / RATE_HZ), self._interpolate_state(index / RATE_HZ)
            yield Frame(stamp_ns, partial(self._scene.render, state))
            for arm, (x, y, z, roll, jaw), side in zip(
                ARMS, state.arms.tolist(), (-1, 1), strict=True
            ):
                yield Pose(
                    stamp_ns, arm, (x, y, z), _compute_quaternion(side * 1.0 + 6 * x, roll), "ECM"
                )
                yield Jaw(stamp_ns, arm, jaw)

    def get_task_at(self, time_s: float) -> str:
        return next((span.task for span in self._spans if span.start_s <= time_s < span.end_s), "")

    def _generate_keyframes(self) -> None:
        rng, move, center = self._rng, self._add_keyframe, np.array([0.0, 0.0, 0.092])
        open_jaw, close_jaw = (
            (None, None, None, None, _JAW_OPEN),
            (None, None, None, None, _JAW_CLOSED),
        )
        move("", 1.2)
        move(
            REACH,
            1.8,
            right=(*self._scene.initial_needle_position - self._rig_offset, 0, _JAW_OPEN),
        )
        move(REACH, 0.6, right=close_jaw, needle_arm=_RIGHT)
        for stitch_count, (entry_point, exit_point) in enumerate(self._stitch_points, 1):
            for _ in range(rng.choice(3, p=[0.55, 0.35, 0.1])):
                right: _Target = (0.012, -0.012, 0.088, 0.9, _JAW_CLOSED)
                move(ADJUST, 0.9, right, (-0.002, -0.012, 0.088, -0.8, _JAW_OPEN))
                move(
                    ADJUST, 0.9, (None, None, None, -0.5, 0.3), (None, None, None, 0.6, _JAW_CLOSED)
                )
                move(
                    ADJUST,
                    0.7,
                    (None, None, None, 0.3, _JAW_CLOSED),
                    (-0.015, None, None, 0, _JAW_CLOSED),
                )
            right = (*entry_point + np.array([0.007, 0, -0.002]), -0.9, _JAW_CLOSED)
            move(POSITION, 2.0, right, tuple(_INITIAL_ARMS[_LEFT]))
            right = (*entry_point + np.array([0.003, 0, 0.002]), 0.4, _JAW_CLOSED)
            move(PUSH, 1.8, right, (*exit_point - np.array([0.012, 0, 0.003]), 0, _JAW_OPEN))
            right = (*entry_point, 1.3, _JAW_CLOSED)
            move(PUSH, 1.4, right, (*exit_point - np.array([0.005, 0, 0]), 0, _JAW_OPEN))
            move(PULL, 0.4, open_jaw, close_jaw, needle_arm=_LEFT, stitch_count=stitch_count)
            right = (0.028, 0.008, 0.095, 0, _JAW_CLOSED)
            move(PULL, 2.4, right, (-0.04, rng.uniform(-0.025, -0.01), 0.08, -1, _JAW_CLOSED))
            if rng.random() < 0.3:
                move("", rng.uniform(1.2, 2.2))
            offset = np.array([0.004, 0, 0])
            move(
                TRANSFER, 1.8, (*center + offset, 0, _JAW_OPEN), (*center - offset, 0, _JAW_CLOSED)
            )
            move(TRANSFER, 0.6, close_jaw, open_jaw, needle_arm=_RIGHT)
        move("", 1.5, left=close_jaw)

    def _add_keyframe(
        self,
        task: str,
        duration_s: float,
        right: _Target = (),
        left: _Target = (),
        *,
        needle_arm: int | None = None,
        stitch_count: int = 0,
    ) -> None:
        """Append a motion to the `right` and `left` targets, with random noise and duration."""
        last = self._keyframes[-1]
        arms = last.arms.copy()
        for arm, target in enumerate((right, left)):
            for column, value in enumerate(target):
                if value is not None:
                    noise_std = self._position_noise_m if column < 3 else 0.06
                    arms[arm, column] = value + self._rng.normal(0, noise_std)
        end_s = last.end_s + duration_s * self._duration_scale * self._rng.lognormal(0, 0.15)
        needle_arm = last.needle_arm if needle_arm is None else needle_arm
        self._keyframes.append(
            _Keyframe(end_s, arms, needle_arm, max(stitch_count, last.stitch_count))
        )
        if task:
            start_s = last.end_s
            if self._spans and (self._spans[-1].task, self._spans[-1].end_s) == (task, start_s):
                start_s = self._spans.pop().start_s
            self._spans.append(Span(start_s, end_s, task))

    def _interpolate_state(self, time_s: float) -> SceneState:
        index = int(np.searchsorted(self._keyframe_times_s, time_s, "right"))
        start, end = self._keyframes[index - 1], self._keyframes[index]
        fraction = (time_s - start.end_s) / (end.end_s - start.end_s)
        arms = start.arms + (end.arms - start.arms) * fraction**2 * (3 - 2 * fraction)
        rate_hz, phase, amplitude = np.moveaxis(self._tremor, -1, 0)
        arms[:, :3] += self._rig_offset + amplitude * np.sin(2 * math.pi * rate_hz * time_s + phase)
        return SceneState(arms, start.needle_arm, start.stitch_count)


def _compute_quaternion(yaw: float, roll: float) -> tuple[float, float, float, float]:
    """Return the quaternion of `yaw` about the camera's y axis, then `roll` about the tool's z axis."""
    sy, cy, sr, cr = math.sin(yaw / 2), math.cos(yaw / 2), math.sin(roll / 2), math.cos(roll / 2)
    return sy * sr, sy * cr, cy * sr, cy * cr
