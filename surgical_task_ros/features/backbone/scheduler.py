"""Decides which ticks' images go through the backbone, and which result each tick uses."""

from concurrent.futures import Future
from functools import partial

from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.backbone.pooling import pool_legacy_features, pool_tokens
from surgical_task_ros.features.backbone.runner import BackboneRunner
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.observation import Observation


class BackboneScheduler:
    """Submits an image every `config.backbone_stride` ticks.

    If `is_live`, no image is submitted while another is in progress. The latest result then serves
    for up to `stale_after_s` longer, after which the backbone is late.
    """

    def __init__(self, runner: BackboneRunner, config: FeatureConfig, *, is_live: bool) -> None:
        self._runner, self._is_live = runner, is_live
        self._stride, self._lag = config.backbone_stride, config.backbone_lag_ticks
        self._max_age = self._stride + self._lag + int(config.stale_after_s * config.rate_hz)
        self._pool = (
            pool_legacy_features
            if config.legacy_video
            else partial(pool_tokens, input_size=runner.input_size, patch_count=config.patch_count)
        )
        # How many later ticks may arrive before a tick's result is required.
        self.max_pending_ticks = (
            self._max_age - 1 if is_live else runner.max_queue_length * self._stride
        )
        self._newest: Future[Observation] | None = None
        self.reset()

    def reset(self) -> None:
        """Discard the results of all earlier images."""
        self._tick_index = 0
        self._newest_tick: int | None = None  # None if `_newest` is obsolete.
        self._current: Future[Observation] | None = None
        self._current_tick = 0  # The tick of the image that `_current` is from.
        self.is_late = False

    def update(self, image: Array) -> Future[Observation] | None:
        """Return the result for the next tick, or None if it has none."""
        is_due = self._newest_tick is None or self._tick_index - self._newest_tick >= self._stride
        is_busy = self._is_live and self._newest is not None and not self._newest.done()
        if is_due and not is_busy:
            if self._newest_tick is not None:
                self._current, self._current_tick = self._newest, self._newest_tick
            self._newest = self._runner.submit(image, self._pool)
            self._newest_tick = self._tick_index
            if not self._lag:
                self._current, self._current_tick = self._newest, self._tick_index
        self.is_late = self._tick_index - self._current_tick >= self._max_age
        self._tick_index += 1
        return None if self.is_late else self._current
