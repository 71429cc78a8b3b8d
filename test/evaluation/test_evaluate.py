import json
import shutil
from dataclasses import replace
from statistics import fmean

import pytest
from support.helpers import open_recording

from surgical_task_ros import api
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.io.annotations.table import read_labels, write_labels
from surgical_task_ros.io.kinematics.table import write_kinematics


def test_label_files_are_scored_on_labeled_time_only(video_copy, tmp_path, run_cli):
    write_labels(
        video_copy.with_suffix(".csv"),
        Labels((Span(0, 4, "a"), Span(4, 8, "b"), Span(10, 99, "?"))),
    )
    write_labels(
        tmp_path / f"{video_copy.stem}.csv",
        Labels((Span(0, 5, "a"), Span(5, 8, "b"), Span(9, 12, "a"))),
    )
    scores = json.loads(run_cli("evaluate", video_copy, "--predicted", tmp_path, "--json")[1])
    assert scores["accuracy"] == pytest.approx(80)
    assert scores["tasks"]["a"] | {"roc": 0, "az": 0} == {
        "az": 0,
        "roc": 0,
        "clips": 1,
        "f1": pytest.approx(0.8),
        "precision": pytest.approx(100 * 4 / 6),
        "recall": pytest.approx(100),
        "jaccard": pytest.approx(100 * 4 / 6),
        "false_s_per_min": pytest.approx(12),
        "false_starts_per_min": pytest.approx(6),
    }
    assert scores["start_delay_median_s"] == pytest.approx(0.5)


def test_precision_recall_and_jaccard_are_averaged_by_recording(video_copy, tmp_path):
    cases = {  # True and predicted spans.
        "long": ([(0, 12, "a"), (12, 16, "b")], [(0, 8, "a"), (8, 16, "b")]),
        "short": ([(0, 1, "a"), (1, 2, "b")], [(0, 2, "a")]),
        "without_b": ([(0, 4, "a")], [(0, 3, "a"), (3, 4, "b")]),
    }
    data, predicted = tmp_path / "data", tmp_path / "predicted"
    for directory in (data, predicted):
        directory.mkdir()
    for name, (true_rows, predicted_rows) in cases.items():
        shutil.copy(video_copy.with_suffix(".kinematics.csv"), data / f"{name}.kinematics.csv")
        true_rows = [*true_rows, (true_rows[-1][1], 99, "?")]
        for directory, rows in ((data, true_rows), (predicted, predicted_rows)):
            write_labels(directory / f"{name}.csv", Labels(tuple(Span(*row) for row in rows)))
    scores = api.evaluate(data, predicted=predicted)
    expected = {
        "precision": ((100 + 50 + 100) / 3, 50),
        "recall": ((200 / 3 + 100 + 75) / 3, (100 + 0) / 2),
        "jaccard": ((200 / 3 + 50 + 75) / 3, (50 + 0) / 2),
    }
    for key, (a, b) in expected.items():
        actual = scores["tasks"]["a"][key], scores["tasks"]["b"][key], scores[key]
        assert actual == pytest.approx((a, b, (a + b) / 2))


def test_malformed_prediction_file_aborts_the_evaluation(operations, tmp_path, run_invalid_command):
    for path in operations.glob("*_?.csv"):
        shutil.copy(path, tmp_path)
    (tmp_path / "synthetic_2.csv").write_text("start,end,label\n5,1,a\n")
    assert "synthetic_2.csv" in run_invalid_command("evaluate", operations, "--predicted", tmp_path)


def test_split_defaults_to_surgeon_if_surgeons_are_known(get_trial_path):
    paths = [get_trial_path(name) for name in ("D003", "D004", "E003", "E004")]
    runs = [api.evaluate(paths, inputs="kinematics", jobs=1, seed=seed) for seed in range(3)]
    assert (runs[0]["split"], list(runs[0]["groups"])) == ("surgeon", ["D", "E"])
    # Each fold trains one network on two trials, so a seed moves its edit score by about 5. The
    # mean accuracies are 65.9 (D) and 59.5 (E). The README's 84 % needs the ensemble and seven
    # surgeons' trials: see benchmarks/learned_accuracy.py.
    assert fmean(run["accuracy"] for run in runs) > 60
    for surgeon, min_accuracy in {"D": 64, "E": 55}.items():
        assert fmean(run["groups"][surgeon]["accuracy"] for run in runs) > min_accuracy
        assert fmean(run["groups"][surgeon]["edit"] for run in runs) > 50


def test_suturing_fold_reaches_its_documented_accuracy(data_root):
    """One fold of the README's protocol, on kinematics and with one network instead of three."""
    scores = api.evaluate(
        data_root / "jigsaws" / "Suturing", inputs="kinematics", folds=["B"], jobs=1
    )
    # This fold scores 79.2. The mean of all eight folds is 84.7.
    assert scores["accuracy"] > 76.2


def test_repeated_evaluation_reuses_cached_folds(operations, short_search):
    stages = []
    options = {"method": "quellec", "inputs": "kinematics", "folds": ["synthetic_1"]}
    expected = api.evaluate(operations, **options)
    assert (
        api.evaluate(operations, **options, progress=lambda stage, _: stages.append(stage))
        == expected
    )
    assert (expected["split"], stages) == ("recording", [])


