"""Extraction of one stream's video feature blocks."""

from concurrent.futures import Future

import cv2
import numpy as np

from surgical_task_ros.core.images import HALF_SIZE, WORKING_SIZE, resize_image
from surgical_task_ros.core.samples import NS_PER_S, Array, Frame
from surgical_task_ros.features.backbone.scheduler import BackboneScheduler
from surgical_task_ros.features.config import BRIGHTNESS, FLOW, SCENE, FeatureConfig
from surgical_task_ros.features.content_area import ContentAreaTracker
from surgical_task_ros.features.observation import Observation
from surgical_task_ros.features.optical_flow import (
    BIN_COUNT,
    GridFlowExtractor,
    compute_motion_features,
)
from surgical_task_ros.features.scene import compute_brightness_grid, compute_scene_features

_SCENE_PERIOD_S = 0.25  # Scene features change slowly, so most ticks reuse them.


class VideoExtractor:
    """Computes features on the content area. An image with none has only its brightness block."""

    def __init__(self, config: FeatureConfig, backbone: BackboneScheduler | None) -> None:
        self._config, self._backbone = config, backbone
        self._content_area = ContentAreaTracker()
        self._grid_flow = GridFlowExtractor()
        self._previous_gray = self._scene = np.empty(0)
        self._previous_gray_ns, self._scene_age_s = 0, 0.0

    def update(
        self, frame: Frame, previous_frame: Frame | None, elapsed_s: float
    ) -> tuple[Observation, Future[Observation] | None]:
        """Return the blocks of `frame`, and the backbone's. `elapsed_s` is 0 for the first frame."""
        config, content_area = self._config, self._content_area
        content = frame.get_subsampled_rows() if config.video == FLOW else frame.pixels()
        max_elapsed_s = 1 / config.rate_hz + config.stale_after_s
        is_continuous = 0 < elapsed_s <= max_elapsed_s
        if not config.legacy_video:
            is_continuous &= content_area.has_content
            if content_area.update(content, elapsed_s, is_fixed=frame.is_content_area):
                elapsed_s = 0.0  # A change of the area is not motion.
            content = content_area.crop(content)
        image = resize_image(content, WORKING_SIZE)
        gray = _to_half_size_gray(image)
        brightness = compute_brightness_grid(gray)
        blocks = {BRIGHTNESS: brightness.astype(np.float16)}
        if not (config.legacy_video or content_area.has_content):
            return blocks, None
        blocks = {SCENE: self._update_scene(image, elapsed_s)} | blocks
        if self._backbone:
            if not is_continuous:
                self._backbone.reset()
            future = self._backbone.update(image if config.legacy_video else content)
            return (blocks, future) if future else ({}, None)
        if config.video == FLOW:
            return {FLOW: self._grid_flow(gray, brightness, elapsed_s)} | blocks, None
        if elapsed_s and config.consecutive_frames and previous_frame:
            self._set_motion_reference(previous_frame)
        features = self._extract_wavelet_motion(image, gray, frame.stamp_ns, is_first=not elapsed_s)
        return {config.video: features} | blocks, None

    def _update_scene(self, image: Array, elapsed_s: float) -> Array:
        self._scene_age_s += elapsed_s
        if not elapsed_s or self._scene_age_s >= _SCENE_PERIOD_S:
            self._scene, self._scene_age_s = compute_scene_features(image), 0.0
        return self._scene

    def _set_motion_reference(self, frame: Frame) -> None:
        if frame.stamp_ns != self._previous_gray_ns:
            image = resize_image(self._content_area.crop(frame.pixels()), WORKING_SIZE)
            self._previous_gray, self._previous_gray_ns = _to_half_size_gray(image), frame.stamp_ns

    def _extract_wavelet_motion(
        self, image: Array, gray: Array, stamp_ns: int, *, is_first: bool
    ) -> Array:
        # Imported here because Numba is slow to import.
        from surgical_task_ros.features.wavelets import compute_wavelet_features

        if is_first:
            motion = np.zeros(4 * BIN_COUNT, np.float32)
        else:
            motion = compute_motion_features(
                self._previous_gray, gray, (stamp_ns - self._previous_gray_ns) / NS_PER_S
            )
        self._previous_gray, self._previous_gray_ns = gray, stamp_ns
        return np.concatenate([compute_wavelet_features(image, self._config.wavelet), motion])


def _to_half_size_gray(image: Array) -> Array:
    return resize_image(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), HALF_SIZE)
