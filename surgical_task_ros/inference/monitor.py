"""Input monitoring: which inputs are valid at each tick, and the resulting status."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from surgical_task_ros.core.results import Fault, FaultCause, Status
from surgical_task_ros.core.samples import VIDEO, list_primary_inputs
from surgical_task_ros.core.spans import find_runs
from surgical_task_ros.features.config import get_block_input, is_video_dark
from surgical_task_ros.features.table import Batch
from surgical_task_ros.inference.camera_move import CameraMoveDetector
from surgical_task_ros.inference.handedness import HandednessDetector
from surgical_task_ros.inference.ood import OodDetector
from surgical_task_ros.inference.stationarity import StationarityDetector
from surgical_task_ros.models.model import Model


@dataclass(frozen=True, slots=True)
class CheckedBatch:
    """Ticks with one status. `batch` has only the blocks of `inputs`; none means no prediction."""

    batch: Batch
    status: Status
    inputs: tuple[str, ...]
    faults: tuple[Fault, ...]
    stationary_s: Sequence[float] = ()  # At each tick with an input. Signals are not tested.


class InputMonitor:
    """Excludes the inputs of one stream that are out of distribution, mirrored or stationary."""

    def __init__(self, model: Model) -> None:
        self._features, period_s = model.features, 1 / model.features.rate_hz
        self._primary_inputs = {VIDEO, *list_primary_inputs(model.features.inputs)}
        self._camera_detector = CameraMoveDetector(period_s) if model.detects_camera_moves else None
        self._handedness_detector = model.handedness and HandednessDetector(
            model.handedness, period_s, model.unfamiliar_tolerance
        )
        self._ood_detector = OodDetector(model.ood_reference, period_s, model.unfamiliar_tolerance)
        self._stationarity_detector = StationarityDetector(
            model.stationarity_limits, period_s, model.rest_tolerance, model.frozen_after_s
        )

    def set_model(self, model: Model) -> None:
        """Use the limits of a taught or tuned model, without resetting the stationarity timers."""
        self._ood_detector.set_reference(model.ood_reference, model.unfamiliar_tolerance)
        if self._handedness_detector:
            self._handedness_detector.tolerance = model.unfamiliar_tolerance
        self._stationarity_detector.set_limits(
            model.stationarity_limits, model.rest_tolerance, model.frozen_after_s
        )

    def update(self, batch: Batch, *, has_frame_mismatch: bool) -> Iterator[CheckedBatch]:
        """Split `batch` into runs of ticks with equal faults, and yield each without those inputs.

        The flag says that the caller has excluded an arm whose `frame_id` is not the model's.
        """
        is_camera_move = self._camera_detector.update(batch) if self._camera_detector else []
        if batch.is_paused:
            yield _create_paused_batch(batch, FaultCause.PEDAL)
        elif True not in is_camera_move:
            yield from self._check_inputs(batch, has_frame_mismatch)
        else:
            for start, end in find_runs(np.array(is_camera_move)):
                part = batch.select_ticks(slice(start, end))
                if is_camera_move[start]:
                    yield _create_paused_batch(part, FaultCause.CAMERA_MOVE)
                else:
                    yield from self._check_inputs(part, has_frame_mismatch)

    def _check_inputs(self, batch: Batch, has_frame_mismatch: bool) -> Iterator[CheckedBatch]:
        tick_faults, stationary_s = self._stationarity_detector.update(batch)
        for tick, fault in self._ood_detector.update(batch):
            tick_faults[tick][fault.input] = fault
        if self._handedness_detector:
            for tick in self._handedness_detector.update(batch, tick_faults):
                names = dict.fromkeys(map(get_block_input, batch.blocks))
                tick_faults[tick] = {name: Fault(name, FaultCause.MIRRORED) for name in names}
        if is_video_dark(batch.blocks):
            tick_faults = [
                faults | {VIDEO: Fault(VIDEO, FaultCause.DARK)} for faults in tick_faults
            ]
        start = 0
        for faults, run in groupby(tick_faults):
            ticks = slice(start, start + len(list(run)))
            part = batch.select_ticks(ticks)
            yield self._exclude_inputs(faults, part, stationary_s[ticks], has_frame_mismatch)
            start = ticks.stop

    def _exclude_inputs(
        self,
        faults: dict[str, Fault],
        batch: Batch,
        stationary_s: list[float],
        has_frame_mismatch: bool,
    ) -> CheckedBatch:
        blocks = {
            name: values
            for name, values in batch.blocks.items()
            if get_block_input(name) not in faults
        }
        valid_inputs = set(map(get_block_input, blocks))
        inputs = tuple(name for name in self._features.inputs if name in valid_inputs)
        is_ok = not faults and not has_frame_mismatch and self._features.is_complete(valid_inputs)
        status = Status.OK if is_ok else Status.DEGRADED
        if self._primary_inputs.isdisjoint(inputs):
            blocks, inputs = {}, ()
            if has_frame_mismatch or not all(f.cause.is_stationary for f in faults.values()):
                status = Status.UNFAMILIAR
            elif not faults:
                status = Status.STALE
        valid_batch = Batch(batch.stamps_ns, blocks)
        return CheckedBatch(valid_batch, status, inputs, tuple(faults.values()), stationary_s)


def _create_paused_batch(batch: Batch, cause: FaultCause) -> CheckedBatch:
    return CheckedBatch(Batch(batch.stamps_ns, {}), Status.PAUSED, (), (Fault("", cause),))


def compute_gap_durations_ns(batches: Sequence[CheckedBatch]) -> list[int]:
    """Return the duration of the `STALE` run that each batch is in: 0 if none, or if it is last."""
    durations_ns: list[int] = []
    for is_gap, run in groupby(batches, lambda checked: checked.status == Status.STALE):
        start = len(durations_ns)
        end = start + len(list(run))
        duration_ns = 0
        if is_gap and end < len(batches):
            duration_ns = batches[end].batch.stamps_ns[0] - batches[start].batch.stamps_ns[0]
        durations_ns += [duration_ns] * (end - start)
    return durations_ns


def split_operations(
    batches: Sequence[CheckedBatch], max_idle_ns: float
) -> list[list[CheckedBatch]]:
    """Split before each valid batch that follows more than `max_idle_ns` without a valid input."""
    operations: list[list[CheckedBatch]] = [[]]
    last_valid_ns = math.inf
    for checked in batches:
        if checked.inputs:
            if checked.batch.stamps_ns[0] - last_valid_ns > max_idle_ns:
                operations.append([])
            last_valid_ns = checked.batch.stamps_ns[-1]
        operations[-1].append(checked)
    return operations
