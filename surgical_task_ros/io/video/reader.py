"""Video files as sample sources. FFmpeg is imported only when one is opened, which takes 0.2 s."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import NS_PER_S, VIDEO, Array, Frame
from surgical_task_ros.io.video.selection import (
    SKIPPED_FAULT,
    PreviewSelection,
    TickSelection,
    restore_skipped_frames,
)
from surgical_task_ros.storage.filesystem import get_file_versions

if TYPE_CHECKING:
    from surgical_task_ros.io.video.container import Demuxer
    from surgical_task_ros.io.video.decoder import FrameIndex, VideoDecoder

VIDEO_SUFFIXES = {".3gp", ".avi", ".dv", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg"}
VIDEO_SUFFIXES |= {".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv"}


@dataclass(frozen=True)
class VideoFile:
    """The frames as a player displays them, with stamps relative to the first decodable frame.

    `stamps_ns` overrides the stamps. A frame whose stamp repeats there is a duplicate, and is skipped.
    """

    path: Path
    stamps_ns: tuple[int, ...] = ()
    time_range_s: tuple[float, float] | None = None  # If the file contains several recordings.
    selection: PreviewSelection | TickSelection | None = None
    inputs = (VIDEO,)

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path,)

    def get_rate_hz(self) -> float:
        with self._open_demuxer() as demuxer:
            return demuxer.rate_hz

    def get_warnings(self) -> list[str]:
        with self._open_demuxer() as demuxer:
            count = demuxer.count_motion_streams()
            warning = f"has {count} video streams: using stream {demuxer.stream.index}"
        return [warning] if count > 1 else []

    def get_declared_duration_s(self) -> float:
        """Return the duration in the header, or that of the frames if the header cannot tell it."""
        if self.time_range_s:
            return self.time_range_s[1] - self.time_range_s[0]
        with self._open_demuxer() as demuxer:
            duration_s, period_s = demuxer.read_header_duration_s(), 1 / demuxer.rate_hz
        return duration_s or self._get_index().stamps_ns[-1] / NS_PER_S + period_s

    def is_playable(self) -> bool:
        """Return whether a player shows the whole file, each frame at its stamp."""
        if self.stamps_ns or self.time_range_s:
            return False
        return self._is_intact()

    def is_browser_playable(self) -> bool:
        """Return whether `is_playable` holds for browsers."""
        if self.path.suffix.lower() not in (".mp4", ".m4v"):
            return False
        with self._open_demuxer() as demuxer:
            container, stream = demuxer.container, demuxer.stream
            return (
                "mp4" in container.format.name
                and (len(container.streams.video), stream.start_time) == (1, 0)
                and (stream.codec_context.name, stream.codec_context.pix_fmt) == ("h264", "yuv420p")
                and self.is_playable()
            )

    def iter_samples(self) -> Iterator[Frame]:
        """Yield the frames, of which those that cannot be decoded have a `fault`."""
        from surgical_task_ros.io.video.decoder import VideoDecoder

        with self._open_demuxer() as demuxer:
            decoder, selection = VideoDecoder(demuxer), self.selection
            if isinstance(selection, PreviewSelection) and self._is_intact():
                frames = self._override_stamps(decoder.iter_preview_frames(selection))
                yield from (frame for frame in frames if frame.fault != SKIPPED_FAULT)
            elif (
                isinstance(selection, TickSelection)
                and decoder.can_skip_exactly
                and self._is_intact()
            ):
                yield from self._override_stamps(self._iter_tick_frames(decoder, selection))
            else:
                yield from self._override_stamps(decoder.iter_frames())

    def iter_blank_samples(self) -> Iterator[Frame]:
        """Yield `iter_samples` with arbitrary pixels, which needs no decoding of an intact file."""
        if (index := self._get_index()).is_damaged:
            yield from self.iter_samples()
            return
        pixels = partial(np.zeros, (*index.size[::-1], 3), np.uint8)
        frames = (Frame(stamp_ns, pixels) for stamp_ns in index.stamps_ns)
        yield from self._override_stamps(chain(index.leading_frames, frames))

    def get_frame_times_s(self) -> Array:
        """Return the time in seconds of each frame number, relative to the first frame."""
        stamps_ns = np.array(self.read_stamps_ns())
        return np.asarray((stamps_ns - stamps_ns[0]) / NS_PER_S)

    def read_stamps_ns(self) -> list[int]:
        """Return every frame's stamp in ns, in ascending order, decoding only the first frame."""
        stamps_ns = self._get_index().stamps_ns
        return list(dict.fromkeys(self.stamps_ns[: len(stamps_ns)]) or stamps_ns)

    def _iter_tick_frames(
        self, decoder: "VideoDecoder", selection: TickSelection
    ) -> Iterator[Frame]:
        index = self._get_index()
        numbers = selection.find_required_frames(
            self.stamps_ns[: len(index.pts)] or index.stamps_ns
        )
        frames = decoder.iter_exact_frames({index.pts[number] for number in numbers})
        return restore_skipped_frames(
            frames, replace(self, stamps_ns=(), selection=None).iter_samples
        )

    def _override_stamps(self, frames: Iterator[Frame]) -> Iterable[Frame]:
        return self._iter_restamped_frames(frames) if self.stamps_ns else frames

    def _iter_restamped_frames(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        stamps_ns, last_ns = iter(self.stamps_ns), None
        for frame in frames:
            if (stamp_ns := next(stamps_ns, None)) is None:
                raise InputError(f"{self.path}: has more frames than its list of stamps")
            if stamp_ns != last_ns:
                yield replace(frame, stamp_ns=stamp_ns)
                last_ns = stamp_ns if frame.is_valid else last_ns

    def _is_intact(self) -> bool:
        index = self._get_index()
        return not (index.leading_frames or index.is_damaged or index.has_restarts)

    def _get_index(self) -> "FrameIndex":
        return _build_index(self.path, self.time_range_s, str(get_file_versions(self.files)))

    def _open_demuxer(self) -> "AbstractContextManager[Demuxer]":
        from surgical_task_ros.io.video.container import open_demuxer

        return open_demuxer(self.path, self.time_range_s)


@lru_cache(maxsize=8)
def _build_index(
    path: Path, time_range_s: tuple[float, float] | None, _file_version: str
) -> "FrameIndex":
    from surgical_task_ros.io.video.container import open_demuxer
    from surgical_task_ros.io.video.decoder import VideoDecoder

    with open_demuxer(path, time_range_s) as demuxer:
        return VideoDecoder(demuxer).build_index()


def is_video_file(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES
