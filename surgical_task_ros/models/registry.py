"""The recognition methods and their encoders. Each is imported on first use."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, cast

from surgical_task_ros.core.errors import InputError

if TYPE_CHECKING:  # The command line imports this module, and must start quickly.
    from surgical_task_ros.models.base import RecognitionMethod
    from surgical_task_ros.models.model import Encoder

METHODS = ("learned", "quellec")  # Subpackages whose `method.py` defines `METHOD`.
DEFAULT_METHOD = METHODS[0]
_ENCODER_CLASSES = {  # By the tag in each one's schema.
    "learned": "learned.encoder:LearnedEncoder",
    "learned-format-1": "format_1.encoder:Format1Encoder",
    "quellec": "quellec.encoder:QuellecEncoder",
}


def get_method(name: str) -> "RecognitionMethod":
    if name not in METHODS:
        raise InputError(f"method {name!r}: choose {' or '.join(METHODS)}")
    return cast("RecognitionMethod", resolve_name(f"{__package__}.{name}.method:METHOD"))


def get_encoder_class(tag: str) -> "type[Encoder]":
    """Return the class of a stored encoder, or raise `ValueError` for an unknown `tag`."""
    if tag not in _ENCODER_CLASSES:
        raise ValueError(f"unknown encoder type {tag!r}")
    return cast("type[Encoder]", resolve_name(f"{__package__}.{_ENCODER_CLASSES[tag]}"))
