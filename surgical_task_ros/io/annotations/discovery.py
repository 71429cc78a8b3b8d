"""Discovery of a recording's label file, and of its rows in a shared one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from surgical_task_ros.core.errors import MAX_DURATION_S, InputError
from surgical_task_ros.core.spans import Labels
from surgical_task_ros.core.text import escape_undecodable, unescape_undecodable
from surgical_task_ros.io.annotations import phases
from surgical_task_ros.io.annotations.base import (
    EXPORT_STEM,
    LabelTarget,
    UnknownFormatError,
)
from surgical_task_ros.io.annotations.formats import read_indexed_file, read_label_file
from surgical_task_ros.io.annotations.table import HEADER
from surgical_task_ros.io.names import (
    RecordingMatcher,
    find_file,
    get_recording_stem,
    select_one_per_directory,
)
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.io.tables import (
    WORKBOOK_SUFFIXES,
    describe_header_mismatch,
    find_column_titles,
    format_truncated_list,
    read_table,
)

LABEL_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES, ".eaf", ".json")


def get_cholec80_path(directory: Path, name: str) -> Path:
    return find_file(directory / "annotation", f"video_{name}", ".csv")


def attach_labels(
    recording: Recording, directory: Path, label_path: Path | None, label_fps: float | None = None
) -> Recording:
    """Return `recording` with labels only from `label_path`, or if None from around `directory`."""
    name = recording.name
    if label_path is None:
        # A recording that is named after its directory still has labels named after its file.
        stems = [name, name if recording.path.is_dir() else get_recording_stem(recording.path.name)]
        files = _find_candidates(stems, directory, directory.parent)
    else:
        recording = replace(recording, label_file=None, label_reader=None)
        files = iter([label_path]) if label_path.is_file() else _find_candidates([name], label_path)
    target = LabelTarget.from_recording(recording, label_fps)
    matches = (
        labeled
        for file in _iter_by_priority(files, recording, label_path)
        if (labeled := _attach_label_file(recording, file, target, is_explicit=file == label_path))
    )
    first = next(matches, recording)
    if label_path is None and has_only_predicted_labels(first):
        # A prediction that was written next to the recording must not hide the dataset's labels.
        others = (other for other in chain(matches, [recording]) if other.label_reader)
        return next((other for other in others if not has_only_predicted_labels(other)), first)
    return first


def attach_external_labels(
    recording: Recording,
    directory: Path,
    label_paths: Sequence[Path],
    label_fps: float | None = None,
) -> Recording:
    """Return `recording` with labels from the last of `label_paths` that has any.

    The labels around `directory` are used only if `label_paths` is empty.
    """
    default = attach_labels(recording, directory, None, label_fps)
    if not label_paths:
        return default
    candidates = [attach_labels(recording, directory, path, label_fps) for path in label_paths]
    selected = next((item for item in reversed(candidates) if item.label_reader), candidates[-1])
    files = {file.resolve(): file for item in (default, *candidates) if (file := item.label_file)}
    if selected.label_file:
        del files[selected.label_file.resolve()]
    return replace(selected, overridden_label_files=tuple(files.values()))


def check_label_paths(paths: Sequence[Path], recording_count: int) -> None:
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such label file or directory")
        if path.is_file() and recording_count > 1 and read_label_file(path).recording_names is None:
            cause = f"{path}: names no recording"
            if path.suffix.lower() != ".eaf":
                cause = describe_header_mismatch(path, f"recording,{HEADER}")
            raise InputError(
                f"{cause}; it has no column `recording`, so it cannot label several recordings"
            )


def check_label_names(paths: Sequence[Path], matchers: Sequence[RecordingMatcher]) -> None:
    """Raise `InputError` if `paths` are files that name only recordings that do not exist."""
    if not (paths and matchers and all(map(Path.is_file, paths))):
        return
    directory_matchers = select_one_per_directory(matchers)
    for path in paths:
        content, index = read_indexed_file(path)
        if not (names := content.recording_names) or any(
            index.find_items(matcher) or _is_named_after(path, matcher) for matcher in matchers
        ):
            return
        if any(matcher.has_sibling(name) for matcher in directory_matchers for name in names):
            return
    raise InputError(_describe_name_mismatch(paths[-1], [matcher.name for matcher in matchers]))


def _describe_name_mismatch(file: Path, recording_names: Sequence[str]) -> str:
    names = format_truncated_list(list(map(repr, read_label_file(file).recording_names or ())))
    cause = f"{file}: labels {names}, not {format_truncated_list(recording_names)}"
    if file.suffix.lower() == ".json":
        return cause
    return f"{cause}; its columns are {format_truncated_list(find_column_titles(file), 30)}"


def _is_named_after(file: Path, matcher: RecordingMatcher) -> bool:
    return escape_undecodable(file.stem) == matcher.name


def has_only_predicted_labels(recording: Recording) -> bool:
    try:
        return bool(recording.label_reader and recording.label_reader(MAX_DURATION_S).is_predicted)
    except InputError:
        return False  # The error is raised again when the labels are read.


def _find_candidates(stems: Sequence[str], directory: Path, *parents: Path) -> Iterator[Path]:
    """Yield the possible label files by priority, with undecodable bytes both raw and escaped."""
    spellings = (spelling for stem in stems for spelling in (unescape_undecodable(stem), stem))
    for name in dict.fromkeys(spellings):
        yield from (find_file(directory, name, suffix) for suffix in LABEL_SUFFIXES)
        for base in (directory, *parents):
            yield find_file(base / "transcriptions", name, ".txt")  # JIGSAWS
            yield get_cholec80_path(base, name)
            for subdirectory in ("", "phase_annotations"):  # Cholec80
                yield find_file(base / subdirectory, name, "-phase.txt")
            for subdirectory in ("", name, "annotations", f"annotations/{name}"):  # Cataract-1K
                yield find_file(base / subdirectory, name, "_annotations_phases.csv")
            if name.startswith("case_"):  # Cataract-101
                yield find_file(base, "annotations", ".csv")
        if not parents:
            yield from (find_file(directory, EXPORT_STEM, suffix) for suffix in LABEL_SUFFIXES)


def _iter_by_priority(
    files: Iterator[Path], recording: Recording, label_path: Path | None
) -> Iterator[Path]:
    """Yield the `files` that exist. One in no label format may be unrelated, so comes last."""
    deferred = []
    for file in filter(Path.is_file, files):
        is_sibling = file != label_path and file.parent == recording.path.parent
        try:
            if is_sibling and not file.name.lower().endswith((".csv", "-phase.txt")):
                read_label_file(file)
        except UnknownFormatError as error:
            if error.resembles_labels or file.suffix.lower() not in (".txt", ".json"):
                deferred.append(file)
            continue
        except InputError:
            pass  # It is raised again when the labels are read.
        yield file
    yield from deferred


def _attach_label_file(
    recording: Recording, file: Path, target: LabelTarget, *, is_explicit: bool
) -> Recording | None:
    """Return `recording` with the labels in `file`, or None if `file` has none for it."""
    matcher = RecordingMatcher(recording.name, recording.path)
    try:
        content = read_label_file(file)
        names, warnings = _match_names(file, matcher), content.warnings
    except InputError as error:
        # Raising it here would skip the recording, but an invalid label file stops the command.
        return replace(recording, label_file=file, label_reader=partial(_raise_error, str(error)))
    if content.recording_names is not None:
        if not names:
            return None
    elif not is_explicit and file.stem == EXPORT_STEM != recording.name:
        return None
    return replace(
        recording,
        label_file=file,
        label_reader=partial(_read_labels, file, names, target),
        surgeon=recording.surgeon or _read_surgeon(file, recording.name),
        warnings=(*recording.warnings, *warnings),
    )


def _match_names(file: Path, matcher: RecordingMatcher) -> list[str]:
    """Return the names in `file` that refer to the recording."""
    content, index = read_indexed_file(file)
    if matches := index.find_items(matcher):
        if selected := matcher.select_by_directory(matches):
            return selected
        listing = format_truncated_list(list(map(repr, matches)))
        raise InputError(f"{file}: {listing} are different files that all match {matcher.path}")
    if not (names := content.recording_names) or not _is_named_after(file, matcher):
        return []
    if len(names) > 1 or any(map(matcher.has_sibling, names)):
        raise InputError(_describe_name_mismatch(file, [matcher.name]))
    return list(names)  # An annotation tool's name for the only recording in the file.


def _raise_error(message: str, duration_s: float) -> Labels:
    raise InputError(message)


def _read_labels(
    file: Path, names: Sequence[str], target: LabelTarget, duration_s: float
) -> Labels:
    return read_label_file(file).get_labels(names, target, duration_s)


def _read_surgeon(label_file: Path, name: str) -> str:
    """Return the surgeon in the metadata of Cataract-101 or Cataract-1K, or an empty string."""
    if label_file.name.lower() == "annotations.csv":
        return phases.read_cataract101_metadata(label_file.parent, name)[1]
    if (path := label_file.with_name(f"{name}_video.csv")).exists():
        table = read_table(path, lambda names: "physician" in names, "caseId,physician")
        return table.get_text(table.rows[0], table.find_column("physician")) if table.rows else ""
    return ""
