"""Decoding of a video file's packets, and the time base that its decodable frames define."""

import math
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import NoReturn

import av
from av.video.reformatter import VideoReformatter

from surgical_task_ros.core.errors import InputError, check_image_size
from surgical_task_ros.core.samples import NS_PER_S, Frame
from surgical_task_ros.io.video.container import Demuxer, make_undecodable_error, open_demuxer
from surgical_task_ros.io.video.options import DECODER_THREADS
from surgical_task_ros.io.video.pixels import DisplayTransform, wrap_decoded_frame
from surgical_task_ros.io.video.selection import SKIPPED_FAULT, PreviewSelection

_MIN_THREADED_PIXELS = 1280 * 720  # Below this, decoder threads cost more than they save.
# With `skip_frame`, these decoders parse a packet's headers and decode no pixels.
_HEADER_PARSING_CODECS = {"h264", "hevc", "mjpeg", "mpeg1video", "mpeg2video", "mpeg4", "vp8"}
# Skipping a frame does not change when these decoders output the others. Without presentation
# times, nothing else identifies a frame.
_CONSTANT_DELAY_CODECS = {"mpeg1video", "mpeg2video", "mpeg4"}
_MAX_PLACEHOLDER_BYTES = 19  # FFmpeg's `MAX_NVOP_SIZE`.
_NO_KEYFRAME_FAULT = "before the first decodable keyframe"
_NO_FRAME_FAULT = "the decoder returned no frame"


@dataclass(frozen=True)
class FrameIndex:
    """What the packets of a video tell about its frames."""

    stamps_ns: tuple[int, ...]  # By frame number. A corrupt frame keeps its number.
    pts: tuple[int, ...]  # Likewise, in the stream's time base.
    leading_frames: tuple[Frame, ...]  # The invalid frames before frame 0.
    size: tuple[int, int]  # (width, height) as displayed.
    is_damaged: bool  # Only decoding tells which frames are affected.
    has_restarts: bool


class _FrameClock:
    """Converts the presentation times of consecutive frames to strictly increasing stamps."""

    def __init__(self, demuxer: Demuxer) -> None:
        self._ns_per_pts = demuxer.time_base_s * NS_PER_S
        self._period_ns = round(demuxer.period * self._ns_per_pts)
        self._stamp_ns = -self._period_ns
        self.first_pts: int | None = None

    def advance(self, pts: int) -> int:
        if self.first_pts is None:
            self.first_pts = pts
        stamp_ns = round((pts - self.first_pts) * self._ns_per_pts)
        self._stamp_ns = stamp_ns if stamp_ns > self._stamp_ns else self._stamp_ns + self._period_ns
        return self._stamp_ns


