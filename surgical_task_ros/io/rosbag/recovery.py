"""Sequential recovery of the messages in an MCAP file or ROS 1 bag that has no index."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import zstandard

_MCAP_MAGIC = b"\x89MCAP0\r\n"
_ROS1_MAGIC = b"#ROSBAG V2.0\n"
ROS1_SUFFIXES = (".bag", ".active")


@dataclass(frozen=True)
class BagChannel:
    topic: str
    type: str
    definition: str  # As in a `.msg` file, or empty where the bag has none.


# The channel, the arrival time in ns, and the serialized message.
_RecoveredMessage = tuple[BagChannel, int, bytes]


def is_unindexed(file: Path) -> bool:
    size = file.stat().st_size
    with file.open("rb") as stream:
        if file.suffix == ".mcap":
            stream.seek(max(size - len(_MCAP_MAGIC), 1))
            return stream.read() != _MCAP_MAGIC
        prefix = stream.read(256)
    if file.suffix not in ROS1_SUFFIXES or not prefix.startswith(_ROS1_MAGIC):
        return False
    return not 0 < int.from_bytes(prefix.partition(b"index_pos=")[2][:8], "little") < size


def recover_messages(file: Path) -> Iterator[_RecoveredMessage]:
    if file.stat().st_size:
        with file.open("rb") as stream:
            if file.suffix == ".mcap":
                yield from _recover_mcap(stream)
            else:
                stream.seek(len(_ROS1_MAGIC))
                yield from _recover_ros1(stream, {})


def _recover_mcap(stream: io.BufferedReader) -> Iterator[_RecoveredMessage]:
    from mcap import records
    from mcap.exceptions import EndOfFile
    from mcap.stream_reader import StreamReader

    schemas, channels = {0: ("", "")}, {}
    try:
        for record in StreamReader(stream).records:
            if isinstance(record, records.Schema):
                definition = record.data.decode() if record.encoding == "ros2msg" else ""
                schemas[record.id] = record.name, definition
            elif isinstance(record, records.Channel):
                channels[record.id] = BagChannel(record.topic, *schemas[record.schema_id])
            elif isinstance(record, records.Message) and stream.peek(1):
                yield channels[record.channel_id], record.log_time, record.data
    except (EndOfFile, struct.error, zstandard.ZstdError, RuntimeError):
        if stream.peek(1):
            raise


def _recover_ros1(stream: BinaryIO, channels: dict[int, BagChannel]) -> Iterator[_RecoveredMessage]:
    """Yield the messages of a sequence of records. A chunk's data is a nested sequence."""
    # `rosbag1.Reader` rejects a bag without an index, so this uses the parsers that it is built on.
    from rosbags.rosbag1 import reader
    from rosbags.typesys.msg import normalize_msgtype

    with suppress(reader.ReaderError):  # End of file.
        while True:
            header = reader.Header.read(stream)
            record_type = header.get_uint8("op")
            if record_type == reader.RecordType.CONNECTION:
                connection = reader.Header.read(stream)
                channels[header.get_uint32("conn")] = BagChannel(
                    reader.normalize(header.get_string("topic")),
                    normalize_msgtype(connection.get_string("type")),
                    connection.get_string("message_definition"),
                )
                continue
            size = reader.read_uint32(stream)
            if record_type != reader.RecordType.CHUNK:
                data = reader.read_bytes(stream, size)
                if record_type == reader.RecordType.MSGDATA:
                    yield channels[header.get_uint32("conn")], header.get_time("time"), data
            # An uncompressed chunk is read in place, because the last one's size is never written.
            elif (compression := header.get_string("compression")) != "none":
                if not size:
                    return
                chunk = reader.decompressors[compression](reader.read_bytes(stream, size))
                yield from _recover_ros1(io.BytesIO(chunk), channels)
