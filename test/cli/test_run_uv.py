"""The real uv, with pip's configuration, on local package indexes."""

import os
import subprocess
import sys
import zipfile

import pytest
from support.helpers import ROOT


@pytest.fixture
def resolve_example(tmp_path):
    """Index `N` has version N of `example`. Return a function that resolves it for a pip.conf."""
    for version in ("1", "2"):
        directory = tmp_path / version / "example"
        directory.mkdir(parents=True)
        name = f"example-{version}-py3-none-any.whl"
        (directory / "index.html").write_text(f'<a href="{name}">{name}</a>')
        with zipfile.ZipFile(directory / name, "w") as wheel:
            metadata = f"Metadata-Version: 2.1\nName: example\nVersion: {version}\n"
            wheel.writestr(f"example-{version}.dist-info/METADATA", metadata)

    def run_resolver(configuration, **variables):
        (tmp_path / "pip.conf").write_text(configuration.format(path=tmp_path))
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(tmp_path),
            "PIP_CONFIG_FILE": str(tmp_path / "pip.conf"),
            "UV_OFFLINE": "1",
        } | {name: value.format(path=tmp_path) for name, value in variables.items()}
        command = [sys.executable, ROOT / "tools/run_uv.py", "pip", "compile", "-", "--no-header"]
        return subprocess.check_output(command, input="example", env=environment, text=True).strip()

    return run_resolver


INDEX_1 = "[global]\nindex-url = file://{path}/1\n"


@pytest.mark.parametrize(
    ("configuration", "variables", "expected_version"),
    [
        (INDEX_1, {}, 1),
        (INDEX_1 + "quiet = 1\ntimeout = 2.5\nfind-links = {path}/missing", {}, 1),
        ("[install]\nindex-url = file://{path}/2\n" + INDEX_1, {}, 2),
        (INDEX_1, {"PIP_INDEX_URL": "file://{path}/2"}, 2),
        (INDEX_1, {"UV_DEFAULT_INDEX": "file://{path}/2"}, 2),
        (INDEX_1 + "extra-index-url =\n file://{path}/1\n file://{path}/2", {}, 2),
        (INDEX_1 + "find-links = {path}/1/example {path}/2/example", {}, 2),
        (
            "[global]\nindex-url = file://{path}/2\nno-index = yes",
            {"PIP_FIND_LINKS": "{path}/1/example"},
            1,
        ),
    ],
)
def test_uv_follows_pip_configuration(resolve_example, configuration, variables, expected_version):
    assert resolve_example(configuration, **variables) == f"example=={expected_version}"
