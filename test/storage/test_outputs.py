"""Commands never replace user files, and they mark their predicted labels."""

import shutil

import pytest
from support.helpers import STORED, open_recording, read_files

from surgical_task_ros.core.spans import Labels
from surgical_task_ros.io.annotations.table import read_labels, write_labels
from surgical_task_ros.storage.manifest import MANIFEST_FILE
from surgical_task_ros.storage.outputs import PREDICTED_LABELS, OutputTransaction

MODEL = STORED / "quellec"
KINEMATICS_ONLY = ("--inputs", "kinematics")


@pytest.mark.parametrize("force", [(), ("--force",)])
def test_user_files_are_never_replaced_and_force_is_not_suggested(
    video_copy, tmp_path, run_invalid_command, force
):
    (data := tmp_path / "data").mkdir()
    (data / "metadata.yaml").write_text("study: knots\n")
    shutil.copy(video_copy, data)
    original_files, labels = read_files(tmp_path), video_copy.with_suffix(".csv")
    for command in (
        ("convert", video_copy, "--out", data),
        ("recognize", MODEL, video_copy, "--bag", data),
        ("segment", video_copy, "--out", tmp_path / "new", "--bag", data),
        ("train", video_copy, "--out", data),
        ("segment", video_copy.parent, "--out", video_copy.parent),
        ("recognize", MODEL, video_copy, "--out", labels),
        ("recognize", MODEL, video_copy, "--out", video_copy.with_suffix(".kinematics.csv")),
        ("recognize", MODEL, video_copy, "--video", data / video_copy.name),
        ("recognize", MODEL, video_copy, "--out", video_copy),
    ):
        assert "--force" not in run_invalid_command(*command, *force), command
    assert read_files(tmp_path) == original_files


def test_force_replaces_only_an_unmodified_output(
    video_copy, tmp_path, run_invalid_command, run_cli
):
    command = ("recognize", MODEL, video_copy, "--out", out := tmp_path / "predicted.csv")
    assert run_cli(*command)[0] == 0
    assert "use --force" in run_invalid_command(*command)
    assert run_cli(*command, "--force", "--hindsight")[0] == 0
    out.write_text(corrected := out.read_text().replace("Pull thread", "Pull needle"))
    assert "was changed" in run_invalid_command(*command, "--force")
    assert out.read_text() == corrected


@pytest.mark.parametrize("user_file", ["notes.txt", "archives/trial.mp4", "params.yaml"])
def test_model_directory_with_user_changes_is_not_replaced(
    get_model, video_copy, tmp_path, run_invalid_command, user_file
):
    model = shutil.copytree(get_model("quellec", "kinematics"), tmp_path / "model")
    command = ("train", video_copy, "--out", model, "--method", "quellec", *KINEMATICS_ONLY)
    assert "use --force" in run_invalid_command(*command)
    with (model / user_file).open("a") as file:
        file.write("# manual edit\n")
    assert user_file in run_invalid_command(*command, "--force")


def test_output_of_another_kind_is_not_replaced(video_copy, tmp_path, run_invalid_command, run_cli):
    convert = ("convert", video_copy, "--out", bag := tmp_path / "bag", *KINEMATICS_ONLY, "--force")
    assert run_cli(*convert)[0] == 0
    for output in (("--bag", bag), ("--out", tmp_path / "bag.csv")):
        assert "not an earlier result" in run_invalid_command(
            "recognize", MODEL, video_copy, *output, "--force"
        )
    video_copy.with_suffix(".csv").unlink()
    assert run_cli(*convert)[0] == 0
    assert not (tmp_path / "bag.csv").exists()


def test_refitted_segmenter_removes_outdated_labels_but_keeps_corrected_ones(
    operations, tmp_path, run_cli
):
    options = ("--out", tmp_path, "--no-page", "--force", *KINEMATICS_ONLY)
    run_cli("segment", operations, *options)
    (corrected := tmp_path / "synthetic_2.csv").write_text("start,end,label\n0,1,cluster_1\n")
    assert "removed" in run_cli("segment", operations / "synthetic_1.mp4", *options)[2]
    assert sorted(tmp_path.glob("*.csv")) == [tmp_path / "synthetic_1.csv", corrected]


def test_predicted_label_files_are_marked_and_convert_preserves_the_mark(
    video_copy, tmp_path, run_cli
):
    run_cli("recognize", MODEL, video_copy, "--out", predicted := tmp_path / "predicted.csv")
    run_cli(
        "segment", video_copy, "--out", clusters := tmp_path / "clusters", "--export", "--no-page"
    )
    run_cli(
        "convert", video_copy, "--labels", predicted, "--out", tmp_path / "bag", *KINEMATICS_ONLY
    )
    files = (predicted, clusters / f"{video_copy.stem}.csv", clusters / "segments" / "segments.csv")
    for file in (*files, tmp_path / "bag.csv"):
        assert read_labels(file, video_copy.stem).is_predicted, file
    assert "predicted labels" in run_cli("inspect", tmp_path / "bag")[1]


def test_predicted_labels_do_not_shadow_data_set_annotations(video_copy, run_cli):
    video_copy.with_suffix(".csv").unlink()
    assert run_cli("recognize", MODEL, video_copy, "--out", video_copy.with_suffix(".csv"))[0] == 0
    assert open_recording(video_copy).read_labels(20).is_predicted
    video_copy.with_name(f"{video_copy.stem}-phase.txt").write_text(
        "Frame\tPhase\n0\tCut\n200\tCut\n"
    )
    assert open_recording(video_copy).read_labels(20).tasks == {"Cut"}


def test_empty_predicted_label_file_is_marked(tmp_path):
    write_labels(path := tmp_path / "a.csv", Labels(is_predicted=True))
    assert read_labels(path).is_predicted


def test_manifest_inherits_the_write_permissions_of_its_directory(tmp_path):
    tmp_path.chmod(0o775)
    with OutputTransaction({tmp_path / "a": PREDICTED_LABELS}, force=True).begin() as stage:
        stage(tmp_path / "a").write_text("labels")
    assert (tmp_path / MANIFEST_FILE).stat().st_mode & 0o777 == 0o664
