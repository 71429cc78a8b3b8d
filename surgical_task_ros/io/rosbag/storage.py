"""Reading of serialized messages from one storage file of a bag, complete or interrupted."""

import re
import shutil
import sqlite3
import tempfile
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import zstandard

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.io.rosbag.recovery import (
    ROS1_SUFFIXES,
    BagChannel,
    is_unindexed,
    recover_messages,
)
from surgical_task_ros.storage.filesystem import get_file_versions
from surgical_task_ros.storage.staging import StagingDirectory

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # No serialized ROS 2 message starts with these bytes.


def list_storage_files(file: Path) -> list[Path]:
    """Return `file` and any non-empty SQLite write-ahead log or journal of it."""
    logs = (file.with_name(file.name + suffix) for suffix in ("-wal", "-journal"))
    return [file, *(log for log in logs if log.exists() and log.stat().st_size)]


def is_complete(file: Path) -> bool:
    with translate_bag_errors(file):
        return len(list_storage_files(file)) == 1 and not is_unindexed(_get_readable_path(file))


def read_channels(file: Path) -> dict[str, BagChannel]:
    """Return the channels that have messages, by topic."""
    with translate_bag_errors(file):
        if is_unindexed(file := _get_readable_path(file)):
            return {channel.topic: channel for channel, _, _ in recover_messages(file)}
        with closing(_open_reader(file)) as reader:
            return {
                connection.topic: BagChannel(
                    connection.topic,
                    connection.msgtype,
                    connection.msgdef.data if connection.msgdef.format.name == "MSG" else "",
                )
                for connection in reader.connections
                if connection.msgcount
            }


def read_time_range_ns(file: Path) -> tuple[int, int] | None:
    """Return the arrival times of the first and last messages, or None without messages."""
    with translate_bag_errors(file):
        if is_unindexed(file := _get_readable_path(file)):
            times_ns = [arrival_ns for _, arrival_ns, _ in recover_messages(file)]
            return (min(times_ns), max(times_ns)) if times_ns else None
        with closing(_open_reader(file)) as reader:
            return (reader.start_time, reader.end_time) if reader.message_count else None


def iter_messages(
    files: Collection[Path], topics: Collection[str]
) -> Iterator[tuple[str, int, bytes]]:
    """Yield (topic, arrival time in ns, serialized message)."""
    for file in files:  # Some bags yield no messages when rosbags opens them by directory.
        with translate_bag_errors(file):
            if is_unindexed(file := _get_readable_path(file)):
                for channel, arrival_ns, data in recover_messages(file):
                    if channel.topic in topics:
                        yield channel.topic, arrival_ns, _decompress_message(data)
                continue
            with closing(_open_reader(file)) as reader:
                if connections := [item for item in reader.connections if item.topic in topics]:
                    for connection, arrival_ns, data in reader.messages(connections):
                        yield connection.topic, arrival_ns, _decompress_message(data)


@contextmanager
def translate_bag_errors(path: Path) -> Iterator[None]:
    """Raise a reader's exception as `InputError`. A corrupt file can cause almost any type."""
    try:
        yield
    except (InputError, OSError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path}: corrupt, truncated or not a bag ({cause})") from error


def _open_reader(file: Path) -> Any:
    from rosbags import rosbag1, rosbag2

    reader = rosbag1.Reader(file) if file.suffix in ROS1_SUFFIXES else rosbag2.Reader(file)
    reader.open()
    return reader


def _decompress_message(data: bytes) -> bytes:
    if data[:4] == _ZSTD_MAGIC:
        return zstandard.ZstdDecompressor().decompressobj().decompress(data)
    return data


def _get_readable_path(file: Path) -> Path:
    """Return `file`, or a temporary copy that rosbags can read. `file` is never modified."""
    files = list_storage_files(file)
    # rosbags puts a database's path into a URI unescaped, and encodes that as UTF-8.
    has_unsafe_path = file.suffix == ".db3" and re.search(r"[?#%\udc80-\udcff]", str(file))
    if file.suffix != ".zstd" and len(files) == 1 and not has_unsafe_path:
        return file
    return _create_copy(file, tuple(get_file_versions(files))).staging_path / _get_copy_name(file)


def _get_copy_name(file: Path) -> str:
    return "part" + Path(file.name.removesuffix(".zstd")).suffix


@lru_cache(maxsize=2)
def _create_copy(file: Path, _versions: object) -> StagingDirectory:
    """Return the directory of a readable copy, which is deleted on eviction from the cache."""
    directory = StagingDirectory(Path(tempfile.gettempdir()))
    copy, files = directory.staging_path / _get_copy_name(file), list_storage_files(file)
    if file.suffix == ".zstd":
        # rosbag2 may leave the zstd frame open. Truncation is detected in the decompressed file.
        decompressor = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
        with file.open("rb") as compressed, copy.open("wb") as decompressed:
            while block := compressed.read(1 << 16):
                decompressed.write(decompressor.decompress(block))
    elif len(files) == 1:
        copy.symlink_to(file)
    else:
        for source in files:
            shutil.copyfile(source, copy.with_name(copy.name + source.name.removeprefix(file.name)))
        with closing(sqlite3.connect(copy)) as database:
            database.execute("PRAGMA journal_mode = DELETE")  # Checkpoints the log.
    return directory
