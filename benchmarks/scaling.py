"""Each interface on a short clip and on large archives of synthetic kinematics, with empty caches.

Usage: scaling.py [features] [training]
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import common  # isort: skip
from interfaces import write_long_recording
from support import browser
from support.rig import RosTestbed, wait_until

from surgical_task_ros import api
from surgical_task_ros.io.messages import PROBABILITIES

SIGNAL = "grip=PSM1_jaw"
ARCHIVES = {"10 s": (1, 10), "400 × 2 min": (400, 120)}  # The recordings, and each one's seconds.
QUERY = ("--query", "long", "--start", 1, "--end", 4)


def write_archive(directory: Path, recording_count: int, duration_s: int) -> Path:
    """Write that many labeled kinematics tables, and return the first."""
    write_long_recording(directory, duration_s, (32, 24)).unlink()
    for index in range(1, recording_count):
        for suffix in (".csv", ".kinematics.csv"):
            os.link(directory / f"long{suffix}", directory / f"copy{index}{suffix}")
    return directory / "long.kinematics.csv"


def measure_commands(data: Path, output: Path, model: Path, signal_model: Path) -> dict[str, float]:
    """Return each command's seconds. Only `search` uses, and first fills, the current cache."""
    commands = {
        "inspect": ("inspect", data),
        "recognize, with the forecast": ("recognize", model, data),
        "… with a signal": ("recognize", signal_model, data),
        "export --episodes spans": ("export", data, "--episodes", "spans", "--out", output),
        "search, which indexes": ("search", data, *QUERY),
        "… again": ("search", data, *QUERY),
    }
    times_s = {
        title: common.measure_command(*arguments, is_cached=arguments[0] == "search")[0]
        for title, arguments in commands.items()
    }
    return times_s | {
        "… api.search": common.measure_duration_s(lambda: api.search(data, "long", 1, 4))
    }


def measure_search_action_s(data: Path) -> float:
    from rclpy.action import ActionClient
    from surgical_task_ros.action import SearchRecordings

    with RosTestbed() as testbed:
        testbed.start("trajectory_segmenter", data_root=data, output_root=data.parent)
        client = ActionClient(testbed.node, SearchRecordings, "search_recordings")
        wait_until(client.server_is_ready)
        goal = SearchRecordings.Goal(
            recordings=["."], query="long.kinematics.csv", start_s=1.0, end_s=4.0
        )

        def run_goal() -> None:
            handle = testbed.call_service(lambda: client.send_goal_async(goal))
            result = testbed.call_service(handle.get_result_async).result
            assert result.success, result.message

        return common.measure_duration_s(run_goal)


def measure_page(data: Path, output: Path) -> dict[str, float]:
    """Return the seconds of each action in a served page, until its result is shown or saved."""
    api.segment(data, output, page=False)
    start_s = time.perf_counter()
    with (
        api.review(data, output) as server,
        browser.launch_chromium() as chromium,
        browser.open_profile(chromium) as context,
    ):
        page = browser.open_tab(context, server.address)

        def wait_until_idle() -> None:
            wait_until(lambda: page.evaluate("backend.status") == "Saved", 600)

        def coarsen_clusters() -> None:
            page.click("#coarser")
            wait_until_idle()

        def find_similar() -> None:
            page.click("#find-similar")
            page.locator("#similar input[type=checkbox]").first.wait_for()

        def load_labels() -> None:
            page.set_input_files("#file", data / "long.csv")
            page.locator("#notice:visible").wait_for()

        page.locator("#coarser").wait_for(timeout=600_000)  # All recordings have been read.
        wait_until_idle()
        times_s = {"review, until it can suggest": time.perf_counter() - start_s}
        page.mouse.click(*browser.get_position(page, 2))
        times_s["… Find similar"] = common.measure_duration_s(find_similar)
        page.click("#similar-close")
        times_s["… Coarser"] = common.measure_duration_s(coarsen_clusters)
        return times_s | {"… Load labels": common.measure_duration_s(load_labels)}


def measure_model_switch_s(model: Path) -> float:
    with RosTestbed() as testbed:
        received = testbed.subscribe("task_probabilities", PROBABILITIES)
        testbed.start("task_recognizer", model=model)
        wait_until(lambda: received)

        def switch_model() -> None:
            service = "surgical_task_ros/srv/LoadModel", "load_model"
            response = testbed.call(*service, model=str(model))
            assert response.success, response.message

        return common.measure_duration_s(switch_model)


def run_features_benchmark(directory: Path) -> None:
    training = write_archive(directory / "training", 2, 30).parent
    api.train(training, model := directory / "model")
    api.train(training, signal_model := directory / "signal_model", signals=SIGNAL)
    columns = {}
    for title, size in ARCHIVES.items():
        data = write_archive(directory / title, *size).parent
        with patch.dict(os.environ, SURGICAL_TASK_CACHE=str(directory / f"{title} cache")):
            column = measure_commands(data, directory / f"{title} export", model, signal_model)
            column["… search_recordings"] = measure_search_action_s(data)
            columns[title] = column | measure_page(data, directory / f"{title} labels")
    rows = [(name, *(column[name] for column in columns.values())) for name in columns[title]]
    common.print_table(["", *(f"{title}, s" for title in columns)], rows)
    common.print_table(["load_model, s"], [(measure_model_switch_s(model),)])


def run_training_benchmark(directory: Path) -> None:
    archive = write_archive(directory / "archive", 400, 120).parent
    table, model = write_archive(directory / "day", 1, 8 * 3600), directory / "model"
    table.with_name("long.csv").rename(table.with_name("day.csv"))
    table = table.rename(table.with_name("day.kinematics.csv"))
    commands = {
        "train, 400 × 2 min": ("train", archive, "--out", model),
        "teach, 8 h": ("teach", model, table, "--out", directory / "taught"),
    }
    rows = [(title, *common.measure_command(*arguments)) for title, arguments in commands.items()]
    common.print_table(["", "s", "MB"], rows)


if __name__ == "__main__":
    benchmarks = {"features": run_features_benchmark, "training": run_training_benchmark}
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as temporary_directory:
            benchmarks[name](Path(temporary_directory))
