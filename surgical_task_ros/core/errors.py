"""The user-facing error type, input limits, and the handling of invalid inputs."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TypeVar

from surgical_task_ros.core.text import escape_undecodable

MAX_IMAGE_SIDE = 8192
MAX_DURATION_S = 24 * 3600
MAX_TASKS = 256
_TRAINING_LIBRARIES = ("aiohttp", "rapidfuzz", "scipy", "sklearn")

logger = logging.getLogger("surgical_task_ros")
Item = TypeVar("Item")
Value = TypeVar("Value")


def _escape_record(record: logging.LogRecord) -> bool:
    """Escape file names that are not UTF-8, which a user's log handler could not encode."""
    record.msg, record.args = escape_undecodable(record.getMessage()), ()
    return True


logger.addFilter(_escape_record)


class InputError(Exception):
    """Invalid input. The message is one line that names the file and the cause."""


def check_image_size(width: int, height: int, source: object) -> None:
    if not (min(width, height) > 0 and max(width, height) <= MAX_IMAGE_SIDE):
        raise InputError(
            f"{source}: image size {width}×{height} is outside the limit of "
            f"1 to {MAX_IMAGE_SIDE} pixels a side"
        )


def check_duration(duration_s: float, source: object) -> None:
    if duration_s > MAX_DURATION_S:
        raise InputError(
            f"{source}: duration {duration_s / 3600:.1f} h is over the limit of "
            f"{MAX_DURATION_S // 3600} h; check that its timestamps are in seconds and use one clock"
        )


@contextmanager
def translate_missing_extras() -> Iterator[None]:
    """Raise a failed import of a [train] dependency as an `InputError` that names the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (library := str(error.name).partition(".")[0]) not in _TRAINING_LIBRARIES:
            raise
        raise InputError(
            f"this command requires {library}: install the extra [train] (see docs/install.md)"
        ) from error


@lru_cache(maxsize=4096)
def warn_once(message: str) -> None:
    """Log each distinct warning once, although every pass over a recording reports it again."""
    logger.warning("%s", message)


def describe_os_error(error: OSError) -> str:
    """Return a one-line message, which names the file if `error` has one."""
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)


@contextmanager
def translate_os_errors() -> Iterator[None]:
    """Raise an `OSError` as an `InputError` that names the file."""
    try:
        yield
    except OSError as error:
        raise InputError(describe_os_error(error)) from error


def map_valid(function: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """Return `function` of each item, and skip with a warning those for which it raises `InputError`.

    If it raises for every item, the first error is raised.
    """
    values, errors = [], []
    for item in items:
        try:
            with translate_os_errors():
                values.append(function(item))
        except InputError as error:
            errors.append(error)
    if errors and not values:
        raise errors[0]
    for skip_error in errors:
        logger.warning("skipped %s", skip_error)
    return values
