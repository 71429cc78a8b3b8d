"""Hidden staging directories, from which outputs are moved to their final paths.

A single output is replaced by one atomic rename. Several outputs need two phases: the old ones move
to `old/`, and after the commit marker is written, the new ones move out of `new/`. Old and new
outputs are therefore never visible together, and a later process can roll back the first phase or
complete the second.
"""

import ctypes
import fcntl
import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

_PREFIX = ".surgical-task-scratch-"
_NEW, _OLD, _COMMIT_MARKER = "new", "old", "committed"
_PENDING_LOCK_FILE, _LOCK_FILE = "unlocked", "lock"  # Renamed only once the lock is held.
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


class StagingDirectory:
    """A private directory in `parent`. Entries written to `staging_path` stay hidden until `commit`.

    It is removed by `close`, by garbage collection or at exit. If its process is killed, the next
    `StagingDirectory` in `parent` recovers it.
    """

    def __init__(self, parent: Path) -> None:
        recover_staging_directories(parent)
        try:
            self.path = path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        except OSError as error:  # Report `parent`: the random name means nothing to the user.
            raise OSError(error.errno, error.strerror, str(parent)) from None
        lock_descriptor = os.open(path / _PENDING_LOCK_FILE, os.O_CREAT | os.O_WRONLY, 0o600)
        self._finalizer = weakref.finalize(self, _release_directory, path, lock_descriptor)
        with suppress(OSError):  # Without lock support, no other process can acquire it either.
            fcntl.flock(lock_descriptor, fcntl.LOCK_EX)
        (path / _PENDING_LOCK_FILE).rename(path / _LOCK_FILE)
        self.staging_path = path / _NEW
        self.staging_path.mkdir()
        (path / _OLD).mkdir()

    def replace_entry(self, name: str) -> None:
        """Replace the parent's entry `name` with the staged one, atomically if that is supported.

        Otherwise the old entry is only moved to the backup, and `commit` moves the staged one.
        """
        source, target = self.staging_path / name, self.path.parent / name
        if source.is_file():
            source.replace(target)
        elif not _try_exchange_paths(source, target):
            self.move_to_backup(name)

    def move_to_backup(self, name: str) -> None:
        """Move the parent's entry `name`, if any, to `old/`. It is restored unless `commit` follows."""
        with suppress(FileNotFoundError):
            (self.path.parent / name).rename(self.path / _OLD / name)

    def commit(self) -> None:
        (self.path / _COMMIT_MARKER).touch()
        _move_entries_to_parent(self.path)

    def close(self) -> None:
        self._finalizer()


def recover_staging_directories(parent: Path) -> None:
    """Complete or roll back, and remove, this user's staging directories whose process has ended."""
    for directory in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), (directory / _LOCK_FILE).open("r+b") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not directory.is_symlink() and directory.stat().st_uid == os.geteuid():
                _finalize_directory(directory)


def _try_exchange_paths(first: Path, second: Path) -> bool:
    """Swap two existing paths atomically. Return False if that fails, as on NFS or outside Linux."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)  # `os` has no binding for it.
    arguments = _AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE
    return renameat2 is not None and renameat2(*arguments) == 0


def _release_directory(directory: Path, lock_descriptor: int) -> None:
    os.close(lock_descriptor)
    _finalize_directory(directory)


def _finalize_directory(directory: Path) -> None:
    _move_entries_to_parent(directory)
    for name in (_NEW, _OLD):  # Before the marker: without it, a recovery would restore `old/`.
        shutil.rmtree(directory / name, ignore_errors=True)
    shutil.rmtree(directory, ignore_errors=True)


def _move_entries_to_parent(directory: Path) -> None:
    """Move the new entries if they are committed, or else the old ones. Nothing is overwritten."""
    source = directory / (_NEW if (directory / _COMMIT_MARKER).exists() else _OLD)
    if source.is_dir() and not source.is_symlink():
        for entry in list(source.iterdir()):
            if not os.path.lexists(directory.parent / entry.name):
                entry.rename(directory.parent / entry.name)
