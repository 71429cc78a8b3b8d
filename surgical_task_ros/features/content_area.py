"""Causal detection of the content area: the bounding box of an endoscope's or microscope's image.

A recorder surrounds that image with a black border, which may carry text. A border differs from a
dark part of the scene in that it is uniformly black, ends in a step, and does not move.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from surgical_task_ros.core.images import HALF_SIZE
from surgical_task_ros.core.samples import Array

_MEDIAN_SIZE = 5  # In cells of `HALF_SIZE`. The filter removes noise and text.
_MAX_BLACK_LEVEL = 32  # Limited-range video that is read as full-range has its black at 16.
_BLACK_TOLERANCE = 8  # Gray levels above the black level that are still black.
_MIN_LIT_FRACTION = 0.04  # Of the image. With less, the image has no content area.
_MIN_COMPONENT_FRACTION = 0.25  # Of the largest lit region. A smaller region is an overlay.
_STEP_WIDTH = 2  # In cells. At a border, the brightness rises within this distance…
_MIN_STEP_FRACTION = 0.3  # …by this fraction of the content's mean brightness.
_MIN_CONTENT_EXTENT = 0.25  # Of the image's width and height.
_MARGIN_TOLERANCE = 0.02  # Of the image's width or height. Smaller changes are ignored.
_MIN_MARGIN_GROWTH = 0.03  # It exceeds the tolerance, so that a thin border does not flicker.
_DETECTION_PERIOD_S = 0.75  # Under the period of phases, so that each of their ticks is measured.
_CONFIRMATION_S = 1.5  # A margin grows only after its new border has been static for this long.


@dataclass(frozen=True)
class Margins:
    """The black margins of one image. The arrays are in the order left, right, top, bottom."""

    widths: Array  # Fractions of the image's width or height.
    has_step: Array  # Whether the margin ends in a step, as a border does.


def measure_margins(bgr: Array) -> Margins | None:
    """Return the black margins of an image, or None if all of it is dark."""
    blue, green, red = cv2.split(cv2.resize(bgr, HALF_SIZE, interpolation=cv2.INTER_NEAREST_EXACT))
    value = cv2.medianBlur(cv2.max(cv2.max(blue, green), red), _MEDIAN_SIZE)
    black_level = _estimate_black_level(value)
    is_lit = value > black_level + _BLACK_TOLERANCE
    if np.count_nonzero(is_lit) < _MIN_LIT_FRACTION * is_lit.size:
        return None
    content = value * _remove_overlays(is_lit)
    mean_step = cv2.mean(content, content)[0] - black_level
    widths, has_step = np.zeros(4), np.zeros(4, bool)
    sides = zip(_get_side_views(bgr), _get_side_views(content), strict=True)
    for side, (image, cells) in enumerate(sides):
        if not cells[:, 0].any():
            edge = int(np.argmax(cells.any(0)))
            widths[side] = _refine_edge(image, cells, edge, black_level)
            step = int(cells[:, edge : edge + _STEP_WIDTH + 1].max()) - black_level
            has_step[side] = step >= _MIN_STEP_FRACTION * mean_step
    return Margins(widths, has_step)


def _remove_overlays(is_lit: Array) -> Array:
    """Return the mask without its small regions."""
    mask = is_lit.view(np.uint8).copy()
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    areas = [cv2.contourArea(contour) for contour in contours]
    min_area = _MIN_COMPONENT_FRACTION * max(areas)
    overlays = [contour for contour, area in zip(contours, areas, strict=True) if area < min_area]
    return cv2.drawContours(mask, overlays, -1, 0, cv2.FILLED)


def _get_side_views(image: Array) -> list[Array]:
    """Return views of `image` whose first column is its left, right, top and bottom edge."""
    return [view[:, ::step] for view in (image, image.swapaxes(0, 1)) for step in (1, -1)]


def _refine_edge(bgr: Array, cells: Array, edge: int, black_level: int) -> float:
    """Return the first lit pixel column near the cell column `edge`, as a fraction of the width."""
    row_scale, column_scale = np.divide(bgr.shape[:2], cells.shape)
    rows = ((np.flatnonzero(cells[:, edge]) + 0.5) * row_scale).astype(int)
    start, stop = int((edge - 1) * column_scale), math.ceil((edge + 2) * column_scale)
    profile = bgr[rows, start:stop].max(2).mean(0) - black_level
    return float((start + np.argmax(profile >= _MIN_STEP_FRACTION * profile.max())) / bgr.shape[1])


def _estimate_black_level(value: Array) -> int:
    """Return the median brightness of the image's darkest edge, which a border covers."""
    edges = value[:, 0], value[:, -1], value[0], value[-1]
    return min(_MAX_BLACK_LEVEL, *(int(np.sort(edge)[len(edge) // 2]) for edge in edges))


class ContentAreaTracker:
    """Follows the content area of one stream. It grows immediately, and shrinks once confirmed."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._widths = np.zeros(4)  # As in `Margins`.
        self._candidate_widths = np.zeros(4)
        # The first image with content has nothing to contradict it, so it needs no confirmation.
        self._candidate_ages_s: Array | None = None
        self._since_detection_s = np.inf
        self.has_content = False

    def update(self, bgr: Array, elapsed_s: float, *, is_fixed: bool = False) -> bool:
        """Return whether the area has appeared or changed in an image.

        Args:
            bgr: The image.
            elapsed_s: The time since the previous image, or 0 at the start of a stream.
            is_fixed: Use the whole image, and only detect whether it is dark.
        """
        if not elapsed_s:
            self._reset()
        self._since_detection_s += elapsed_s
        if self.has_content and self._since_detection_s < _DETECTION_PERIOD_S:
            return False
        interval_s, self._since_detection_s = self._since_detection_s, 0.0
        margins = measure_margins(bgr)
        has_appeared = margins is not None and not self.has_content
        self.has_content = margins is not None
        if margins is None or is_fixed:
            return has_appeared
        is_confirmed = self._confirm_borders(margins, interval_s)
        change = margins.widths - self._widths
        is_changed = (change < -_MARGIN_TOLERANCE) | (is_confirmed & (change > _MIN_MARGIN_GROWTH))
        widths = np.where(margins.widths > _MARGIN_TOLERANCE, margins.widths, 0)
        self._widths = np.where(is_changed, widths, self._widths)
        return has_appeared or bool(is_changed.any())

    def crop(self, image: Array) -> Array:
        """Return a view of the content area of `image`, which may have subsampled rows."""
        if not self._widths.any():
            return image
        height, width = image.shape[:2]
        left, right, top, bottom = np.round(self._widths * (width, width, height, height))
        return image[int(top) : height - int(bottom), int(left) : width - int(right)]

    def _confirm_borders(self, margins: Margins, interval_s: float) -> Array:
        """Return for each margin whether it has ended in a static step for `_CONFIRMATION_S`."""
        extents = 1 - margins.widths.reshape(2, 2).sum(1)
        is_border = margins.has_step & (extents.min() >= _MIN_CONTENT_EXTENT)
        if self._candidate_ages_s is None:
            self._candidate_widths, ages_s = margins.widths, np.full(4, _CONFIRMATION_S)
        else:
            is_static = abs(margins.widths - self._candidate_widths) <= _MARGIN_TOLERANCE / 2
            self._candidate_widths = np.where(is_static, self._candidate_widths, margins.widths)
            ages_s = np.where(is_static, self._candidate_ages_s + interval_s, 0)
        self._candidate_ages_s = np.where(is_border, ages_s, 0)
        return np.asarray(self._candidate_ages_s >= _CONFIRMATION_S)
