"""Running a model over recordings in files."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError, logger
from surgical_task_ros.core.results import Result
from surgical_task_ros.core.samples import NS_PER_S, VIDEO, Frame, get_modality
from surgical_task_ros.features.backbone.loading import runs_on_gpu
from surgical_task_ros.features.loading import load_tables
from surgical_task_ros.inference.recognizer import Recognizer
from surgical_task_ros.inference.timeline import Timeline
from surgical_task_ros.io.annotations.table import write_labels
from surgical_task_ros.io.input_selection import describe_missing_inputs
from surgical_task_ros.io.prefetch import prefetch
from surgical_task_ros.io.recording import ReadConfig, Recording
from surgical_task_ros.io.video.selection import TickSelection
from surgical_task_ros.models.model import Model
from surgical_task_ros.models.registry import get_method
from surgical_task_ros.storage.outputs import PREDICTED_LABELS, OutputTransaction

_PREFETCH_FRAMES = 9
_STAGE = "recognizing"


def add_model_inputs(model: Model, config: ReadConfig) -> ReadConfig:
    return config.add_inputs(model.features.inputs, model.features.signals)


def recognize_recording(
    model: Model,
    recording: Recording,
    context: ExecutionContext,
    *,
    hindsight: bool,
    requested_inputs: tuple[str, ...] = (),
) -> Iterator[Result]:
    """Yield a result for each tick, and then log the input faults.

    Without `hindsight`, results are streamed, so memory does not grow with the recording.
    A missing input is reported unless its modality is outside a nonempty `requested_inputs`.
    """
    inputs = model.features.inputs
    expected_inputs = [name for name in inputs if get_modality(name) in requested_inputs] or inputs
    missing = describe_missing_inputs(recording, recording.inputs, expected_inputs)
    if missing and not model.features.is_complete(recording.inputs):
        if get_method(model.method).requires_all_inputs or not set(recording.inputs) & set(inputs):
            raise InputError(f"{missing}, which the model needs")
        if not hindsight:
            logger.warning("%s; continuing with the model's other inputs", missing)
    thread_count = context.core_count if model.features.backbone else 1
    recognizer = Recognizer(
        model,
        video_lag_s=recording.video_lag_s,
        mirror=recording.is_mirrored,
        device=context.device,
        threads=thread_count,
    )
    if hindsight:
        tables = load_tables([recording], model.features, context, require_all_inputs=False)
        results = recognizer.replay(tables[0], hindsight=True)
    else:
        # The recognizer applies any mirroring, as in the node.
        selected = recording.select_frames(TickSelection(model.features.rate_hz))
        samples = replace(selected, is_mirrored=False).iter_chunked_stream(inputs)
        if VIDEO in inputs and VIDEO in recording.inputs and context.jobs != 1:
            samples = prefetch(samples, lambda sample: isinstance(sample, Frame), _PREFETCH_FRAMES)
        results = recognizer.run(samples)
    mismatched_frame_ids: dict[str, str] = {}
    fault_tick_counts = Counter[str]()
    zero_ns, duration_s = recording.zero_ns, recording.get_declared_duration_s()
    for index, result in enumerate(results):
        mismatched_frame_ids |= recognizer.mismatched_frame_ids
        if result.faults:
            fault_tick_counts.update({fault.message() for fault in result.faults})
        if duration_s and index % 100 == 0:
            context.progress(_STAGE, min(0.99, (result.stamp_ns - zero_ns) / NS_PER_S / duration_s))
        yield result
    context.progress(_STAGE, 1)
    for message, tick_count in sorted(fault_tick_counts.items()):
        if (fault_s := tick_count / model.features.rate_hz) >= 1:
            logger.warning("%s: for %.0f s, %s", recording.path, fault_s, message)
    for arm, frame_id in mismatched_frame_ids.items():
        logger.warning(
            "%s: %s is in the frame %r, but the model expects %r; its poses are not used",
            recording.path,
            arm,
            frame_id,
            model.frame_ids[arm],
        )


def write_result_bag(directory: Path, results: Iterable[Result], timeline: Timeline) -> None:
    """Write a bag of the messages that `task_recognizer` would publish for `results`."""
    from surgical_task_ros.io.messages import (
        build_boundary_message,
        build_forecast_message,
        build_plot_message,
        build_probabilities_message,
    )
    from surgical_task_ros.io.rosbag.writer import get_stamp_offset_ns, write_bag

    def iter_messages(offset_ns: int) -> Iterator[tuple[str, Any]]:
        for result in results:
            yield "/task_forecast", build_forecast_message(result, timeline.tasks, offset_ns)
            message = build_probabilities_message(result, timeline.tasks, offset_ns)
            yield "/task_probabilities", message
            yield "/task_plot", build_plot_message(result, timeline.tasks, offset_ns)
            for boundary in result.boundaries:
                yield "/segment_boundaries", build_boundary_message(boundary, offset_ns)

    write_bag(directory, iter_messages(get_stamp_offset_ns(timeline.zero_ns)))


def build_timeline(
    results: Iterable[Result], model: Model, recording: Recording, *, hindsight: bool
) -> Timeline:
    """Return the timeline of `results`, or raise `InputError` if it has no tick."""
    timeline = Timeline.from_results(
        results, model.task_names, recording.zero_ns, backdate=hindsight
    )
    if not len(timeline.times_s):
        raise InputError(f"{recording.path}: has no valid sample")
    return timeline


def label_recordings(
    model: Model,
    recordings: Sequence[Recording],
    output_directory: Path | None,
    context: ExecutionContext,
    *,
    hindsight: bool,
    requested_inputs: tuple[str, ...],
    force: bool,
) -> dict[str, Timeline]:
    """Return each recording's timeline by name, and write `NAME.csv` in any `output_directory`.

    An invalid recording is skipped with a warning.
    """
    paths = {}
    if output_directory:
        if output_directory.is_file():
            raise InputError(
                f"{output_directory}: is a file, but several recordings need a directory"
            )
        paths = {r.name: output_directory / f"{r.name}.csv" for r in recordings}
    outputs = OutputTransaction(dict.fromkeys(paths.values(), PREDICTED_LABELS), force=force)
    worker_context = ExecutionContext(
        jobs=context.get_threads_per_item(len(recordings)), device=context.device
    )
    # The copy has no search graphs to serialize. Each worker loads them from the cache.
    worker_model = replace(model, is_stored=True)
    label = partial(_label_recording, worker_model, worker_context, hindsight, requested_inputs)
    backbone = model.features.backbone
    use_threads = bool(backbone) and runs_on_gpu(backbone, context.device)
    context = replace(context, scheduler="", use_threads=use_threads)
    timelines = dict(context.map_valid(label, recordings, _STAGE))
    with outputs.begin() as get_staging_path:
        for name, timeline in timelines.items() if output_directory else ():
            write_labels(get_staging_path(paths[name]), timeline.labels)
    return timelines


def _label_recording(
    model: Model,
    context: ExecutionContext,
    hindsight: bool,
    requested_inputs: tuple[str, ...],
    recording: Recording,
) -> tuple[str, Timeline]:
    results = recognize_recording(
        model, recording, context, hindsight=hindsight, requested_inputs=requested_inputs
    )
    return recording.name, build_timeline(results, model, recording, hindsight=hindsight)
