"""The current labels of all recordings, shared by the clients and the suggestion worker.

A recording's revision changes with each manual edit, but not with a suggestion. An edit names its
base revision, and is rejected if that is not the current one (optimistic locking).
"""

import secrets
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from surgical_task_ros.core.errors import MAX_DURATION_S, InputError, translate_os_errors
from surgical_task_ros.core.spans import Labels
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.review import page_data
from surgical_task_ros.review.page_data import Json
from surgical_task_ros.review.server.label_directory import LabelDirectory
from surgical_task_ros.review.suggestions.authorship import get_manual_spans
from surgical_task_ros.review.suggestions.confidence import Confidences
from surgical_task_ros.training.validation import validate_task_names


@dataclass
class _RecordingState:
    labels: Labels
    initial_labels: Labels  # Before any suggestion.
    revision: str
    confidences: Confidences = field(default_factory=dict)


@dataclass(frozen=True)
class WorkspaceSnapshot:
    edit_count: int
    labels: Mapping[str, Labels]
    initial_labels: Mapping[str, Labels]


class Workspace:
    """Thread-safe. `broadcast(message, excluded_client)` sends to all other clients."""

    def __init__(
        self,
        recordings: Sequence[Recording],
        directory: LabelDirectory,
        broadcast: Callable[[Json, object], None],
    ) -> None:
        self.names = [recording.name for recording in recordings]
        self.directory, self._broadcast = directory, broadcast
        self.correction_event = threading.Event()  # Set by an edit that can change suggestions.
        self.is_closed = False
        self._indices = {name: index for index, name in enumerate(self.names)}
        self._lock, self._edit_count = threading.RLock(), 0
        self._durations_s = dict.fromkeys(self.names, float(MAX_DURATION_S))
        self._states: dict[str, _RecordingState] = {}
        self._read_errors: dict[str, str] = {}
        self._unsent_names: set[str] = set()  # Suggestions not yet sent to the clients.
        for name in self.names:
            labels = directory.read(name, MAX_DURATION_S)
            # A `?` row without times covers the recording, whose duration is not yet known.
            if labels and all(span.end_s < MAX_DURATION_S for span in labels.spans):
                self._reset_state(name, labels)

    def close(self) -> None:
        """Wait for any write in progress, and reject further suggestions."""
        with self._lock:
            self.is_closed = True
            self.correction_event.set()

    def serialize_entries(self, names: Iterable[str]) -> list[tuple[int, Json]]:
        with self._lock:
            return [
                (
                    self._indices[name],
                    page_data.serialize_entry(state.labels, state.confidences, state.revision),
                )
                for name in names
                if (state := self._states.get(name))
            ]

    def send_all_labels(self, client: Callable[[Json], None]) -> None:
        with self._lock:
            client({"type": "labels", "entries": self.serialize_entries(self.names)})

    def take_snapshot(self) -> WorkspaceSnapshot:
        with self._lock:
            labels = {name: state.labels for name, state in self._states.items()}
            initial_labels = {name: state.initial_labels for name, state in self._states.items()}
            return WorkspaceSnapshot(self._edit_count, labels, initial_labels)

    def open_recording(
        self, name: str, duration_s: float, get_default_labels: Callable[[], Labels]
    ) -> None:
        """Set the duration, and create the label file from `get_default_labels()` if it is missing."""
        path = self.directory.get_label_path(name)
        labels = None if path.exists() else get_default_labels()
        with self._lock, self.directory.lock():
            self._durations_s[name] = duration_s
            if labels and not (self.is_closed or path.exists()):
                self.directory.write({name: labels}, self._durations_s, is_manual=False)
            if name not in self._states and (file_labels := self.directory.read(name, duration_s)):
                self._reset_state(name, file_labels)
                self._broadcast_entries("labels", [name])

    def apply_edits(
        self, edits: Sequence[tuple[int, str, Json]], is_rename: bool, client: object
    ) -> None:
        """Save `edits`, each (recording index, base revision, new entry), or raise `InputError`.

        `is_rename` means that predicted spans were renamed. Later suggestions then start from the
        new names.
        """
        labels = {self.names[index]: page_data.parse_labels(entry) for index, _, entry in edits}
        with self._lock, self.directory.lock():
            if errors := self.reload_changed_files(labels):
                raise InputError(errors[0])
            for index, revision, _ in edits:
                if self._states[name := self.names[index]].revision != revision:
                    raise InputError(f"{name} was changed concurrently by another tab or program")
            previous_labels = self.take_snapshot().labels
            tasks = _collect_tasks({**previous_labels, **labels})
            for task in tasks - _collect_tasks(previous_labels):
                for other_task in tasks - {task}:
                    validate_task_names([other_task, task], "the labels")
            self.directory.write(labels, self._durations_s, is_manual=True)
            for index, _, entry in edits:
                state = self._states[name := self.names[index]]
                state.confidences = page_data.parse_confidences(entry)
                state.labels, state.revision = labels[name], str(entry["revision"])
            self._edit_count += 1
            self._broadcast_entries("labels", labels, client)
            if is_rename:
                for state in self._states.values():
                    state.initial_labels = state.labels
            if not is_rename or any(
                _get_manual_boundaries_s(labels[n]) - _get_manual_boundaries_s(previous_labels[n])
                for n in labels
            ):
                self.correction_event.set()

    def apply_suggestions(self, snapshot: WorkspaceSnapshot, labels: Mapping[str, Labels]) -> bool:
        """Save `labels`. Return False and change nothing if there was an edit after `snapshot`."""
        with self._lock, self.directory.lock():
            unreadable_names = {name for name in labels if self.reload_changed_files([name])}
            if snapshot.edit_count != self._edit_count or self.is_closed:
                return False
            changed_labels = {
                name: suggestion
                for name, suggestion in labels.items()
                if name not in unreadable_names and suggestion != self._states[name].labels
            }
            self.directory.write(changed_labels, self._durations_s, is_manual=False)
            for name, suggestion in changed_labels.items():
                self._states[name].labels = suggestion
            self._unsent_names |= changed_labels.keys()
            return True

    def set_confidences(self, confidences: Mapping[str, Confidences]) -> None:
        """Store `confidences`, and broadcast them with all suggestions saved since the last call."""
        with self._lock:
            for name, span_confidences in confidences.items():
                self._states[name].confidences = span_confidences
            self._broadcast_entries("suggestions", self._unsent_names | confidences.keys())
            self._unsent_names.clear()

    def reload_changed_files(self, names: Iterable[str]) -> list[str]:
        """Reload externally changed files, and return an error message for each unreadable one."""
        errors = []
        with self._lock:
            for name in [n for n in names if n in self._states and self.directory.has_changed(n)]:
                try:
                    with translate_os_errors():
                        file_labels = self.directory.read(name, self._durations_s[name])
                except InputError as error:
                    errors.append(str(error))
                    if self._read_errors.get(name) != str(error):
                        self._read_errors[name] = str(error)
                        self._broadcast({"type": "warning", "text": str(error)}, None)
                    continue
                if file_labels:
                    self._edit_count += 1
                    self._reset_state(name, file_labels)
                    self._broadcast_entries("labels", [name])
        return errors

    def _reset_state(self, name: str, labels: Labels) -> None:
        self._states[name] = _RecordingState(labels, labels, secrets.token_hex(8))

    def _broadcast_entries(
        self, message_type: str, names: Iterable[str], excluded_client: object = None
    ) -> None:
        message = {"type": message_type, "entries": self.serialize_entries(names)}
        self._broadcast(message, excluded_client)


def _collect_tasks(labels_by_name: Mapping[str, Labels]) -> set[str]:
    return {task for labels in labels_by_name.values() for task in labels.tasks}


def _get_manual_boundaries_s(labels: Labels) -> set[float]:
    """Return the manual spans' start and end times. A correction adds some, a rename never."""
    return {time_s for span in get_manual_spans(labels) for time_s in (span.start_s, span.end_s)}
