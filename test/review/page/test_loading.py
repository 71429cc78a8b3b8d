"""Load labels: merging an export, and finding the recording of a single label file."""

import csv
import shutil

import pytest
from support.browser import (
    drag,
    get_authors,
    get_position,
    get_spans,
    open_recording,
    relabel,
    rename_task,
    save_download,
    wait_until_saved,
)

from surgical_task_ros import api
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.io.annotations.table import write_labels

NAMES = ["op_12", "op_12.03.2026", "Suturing_D003", "Suturing_D004"]
ROWS = (0, 4, "a"), (4, 8, "b"), (8, 12, "a"), (12, 16, "c")


@pytest.fixture
def create_data(video_copy, tmp_path):
    """Return a function that writes a kinematics recording with `ROWS` for each of `NAMES`."""

    def create(*, is_predicted=True):
        (directory := tmp_path / "recordings").mkdir()
        for name in NAMES:
            shutil.copy(
                video_copy.with_suffix(".kinematics.csv"), directory / f"{name}.kinematics.csv"
            )
            labels = Labels(tuple(Span(*row) for row in ROWS), is_predicted=is_predicted)
            write_labels(directory / f"{name}.csv", labels)
        return directory

    return create


def relabel_in(page, name, time_s, task):
    open_recording(page, name)
    relabel(page, time_s, task)


def get_tasks(page, name):
    open_recording(page, name)
    return [task for *_, task in get_spans(page)]


def load_file(page, path):
    page.set_input_files("#file", path)
    notice = page.locator("#notice:visible").inner_text()
    wait_until_saved(page)
    return notice


@pytest.mark.parametrize("is_predicted", [True, False])
def test_an_export_is_merged_and_conflicts_are_named(
    open_page, open_tab, create_data, tmp_path, is_predicted
):
    data = create_data(is_predicted=is_predicted)
    sender = open_tab(api.report(data, tmp_path / "sender"))
    relabel_in(sender, NAMES[0], 6, "Theirs")
    relabel_in(sender, NAMES[1], 6, "Theirs")
    relabel(sender, 10, "Contested")
    export = save_download(sender, "#export", tmp_path / "labels.csv")
    receiver = open_page(data)
    rename_task(receiver, "a", "Named")
    relabel_in(receiver, NAMES[1], 10, "Mine")
    wait_until_saved(receiver)
    relabel_in(receiver, NAMES[2], 6, "Other")
    wait_until_saved(receiver)
    before = {name: get_tasks(receiver, name) for name in NAMES}
    notice = load_file(receiver, export)
    assert f"Loaded changes to {NAMES[0]}, {NAMES[1]}." in notice
    assert f"your labels were kept: {NAMES[1]} at 0:08.0 to 0:12.0." in notice
    assert get_tasks(receiver, NAMES[0]) == ["Named", "Theirs", "Named", "c"]
    assert get_tasks(receiver, NAMES[1]) == ["Named", "Theirs", "Mine", "c"]
    assert get_tasks(receiver, NAMES[2]) == before[NAMES[2]]
    receiver.click("#notice-action")
    assert get_tasks(receiver, NAMES[1]) == ["Named", "Theirs", "Contested", "c"]


def test_a_merge_takes_renames_boundaries_and_deletions(open_tab, create_data, tmp_path):
    data = create_data()
    sender, receiver = (open_tab(api.report(data, tmp_path / name)) for name in ("theirs", "ours"))
    rename_task(sender, "a", "Theirs")
    rename_task(sender, "b", "Contested")
    open_recording(sender, NAMES[0])
    drag(sender, 15.95, 17)
    open_recording(sender, NAMES[1])
    sender.mouse.click(*get_position(sender, 14))
    sender.keyboard.press("Delete")
    rename_task(receiver, "b", "Mine")
    for name in NAMES[:2]:
        relabel_in(receiver, name, 2, "c")
    notice = load_file(receiver, save_download(sender, "#export", tmp_path / "labels.csv"))
    assert "were kept: the task Mine, which the file calls Contested." in notice
    assert get_tasks(receiver, NAMES[0]) == ["c", "Mine", "Theirs", "c"]
    assert get_spans(receiver)[-1][1] == pytest.approx(17.05, abs=0.06)
    assert get_tasks(receiver, NAMES[1]) == ["c", "Mine", "Theirs"]
    assert get_tasks(receiver, NAMES[3]) == ["Theirs", "Mine", "Theirs", "c"]
    assert set(get_authors(receiver)) == {"model"}


def test_an_export_of_format_2_is_merged(open_page, create_data, tmp_path):
    with (export := tmp_path / "labels.csv").open("w") as stream:
        writer = csv.writer(stream)
        writer.writerow(["recording", "start", "end", "label", "labelled_by"])
        writer.writerows([NAMES[0], *row, ""] for row in [*ROWS[:3], (12, 16, "Theirs")])
        writer.writerows([name, *row, "model"] for name in NAMES[1:] for row in ROWS)
    receiver = open_page(create_data())
    rename_task(receiver, "a", "Named")
    relabel_in(receiver, NAMES[1], 10, "Mine")
    wait_until_saved(receiver)
    assert f"Loaded changes to {NAMES[0]}." in load_file(receiver, export)
    assert get_tasks(receiver, NAMES[0]) == ["Named", "b", "Named", "Theirs"]
    assert get_tasks(receiver, NAMES[1]) == ["Named", "b", "Mine", "c"]


def test_label_file_is_matched_to_a_recording_by_file_name(open_tab, create_data, tmp_path):
    page, prompts = open_tab(api.report(create_data(), tmp_path / "page")), []
    page.on("dialog", lambda dialog: (prompts.append(dialog.message), dialog.accept()))
    for file_name, name, prompt_count in [
        ("Suturing_D003 (1).csv", NAMES[2], 0),
        ("op_12.03.2026.2027-01-09T12-00-00.123456.csv", NAMES[1], 0),
        ("final Suturing_D004 v2.csv", NAMES[3], 1),
        ("unknown.csv", NAMES[0], 2),
    ]:
        open_recording(page, NAMES[0])
        assert get_spans(page) == list(ROWS)
        write_labels(file := tmp_path / file_name, Labels((Span(1, 2, "Loaded"),)))
        assert f"Loaded the labels of {name}." in load_file(page, file)
        page.click("#notice-close")
        assert (get_tasks(page, name), len(prompts)) == (["Loaded"], prompt_count)
    assert NAMES[3] in prompts[0]
    assert NAMES[0] in prompts[1]
