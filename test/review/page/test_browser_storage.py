"""The static page persists its edits in the browser, tested in real Chromium."""

import csv
import hashlib
import json
import shutil

import pytest
from support.browser import (
    drag,
    get_authors,
    get_spans,
    get_task_names,
    relabel,
    rename_task,
    save_download,
    wait_for_expression,
)
from support.helpers import open_recording

from surgical_task_ros import api
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.io.annotations.table import read_labels, write_labels

SPECIAL_NAMES = ["<script>alert(1)</script>", "=1+1", "Irrigation/Aspiration", "缝合"]
ABC_SPANS = (0, 4, "a"), (4, 8, "b"), (8, 14, "c")
FAST_OPTIONS = {"inputs": "kinematics"}


def test_open_play_seek_rename_drag_undo_reload_export_and_train(open_tab, operations, tmp_path):
    api.segment(operations, tmp_path / "out")
    page = open_tab(tmp_path / "out" / "index.html")
    page.keyboard.press("Space")
    wait_for_expression(
        page, "video.currentTime > 0.3 && Math.abs(player.time - video.currentTime) < 0.1"
    )
    page.keyboard.press("Space")
    page.click(".ruler")
    wait_for_expression(page, "Math.abs(video.currentTime - player.recording.duration / 2) < 0.2")
    clusters = get_task_names(page)
    for cluster, name in zip(clusters, [*SPECIAL_NAMES, "缝合"], strict=False):
        rename_task(page, cluster, name)
    assert len(get_task_names(page)) == len(clusters) - 1
    before = get_spans(page)
    drag(page, before[1][1] - 0.05, before[1][1] + 0.6)
    after = get_spans(page)
    assert after[1][1] == after[2][0] > before[1][1]
    page.keyboard.press("Control+z")
    assert (get_spans(page), page.is_checked("#corrected input")) == (before, False)
    page.keyboard.press("Control+Shift+z")
    page.reload()
    assert (get_spans(page), page.is_checked("#corrected input")) == (after, True)
    assert "Not exported" in page.inner_text("#save-status")
    name, labels = (
        page.evaluate("player.recording.name"),
        save_download(page, "#export", tmp_path / "l.csv"),
    )
    page.reload()
    assert page.inner_text("#save-status") == "All edits are exported"
    assert read_labels(labels, name).spans == tuple(Span(*row) for row in after)
    names = [video.stem for video in operations.glob("*.mp4")]
    assert [stem for stem in names if not read_labels(labels, stem).is_predicted] == [name]
    assert "'=1+1" in {row[3] for row in csv.reader(labels.read_text("utf-8-sig").splitlines())}
    assert set(SPECIAL_NAMES) <= set(
        api.train(operations, labels=labels, **FAST_OPTIONS).task_names
    )


def test_rewriting_the_page_preserves_edits_and_preview_urls(open_tab, operations, tmp_path):
    first, second, added = sorted(operations.glob("*.mp4"))[:-4:-1]
    api.segment([second, first], tmp_path)
    page = open_tab(tmp_path / "index.html")
    relabel(page, 5, "Mine")
    name, preview = page.evaluate("[player.recording.name, player.recording.preview]")
    edited, video = get_spans(page), (tmp_path / preview).read_bytes()
    api.segment([added, second, first], tmp_path, force=True)
    assert (tmp_path / preview).read_bytes() == video
    page.reload()
    page.click(f".recording:has-text('{name}')")
    assert get_spans(page) == edited
    assert "rewritten" in page.inner_text("#notice")


def test_edits_are_isolated_by_directory_and_follow_a_copy(
    open_tab, open_labeled_page, video_copy, tmp_path
):
    relabel(open_labeled_page(*ABC_SPANS), 2, "Mine")
    assert get_spans(open_tab(api.report(video_copy, tmp_path / "other"))) == list(ABC_SPANS)
    moved = open_tab(shutil.copytree(tmp_path / "page", tmp_path / "moved") / "index.html")
    relabel(moved, 6, "Theirs")
    assert [task for *_, task in get_spans(moved)] == ["Mine", "Theirs", "c"]
    assert [task for *_, task in get_spans(open_tab(tmp_path / "page" / "index.html"))] == [
        "Mine",
        "b",
        "c",
    ]


def test_undo_never_overwrites_an_edit_from_another_tab(open_tab, open_labeled_page, tmp_path):
    first_tab, second_tab = (
        open_labeled_page(*ABC_SPANS),
        open_tab(tmp_path / "page" / "index.html"),
    )
    relabel(first_tab, 2, "x")
    relabel(first_tab, 6, "y")
    wait_for_expression(second_tab, "store.getTasks().includes('y')")
    relabel(second_tab, 2, "theirs")
    wait_for_expression(first_tab, "store.getTasks().includes('theirs')")
    first_tab.click("#undo")
    first_tab.click("#undo")
    assert "another tab" in first_tab.inner_text("#notice")
    wait_for_expression(second_tab, "store.getTasks().includes('b')")
    assert get_spans(first_tab) == get_spans(second_tab) == [(0, 4, "theirs"), *ABC_SPANS[1:]]


def test_discard_requires_confirmation_and_is_restorable_after_a_reload(open_labeled_page):
    page = open_labeled_page(*ABC_SPANS)
    relabel(page, 2, "Mine")
    page.click("#discard")  # Without a listener, Playwright dismisses the dialog.
    assert get_spans(page)[0][2] == "Mine"
    page.once("dialog", lambda dialog: dialog.accept())
    page.click("#discard")
    page.reload()
    assert get_spans(page) == list(ABC_SPANS)
    page.click("#restore")
    assert get_spans(page)[0][2] == "Mine"


