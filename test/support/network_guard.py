"""Subprocesses with a fresh HOME and no network, whose connection attempts are logged."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

# No other variable is inherited: CI, HF_HUB_* and the like would turn telemetry off by themselves.
_INHERITED_VARIABLES = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "AMENT_PREFIX_PATH", "ROS_DISTRO")


class NetworkGuard:
    def __init__(self, directory, *, allow_loopback=False):
        if not (compiler := shutil.which("cc")):
            pytest.skip("needs a C compiler")
        self.home, self._log_file = directory / "home", directory / "attempts.log"
        self.home.mkdir(parents=True)
        self._log_file.touch()
        library, source = directory / "network_guard.so", Path(__file__).with_suffix(".c")
        subprocess.run([compiler, "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
        self.environment = {
            name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ
        }
        self.environment |= {"HOME": str(self.home), "LD_PRELOAD": str(library)}
        self.environment |= {"NETWORK_GUARD_LOG": str(self._log_file)}
        if allow_loopback:
            self.environment["NETWORK_GUARD_LOOPBACK"] = "1"

    def run_python(self, *arguments, **variables):
        """Run Python in `home`, and return its standard error. It must exit with status 0."""
        process = subprocess.run(
            [sys.executable, *arguments],
            env=self.environment | variables,
            cwd=self.home,
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stderr
        return process.stderr

    def read_attempts(self):
        """Return `CALL HOST PORT` for each call that was refused."""
        return self._log_file.read_text().splitlines()
