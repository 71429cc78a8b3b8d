"""The page's reports, in real Chromium."""

import csv
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from support.browser import relabel, rename_task, save_download, wait_for_expression
from support.helpers import open_recording

from surgical_task_ros import api
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.io.annotations.table import read_labels, write_labels

PULL = "Pull thread"
SVG_NAMESPACE = "{http://www.w3.org/2000/svg}"


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def format_button_selector(title, text):
    return f"main:visible .card:has(h2:text-matches('^{title}')) button:text-is('{text}')"


def download_procedure_rows(page, tmp_path):
    page.click("[data-tab=procedure]")
    page.wait_for_timeout(200)
    return read_csv_rows(
        save_download(
            page,
            format_button_selector("Tasks", "Save CSV of all recordings"),
            tmp_path / "all.csv",
        )
    )


def download_file(page, title, button_text, directory):
    """Save a card's file under the name that the page gives it."""
    with page.expect_download() as download:
        page.locator(format_button_selector(title, button_text)).first.click()
    download.value.save_as(path := directory / download.value.suggested_filename)
    return path


def read_svg_texts(path):
    return [element.text for element in ElementTree.parse(path).iter(f"{SVG_NAMESPACE}text")]


def press_tab_until(page, selector):
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.locator(f"{selector}:focus").count():
            return
    pytest.fail(f"{selector} has no focus after 40 presses of Tab")


@pytest.fixture
def write_cases(tmp_path):
    """Write recordings of 100 s named case_0, case_1, ..., one for each list of span rows."""

    def write_recordings(*span_rows):
        (directory := tmp_path / "data").mkdir()
        samples = "".join(f"{tick / 10},{tick / 1e4},0,0,0,0,0,1\n" for tick in range(1000))
        header = ",".join(["time", *(f"PSM1_{n}" for n in ("x", "y", "z", "qx", "qy", "qz", "qw"))])
        for index, rows in enumerate(span_rows):
            (directory / f"case_{index}.kinematics.csv").write_text(f"{header}\n{samples}")
            write_labels(directory / f"case_{index}.csv", Labels(tuple(Span(*r) for r in rows)))
        return directory

    return write_recordings


@pytest.fixture
def write_predictions(write_cases, tmp_path):
    """Return (data, labels) directories. Task `a` truly lasts 40 s, and 60 s in the labels."""

    def write_directories(*, is_predicted=True):
        data_directory = write_cases([(0, 40, "a"), (40, 88, "b")])
        (label_directory := tmp_path / "predicted").mkdir()
        labels = Labels((Span(0, 60, "a"), Span(60, 88, "b")), is_predicted=is_predicted)
        write_labels(label_directory / "case_0.csv", labels)
        return data_directory, label_directory

    return write_directories


@pytest.fixture
def evaluation_page(open_tab, write_predictions, tmp_path):
    data_directory, label_directory = write_predictions()
    api.evaluate(data_directory, predicted=label_directory, report=tmp_path / "out", jobs=1)
    return open_tab(tmp_path / "out" / "index.html")


@pytest.fixture
def cases(held_out_video, tmp_path):
    """Eight cases by two surgeons. In case 6, `a` is slow and `b` fast. Case 7 is unlabeled."""
    (directory := tmp_path / "cases").mkdir()
    for index in range(8):
        shutil.copy(
            held_out_video.with_suffix(".kinematics.csv"), directory / f"{index}.kinematics.csv"
        )
    for index, end_s in enumerate([4, 4.2, 4.4, 4.6, 4.8, 5, 12]):
        write_labels(
            directory / f"{index}.csv", Labels((Span(0, end_s, "a"), Span(end_s, 14, "b")))
        )
    surgeons = "".join(f"{index},{'PQ'[index % 2]}\n" for index in range(8))
    (directory / "recordings.csv").write_text(f"recording,surgeon\n{surgeons}")
    return directory


