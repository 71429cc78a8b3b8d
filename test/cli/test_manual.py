"""The manual's commands and programs, run as written."""

import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from support.helpers import ROOT

from surgical_task_ros.core.results import Forecast, Result, Status
from surgical_task_ros.io.messages import FORECAST, build_forecast_message, serialize_message


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_demo_and_manual_examples_run_successfully(
    testbed, tmp_path, monkeypatch, run_cli, short_search
):
    command = [sys.executable, "-m", "surgical_task_ros.cli", "demo", "--out", tmp_path]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "synthetic" in output.splitlines()[0]
    assert re.search(r"Pull thread +Pull thread", output)
    assert re.search(r"pedal is pressed: taught[\s\S]*Transfer needle +Transfer needle", output)
    assert re.search(r"forecast: Pull thread ends in [01]\.\d s", output)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # `short_search` patches only this process.
    pages = (
        "docs/recordings.md",
        "docs/commands.md",
        "docs/review.md",
        "docs/teaching.md",
        "docs/tools.md",
    )
    lines = [
        line
        for page in pages
        for block in read_code_blocks(page, "sh")
        for line in block.splitlines()
    ]
    assert len(lines) > 10
    for line in lines:
        status, _, error = run_cli(*shlex.split(line, comments=True)[1:])
        assert status == 0, (line, error)
    for page in ("docs/commands.md", "docs/tools.md"):
        exec(*read_code_blocks(page, "python"), {})


def test_example_device_switches_off_when_gate_messages_stop(testbed):
    from std_msgs.msg import Bool
    from support.rig import wait_until

    pump = testbed.run(sys.executable, "-c", read_code_blocks("docs/robot.md", "python")[0])
    publisher = testbed.create_publisher("enable", "std_msgs/msg/Bool")
    wait_until(lambda: publisher.publish(Bool(data=True)) or "pump on" in testbed.read_log(pump))
    wait_until(
        lambda: testbed.read_log(pump).splitlines() == ["pump off", "pump on", "pump off"], 1
    )


def test_example_assistant_moves_once_before_the_task_ends(testbed):
    from support.rig import wait_until

    assistant = testbed.run(sys.executable, "-c", read_code_blocks("docs/robot.md", "python")[1])
    forecasts = testbed.create_publisher("task_forecast", FORECAST)
    wait_until(forecasts.get_subscription_count)
    for task, remaining_s in [
        ("Pull thread", 0.5),
        ("Push needle", 3),
        *[("Push needle", 0.9)] * 2,
    ]:
        forecast = Forecast(np.zeros(1), time_remaining_s=remaining_s)
        result = Result(1, Status.OK, np.ones(1), task, forecast=forecast)
        forecasts.publish(serialize_message(build_forecast_message(result, [task])))
    forecasts.publish(
        serialize_message(build_forecast_message(Result(2, Status.STALE, np.ones(1)), ["a"]))
    )
    wait_until(lambda: "stop" in testbed.read_log(assistant))
    assert testbed.read_log(assistant).splitlines() == ["move: 0.9 s left", "stop"]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *(ROOT / "docs").glob("*.md")], ids=lambda page: page.name
)
def test_every_link_target_and_anchor_exists(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
