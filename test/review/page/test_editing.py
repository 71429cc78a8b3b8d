"""Editing by mouse and keyboard, in real Chromium."""

import shutil

import pytest
from support.browser import (
    drag,
    get_position,
    get_spans,
    get_task_names,
    relabel,
    rename_task,
    save_download,
    wait_for_expression,
)
from support.helpers import open_recording

from surgical_task_ros import api
from surgical_task_ros.core.spans import Point
from surgical_task_ros.io.annotations.table import read_labels

ABC_SPANS = (0, 4, "a"), (4, 8, "b"), (8, 14, "c")


def approximate_spans(rows):
    return [(pytest.approx(a, abs=0.06), pytest.approx(b, abs=0.06), task) for a, b, task in rows]


def test_unlabeled_recording_can_be_labeled_by_mouse_and_keyboard(
    open_tab, held_out_video, tmp_path
):
    video = shutil.copy(held_out_video, tmp_path / "=<b>缝.mp4")
    page = open_tab(api.report(video, tmp_path / "out"))
    assert page.inner_text(".recording b") == "=<b>缝"
    drag(page, 3, 10)
    page.keyboard.type("Knot\n")
    assert [task for *_, task in get_spans(page)] == ["?", "Knot", "?"]
    for key in ("Shift+ArrowLeft", "s", "Enter"):
        page.keyboard.press(key)
    page.keyboard.type("Cut\n")
    assert [task for *_, task in get_spans(page)] == ["?", "Knot", "Cut", "?"]
    for key in ("ArrowUp", "2", "ArrowRight", "[", "ArrowDown", "Delete"):
        page.keyboard.press(key)
    assert [task for *_, task in get_spans(page)] == ["?", "Cut", "?"]
    labels = save_download(page, "#export", tmp_path / "labels.csv")
    assert open_recording(video, labels=labels).read_labels(20).tasks == {"Cut"}


def test_the_video_follows_a_dragged_edge_which_snaps_and_escape_cancels(open_labeled_page):
    page = open_labeled_page(*ABC_SPANS, (16, 18, "a"))
    drag(page, 13.93, 15, release=False)
    edge = page.evaluate("editor.selected.end")
    assert edge == pytest.approx(15.07, abs=0.03)
    wait_for_expression(page, f"Math.abs(video.currentTime - {edge}) < 0.002")
    page.keyboard.press("Escape")
    page.mouse.up()
    assert get_spans(page)[2] == (8, 14, "c")
    drag(page, 13.95, 15.9)
    assert get_spans(page)[2:] == [(8, 16, "c"), (16, 18, "a")]


@pytest.mark.parametrize(("to_s", "expected"), [(10, 10.05), (7.8, 8)])
def test_dragging_over_a_neighbor_leaves_no_sliver(open_labeled_page, to_s, expected):
    page = open_labeled_page(*ABC_SPANS)
    drag(page, 3.95, to_s)
    assert get_spans(page) == approximate_spans([(0, expected, "a"), (expected, 14, "c")])


def test_drag_below_the_threshold_only_selects(open_labeled_page):
    page = open_labeled_page(*ABC_SPANS, is_predicted=True)
    x, y = get_position(page, 6)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 6, y, steps=3)
    page.mouse.up()
    assert (get_spans(page), page.is_checked("#corrected input")) == (list(ABC_SPANS), False)
    assert page.input_value("#label") == "b"


def test_new_span_requires_a_duration_and_a_name(open_labeled_page):
    page = open_labeled_page(*ABC_SPANS)
    page.mouse.click(*get_position(page, 6))
    page.evaluate("player.seek(player.recording.duration)")
    page.keyboard.type("nx\n")
    page.keyboard.press("Escape")
    page.evaluate("player.seek(15)")
    page.keyboard.type("nzz")
    page.keyboard.press("Escape")
    assert get_spans(page) == list(ABC_SPANS)
    page.evaluate("player.seek(3.9999)")
    page.keyboard.type("nd\n")
    assert (4, 7, "d") in get_spans(page)


def test_time_vacated_by_an_overlapping_span_is_unlabeled(open_labeled_page):
    page = open_labeled_page((0, 5, "a"), (4, 8, "b"), (8, 18, "?"))
    drag(page, 6, 9, lane=1)
    assert get_spans(page) == approximate_spans(
        [(0, 5, "a"), (5, 7, "?"), (7, 11, "b"), (11, 18, "?")]
    )


@pytest.mark.parametrize("uses_mouse", [True, False])
def test_lengthening_an_overlapping_span_keeps_the_other_lane(open_labeled_page, uses_mouse):
    page = open_labeled_page(*ABC_SPANS, (1, 3, "x"))
    if uses_mouse:
        drag(page, 2.95, 9.95, lane=1)
    else:
        page.mouse.click(*get_position(page, 2, lane=1))
        page.evaluate("player.seek(10)")
        page.keyboard.press("]")
    assert get_spans(page) == approximate_spans([ABC_SPANS[0], (1, 10, "x"), *ABC_SPANS[1:]])


