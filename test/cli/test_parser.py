"""The command line that is generated from the declared options."""

import subprocess
import sys

import pytest

from surgical_task_ros.cli.commands import COMMANDS
from surgical_task_ros.cli.parser import build_parser


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "train a b --out m --rate 2.5 --video-lag 0.1 --labels x --labels y --arms A,B",
            {"data": ["a", "b"], "out": "m", "rate_hz": 2.5, "video_lag_s": 0.1}
            | {"labels": ["x", "y"], "arms": "A,B"},
        ),
        (
            "teach m --forget a,b --forget c --out n --force",
            {"model": "m", "forget": ["a,b", "c"], "out": "n", "force": True},
        ),
        (
            "segment a --out d --no-page --no-denoise --pmdd --clusters 3",
            {"data": ["a"], "out": "d", "page": False, "denoise": False, "pmdd": True}
            | {"clusters": 3},
        ),
        ("evaluate a --model m n --model o", {"data": ["a"], "model": ["m", "n", "o"]}),
        ("convert a --out b --json", {"recording": "a", "out": "b", "json": True}),
    ],
)
def test_arguments_are_parsed_into_api_keywords(line, expected):
    arguments = line.split()
    assert vars(build_parser().parse_args(arguments)) == {"command": arguments[0], **expected}


@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        ("train a", "required: --out"),
        ("search a --start 1 --end 2", "required: --query"),
        ("train a --out b --method auto", "invalid choice"),
        ("evaluate a --method auto --predicted b", "not allowed with"),
        ("inspect a --device cpu", "unrecognized arguments"),
    ],
)
def test_invalid_arguments_exit_with_a_one_line_error(line, expected_error, capsys):
    with pytest.raises(SystemExit, match="2"):
        build_parser().parse_args(line.split())
    (error,) = capsys.readouterr().err.splitlines()
    assert expected_error in error


def test_help_is_printed_without_importing_numpy():
    program = """
import contextlib, sys
sys.modules["numpy"] = None
from surgical_task_ros.cli.main import main
for command in sys.argv[1:]:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
"""
    output = subprocess.check_output([sys.executable, "-c", program, *COMMANDS], text=True)
    assert output.count("usage: surgical-task") == len(COMMANDS)
