"""The manifest of a directory: the files that this package wrote there, with their digests."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

MANIFEST_FILE = ".surgical-task-written"
ManifestEntry = tuple[str, str, str]  # Relative path, output kind and SHA-256.


def compute_manifest_entry(directory: Path, file: Path, kind: str) -> ManifestEntry:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return file.relative_to(directory).as_posix(), kind, digest.hexdigest()


def append_manifest_entries(directory: Path, entries: Iterable[ManifestEntry]) -> None:
    """Append to the manifest of `directory`. Appending lets several commands write concurrently."""
    lines = "".join(f"\n{json.dumps(entry)}" for entry in entries)
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
    # The manifest may belong to another user. An unlisted file is safe: it is never replaced.
    with (
        suppress(PermissionError),
        os.fdopen(os.open(directory / MANIFEST_FILE, flags, 0o666), "wb") as manifest_file,
    ):
        manifest_file.write(lines.encode())
        os.fchmod(manifest_file.fileno(), directory.stat().st_mode & 0o666)


class Manifest:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._digests: dict[tuple[str, str], set[str]] = {}
        path = directory / MANIFEST_FILE
        for line in path.read_bytes().splitlines() if path.is_file() else ():
            with suppress(ValueError, TypeError):  # Ignore a corrupt line.
                name, kind, digest = json.loads(line)
                self._digests.setdefault((name, kind), set()).add(digest)

    def describe_conflict(self, file: Path, kind: str) -> str:
        """Return why `file` must not be replaced, or "" if it is an unmodified output of `kind`."""
        digests = self._digests.get((file.relative_to(self._directory).as_posix(), kind))
        if not digests or file.is_symlink() or not file.is_file():
            return "is not an earlier result of this command"
        if compute_manifest_entry(self._directory, file, kind)[2] not in digests:
            return "was changed after it was written"
        return ""
