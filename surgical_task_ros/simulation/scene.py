"""Rendering of the synthetic operation: a suture pad, two instruments, a needle and its thread."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from surgical_task_ros.core.samples import Array

WIDTH, HEIGHT = 640, 480
_FOCAL_LENGTH_PX = 600
_PAD_DEPTH_M = 0.1
_FRACTIONAL_BITS = 4  # OpenCV's fractional bits, for subpixel motion.
_THREAD_COLOR = (120, 50, 30)


@dataclass(frozen=True)
class SceneState:
    arms: Array  # (2, 5): x, y, z, roll and jaw angle of the right and the left arm.
    needle_arm: int | None  # The index of the arm that holds the needle.
    stitch_count: int


def compute_stitch_points(count: int) -> Array:
    """Return (count, 2, 3) needle entry and exit points, in meters, on both sides of the wound."""
    return np.array(
        [
            [[0.007, y, _PAD_DEPTH_M], [-0.007, y, _PAD_DEPTH_M]]
            for y in np.linspace(-0.018, 0.018, count)
        ]
    )


def _project_points(points: Array) -> Array:
    return np.asarray(
        points[..., :2] / points[..., 2:3] * _FOCAL_LENGTH_PX + (WIDTH / 2, HEIGHT / 2)
    )


def _draw_polyline(
    image: Array, points: Array | list[Array], color: tuple[int, int, int], width: float
) -> None:
    fixed_points = np.round(np.asarray(points) * 2**_FRACTIONAL_BITS).astype(np.int32)
    cv2.polylines(
        image, [fixed_points], False, color, max(1, round(width)), cv2.LINE_AA, _FRACTIONAL_BITS
    )


def _to_unit_vector(angle: float) -> Array:
    return np.array([math.cos(angle), math.sin(angle)])


class Scene:
    def __init__(self, seed: int, holes: Array) -> None:
        self._seed, self._holes = seed, holes
        self.initial_needle_position = holes[0, 0] + [0.014, -0.008, 0]

    @cached_property
    def _background(self) -> Array:
        rng = np.random.default_rng(self._seed)
        texture = sum(
            amplitude
            * cv2.resize(
                rng.normal(size=(HEIGHT // cell_size, WIDTH // cell_size)),
                (WIDTH, HEIGHT),
                interpolation=cv2.INTER_CUBIC,
            )
            for cell_size, amplitude in ((80, 0.03), (16, 0.02), (4, 0.015))
        )
        y, x = np.mgrid[-1 : 1 : HEIGHT * 1j, -1 : 1 : WIDTH * 1j]
        illumination = (1 + texture) * np.exp(-0.55 * (x**2 + y**2)) * rng.uniform(0.92, 1.05)
        image: Array = np.clip(illumination[..., None] * (150, 160, 235), 0, 255).astype(np.uint8)
        holes = _project_points(self._holes)
        wound = [
            holes[0].mean(0) - (0, 45),
            *holes.mean(1) + rng.normal(0, 2, (len(holes), 2)),
            holes[-1].mean(0) + np.array([0, 45]),
        ]
        _draw_polyline(image, wound, (95, 95, 190), 9)
        _draw_polyline(image, wound, (45, 40, 120), 3)
        for hole in holes.reshape(-1, 2):
            _draw_polyline(image, [hole, hole + 0.1], (70, 50, 70), 6)
        return image

    def render(self, state: SceneState) -> Array:
        image, tips = self._background.copy(), _project_points(state.arms[:, :3])
        holes = _project_points(self._holes[: state.stitch_count]).reshape(-1, 2)
        if state.needle_arm is None:
            needle, needle_roll = _project_points(self.initial_needle_position), 0.0
        else:
            needle, needle_roll = tips[state.needle_arm], float(state.arms[state.needle_arm, 3])
        arc = [
            needle
            + 22 * (_to_unit_vector(angle - needle_roll / 2) - _to_unit_vector(-needle_roll / 2))
            for angle in np.linspace(-0.4, 2.6, 10)
        ]
        anchor = holes[-1] if len(holes) else np.array([WIDTH / 2 + 60, -10])
        fraction = np.linspace(0, 1, 16)[:, None]
        slack = max(0.0, 220 - float(np.linalg.norm(arc[0] - anchor))) * np.array([0.15, 0.35])
        _draw_polyline(
            image,
            [
                *holes,
                *anchor + fraction * (arc[0] - anchor) + 4 * fraction * (1 - fraction) * slack,
            ],
            _THREAD_COLOR,
            2,
        )
        _draw_polyline(image, arc, (235, 235, 235), 3)
        for tip, (_, _, depth, roll, jaw), port in zip(
            tips, state.arms, ((WIDTH + 160, 400), (-160, 400)), strict=True
        ):
            scale, shaft_angle = _PAD_DEPTH_M / depth, math.atan2(*(tip - port)[::-1])
            hinge = tip - 30 * scale * _to_unit_vector(shaft_angle + roll / 3)
            wrist = hinge - 28 * scale * _to_unit_vector(shaft_angle)
            _draw_polyline(image, [np.array(port), wrist], (38, 34, 32), 30 * scale)
            _draw_polyline(
                image, [np.subtract(port, (0, 8)), wrist - (0, 8)], (84, 78, 74), 4 * scale
            )
            _draw_polyline(image, [wrist, hinge], (150, 148, 145), 19 * scale)
            for side in (-0.5, 0.5):
                jaw_tip = hinge + 32 * scale * _to_unit_vector(
                    shaft_angle + roll / 3 + side * (jaw + 0.12)
                )
                _draw_polyline(image, [hinge, jaw_tip], (205, 203, 200), 7 * scale)
        cv2.putText(
            image,
            "SYNTHETIC",
            (WIDTH - 105, 22),
            cv2.FONT_HERSHEY_SIMPLEX,
            0.5,
            (225, 225, 225),
            1,
            cv2.LINE_AA,
        )
        return image
