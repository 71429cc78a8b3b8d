import shutil
import subprocess

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from support.helpers import open_recording

from surgical_task_ros import api
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.io.annotations.table import write_labels
from surgical_task_ros.review import overlay
from surgical_task_ros.review.overlay import render_text_mask

SPECIAL_NAMES = ["<script>alert(1)</script>", "=1+1", "Irrigation/Aspiration", "缝合"]


def write_font(path, glyph_sizes):
    """Write a TrueType font of filled rectangles. `glyph_sizes` has (width, height) in 0.1 em."""
    glyphs = {}
    for name, (width, height) in {".notdef": (1, 1), **glyph_sizes}.items():
        pen = TTGlyphPen(None)
        pen.moveTo((0, 0))
        for corner in ((0, 100 * height), (100 * width, 100 * height), (100 * width, 0)):
            pen.lineTo(corner)
        pen.closePath()
        glyphs[name] = pen.glyph()
    builder = FontBuilder(unitsPerEm=1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap({ord(character): character for character in glyph_sizes})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=1000, descent=0)
    builder.save(path)


@pytest.fixture(autouse=True)
def _clear_font_caches():
    for cached_function in (render_text_mask, overlay._find_font_file):
        cached_function.cache_clear()


@pytest.fixture
def font_directory(tmp_path, monkeypatch):
    """The only font directory, which is empty, on a machine without fontconfig."""
    (directory := tmp_path / "share" / "fonts").mkdir(parents=True)
    for variable in ("PATH", "XDG_DATA_HOME", "XDG_DATA_DIRS"):
        monkeypatch.setenv(variable, str(directory.parent))
    return directory


def test_font_with_all_glyphs_is_selected_without_fontconfig(font_directory):
    (font_directory / "a_corrupt.ttf").write_bytes(b"not a font")
    write_font(font_directory / "b_incomplete.ttf", {"缝": (9, 9)})
    write_font(font_directory / "c_complete.ttf", {"缝": (8, 2), "合": (3, 7)})
    expected_area_px = (8 * 2 + 3 * 7) * 2**2  # At size 20, 0.1 em is 2 px.
    assert render_text_mask("缝合", 20).sum() / 255 == pytest.approx(expected_area_px, abs=1)


def test_cjk_names_have_distinct_glyphs_with_fontconfig():
    if not (shutil.which("fc-list") and subprocess.check_output(["fc-list", ":lang=zh-cn"])):
        pytest.skip("needs fontconfig and a CJK font")
    assert not np.array_equal(render_text_mask("缝合", 20), render_text_mask("打结", 20))


@pytest.mark.usefixtures("font_directory")
def test_overlay_video_is_written_without_any_installed_font(video_copy, tmp_path):
    write_labels(
        video_copy.with_suffix(".csv"),
        Labels(
            tuple(Span(3 * index, 3 * index + 3, name) for index, name in enumerate(SPECIAL_NAMES))
        ),
    )
    api.recognize(
        api.train(video_copy, inputs="kinematics"), video_copy, video=tmp_path / "overlay.mp4"
    )
    original_frames, overlay_frames = (
        list(open_recording(path).iter_samples(["video"]))
        for path in (video_copy, tmp_path / "overlay.mp4")
    )
    assert len(overlay_frames) == len(original_frames)
    assert (
        overlay_frames[100].pixels()[5:10, 100:200].mean()
        < original_frames[100].pixels()[5:10, 100:200].mean() / 2
    )