class VideoDecoder:
    """Decodes a video. Time 0 is its first decodable frame, or the start of a clip."""

    def __init__(self, demuxer: Demuxer) -> None:
        self._demuxer, self._codec = demuxer, demuxer.stream.codec_context
        self._clock = _FrameClock(demuxer)
        self._pending_pts: list[int] = []  # Of the packets that await their frame, sorted.
        self._keyframe_pts = (
            math.inf
        )  # Of the first keyframe. Earlier frames lack their references.
        self._reorder_delay: int | None = None
        self._error = ""  # The decoder's latest.
        self._size = (0, 0)
        self._last_pts, self._is_interlaced = -math.inf, False  # Of the latest frame, even if lost.
        self._is_skippable: Callable[[av.Packet[av.VideoStream]], bool] | None = None
        self._required_pts: Set[int] = frozenset()
        self._empty_packet_count = 0  # Since the last packet that gave a frame.
        self._max_yuv_width = math.inf

    @property
    def can_skip_exactly(self) -> bool:
        """Whether chosen frames can be skipped with no effect on the others.

        In H.265, a non-reference frame may still serve a higher temporal layer.
        """
        return self._codec.name == ("h264" if self._demuxer.has_pts else "mpeg4")

    def iter_exact_frames(self, required_pts: Set[int]) -> Iterator[Frame]:
        """Yield `iter_frames`, with `SKIPPED_FAULT` for non-reference ones not in `required_pts`."""

        def is_unused(packet: "av.Packet[av.VideoStream]") -> bool:
            if self._demuxer.has_pts:
                return packet.pts not in required_pts
            # DivX packs a B-frame into the packet before, and it is decoded at a placeholder. Any
            # larger packet may hold the next B-frame, which skipping would discard as well.
            output_pts = self._pending_pts[-1 - (self._reorder_delay or 0) :][0]
            return packet.size <= _MAX_PLACEHOLDER_BYTES and output_pts not in required_pts

        self._is_skippable, self._required_pts = is_unused, required_pts
        return self.iter_frames()

    def iter_preview_frames(self, selection: PreviewSelection) -> Iterator[Frame]:
        """Yield `iter_frames`, with `SKIPPED_FAULT` for most non-reference frames."""
        max_skip_count = int(self._demuxer.rate_hz / selection.rate_hz + 0.5) - 1
        has_identifiable_frames = (
            self.can_skip_exactly or self._codec.name in _CONSTANT_DELAY_CODECS
        )
        if max_skip_count > 0 and has_identifiable_frames:
            self._is_skippable = lambda _: self._empty_packet_count < max_skip_count
        self._max_yuv_width = selection.max_width
        return self.iter_frames()

    def iter_frames(self) -> Iterator[Frame]:
        """Yield the frames. An undecodable one has a `fault`, and before time 0 a negative stamp."""
        is_large = self._codec.width * self._codec.height >= _MIN_THREADED_PIXELS
        self._codec.thread_type = "AUTO"
        self._codec.thread_count = DECODER_THREADS if is_large else 1
        return self._iter_frames(self._demuxer.iter_packets())

    def build_index(self) -> FrameIndex:
        """Return the index, decoding only up to the first frame."""
        self._codec.thread_count = 1
        packets, frames = self._demuxer.iter_packets(), []
        frame_pts: list[int] = []

        def record_packets() -> Iterator["av.Packet[av.VideoStream]"]:
            for packet in packets:
                if (pts := self._get_frame_pts(packet)) is not None:
                    frame_pts.append(pts)
                yield packet

        recorded_packets = record_packets()
        for frame in self._iter_frames(recorded_packets):
            frames.append(frame)
            if frame.is_valid:
                break
        self._codec.skip_frame = "ALL"
        can_parse, is_damaged = self._codec.name in _HEADER_PARSING_CODECS, False
        for packet in recorded_packets:
            if can_parse and not is_damaged:
                try:
                    self._codec.decode(packet)
                except av.FFmpegError:
                    is_damaged = True
        first_pts, clock = self._clock.first_pts or 0, _FrameClock(self._demuxer)
        leading_frames = tuple(frame for frame in frames if frame.stamp_ns < 0)
        # Without presentation times, frames that precede the first keyframe cannot be identified.
        is_damaged |= bool(leading_frames) and not self._demuxer.has_pts
        sorted_pts = tuple(pts for pts in sorted(frame_pts) if pts >= first_pts)
        return FrameIndex(
            tuple(map(clock.advance, sorted_pts)),
            sorted_pts,
            leading_frames,
            self._size,
            is_damaged or bool(self._error) or self._demuxer.has_missing_data,
            self._demuxer.restart_count > 0,
        )

    def _iter_frames(self, packets: Iterable["av.Packet[av.VideoStream]"]) -> Iterator[Frame]:
        reformatter = VideoReformatter()  # Shared, to cache its conversion tables.
        transform, demuxer, pending_pts = None, self._demuxer, self._pending_pts
        for frame in self._decode_packets(packets):
            if (pts := self._find_pts(frame)) is None:
                continue
            if pts < self._last_pts and pts not in pending_pts:  # It was already reported as lost.
                continue
            check_image_size(frame.width, frame.height, demuxer.path)
            if pending_pts and pending_pts[0] < pts:
                yield from self._drop_pending_frames(bisect_left(pending_pts, pts))
            if pending_pts and pending_pts[0] == pts:
                del pending_pts[0]
            if transform is None:
                pixel_aspect = demuxer.stream.sample_aspect_ratio or self._codec.sample_aspect_ratio
                transform = DisplayTransform.from_frame(frame, float(pixel_aspect or 1))
                self._size = transform.get_size(frame.width, frame.height)
                check_image_size(*self._size, demuxer.path)
            self._last_pts, self._is_interlaced = pts, frame.interlaced_frame
            stamp_ns = self._clock.advance(pts)
            yield wrap_decoded_frame(stamp_ns, frame, reformatter, transform, self._max_yuv_width)
        if transform is None:
            raise make_undecodable_error(demuxer.path)
        yield from self._drop_pending_frames(len(pending_pts))

    def _decode_packets(
        self, packets: Iterable["av.Packet[av.VideoStream]"]
    ) -> Iterator[av.VideoFrame]:
        keyframes: list[tuple[int, int]] = []  # (pts, packet index)
        for index, packet in enumerate(packets):
            if packet.is_keyframe:
                if not keyframes:
                    self._keyframe_pts, self._error = packet.pts or 0, ""
                keyframes.append((packet.pts or 0, index))
            if (pts := self._get_frame_pts(packet)) is not None:
                insort(self._pending_pts, pts)
            if self._is_skippable and self._clock.first_pts is not None:
                # The two fields of an interlaced frame may be separate packets.
                is_regular = not (self._error or self._is_interlaced)
                is_skippable = is_regular and pts is not None and self._is_skippable(packet)
                self._codec.skip_frame = "NONREF" if is_skippable else "DEFAULT"
            frames = self._decode_packet(packet)
            self._empty_packet_count = 0 if frames else self._empty_packet_count + 1
            yield from frames
        yield from self._decode_packet(None)
        # An error while draining discards the frames of all threads, and not only the corrupt one.
        if self._pending_pts and self._codec.thread_count > 1:
            start = max((index for pts, index in keyframes if pts < self._last_pts), default=0)
            yield from self._redecode_last_frames(start)

    def _redecode_last_frames(self, packet_index: int) -> Iterator[av.VideoFrame]:
        """Yield the frames that are still pending, decoding on one thread from `packet_index`."""
        with open_demuxer(self._demuxer.path, self._demuxer.time_range_s) as demuxer:
            self._codec = demuxer.stream.codec_context
            self._codec.thread_count = 1
            for packet in chain(islice(demuxer.iter_packets(), packet_index, None), [None]):
                frames = self._decode_packet(packet)
                yield from (frame for frame in frames if frame.pts in self._pending_pts)

    def _decode_packet(self, packet: "av.Packet[av.VideoStream] | None") -> list[av.VideoFrame]:
        try:
            return self._codec.decode(packet)
        except av.FFmpegError as error:
            self._error = f"{self._codec.name}: {error.strerror}"
            return []

    def _get_frame_pts(self, packet: "av.Packet[av.VideoStream]") -> int | None:
        """Return the time of the packet's frame, or None if it is not displayed."""
        pts = packet.pts or 0
        is_in_range = self._demuxer.start_pts <= pts < self._demuxer.end_pts
        return pts if is_in_range and not packet.is_discard else None

    def _find_pts(self, frame: av.VideoFrame) -> int | None:
        """Return the time of a decoded frame, or None if it is not part of the video."""
        pts, pending_pts = frame.pts or 0, self._pending_pts
        if pts < self._keyframe_pts or not self._demuxer.start_pts <= pts < self._demuxer.end_pts:
            return None
        if self._demuxer.has_pts or not pending_pts:
            return pts
        # The decoder outputs each frame a constant number of packets late, at `frame.dts`.
        first_index = bisect_left(pending_pts, pts) if self._reorder_delay is None else 0
        output_index = first_index if frame.dts is None else bisect_left(pending_pts, frame.dts)
        if self._reorder_delay is None:
            self._reorder_delay = output_index - first_index
        return pending_pts[min(max(0, output_index - self._reorder_delay), len(pending_pts) - 1)]

    def _drop_pending_frames(self, count: int) -> Iterator[Frame]:
        """Remove the first `count` pending packets, which gave no frame, and yield the lost frames."""
        is_leading = self._clock.first_pts is None and not self._demuxer.time_range_s
        for pts in self._pending_pts[:count]:
            if is_leading:
                yield _make_invalid_frame(-1, self._error or _NO_KEYFRAME_FAULT)
                continue
            # A second field or a hidden reference frame is a valid packet that gives no frame.
            has_full_period = pts - self._last_pts >= self._demuxer.period / 2
            if has_full_period and (self._error or not self._is_interlaced):
                self._last_pts = pts
                is_skipped = self._is_skippable and pts not in self._required_pts
                fault = self._error or (SKIPPED_FAULT if is_skipped else _NO_FRAME_FAULT)
                yield _make_invalid_frame(self._clock.advance(pts), fault)
        del self._pending_pts[:count]


def _make_invalid_frame(stamp_ns: int, fault: str) -> Frame:
    return Frame(stamp_ns, partial(_raise_input_error, fault), fault=fault)


def _raise_input_error(message: str) -> NoReturn:
    raise InputError(message)
