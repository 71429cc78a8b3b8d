"""Manual spans stay manual, in the served page and in the static one."""

from support.browser import (
    get_authors,
    get_position,
    get_spans,
    relabel,
    wait_for_expression,
    wait_until_saved,
)

from surgical_task_ros import api
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.io.annotations.table import read_labels, write_labels

PREDICTED = Labels(
    (Span(0, 4, "a"), Span(4, 8, "b"), Span(8, 12, "a"), Span(12, 16, "b")), is_predicted=True
)
OPTIONS = {"inputs": "kinematics", "jobs": 1}


def get_manual_spans(page):
    pairs = zip(get_spans(page), get_authors(page), strict=True)
    return [span for span, author in pairs if author == "manual"]


def test_unchecking_corrected_after_a_reload_keeps_the_edited_spans(open_page, video_copy):
    write_labels(video_copy.with_suffix(".csv"), PREDICTED)
    page = open_page(video_copy)
    relabel(page, 2, "x")
    relabel(page, 10, "y")
    page.keyboard.press("Escape")
    wait_until_saved(page)
    page.reload()
    wait_until_saved(page)
    page.uncheck("#corrected input")
    wait_until_saved(page)
    assert get_manual_spans(page) == [(0, 4, "x"), (8, 12, "y")]
    assert set(get_authors(page)) == {"manual", "model"}


def test_authors_survive_a_server_restart(open_tab, video_copy, tmp_path):
    write_labels(video_copy.with_suffix(".csv"), PREDICTED)
    path = tmp_path / "out" / f"{video_copy.stem}.csv"
    with api.review(video_copy, path.parent, **OPTIONS) as server:
        page = open_tab(server.address)
        relabel(page, 2, "x")
        wait_until_saved(page)
    assert path.read_text().splitlines()[1:3] == ["0.0,4.0,x,", "4.0,8.0,b,accepted"]
    assert read_labels(path).ground_truth.spans == (Span(0, 4, "x"), *PREDICTED.spans[1:])
    with api.review(video_copy, path.parent, **OPTIONS) as server:
        page = open_tab(server.address)
        page.uncheck("#corrected input")
        wait_until_saved(page)
    assert read_labels(path).ground_truth.task_spans == [Span(0, 4, "x")]


def test_deletion_and_point_stay_manual_when_corrected_is_unchecked(open_labeled_page):
    rows = [(start, start + 3, "ab"[start % 2]) for start in range(0, 18, 3)]
    page = open_labeled_page(*rows, is_predicted=True)
    page.evaluate("player.seek(16)")
    page.keyboard.press("2")
    page.check("#corrected input")
    page.mouse.click(*get_position(page, 4))
    page.keyboard.press("Delete")
    page.uncheck("#corrected input")
    assert get_manual_spans(page) == [rows[0], rows[2], rows[5]]


def test_edit_after_closing_the_queue_marks_the_recording_corrected(open_tab, operations, tmp_path):
    api.segment(operations, tmp_path, page=False, **OPTIONS)
    with api.review(operations, tmp_path, **OPTIONS) as server:
        page = open_tab(server.address)
        wait_until_saved(page)
        page.keyboard.type("q\nAnswer\n")
        page.click("#close-playlist")
        page.evaluate("player.play(false)")
        path = tmp_path / f"{page.evaluate('player.recording.name')}.csv"
        wait_until_saved(page)
        assert not page.is_checked("#corrected input")
        start_s, end_s, _ = max(get_spans(page), key=lambda span: span[1] - span[0])
        relabel(page, (start_s + end_s) / 2, "Edited")
        assert page.is_checked("#corrected input")
        expected = tuple(Span(*row) for row in get_spans(page))
        wait_until_saved(page)
    assert read_labels(path).ground_truth.spans == expected


def test_holding_y_confirms_one_span(open_tab, operations, tmp_path):
    api.segment(operations, tmp_path, inputs="kinematics")
    page = open_tab(tmp_path / "index.html")
    page.keyboard.press("q")
    wait_for_expression(page, "playlist.isQueueActive()")
    for _ in range(5):  # Playwright sets `repeat` on all but the first.
        page.keyboard.down("y")
    all_spans = page.evaluate("DATA.recordings.flatMap((_, i) => store.getSpans(i))")
    assert sum(span["author"] == "manual" for span in all_spans) == 1
