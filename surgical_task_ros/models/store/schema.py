"""The stored keys of a model. Each encoder's are declared beside its class."""

from collections.abc import Mapping
from dataclasses import dataclass

from surgical_task_ros.core.spans import Labels, Point, Span
from surgical_task_ros.features import schema  # noqa: F401  Declares the stored keys.
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.models.archive import Archive
from surgical_task_ros.models.handedness import HandednessReference
from surgical_task_ros.models.input_limits import OodReference, StationarityLimits
from surgical_task_ros.models.model import Task, TaskStatistics, TrainingStatistics
from surgical_task_ros.models.recording_info import RecordingInfo
from surgical_task_ros.models.transitions import DecoderConfig, TransitionPrior
from surgical_task_ros.storage.schema import declare_schema
from surgical_task_ros.storage.serialization import StateDict


@dataclass(frozen=True)
class StoredModel:
    """The contents of `model.npz`. See `Model` for the fields."""

    method: str
    training_format_version: int
    features: FeatureConfig
    frame_ids: Mapping[str, str]
    task_names: tuple[str, ...]  # Including those that `params.yaml` does not list.
    archive_paths: tuple[tuple[str, str], ...]  # Pairs of a task and its archive's path.
    encoder: StateDict  # Its `TYPE_KEY` selects the class: see `get_encoder_class`.
    transition_prior: TransitionPrior  # Over `task_names`.
    decoder_config: DecoderConfig
    ood_reference: OodReference
    stationarity_limits: StationarityLimits
    statistics: TrainingStatistics
    recordings: tuple[RecordingInfo, ...]
    temperature: float
    custom_k: Mapping[str, int]
    max_idle_s: float | None
    handedness: HandednessReference | None
    detects_camera_moves: bool


declare_schema(
    StoredModel,
    method="method",
    training_format_version="training_format_version",
    features="features",
    frame_ids="frame_ids",
    task_names="tasks",
    archive_paths="archives",
    encoder="encoder",
    transition_prior="order",
    decoder_config="decoding",
    ood_reference="familiarity",
    stationarity_limits="rest_limits",
    statistics="facts",
    recordings="sources",
    temperature="temperature",
    custom_k="custom_k",
    max_idle_s="max_idle_s",
    handedness="handedness",
    detects_camera_moves="detects_camera_moves",
)
declare_schema(
    Span, start_s="start_s", end_s="end_s", task="task", author="author", attributes="attributes"
)
declare_schema(Point, time_s="time_s", task="task")
declare_schema(
    Labels, spans="spans", clip_tasks="clip_tasks", is_predicted="by_model", points="points"
)
declare_schema(
    RecordingInfo,
    name="name",
    duration_s="duration_s",
    labels="labels",
    is_taught="taught",
    digests="digests",
)
declare_schema(
    Archive,
    task="task",
    encoder="encoder",
    tasks="tasks",
    recordings="recordings",
    vectors="vectors",
    has_view="has_view",
    recording="recording",
    time_s="time_s",
    active="active",
    weight="weight",
    next_task="following",
)
declare_schema(
    Task,
    name="name",
    archive="archive",
    k="k",
    start_threshold="start_threshold",
    end_threshold="end_threshold",
)
declare_schema(
    TaskStatistics,
    duration_s="seconds",
    clip_count="clips",
    duration_range_s="seconds_range",
    count_range="count_range",
    first_start_range_s="first_start_range_s",
    predicted_duration_s="model_seconds",
)
declare_schema(
    TrainingStatistics,
    recordings="recordings",
    tasks="tasks",
    no_task_s="no_task_s",
    unlabeled_s="unlabelled_s",
)
declare_schema(
    TransitionPrior,
    counts="follows",
    can_overlap="together",
    idle_fraction="idle_share",
    weight="weight",
    taught_idle_fraction="taught_idle_share",
)
declare_schema(
    DecoderConfig,
    probability_floor="probability_floor",
    pseudo_count="pseudo_count",
    overlap_cost="overlap_cost",
    unseen_overlap_cost="unseen_overlap_cost",
    min_idle_weight="least_idle_weight",
    idle_weight_slope="idle_weight_per_share",
    onset_threshold="sudden_below",
    max_onset_fraction="sudden_share",
    refractory_cost="settling_cost",
    refractory_s="settling_s",
    hindsight_margin="hindsight_margin",
    successor_weight="successor_weight",
)
declare_schema(
    OodReference,
    examples="examples",
    limits="limits",
    jaw_ranges_rad="jaw_ranges_rad",
    origins="origins",
    scene_hysteresis="scene_hysteresis",
    signal_ranges="signal_ranges",
)
declare_schema(
    StationarityLimits,
    position_std_m="spread_m",
    max_stationary_s="rest_s",
    max_repeat_s="repeat_s",
    taught_max_stationary_s="taught_rest_s",
)
