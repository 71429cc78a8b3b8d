"""A trained model in memory, and the interfaces of its encoder and its classifier."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count
from typing import Protocol

from surgical_task_ros.core.samples import Array, filter_arms
from surgical_task_ros.features.config import MIN_PHASE_S, FeatureConfig
from surgical_task_ros.features.table import Batch
from surgical_task_ros.models.archive import Archive, Query
from surgical_task_ros.models.forecast import ForecastData, Forecaster
from surgical_task_ros.models.handedness import HandednessReference
from surgical_task_ros.models.input_limits import OodReference, StationarityLimits
from surgical_task_ros.models.recording_info import RecordingInfo
from surgical_task_ros.models.transitions import DecoderConfig, TransitionPrior
from surgical_task_ros.storage.filesystem import FileVersions
from surgical_task_ros.storage.schema import FORMAT_VERSION

# The encoding of one batch, keyed by `Archive.encoder`. The neighbors of every query vote.
Queries = Mapping[str, Sequence[Query]]


@dataclass(frozen=True, slots=True)
class Predictions:
    """The classification of one batch."""

    probabilities: Array  # (ticks, tasks)
    queries: Queries


class ClassifierStream(Protocol):
    def update(self, queries: Queries) -> Predictions:
        """Return the causal predictions of the next batch."""


class Classifier(Protocol):
    """Maps queries to task probabilities by searching a model's archives."""

    def create_stream(self, current_task: str | None = None) -> ClassifierStream:
        """Return a causal classifier at the start of a stream, or resumed in `current_task`."""

    def predict(self, batches: Sequence[Queries]) -> Iterator[Predictions]:
        """Yield the offline predictions of each batch of a whole recording."""

    def compute_distances(self, queries: Queries, task: int | None) -> list[tuple[Archive, Array]]:
        """Return archives with their (entries,) distances to the last tick, which is in `task`."""

    def prepare(self) -> None:
        """Build all search indexes now, so that no live tick has to wait for one."""


class EncoderStream(Protocol):
    def update(self, batch: Batch) -> Queries:
        """Return the causal encoding of the next batch, which must have feature blocks."""


class Encoder(Protocol):
    """Maps features to vectors in the archives' spaces."""

    def create_stream(self) -> EncoderStream:
        """Return a causal encoder in its initial state."""

    def predict(self, batches: Sequence[Batch]) -> Iterator[Queries]:
        """Yield the offline encoding of each batch of a whole recording, which uses later ticks."""

    def create_classifier(self, model: "Model") -> Classifier: ...

    def is_compatible(self, archive: Archive) -> bool:
        """Return whether the views and vector sizes of `archive` match this encoder."""


@dataclass(frozen=True)
class Task:
    name: str
    archive: str  # A path relative to the model directory.
    k: int
    start_threshold: float = 0.5
    end_threshold: float = 0.5


@dataclass(frozen=True)
class TaskStatistics:
    """One task's training data. A range is the 10th, 50th and 90th percentile over recordings."""

    duration_s: float
    clip_count: int
    duration_range_s: Sequence[float]
    count_range: Sequence[float]
    first_start_range_s: Sequence[float]
    predicted_duration_s: float = 0.0  # The part of `duration_s` that has no manual label.


@dataclass(frozen=True)
class TrainingStatistics:
    recordings: Sequence[str]
    tasks: Mapping[str, TaskStatistics]
    no_task_s: float
    unlabeled_s: float

    @property
    def mean_recording_s(self) -> float:
        in_tasks_s = sum(task.duration_s for task in self.tasks.values())
        return (in_tasks_s + self.no_task_s + self.unlabeled_s) / len(self.recordings)

    @property
    def median_span_s(self) -> float:
        """The mean span duration in a median recording, or 0 if training had only weak labels."""
        tasks = [task for task in self.tasks.values() if task.count_range]
        span_count = sum(task.count_range[1] for task in tasks)
        return sum(task.duration_range_s[1] for task in tasks) / span_count if span_count else 0.0


