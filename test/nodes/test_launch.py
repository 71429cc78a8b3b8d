import re
import sys
import time
from importlib import import_module
from xml.etree import ElementTree

import pytest
import yaml
from support.helpers import ROOT

from surgical_task_ros.core.options import get_options
from surgical_task_ros.models.store.parameters import MODEL_OPTIONS

parametrize_launch_files = pytest.mark.parametrize(
    "file", sorted((ROOT / "launch").iterdir()), ids=lambda file: file.stem.split(".")[0]
)


def get_parameter_names(node):
    pytest.importorskip("rclpy")
    module = import_module(f"surgical_task_ros.nodes.{node}")
    model_parameters = set(MODEL_OPTIONS) if node == "task_recognizer" else set()
    options = get_options(module.CONFIG_CLASS) if hasattr(module, "CONFIG_CLASS") else []
    return {option.name for option in options} | model_parameters


@parametrize_launch_files
def test_launch_file_references_existing_executables_parameters_and_files(file):
    for node in ElementTree.parse(file).iter("node"):
        name = node.get("exec")
        assert (ROOT / "scripts" / name).exists()
        assert f'\n{name} = "' in (ROOT / "pyproject.toml").read_text()
        assert {param.get("name") for param in node.iter("param")} - {None} <= get_parameter_names(
            name
        )
    for path in re.findall(r"find-pkg-share surgical_task_ros\)/([\w./]+)", file.read_text()):
        assert (ROOT / path).exists()


@pytest.mark.parametrize(
    "file", sorted((ROOT / "config").glob("*.yaml")), ids=lambda file: file.stem
)
def test_config_file_sets_only_declared_parameters(file):
    names = yaml.safe_load(file.read_text())["/**"]["ros__parameters"]
    assert set(names) <= get_parameter_names("task_recognizer") | get_parameter_names("device_gate")


@parametrize_launch_files
def test_launch_file_has_no_log_action(file):
    """Lyrical warns about a `<log>` without a `level`, and earlier distributions reject that."""
    assert not list(ElementTree.parse(file).iter("log"))


@parametrize_launch_files
def test_launch_file_loads(file):
    pytest.importorskip("launch_ros")
    from launch.launch_description_sources import get_launch_description_from_any_launch_file

    assert get_launch_description_from_any_launch_file(str(file)).entities


def test_after_recognizer_runs_its_command_only_after_the_first_result(testbed, get_model):
    from support.rig import wait_until

    code = "from surgical_task_ros.nodes.run import after_recognizer; after_recognizer()"
    process = testbed.run(sys.executable, "-c", code, "echo", "played", "a b;c")
    wait_until(lambda: "waiting" in testbed.read_log(process))
    time.sleep(1)
    assert process.poll() is None
    testbed.start("task_recognizer", model=get_model())
    wait_until(lambda: "played a b;c" in testbed.read_log(process), 30)
