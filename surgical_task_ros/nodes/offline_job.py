"""Segmentation and search in a child process, so that a goal can be canceled at any time."""

import logging
import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from surgical_task_ros import api
from surgical_task_ros.api.options import ProgressCallback
from surgical_task_ros.core.errors import InputError, logger, translate_os_errors
from surgical_task_ros.io.confinement import confine_path, confine_recordings
from surgical_task_ros.io.recording import ReadConfig
from surgical_task_ros.retrieval.search import Match
from surgical_task_ros.segmentation.result import Segment
from surgical_task_ros.storage.staging import recover_staging_directories

_MAX_WARNING_COUNT = 10_000


@dataclass(frozen=True)
class JobRequest:
    """What every goal has. `recordings` and `output` are the client's unchecked paths."""

    data_root: Path
    output_root: Path
    recordings: tuple[str, ...]
    output: str
    inputs: tuple[str, ...]
    fps: float | None
    jobs: int
    device: str
    force: bool

    def get_output_directory(self) -> Path:
        """Return `output` under `output_root`. Raise `InputError` if it leads outside."""
        return confine_path(self.output_root, self.output, "output_root")

    def resolve_recordings(self, paths: Sequence[str]) -> list[Path]:
        return confine_recordings(self.data_root, paths, ReadConfig(inputs=self.inputs))

    def get_common_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("inputs", "fps", "jobs", "device", "force")}


def segment_recordings(
    method: str, seed: int, page: bool, request: JobRequest, progress: ProgressCallback
) -> tuple[list[str], Sequence[Segment]]:
    """Return the label files and the segments."""
    paths, directory = (
        request.resolve_recordings(request.recordings),
        request.get_output_directory(),
    )
    result = api.segment(
        paths,
        directory,
        method=method,
        seed=seed,
        page=page,
        progress=progress,
        **request.get_common_options(),
    )
    return [str(directory / f"{name}.csv") for name in result.labels], result.segments


def search_recordings(
    clip: tuple[str, float, float],
    top: int,
    model: str,
    request: JobRequest,
    progress: ProgressCallback,
) -> list[Match]:
    """Return the matches of `clip`: a recording, a start and an end."""
    (query, start_s, end_s), paths = clip, request.resolve_recordings(request.recordings)
    return api.search(
        paths,
        request.resolve_recordings([query])[0],
        start_s,
        end_s,
        top=top,
        model=confine_path(request.data_root, model, "data_root") if model else None,
        out=request.get_output_directory() if request.output else None,
        progress=progress,
        **request.get_common_options(),
    )


JobFunction = Callable[[JobRequest, ProgressCallback], object]


@dataclass(frozen=True)
class JobProgress:
    stage: str
    fraction: float


@dataclass(frozen=True)
class JobResult:
    value: Any  # What the job's function has returned.
    warnings: list[str]


class OfflineJob:
    def __init__(self, function: JobFunction, request: JobRequest) -> None:
        self._request = request
        context = multiprocessing.get_context("spawn")
        self._receiver, sender = context.Pipe(duplex=False)
        self._process = context.Process(target=_run_worker, args=(sender, function, request))
        self._process.start()
        sender.close()

    def poll(self) -> JobProgress | JobResult | None:
        """Return the next update, or None if none is queued. Raise `InputError` if the job failed."""
        try:
            update = self._receiver.recv() if self._receiver.poll() else None
        except EOFError:
            raise InputError("the worker process exited unexpectedly; see the node's log") from None
        if isinstance(update, InputError):
            raise update
        return update

    def stop(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid or 0, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self._receiver.close()
        # The killed process could not remove its staging directories.
        recover_staging_directories(Path(tempfile.gettempdir()))
        with suppress(InputError):
            recover_staging_directories(self._request.get_output_directory())


def _run_worker(sender: Connection, function: JobFunction, request: JobRequest) -> None:
    os.setsid()  # A new process group, so that `stop` also kills this process's workers.
    threading.Thread(target=_kill_group_on_parent_exit, daemon=True).start()

    def send_progress(stage: str, fraction: float) -> None:
        sender.send(JobProgress(stage, float(fraction)))

    handler = BufferingHandler(_MAX_WARNING_COUNT)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        with translate_os_errors():
            value = function(request, send_progress)
        sender.send(JobResult(value, [record.getMessage() for record in handler.buffer]))
    except InputError as error:
        sender.send(InputError(str(error)))  # A subclass may not be picklable.


def _kill_group_on_parent_exit() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.killpg(0, signal.SIGKILL)
