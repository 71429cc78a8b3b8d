"""Worker processes that exit with their parent, and forward their warnings to it."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import TypeVar

from surgical_task_ros.compute.runtime import configure_allocator
from surgical_task_ros.core.errors import logger

Value = TypeVar("Value")
_PARENT_POLL_INTERVAL_S = 0.2
_DISPATCH_POLL_INTERVAL_S = 0.001
_BACKGROUND_NICENESS = 10


def run_in_processes(jobs: Sequence[Callable[[], Value]], process_count: int) -> Iterator[Value]:
    """Yield the results of `jobs` in order. With a `process_count` of 1, they run in this process."""
    from joblib import Parallel, delayed

    _suppress_restart_warning()
    parallel = Parallel(
        process_count,
        return_as="generator",
        batch_size=1,
        max_nbytes=None,
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
    )
    yield from _log_worker_warnings(
        parallel(delayed(_run_with_log_capture)(job, os.getpid()) for job in jobs)
    )


@contextmanager
def run_in_background(
    jobs: Sequence[Callable[[], Value]], process_count: int
) -> Iterator[Iterator[Value]]:
    """Start `jobs` immediately in low-priority processes, and yield an iterator of their results."""
    from joblib.externals.loky import ProcessPoolExecutor

    _suppress_restart_warning()
    pool = ProcessPoolExecutor(
        process_count, initializer=_initialize_background_worker, initargs=(os.getpid(),)
    )
    submission_lock = threading.Lock()
    futures: list[Future[tuple[Value, list[str]]]] = []

    def run_job(job: Callable[[], Value]) -> tuple[Value, list[str]]:
        # loky's manager thread raises KeyError if workers are killed while a job is still queued.
        # So at most one job per worker is submitted, and shutdown waits until each is dispatched.
        with submission_lock:
            future: Future[tuple[Value, list[str]]] = pool.submit(
                _run_with_log_capture, job, os.getpid()
            )
            futures.append(future)
            while not (future.running() or future.done()):
                time.sleep(_DISPATCH_POLL_INTERVAL_S)
        return future.result()

    with ThreadPoolExecutor(process_count) as threads:
        try:
            yield _log_worker_warnings(threads.map(run_job, jobs))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            with submission_lock:
                # Idle workers exit normally, so that they remove their temporary directories.
                pool.shutdown(kill_workers=not all(future.done() for future in futures))


def _suppress_restart_warning() -> None:
    """loky restarts a worker that has grown by 300 MB, as by importing PyTorch. No job is lost."""
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)


def _log_worker_warnings(results: Iterable[tuple[Value, list[str]]]) -> Iterator[Value]:
    for value, messages in results:
        for message in messages:
            logger.warning("%s", message)
        yield value


def _initialize_background_worker(parent_pid: int) -> None:
    os.nice(_BACKGROUND_NICENESS)
    _initialize_worker(parent_pid)


def _run_with_log_capture(job: Callable[[], Value], parent_pid: int) -> tuple[Value, list[str]]:
    """Return the result of `job` and the messages that it logged, for the parent's log handlers."""
    if os.getpid() == parent_pid:
        return job(), []
    logger.addHandler(handler := BufferingHandler(sys.maxsize))
    try:
        return job(), [record.getMessage() for record in handler.buffer]
    finally:
        logger.removeHandler(handler)


def _initialize_worker(parent_pid: int) -> None:
    def watch_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_POLL_INTERVAL_S)
        os._exit(1)

    configure_allocator()
    threading.Thread(target=watch_parent, daemon=True).start()
