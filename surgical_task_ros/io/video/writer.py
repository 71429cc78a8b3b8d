"""Encoding of frames to a video file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import NS_PER_S, Frame

_MIN_THREADED_PIXELS = 640 * 480  # Below this, encoder threads cost more than they save.


@dataclass(frozen=True)
class Encoder:
    """One of FFmpeg's encoders, with its options for speed and for each quality."""

    name: str
    codec: str  # FFmpeg's canonical name of the format, as in LeRobot's metadata.
    options: Mapping[str, str]
    quality_keys: tuple[str, ...]  # The options that take the quantizer.
    quantizers: tuple[int, int]  # For viewing, and for a data set.


# In order of preference. Browsers play all but the last, which every FFmpeg build has.
# `libsvtav1` is omitted because it gives the calling thread real-time priority, if permitted.
ENCODERS = (
    Encoder("libx264", "h264", {"preset": "ultrafast"}, ("crf",), (26, 18)),
    Encoder("libopenh264", "h264", {"b": "20M"}, ("qmin", "qmax"), (27, 18)),
    Encoder(
        "libvpx-vp9",
        "vp9",
        {"deadline": "realtime", "cpu-used": "8", "row-mt": "1", "lag-in-frames": "0", "b": "0"},
        ("crf",),
        (34, 20),
    ),
    Encoder("mpeg4", "mpeg4", {}, ("qmin", "qmax"), (5, 2)),
)


def select_encoder() -> Encoder:
    """Return the first of `ENCODERS` that this FFmpeg build has."""
    import av

    for encoder in ENCODERS:
        if encoder.name in av.codecs_available:
            return encoder
    raise InputError(f"FFmpeg has none of the encoders {', '.join(e.name for e in ENCODERS)}")


def write_video(
    path: Path,
    frames: Iterable[Frame],
    rate_hz: float = 30.0,
    *,
    for_dataset: bool = False,
    fast: bool = False,
) -> None:
    """Write an MP4 file that browsers seek quickly, with `select_encoder`, preserving the stamps.

    `for_dataset` rounds stamps to multiples of the frame period, and raises the quality.
    `fast` uses a constant quantizer, which halves the encoding time of `libx264`.
    """
    import av

    from surgical_task_ros.io.video.pixels import resize_yuv, to_yuv

    selected = select_encoder()
    quality = dict.fromkeys(selected.quality_keys, str(selected.quantizers[for_dataset]))
    if fast and selected.name == "libx264":
        quality = {"qp": "27"}
    rate = Fraction(rate_hz).limit_denominator(1001)
    time_base = 1 / rate if for_dataset else Fraction(1, 1000)
    with av.open(str(path.absolute()), "w", "mp4", options={"movflags": "faststart"}) as container:
        stream = container.add_stream(
            selected.name, rate, {"g": "15", **selected.options, **quality}
        )
        assert isinstance(stream, av.VideoStream)
        encoder = stream.codec_context
        encoder.time_base = time_base
        last_pts, time_base_s = -1, float(time_base)
        for frame in frames:
            pts = round(frame.stamp_ns / NS_PER_S / time_base_s)
            if pts <= last_pts:
                continue
            yuv = to_yuv(frame)
            if last_pts < 0:
                encoder.height, encoder.width = yuv.planes[0].shape
                encoder.colorspace = yuv.colorspace
                is_small = encoder.width * encoder.height < _MIN_THREADED_PIXELS
                encoder.thread_type, encoder.thread_count = "AUTO", 1 if is_small else 0
            data = resize_yuv(yuv, encoder.width, encoder.height).data
            video_frame = av.VideoFrame.from_numpy_buffer(data, "yuv420p")
            video_frame.pts, video_frame.time_base, last_pts = pts, time_base, pts
            container.mux(stream.encode(video_frame))
        container.mux(stream.encode())
