"""The review's output directory: a label file for each recording, and its earlier versions."""

import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.spans import Labels
from surgical_task_ros.io.annotations.table import read_labels, write_labels
from surgical_task_ros.storage.outputs import RESULTS_MARKER

_VERSIONS_DIRECTORY = "versions"
_LOCK_FILE, _TASK_SETTINGS_FILE = ".lock", ".task-slots.json"
FileSignature = tuple[int, int, int] | None  # (inode, mtime_ns, size), or None for a missing file.


class LabelDirectory:
    """Detects external changes by comparing each file's signature with that of the last access."""

    def __init__(self, path: Path) -> None:
        self.path, self._versions_directory = path, path / _VERSIONS_DIRECTORY
        self._signatures: dict[str, FileSignature] = {}
        # Names whose file differs from a backup only by suggestions.
        self._suggested_names: set[str] = set()
        if (
            self._versions_directory.exists()
            and not (self._versions_directory / RESULTS_MARKER).exists()
        ):
            raise InputError(
                f"{self._versions_directory}: was not created by review; move it, or choose another --out"
            )
        self._versions_directory.mkdir(parents=True, exist_ok=True)
        with suppress(PermissionError):  # The marker belongs to another user.
            (self._versions_directory / RESULTS_MARKER).touch()

    def get_label_path(self, name: str) -> Path:
        return self.path / f"{name}.csv"

    def has_changed(self, name: str) -> bool:
        return self._get_signature(name) != self._signatures.get(name)

    def read(self, name: str, duration_s: float) -> Labels | None:
        """Return the labels of `name`, or None if its file does not exist."""
        signature = self._get_signature(name)
        labels = (
            read_labels(self.get_label_path(name), duration_s=duration_s) if signature else None
        )
        self._signatures[name] = signature
        self._suggested_names.discard(name)
        return labels

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold a file lock, so that no other server writes between a check and a write."""
        descriptor = os.open(self._versions_directory / _LOCK_FILE, os.O_CREAT | os.O_RDONLY, 0o666)
        try:
            with suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def write(
        self, labels: Mapping[str, Labels], durations_s: Mapping[str, float], *, is_manual: bool
    ) -> None:
        """Replace the files only after all are staged and parse as they would for `train`."""
        staging_paths = {name: self._make_staging_path() for name in labels}
        name = ""
        try:
            for name, staging_path in staging_paths.items():
                write_labels(staging_path, labels[name])
                self._validate(staging_path, name, durations_s[name])
                with staging_path.open("rb") as stream:
                    os.fsync(stream.fileno())
            for name, staging_path in staging_paths.items():
                if self._get_signature(name) and (is_manual or name not in self._suggested_names):
                    self._save_version(name)
                staging_path.replace(self.get_label_path(name))
                self._signatures[name] = self._get_signature(name)
                (self._suggested_names.discard if is_manual else self._suggested_names.add)(name)
        except OSError as error:  # A failed write or fsync has no `filename`.
            raise InputError(f"{self.get_label_path(name)}: {error.strerror}") from error
        finally:
            for staging_path in staging_paths.values():
                staging_path.unlink(missing_ok=True)

    def read_task_settings(self) -> object:
        """Return the page's task colors, keys and added tasks, or None if they are unreadable."""
        with suppress(OSError, ValueError):
            return json.loads((self._versions_directory / _TASK_SETTINGS_FILE).read_text())
        return None

    def write_task_settings(self, settings: object) -> None:
        path, staging_path = (
            self._versions_directory / _TASK_SETTINGS_FILE,
            self._make_staging_path(),
        )
        try:
            staging_path.write_text(json.dumps(settings))
            staging_path.replace(path)
        except OSError as error:
            staging_path.unlink(missing_ok=True)
            raise InputError(f"{path}: {error.strerror}") from error

    def _validate(self, staging_path: Path, name: str, duration_s: float) -> None:
        try:
            read_labels(staging_path, duration_s=duration_s)
        except InputError as error:
            raise InputError(
                str(error).replace(str(staging_path), self.get_label_path(name).name)
            ) from None

    def _make_staging_path(self) -> Path:
        return self._versions_directory / f".staging-{secrets.token_hex(8)}.csv"

    def _save_version(self, name: str) -> None:
        """Copy the file to `versions/`, named with the time of its replacement."""
        version_path = (
            self._versions_directory / f"{name}.{datetime.now():%Y-%m-%dT%H-%M-%S.%f}.csv"
        )
        try:
            shutil.copyfile(self.get_label_path(name), version_path)
        except OSError:
            version_path.unlink(missing_ok=True)  # A truncated copy would load as a valid version.
            raise

    def _get_signature(self, name: str) -> FileSignature:
        with suppress(FileNotFoundError):
            status = self.get_label_path(name).stat()
            return status.st_ino, status.st_mtime_ns, status.st_size
        return None
