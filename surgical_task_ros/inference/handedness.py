"""Detection of a mirrored stream, by a sequential probability ratio test (Wald 1945)."""

from collections.abc import Mapping, Sequence

from surgical_task_ros.core.results import Fault, FaultCause
from surgical_task_ros.features.table import Batch
from surgical_task_ros.models.handedness import SAMPLE_PERIOD_S, HandednessReference

# Handedness persists, so earlier evidence outweighs a passage with the other hand. This bound, in
# multiples of the threshold, lets the test still follow a change of surgeon.
_MAX_EVIDENCE = 3.0


class HandednessDetector:
    """Checks one stream. `tolerance` scales the threshold of `reference`."""

    def __init__(self, reference: HandednessReference, period_s: float, tolerance: float) -> None:
        self._reference, self.tolerance = reference, tolerance
        self._inputs = {*reference.features.arms, *reference.features.jaws}
        self._stride = max(1, round(SAMPLE_PERIOD_S / period_s))
        self._tick_count, self._evidence, self._is_mirrored = 0, 0.0, False

    def update(self, batch: Batch, tick_faults: Sequence[Mapping[str, Fault]]) -> list[int]:
        """Return the mirrored ticks. A tick with a more specific fault of an arm is not tested."""
        if not batch.blocks.keys() >= self._inputs:
            return []
        mirrored_ticks = []
        for tick, faults in enumerate(tick_faults):
            if faults and any(
                faults[name].cause != FaultCause.UNFAMILIAR for name in self._inputs & faults.keys()
            ):
                continue
            self._tick_count += 1
            if self._tick_count % self._stride == 0:
                self._add_evidence(batch, tick)
            if self._is_mirrored:
                mirrored_ticks.append(tick)
        return mirrored_ticks

    def _add_evidence(self, batch: Batch, tick: int) -> None:
        features, is_moving = self._reference.features.extract(batch.blocks, [tick])
        if is_moving[0]:
            threshold = self._reference.threshold * self.tolerance
            limit = _MAX_EVIDENCE * threshold
            self._evidence += float(self._reference.mixture.compute_log_ratios(features)[0])
            self._evidence = max(-limit, min(limit, self._evidence))
            self._is_mirrored = self._evidence > threshold * (0.5 if self._is_mirrored else 1)
