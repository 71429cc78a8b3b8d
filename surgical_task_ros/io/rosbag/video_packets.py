"""Decoding of topics that carry the packets of an inter-frame video codec."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NoReturn

import av
from av.video.reformatter import VideoReformatter

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import Frame
from surgical_task_ros.io.video.options import DECODER_OPTIONS
from surgical_task_ros.io.video.pixels import DisplayTransform, wrap_decoded_frame

# The message definitions, for Humble's bags, which store none.
PACKET_TYPES = {
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": "std_msgs/Header header\nint32 width\n"
    "int32 height\nstring encoding\nuint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data",
    "foxglove_msgs/msg/CompressedVideo": "builtin_interfaces/Time timestamp\nstring frame_id\n"
    "uint8[] data\nstring format",
}
_DECODERS = {"h264": r"264|avc", "hevc": r"265|hevc", "libdav1d": r"av1", "vp9": r"vp9"}


def find_decoder_name(video_format: str) -> str | None:
    """Return FFmpeg's decoder for a codec or encoder name, such as `libx264` or `h264_nvenc`."""
    video_format = video_format.lower()
    return next((name for name in _DECODERS if re.search(_DECODERS[name], video_format)), None)


def decode_packets(messages: Iterable[tuple[int, Any]], origin: str) -> Iterator[Frame]:
    """Yield the frames of (stamp in ns, message) pairs, starting at the first key frame."""
    messages = iter(messages)
    if (first := next(messages, None)) is None:
        return
    stamp_ns, message = first
    video_format = str(getattr(message, "format", None) or getattr(message, "encoding", ""))
    error_message = f"{origin}: its messages are not valid video of the format {video_format!r}"
    if (decoder_name := find_decoder_name(video_format)) is None:
        raise InputError(error_message)
    decoder, reformatter = av.CodecContext.create(decoder_name, "r"), VideoReformatter()
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.options = dict(DECODER_OPTIONS)
    packets = (_to_packet(*pair) for pair in chain([first], messages) if len(pair[1].data))
    has_frames = False
    for packet in chain(packets, [None]):
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError as error:
            frames, fault = [], f"{video_format}: {error.strerror}"
            yield Frame(stamp_ns, _raise_decode_error, fault=fault)
        for frame in frames:
            has_frames, stamp_ns = True, frame.pts or stamp_ns
            yield wrap_decoded_frame(stamp_ns, frame, reformatter, DisplayTransform())
    if not has_frames:
        raise InputError(error_message)


def _to_packet(stamp_ns: int, message: Any) -> "av.Packet[Any]":
    packet: av.Packet[Any] = av.Packet(bytes(message.data))
    packet.pts = stamp_ns
    return packet


def _raise_decode_error() -> NoReturn:
    raise InputError("a packet could not be decoded")
