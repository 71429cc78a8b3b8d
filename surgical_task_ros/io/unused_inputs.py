"""Warnings about files, rows and options that look like inputs but belong to no recording."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import KINEMATICS
from surgical_task_ros.core.text import escape_undecodable
from surgical_task_ros.io.annotations.discovery import LABEL_SUFFIXES
from surgical_task_ros.io.annotations.formats import read_label_file
from surgical_task_ros.io.assembly import get_kinematics_path
from surgical_task_ros.io.discovery import DiscoveryResult
from surgical_task_ros.io.metadata import find_metadata_files, read_metadata_table
from surgical_task_ros.io.names import NameIndex, RecordingMatcher, select_one_per_directory
from surgical_task_ros.io.recording import ReadConfig, Recording, includes_input
from surgical_task_ros.io.tables import format_truncated_list
from surgical_task_ros.io.video.image_sequence import ImageSequence

_UNSUPPORTED_SUFFIXES = {
    *(
        ".264",
        ".dcm",
        ".gif",
        ".h264",
        ".h265",
        ".hevc",
        ".mjpeg",
        ".mjpg",
        ".svo",
        ".svo2",
        ".y4m",
    ),
    *(".boris", ".h5", ".hdf5", ".mat", ".npy", ".parquet"),
}
# Documentation and metadata tables that datasets store next to their recordings.
_AUXILIARY_FILE = re.compile(
    r"(readme|license|meta_file_.*|recordings|videos|phases|procedure|outliers|.*_video)\.\w+",
    re.IGNORECASE,
)
_KINEMATICS_KEYWORD = re.compile(r"kinemat|pose|psm", re.IGNORECASE)


def describe_unused_inputs(
    discovered: DiscoveryResult, recordings: Sequence[Recording], config: ReadConfig
) -> list[str]:
    """Return warnings about what none of `recordings`, the valid entries of `discovered`, uses."""
    matchers = [RecordingMatcher(entry.name, entry.path) for entry in discovered.entries]
    return [
        *_describe_unused_files(discovered, recordings, config, matchers),
        *_describe_unmatched_rows(discovered, config, matchers),
        *_describe_unused_options(recordings, config),
    ]


def _describe_unused_options(recordings: Sequence[Recording], config: ReadConfig) -> Iterator[str]:
    sources = (source for recording in recordings for source in recording.sources)
    if config.fps and not any(isinstance(source, ImageSequence) for source in sources):
        yield "--fps is not used: it applies only to directories of frames"
    if config.pause_topics and not any(recording.pause_sources for recording in recordings):
        yield "--pause-topics is not used: no bag has these topics"
    for spec in config.requested_signals:
        if names := [recording.name for recording in recordings if spec not in recording.signals]:
            yield f"the signal {spec} is missing from {format_truncated_list(names)}"
    available = {name for recording in recordings for name in recording.inputs}
    for name in config.requested_inputs if recordings else ():
        if not includes_input(available, name):
            is_excluded = name in config.requested_arms and not config.is_enabled(KINEMATICS)
            reason = "--inputs excludes kinematics" if is_excluded else "no recording has it"
            yield f"{name} is not used: {reason}"


def _describe_unused_files(
    discovered: DiscoveryResult,
    recordings: Sequence[Recording],
    config: ReadConfig,
    matchers: Sequence[RecordingMatcher],
) -> Iterator[str]:
    entries, used = discovered.entries, set(config.labels)
    used |= {
        entry.trial.kinematics_path if entry.trial else get_kinematics_path(entry.path)
        for entry in entries
        if entry.path.name
    }
    for recording in recordings:
        used |= {recording.label_file or recording.path, *recording.overridden_label_files}
    skipped_names = {entry.name for entry in entries} - {item.name for item in recordings}
    directory_matchers = select_one_per_directory(matchers)
    external_files = [
        file
        for path in filter(Path.is_dir, config.labels)
        for file in sorted(path.glob("*.*"))
        # These are the labels of a recording that was not requested.
        if not _has_sibling(directory_matchers, file.stem)
    ]
    files = [
        file
        for file in dict.fromkeys([*discovered.loose_files, *external_files])
        if file not in used
        and escape_undecodable(file.stem) not in skipped_names
        and not _AUXILIARY_FILE.fullmatch(file.name)
    ]
    if unsupported := [file for file in files if file.suffix.lower() in _UNSUPPORTED_SUFFIXES]:
        yield f"not read, unsupported format: {format_truncated_list(unsupported)}"
    tables = [file for file in files if file.suffix.lower() in LABEL_SUFFIXES]
    if config.skip_labels:
        tables = [file for file in tables if _KINEMATICS_KEYWORD.search(file.name)]
    if tables:
        yield (
            f"not used: {format_truncated_list(tables)}. A recording's labels are one table named "
            "NAME.csv, and its kinematics NAME.kinematics.csv; for others, see --labels"
        )


def _describe_unmatched_rows(
    discovered: DiscoveryResult, config: ReadConfig, matchers: Sequence[RecordingMatcher]
) -> Iterator[str]:
    names_by_file: dict[Path, Iterable[str]] = {}
    for path in find_metadata_files(discovered.entries):
        with suppress(InputError):  # Opening the recording has already reported the error.
            table = read_metadata_table(path)
            names_by_file[path] = table.group_rows(table.columns.index("recording"))
    for label_path in config.labels:
        for path in [label_path] if label_path.is_file() else label_path.glob("labels.*"):
            with suppress(InputError):
                names_by_file[path] = read_label_file(path).recording_names or ()
    directory_matchers = select_one_per_directory(matchers)
    for path, names in names_by_file.items():
        index = NameIndex((name, name) for name in names)
        matched = {name for matcher in matchers for name in index.find_items(matcher)}
        if unmatched := [
            repr(name)
            for name in names
            if name not in matched and not _has_sibling(directory_matchers, name)
        ]:
            yield f"{path}: its rows for {format_truncated_list(unmatched)} match no recording"


def _has_sibling(matchers: Sequence[RecordingMatcher], name: str) -> bool:
    return any(matcher.has_sibling(name) for matcher in matchers)
