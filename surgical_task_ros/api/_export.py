"""The `export` command."""

from pathlib import Path

from surgical_task_ros.api.command import declare_command
from surgical_task_ros.api.options import ExportOptions, split_names
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.io.export import export_annotations
from surgical_task_ros.io.lerobot.writer import write_dataset
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.retrieval.span_selection import (
    drop_outliers,
    filter_spans,
    parse_conditions,
    read_labeled_spans,
    report_outliers,
    restrict_labels,
)
from surgical_task_ros.storage.outputs import EXPORT, OutputTransaction

_OUTLIERS_FILE = "outliers.csv"


@declare_command(ExportOptions)
def export(options: ExportOptions) -> list[str]:
    """Write recordings and their labels for LeRobot, BORIS, ELAN or Label Studio.

    With a selection of spans, the others are unlabeled, and a recording with none is left out.
    Outliers are logged, and listed in `outliers.csv`.

    Returns:
        The names of the recordings that were written.
    """
    if options.rate_hz is not None and (options.format != "lerobot" or options.rate_hz % 1):
        raise InputError(
            f"--rate {options.rate_hz}: must be an integer, and applies only to --format lerobot"
        )
    if (by_span := options.episodes == "spans") and options.format != "lerobot":
        raise InputError("--episodes spans: applies only to --format lerobot")
    tasks = split_names(options.tasks)
    where = parse_conditions([options.where] if isinstance(options.where, str) else options.where)
    recordings = open_recordings(options.data, options.to_read_config())
    directory, context = Path(options.out).absolute(), options.to_context()
    for recording in recordings:
        recording.check_not_overwritten([directory])
    with OutputTransaction({directory: EXPORT}, force=options.force).begin() as stage_output:
        (staging_path := stage_output(directory)).mkdir()
        if by_span or tasks or where or options.drop_outliers:
            spans = filter_spans(read_labeled_spans(recordings, context), tasks, where)
            if options.drop_outliers:
                spans, outliers = drop_outliers(spans, context)
                report_outliers(staging_path / _OUTLIERS_FILE, outliers)
            recordings = restrict_labels(spans)
        if options.format == "lerobot":
            return write_dataset(
                staging_path, recordings, options.rate_hz, context, by_span=by_span
            )
        return export_annotations(options.format, staging_path, directory, recordings, context)
