"""The server's background thread, which reads the recordings and updates the suggestions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError, logger, translate_os_errors
from surgical_task_ros.core.spans import Labels
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.loading import load_tables
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.inference.offline import recognize_recording
from surgical_task_ros.inference.timeline import Timeline
from surgical_task_ros.io.probe import get_duration_s, probe_streams
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.models.model import Model
from surgical_task_ros.review import page_data
from surgical_task_ros.review.page_data import Json
from surgical_task_ros.review.server.workspace import Workspace
from surgical_task_ros.review.suggestions.confidence import compute_confidences, is_calibrated
from surgical_task_ros.review.suggestions.suggester import Suggester
from surgical_task_ros.segmentation.auto.config import AutoConfig
from surgical_task_ros.segmentation.auto.features import select_features
from surgical_task_ros.segmentation.levels import compute_levels, has_levels
from surgical_task_ros.segmentation.store import load_segmenter
from surgical_task_ros.storage.outputs import SEGMENTER_FILE


class SuggestionWorker:
    """Reports to the clients through `broadcast(message)` and `update_recording(index, fields)`.

    It stores the model's predictions in `timelines`, by recording index.
    """

    def __init__(
        self,
        recordings: Sequence[Recording],
        workspace: Workspace,
        model: Model | None,
        context: ExecutionContext,
        broadcast: Callable[[Json], None],
        update_recording: Callable[[int, Json], None],
        timelines: dict[int, Timeline],
    ) -> None:
        self._recordings, self._workspace, self._model = recordings, workspace, model
        self._context, self._broadcast = context, broadcast
        self._update_recording = update_recording
        self._timelines, self._recognized_indices = timelines, set[int]()

    def run(self) -> None:
        """Run until the workspace is closed. A failure here does not affect manual labeling."""
        try:
            self._set_activity("reading the recordings…")
            for index in range(len(self._recordings)):
                if self._workspace.is_closed:
                    return
                try:
                    with translate_os_errors():
                        self._open_recording(index)
                except InputError as error:
                    self._warn(f"skipped {error}")
            self._set_activity("preparing suggestions…")
            self._run_suggestion_loop()
        except InputError as error:
            self._warn(f"no suggestions: {error}")
        finally:
            self._set_activity("no suggestions")

    def _open_recording(self, index: int) -> None:
        recording = self._recordings[index]
        duration_s = get_duration_s(probe_streams(recording))

        def get_default_labels() -> Labels:
            if labels := recording.read_labels(duration_s):
                return labels
            timeline = self._get_timeline(index)
            return timeline.labels if timeline else page_data.make_unlabeled(duration_s)

        self._update_recording(index, {"duration": duration_s})
        self._workspace.open_recording(recording.name, duration_s, get_default_labels)
        self._set_model_confidences(index)

    def _get_timeline(self, index: int) -> Timeline | None:
        if self._model and index not in self._recognized_indices:
            self._recognized_indices.add(index)
            recording, tasks = self._recordings[index], self._model.task_names
            results = recognize_recording(self._model, recording, self._context, hindsight=True)
            try:
                with translate_os_errors():
                    timeline = Timeline.from_results(
                        results, tasks, recording.zero_ns, backdate=True
                    )
            except InputError as error:
                self._warn(f"the model cannot label {error}")
                return None
            self._timelines[index] = timeline
            predicted = page_data.serialize_spans(timeline.labels)
            self._update_recording(
                index, {"predicted": predicted, "curves": f"curves/{index}.js?model"}
            )
        return self._timelines.get(index)

    def _set_model_confidences(self, index: int) -> None:
        if self._model and (timeline := self._get_timeline(index)):
            confidences = compute_confidences(timeline, calibrated=is_calibrated(self._model))
            by_rounded_span = {
                page_data.round_span(span): confidence for span, confidence in confidences.items()
            }
            self._workspace.set_confidences({self._recordings[index].name: by_rounded_span})

    def _run_suggestion_loop(self) -> None:
        workspace = self._workspace
        tables, features = self._load_tables()
        suggester = Suggester(tables, features.inputs, self._model)
        self._initialize_suggestions(suggester)
        while workspace.correction_event.wait() and not self._workspace.is_closed:
            workspace.correction_event.clear()
            self._set_activity("updating suggestions…")
            snapshot = workspace.take_snapshot()
            try:
                suggestions = suggester.suggest_labels(snapshot.labels, snapshot.initial_labels)
                if workspace.apply_suggestions(snapshot, suggestions):
                    labels = workspace.take_snapshot().labels
                    workspace.set_confidences(suggester.compute_confidences(labels))
                else:
                    workspace.correction_event.set()
            except (InputError, OSError) as error:
                self._warn(f"suggestions were not saved: {error}")
            self._set_activity("")

    def _initialize_suggestions(self, suggester: Suggester) -> None:
        """Suggest labels only for unlabeled recordings. Others stay until the first correction."""
        workspace, snapshot = self._workspace, self._workspace.take_snapshot()
        suggestions = suggester.suggest_labels(snapshot.labels, snapshot.initial_labels)
        unlabeled = {name for name, labels in snapshot.labels.items() if not labels.task_spans}
        workspace.apply_suggestions(
            snapshot, {name: suggestions[name] for name in unlabeled & suggestions.keys()}
        )
        recognized = {self._recordings[index].name for index in self._timelines} - unlabeled
        confidences = suggester.compute_confidences(workspace.take_snapshot().labels)
        workspace.set_confidences(
            {name: confidences[name] for name in confidences if name not in recognized}
        )
        self._set_activity("")

    def _load_tables(self) -> tuple[list[FeatureTable], FeatureConfig]:
        """Return the tables and their features: the model's, else the stored segmenter's (cached).

        Also broadcasts the segmenter's hierarchy levels.
        """
        recordings = [replace(recording, label_reader=None) for recording in self._recordings]
        load = partial(load_tables, recordings, context=self._context, require_all_inputs=False)
        features = self._model.features if self._model else None
        if (path := self._workspace.directory.path / SEGMENTER_FILE).exists():
            segmenter = load_segmenter(path)
            if has_levels(segmenter):
                features = features or segmenter.features
                if levels := compute_levels(segmenter, load(segmenter.features)):
                    indices = {recording.name: index for index, recording in enumerate(recordings)}
                    hierarchy = page_data.serialize_levels(levels, indices)
                    self._broadcast({"type": "hierarchy", "hierarchy": hierarchy})
        features = features or select_features(recordings, None, None, AutoConfig())
        return load(features), features

    def _set_activity(self, text: str) -> None:
        self._broadcast({"type": "activity", "text": text})

    def _warn(self, text: str) -> None:
        logger.warning("%s", text)
        self._broadcast({"type": "warning", "text": text})
