"""The state that the clients (browser tabs) share, and their requests. Independent of HTTP."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError, translate_os_errors
from surgical_task_ros.inference.timeline import Timeline
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.models.model import Model
from surgical_task_ros.review import page_data
from surgical_task_ros.review.media import compute_motion
from surgical_task_ros.review.page_data import Json
from surgical_task_ros.review.procedure import compute_training_references
from surgical_task_ros.review.server.label_directory import LabelDirectory
from surgical_task_ros.review.server.previews import PreviewQueue
from surgical_task_ros.review.server.searching import SearchQueue
from surgical_task_ros.review.server.workspace import Workspace

Client = Callable[[Json], None]  # Sends a message to the client. Thread-safe.
_LATCHED_MESSAGE_TYPES = ("activity", "hierarchy", "warning")  # New clients get the latest of each.


class ReviewSession:
    def __init__(
        self,
        recordings: Sequence[Recording],
        output_directory: Path,
        model: Model | None,
        context: ExecutionContext,
    ) -> None:
        self._recordings, self._clients = recordings, set[Client]()
        self._latched_messages: dict[str, Json] = {}
        self._timelines: dict[int, Timeline] = {}
        directory = LabelDirectory(output_directory)
        self._workspace = workspace = Workspace(recordings, directory, self._broadcast)
        references = compute_training_references(model, workspace.names) if model else {}
        labels = workspace.take_snapshot().labels
        self._descriptions = []
        for index, recording in enumerate(recordings):
            spans = labels[recording.name].spans if recording.name in labels else ()
            min_duration_s = max((span.end_s for span in spans), default=0.0)
            description = page_data.serialize_recording(
                recording, min_duration_s, references.get(recording.name)
            )
            self._descriptions.append(description | {"curves": f"curves/{index}.js"})
        self._get_motion = lru_cache(maxsize=None)(lambda index: compute_motion(recordings[index]))
        self.previews = PreviewQueue(recordings, self._update_recording)
        self._searches = SearchQueue(recordings, model, context)
        threading.Thread(target=self._run_worker, args=(model, context), daemon=True).start()

    def close(self) -> None:
        self._workspace.close()
        self.previews.close()
        self._searches.close()

    def format_data_script(self) -> str:
        entries = dict(self._workspace.serialize_entries(self._workspace.names))
        recordings = [
            description | {"labels": entries.get(index)}
            for index, description in enumerate(self._descriptions)
        ]
        settings = self._workspace.directory.read_task_settings()
        return page_data.format_data_script(recordings, isServed=True, taskSettings=settings)

    def format_curves_script(self, index: int) -> str:
        name, timeline = self._recordings[index].name, self._timelines.get(index)
        return page_data.format_curves_script(name, self._get_motion(index), timeline)

    def add_client(self, client: Client) -> None:
        """Register `client` and send it the current state, which may be newer than its data script."""
        self._clients.add(client)
        updates = list(enumerate(map(_select_mutable_fields, self._descriptions)))
        client({"type": "recordings", "updates": updates})
        client({"type": "taskSettings", "settings": self._workspace.directory.read_task_settings()})
        self._workspace.send_all_labels(client)
        for message in list(self._latched_messages.values()):
            client(message)

    def remove_client(self, client: Client) -> None:
        self._clients.discard(client)

    def reload_changed_files(self) -> None:
        self._workspace.reload_changed_files(self._workspace.names)

    def handle_message(self, message: Json, client: Client) -> None:
        if message["type"] == "edit":
            try:
                with translate_os_errors():
                    self._workspace.apply_edits(message["edits"], message["isRename"], client)
            except InputError as error:
                self._workspace.send_all_labels(client)
                client({"type": "editResult", "error": str(error)})
            else:
                client({"type": "editResult", "error": None})
        elif message["type"] == "preview":
            self.previews.request(message["index"], is_current=message["isCurrent"])
        elif message["type"] == "search":
            self._searches.submit(message, client)
        elif message["type"] == "taskSettings":
            try:
                with translate_os_errors():
                    self._workspace.directory.write_task_settings(message["settings"])
            except InputError as error:
                client({"type": "taskSettingsError", "error": str(error)})
            self._broadcast(message, client)

    def _run_worker(self, model: Model | None, context: ExecutionContext) -> None:
        # Imported on this thread, so that its slow imports do not delay the page.
        from surgical_task_ros.review.server.worker import SuggestionWorker

        SuggestionWorker(
            self._recordings,
            self._workspace,
            model,
            context,
            self._broadcast,
            self._update_recording,
            self._timelines,
        ).run()

    def _broadcast(self, message: Json, excluded_client: object = None) -> None:
        if message["type"] in _LATCHED_MESSAGE_TYPES:
            self._latched_messages[message["type"]] = message
        for client in self._clients - {excluded_client}:
            client(message)

    def _update_recording(self, index: int, fields: Json) -> None:
        self._descriptions[index] = self._descriptions[index] | fields
        self._broadcast({"type": "recordings", "updates": [(index, fields)]})


def _select_mutable_fields(description: Json) -> Json:
    return {key: value for key, value in description.items() if key not in ("labels", "reference")}
