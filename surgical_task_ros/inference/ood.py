"""Out-of-distribution (OOD) detection, by the distance to the nearest training example.

An encoder maps even invalid input close to some task, so this tests the inputs themselves. Each
*aspect* is tested separately: the image's texture and color or its backbone embedding, and each
arm's position and direction. Each jaw and signal is tested against a range.
"""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from surgical_task_ros.core.results import Fault, FaultCause
from surgical_task_ros.core.samples import VIDEO, Array, get_jaw_input, is_scalar
from surgical_task_ros.features.backbone.pooling import get_global_embeddings
from surgical_task_ros.features.config import BACKBONE, BRIGHTNESS, SCENE, get_block_input
from surgical_task_ros.features.kinematics import POSITION, Z_AXIS
from surgical_task_ros.features.scene import COLOR, TEXTURE
from surgical_task_ros.features.table import Batch
from surgical_task_ros.models.format_1.migration import LAYOUT_ASPECT, compute_layout
from surgical_task_ros.models.input_limits import DIRECTION_UNIT, POSITION_UNIT_M, OodReference

# An arm's aspect has the arm's name.
SCENE_ASPECT, BACKBONE_ASPECT = f"{VIDEO}/scene", f"{VIDEO}/backbone"
# A distance of 1 is always in distribution, to allow for a moved rig or a drifting white balance.
_TEXTURE_UNIT, _COLOR_UNIT = 0.2, 0.3
_SMOOTHING_S = 1.0  # Time constant of the exponential moving average of the distances.
# Single frames of an operation are often outliers, as when the lens touches tissue. A backbone's
# distance is therefore the lower quartile over this window.
_BACKBONE_WINDOW_S = 10.0
_DISTANCE_CAP = 3.0  # In multiples of the limit. It bounds the recovery time after an outlier.
_SWAP_RATIO = 0.5  # Two arms are swapped if exchanging them shrinks their distances this much.
_JAW_MARGIN_RAD = math.pi / 2
# A closed jaw reads about 0 in any unit, so each second out of range excludes it for this long.
_JAW_LOCKOUT_S = 60.0
_SIGNAL_MARGIN = 2.0  # On both sides of a signal's training range, in multiples of its width.


