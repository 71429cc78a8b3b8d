"""Drawing of recognition results on video frames."""

import math
import os
import shutil
import subprocess
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
import platformdirs
from PIL import Image, ImageDraw, ImageFont

from surgical_task_ros.core.results import Result, Status
from surgical_task_ros.core.samples import NS_PER_S, Array, Frame, Sample, YuvImage
from surgical_task_ros.io.video.pixels import convert_bgr_to_yuv, make_yuv_frame, to_yuv

Color = tuple[int, int, int]  # BGR
_PALETTE = (
    "4e79a7",
    "f28e2c",
    "e15759",
    "76b7b2",
    "59a14f",
    "edc949",
    "af7aa1",
    "ff9da7",
    "9c755f",
    "86bcf7",
    "8cd17d",
    "d37295",
)
_WHITE, _GRAY = (255, 255, 255), (185, 185, 185)
_STATUS_COLORS = {Status.OK: (120, 220, 120), Status.DEGRADED: (60, 190, 255), Status.PAUSED: _GRAY}
_HISTORY_NS = 30 * NS_PER_S
_MAX_BAR_COUNT = 8
_BACKGROUND_GAIN = 0.2
_YUV_BLACK = (16, 128, 128)


_FONT_SUFFIXES = (".otf", ".ttc", ".ttf")
_UNMAPPED_CHARACTER = "\uffff"  # A Unicode noncharacter, which renders as the missing glyph.


