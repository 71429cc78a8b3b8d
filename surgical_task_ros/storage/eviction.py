"""The cache's size limit, with least-recently-used eviction. A read updates an entry's mtime."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

from surgical_task_ros.core.errors import InputError

_LIMIT_VARIABLE, _DEFAULT_LIMIT_MB = "SURGICAL_TASK_CACHE_MB", 10_000
# Other files in the directory are not the cache's. An interrupted write leaves the second kind.
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}\.npz|\.[0-9a-f]{32}\.tmp")
_HEADROOM_FRACTION = 0.05  # Of the limit: this much can be written before the next scan.


class Evictor:
    """Keeps `directory` within the limit, without listing it after every write."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._unscanned_bytes = directory, math.inf

    def record_write(self, byte_count: int) -> None:
        limit_bytes = _get_limit_bytes()
        self._unscanned_bytes += byte_count
        if self._unscanned_bytes > _HEADROOM_FRACTION * limit_bytes:
            self._unscanned_bytes = 0
            self._evict((1 - _HEADROOM_FRACTION) * limit_bytes)

    def _evict(self, max_bytes: float) -> None:
        entries = []
        for entry in os.scandir(self._directory):
            with suppress(FileNotFoundError):  # Another process may evict it.
                if _ENTRY_NAME.fullmatch(entry.name):
                    entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.name))
        kept_bytes = 0
        for _, size, name in sorted(entries, reverse=True):
            if size <= max_bytes:  # An entry that can never fit must not displace the others.
                kept_bytes += size
            if max(size, kept_bytes) > max_bytes:
                (self._directory / name).unlink(missing_ok=True)


def _get_limit_bytes() -> int:
    text = os.environ.get(_LIMIT_VARIABLE, "").strip() or str(_DEFAULT_LIMIT_MB)
    if not text.isdecimal():
        raise InputError(f"{_LIMIT_VARIABLE}={text}: must be a whole number of megabytes")
    return int(text) * 1_000_000
