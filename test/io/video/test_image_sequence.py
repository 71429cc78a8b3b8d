import json
import shutil

import pytest
from support.helpers import ROOT

from surgical_task_ros import api
from surgical_task_ros.io.video.numbering import number_frames

FILES = ROOT / "test" / "files"


@pytest.mark.parametrize("name", ["timestamp-file-names", "suffixed-file-names"])
def test_frames_are_numbered_by_the_number_that_varies(name):
    (recording,) = api.inspect(FILES / name, fps=10)["recordings"]
    assert (recording["duration_s"], recording["streams"][0]["samples"]) == (pytest.approx(3), 30)


@pytest.mark.parametrize(
    ("stems", "expected"),
    [
        ("f0_psm1 f25_psm1 f75_psm1", [0, 25, 75]),
        ("camera1.0000 camera1.0025 camera1.0075", [0, 25, 75]),
        ("7_1700000000.95 8_1700000001.05 9_1700000001.15", [7, 8, 9]),
        ("v1.2_10_640x480 v1.2_20_640x480", [10, 20]),
        ("1700000000.9 1700000001.0 1700000001.1 1700000001.4", [0, 1, 2, 5]),
        ("1700000000.012 1700000000.113 1700000000.211", [0, 1, 2]),
        ("1700000000_950000000 1700000001_50000000 1700000001_150000000", [0, 1, 2]),
        ("1403636579763555584 1403636579813555456 1403636579863555584", [0, 1, 2]),
        ("t9.950 t10.000 t10.050", [0, 1, 2]),
        ("20240131_235959_900 20240201_000000_000 20240201_000000_100", [0, 1, 2]),
        ("12-00-58 12-00-59 12-01-00", [0, 1, 2]),
        # Two cameras in one directory repeat their numbers, which is an error.
        ("f0_psm1 f0_psm2 f1_psm1 f1_psm2 f2_psm1", [0, 0, 1, 1, 2]),
        ("1700000000.1_left 1700000000.1_right 1700000000.2_left", [0, 0, 1]),
    ],
)
def test_frame_numbers(stems, expected):
    assert list(number_frames(stems.split())) == expected


@pytest.mark.parametrize("kept_size", [0, 60])
def test_corrupt_image_is_skipped_with_a_warning(tmp_path, kept_size):
    directory = shutil.copytree(FILES / "timestamp-file-names/op", tmp_path / "op")
    *_, path, last_path = sorted(directory.iterdir())
    path.write_bytes(path.read_bytes()[:kept_size])
    last_path.rename(last_path.with_suffix(".PNG"))
    (recording,) = api.inspect(directory, fps=10)["recordings"]
    assert recording["streams"][0]["samples"] == 29
    assert path.name in recording["problems"][0]
    api.export(directory, tmp_path / "set", format="lerobot", fps=10)
    assert json.loads((tmp_path / "set/meta/info.json").read_text())["total_frames"] == 30
