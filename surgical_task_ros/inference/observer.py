"""Turns a stream's ticks into batches of observations, without the inputs that cannot be used."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import VIDEO, Frame, Sample
from surgical_task_ros.core.synchronizer import Tick, TickRun
from surgical_task_ros.features.extractor import FeatureExtractor
from surgical_task_ros.features.observation import Observation, ObservationQueue
from surgical_task_ros.features.table import BATCH_TICKS, Batch
from surgical_task_ros.models.model import Model

_LATE_BACKBONE_MESSAGE = (
    "the backbone is late with its features; on a slow machine, raise stale_after_s"
)


@dataclass(frozen=True, slots=True)
class TickInfo:
    stamp_ns: int
    is_stream_start: bool
    is_paused: bool
    mismatched_frame_ids: dict[str, str]  # By arm, frame IDs that are not the model's.


class Observer:
    """See `Recognizer` for the arguments. The feature extractor is created on the first tick."""

    def __init__(self, model: Model, *, is_live: bool, device: str, threads: int) -> None:
        self._model, self._is_live, self._device, self._threads = model, is_live, device, threads
        self._extractor: FeatureExtractor | None = None
        self._queue = ObservationQueue[TickInfo](0 if is_live else None)
        self.image_fault = ""

    @property
    def has_pending_ticks(self) -> bool:
        return bool(self._queue)

    def update(self, ticks: Iterable[Tick]) -> Iterator[tuple[TickInfo, Batch]]:
        """Yield each batch with its first tick. If live, ticks that await the backbone are kept."""
        return _group_into_batches(self._iter_observations(ticks))

    def update_run(self, run: TickRun) -> Iterator[tuple[TickInfo, Batch]]:
        """Like `update`, for the ticks that follow those of the last call."""
        assert self._extractor
        if mismatches := self._find_mismatches(run):
            chunk = run.chunk.select_inputs(run.chunk.values.keys() - mismatches.keys())
            run = replace(run, chunk=chunk)
        whole = Batch(run.stamps_ns.tolist(), self._extractor.extract_run(run))
        for start in range(0, len(whole), BATCH_TICKS):
            batch = whole.select_ticks(slice(start, start + BATCH_TICKS))
            yield TickInfo(batch.stamps_ns[0], False, False, mismatches), batch

    def flush(self, timeout_s: float | None) -> Iterator[tuple[TickInfo, Batch]]:
        """Yield the ticks that await the backbone, without their video after `timeout_s`."""
        return _group_into_batches(self._queue.pop_all(timeout_s))

    def _iter_observations(self, ticks: Iterable[Tick]) -> Iterator[tuple[TickInfo, Observation]]:
        for tick in ticks:
            self._submit(tick)
            yield from self._queue.pop_ready()
        yield from self._queue.pop_ready() if self._is_live else self._queue.pop_all()

    def _find_mismatches(self, tick: Tick | TickRun) -> dict[str, str]:
        is_mismatch = self._model.is_frame_mismatch
        return {arm: name for arm, name in tick.frame_ids.items() if is_mismatch(arm, name)}

    def _submit(self, tick: Tick) -> None:
        model = self._model
        if self._extractor is None:
            self._extractor = FeatureExtractor(
                model.features, is_live=self._is_live, device=self._device, threads=self._threads
            )
        mismatches = self._find_mismatches(tick)
        samples = {name: sample for name, sample in tick.samples.items() if name not in mismatches}
        previous = tick.previous_frame if model.features.consecutive_frames else None
        if self._is_live and VIDEO in samples:
            try:
                samples[VIDEO] = _decode_frame(samples[VIDEO])
                previous = previous and _decode_frame(previous)
                self.image_fault = ""
            except InputError as error:
                del samples[VIDEO]
                self.image_fault = str(error)
        observation = self._extractor(Tick(tick.stamp_ns, samples, tick.is_stream_start, previous))
        info = TickInfo(tick.stamp_ns, tick.is_stream_start, tick.is_paused, mismatches)
        self._queue.push(info, observation)
        if self._extractor.is_backbone_late:
            self.image_fault = _LATE_BACKBONE_MESSAGE


def _group_into_batches(
    observations: Iterable[tuple[TickInfo, Observation]],
) -> Iterator[tuple[TickInfo, Batch]]:
    first, rows = None, list[tuple[int, Observation]]()
    for info, observation in observations:
        if first and (
            info.is_stream_start
            or len(rows) == BATCH_TICKS
            or info.is_paused != first.is_paused
            or info.mismatched_frame_ids != first.mismatched_frame_ids
            or observation.keys() != rows[0][1].keys()
        ):
            yield first, Batch.from_observations(rows, is_paused=first.is_paused)
            first, rows = None, []
        first = first or info
        rows.append((info.stamp_ns, observation))
    if first:
        yield first, Batch.from_observations(rows, is_paused=first.is_paused)


def _decode_frame(frame: Sample) -> Frame:
    assert isinstance(frame, Frame)
    image = frame.pixels()
    return Frame(frame.stamp_ns, lambda: image, is_content_area=frame.is_content_area)