def test_reference_range_excludes_the_case_and_only_outliers_are_flagged(open_tab, cases, tmp_path):
    page = open_tab(api.report(cases, tmp_path / "out"))
    rows = download_procedure_rows(page, tmp_path)
    flagged = [(row["recording"], row["task"], row["pace"]) for row in rows if row["pace"]]
    assert flagged == [("6", "a", "slower"), ("6", "b", "faster")]
    assert [rows[-2][f"usual time, {end} (s)"] for end in ("low", "high")] == ["4.1", "4.9"]
    file_rows = read_csv_rows(tmp_path / "out" / "review" / "procedure.csv")
    for file_column, page_column in (
        ("seconds", "time (s)"),
        ("usual_seconds_high", "usual time, high (s)"),
    ):
        expected = [float(row[page_column]) for row in rows]
        assert [float(row[file_column]) for row in file_rows] == pytest.approx(expected, abs=0.051)
    poses = [
        s for s in open_recording(cases / "0.kinematics.csv").iter_samples() if s.stamp_ns <= 4.01e9
    ]
    tips = [[s.position for s in poses if s.input == arm][::3] for arm in ("PSM1", "PSM2")]
    path_m = np.linalg.norm(np.diff(tips, axis=1), axis=2).sum()
    assert float(rows[0]["path (cm)"]) == pytest.approx(100 * path_m, rel=0.1)
    page.click(".recording:has(b:text-is('7'))")
    page.wait_for_selector("#procedure :text('no labeled spans')")
    page.click("[data-tab=surgeons]")
    table = read_csv_rows(
        save_download(
            page, format_button_selector("Time in each", "Save CSV"), tmp_path / "surgeons.csv"
        )
    )
    assert table[0] == {"task": "a", "P (s)": "4.6", "Q (s)": "4.6"}
    figure = download_file(page, "Total time", "Save SVG", tmp_path)
    assert figure.name == "0-and-6-more-Total-time.svg"
    expected_titles = {"surgeon", "total time of each case, and the median (min:s)"}
    assert expected_titles <= set(read_svg_texts(figure))
    press_tab_until(page, "circle")
    page.keyboard.press("Enter")
    page.wait_for_selector("#procedure h2:text-matches('^0')")


def test_a_case_prints_on_one_page_without_the_controls(open_tab, cases, tmp_path):
    page = open_tab(api.report(cases, tmp_path / "out"))
    page.click("[data-tab=procedure]")
    page.emulate_media(media="print")
    assert not page.locator("button:visible").count()
    assert b"/Count 1" in page.pdf()


def test_predictions_are_flagged_and_a_renamed_task_keeps_its_reference_range(
    open_tab, get_model, video_copy, tmp_path
):
    video_copy.with_suffix(".csv").unlink()
    page = open_tab(api.report(video_copy, tmp_path / "out", model=get_model()))
    before = next(row for row in download_procedure_rows(page, tmp_path) if row["task"] == PULL)
    assert "Predicted by a model" in page.inner_text("#procedure")
    page.click("[data-tab=review]")
    rename_task(page, PULL, "Pull")
    assert before["usual time, low (s)"]
    assert before | {"task": "Pull"} in download_procedure_rows(page, tmp_path)


def test_bag_plays_with_a_readout_of_probabilities_and_true_labels(
    open_tab, get_model, held_out_video, tmp_path
):
    api.convert(held_out_video, tmp_path / "bag")
    page = open_tab(api.report(tmp_path / "bag", tmp_path / "out", model=get_model()))
    wait_for_expression(page, "video.videoWidth > 0 && curves.get(0)?.probabilities.length > 4")
    true_spans = read_labels(held_out_video.with_suffix(".csv")).spans
    span = next(span for span in true_spans if span.task == PULL)
    page.evaluate(f"player.seek({(span.start_s + span.end_s) / 2})")
    assert page.inner_text("#readout").startswith(f"True: {PULL}\n")
    assert f"% {PULL}" in page.inner_text("#readout")
    assert "\nNext in 0:0" in page.inner_text("#readout")
    assert page.locator("#timeline .truth").count() == len(true_spans)
    accuracy = api.evaluate(tmp_path / "bag", model=get_model())["accuracy"]
    assert 100 * page.evaluate("evaluation.getAccuracy(0)") == pytest.approx(accuracy, abs=0.5)


