"""The `report` command."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from surgical_task_ros.api.command import declare_command
from surgical_task_ros.api.options import ReportOptions
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.inference.offline import add_model_inputs
from surgical_task_ros.io.annotations.discovery import check_label_paths
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.models.store.directory import resolve_model
from surgical_task_ros.review.groups import Grouping
from surgical_task_ros.review.media_jobs import prepare_media_in_background
from surgical_task_ros.review.page_writer import INDEX_FILE, PageExtras
from surgical_task_ros.review.report import (
    build_review_item,
    get_page_outputs,
    write_review,
)
from surgical_task_ros.storage.outputs import OutputTransaction


@declare_command(ReportOptions)
def report(options: ReportOptions) -> Path:
    """Write the review page as static files.

    The editable spans are those of `labels`, or else the model's, or else the recordings' own.
    If `inputs` excludes video, no video is written to `out`.

    Returns:
        The file to open in a browser.
    """
    read_config, context = options.to_read_config(), options.to_context()
    transaction = OutputTransaction(get_page_outputs(options.out), force=options.force)
    model = None if options.model is None else resolve_model(options.model)
    if model:
        read_config = add_model_inputs(model, read_config)
    recordings = open_recordings(options.data, replace(read_config, labels=()))
    check_label_paths(read_config.labels, len(recordings))
    grouping = None
    if options.group_by:
        grouping = Grouping.from_recordings(recordings, options.group_by, options.reference)
    elif options.reference:
        raise InputError("--reference: applies only with --group-by")
    extras = PageExtras(model=model, grouping=grouping, context=context)
    build_item = partial(
        build_review_item,
        read_config,
        model and replace(model, is_stored=True),  # Workers load its search graphs from the cache.
        options.hindsight,
        context.device,
    )
    with prepare_media_in_background(recordings, context) as media:
        item_context = replace(context, scheduler="") if model else context
        items = item_context.map_valid(build_item, recordings, "reading")
        with transaction.begin() as stage_output:
            write_review(options.out, stage_output, items, media, extras)
    return Path(options.out, INDEX_FILE)
