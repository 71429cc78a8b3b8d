"""Extraction of a tick's observation: one feature block for each arm, jaw, signal and video feature."""

from collections import defaultdict
from concurrent.futures import Future

import numpy as np

from surgical_task_ros.core.samples import (
    NS_PER_S,
    VIDEO,
    Array,
    Frame,
    Jaw,
    Pose,
    Signal,
    is_scalar,
)
from surgical_task_ros.core.synchronizer import Tick, TickRun
from surgical_task_ros.features.backbone.scheduler import BackboneScheduler
from surgical_task_ros.features.config import BACKBONE, FeatureConfig
from surgical_task_ros.features.kinematics import ArmStateExtractor, ScalarStateExtractor
from surgical_task_ros.features.observation import Observation, PendingObservation
from surgical_task_ros.features.video import VideoExtractor


class FeatureExtractor:
    """Computes observations. It keeps state from each input's previous sample, however old.

    If `is_live`, a late backbone drops the video features instead of accumulating a backlog.
    """

    def __init__(
        self,
        config: FeatureConfig,
        *,
        is_live: bool = False,
        device: str = "auto",
        threads: int = 1,
    ) -> None:
        self._previous_observations: dict[str, tuple[int, Observation]] = {}
        self._arms = defaultdict[str, ArmStateExtractor](ArmStateExtractor)
        self._scalars = defaultdict[str, ScalarStateExtractor](ScalarStateExtractor)
        self._backbone: BackboneScheduler | None = None
        self._backbone_blocks: Future[Observation] | None = None  # Of the last frame.
        if VIDEO in config.inputs and config.video == BACKBONE:
            from surgical_task_ros.features.backbone.loading import load_backbone

            runner = load_backbone(
                config.backbone, device, quantized=config.quantized, threads=threads
            )
            self._backbone = BackboneScheduler(runner, config, is_live=is_live)
        self._video = VideoExtractor(config, self._backbone)

    @property
    def is_backbone_late(self) -> bool:
        return self._backbone is not None and self._backbone.is_late

    def __call__(self, tick: Tick) -> Observation | PendingObservation:
        """Return the observation of `tick`. An `ObservationQueue` completes a pending one."""
        if tick.is_stream_start:
            self._previous_observations = {}
        observation: Observation = {}
        for name, sample in tick.samples.items():
            stamp_ns, blocks = self._previous_observations.get(name, (None, {}))
            if stamp_ns != sample.stamp_ns:  # A slow sensor's sample may serve several ticks.
                elapsed_s = 0.0 if stamp_ns is None else (sample.stamp_ns - stamp_ns) / NS_PER_S
                if isinstance(sample, Frame):
                    previous = tick.previous_frame
                    blocks, self._backbone_blocks = self._video.update(
                        sample, previous if isinstance(previous, Frame) else None, elapsed_s
                    )
                elif isinstance(sample, Pose):
                    blocks = {name: self._arms[sample.arm](sample, elapsed_s)}
                elif isinstance(sample, Jaw | Signal):
                    blocks = {name: self._scalars[name](sample, elapsed_s)}
            self._previous_observations[name] = sample.stamp_ns, blocks
            observation |= blocks
        if self._backbone and self._backbone_blocks and VIDEO in tick.samples:
            max_pending_ticks = self._backbone.max_pending_ticks
            return PendingObservation(observation, self._backbone_blocks, max_pending_ticks)
        return observation

    def extract_run(self, run: TickRun) -> dict[str, Array]:
        """Return the (ticks, ...) blocks of the next ticks."""
        rows, indices = np.unique(run.rows, return_inverse=True)
        stamps_ns, blocks = run.chunk.stamps_ns[rows], {}
        for name, (previous_ns, _) in self._previous_observations.items():
            if name in run.chunk.values:
                elapsed_s = np.diff(stamps_ns, prepend=previous_ns) / NS_PER_S
                extractor = self._scalars[name] if is_scalar(name) else self._arms[name]
                states = extractor.extract_rows(run.chunk.values[name][rows], elapsed_s)
                self._previous_observations[name] = int(stamps_ns[-1]), {name: states[-1]}
                blocks[name] = states[indices]
        return blocks
