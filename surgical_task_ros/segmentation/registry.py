"""Names of the segmentation methods. The command line imports this module, so it must stay light."""

from surgical_task_ros.core.errors import InputError

METHODS = ("auto", "tsc-scae", "tsc", "gmm")
DEFAULT_METHOD = METHODS[0]


def check_method(name: str) -> None:
    if name not in METHODS:
        raise InputError(f"method {name!r}: choose one of {', '.join(METHODS)}")