def test_scores_link_to_their_intervals_and_every_card_can_be_saved(
    open_tab, operations, tmp_path, short_search
):
    options = {"method": "quellec", "inputs": "kinematics", "report": tmp_path, "jobs": 1}
    scores = api.evaluate(operations, folds=["synthetic_1", "synthetic_2"], **options)
    page = open_tab(tmp_path / "index.html")
    assert f"{scores['accuracy']:.1f}" in page.inner_text(".headlines")
    assert page.locator("#evaluation .ribbon").count() == 2
    for card in page.locator("#evaluation .card").all():
        heading = card.locator("h2").inner_text()
        assert "Save CSV" in heading or not card.locator("table").count()
        assert "Save SVG" in heading or not card.locator("svg").count()
    figure = ElementTree.parse(
        save_download(page, format_button_selector("Confusion", "Save SVG"), tmp_path / "a.svg")
    )
    assert PULL in "".join(figure.getroot().itertext())
    rows = read_csv_rows(
        save_download(
            page, format_button_selector("Each recording", "Save CSV"), tmp_path / "a.csv"
        )
    )
    expected = [row["accuracy"] for row in scores["recordings"].values()]
    assert [float(row["accuracy (%)"]) for row in rows] == pytest.approx(expected, abs=0.001)
    page.locator(".cell", has_text=f"{PULL} predicted as {PULL}").click()
    page.wait_for_selector(f"#readout :text('True: {PULL}')")
    assert page.inner_text("#playlist output").startswith(f"{PULL} predicted as {PULL}: 1 of")
    page.click("[data-tab=evaluation]")
    page.locator("#evaluation .ribbon").last.locator("rect").last.click()
    assert page.evaluate("[player.recording.name, player.time > 5]") == ["synthetic_2", True]


def test_true_labels_are_used_while_selected_even_after_an_edit(
    open_tab, write_predictions, tmp_path
):
    data_directory, label_directory = write_predictions()
    page = open_tab(api.report(data_directory, tmp_path / "out", labels=label_directory, jobs=1))
    wait_for_expression(page, "curves.get(0)")
    relabel(page, 70, "c")
    durations = {row["task"]: row["time (s)"] for row in download_procedure_rows(page, tmp_path)}
    assert page.is_checked("#procedure .truth-toggle input")
    assert durations == {"a": "40", "b": "48"}
    page.press("#procedure .truth-toggle input", "Space")
    assert page.locator("#procedure .truth-toggle input:focus").count() == 1
    durations = {row["task"]: row["time (s)"] for row in download_procedure_rows(page, tmp_path)}
    assert durations == {"a": "60", "c": "28"}


@pytest.mark.parametrize(("is_predicted", "expected_s"), [(True, [40, 48]), (False, [60, 28])])
def test_procedure_csv_uses_the_labels_that_the_page_opens_with(
    open_tab, write_predictions, tmp_path, is_predicted, expected_s
):
    data_directory, label_directory = write_predictions(is_predicted=is_predicted)
    page = open_tab(api.report(data_directory, tmp_path / "out", labels=label_directory, jobs=1))
    page_rows = download_procedure_rows(page, tmp_path)
    file_rows = read_csv_rows(tmp_path / "out" / "review" / "procedure.csv")
    assert [float(row["time (s)"]) for row in page_rows] == expected_s
    assert [float(row["seconds"]) for row in file_rows] == expected_s
    assert {row["labelled_by"] for row in page_rows + file_rows} == {""}
    assert page.is_checked("#procedure .truth-toggle input") == is_predicted


@pytest.mark.parametrize("min_duration_s", [0, 0.05])
def test_outlier_is_slower_than_a_range_that_starts_at_zero(
    open_tab, write_cases, tmp_path, min_duration_s
):
    durations_s = [45, min_duration_s, min_duration_s, 4, 5, 5, 6]
    directory = write_cases(
        *([(0, 10, "a"), *([(10, 10 + s, "b")] if s else [])] for s in durations_s)
    )
    page = open_tab(api.report(directory, tmp_path / "out", jobs=1))
    rows = download_procedure_rows(page, tmp_path)
    flagged = [(row["recording"], row["task"]) for row in rows if row["pace"] == "slower"]
    assert flagged == [("case_0", "b")]
    assert "1\ntasks slower than the reference" in page.inner_text("#procedure .headlines")


def test_pace_is_not_classified_with_too_few_cases(open_tab, write_cases, tmp_path):
    directory = write_cases([(0, 45, "a")], [(0, 4, "a")], [(0, 5, "a")])
    page = open_tab(api.report(directory, tmp_path / "out", jobs=1))
    assert {row["pace"] for row in download_procedure_rows(page, tmp_path)} == {"not classified"}
    assert "–\ntasks slower than the reference" in page.inner_text("#procedure .headlines")
    assert "Too few cases to classify the pace: 2 other recordings" in page.inner_text("#procedure")
    (summary,) = read_csv_rows(download_file(page, "case_0", "Save CSV", tmp_path))
    assert summary["tasks slower than usual"] == summary["tasks faster than usual"] == ""


