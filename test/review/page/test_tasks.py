"""Task keys, added tasks and cluster names persist, in both kinds of page."""

import pytest
from support.browser import (
    add_task,
    get_task_names,
    relabel,
    rename_task,
    wait_until_saved,
)

from surgical_task_ros import api
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.io.annotations.table import write_labels


def get_keys(page):
    return dict(
        zip(get_task_names(page), page.locator(".task kbd").all_text_contents(), strict=True)
    )


def get_all_spans(page):
    recordings = page.evaluate("DATA.recordings.map((_, i) => store.getSpans(i))")
    return [[(span["start"], span["end"], span["task"]) for span in spans] for spans in recordings]


def test_keys_and_added_tasks_survive_a_reload(open_page, video_copy):
    spans = (Span(0, 4, "a"), Span(4, 8, "b"), Span(8, 14, "c"))
    write_labels(video_copy.with_suffix(".csv"), Labels(spans))
    page = open_page(video_copy)
    add_task(page, "Unused")
    rename_task(page, "a", "b")
    rename_task(page, "c", "z")
    relabel(page, 2, "c")
    expected = {"z": "3", "Unused": "4", "c": "5"}
    assert get_keys(page) == expected
    wait_until_saved(page)
    page.reload()
    wait_until_saved(page)
    assert get_keys(page) == expected


def test_undo_returns_a_key_that_another_task_has_taken(open_labeled_page):
    page = open_labeled_page(*[(n, n + 1, f"G{n + 1}") for n in range(11)])
    before = get_keys(page)
    rename_task(page, "G2", "G1")
    assert get_keys(page)["G11"] == "2"
    page.keyboard.press("Control+z")
    assert get_keys(page) == before


@pytest.mark.parametrize("is_served", [False, True])
def test_finer_and_coarser_keep_names_merges_exclusions_and_the_queue(
    open_tab, operations, tmp_path, request, is_served
):
    options = {"inputs": "kinematics", "jobs": 1}
    api.segment(operations, tmp_path, page=not is_served, **options)
    address = tmp_path / "index.html"
    if is_served:
        request.addfinalizer((server := api.review(operations, tmp_path, **options)).close)
        address = server.address
    page = open_tab(address)
    wait_until_saved(page)
    clusters = get_task_names(page)
    for cluster, name in zip(clusters, ["Named", "Merged", "Merged", "?"], strict=False):
        rename_task(page, cluster, name)
    before = get_all_spans(page)
    for _ in range(3):
        page.click("#finer")
    assert len(get_task_names(page)) == len(clusters) - 2 + 3
    assert {"Named", "Merged"} < set(get_task_names(page))
    wait_until_saved(page)
    page.reload()
    wait_until_saved(page)
    for _ in range(3):
        page.click("#coarser")
    assert get_all_spans(page) == before
    for _ in clusters:
        page.click("#coarser")
    assert {"Named", "Merged"} <= set(get_task_names(page))
    page.click("#notice-close")
    page.click("#queue")
    assert page.is_visible("#confirm-span")
