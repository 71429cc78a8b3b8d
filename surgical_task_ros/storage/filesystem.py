"""File change detection, directory locks, and UTF-8 aliases of paths."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from surgical_task_ros.core.text import escape_undecodable

FileVersions = tuple[tuple[int, int, int], ...]


def get_file_versions(files: Iterable[Path]) -> list[tuple[int, int, int]]:
    """Return each file's (size, mtime, ctime). The ctime detects a copy that preserved the others."""
    return [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(os.stat, files)]


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive advisory lock, so that comparing versions and replacing files is atomic."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def open_utf8_alias(directory: Path) -> Iterator[Path]:
    """Yield a UTF-8 path to the existing `directory`, which is unchanged if it is already UTF-8."""
    if escape_undecodable(str(directory.absolute())) == str(directory.absolute()):
        yield directory
        return
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield Path(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)