def test_every_discarded_set_of_edits_can_be_restored(open_labeled_page):
    page = open_labeled_page(*ABC_SPANS)
    page.on("dialog", lambda dialog: dialog.accept())
    for name in ("First", "Second"):
        relabel(page, 2, name)
        page.click("#discard")
    page.reload()
    for expected in ("Second", "First", "Second"):
        page.click("#restore")
        assert get_spans(page)[0][2] == expected


def test_format_2_edits_and_discards_are_migrated_with_their_authors(open_labeled_page, video_copy):
    def create_entry(task):
        flags = [{"byModel": False}, {"byModel": False, "untouched": True}, {"byModel": True}]
        rows = [(0, 4, task), *ABC_SPANS[1:]]
        stored_spans = [
            {"start": start, "end": end, "task": name, **flag}
            for (start, end, name), flag in zip(rows, flags, strict=True)
        ]
        return {
            "spans": stored_spans,
            "points": [],
            "clipTasks": [],
            "byModel": False,
            "revision": task,
        }

    page = open_labeled_page(*ABC_SPANS, is_predicted=True)
    items = {
        f"edit|{video_copy.stem}": {"entry": create_entry("Edited"), "base": "older"},
        "discarded": [[video_copy.stem, create_entry("Discarded")]],
        "slots": [["c", 0], ["b", 1], ["Edited", 2]],
    }
    for key, value in items.items():
        page.evaluate(
            "([key, value]) => localStorage.setItem(`surgical-task|${location.pathname}|${key}`, value)",
            [key, json.dumps(value)],
        )
    page.reload()
    assert get_task_names(page) == ["c", "b", "Edited"]
    assert (get_spans(page)[0][2], get_authors(page)) == ("Edited", ["manual", "accepted", "model"])
    page.click("#restore")
    assert (get_spans(page)[0][2], get_authors(page)) == (
        "Discarded",
        ["manual", "accepted", "model"],
    )


@pytest.mark.parametrize(
    ("encoding", "text", "expected_error"),
    [
        ("utf-8-sig", "recording,start,end,label\nNAME,1.5,3,'=Ü\n", ""),
        ("utf-8", "Start\tEnd\tLabel\r\n1,5\t3\t'=Ü \r\n\r\n", ""),
        ("utf-16", "start,end,label\n1.5,3,Ü\n", "not UTF-8"),
        ("utf-8", "video,start,end,label\na,1,3,x\nb,1,2,y\n", "video has both a and b"),
        ("utf-8", "start,end,label,Time offset (s)\n1,3,x,2\n", "has an offset"),
        ("utf-8", 'start;end;label;\n1,5;3;"\'=Ü";\n;;;\n', ""),
        ("cp1252", "start,end,label\n1.5,3,Ü\n", "not UTF-8"),
        ("utf-8", "start,end,label\n1500,3000,a\n", "line 2 lies outside"),
        ("utf-8", "start,end,label\n0:01,0:03,a\n", "not in seconds"),
        ("utf-8", "recording,start,end,label\nother,1,3,a\n", "none of these"),
        ("utf-8", "", "needs the columns"),
    ],
)
def test_label_file_dialects_are_parsed_or_rejected(
    open_labeled_page, video_copy, tmp_path, encoding, text, expected_error
):
    page = open_labeled_page(*ABC_SPANS)
    (file := tmp_path / "labels.csv").write_bytes(
        text.replace("NAME", video_copy.stem).encode(encoding)
    )
    page.set_input_files("#file", file)
    assert (expected_error or "Loaded") in page.locator("#notice:visible").inner_text()
    assert get_spans(page) == (list(ABC_SPANS) if expected_error else [(1.5, 3, "=Ü")])


@pytest.mark.parametrize("is_rewritten", [False, True])
def test_format_1_edits_are_migrated(open_tab, video_copy, tmp_path, is_rewritten):
    """A rewritten page has other labels, and reads the old key from the page that it replaces."""
    write_labels(video_copy.with_suffix(".csv"), Labels((Span(0.5, 2.5, "a"),)))
    identity = json.dumps([[str(video_copy), [[0.5, 2.5, "a"]], []]])
    key = f"surgical-task-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    index = api.report(video_copy, tmp_path / "out")
    for end_s in (3, 4) if is_rewritten else ():
        write_labels(video_copy.with_suffix(".csv"), Labels((Span(0.5, end_s, "c"),)))
        api.report(video_copy, tmp_path / "out", force=True)
    edited = {"spans": [{"start": 1, "end": 3, "task": "b"}], "clipTasks": [], "byModel": False}
    page = open_tab(index)
    page.evaluate("(item) => localStorage.setItem(...item)", [key, json.dumps({0: edited})])
    page.reload()
    assert get_spans(page) == [(1, 3, "b")]


def test_format_1_edits_of_an_unlabeled_recording_are_migrated(open_tab, video_copy, tmp_path):
    video_copy.with_suffix(".csv").unlink()
    end_s = round(
        max(sample.stamp_ns for sample in open_recording(video_copy).iter_samples()) / 1e9 + 0.1, 3
    )
    identity = json.dumps([[str(video_copy), [[0, end_s, "?"]], []]])
    key = f"surgical-task-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    edited = {"spans": [{"start": 1, "end": 3, "task": "b"}], "clipTasks": [], "byModel": False}
    page = open_tab(api.report(video_copy, tmp_path / "out"))
    page.evaluate("(item) => localStorage.setItem(...item)", [key, json.dumps({0: edited})])
    page.reload()
    assert get_spans(page) == [(1, 3, "b")]
