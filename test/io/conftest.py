import shutil

import pytest
from support.helpers import ROOT


@pytest.fixture
def copy_case(tmp_path, monkeypatch):
    """Return a function that copies `test/files/NAME` and makes it the working directory."""

    def copy_directory(name):
        monkeypatch.chdir(shutil.copytree(ROOT / "test/files" / name, tmp_path / name))
        return tmp_path / name

    return copy_directory
