"""The page of `search`, Find similar and the Groups tab, in real Chromium."""

import csv
import shutil

import pytest
from support.browser import get_position, save_download, wait_for_expression, wait_until_saved

from surgical_task_ros import api
from surgical_task_ros.io.annotations.table import read_labels
from surgical_task_ros.simulation.operation import PUSH

VIDEO_TIMES = "[...document.querySelectorAll('.matches video')].map((video) => video.currentTime)"


def find_push(video):
    return next(s for s in read_labels(video.with_suffix(".csv")).spans if s.task == PUSH)


def test_search_page_plays_matches_in_step_with_the_query(operations, open_tab, tmp_path):
    span = find_push(video := min(operations.glob("*.mp4")))
    matches = api.search(operations, video, span.start_s, span.end_s, top=3, out=tmp_path, jobs=1)
    page = open_tab(tmp_path / "index.html")
    assert page.locator("figcaption b").all_inner_texts() == [
        f"Query: {video.stem}",
        *(f"{rank}. {match.recording}" for rank, match in enumerate(matches, 1)),
    ]
    wait_for_expression(page, f"{VIDEO_TIMES}.every((time) => time > 0.2)")
    query_s = matches[0].alignment_s[10][0]
    page.locator("input[type=range]").evaluate(
        "(slider, time) => { slider.value = time; slider.dispatchEvent(new Event('input')); }",
        query_s,
    )
    expected = [query_s - span.start_s, *(m.alignment_s[10][1] - m.start_s for m in matches)]
    wait_for_expression(page, f"{VIDEO_TIMES}.every((t, i) => Math.abs(t - {expected}[i]) < 0.02)")


def test_accepted_matches_are_one_undoable_edit(operations, open_tab, tmp_path):
    data = shutil.copytree(operations, tmp_path / "data", ignore=shutil.ignore_patterns("*_?.csv"))
    span = find_push(video := min(operations.glob("*.mp4")))
    labels = f"start,end,label,note\n0,{span.start_s},?,\n{span.start_s},{span.end_s},Rare,seen\n"
    (data / f"{video.stem}.csv").write_text(labels)

    def read_saved_spans():
        wait_until_saved(page)
        return [
            (path.stem, item)
            for path in sorted((tmp_path / "out").glob("*_?.csv"))
            for item in read_labels(path).task_spans
            if not item.is_predicted
        ]

    with api.review(data, tmp_path / "out", inputs="kinematics", jobs=1) as server:
        page = open_tab(server.address)
        page.mouse.click(*get_position(page, (span.start_s + span.end_s) / 2))
        page.click("#find-similar")
        for rank in range(4):
            page.locator("#similar input[type=checkbox]").nth(rank).check()
        page.click("#similar-accept")
        saved = read_saved_spans()
        assert len(saved) == 5
        assert len({name for name, _ in saved}) > 1
        for name, item in saved:
            true_spans = read_labels(operations / f"{name}.csv").spans
            middle_s = (item.start_s + item.end_s) / 2
            assert item.task == "Rare"
            assert [s.task for s in true_spans if s.start_s <= middle_s < s.end_s] == [PUSH]
        page.keyboard.press("Control+z")
        assert [item.attributes for _, item in read_saved_spans()] == [(("note", "seen"),)]


def test_toolbar_is_one_row_on_a_laptop_screen(open_page, video_copy):
    page = open_page(video_copy)
    assert page.locator("#zoom-in").bounding_box()["y"] == page.locator("#play").bounding_box()["y"]


def test_columns_survive_an_edit_and_the_export(open_page, video_copy, tmp_path):
    labels = "start,end,label,success\n0,8,Reach,True\n8,16,Pull,=<b>no\n"
    video_copy.with_suffix(".csv").write_text(labels)
    page = open_page(video_copy)
    page.mouse.dblclick(*get_position(page, 12))
    spans = read_labels(save_download(page, "#export", tmp_path / "labels.csv")).task_spans
    assert [dict(span.attributes)["success"] for span in spans] == ["True", "=<b>no", "=<b>no"]


def test_groups_are_compared_in_the_page_and_the_table(data_root, open_tab, tmp_path):
    directory = data_root / "jigsaws/Suturing/kinematics/AllGestures"
    paths = [directory / f"Suturing_{name}.txt" for name in ("B001", "D001", "E001")]
    page = open_tab(api.report(paths, tmp_path, group_by="skill", inputs="kinematics", jobs=1))
    rows = csv.DictReader((tmp_path / "review/procedure.csv").read_text("utf-8-sig").splitlines())
    novice, *experts = (row for row in rows if row["task"].startswith("G3"))
    assert [row["group"] for row in (novice, *experts)] == ["novice", "expert", "expert"]
    assert float(novice["path_length_m"]) > max(float(row["path_length_m"]) for row in experts) > 0
    # An expert's own spans, whose distance would be 0, are not among their references.
    assert min(float(row["reference_distance"]) for row in (novice, *experts)) > 0.4
    page.click("[data-tab=groups]")
    table = page.locator("#groups .card:has(h2:text-matches('^Smoothness')) table")
    assert table.locator("th").all_inner_texts() == ["task", "expert", "novice"]
    cells = table.locator("tr", has_text="G3").locator("td").all_inner_texts()
    assert float(cells[2]) == pytest.approx(float(novice["smoothness"]), abs=0.006)


def test_unknown_group_column_gives_one_line(video_copy, tmp_path, run_invalid_command):
    video_copy.with_name("recordings.csv").write_text(f"recording,site\n{video_copy.stem},a\n")
    arguments = ("report", video_copy, "--out", tmp_path / "out", "--group-by")
    assert "the columns are site" in run_invalid_command(*arguments, "skill")
    assert "choose from a" in run_invalid_command(*arguments, "site", "--reference", "b")
