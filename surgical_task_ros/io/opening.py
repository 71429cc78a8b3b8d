"""Entry points that open recordings from the paths that a user gives."""

import os
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

from surgical_task_ros.core.errors import InputError, logger, map_valid
from surgical_task_ros.core.options import PathOrPaths
from surgical_task_ros.io.assembly import open_recording
from surgical_task_ros.io.discovery import find_recordings
from surgical_task_ros.io.lerobot.layout import is_lerobot_dataset
from surgical_task_ros.io.metadata import MetadataReader
from surgical_task_ros.io.recording import ReadConfig, Recording
from surgical_task_ros.io.tables import format_truncated_list
from surgical_task_ros.io.unused_inputs import describe_unused_inputs


def to_paths(data: PathOrPaths) -> list[Path]:
    return [Path(path) for path in ([data] if isinstance(data, str | os.PathLike) else data)]


def open_recordings(data: PathOrPaths, config: ReadConfig) -> list[Recording]:
    """Return the valid recordings in `data`, and log what is skipped or unused."""
    discovered = find_recordings(to_paths(data), config)
    if not discovered.entries:
        raise InputError("no recording was given")
    open_entry = partial(open_recording, config=config, metadata=MetadataReader())
    recordings = map_valid(open_entry, discovered.entries)
    _check_signals(recordings, config)
    paths_by_warning: dict[str, list[Path]] = {}  # One rig's recordings tend to share warnings.
    for recording in recordings:
        for warning in recording.warnings:
            paths_by_warning.setdefault(warning, []).append(recording.path)
    for warning, (first, *others) in paths_by_warning.items():
        logger.warning("%s%s: %s", first, f" and {len(others)} more" if others else "", warning)
    for warning in describe_unused_inputs(discovered, recordings, config):
        logger.warning("%s", warning)
    if overridden := {file for item in recordings for file in item.overridden_label_files}:
        listings = (
            f"in {directory}: {', '.join(file.name for file in files)}"
            for directory, files in groupby(sorted(overridden), lambda file: file.parent)
        )
        logger.warning("--labels overrides the label files %s", "; ".join(listings))
    return recordings


def _check_signals(recordings: Sequence[Recording], config: ReadConfig) -> None:
    """Raise `InputError` for a requested signal that none of `recordings` has."""
    for spec in config.requested_signals:
        if not any(spec in recording.signals for recording in recordings):
            first = recordings[0]
            sources = format_truncated_list(first.list_signal_sources(), 8) or "none"
            causes = [warning for warning in first.warnings if str(spec) in warning]
            message = f"{first.path}: has no signal {spec}; its sources are {sources}"
            raise InputError("; ".join([message, *causes]))


def open_single_recording(path: PathOrPaths, config: ReadConfig) -> Recording:
    recordings = open_recordings(path, config)
    if len(recordings) > 1:
        raise InputError(f"{to_paths(path)[0]}: contains {len(recordings)} recordings; specify one")
    return recordings[0]


def is_collection(data: PathOrPaths, recording: Recording) -> bool:
    """Return whether `data` names a set of recordings, even if only `recording` is valid."""
    path, *other_paths = to_paths(data)
    return bool(other_paths) or (
        path.is_dir() and (is_lerobot_dataset(path) or not path.samefile(recording.path))
    )
