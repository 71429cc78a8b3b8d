import math
import subprocess
import sys
from dataclasses import MISSING, dataclass

import pytest

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.options import Option, declare_option, get_options


@dataclass(frozen=True)
class ExampleConfig:
    method: str = declare_option(MISSING, "The method", choices=("fast", "exact"))
    internal_count: int = 0
    rate_hz: float = declare_option(10.0, "Tick rate", limits=(1, 30), flag="--rate", metavar="HZ")


METHOD, RATE = get_options(ExampleConfig)


def test_options_take_name_type_and_default_from_their_fields():
    assert Option("The method", choices=("fast", "exact"), name="method", type=str) == METHOD
    assert Option("Tick rate", (1, 30), (), "--rate", "HZ", "rate_hz", float, 10.0) == RATE


def test_option_without_default_is_a_required_argument():
    assert ExampleConfig("fast").rate_hz == 10.0
    with pytest.raises(TypeError, match="method"):
        ExampleConfig()


@pytest.mark.parametrize("value", [0.5, 31, math.nan])
def test_limits_are_inclusive_and_reject_nan(value):
    RATE.validate(1, "--rate")
    RATE.validate(30, "--rate")
    with pytest.raises(InputError, match=f"^--rate must be from 1 to 30; got {value}$"):
        RATE.validate(value, "--rate")


def test_invalid_choice_is_reported_with_the_valid_ones():
    METHOD.validate("exact", "method")
    with pytest.raises(InputError, match=r"^method must be one of fast, exact; got 'slow'$"):
        METHOD.validate("slow", "method")


def test_declaring_options_does_not_import_numpy():
    code = "import sys, surgical_task_ros.core.options; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
