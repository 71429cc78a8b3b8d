"""Directories of numbered image files."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import VIDEO, Array, Frame, to_ns
from surgical_task_ros.io.video.numbering import number_frames

_IMAGE_SUFFIXES = {"bmp", "jpeg", "jpg", "png", "tif", "tiff", "webp"}
_PNG_SIGNATURE = b"\x89PNG"
_SIGNATURES = (b"BM", b"\xff\xd8", _PNG_SIGNATURE, b"II", b"MM", b"RIFF")
_PNG_TRAILER_SIZE = 64  # The bytes in which the final chunk, IEND, is expected.
_DIGIT = re.compile(r"\d")


def parse_frame_number(name: str) -> int | None:
    """Return the last number in the stem of a file name, if there is one."""
    numbers = re.findall(r"\d+", Path(name).stem)
    return int(numbers[-1]) if numbers else None


def list_numbered_images(directory: Path) -> list[tuple[int, Path]]:
    """Return (frame number, path) pairs in ascending order."""
    names, stems = [], []
    for name in os.listdir(directory):  # noqa: PTH208 (strings sort much faster than paths)
        stem, _, suffix = name.rpartition(".")
        if suffix.lower() in _IMAGE_SUFFIXES and name[0] != "." and _DIGIT.search(stem):
            names.append(name)
            stems.append(stem)
    numbered_names = sorted(zip(number_frames(stems), names, strict=True)) if names else []
    return [(number, directory / name) for number, name in numbered_names]


@dataclass(frozen=True)
class ImageSequence:
    """A sample source in which a frame's time is `(number - first number) / fps`."""

    path: Path
    fps: float
    inputs = (VIDEO,)

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(path for _, path in list_numbered_images(self.path))

    def get_declared_duration_s(self) -> float:
        numbers = [number for number, _ in list_numbered_images(self.path)]
        return (2 * numbers[-1] - numbers[-2] - numbers[0]) / self.fps

    def iter_samples(self) -> Iterator[Frame]:
        images = list_numbered_images(self.path)
        for (number, path), (next_number, next_path) in pairwise(images):
            if number == next_number:
                raise InputError(f"{next_path}: has the same frame number as {path.name}")
        has_valid_image = False
        for number, path in images:
            stamp_ns, fault = to_ns((number - images[0][0]) / self.fps), _find_fault(path)
            has_valid_image |= not fault
            yield Frame(stamp_ns, partial(_read_image, path), fault=fault)
        if not has_valid_image:
            raise InputError(f"{images[0][1]}: not a readable image")


def _find_fault(path: Path) -> str:
    """Return why the file's first and last bytes rule out decoding it, or an empty string."""
    descriptor = os.open(path, os.O_RDONLY)  # Faster than `open`, and this runs for every frame.
    try:
        if not (signature := os.read(descriptor, len(_PNG_SIGNATURE))).startswith(_SIGNATURES):
            return f"{path.name} is not a readable image"
        if signature == _PNG_SIGNATURE:
            offset = max(0, os.fstat(descriptor).st_size - _PNG_TRAILER_SIZE)
            if b"IEND" not in os.pread(descriptor, _PNG_TRAILER_SIZE, offset):
                return f"{path.name} is truncated"
        return ""
    finally:
        os.close(descriptor)


def _read_image(path: Path) -> Array:
    from surgical_task_ros.io.messages import decode_image_file

    return decode_image_file(np.fromfile(path, np.uint8), path)
