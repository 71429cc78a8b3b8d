"""Preparation of a page's media in background processes.

This module must be quick to import, so that they start while a command imports the rest.
"""

import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.review.media import Motion, prepare_media
from surgical_task_ros.storage.staging import StagingDirectory

# For each recording, a future of the result of `prepare_media`.
MediaFutures = Iterator[tuple[Future[tuple[Path | None, Motion]], Recording]]
_MAX_PREVIEW_WIDTH = 480  # All previews are written at once, and the page is meant for sharing.


@contextmanager
def prepare_media_in_background(
    recordings: Sequence[Recording], context: ExecutionContext
) -> Iterator[MediaFutures]:
    """Prepare the media concurrently with the command, since previews usually take longer."""
    if not recordings:
        yield iter(())
        return
    with closing(StagingDirectory(Path(tempfile.gettempdir()))) as temporary_directory:
        jobs = [
            (recording, temporary_directory.staging_path / f"{index}.mp4")
            for index, recording in enumerate(recordings)
        ]
        with context.submit_in_background(
            partial(prepare_media, _MAX_PREVIEW_WIDTH), jobs, "writing previews"
        ) as futures:
            yield zip(futures, recordings, strict=True)
