"""Atomic writing of outputs. Even `force` replaces only earlier outputs that are unmodified."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.storage.manifest import (
    MANIFEST_FILE,
    Manifest,
    append_manifest_entries,
    compute_manifest_entry,
)
from surgical_task_ros.storage.staging import StagingDirectory, recover_staging_directories

RESULTS_MARKER = ".surgical-task"  # Marks an output directory, which discovery skips.
SEGMENTER_FILE = "segmenter.npz"


@dataclass(frozen=True)
class OutputKind:
    """An output replaces only one of the same kind. Manifests store `name`, so it must not change."""

    name: str
    is_directory: bool = False


PREDICTED_LABELS, COPIED_LABELS = OutputKind("labels"), OutputKind("copied labels")
TICK_TABLE = OutputKind("ticks")
OVERLAY, SEGMENTER, PAGE = OutputKind("overlay"), OutputKind("segmenter"), OutputKind("page")
MODEL_DIRECTORY, PAGE_FILES = OutputKind("model", True), OutputKind("page files", True)
RECORDING_BAG, MESSAGE_BAG = OutputKind("recording", True), OutputKind("messages", True)
SEGMENT_TABLES, GATE_PARAMETERS = OutputKind("segments", True), OutputKind("gate parameters")
EXPORT = OutputKind("export", True)
SEARCH_PAGE, SEARCH_FILES = OutputKind("search page"), OutputKind("search files", True)


class OutputTransaction:
    """A set of outputs that is checked for conflicts on creation, and committed once all are written."""

    def __init__(self, kinds: Mapping[Path, OutputKind], *, force: bool) -> None:
        self._kinds, self._force = kinds, force
        for directory in {path.resolve().parent for path in kinds}:
            recover_staging_directories(directory)  # Or the check would miss the outputs in them.
        self._check_conflicts()

    @contextmanager
    def begin(self, outdated: Sequence[Path] = ()) -> Iterator[Callable[[Path], Path]]:
        """Yield a function that maps an output path to its staging path, and commit on exit.

        `outdated` files, from `find_unmodified_files`, are removed in the same commit.
        """
        staged_paths: dict[Path, Path] = {}
        directories: dict[Path, StagingDirectory] = {}
        current_output = next(iter(self._kinds), Path())  # Named in the error if writing fails.
        with ExitStack() as stack:

            def get_staging_directory(path: Path) -> StagingDirectory:
                if path.parent not in directories:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    directories[path.parent] = StagingDirectory(path.parent)
                    stack.callback(directories[path.parent].close)
                return directories[path.parent]

            def stage_output(output: Path) -> Path:
                nonlocal current_output
                current_output, path = output, output.resolve()
                staged_paths[output] = get_staging_directory(path).staging_path / path.name
                return staged_paths[output]

            try:
                yield stage_output
                for output, staged_path in staged_paths.items():
                    _sync_and_register(staged_path, output.resolve().parent, self._kinds[output])
                self._check_conflicts()
                for path in map(Path.resolve, (*staged_paths, *outdated)):
                    if len(staged_paths) == 1 and not outdated:
                        get_staging_directory(path).replace_entry(path.name)
                    else:
                        get_staging_directory(path).move_to_backup(path.name)
                for directory in directories.values():
                    directory.commit()
            except OSError as error:
                failed_path = Path(os.fsdecode(error.filename or ""))
                is_staged = any(failed_path.is_relative_to(d.path) for d in directories.values())
                if error.filename and not is_staged:
                    raise  # Reading an input failed.
                cause = error.strerror or error
                raise InputError(f"{current_output}: not written ({cause})") from error

    def _check_conflicts(self) -> None:
        """Raise `InputError` if an output exists. It suggests `--force` only if that would succeed."""
        load_manifest, existing_outputs = cache(Manifest), []
        for output, kind in self._kinds.items():
            path = output.resolve()
            if not path.exists():
                continue
            if not (path.is_dir() if kind.is_directory else path.is_file()):
                expected_type = "directory" if kind.is_directory else "file"
                raise InputError(f"{output}: exists and is not a {expected_type}")
            manifest = load_manifest(path if kind.is_directory else path.parent)
            for file in _iter_files(path):
                if conflict := manifest.describe_conflict(file, kind.name):
                    subject = (
                        f"contains {file.relative_to(path)}, which " if kind.is_directory else ""
                    )
                    raise InputError(
                        f"{output}: {subject}{conflict}; move it, or choose another output path"
                    )
                existing_outputs.append(output)
        if existing_outputs and not self._force:
            raise InputError(f"{existing_outputs[0]}: exists; use --force to replace it")


def find_unmodified_files(directory: Path, pattern: str, kind: OutputKind) -> list[Path]:
    """Return the unmodified outputs of `kind` in `directory` that match the glob `pattern`."""
    manifest = Manifest(directory)
    return sorted(
        file for file in directory.glob(pattern) if not manifest.describe_conflict(file, kind.name)
    )


def _iter_files(path: Path) -> Iterator[Path]:
    """Yield `path`, or all files below it except manifests. A symbolic link counts as a file."""
    if path.is_symlink() or not path.is_dir():
        yield path
    else:
        for child in sorted(path.iterdir()):
            yield from () if child.name == MANIFEST_FILE else _iter_files(child)


def _sync_and_register(staged_path: Path, target_directory: Path, kind: OutputKind) -> None:
    """Flush an output to disk, and add it to a manifest: its own if it is a directory."""
    files = list(_iter_files(staged_path))
    root = staged_path if kind.is_directory else staged_path.parent
    # For a large bag, fsync and hashing each take seconds, so they run concurrently.
    with ThreadPoolExecutor(1) as executor:
        sync_future = executor.submit(_sync_files, files)
        entries = [compute_manifest_entry(root, file, kind.name) for file in files]
    sync_future.result()
    append_manifest_entries(staged_path if kind.is_directory else target_directory, entries)


def _sync_files(files: Sequence[Path]) -> None:
    for file in files:
        with file.open("rb") as stream:
            os.fsync(stream.fileno())
