import subprocess
import sys

import pytest
from support.helpers import STORED, STORED_FORMAT_2

from surgical_task_ros import api
from surgical_task_ros.io.annotations.table import read_labels

RECORDING = STORED / "operation.mp4"


@pytest.mark.parametrize("name", ["auto", "tsc-scae"])
@pytest.mark.parametrize("directory", [STORED, STORED_FORMAT_2], ids=lambda path: path.name)
def test_stored_segmenter_reproduces_its_released_labels(directory, name, tmp_path):
    api.segment(RECORDING, tmp_path, model=directory / name, page=False)
    expected = read_labels(directory / "labels" / f"{name}.csv")
    assert read_labels(tmp_path / "operation.csv").spans == expected.spans


def test_stored_segmenter_does_not_import_scikit_learn():
    program = (
        "import sys; from surgical_task_ros import api; "
        "api.segment(sys.argv[1], model=sys.argv[2], jobs=1); assert 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, RECORDING, STORED_FORMAT_2 / "auto"], check=True)
