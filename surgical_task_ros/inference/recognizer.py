"""The pipeline from samples to tasks, which the node, the command line and the Python API share."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from surgical_task_ros.core.chunks import SampleChunk, expand_chunks
from surgical_task_ros.core.mirror import Mirror
from surgical_task_ros.core.results import Boundary, EndReason, Fault, FaultCause, Result, Status
from surgical_task_ros.core.samples import (
    NS_PER_S,
    VIDEO,
    Frame,
    Pose,
    Sample,
    Signal,
    filter_arms,
    get_signal_channel,
    is_signal,
    to_ns,
)
from surgical_task_ros.core.synchronizer import Tick, TickRun, group_ticks
from surgical_task_ros.features.config import to_fractional_ticks, to_ticks
from surgical_task_ros.features.mirror import MirrorAligner, align_table
from surgical_task_ros.features.table import Batch, FeatureTable
from surgical_task_ros.inference.decoder import Decoder
from surgical_task_ros.inference.forecasting import ForecastBuilder
from surgical_task_ros.inference.history import FeatureHistory
from surgical_task_ros.inference.monitor import (
    CheckedBatch,
    InputMonitor,
    compute_gap_durations_ns,
    split_operations,
)
from surgical_task_ros.inference.observer import Observer, TickInfo
from surgical_task_ros.models.archive import Neighbor, select_distinct_neighbors
from surgical_task_ros.models.input_limits import MIN_IDLE_S
from surgical_task_ros.models.model import Model, Predictions, Queries
from surgical_task_ros.models.store.directory import load_model

_MAX_COMPLETION_DELAY_S = 1.0
_MIN_NEIGHBOR_SEPARATION_S = 2.0  # `find_similar` treats closer neighbors as duplicates.


class Recognizer:
    """Recognizes tasks in a stream of samples, with one result for each completed tick.

    Args:
        model: A model, or its directory.
        video_lag_s: The delay of the video relative to the kinematics.
        mirror: Reflect the samples left to right and exchange the arms, for the other handedness.
        live: Never block on the backbone, or raise for an image that cannot be decoded. A tick
            that awaits the backbone is returned by a later `push` or `poll`. If the backbone is
            late or the image is invalid, the video is missing, and `image_fault` has the reason.
        device: The device of a pretrained backbone, such as `"auto"`, `"cpu"` or `"cuda"`.
        threads: The number of images that a backbone on the CPU processes at once, in `run`.
    """

    _queries: Queries
    _decoder: Decoder
    _monitor: InputMonitor

    def __init__(
        self,
        model: Model | Path | str,
        *,
        video_lag_s: float = 0.0,
        mirror: bool = False,
        live: bool = False,
        device: str = "auto",
        threads: int = 1,
    ) -> None:
        model = model if isinstance(model, Model) else load_model(model)
        self._assign_model(model)
        self.mismatched_frame_ids: dict[str, str] = {}  # As in `TickInfo`.
        self._mirror = Mirror.from_mean_poses(model.mean_poses, model.frame_ids) if mirror else None
        self._is_live = live
        self._synchronizer = model.features.create_synchronizer(video_lag_s)
        self._observer = Observer(model, is_live=live, device=device, threads=threads)
        self._period_ns = to_ns(1 / model.features.rate_hz)
        # In formats 1 and 2, only a gap ends an operation, and it must be as long as one.
        legacy_gap_s = max(MIN_IDLE_S, model.statistics.mean_recording_s)
        self._max_gap_ns = to_ns(model.max_idle_s or legacy_gap_s)
        self._max_idle_ns = self._max_gap_ns if model.max_idle_s else math.inf
        self._last_result = Result(0, Status.STALE, np.zeros(len(self.tasks)))
        self._reset_state()

    @property
    def image_fault(self) -> str:
        """Why the last tick's image was not used in live mode, or an empty string."""
        return self._observer.image_fault

    @property
    def has_pending_ticks(self) -> bool:
        """Whether a live tick awaits the backbone, so that `poll` will have a result."""
        return self._observer.has_pending_ticks

    @property
    def active_pause_sources(self) -> frozenset[str]:
        """The sources whose last `Pause` was active."""
        return frozenset(self._synchronizer.pauses.active_sources)

    def push(self, sample: Sample) -> list[Result]:
        """Add `sample`, and return the results of the ticks that it completes."""
        ticks = self._synchronizer.push(self._mirror.apply(sample) if self._mirror else sample)
        return self._process_ticks(ticks) if ticks or self._observer.has_pending_ticks else []

    def poll(self) -> list[Result]:
        """Return the results of the live ticks whose backbone features have since been computed."""
        return self._process_ticks(()) if self._observer.has_pending_ticks else []

    def get_pending_inputs(self) -> dict[str, int]:
        """Return the inputs that the next tick still requires, with the stamp that each must reach."""
        return self._synchronizer.get_pending_inputs()

    def interrupt(self) -> list[Result]:
        """Report a timeout of all inputs: end the open tasks, but let the stream continue."""
        return [*self._process_observed(self._observer.flush(0)), *self._emit_stale_result()]

    def get_last_result(self, *, is_overdue: bool = False) -> Result:
        """Return the last result without its boundaries. If `is_overdue`, it is not `OK`.

        It is `PAUSED` as soon as a pause has been pushed, without waiting for the next tick.
        """
        result = self._apply_active_pause(replace(self._last_result, boundaries=()))
        if is_overdue and result.status == Status.OK:
            return replace(result, status=Status.DEGRADED)
        return result

    def finish(self) -> list[Result]:
        """End the stream and its open tasks, with a `STALE` result. A new stream may follow."""
        results = list(self._process_observed(self._observer.update(self._synchronizer.flush())))
        results += self._process_observed(self._observer.flush(self._period_ns / NS_PER_S))
        self._synchronizer.reset()
        return results + self._close_stream()

    def run(self, samples: Iterable[Sample | SampleChunk]) -> Iterator[Result]:
        """Yield the results of `push` and `finish`, in batches: higher throughput and latency."""
        if self._mirror:
            samples = map(self._mirror.apply, expand_chunks(samples))
        observer = self._observer
        for group in group_ticks(self._synchronizer.push_all(samples)):
            yield from self._process_observed(
                observer.update_run(group) if isinstance(group, TickRun) else observer.update(group)
            )
        yield from self.finish()

    def replay(self, table: FeatureTable, *, hindsight: bool = False) -> Iterator[Result]:
        """Yield the results of `run` from precomputed features, or those in `hindsight`."""
        self.mismatched_frame_ids = {
            arm: frame_id
            for arm, frame_id in table.frame_ids.items()
            if self.model.is_frame_mismatch(arm, frame_id)
        }
        table = table.select_inputs(table.inputs - self.mismatched_frame_ids.keys())
        table = align_table(table, self.model.mean_poses)
        if hindsight:
            yield from self._process_in_hindsight(table.iter_batches())
        else:
            for batch in table.iter_batches():
                yield from self._process_batch(batch)
        yield from self._close_stream()

    def find_similar(self, count: int = 5) -> list[Neighbor]:
        """Return the `count` archive entries nearest to the last tick, nearest first."""
        if not self._queries or count < 1:
            return []
        separation_s = to_fractional_ticks(_MIN_NEIGHBOR_SEPARATION_S) / self.model.features.rate_hz
        distances = self.model.classifier.compute_distances(
            self._queries, self._decoder.current_task_index
        )
        return select_distinct_neighbors(distances, count, separation_s)

    def label_recent_ticks(self, task: str, start_ns: int, end_ns: int) -> FeatureTable:
        """Return an interval of the last minute, labeled as `task`, or as "no task" if it is empty."""
        return self._history.label_interval(task, start_ns, end_ns)

    def set_model(self, model: Model) -> Result:
        """Switch to a taught or tuned copy of the model, keeping the encoder state and open tasks.

        Returns the last result, with an end boundary for each open task that `model` does not have.
        """
        last, decoder = self._last_result, self._decoder
        probabilities = dict(zip(self.tasks, last.probabilities, strict=True))
        self._assign_model(model)
        self._decoder = self._create_decoder(model.margin)
        ends = self._decoder.copy_open_tasks(decoder, last.stamp_ns)
        self._monitor.set_model(model)
        current = (
            ""
            if self._decoder.current_task_index is None
            else self.tasks[self._decoder.current_task_index]
        )
        self._classifier_stream = model.classifier.create_stream(current)
        self._last_result = replace(
            last,
            probabilities=np.array([probabilities.get(task, 0.0) for task in self.tasks]),
            current_task="" if last.status == Status.PAUSED else current,
            next_task=last.next_task if last.next_task in self.tasks else "",
            forecast=None,
        )
        return replace(self.get_last_result(), boundaries=tuple(ends))

    def warm_up(self) -> None:
        """Load and compile everything that a tick requires, so that the first has normal latency."""
        noise = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)
        inputs = self.model.features.inputs
        for stamp_ns in range(0, 3 * self._period_ns, self._period_ns):
            samples: dict[str, Sample] = {
                arm: Pose(stamp_ns, arm, (0, 0, 0), (0, 0, 0, 1)) for arm in filter_arms(inputs)
            }
            for name in filter(is_signal, inputs):
                samples[name] = Signal(stamp_ns, get_signal_channel(name), 0.0)
            if VIDEO in inputs:
                samples[VIDEO] = Frame.of(stamp_ns, noise)
            tick = Tick(stamp_ns, samples, not stamp_ns)
            for _, batch in [*self._observer.update([tick]), *self._observer.flush(None)]:
                # Ignored: out-of-distribution inputs must be encoded too.
                list(self._check_inputs(batch))
                if batch.blocks:
                    self._classifier_stream.update(queries := self._encoder_stream.update(batch))
                    for task in (None, *range(len(self.tasks))):
                        next(self._forecasts.iter_forecasts(queries, [task], [0.0]))
        self._reset_state()
        self.model.classifier.prepare()

    def _assign_model(self, model: Model) -> None:
        self.model, self.tasks = model, model.task_names
        transition_probabilities = self._create_decoder(model.margin).transition_probabilities
        self._forecasts = ForecastBuilder(model, transition_probabilities)

    def _create_decoder(self, margin: float) -> Decoder:
        thresholds = np.array(
            [(task.start_threshold, task.end_threshold) for task in self.model.tasks]
        )
        return Decoder(
            self.tasks,
            self.model.transition_prior,
            self.model.decoder_config,
            margin,
            *thresholds.T,
        )

    def _reset_state(self) -> None:
        self._history = FeatureHistory(1 / self.model.features.rate_hz)
        self._monitor = InputMonitor(self.model)
        self._aligner = MirrorAligner(self.model.mean_poses) if self._mirror else None
        self._last_input_ns: int | None = None  # Of the last tick that had an input.
        self._pending_ends: tuple[Boundary, ...] = ()  # For the next result.
        self._start_operation()

    def _end_operation(self, stamp_ns: int) -> None:
        """End any tasks that a pause has kept open through the idle time."""
        self._pending_ends = tuple(self._decoder.interrupt(stamp_ns))

    def _start_operation(self) -> None:
        self._encoder_stream = self.model.encoder.create_stream()
        self._classifier_stream = self.model.classifier.create_stream()
        self._decoder = self._create_decoder(self.model.margin)
        self._queries = {}
        self._last_valid_ns: float = math.inf  # Of the last tick that had a prediction.

    def _emit_stale_result(self) -> list[Result]:
        if self._last_input_ns is None or self._last_result.status == Status.STALE:
            return []
        return [self._emit_idle_result(self._last_input_ns + self._period_ns, Status.STALE)]

    def _close_stream(self) -> list[Result]:
        results = self._emit_stale_result()
        self._reset_state()
        return results

    def _process_ticks(self, ticks: Iterable[Tick]) -> list[Result]:
        results = self._process_observed(self._observer.update(ticks))
        return list(map(self._apply_active_pause, results) if self._is_live else results)

    def _apply_active_pause(self, result: Result) -> Result:
        """Return `result` as `PAUSED` if a pause has started since its tick."""
        if not self._synchronizer.pauses.active_sources or result.status == Status.STALE:
            return result
        zeros, faults = np.zeros(len(self.tasks)), (Fault("", FaultCause.PEDAL),)
        return Result(
            result.stamp_ns, Status.PAUSED, zeros, boundaries=result.boundaries, faults=faults
        )

    def _process_observed(self, batches: Iterable[tuple[TickInfo, Batch]]) -> Iterator[Result]:
        for first_tick, batch in batches:
            if first_tick.is_stream_start:
                yield from self._close_stream()
            self.mismatched_frame_ids = first_tick.mismatched_frame_ids
            yield from self._process_batch(batch)

    def _process_batch(self, batch: Batch) -> Iterator[Result]:
        if (
            self._last_input_ns is not None
            and batch.stamps_ns[0] - self._last_input_ns > self._max_gap_ns
        ):
            yield from self._close_stream()
        if self._aligner:
            batch = replace(batch, blocks=self._aligner.update(batch.blocks))
        self._history.add(Batch(batch.stamps_ns, {}) if batch.is_paused else batch)
        for checked in self._check_inputs(batch):
            self._queries, predictions = {}, None
            if checked.inputs:
                if checked.batch.stamps_ns[0] - self._last_valid_ns > self._max_idle_ns:
                    self._end_operation(checked.batch.stamps_ns[0])
                    self._start_operation()
                self._queries = self._encoder_stream.update(checked.batch)
                predictions = self._classifier_stream.update(self._queries)
            yield from self._decode_batch(checked, predictions)

    def _check_inputs(self, batch: Batch) -> Iterator[CheckedBatch]:
        return self._monitor.update(batch, has_frame_mismatch=bool(self.mismatched_frame_ids))

    def _process_in_hindsight(self, batches: Iterable[Batch]) -> Iterator[Result]:
        parts = [checked for batch in batches for checked in self._check_inputs(batch)]
        for operation in split_operations(parts, self._max_idle_ns):
            yield from self._process_operation(operation)

    def _process_operation(self, parts: Sequence[CheckedBatch]) -> Iterator[Result]:
        """Yield offline results. Tasks continue through a gap shorter than the median span."""
        if parts:
            self._end_operation(parts[0].batch.stamps_ns[0])
        self._decoder = self._create_decoder(
            self.model.margin + self.model.decoder_config.hindsight_margin
        )
        queries = self.model.encoder.predict([part.batch for part in parts if part.inputs])
        predictions = self.model.classifier.predict(list(queries))
        max_gap_ns = to_ns(self.model.statistics.median_span_s)
        for part, gap_ns in zip(parts, compute_gap_durations_ns(parts), strict=True):
            if 0 < gap_ns <= max_gap_ns and self._last_result.inputs:
                held = replace(self.get_last_result(), status=Status.DEGRADED, inputs=())
                yield from (replace(held, stamp_ns=stamp) for stamp in part.batch.stamps_ns)
            else:
                yield from self._decode_batch(part, next(predictions) if part.inputs else None)

    def _decode_batch(
        self, checked: CheckedBatch, predictions: Predictions | None
    ) -> Iterator[Result]:
        stamps_ns, status, faults = checked.batch.stamps_ns, checked.status, checked.faults
        if status != Status.STALE:
            self._last_input_ns = stamps_ns[-1]
        if predictions is None:
            yield from (self._emit_idle_result(stamp_ns, status, faults) for stamp_ns in stamps_ns)
            return
        self._last_valid_ns = stamps_ns[-1]
        decoder, all_boundaries, current_tasks, elapsed_s = self._decoder, [], [], []
        for tick, probabilities in enumerate(predictions.probabilities.tolist()):
            stamp_ns = stamps_ns[tick]
            boundaries = (*self._pending_ends, *decoder.update(stamp_ns, probabilities))
            self._pending_ends = ()
            if boundaries and not any(map(is_signal, checked.inputs)):
                stop_ns = stamp_ns - to_ns(checked.stationary_s[tick])
                boundaries = tuple(self._check_completion(b, stop_ns) for b in boundaries)
            all_boundaries.append(boundaries)
            current_tasks.append(decoder.current_task_index)
            elapsed_s.append(decoder.get_elapsed_s(stamp_ns))
        forecasts = self._forecasts.iter_forecasts(predictions.queries, current_tasks, elapsed_s)
        for tick, (next_task, forecast) in enumerate(forecasts):
            current = current_tasks[tick]
            self._last_result = Result(
                stamps_ns[tick],
                status,
                predictions.probabilities[tick],
                "" if current is None else self.tasks[current],
                next_task,
                checked.inputs,
                all_boundaries[tick],
                faults,
                forecast,
            )
            yield self._last_result

    def _check_completion(self, boundary: Boundary, stop_ns: int) -> Boundary:
        """Return an end long after all motion has stopped as interrupted: only time has passed."""
        is_late = boundary.time_ns - stop_ns > to_ticks(_MAX_COMPLETION_DELAY_S) * self._period_ns
        if is_late and boundary.reason == EndReason.COMPLETED:
            return replace(boundary, reason=EndReason.INTERRUPTED)
        return boundary

    def _emit_idle_result(
        self, stamp_ns: int, status: Status, faults: tuple[Fault, ...] = ()
    ) -> Result:
        ends: tuple[Boundary, ...] = ()
        if status == Status.PAUSED and stamp_ns - self._last_valid_ns <= self._max_gap_ns:
            self._decoder.suspend(stamp_ns)
        else:
            ends = tuple(self._decoder.interrupt(stamp_ns))
        zeros = np.zeros(len(self.tasks))
        self._last_result = Result(stamp_ns, status, zeros, boundaries=ends, faults=faults)
        return self._last_result
