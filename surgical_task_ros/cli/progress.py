"""Progress bars and log messages on standard error."""

import logging
import sys
import threading
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from surgical_task_ros.core.text import escape_undecodable

_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
_STEP_COUNT = 1000


class ProgressDisplay(logging.Handler):
    """A context manager that prints `logger`'s messages, and returns a progress callback.

    Each stage gets a bar, but only on a terminal, so that log files stay short.
    """

    def __init__(self, logger: logging.Logger) -> None:
        super().__init__()
        self._logger, self._stage = logger, ""
        self._bar: tqdm[Any] | None = None
        tqdm.set_lock(threading.RLock())  # Its default lock starts a resource tracker process.

    def __enter__(self) -> Callable[[str, float], None]:
        self._logger.addHandler(self)
        return self._update_bar

    def __exit__(self, *exception_info: object) -> None:
        self._logger.removeHandler(self)
        self._close_bar()

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage(), sys.stderr)

    def _update_bar(self, stage: str, fraction: float) -> None:
        if self._bar is None or stage != self._stage:
            self._close_bar()
            self._stage, title = stage, escape_undecodable(stage)
            self._bar = tqdm(desc=title, total=_STEP_COUNT, bar_format=_BAR_FORMAT, disable=None)
        self._bar.update(round(_STEP_COUNT * fraction) - self._bar.n)
        if fraction >= 1:
            self._bar.refresh()

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
