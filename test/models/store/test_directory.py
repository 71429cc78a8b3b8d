import json
import resource
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import yaml
from support.helpers import STORED, compute_accuracy, read_files

from surgical_task_ros import api
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.io.annotations.table import write_labels
from surgical_task_ros.models.model import make_task_keys
from surgical_task_ros.storage.serialization import load_state_dict, save_state_dict


@pytest.fixture
def directory(get_model, tmp_path):
    return shutil.copytree(get_model("quellec", "kinematics"), tmp_path / "model")


def test_params_file_lists_each_task_with_its_archive(directory, held_out_video):
    parameters = yaml.safe_load((directory / "params.yaml").read_text())["/**"]["ros__parameters"]
    assert parameters["tasks"]["pull_thread"] == {
        "name": "Pull thread",
        "archive": "archives/pull_thread.npz",
        "k": 5,
        "start_threshold": 0.5,
        "end_threshold": 0.5,
    }
    assert compute_accuracy(api.recognize(directory, held_out_video), held_out_video) > 0.7


def test_model_uses_its_stored_config_and_stores_no_search_graph(
    get_model, held_out_video, tmp_path
):
    directory = shutil.copytree(get_model(inputs="kinematics"), tmp_path / "model")
    before = api.recognize(directory, held_out_video).probabilities
    state = load_state_dict(directory / "model.npz")
    state["encoder"]["settings"]["stride_s"] = 0.1
    save_state_dict(directory / "model.npz", state)
    assert not np.array_equal(api.recognize(directory, held_out_video).probabilities, before)
    for archive in (directory / "archives").iterdir():
        assert "graphs" not in load_state_dict(archive)


def test_task_keys_are_unique_ascii_identifiers():
    keys = make_task_keys(["a/b", "A B", "a_b", "缝合", "结", "1", "../x", "a_b_2"])
    assert len(set(keys)) == 8
    assert all(key.isascii() and key.isidentifier() for key in keys)


@pytest.mark.parametrize("file", ["params.yaml", "model.npz", "archives/pull_thread.npz"])
@pytest.mark.parametrize("damage", ["missing", "empty", "truncated"])
def test_damaged_file_gives_a_one_line_error_with_its_name(
    directory, held_out_video, run_invalid_command, file, damage
):
    path = directory / file
    if damage == "missing":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[: 70 * (damage == "truncated")])
    assert path.name in run_invalid_command("recognize", directory, held_out_video)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format_version: ", "format_version: 1", "upgrade"),
        ("k: 5", "k: 0", "k must be from 1 to 1000"),
        ("Pull thread", "Pull", "must list"),
    ],
)
def test_invalid_parameter_error_states_the_cause(
    directory, held_out_video, run_invalid_command, old, new, cause
):
    (directory / "params.yaml").write_text(
        (directory / "params.yaml").read_text().replace(old, new)
    )
    assert cause in run_invalid_command("recognize", directory, held_out_video)


def test_pickled_array_is_rejected(directory, held_out_video, run_invalid_command):
    np.savez(directory / "model.npz", state=np.array([{}], object))
    assert "damaged" in run_invalid_command("recognize", directory, held_out_video)


def test_inference_imports_no_training_code(model, held_out_video):
    code = "import sys; from surgical_task_ros import api; api.recognize(*sys.argv[1:]); print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", code, model, held_out_video], text=True
    ).split()
    assert not {"torch", "sklearn", "rclpy"} & set(modules)
    training_modules = {
        "learned": "augmentation lstm_torch lstm_trainer optimizers trainer windows",
        "quellec": "evolution fitness trainer weights",
    }
    for method, names in training_modules.items():
        for name in names.split():
            assert find_spec(module := f"surgical_task_ros.models.{method}.{name}")
            assert module not in modules
    assert not [module for module in modules if module.startswith("surgical_task_ros.training")]


@pytest.mark.parametrize("path_kind", ["absolute", "parent", "link"])
def test_archive_outside_the_model_directory_is_rejected(
    directory, held_out_video, tmp_path, run_invalid_command, path_kind
):
    archive_path = directory / "archives" / "pull_thread.npz"
    external_path = archive_path.rename(tmp_path / "outside.npz")
    archive_path.symlink_to(external_path)
    path = {
        "absolute": str(external_path),
        "parent": "../outside.npz",
        "link": "archives/pull_thread.npz",
    }
    params = directory / "params.yaml"
    params.write_text(params.read_text().replace("archives/pull_thread.npz", path[path_kind]))
    assert "outside the model directory" in run_invalid_command(
        "recognize", directory, held_out_video
    )


