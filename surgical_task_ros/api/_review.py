"""The `review` command."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from surgical_task_ros.api.command import declare_command
from surgical_task_ros.api.options import ReviewOptions
from surgical_task_ros.inference.offline import add_model_inputs
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.models.store.directory import resolve_model
from surgical_task_ros.review.server.server import ReviewServer
from surgical_task_ros.review.server.session import ReviewSession


@declare_command(ReviewOptions)
def review(options: ReviewOptions) -> ReviewServer:
    """Serve the review page on the loopback interface, without blocking.

    A recording with no file in `out` starts from its own labels, or else from the model's.

    Returns:
        The server, with `address`, `wait()` and `close()`. It is also a context manager.
    """
    read_config, directory = options.to_read_config(), Path(options.out)
    model = None if options.model is None else resolve_model(options.model)
    if model:
        read_config = add_model_inputs(model, read_config)
    recordings = open_recordings(options.data, read_config)
    for recording in recordings:
        recording.check_not_overwritten([directory / f"{recording.name}.csv"])
    context = replace(options, progress=None).to_context()  # The page shows the progress.
    return ReviewServer(options.port, partial(ReviewSession, recordings, directory, model, context))