def iter_aspects(blocks: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    """Yield each aspect's name and its (ticks, dimensions) points, in units of distance."""
    for name, values in blocks.items():
        if name == SCENE:
            scene = [values[:, TEXTURE] / _TEXTURE_UNIT, values[:, COLOR] / _COLOR_UNIT]
            yield SCENE_ASPECT, np.concatenate(scene, axis=1)
        elif name == BACKBONE:  # On the unit sphere, so that the distance follows the cosine.
            embeddings = get_global_embeddings(values).astype(np.float32)
            norms = np.linalg.norm(embeddings, axis=1, keepdims=True)
            yield BACKBONE_ASPECT, embeddings / np.maximum(norms, 1e-9)
        elif get_block_input(name) != VIDEO and not is_scalar(name):
            pose = [values[:, POSITION] / POSITION_UNIT_M, values[:, Z_AXIS] / DIRECTION_UNIT]
            yield name, np.concatenate(pose, axis=1)


class NearestExampleDistance:
    """Maps (ticks, dimensions) points to (ticks,) Euclidean distances to the nearest example."""

    def __init__(self, examples: Array) -> None:
        self._center = examples.mean(0)  # Centering avoids cancellation in the squared norms.
        self._examples = np.ascontiguousarray((examples - self._center).T)
        self._half_squared_norms = (self._examples**2).sum(0) / 2

    def __call__(self, points: Array) -> Array:
        points = points - self._center
        minima = (self._half_squared_norms - points @ self._examples).min(1)
        return np.asarray(np.sqrt(abs(2 * minima + (points * points).sum(1))))


class OodDetector:
    """Detects OOD inputs in one stream. `tolerance` scales the limits of `reference`."""

    def __init__(self, reference: OodReference, period_s: float, tolerance: float) -> None:
        self._period_s = period_s
        self.set_reference(reference, tolerance)
        self._decay = math.exp(-period_s / _SMOOTHING_S)
        self._means: dict[tuple[str, str], float] = {}
        self._is_unfamiliar: dict[str, bool] = {}
        self._backbone_distances = deque[float](maxlen=math.ceil(_BACKBONE_WINDOW_S / period_s))
        self._lockout_s = dict.fromkeys(reference.jaw_ranges_rad, 0.0)

    def set_reference(self, reference: OodReference, tolerance: float) -> None:
        self._reference, self._tolerance = reference, tolerance
        self._metrics = {
            aspect: NearestExampleDistance(points) for aspect, points in reference.examples.items()
        }

    def update(self, batch: Batch) -> Iterator[tuple[int, Fault]]:
        """Yield (tick index, fault) pairs. A more specific fault follows a more general one."""
        points = {a: values for a, values in iter_aspects(batch.blocks) if a in self._metrics}
        if (
            LAYOUT_ASPECT in self._metrics and BRIGHTNESS in batch.blocks
        ):  # Only models of format 1.
            cells = (
                np.exp(batch.blocks[BRIGHTNESS], dtype=np.float32)
                .reshape(-1, 3, 4, 4, 4)
                .mean((2, 4))
            )
            points[LAYOUT_ASPECT] = compute_layout(
                np.log(cells).reshape(-1, 12), batch.blocks[SCENE][:, COLOR]
            )
        arms, count = [name for name in points if name in batch.blocks], len(batch)
        raw = {(a, a): self._metrics[a](points[a]).tolist() for a in points if a not in arms}
        for reference in arms:  # Every arm is compared with each one's examples.
            values = self._metrics[reference](np.concatenate([points[arm] for arm in arms]))
            keys = [(arm, reference) for arm in arms]
            raw.update(zip(keys, values.reshape(-1, count).tolist(), strict=True))
        distances = {a: self._smooth_distances(raw, a, a) for a in points}
        for aspect, aspect_distances in distances.items():
            limit = self._reference.limits[aspect] * self._tolerance
            release = limit * (self._reference.scene_hysteresis if aspect == SCENE_ASPECT else 1)
            if max(aspect_distances) <= min(limit, release):
                self._is_unfamiliar[aspect] = False
                continue
            for tick, distance in enumerate(aspect_distances):
                self._is_unfamiliar[aspect] = distance > (
                    release if self._is_unfamiliar.get(aspect) else limit
                )
                if self._is_unfamiliar[aspect]:
                    yield tick, Fault(aspect.partition("/")[0], FaultCause.UNFAMILIAR)
        for a, b in combinations(arms, 2):
            a_to_b = self._smooth_distances(raw, a, b)
            b_to_a = self._smooth_distances(raw, b, a)
            for tick in range(len(batch)):
                swapped_distance = (a_to_b[tick] + b_to_a[tick]) * self._tolerance
                if swapped_distance < _SWAP_RATIO * (distances[a][tick] + distances[b][tick]):
                    for arm, other in ((a, b), (b, a)):
                        yield tick, Fault(arm, FaultCause.SWAPPED, other)
                        if (jaw := get_jaw_input(arm)) in batch.blocks:
                            yield tick, Fault(jaw, FaultCause.SWAPPED, get_jaw_input(other))
        for jaw in self._lockout_s:
            if jaw in batch.blocks:
                yield from self._check_jaw(jaw, batch.blocks[jaw][:, 0].tolist())
        for name, (low, high) in self._reference.signal_ranges.items():
            if name in batch.blocks and high > low:
                margin = _SIGNAL_MARGIN * (high - low) * self._tolerance
                for tick, value in enumerate(batch.blocks[name][:, 0].tolist()):
                    if not low - margin <= value <= high + margin:
                        yield tick, Fault(name, FaultCause.UNFAMILIAR)

    def _smooth_distances(
        self, raw: Mapping[tuple[str, str], list[float]], aspect: str, reference_aspect: str
    ) -> list[float]:
        """Return each tick's smoothed distance from `aspect` to `reference_aspect`'s examples."""
        key, means = (aspect, reference_aspect), []
        if aspect == BACKBONE_ASPECT:
            return list(map(self._update_quartile, raw[key]))
        cap = _DISTANCE_CAP * self._reference.limits[reference_aspect] * self._tolerance
        mean = self._means.get(key)
        for distance in raw[key]:
            capped = distance if distance < cap else cap  # Also caps the NaN of an overflow.
            mean = capped if mean is None else capped + self._decay * (mean - capped)
            means.append(mean)
        self._means[key] = means[-1]
        return means

    def _update_quartile(self, distance: float) -> float:
        self._backbone_distances.append(distance)
        return sorted(self._backbone_distances)[len(self._backbone_distances) // 4]

    def _check_jaw(self, jaw: str, angles_rad: Sequence[float]) -> Iterator[tuple[int, Fault]]:
        low_rad, high_rad = self._reference.jaw_ranges_rad[jaw]
        margin_rad = max(high_rad - low_rad, _JAW_MARGIN_RAD) * self._tolerance
        for tick, angle_rad in enumerate(angles_rad):
            is_in_range = low_rad - margin_rad <= angle_rad <= high_rad + margin_rad
            if is_in_range and not self._lockout_s[jaw]:
                continue
            change_s = self._period_s * (-1 if is_in_range else _JAW_LOCKOUT_S)
            self._lockout_s[jaw] = min(max(0, self._lockout_s[jaw] + change_s), _JAW_LOCKOUT_S)
            if self._lockout_s[jaw]:
                yield tick, Fault(jaw, FaultCause.JAW_RANGE)