@pytest.mark.parametrize("file", ["learned/model.npz", "quellec/model.npz", "auto/segmenter.npz"])
def test_nan_in_a_stored_array_is_rejected(file, held_out_video, tmp_path, run_invalid_command):
    path = shutil.copytree((STORED / file).parent, tmp_path / "copy") / file.partition("/")[2]
    arrays = dict(np.load(path))
    max((array for array in arrays.values() if array.dtype.kind == "f"), key=np.size).flat[0] = (
        np.nan
    )
    np.savez(path, **arrays)
    recognize = ("recognize", path.parent, held_out_video)
    segment = ("segment", held_out_video, "--model", path.parent, "--out", tmp_path / "out")
    assert "NaN" in run_invalid_command(*(segment if "segmenter" in file else recognize))


def test_nan_in_backbone_weights_is_rejected(held_out_video, tmp_path, run_invalid_command):
    model = shutil.copytree(STORED / "backbone", tmp_path / "model")
    weights = model / "backbone" / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + np.float32(np.nan).tobytes())
    assert "NaN" in run_invalid_command("recognize", model, held_out_video)


@pytest.mark.parametrize("failure", ["killed", "disk full"])
@pytest.mark.parametrize("command", ["train", "segment"])
def test_failure_during_a_write_leaves_the_previous_output_intact(
    operations, tmp_path, run_cli, command, failure, short_search
):
    """Exceeding `RLIMIT_FSIZE` kills the process or, with SIGXFSZ ignored, fails the write."""
    arguments = [
        command,
        operations / "synthetic_1.mp4",
        "--out",
        tmp_path / "out",
        "--inputs",
        "kinematics",
        "--force",
    ]
    arguments += ["--method", "quellec"] * (command == "train")
    assert run_cli(*arguments)[0] == 0
    before = read_files(tmp_path)
    code = (
        "import signal, sys; from surgical_task_ros.cli.main import main\n"
        f"signal.signal(signal.SIGXFSZ, signal.{'SIG_DFL' if failure == 'killed' else 'SIG_IGN'})\n"
        "sys.exit(main())"
    )

    def set_resource_limits():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    process = subprocess.run(
        [sys.executable, "-Bc", code, *arguments, "--seed", "1"],
        preexec_fn=set_resource_limits,
        capture_output=True,
        text=True,
    )
    assert process.returncode == (-signal.SIGXFSZ if failure == "killed" else 2), process.stderr
    assert read_files(tmp_path) == before


def test_missing_input_gives_a_one_line_error_or_warning(
    get_model, video_copy, run_invalid_command, run_cli
):
    video_copy.with_suffix(".kinematics.csv").unlink()
    assert "has no PSM1" in run_invalid_command("recognize", get_model("quellec"), video_copy)
    status, _, stderr = run_cli("recognize", get_model(), video_copy)
    assert (status, len(stderr.splitlines())) == (0, 1)


def test_task_without_negative_examples_gives_a_one_line_error(
    video_copy, tmp_path, run_invalid_command
):
    write_labels(video_copy.with_suffix(".csv"), Labels((Span(0, 10, "Knot"), Span(10, 99, "?"))))
    assert "'Knot' has no counter-examples" in run_invalid_command(
        "train", video_copy, "--out", tmp_path / "m", "--inputs", "kinematics"
    )


def test_training_skips_and_reports_incomplete_and_corrupt_recordings(
    operations, video_copy, tmp_path, run_cli, short_search
):
    video_copy.with_suffix(".kinematics.csv").unlink()
    (corrupt_video := tmp_path / "bad.mp4").write_bytes(b"not a video")
    for suffix in (".csv", ".kinematics.csv"):
        shutil.copy(operations / f"synthetic_1{suffix}", corrupt_video.with_suffix(suffix))
    status, out, stderr = run_cli(
        "train",
        operations,
        video_copy,
        corrupt_video,
        "--out",
        tmp_path / "m",
        "--method",
        "quellec",
        "--json",
    )
    assert (status, len(json.loads(out)["recordings"])) == (0, 4)
    assert [line.split(":")[0] for line in stderr.splitlines()] == [
        f"skipped {corrupt_video}",
        f"skipped {video_copy}",
    ]
