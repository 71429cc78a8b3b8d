"""Lazy conversion of decoded frames to upright BGR or YUV images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from surgical_task_ros.core.images import resize_image
from surgical_task_ros.core.samples import Array, Frame, YuvImage, get_row_stride

_UNSPECIFIED_COLORSPACE = 2  # FFmpeg's value. Such frames are converted as BT.601.
_FULL_HEIGHT_CHROMA = {"yuv420p": "yuv422p", "yuvj420p": "yuvj422p"}


@dataclass(frozen=True)
class DisplayTransform:
    """A player's transform: scaling to square pixels, a multiple of 90°, and a reflection."""

    is_transposed: bool = False
    x_step: int = 1
    y_step: int = 1
    pixel_aspect: float = 1.0  # The width of a stored pixel, divided by its height.

    @classmethod
    def from_frame(cls, frame: av.VideoFrame, pixel_aspect: float) -> "DisplayTransform":
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls(pixel_aspect=pixel_aspect)
        # A pixel at (x, y) is displayed at (a x + c y, b x + d y).
        a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
        is_transposed = abs(b) > abs(a)
        x_scale, y_scale = (c, b) if is_transposed else (a, d)
        return cls(is_transposed, -1 if x_scale < 0 else 1, -1 if y_scale < 0 else 1, pixel_aspect)

    def get_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the displayed (width, height) of a frame of the given stored size."""
        width = max(1, round(width * self.pixel_aspect))
        return (height, width) if self.is_transposed else (width, height)

    def __call__(self, image: Array) -> Array:
        size = self.get_size(image.shape[1], len(image))
        if self.pixel_aspect != 1:
            image = cv2.resize(image, size[::-1] if self.is_transposed else size)
        image = image.swapaxes(0, 1) if self.is_transposed else image
        return np.ascontiguousarray(image[:: self.y_step, :: self.x_step])


_IDENTITY = DisplayTransform()


def wrap_decoded_frame(
    stamp_ns: int,
    frame: av.VideoFrame,
    reformatter: VideoReformatter,
    transform: DisplayTransform,
    max_yuv_width: float = math.inf,
) -> Frame:
    """Return a lazily converted `Frame`. Reusing `reformatter` caches its conversion tables.

    Its `yuv` is downscaled as by `downscale_yuv`, which saves a copy at full size.
    """
    subsample = partial(_subsample_rows, reformatter, frame) if _can_subsample_rows(frame) else None
    if transform != _IDENTITY:
        keeps_rows = not transform.is_transposed and transform.y_step == 1
        return Frame(
            stamp_ns,
            lambda: transform(_to_bgr(reformatter, frame)),
            (lambda: transform(subsample())) if subsample and keeps_rows else None,
        )
    return Frame(
        stamp_ns,
        partial(_to_bgr, reformatter, frame),
        subsample,
        yuv=partial(_copy_yuv, frame, max_yuv_width) if _is_plain_yuv(frame) else None,
    )


def _is_plain_yuv(frame: av.VideoFrame) -> bool:
    is_even = frame.width % 2 == frame.height % 2 == 0
    return is_even and frame.format.name == "yuv420p" and frame.color_range != ColorRange.JPEG


def _copy_yuv(frame: av.VideoFrame, max_width: float) -> YuvImage:
    width, height = _halve_size(frame.width, frame.height, max_width)
    data = np.empty((height * 3 // 2, width), np.uint8)
    has_colorspace = frame.colorspace != _UNSPECIFIED_COLORSPACE
    image = YuvImage(data, frame.colorspace) if has_colorspace else YuvImage(data)
    planes = [
        np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    ]
    return _resize_planes(planes, image)


def _to_bgr(reformatter: VideoReformatter, frame: av.VideoFrame) -> Array:
    return reformatter.reformat(frame, format="bgr24").to_ndarray()


def _can_subsample_rows(frame: av.VideoFrame) -> bool:
    """Return whether rows can be subsampled before conversion, which needs an even height."""
    is_supported = frame.format.name in _FULL_HEIGHT_CHROMA
    return is_supported and frame.height % 2 == 0 and get_row_stride(frame.height) > 1


def _subsample_rows(reformatter: VideoReformatter, frame: av.VideoFrame) -> Array:
    """Return the subsampled rows as BGR, converting only those, each with its chroma row."""
    row_indices = np.arange(0, frame.height, get_row_stride(frame.height))
    padded = np.resize(row_indices, len(row_indices) + len(row_indices) % 2)
    subsampled = av.VideoFrame(frame.width, len(padded), _FULL_HEIGHT_CHROMA[frame.format.name])
    subsampled.colorspace, subsampled.color_range = frame.colorspace, frame.color_range
    plane_rows = (padded, padded // 2, padded // 2)
    for source, target, rows in zip(frame.planes, subsampled.planes, plane_rows, strict=True):
        pixels = np.asarray(source).reshape(source.height, -1)[rows, : target.width]
        np.asarray(target).reshape(target.height, -1)[:, : target.width] = pixels
    return _to_bgr(reformatter, subsampled)[: len(row_indices)]


def to_yuv(frame: Frame) -> YuvImage:
    """Return a YUV copy of `frame`, which the caller may modify."""
    return frame.yuv() if frame.yuv else convert_bgr_to_yuv(frame.pixels())


def make_yuv_frame(stamp_ns: int, image: YuvImage) -> Frame:
    return Frame(
        stamp_ns, lambda: cv2.cvtColor(image.data, cv2.COLOR_YUV2BGR_I420), yuv=lambda: image
    )


def convert_bgr_to_yuv(image: Array) -> YuvImage:
    height, width = (side + side % 2 for side in image.shape[:2])
    if (height, width) != image.shape[:2]:
        image = cv2.resize(image, (width, height))
    # Several times faster than FFmpeg.
    return YuvImage(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420))


def resize_yuv(image: YuvImage, width: int, height: int) -> YuvImage:
    if image.data.shape == (height * 3 // 2, width):
        return image
    resized = YuvImage(np.empty((height * 3 // 2, width), np.uint8), image.colorspace)
    return _resize_planes(image.planes, resized)


def downscale_yuv(image: YuvImage, max_width: int) -> YuvImage:
    height, width = len(image.data) * 2 // 3, image.data.shape[1]
    return resize_yuv(image, *_halve_size(width, height, max_width))


def _halve_size(width: int, height: int, max_width: float) -> tuple[int, int]:
    """Halve the size until it fits, which is much faster than resizing by any other ratio."""
    while width > max_width:
        height, width = 2 * max(1, height // 4), 2 * (width // 4)
    return width, height


def _resize_planes(planes: Sequence[Array], output: YuvImage) -> YuvImage:
    for source, target in zip(planes, output.planes, strict=True):
        target[:] = resize_image(source, (target.shape[1], target.shape[0]))
    return output