@dataclass(frozen=True)
class Model:
    method: str
    features: FeatureConfig
    frame_ids: Mapping[str, str]
    tasks: tuple[Task, ...]
    archives: Mapping[str, Archive]  # By path, including "no task" and unreported tasks.
    encoder: Encoder
    transition_prior: TransitionPrior  # Over the reported tasks.
    decoder_config: DecoderConfig
    ood_reference: OodReference
    stationarity_limits: StationarityLimits
    statistics: TrainingStatistics
    recordings: tuple[RecordingInfo, ...]  # Empty unless `is_teachable`.
    margin: float  # The evidence, in log-odds, that the most probable task change requires.
    temperature: float  # Divides the classifier's log-odds.
    frozen_after_s: float
    # A longer time without a valid input ends the operation. None in formats 1 and 2.
    max_idle_s: float | None = None
    handedness: HandednessReference | None = None  # None if a mirror image cannot be told apart.
    detects_camera_moves: bool = True
    unfamiliar_tolerance: float = 1.0
    rest_tolerance: float = 1.0
    training_format_version: int = FORMAT_VERSION  # Unchanged by saving in a later format.
    is_stored: bool = False  # Loaded from a directory, so its search graphs are worth caching.
    # Over `all_task_names`. None if it equals `transition_prior`.
    full_transition_prior: TransitionPrior | None = None
    # Each k that the user set, by task, to distinguish it from a default of the same value.
    custom_k: Mapping[str, int] = field(default_factory=dict)
    # Of a loaded model: the text of `params.yaml`, and the versions of that file and `model.npz`.
    params_yaml: str = ""
    file_versions: FileVersions = ()

    @property
    def is_teachable(self) -> bool:
        """Format 1 stored neither the recordings' labels nor the task of each archive."""
        return self.training_format_version > 1

    @property
    def all_task_names(self) -> tuple[str, ...]:
        """All tasks in the archives' order, including those that `params.yaml` does not list."""
        return next(iter(self.archives.values())).tasks

    @property
    def task_names(self) -> tuple[str, ...]:
        return tuple(task.name for task in self.tasks)

    @property
    def mean_poses(self) -> dict[str, Array]:
        """As in `Mirror.from_mean_poses`."""
        return self.ood_reference.compute_mean_poses(filter_arms(self.features.inputs))

    @cached_property
    def classifier(self) -> Classifier:
        return self.encoder.create_classifier(self)

    @cached_property
    def forecaster(self) -> Forecaster:
        return Forecaster(
            ForecastData(
                self.task_names,
                [self.archives[task.archive] for task in self.tasks],
                list(self.archives.values()),
                {info.name: info for info in self.recordings},
                1 / self.features.rate_hz,
                has_phases=self.statistics.median_span_s > MIN_PHASE_S,
            )
        )

    def share_indexes(self, other: "Model") -> None:
        """Use the classifier and forecaster of `other`, which must have the same archives and k."""
        vars(self).update(classifier=other.classifier, forecaster=other.forecaster)

    def is_frame_mismatch(self, arm: str, frame_id: str) -> bool:
        """Return whether `frame_id` differs from the model's. An empty (unknown) ID matches any."""
        return bool(frame_id) and self.frame_ids.get(arm, "") not in ("", frame_id)


def make_task_keys(names: Sequence[str], reserved: Sequence[str] = ()) -> list[str]:
    """Return a unique identifier for each name, valid as a parameter key and as a file name."""
    keys = list(reserved)
    for name in names:
        slug = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:40]
        slug = slug if slug[:1].isalpha() else f"task_{slug}".rstrip("_")
        candidates = chain([slug], (f"{slug}_{suffix}" for suffix in count(2)))
        keys.append(next(key for key in candidates if key not in keys))
    return keys[len(reserved) :]


def assign_archive_paths(
    archives: Sequence[Archive], existing_paths: Mapping[str, str]
) -> dict[str, str]:
    """Return a relative path by task. `existing_paths`, which the user may have edited, are kept."""
    paths = dict(existing_paths)
    for archive in archives:
        key = make_task_keys([archive.task])[0] if archive.task else "_no_task"
        stems = chain([key], (f"{key}_{suffix}" for suffix in count(2)))
        candidates = (f"archives/{stem}.npz" for stem in stems)
        unused_path = next(path for path in candidates if path not in paths.values())
        paths.setdefault(archive.task, unused_path)
    return paths
