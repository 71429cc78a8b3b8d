import json
import shutil
from itertools import combinations

import pytest
from support.helpers import STORED

from surgical_task_ros import api
from surgical_task_ros.io.annotations.table import read_labels
from surgical_task_ros.retrieval import index
from surgical_task_ros.simulation.operation import PUSH


@pytest.fixture
def query(operations):
    """Return the first operation's video, and the start and end of its first push."""
    video = min(operations.glob("*.mp4"))
    span = next(s for s in read_labels(video.with_suffix(".csv")).spans if s.task == PUSH)
    return video, span.start_s, span.end_s


def get_true_task(directory, match):
    middle_s = (match.start_s + match.end_s) / 2
    spans = read_labels(directory / f"{match.recording}.csv").spans
    return next((span.task for span in spans if span.start_s <= middle_s < span.end_s), None)


@pytest.mark.parametrize(("inputs", "count"), [("kinematics", 5), ("video", 3)])
def test_nearest_matches_have_the_task_of_the_query(operations, query, inputs, count):
    matches = api.search(operations, *query, top=count, inputs=inputs, jobs=1)
    assert [get_true_task(operations, match) for match in matches] == [PUSH] * count


def test_model_finds_every_other_span_of_the_task(operations, query, get_model):
    model = get_model("learned", "kinematics")
    matches = api.search(operations, *query, top=7, model=model, jobs=1)
    assert [get_true_task(operations, match) for match in matches] == [PUSH] * 7
    assert matches != api.search(operations, *query, top=7, jobs=1)


def test_backbone_finds_the_same_interval_in_a_copy(held_out_video, tmp_path):
    shutil.copy(held_out_video, copy := tmp_path / "copy.mp4")
    backbone = str(STORED / "backbone" / "backbone")
    (match,) = api.search(copy, held_out_video, 4, 12, top=1, inputs="video", backbone=backbone)
    assert (match.start_s, match.end_s, match.distance) == pytest.approx((4, 12, 0), abs=0.1)


def test_matches_overlap_neither_each_other_nor_the_query(operations, query):
    video, start_s, end_s = query
    matches = api.search(operations, *query, top=1000, jobs=1)
    intervals = [
        (video.stem, start_s, end_s),
        *((m.recording, m.start_s, m.end_s) for m in matches),
    ]
    assert len(intervals) > 20
    for first, second in combinations(intervals, 2):
        assert first[0] != second[0] or min(first[2], second[2]) <= max(first[1], second[1])


def test_long_query_finds_a_copy_of_its_recording(video_copy, operations):
    shutil.copy(video_copy.with_suffix(".kinematics.csv"), video_copy.with_name("b.kinematics.csv"))
    data = [operations, video_copy.parent]
    (match,) = api.search(data, video_copy, 2, 18, top=1, inputs="kinematics", jobs=1)
    assert (match.recording, match.start_s, match.end_s) == ("b", 2, 18)


def test_query_by_name_prints_the_same_json_as_by_path(operations, query, run_cli):
    video, start_s, end_s = query
    arguments = ("search", operations, "--start", start_s, "--end", end_s, "--top", 3, "--json")
    by_name, by_path = (run_cli(*arguments, "--query", name)[1] for name in (video.stem, video))
    matches = json.loads(by_name)["matches"]
    assert by_name == by_path
    assert [list(match) for match in matches] == [["recording", "start_s", "end_s", "distance"]] * 3
    assert matches == sorted(matches, key=lambda match: match["distance"])


def test_only_new_and_changed_recordings_are_indexed(operations, query, video_copy, monkeypatch):
    api.search(operations, *query, jobs=1)
    names, extract_table = [], index.extract_table

    def record_name(recording, features):
        names.append(recording.name)
        return extract_table(recording, features)

    monkeypatch.setattr(index, "extract_table", record_name)
    for _ in range(2):
        api.search([operations, video_copy], *query, jobs=1)
    assert names == [video_copy.stem]
    path = video_copy.with_suffix(".kinematics.csv")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-30]))
    api.search([operations, video_copy], *query, jobs=1)
    assert names == [video_copy.stem] * 2


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        (500, 505, "is outside the recording"),
        (10, 500, "is outside the recording"),
        (5, 5.1, "is shorter than two ticks"),
        (5, 4, "start < end"),
        ("nan", 4, "start"),
    ],
)
def test_invalid_interval_gives_one_line(
    operations, query, run_invalid_command, start, end, message
):
    arguments = ("--query", query[0], "--start", start, "--end", end)
    assert message in run_invalid_command("search", operations, *arguments)


def test_unknown_query_or_one_with_other_inputs_gives_one_line(
    video_copy, tmp_path, run_invalid_command
):
    kinematics = shutil.move(video_copy.with_suffix(".kinematics.csv"), tmp_path)
    arguments = ("search", kinematics, "--start", 1, "--end", 5, "--query")
    assert "has video, but the recordings have PSM1" in run_invalid_command(*arguments, video_copy)
    assert "neither a path nor the name" in run_invalid_command(*arguments, "missing")
