"""Demuxing of video files: the video stream's packets, on one continuous timeline."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

import av
from av.container import InputContainer

from surgical_task_ros.core.errors import (
    MAX_IMAGE_SIDE,
    InputError,
    check_duration,
    check_image_size,
)
from surgical_task_ros.io.video.options import DECODER_OPTIONS

_DURATION_TOLERANCE_S = 0.25  # How much shorter than its declared duration a complete file may be.
# Decoding times that step outside this range have restarted. FFmpeg turns a large backward step
# of an MPEG stream's 33-bit clock into a forward step of up to 26.5 h.
_MIN_STEP_S, _MAX_MPEG_STEP_S = -0.25, 3600.0
# A playlist named like a video must not make FFmpeg open other files or hosts.
_OPEN_OPTIONS = {
    "protocol_whitelist": "file",
    "format_whitelist": "asf,avi,dv,flv,matroska,mov,mpeg,mpegts,mpegvideo,mxf,ogg",
    **DECODER_OPTIONS,  # Opening may decode a frame.
}


@contextmanager
def open_demuxer(path: Path, time_range_s: tuple[float, float] | None) -> Iterator["Demuxer"]:
    try:
        with av.open(str(path.absolute()), options=_OPEN_OPTIONS) as container:
            if not container.streams.video:
                raise InputError(f"{path}: contains no video stream")
            if not (decoder := _select_stream(container).codec_context):
                raise InputError(f"{path}: its codec is unknown")
            if decoder.width:
                check_image_size(decoder.width, decoder.height, path)
            elif not _is_mpeg_stream(container):  # Its first keyframe may be beyond FFmpeg's probe.
                raise make_undecodable_error(path)
            if not _is_mpeg_stream(container):
                check_duration((container.duration or 0) / av.time_base, path)
            decoder.options = dict(DECODER_OPTIONS)
            yield Demuxer(container, path, time_range_s)
    except av.FFmpegError as error:
        raise InputError(f"{path}: corrupt or not a video ({error.strerror})") from error


def make_undecodable_error(path: Path) -> InputError:
    return InputError(f"{path}: its frames are corrupt, or over {MAX_IMAGE_SIDE} pixels a side")


class Demuxer:
    """Reads the packets in decoding order, and rewrites their times to a continuous timeline.

    All times are in the stream's time base. A packet has a frame of the video if its `pts` is in
    [`start_pts`, `end_pts`) and it is not flagged `is_discard`.
    """

    def __init__(
        self, container: InputContainer, path: Path, time_range_s: tuple[float, float] | None
    ) -> None:
        self.container, self.path, self.stream = container, path, _select_stream(container)
        self.time_base_s = float(self.stream.time_base or 1)
        self.rate_hz = _get_rate_hz(container)
        self.period = 1 / self.rate_hz / self.time_base_s
        # AVI stores no presentation times, and a program stream only those of some frames, from
        # which FFmpeg derives the others only for MPEG-1 and MPEG-2. `pts` is then the decoding time.
        self.has_pts = container.format.name != "avi" and (
            container.format.name != "mpeg" or self.stream.codec_context.name.startswith("mpeg")
        )
        self.time_range_s = time_range_s
        self.start_pts, self.end_pts = (  # Half a frame early, to allow for rounding.
            time_s / self.time_base_s - self.period / 2
            for time_s in time_range_s or (-math.inf, math.inf)
        )
        self.restart_count = self._corrupt_count = 0

    @property
    def has_missing_data(self) -> bool:
        """Whether the packets read so far lack bytes. A restart flags one intact packet as well."""
        return self._corrupt_count > self.restart_count

    def count_motion_streams(self) -> int:
        return sum(map(_is_motion_stream, self.container.streams.video))

    def read_header_duration_s(self) -> float:
        """Return the declared duration, or 0 if it is an estimate or includes undecodable frames."""
        if _is_mpeg_stream(self.container) or not next(self.iter_packets()).is_keyframe:
            return 0.0
        return (self.container.duration or 0) / av.time_base

    def iter_packets(self) -> Iterator["av.Packet[av.VideoStream]"]:
        """Yield the packets, then raise `InputError` if the file is shorter than it declares."""
        if self.time_range_s:
            self.container.seek(max(0, int(self.start_pts)), stream=self.stream)
            packets = self.container.demux(self.stream)
            yield from takewhile(lambda item: item.size and (item.dts or 0) < self.end_pts, packets)
            return
        is_mpeg, period, has_pts = _is_mpeg_stream(self.container), self.period, self.has_pts
        min_step = _MIN_STEP_S / self.time_base_s
        max_step = _MAX_MPEG_STEP_S / self.time_base_s if is_mpeg else math.inf
        packet_count, byte_count, offset, is_truncated = 0, 0, 0, False
        min_pts, max_pts, end_pts, last_dts = math.inf, -math.inf, -math.inf, None
        for packet in self.container.demux(self.stream):
            if not (size := packet.size):
                continue
            dts = packet.dts
            pts = packet.pts if has_pts else dts
            if pts is None:
                pts = round(max_pts + period) - offset if packet_count else 0
            if dts is not None:
                is_continuous = last_dts is None or min_step <= dts - last_dts <= max_step
                # Other containers store no decoding times, and FFmpeg's estimates may step back.
                if not is_continuous and (is_mpeg or packet.is_keyframe):
                    offset = round(max_pts + period) - pts
                    self.restart_count += 1
                last_dts = dts
            packet.pts = pts = pts + offset
            if not has_pts:
                packet.dts = pts
            if pts > max_pts:
                max_pts, end_pts = pts, pts + (packet.duration or 0)
            if pts < min_pts:
                min_pts = pts
            packet_count, byte_count = packet_count + 1, byte_count + size
            is_truncated = packet.is_corrupt
            self._corrupt_count += is_truncated
            yield packet
        if self.container.format.name == "dv" and packet_count:  # No header; constant frame size.
            frame_size, remainder = divmod(byte_count, packet_count)
            is_truncated |= self.path.stat().st_size % frame_size > 0 or remainder > 0
        actual_s = max(0, end_pts - min_pts) * self.time_base_s
        min_s = _get_expected_duration_s(self.container, packet_count) - _DURATION_TOLERANCE_S
        if is_truncated or not packet_count or actual_s < min_s - period * self.time_base_s:
            raise InputError(f"{self.path}: truncated after {actual_s:.1f} s")


def _is_mpeg_stream(container: InputContainer) -> bool:
    """Return whether the format has no header, so that files can be cut and joined at any byte."""
    return container.format.name in ("mpeg", "mpegts", "mpegvideo")


def _is_motion_stream(stream: av.VideoStream) -> bool:
    return not stream.disposition & av.stream.Disposition.attached_pic and stream.frames != 1


def _select_stream(container: InputContainer) -> av.VideoStream:
    """Return the first video stream that is not a cover image."""
    return next(filter(_is_motion_stream, container.streams.video), container.streams.video[0])


def _get_rate_hz(container: InputContainer) -> float:
    stream = _select_stream(container)
    return float(stream.guessed_rate or stream.average_rate or 25)


def _get_expected_duration_s(container: InputContainer, packet_count: int) -> float:
    """Return the duration that the header declares, or 0 if it cannot indicate truncation."""
    stream = _select_stream(container)
    if stream.frames:
        rate = stream.average_rate or _get_rate_hz(container)
        # An edit list may hide the last frames, which the duration then excludes.
        displayed_s = float((stream.duration or 0) * (stream.time_base or 0))
        is_edited = "mov" in container.format.name and displayed_s
        declared_s = min(float(stream.frames / rate), displayed_s if is_edited else math.inf)
        return declared_s if stream.frames > packet_count else 0.0
    if tag := stream.metadata.get("DURATION"):  # In Matroska, this is the end time.
        hours, minutes, seconds = map(float, tag.split(":"))
        start_s = float((stream.start_time or 0) * (stream.time_base or 0))
        return hours * 3600 + minutes * 60 + seconds - start_s
    return 0.0
