"""An installation without extras runs every model, and other commands name the missing extra."""

import subprocess
import sys

from support.helpers import STORED

PROGRAM = """
import sys
from importlib.abc import MetaPathFinder

class ExtrasBlocker(MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name in ("aiohttp", "rapidfuzz", "scipy", "sklearn", "torch"):
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, ExtrasBlocker())
from surgical_task_ros.cli.main import main
print([main(command.split("|")) for command in sys.argv[1:]])
"""


def test_inference_needs_no_extra_and_other_commands_name_theirs(
    get_model, held_out_video, tmp_path
):
    recording, learned_model = STORED / "operation.mp4", get_model(inputs="kinematics")
    supported_commands = [
        *(
            ("recognize", STORED / name, recording, "--hindsight")
            for name in ("learned", "quellec")
        ),
        ("recognize", learned_model, held_out_video, "--video", "overlay.mp4"),
        ("teach", learned_model, held_out_video, "--out", "taught"),
        ("inspect", held_out_video, learned_model),
        ("convert", held_out_video, "--inputs", "kinematics", "--out", "bag"),
    ]
    unsupported_commands = [
        (command, held_out_video, "--out", "out") for command in ("segment", "review", "train")
    ]
    commands = [
        "|".join(map(str, command)) for command in (*supported_commands, *unsupported_commands)
    ]
    process = subprocess.run(
        [sys.executable, "-c", PROGRAM, *commands], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.stdout.endswith(
        f"{[0] * len(supported_commands) + [2] * len(unsupported_commands)}\n"
    ), process.stderr
    assert process.stderr.count("install the extra [train]") == len(unsupported_commands)