def test_missing_prediction_is_an_error_but_does_not_split_a_span(video_copy, tmp_path, run_cli):
    write_labels(video_copy.with_suffix(".csv"), Labels((Span(0, 8, "a"), Span(10, 99, "?"))))
    predicted = (Span(0, 3, "a"), Span(3, 4, "?"), Span(4, 8, "a"), Span(9, 10, "?"))
    write_labels(tmp_path / f"{video_copy.stem}.csv", Labels(predicted))
    scores = api.evaluate(video_copy, predicted=tmp_path)
    keys = ("accuracy", "no_answer", "edit", "f1_50", "seg_acc")
    assert [scores[key] for key in keys] == pytest.approx([80, 20, 100, 100, 0.8])
    assert "no prediction" in run_cli("evaluate", video_copy, "--predicted", tmp_path)[1]


@pytest.fixture
def data_with_gaps(operations, tmp_path):
    """A directory of kinematics with a gap of 1 s every 5 s."""
    (directory := tmp_path / "data_with_gaps").mkdir()
    for video in operations.glob("*.mp4"):
        recording = open_recording(video, inputs="kinematics")
        samples = (
            sample for sample in recording.iter_samples() if sample.stamp_ns // 10**9 % 5 != 2
        )
        write_kinematics(directory / f"{video.stem}.kinematics.csv", recording.inputs, samples)
        shutil.copy(video.with_suffix(".csv"), directory)
    return directory


def test_cross_validation_matches_the_scores_of_recognize_output(
    data_with_gaps, tmp_path, short_search
):
    *training_paths, test_path = sorted(data_with_gaps.glob("*.kinematics.csv"))
    fold_scores = api.evaluate(data_with_gaps, method="quellec", folds=["synthetic_4"])
    api.recognize(
        api.train(training_paths, method="quellec"), test_path, tmp_path / "synthetic_4.csv"
    )
    file_scores = api.evaluate(test_path, predicted=tmp_path)
    assert fold_scores["no_answer"] == pytest.approx(20, abs=2)
    for name in ("accuracy", "no_answer", "edit"):
        assert fold_scores[name] == pytest.approx(file_scores[name], abs=0.3)


def mark_as_predicted(path):
    write_labels(path, replace(read_labels(path), is_predicted=True))


def test_predicted_labels_are_never_ground_truth(
    data_with_gaps, tmp_path, run_invalid_command, run_cli, short_search
):
    predicted_directory = shutil.copytree(data_with_gaps, tmp_path / "predicted_directory")
    for index in (1, 2):
        mark_as_predicted(data_with_gaps / f"synthetic_{index}.csv")
    modes = (
        ("--method", "quellec", "--jobs", 1),
        ("--method", "auto"),
        ("--predicted", predicted_directory),
    )
    for mode in modes:
        _, stdout, stderr = run_cli("evaluate", data_with_gaps, *mode, "--json")
        assert list(json.loads(stdout)["recordings"]) == ["synthetic_3", "synthetic_4"]
        assert "synthetic_1.kinematics.csv: not scored" in stderr
    run_cli("report", data_with_gaps, "--labels", predicted_directory, "--out", tmp_path / "page")
    page = json.loads((tmp_path / "page" / "review" / "data.js").read_text()[13:-2])
    assert [bool(item["truth"]) for item in page["recordings"]] == [False, False, True, True]
    assert "both the ground truth and" in run_invalid_command(
        "evaluate", predicted_directory, "--predicted", predicted_directory
    )
    for index in (3, 4):
        mark_as_predicted(data_with_gaps / f"synthetic_{index}.csv")
    for mode in modes:
        assert "labelled_by model" in run_invalid_command("evaluate", data_with_gaps, *mode)


def test_predicted_rows_of_a_ground_truth_file_are_not_scored(video_copy, tmp_path):
    header = "start,end,label,labelled_by\n"
    video_copy.with_suffix(".csv").write_text(f"{header}0,4,a,\n4,8,b,model\n8,99,?,\n")
    (tmp_path / f"{video_copy.stem}.csv").write_text(f"{header}0,2,a,model\n2,8,b,model\n")
    assert api.evaluate(video_copy, predicted=tmp_path)["accuracy"] == pytest.approx(50)


@pytest.mark.parametrize("is_labeled", [False, True])
def test_split_by_surgeon_skips_a_recording_with_no_surgeon(
    data_with_gaps, run_cli, is_labeled, short_search
):
    rows = [f"synthetic_{index},{name}" for index, name in ((1, "A"), (2, "A"), (3, "B"))]
    (data_with_gaps / "recordings.csv").write_text("\n".join(["recording,surgeon", *rows]))
    if not is_labeled:
        (data_with_gaps / "synthetic_4.csv").unlink()
    method = "quellec" if is_labeled else "learned"
    _, stdout, stderr = run_cli(
        "evaluate", data_with_gaps, "--method", method, "--folds", "B", "--json"
    )
    assert (json.loads(stdout)["split"], list(json.loads(stdout)["groups"])) == ("surgeon", ["B"])
    assert "skipped synthetic_4" in stderr