def _load_font(text: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Load an installed font for non-ASCII `text`, with Pillow's default font as the fallback."""
    path = None if text.isascii() else _find_font_file(frozenset(text))
    return ImageFont.truetype(path, size) if path else ImageFont.load_default(size)


@cache
def _find_font_file(characters: frozenset[str]) -> str | None:
    """Query fontconfig, which has an index, or scan the font directories if it is not installed."""
    if not shutil.which("fc-match"):
        return next((path for path in _list_font_files() if _has_glyphs(path, characters)), None)
    pattern = ":charset=" + " ".join(f"{ord(character):x}" for character in characters)
    command = ["fc-match", "-f", "%{file}", pattern]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout or None


def _list_font_files() -> list[str]:
    system_directories = platformdirs.site_data_dir("fonts", multipath=True).split(os.pathsep)
    return [
        str(path)
        for directory in (platformdirs.user_data_dir("fonts"), *system_directories)
        for path in sorted(Path(directory).rglob("*"))
        if path.suffix.lower() in _FONT_SUFFIXES
    ]


def _has_glyphs(path: str, characters: frozenset[str]) -> bool:
    with suppress(OSError):  # The file is corrupt, or has only bitmaps of other sizes.
        font = ImageFont.FreeTypeFont(path, 16)
        missing_glyph = bytes(font.getmask(_UNMAPPED_CHARACTER))
        return all(bytes(font.getmask(c)) != missing_glyph for c in characters - {" "})
    return False


@lru_cache(maxsize=1024)
def render_text_mask(text: str, size: int) -> Array:
    """Return the rendered `text` as a (height, width) uint8 alpha mask."""
    text = " ".join(text.split())
    font = _load_font(text, size)
    image = Image.new("L", (int(font.getlength(text)) + 1, round(size * 1.3)))
    ImageDraw.Draw(image).text((0, size), text, 255, font, anchor="ls")
    return np.asarray(image)


@lru_cache(maxsize=1024)
def _render_text(text: str, size: int, color: Color) -> Array:
    return np.asarray(render_text_mask(text, size)[..., None] * (np.array(color) / 255), np.uint8)


def _draw_text(layer: Array, text: str, x: int, y: int, size: int, color: Color) -> None:
    glyphs = _render_text(text, size, color)
    area = layer[y : y + glyphs.shape[0], x : x + glyphs.shape[1]]
    np.maximum(area, glyphs[: area.shape[0], : area.shape[1]], out=area)


def _get_task_color(task: str, tasks: Sequence[str]) -> Color:
    index = tasks.index(task) if task in tasks else -1
    red, green, blue = bytes.fromhex(_PALETTE[index % len(_PALETTE)])
    return blue, green, red


class Overlay:
    """A status panel at the top left, and a ribbon of recent tasks at the bottom.

    Both are rendered on black, once per result for YUV images, and added to the image, which is
    dimmed beneath them.
    """

    def __init__(self) -> None:
        self._tasks: Sequence[str] = ()
        self._result = Result(0, Status.STALE, np.zeros(0))
        self._task_changes: deque[tuple[int, str]] = deque(maxlen=512)
        self._yuv_layers: dict[tuple[int, ...], list[YuvImage]] = {}

    def update(self, result: Result, tasks: Sequence[str]) -> None:
        if result.stamp_ns < self._result.stamp_ns - NS_PER_S:
            self._task_changes.clear()
        if not self._task_changes or self._task_changes[-1][1] != result.current_task:
            self._task_changes.append((result.stamp_ns, result.current_task))
        self._result, self._tasks, self._yuv_layers = result, tasks, {}

    def draw(self, bgr: Array) -> Array:
        image = bgr.copy()
        _blend_layers(image, *self._render_layers(*image.shape[:2]), black=0)
        return image

    def draw_yuv(self, image: YuvImage) -> None:
        if (size := image.planes[0].shape) not in self._yuv_layers:
            self._yuv_layers[size] = list(map(convert_bgr_to_yuv, self._render_layers(*size)))
        panel, ribbon = self._yuv_layers[size]
        for *planes, black in zip(
            image.planes, panel.planes, ribbon.planes, _YUV_BLACK, strict=True
        ):
            _blend_layers(*planes, black=black)

    def _render_layers(self, height: int, width: int) -> tuple[Array, Array]:
        unit_px = 2 * max(4, height // 68)  # Even, as a `YuvImage`'s sides must be.
        return self._render_panel(unit_px)[:height, :width], self._render_ribbon(
            min(unit_px, height), width
        )

    def _render_panel(self, unit_px: int) -> Array:
        result, x = self._result, unit_px // 2
        top_indices = sorted(
            np.argsort(-result.probabilities, kind="stable")[:_MAX_BAR_COUNT].tolist()
        )
        height = 2 * round(unit_px * (5.8 + 1.35 * len(top_indices)) / 2)
        panel = np.zeros((height, 17 * unit_px, 3), np.uint8)
        status_color = _STATUS_COLORS.get(result.status, (90, 90, 255))
        _draw_text(panel, result.status.name, x, x, unit_px, status_color)
        title = result.current_task or "No task"
        _draw_text(panel, title, x, round(1.7 * unit_px), round(1.5 * unit_px), _WHITE)
        if result.next_task:
            _draw_text(panel, _describe_next_task(result), x, round(3.7 * unit_px), unit_px, _GRAY)
        for row, task_index in enumerate(top_indices):
            y, name = round(unit_px * (5.4 + 1.35 * row)), self._tasks[task_index]
            width = max(2, round(16 * unit_px * float(result.probabilities[task_index])))
            corner = x + width - 1, y + round(1.2 * unit_px) - 1
            cv2.rectangle(panel, (x, y), corner, _get_task_color(name, self._tasks), -1)
            _draw_text(panel, name, x + unit_px // 3, y, round(0.9 * unit_px), _WHITE)
        return panel

    def _render_ribbon(self, height: int, width: int) -> Array:
        ribbon, right = np.zeros((height, width, 3), np.uint8), width
        for stamp_ns, task in reversed(self._task_changes):
            left = max(0, width - (self._result.stamp_ns - stamp_ns) * width // _HISTORY_NS)
            if task and right > left:
                cv2.rectangle(
                    ribbon, (left, 0), (right, height), _get_task_color(task, self._tasks), -1
                )
            right = left
        return ribbon


def _describe_next_task(result: Result) -> str:
    remaining_s = result.get_forecast().time_remaining_s
    if not 0 <= remaining_s < math.inf:
        return f"next: {result.next_task}"
    duration = f"{remaining_s:.0f} s" if remaining_s < 100 else f"{remaining_s / 60:.0f} min"
    return f"in {duration}: {result.next_task}"


def _blend_layers(image: Array, panel: Array, ribbon: Array, *, black: int) -> None:
    areas = image[: panel.shape[0], : panel.shape[1]], image[-len(ribbon) :]
    for area, layer in zip(areas, (panel, ribbon), strict=True):
        area[:] = cv2.addWeighted(area, _BACKGROUND_GAIN, layer, 1, -_BACKGROUND_GAIN * black)


def annotate_frames(
    frames: Iterable[Sample], results: Iterable[Result], tasks: Sequence[str], zero_ns: int
) -> Iterator[Frame]:
    """Yield each frame, stamped from `zero_ns`, with the latest result at its stamp drawn on it."""
    overlay, pending_results = Overlay(), deque(results)
    for frame in frames:
        while pending_results and pending_results[0].stamp_ns <= frame.stamp_ns:
            overlay.update(pending_results.popleft(), tasks)
        if isinstance(frame, Frame):
            overlay.draw_yuv(image := to_yuv(frame))
            yield make_yuv_frame(frame.stamp_ns - zero_ns, image)
