import os
import re
import runpy
import subprocess
import sys
from itertools import chain

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from setuptools.config.pyprojecttoml import read_configuration
from support.helpers import ROOT


def print_install_commands(tmp_path, numpy_source):
    """Dry-run `make install` beside a ROS whose Python imports a `numpy` of `numpy_source`."""
    (tmp_path / "numpy.py").write_text(numpy_source)
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(tmp_path), "ROS_DISTRO": "any"}
    command = ["make", "--dry-run", "--always-make", "install", "PYTHON=python3"]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(("version", "expected"), [("1.21.5", "1.*"), ("2.3.5", "2.*")])
def test_install_beside_ros_follows_the_major_version_of_its_numpy(tmp_path, version, expected):
    result = print_install_commands(tmp_path, f"__version__ = {version!r}")
    assert f"'numpy=={expected}'" in result.stdout


def test_install_beside_ros_fails_if_its_python_has_no_numpy(tmp_path):
    result = print_install_commands(tmp_path, "raise ImportError")
    assert (result.returncode, result.stdout) == (2, "")
    assert "install python3-numpy" in result.stderr


def test_lock_file_pins_every_requirement_within_its_range_and_names_no_location():
    lines = (ROOT / ".ci/constraints.txt").read_text().splitlines()
    pins = [re.fullmatch(r"([a-z0-9-]+)==([\w.]+)", line) for line in lines if line[0] != "#"]
    assert all(pins)
    assert not any("/" in line for line in lines)
    versions = dict(pin.groups() for pin in pins)
    project = read_configuration(ROOT / "pyproject.toml", expand=False)
    requirements = chain(
        project["project"]["dependencies"],
        *project["project"]["optional-dependencies"].values(),
        project["dependency-groups"]["dev"],
        project["build-system"]["requires"],
        runpy.run_path(ROOT / "setup.py")["BUILD_REQUIREMENTS"],
    )
    for requirement in map(Requirement, requirements):
        if requirement.name != "surgical_task_ros":
            assert versions[canonicalize_name(requirement.name)] in requirement.specifier


def test_installed_package_imports_its_messages_outside_the_clone(tmp_path):
    program = "from surgical_task_ros import core, msg; print(msg.SpanMatch().distance)"
    command = [sys.executable, "-I", "-c", program]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "0.0\n"
