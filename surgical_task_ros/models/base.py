"""The interface of a recognition method, with its inputs and its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.instant import InstantFeatures
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.models.archive import Archive
from surgical_task_ros.models.examples import Example
from surgical_task_ros.models.model import Encoder
from surgical_task_ros.models.transitions import DecoderCosts


@dataclass(frozen=True)
class VideoFeatureConfig:
    """The user's video options. A method reads those that apply to it."""

    video_features: str = ""
    backbone: str = ""
    wavelet: str = "haar"


@dataclass(frozen=True)
class TrainingSet:
    features: FeatureConfig
    instant: InstantFeatures  # Standardizes the features of a tick.
    tasks: Sequence[str]
    classes: Array  # (classes, tasks): each set of tasks that were active together.
    labeled: Sequence[Example]
    pseudo_labeled: Sequence[Example] = ()


@dataclass(frozen=True)
class FitResult:
    encoder: Encoder
    archives: Sequence[Archive]  # One for each task, and optionally one for "no task".
    temperature: float
    costs: DecoderCosts


class Teacher(Protocol):
    """An offline classifier that produces pseudo-labels for self-training."""

    def predict(self, table: FeatureTable) -> Array:
        """Return the (ticks, classes) logits of a whole recording."""


class RecognitionMethod(Protocol):
    @property
    def requires_all_inputs(self) -> bool:
        """Whether a recording is rejected if one of the model's inputs is missing."""

    @property
    def is_calibrated(self) -> bool:
        """Whether the predicted probabilities approximate the accuracy."""

    @property
    def trains_networks(self) -> bool:
        """Whether `fit` uses the context's device."""

    @property
    def supports_new_tasks(self) -> bool:
        """Whether `update` accepts a task that was not in the training set."""

    @property
    def fit_teacher(self) -> Callable[[TrainingSet, ExecutionContext, str], Teacher] | None:
        """Fits a fast teacher, under the given progress stage. None if the method has no teacher."""

    def validate(self, options: VideoFeatureConfig) -> None:
        """Raise `InputError` for options that the method cannot train with, before any long work."""

    def configure_features(
        self, features: FeatureConfig, options: VideoFeatureConfig, *, has_phases: bool
    ) -> FeatureConfig:
        """Return `features` with the video features that the method uses."""

    def get_default_k(self, entry_count: int) -> int:
        """Return the default number of neighbors for an archive of `entry_count` entries."""

    def fit(self, data: TrainingSet, context: ExecutionContext) -> FitResult: ...

    def update(
        self,
        encoder: Encoder,
        archives: Sequence[Archive],
        examples: Sequence[Example],
        tasks: Sequence[str],
    ) -> list[Archive]:
        """Return `archives`, in any order, with the labeled ticks of `examples`, without PyTorch."""
