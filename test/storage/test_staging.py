"""An interrupted commit loses no output, and never shows old and new outputs together."""

import os
import signal
import subprocess
import sys
from functools import partial

import pytest

from surgical_task_ros.compute.workers import run_in_background
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.storage.outputs import MODEL_DIRECTORY, PREDICTED_LABELS, OutputTransaction
from surgical_task_ros.storage.staging import StagingDirectory

# Sends itself a signal before the file system operation with the given index, counted in the commit.
WRITER_SCRIPT = """
import itertools, os, pathlib, signal, sys
from surgical_task_ros.storage.outputs import MODEL_DIRECTORY, PREDICTED_LABELS, OutputTransaction

directory, names, event_prefix = pathlib.Path(sys.argv[1]), sys.argv[2].split(), sys.argv[3]
signal_index, signal_number = map(int, sys.argv[4:])
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job would ignore it.
indices = itertools.count()

def send_signal(event, _arguments):
    if event.startswith(event_prefix) and next(indices) == signal_index:
        os.kill(os.getpid(), signal_number)

kinds = {directory / n: MODEL_DIRECTORY if n == "model" else PREDICTED_LABELS for n in names}
with OutputTransaction(kinds, force=True).begin() as stage:
    for path, kind in kinds.items():
        staged = stage(path) / "file" if kind.is_directory else stage(path)
        staged.parent.mkdir(exist_ok=True)
        staged.write_text("new")
    sys.addaudithook(send_signal)
"""


def start_writer(directory, names, signal_index, signal_number, event_prefix="os.rename"):
    arguments = [
        directory,
        " ".join(names),
        event_prefix,
        str(signal_index),
        str(int(signal_number)),
    ]
    command = [sys.executable, "-c", WRITER_SCRIPT, *arguments]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL)


def write_files(directory, names):
    kinds = {directory / name: PREDICTED_LABELS for name in names}
    with OutputTransaction(kinds, force=True).begin() as stage:
        for path in kinds:
            stage(path).write_text("old")


def read_outputs(directory):
    return [path.read_text() for path in directory.glob("[abc]")]


def list_staging_directories(directory):
    return [path for path in directory.glob(".*") if path.is_dir()]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("rename_count", range(6))
def test_signal_between_renames_gives_all_old_or_all_new(tmp_path, rename_count, signal_number):
    write_files(tmp_path, "abc")
    assert start_writer(tmp_path, "abc", rename_count, signal_number).wait() == -signal_number
    expected = "old" if rename_count < 3 else "new"
    if signal_number == signal.SIGKILL:
        assert set(read_outputs(tmp_path)) <= {expected}
        write_files(tmp_path, "d")
    assert not list_staging_directories(tmp_path)
    assert read_outputs(tmp_path) == [expected] * 3
    write_files(tmp_path, "abc")


@pytest.mark.parametrize("name", ["a", "model"])
def test_single_output_exists_at_every_step_of_its_replacement(tmp_path, name):
    kind = MODEL_DIRECTORY if name == "model" else PREDICTED_LABELS
    suffix = "file" if kind.is_directory else ""
    contents = set()
    for operation_index in range(100):
        with OutputTransaction({tmp_path / name: kind}, force=True).begin() as stage:
            (staged := stage(tmp_path / name) / suffix).parent.mkdir(exist_ok=True)
            staged.write_text("old")
        status = start_writer(tmp_path, [name], operation_index, signal.SIGKILL, "os.r").wait()
        contents.add((tmp_path / name / suffix).read_text())
        if status == 0:
            break
        assert status == -signal.SIGKILL
    assert "new" in contents
    assert contents <= {"old", "new"}
    # A kill after the lock file is removed can leave the directory, but no data in it.
    assert not any(path.read_bytes() for path in tmp_path.glob(".*/**/*") if path.is_file())


def test_recovery_skips_a_live_process_and_precedes_the_conflict_check(tmp_path):
    write_files(tmp_path, "abc")
    with start_writer(tmp_path, "abc", 2, signal.SIGSTOP) as writer:
        try:
            os.waitpid(writer.pid, os.WUNTRACED)
            write_files(tmp_path, "d")
            assert list_staging_directories(tmp_path)
        finally:
            writer.kill()
    with pytest.raises(InputError, match="use --force"):
        OutputTransaction(
            dict.fromkeys([tmp_path / "a", tmp_path / "b"], PREDICTED_LABELS), force=False
        )
    assert not list_staging_directories(tmp_path)
    assert read_outputs(tmp_path) == ["old"] * 3


def test_recovery_does_not_overwrite_a_file_created_after_the_kill(tmp_path):
    write_files(tmp_path, "abc")
    start_writer(tmp_path, "abc", 3, signal.SIGKILL).wait()
    (tmp_path / "a").write_text("manual")
    write_files(tmp_path, "d")
    assert [(tmp_path / name).read_text() for name in "abc"] == ["manual", "new", "new"]


def test_finished_background_worker_removes_its_staging_directory(tmp_path):
    def create_long_lived_directory(parent):
        os.staging_directory = StagingDirectory(parent)

    with run_in_background([partial(create_long_lived_directory, tmp_path)], 1) as results:
        list(results)
        assert list_staging_directories(tmp_path)
    assert not list_staging_directories(tmp_path)