def test_playback_of_a_span_stops_on_its_last_frame(open_labeled_page):
    page = open_labeled_page(*ABC_SPANS)
    page.evaluate("playlist.start('Errors', [{ index: 0, span: { start: 3.8, end: 4 } }])")
    wait_for_expression(page, "!player.isPlaying && !video.seeking")
    assert 3.99 < page.evaluate("video.currentTime") < 4
    assert page.inner_text("#caption") == "a"


@pytest.mark.parametrize("width", [1024, 800])
def test_every_control_is_inside_a_narrow_window(open_labeled_page, width):
    page = open_labeled_page(*ABC_SPANS)
    page.set_viewport_size({"width": width, "height": 768})
    relabel(page, 2, "x")
    controls = page.locator(":is(header, #tools) > :visible").all()
    boxes = [control.bounding_box() for control in controls]
    assert max(box["x"] + box["width"] for box in boxes) <= width


def test_task_order_keys_and_colors_are_stable_and_escape_cancels_a_rename(open_labeled_page):
    page = open_labeled_page(*[(n, n + 1, f"G{n + 1}") for n in range(14)])

    def get_colors():
        return [
            key.evaluate("(e) => e.style.background") for key in page.locator(".task kbd").all()
        ]

    before = get_colors()
    assert len(set(before)) == 14
    page.locator(".task input").first.click()
    for name in ("z", "y"):
        page.keyboard.press("Control+a")
        page.keyboard.type(name)
        page.keyboard.press("Tab")
    page.keyboard.type("oops")
    page.keyboard.press("Escape")
    assert get_task_names(page)[:4] == ["z", "y", "G3", "G4"]
    page.mouse.click(*get_position(page, 5.5))
    page.keyboard.press("2")
    assert get_spans(page)[5][2] == "y"
    page.keyboard.press("Control+z")
    page.reload()
    assert (get_task_names(page)[:3], get_colors()) == (["z", "y", "G3"], before)


def test_truncated_name_never_equals_another_name(open_labeled_page):
    page = open_labeled_page(*[(2 * n, 2 * n + 0.2 + n / 16, "G11") for n in range(9)])
    assert set(page.locator(".span text").all_text_contents()) == {"", "G11"}


def test_renaming_keeps_splits_and_merging_removes_only_the_shared_boundary(open_labeled_page):
    page = open_labeled_page((0, 2, "a"), (2, 4, "a"), (4, 8, "b"))
    rename_task(page, "a", "c")
    assert get_spans(page) == [(0, 2, "c"), (2, 4, "c"), (4, 8, "b")]
    rename_task(page, "b", "c")
    assert get_spans(page) == [(0, 2, "c"), (2, 8, "c")]


@pytest.mark.parametrize("typed", ["Straße", "STRASSE", " ｓｔｒａｓｓｅ. "])  # noqa: RUF001
def test_equivalent_spelling_resolves_to_the_existing_task(open_labeled_page, typed):
    page = open_labeled_page((0, 4, "strasse"), (4, 8, "b"))
    relabel(page, 6, typed)
    assert get_task_names(page) == ["strasse"]
    rename_task(page, "strasse", "Strasse")
    assert get_task_names(page) == ["Strasse"]


def test_task_key_during_playback_exports_a_point_label(open_labeled_page, video_copy, tmp_path):
    page = open_labeled_page((0, 19, "?"))
    page.fill("#new-task", "a")
    page.keyboard.press("Enter")
    page.keyboard.press("Space")
    wait_for_expression(page, "player.time > 0.3")
    page.keyboard.press("1")
    page.keyboard.press("Space")
    rename_task(page, "a", "b")
    (point,) = read_labels(
        save_download(page, "#export", tmp_path / "labels.csv"), video_copy.stem
    ).points
    assert point == Point(pytest.approx(page.evaluate("player.time"), abs=0.5), "b")


def test_clusters_become_finer_and_coarser_and_keep_their_names(open_tab, operations, tmp_path):
    api.segment(operations, tmp_path, inputs="kinematics")
    page = open_tab(tmp_path / "index.html")
    rename_task(page, "cluster_2", "Mine")
    before = get_spans(page)
    page.click("#finer")
    assert len(page.evaluate("store.getTasks()")) > len({task for *_, task in before})
    assert "Mine" in get_task_names(page)
    page.click("#coarser")
    assert [row[:2] for row in get_spans(page)] == [row[:2] for row in before]
    assert [row for row in get_spans(page) if "Mine" in row] == [
        row for row in before if "Mine" in row
    ]
    assert not page.is_checked("#corrected input")


def test_spans_do_not_move_when_the_curves_load(open_labeled_page):
    page = open_labeled_page(*ABC_SPANS)
    wait_for_expression(page, "curves.get(0)?.kinematics.length > 0")
    position, height = get_position(page, 6), page.locator("#timeline").bounding_box()["height"]
    page.evaluate("curves.receive(player.recording.name, {probabilities: [], kinematics: []})")
    assert page.locator("#timeline").bounding_box()["height"] < height
    assert get_position(page, 6) == position
