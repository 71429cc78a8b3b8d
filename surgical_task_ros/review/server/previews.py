"""On-demand transcoding of recordings to videos that a browser can play."""

import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from queue import LifoQueue

from surgical_task_ros.core.errors import InputError, translate_os_errors
from surgical_task_ros.io.recording import Crop, Recording
from surgical_task_ros.io.video.reader import VideoFile
from surgical_task_ros.review.media import has_video, write_preview
from surgical_task_ros.review.page_data import Json
from surgical_task_ros.storage.staging import StagingDirectory

_MAX_PREVIEW_WIDTH = 720


class PreviewQueue:
    """Writes previews on worker threads, to a private directory that `close` deletes.

    `update_recording(index, fields)` is called with each preview's URL or error.
    """

    def __init__(
        self, recordings: Sequence[Recording], update_recording: Callable[[int, Json], None]
    ) -> None:
        self._recordings, self._update_recording = recordings, update_recording
        self._temporary_directory = StagingDirectory(Path(tempfile.gettempdir()))
        self.paths: dict[int, Path] = {}
        self._started_indices: set[int] = set()
        self._lock = threading.Lock()
        # Separate queues, so that the current recording never waits for the task examples. Both are
        # LIFO, so the latest request is served first.
        self._queues = {is_current: LifoQueue[int | None]() for is_current in (True, False)}
        for queue in self._queues.values():
            threading.Thread(target=self._process_requests, args=(queue,), daemon=True).start()

    def request(self, index: int, *, is_current: bool) -> None:
        if has_video(self._recordings[index]):
            self._queues[is_current].put(index)

    def close(self) -> None:
        for queue in self._queues.values():
            queue.put(None)
        self._temporary_directory.close()

    def _process_requests(self, queue: "LifoQueue[int | None]") -> None:
        for index in iter(queue.get, None):
            with self._lock:
                if index in self._started_indices:
                    continue
                self._started_indices.add(index)
            try:
                with translate_os_errors():
                    self.paths[index] = self._prepare_preview(index)
            except InputError as error:
                self._update_recording(index, {"previewError": str(error)})
            else:
                self._update_recording(index, {"preview": f"previews/{index}.mp4"})

    def _prepare_preview(self, index: int) -> Path:
        """Return the original video if a browser can play it, and otherwise a transcoded copy."""
        recording = self._recordings[index]
        video = next(
            (source for source in recording.sources if isinstance(source, VideoFile)), None
        )
        is_unchanged = recording.crop == Crop() and not recording.is_mirrored
        if video and is_unchanged and video.is_browser_playable():
            return video.path
        write_preview(
            recording, path := self._temporary_directory.path / f"{index}.mp4", _MAX_PREVIEW_WIDTH
        )
        return path
