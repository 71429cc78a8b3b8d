"""The `search` command."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from surgical_task_ros.api.command import declare_command
from surgical_task_ros.api.options import SearchOptions
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.io.names import RecordingMatcher
from surgical_task_ros.io.opening import open_recordings, open_single_recording
from surgical_task_ros.io.recording import ReadConfig, Recording
from surgical_task_ros.models.store.directory import resolve_model
from surgical_task_ros.retrieval.index import load_indexes, select_index_features
from surgical_task_ros.retrieval.search import Match, Searcher, check_interval, check_query
from surgical_task_ros.review.search_page import get_search_outputs, write_search_page
from surgical_task_ros.storage.outputs import OutputTransaction


@declare_command(SearchOptions)
def search(options: SearchOptions) -> list[Match]:
    """Find the spans of recordings that are most like a clip, at any pace, without labels.

    Returns:
        The matches, nearest first. They overlap neither each other nor the clip.
    """
    check_interval(options.start_s, options.end_s)
    read_config, context = options.to_read_config(), options.to_context()
    transaction = OutputTransaction(get_search_outputs(options.out), force=options.force)
    model = None if options.model is None else resolve_model(options.model)
    if model:
        if options.backbone:
            raise InputError("--backbone: does not apply with --model, which has its own")
        read_config = read_config.add_inputs(model.features.inputs, model.features.signals)
    recordings = open_recordings(options.data, read_config)
    query = _find_query(str(options.query), recordings, read_config)
    features = select_index_features(query, recordings, model, options.backbone or "")
    (query_index,) = load_indexes([query], features, model, replace(context, scheduler=""))
    check_query(query_index, options.start_s, options.end_s)  # Before the others are indexed.
    searcher = Searcher(load_indexes(recordings, features, model, context))
    matches = searcher.find_matches(query_index, options.start_s, options.end_s, options.top)
    if options.out is not None:
        clip = Match(query.name, options.start_s, options.end_s, 0.0)
        by_name = {recording.name: recording for recording in (query, *recordings)}
        with transaction.begin() as stage_output:
            write_search_page(Path(options.out), stage_output, [clip, *matches], by_name, context)
    return matches


def _find_query(query: str, recordings: Sequence[Recording], config: ReadConfig) -> Recording:
    """Return the recording that has the name or the path `query`. A path may be another one."""
    if Path(query).exists() and query not in (recording.name for recording in recordings):
        opened = open_single_recording(query, replace(config, requested_signals=()))
        for recording in recordings:
            if recording.sources == opened.sources or (
                recording.name == opened.name and recording.path.samefile(opened.path)
            ):
                return recording
        is_ambiguous = any(recording.name == opened.name for recording in recordings)
        return replace(opened, name=query) if is_ambiguous else opened
    for recording in sorted(recordings, key=lambda recording: recording.name != query):
        if RecordingMatcher(recording.name, recording.path).matches(query):
            return recording
    raise InputError(
        f"--query {query}: is neither a path nor the name of a recording, such as {recordings[0].name}"
    )
