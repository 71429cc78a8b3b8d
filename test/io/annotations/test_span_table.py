import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.spans import Labels, Point, Span
from surgical_task_ros.io.annotations.table import read_labels, write_labels

EXPECTED_LABELS = Labels((Span(1.5, 62.25, "Knot"), Span(62.25, 70, "Cut")))


@pytest.mark.parametrize(
    "text",
    [
        "start,end,label\n1.5,62.25,Knot\n62.25,70,Cut\n",
        "\ufeffStart;End;Label\r\n1,5;62,25;Knot\r\n;;\r\n62,25;70;Cut\r\n",
        "Trial 3, second try\n\nLABEL\tSTART (s)\tEND (s)\tnote\nKnot\t1.5\t62.25\tslow\nCut\t62.25\t70\n",
        'start, end, label,\n"1,5", "62,25", Knot ,\n1:02.25,00:01:10,Cut,\n',
    ],
)
def test_csv_dialects_parse_to_the_same_labels(tmp_path, text):
    (path := tmp_path / "a.csv").write_text(text, "utf-8", newline="")
    assert read_labels(path) == EXPECTED_LABELS


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("5,2,Knot", "before its start"),
        ("5,3000,Knot", "the recording lasts"),
        (",5,Knot", "an end but no start"),
        ("5,,?", "needs an end"),
        ("5,six,Knot", "not a number"),
        ("5,nan,Knot", "not a time"),
        ('"1,250",2,Knot', "thousands or decimals"),
        ("1,5,2,5,Knot", "more cells"),
        ("1,2,", "no label"),
    ],
)
def test_invalid_row_is_rejected_with_file_and_line(tmp_path, row, cause):
    (path := tmp_path / "a.csv").write_text(f"start,end,label\n0,1,Cut\n{row}\n")
    with pytest.raises(InputError, match=rf"a\.csv, line 3: .*{cause}"):
        read_labels(path, duration_s=100)


def test_thousands_separator_is_parsed_next_to_a_decimal_separator(tmp_path):
    (path := tmp_path / "a.csv").write_text("start;end;label\n1.250,5;1\xa0300,25;Cut\n", "utf-8")
    assert read_labels(path).spans == (Span(1250.5, 1300.25, "Cut"),)


def test_task_count_above_the_limit_is_rejected(tmp_path):
    write_labels(
        path := tmp_path / "a.csv",
        Labels(tuple(Span(index, index + 1, f"t{index}") for index in range(300))),
    )
    with pytest.raises(InputError, match="limit of 256"):
        read_labels(path)


task_names = (
    st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1)
    .map(str.strip)
    .filter(lambda name: name not in ("", "?"))
)
valid_spans = st.builds(
    lambda start_ms, duration_ms, task: Span(
        start_ms / 1000, (start_ms + duration_ms) / 1000, task
    ),
    st.integers(0, 10**7),
    st.integers(1, 10**6),
    task_names,
)


@given(
    st.sets(valid_spans, max_size=8),
    st.sets(task_names | st.sampled_from(["=1+1", "'=x", "-a", "@b"]), max_size=3),
)
def test_labels_round_trip_and_no_cell_is_a_formula(tmp_path_factory, spans, clip_tasks):
    labels = Labels(tuple(sorted(spans)), tuple(sorted(clip_tasks)))
    write_labels(path := tmp_path_factory.getbasetemp() / "round.csv", labels)
    assert read_labels(path) == labels
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert not any(row[2].startswith(tuple("=+-@")) for row in csv.reader(file))


@given(st.text('0123456789,;.:-"\n\t ?ae', max_size=60))
def test_arbitrary_text_parses_or_raises_input_error(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_text("start,end,label\n" + text)
    try:
        assert all(0 <= span.start_s < span.end_s for span in read_labels(path).spans)
    except InputError as error:
        assert "any.csv" in str(error)


@pytest.mark.parametrize("variant", ["cut it", "Cut\u00a0it", "Cut it."])
def test_task_names_that_differ_only_in_case_or_punctuation_are_rejected(
    video_copy, tmp_path, run_invalid_command, variant
):
    video_copy.with_suffix(".csv").write_text(
        f"start,end,label\n0,1,Cut it\n2,3,{variant}\n", "utf-8"
    )
    assert "differ only in case" in run_invalid_command(
        "train", video_copy, "--out", tmp_path / "m", "--inputs", "kinematics"
    )


@pytest.mark.parametrize(
    "text", ["start,end,label\n1.5,,Knot\n", "Start;End;Label\r\n0:01,5; ;Knot\r\n"]
)
def test_row_with_only_a_start_round_trips_as_a_point(tmp_path, text):
    (path := tmp_path / "a.csv").write_text(text, newline="")
    labels = read_labels(path)
    assert labels == Labels(points=(Point(1.5, "Knot"),))
    assert not labels.get_labeled_mask(np.arange(5)).any()
    write_labels(path, labels)
    assert read_labels(path) == labels
    with pytest.raises(InputError, match="outside the recording"):
        read_labels(path, duration_s=-1)


def test_span_authors_round_trip(tmp_path):
    text = "start,end,label,labelled_by\n0.0,1.0,a,\n1.0,2.0,b,accepted\n2.0,3.0,a,model\n"
    (file := tmp_path / "labels.csv").write_text(text + "0,1,a,model\n")
    labels = read_labels(file).shift(0)
    assert [span.author for span in labels.spans] == ["manual", "accepted", "model"]
    assert [span.task for span in labels.ground_truth.spans] == ["a", "b", "?"]
    write_labels(file, labels)
    assert file.read_text() == text
