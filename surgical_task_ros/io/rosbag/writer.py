"""Writing of messages to a rosbag2 in MCAP format."""

import os
from collections import defaultdict, deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from io import BytesIO
from pathlib import Path
from types import MappingProxyType
from typing import Any

import zstandard
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.rosbag2.storage_mcap import McapWriter, PendingChunk

from surgical_task_ros.core.samples import NS_PER_S
from surgical_task_ros.core.text import escape_undecodable
from surgical_task_ros.io.messages import get_stamp_ns, load_typestore

_ZSTD_LEVEL = 1
_THREAD_COUNT = min(8, os.cpu_count() or 1)
_MAX_PENDING_CHUNKS = 2 * _THREAD_COUNT
_MAX_STAMP_NS = 2**63 - 1
_STAMP_OFFSET_NS = 1_700_000_000 * NS_PER_S


class _ParallelMcapWriter(McapWriter):
    """Compresses the chunks of `CompressionMode.STORAGE` in parallel, and writes them in order.

    It overrides rosbags' internals, as neither rosbags nor mcap has an option for the zstd level or
    threads. `convert` of a 42 s, 512×384 clip on two cores takes 9.9 s (10.5 s of CPU, 5.3 s on the
    main thread), against 14.5 s (14.4 s, all on the main thread) with rosbags' writer.
    """

    def __init__(self, path: Path, compression: CompressionMode) -> None:
        super().__init__(path, compression)
        self._executor = ThreadPoolExecutor(_THREAD_COUNT)
        self._pending: deque[tuple[PendingChunk, Future[bytes]]] = deque()

    def close_chunk(self) -> None:
        future = self._executor.submit(zstandard.compress, self.chunk.bio.getvalue(), _ZSTD_LEVEL)
        self._pending.append((self.chunk, future))
        if len(self._pending) > _MAX_PENDING_CHUNKS:
            self._write_oldest_chunk()
        self.chunk = PendingChunk(_MAX_STAMP_NS, 0, BytesIO(), defaultdict(list))

    def close(self, version: int, metadata: str) -> None:
        if self.chunk.bio.tell():
            self.close_chunk()
        while self._pending:
            self._write_oldest_chunk()
        self._executor.shutdown()
        super().close(version, metadata)

    def _write_oldest_chunk(self) -> None:
        self.chunk, future = self._pending.popleft()
        self.compressor = lambda _: future.result()
        super().close_chunk()  # Replaces `self.chunk` with an empty one.


class _BagWriter(Writer):
    STORAGE_PLUGINS = MappingProxyType({StoragePlugin.MCAP: _ParallelMcapWriter})


def get_stamp_offset_ns(zero_ns: int) -> int:
    """Return the offset to add to stamps in a bag. A file's start at 0, which is invalid in ROS."""
    return 0 if zero_ns > 0 else _STAMP_OFFSET_NS


def write_bag(directory: Path, messages: Iterable[tuple[str, Any]]) -> None:
    """Write (topic, message) pairs losslessly, in version 8, the highest that Humble reads."""
    # The storage file is named after the directory, and `metadata.yaml` must list it in UTF-8.
    staging_directory = directory.with_name(escape_undecodable(directory.name))
    writer = _BagWriter(staging_directory, version=8, storage_plugin=StoragePlugin.MCAP)
    writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
    typestore, connections = load_typestore(), {}
    with writer:
        for topic, message in messages:
            type_name = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, type_name, typestore=typestore)
            data = typestore.serialize_cdr(message, type_name)
            writer.write(connections[topic], get_stamp_ns(message), data)
    staging_directory.rename(directory)
