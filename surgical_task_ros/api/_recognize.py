"""The `recognize` command."""

from pathlib import Path

from surgical_task_ros.api.command import declare_command
from surgical_task_ros.api.options import RecognizeOptions
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import VIDEO
from surgical_task_ros.inference.offline import (
    add_model_inputs,
    build_timeline,
    label_recordings,
    recognize_recording,
    write_result_bag,
)
from surgical_task_ros.inference.tick_table import write_tick_table
from surgical_task_ros.inference.timeline import Timeline
from surgical_task_ros.io.annotations.table import write_labels
from surgical_task_ros.io.input_selection import warn_about_unused_inputs
from surgical_task_ros.io.opening import (
    is_collection,
    open_recordings,
    to_paths,
)
from surgical_task_ros.models.store.directory import resolve_model
from surgical_task_ros.storage.outputs import (
    MESSAGE_BAG,
    OVERLAY,
    PREDICTED_LABELS,
    TICK_TABLE,
    OutputTransaction,
)


@declare_command(RecognizeOptions)
def recognize(options: RecognizeOptions) -> Timeline | dict[str, Timeline]:
    """Predict the labels of one recording or several.

    Returns:
        The labels, and each tick's probabilities, status and forecast. For several recordings, a dict of
        these by recording name.
    """
    out, bag, video, hindsight = options.out, options.bag, options.video, options.hindsight
    read_config, context = options.to_read_config(), options.to_context()
    model = resolve_model(options.model)
    recordings = open_recordings(options.recording, add_model_inputs(model, read_config))
    recording = recordings[0]
    if not hindsight:  # With hindsight, `load_tables` warns.
        warn_about_unused_inputs(recordings, model.features.inputs)
    has_file_output = bool(
        bag or video or options.ticks or (out and Path(out).suffix.lower() == ".csv")
    )
    if len(recordings) > 1 and has_file_output:
        raise InputError(
            f"{to_paths(options.recording)[0]}: contains {len(recordings)} recordings; "
            "pass one, or pass a directory as --out and omit --bag, --video and --ticks"
        )
    if len(recordings) > 1 or (is_collection(options.recording, recording) and not has_file_output):
        return label_recordings(
            model,
            recordings,
            Path(out) if out else None,
            context,
            hindsight=hindsight,
            requested_inputs=read_config.inputs,
            force=options.force,
        )
    outputs = (
        (out, PREDICTED_LABELS),
        (bag, MESSAGE_BAG),
        (video, OVERLAY),
        (options.ticks, TICK_TABLE),
    )
    output_kinds = {Path(path): kind for path, kind in outputs if path}
    if len({path.resolve() for path in output_kinds}) < sum(bool(path) for path, _ in outputs):
        raise InputError("--out, --bag, --video and --ticks must be different paths")
    recording.check_not_overwritten(output_kinds)
    transaction = OutputTransaction(output_kinds, force=options.force)
    if video and VIDEO not in recording.inputs:
        raise InputError(f"{recording.path}: has no video, which --video requires")
    results = recognize_recording(
        model, recording, context, hindsight=hindsight, requested_inputs=read_config.inputs
    )
    buffered_results = list(results) if bag or video else []
    timeline = build_timeline(buffered_results or results, model, recording, hindsight=hindsight)
    with transaction.begin() as stage_output:
        if out:
            write_labels(stage_output(Path(out)), timeline.labels)
        if options.ticks:
            write_tick_table(stage_output(Path(options.ticks)), timeline)
        if bag:
            write_result_bag(stage_output(Path(bag)), buffered_results, timeline)
        if video:
            from surgical_task_ros.io.video.writer import write_video
            from surgical_task_ros.review.overlay import annotate_frames

            frames = annotate_frames(
                recording.iter_samples([VIDEO]),
                buffered_results,
                model.task_names,
                timeline.zero_ns,
            )
            write_video(stage_output(Path(video)), frames, fast=True)
    return timeline
