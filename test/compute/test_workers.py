import os
import sys
import time

import psutil
import pytest

from surgical_task_ros.compute.workers import run_in_background, run_in_processes
from surgical_task_ros.core.errors import InputError


def test_worker_memory_growth_loses_no_job_and_prints_no_warning(recwarn):
    def allocate_memory():
        os.allocation = b"x" * 400_000_000
        time.sleep(1.1)  # joblib checks memory use once per second.
        return os.getpid()

    def release_memory():
        os.allocation = None
        time.sleep(0.3)
        return os.getpid()

    assert (
        len(
            list(
                run_in_processes(
                    [release_memory] * 4 + [allocate_memory] * 2 + [release_memory] * 4, 2
                )
            )
        )
        == 10
    )
    assert [str(warning.message) for warning in recwarn] == []


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("wait_for_start", [False, True])
def test_error_cancels_queued_background_jobs_without_delay_or_thread_exception(
    tmp_path, wait_for_start
):
    marker = tmp_path / "started"

    def run_job():
        marker.touch()
        time.sleep(60)

    with pytest.raises(InputError), run_in_background([run_job] * 20, 2):
        deadline_s = time.monotonic() + 120
        while wait_for_start and not marker.exists():
            assert time.monotonic() < deadline_s
            time.sleep(0.01)
        error_time_s = time.monotonic()
        raise InputError("invalid input")
    assert time.monotonic() - error_time_s < 20


def wait_until(condition):
    deadline_s = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline_s:
        time.sleep(0.02)
    return condition()


def test_workers_exit_when_the_training_process_is_killed(operations, tmp_path):
    command = [
        sys.executable,
        "-m",
        "surgical_task_ros.cli",
        "train",
        operations,
        "--inputs",
        "kinematics",
    ]
    training = psutil.Popen([*command, "--out", tmp_path / "model", "--jobs", "2"])

    def has_busy_workers():
        workers = [child for child in training.children() if "LokyProcess" in str(child.cmdline())]
        return len(workers) == 2 and all(child.cpu_times().user > 0.5 for child in workers)

    assert wait_until(has_busy_workers) or wait_until(has_busy_workers)
    children = training.children()
    training.kill()
    training.wait()

    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert wait_until(lambda: not any(map(is_alive, children)))
