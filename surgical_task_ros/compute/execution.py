"""Execution options of every command, and parallel execution locally or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

from surgical_task_ros.compute.workers import run_in_background, run_in_processes
from surgical_task_ros.core.errors import (
    InputError,
    Item,
    Value,
    map_valid,
    translate_os_errors,
)


@dataclass(frozen=True)
class _JobState:
    """The picklable state of a finished `Future`. A job that raised would cancel all the others."""

    value: Any = None
    error: InputError | None = None

    def to_future(self) -> Future[Any]:
        future: Future[Any] = Future()
        if self.error:
            future.set_exception(self.error)
        else:
            future.set_result(self.value)
        return future


def _run_job(function: Callable[[Item], object], item: Item) -> _JobState:
    try:
        with translate_os_errors():
            return _JobState(function(item))
    except InputError as error:
        return _JobState(error=error)


def _run_single_threaded(function: Callable[[Item], object], item: Item) -> _JobState:
    import cv2
    from threadpoolctl import threadpool_limits

    cv2.setNumThreads(1)
    with threadpool_limits(1):
        return _run_job(function, item)


@dataclass(frozen=True)
class ExecutionContext:
    jobs: int = 0  # 0 selects all cores.
    scheduler: str = ""  # The address of a Dask scheduler, or empty to run locally.
    seed: int = 0
    device: str = "auto"
    progress: Callable[[str, float], None] = field(default=lambda stage, fraction: None)
    use_threads: bool = False  # Instead of processes, so that local jobs share one CUDA context.

    @property
    def core_count(self) -> int:
        import joblib

        return self.jobs or int(joblib.cpu_count())

    def get_threads_per_item(self, item_count: int) -> int:
        """Return the number of cores for each item, if `item_count` items run in parallel."""
        return 1 if self.scheduler or not item_count else max(1, self.core_count // item_count)

    def submit_all(
        self, function: Callable[[Item], Value], items: Sequence[Item], stage: str
    ) -> Iterator[Future[Value]]:
        """Yield a finished future for each item, in order, and report progress as `stage`.

        An `InputError` or `OSError` is raised by that item's `result()`, as an `InputError`. Any
        other exception ends the iteration.
        """
        return self._iter_futures(self._run_jobs(function, items), len(items), stage)

    def map_valid(
        self, function: Callable[[Item], Value], items: Sequence[Item], stage: str
    ) -> list[Value]:
        """Return the results of `core.errors.map_valid`, computed in parallel."""
        return map_valid(Future.result, self.submit_all(function, items, stage))

    @contextmanager
    def submit_in_background(
        self, function: Callable[[Item], Value], items: Sequence[Item], stage: str
    ) -> Iterator[Iterator[Future[Value]]]:
        """Like `submit_all`, but start immediately, on this machine's idle cores."""
        if self.core_count == 1 or not items:
            yield replace(self, scheduler="").submit_all(function, items, stage)
            return
        jobs = [partial(_run_single_threaded, function, item) for item in items]
        with run_in_background(jobs, min(self.core_count, len(jobs))) as states:
            yield self._iter_futures(states, len(items), stage)

    def _iter_futures(
        self, states: Iterator[_JobState], job_count: int, stage: str
    ) -> Iterator[Future[Any]]:
        if not job_count:
            return
        self.progress(stage, 0)
        for finished_count, state in enumerate(states, 1):
            yield state.to_future()
            self.progress(stage, finished_count / job_count)

    def _run_jobs(
        self, function: Callable[[Item], object], items: Sequence[Item]
    ) -> Iterator[_JobState]:
        if self.scheduler:
            with self._connect_to_cluster() as client, client.get_executor(pure=False) as executor:
                yield from executor.map(partial(_run_single_threaded, function), items)
        elif len(items) == 1 or self.core_count == 1:
            yield from (_run_job(function, item) for item in items)
        elif self.use_threads:
            with ThreadPoolExecutor(self.core_count) as executor:
                yield from executor.map(partial(_run_job, function), items)
        else:
            jobs = [partial(_run_single_threaded, function, item) for item in items]
            yield from run_in_processes(jobs, self.core_count)

    def _connect_to_cluster(self) -> Any:
        if find_spec("distributed") is None:
            raise InputError("--scheduler requires Dask: install the extra [dask]")
        from distributed import Client

        try:
            return Client(self.scheduler, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"{self.scheduler}: cannot connect to a Dask scheduler") from error