def test_saved_files_have_numbers_and_name_the_recording_and_axes(open_tab, write_cases, tmp_path):
    page = open_tab(api.report(write_cases([(0, 88, "a")]), tmp_path / "out", jobs=1))
    wait_for_expression(page, "curves.get(0)")
    page.click("[data-tab=procedure]")
    summary_path = download_file(page, "case_0", "Save CSV", tmp_path)
    (summary,) = read_csv_rows(summary_path)
    assert (summary["recording"], summary["total time (s)"]) == ("case_0", "88")
    assert float(summary["path of the instruments (cm)"]) == pytest.approx(8.8, abs=0.02)
    tasks_path = download_file(page, "Tasks", "Save CSV", tmp_path)
    assert [row["recording"] for row in read_csv_rows(tasks_path)] == ["case_0"]
    figure_path = download_file(page, "Order", "Save SVG", tmp_path)
    expected_texts = {"Order of the tasks: case_0", "time in the recording (min:s)", "1:00"}
    assert expected_texts <= set(read_svg_texts(figure_path))
    assert [path.name for path in (summary_path, tasks_path, figure_path)] == [
        "case_0-summary.csv",
        "case_0-Tasks.csv",
        "case_0-Order-of-the-tasks.svg",
    ]


def test_saved_figure_is_valid_xml_with_a_forbidden_character(open_tab, write_cases, tmp_path):
    page = open_tab(api.report(write_cases([(0, 88, "a\ufffe")]), tmp_path / "out", jobs=1))
    page.click("[data-tab=procedure]")
    assert "a\ufffd" in read_svg_texts(download_file(page, "Order", "Save SVG", tmp_path))


@pytest.mark.parametrize("task", ["a", "W" * 20])
def test_legend_entries_do_not_overlap(open_tab, write_cases, tmp_path, task):
    directory = write_cases([(0, 10, "?"), (10, 20, task), (20, 30, "z")])
    page = open_tab(api.report(directory, tmp_path / "out", jobs=1))
    page.click("[data-tab=procedure]")
    edges_px = page.evaluate(
        """[...document.querySelectorAll('#procedure svg :is(rect, text)')].slice(0, 6)
        .map((element) => element.getBBox()).flatMap(({x, width}) => [x, x + width])"""
    )
    assert page.locator("#procedure svg text").all_text_contents()[:3] == ["unlabeled", task, "z"]
    assert edges_px == sorted(edges_px)


def test_confusion_matrix_names_its_columns_and_axes(evaluation_page, tmp_path):
    texts = read_svg_texts(download_file(evaluation_page, "Confusion", "Save SVG", tmp_path))
    assert [texts.count(name) for name in ("a", "b", "no task")] == [2, 2, 2]
    assert {"true task", "predicted task (% of row)", "Confusion: case_0"} <= set(texts)
    rows = read_csv_rows(download_file(evaluation_page, "Confusion", "Save CSV", tmp_path))
    assert rows[1]["true task"] == "b"
    assert float(rows[1]["predicted a (%)"]) == pytest.approx(100 * 20 / 48, abs=0.2)
    (summary,) = read_csv_rows(download_file(evaluation_page, "label files", "Save CSV", tmp_path))
    assert float(summary["frame accuracy, %"]) == pytest.approx(80, abs=0.2)


@pytest.mark.parametrize("key", ["Enter", "Space"])
def test_evaluation_is_operable_by_keyboard(evaluation_page, key):
    page = evaluation_page
    expected_titles = {
        ".headlines > div": "Errors",
        ".cell": "a predicted as a",
        ".card:has(h2:text-matches('^By task')) td span": "Errors of a",
        ".card:has(h2:text-matches('^Each recording')) td span": "Errors in case_0",
    }
    for selector, title in expected_titles.items():
        press_tab_until(page, selector)
        page.keyboard.press(key)
        assert page.inner_text("#playlist output") == f"{title}: 1 of 1"
        assert page.evaluate("player.isPlaying")
        page.press("[data-tab=evaluation]", "Enter")
    press_tab_until(page, ".ribbon rect")
    page.keyboard.press("ArrowRight")
    page.keyboard.press(key)
    assert page.evaluate("[currentTab, player.time, player.isPlaying]") == ["review", 60, False]


def test_cluster_headlines_are_not_interactive(open_tab, held_out_video, tmp_path):
    api.evaluate(held_out_video, method="gmm", inputs="kinematics", report=tmp_path, jobs=1)
    page = open_tab(tmp_path / "index.html")
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.click("#evaluation .headlines b")
    assert not page.locator(".headlines :is(.clickable, [tabindex])").count()
    assert not errors
