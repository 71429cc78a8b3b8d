"""Shared benchmark functions. Import this first: it limits the libraries to one thread."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from surgical_task_ros.compute.runtime import limit_default_threads

limit_default_threads()
sys.path.append(str(Path(__file__).parents[1] / "test"))  # For `support`.

from surgical_task_ros.cli.text import format_table  # noqa: E402
from surgical_task_ros.compute.execution import ExecutionContext  # noqa: E402

COMMAND = Path(sys.executable).with_name("surgical-task")
ZHAO_TRIALS = [*(f"D00{n}" for n in range(1, 6)), "C001", "C002", "C003", "B001", "B002", "B003"]


def get_data_path(*parts: str) -> Path:
    if "SURGICAL_TASK_DATA" not in os.environ:
        sys.exit("set SURGICAL_TASK_DATA to the directory of recordings: see docs/contributing.md")
    return Path(os.environ["SURGICAL_TASK_DATA"], *parts)


def find_trials(task: str, names: Iterable[str]) -> list[Path]:
    """Return the video paths of those JIGSAWS trials in `names` that exist."""
    paths = (
        get_data_path("jigsaws", task, "video", f"{task}_{name}_capture1.avi") for name in names
    )
    return [path for path in paths if path.exists()]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(format_table(header, rows), end="\n\n", flush=True)


def map_parallel(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Return `function` of each item, computed on all cores. Any failure ends the benchmark."""
    return [future.result() for future in ExecutionContext().submit_all(function, items, "")]


def measure_duration_s(function: Callable[[], object]) -> float:
    start_s = time.perf_counter()
    function()
    return time.perf_counter() - start_s


def measure_command(*arguments: object, is_cached: bool = False) -> tuple[float, float]:
    """Return the seconds and peak MB of a command's main process, by default with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        start_s = time.perf_counter()
        environment = os.environ | ({} if is_cached else {"SURGICAL_TASK_CACHE": cache})
        process = subprocess.Popen(
            [COMMAND, *map(str, arguments)], env=environment, stdout=subprocess.DEVNULL
        )
        peak_kb = 0
        # The kernel's ru_maxrss would include this process's memory.
        while process.poll() is None:
            with suppress(OSError, IndexError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak_kb = int(status.partition("VmHWM:")[2].split()[0])
            time.sleep(0.005)
        if process.returncode:
            sys.exit(f"surgical-task {arguments[0]} failed")
        return time.perf_counter() - start_s, peak_kb / 1024
