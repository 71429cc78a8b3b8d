"""The options of each command. The API's signatures and the command line are derived from them.

A field before `KW_ONLY` is positional in the API, and on the command line too unless it declares a
`flag`. `surgical-task --help` loads this module, so it must not import NumPy at module level.
"""

# ruff: noqa: RUF009 (`declare_option` returns a dataclass field)

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NewType

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.options import PathLike, PathOrPaths, declare_option, get_options
from surgical_task_ros.models import registry as recognition
from surgical_task_ros.segmentation import registry as segmentation

if TYPE_CHECKING:
    from surgical_task_ros.compute.execution import ExecutionContext
    from surgical_task_ros.io.recording import ReadConfig
    from surgical_task_ros.models.model import Model
else:
    Model = NewType("Model", object)  # Lets `get_options` resolve the annotations without NumPy.

CommaSeparated = str | Iterable[str]
ProgressCallback = Callable[[str, float], None]


def split_names(names: CommaSeparated) -> tuple[str, ...]:
    """Return the non-empty names in a comma-separated string or an iterable, stripped."""
    parts = names.split(",") if isinstance(names, str) else names
    return tuple(filter(None, map(str.strip, parts)))


def _declare_data() -> Any:
    return declare_option(MISSING, "Recordings, or directories that contain them.", metavar="DATA")


def _declare_recording() -> Any:
    return declare_option(MISSING, "The recording's file or directory.", metavar="RECORDING")


def _declare_out(default: Any, help: str, metavar: str = "DIR") -> Any:
    return declare_option(default, help, flag="--out", metavar=metavar)


def _declare_hindsight() -> Any:
    return declare_option(False, "Use future samples too, and backdate the boundaries.")


@dataclass(frozen=True, kw_only=True)
class CommonOptions:
    """The options of every command: how recordings are read, and where work is executed."""

    reads_labels: ClassVar[bool] = True

    inputs: CommaSeparated = declare_option(
        (),
        "The modalities to use: video, kinematics, signals. Default: all.",
        metavar="video,kinematics",
    )
    labels: PathOrPaths = declare_option(
        (),
        "Labels that are stored apart from the recordings: a directory, or the review page's "
        "export. Of several paths, the last that has a recording's labels is used.",
        metavar="PATH",
    )
    arms: CommaSeparated = declare_option(
        (), "The arms to use, as NAME or NAME=TOPIC. Default: every PSM.", metavar="NAME[=TOPIC],…"
    )
    signals: str | Sequence[str] = declare_option(
        (),
        "A numeric input: NAME=COLUMN of the kinematics table, or NAME=TOPIC:FIELD.",
        flag="--signal",
        metavar="NAME=SOURCE",
    )
    pause_topics: CommaSeparated | None = declare_option(
        None,
        "In bags, the Joy or Bool topics that pause recognition. Default: the dVRK console's.",
        metavar="TOPIC,…",
    )
    mirror: bool = declare_option(False, "Reflect left to right, and exchange the two arms.")
    image_topic: str = declare_option("", "The camera, if there are several.", metavar="TOPIC")
    crop: str = declare_option(
        "",
        "The image region to use: left, right or X,Y,WIDTH,HEIGHT.",
        metavar="left|right|X,Y,W,H",
    )
    fps: float | None = declare_option(None, "The rate at which image sequences are numbered.")
    label_fps: float | None = declare_option(
        None,
        "The rate at which label files that declare none count frames: Label Studio's frameRate.",
        metavar="FPS",
    )
    video_lag_s: float | None = declare_option(
        None, "The video's delay after the kinematics, in seconds.", flag="--video-lag", metavar="S"
    )
    units: CommaSeparated = declare_option(
        (),
        "The units of positions and jaw angles in files that declare none: mm, cm, deg. "
        "Default: m,rad.",
        metavar="mm,deg",
    )
    arrival_time: bool = declare_option(False, "In bags, use arrival times as timestamps.")
    jobs: int = declare_option(
        0, "The number of processes. Default: one per core.", limits=(0, math.inf), metavar="N"
    )
    seed: int = declare_option(
        0, "The random seed. Default: 0.", limits=(0, 2**32 - 1), metavar="N"
    )
    scheduler: str = declare_option(
        "", "The address of a Dask cluster to run on.", metavar="ADDRESS"
    )
    device: str = declare_option("auto", "The device for neural networks: auto, cpu, cuda…")
    progress: ProgressCallback | None = declare_option(
        None, "A callback that receives a stage's name and its completed fraction."
    )

    def __post_init__(self) -> None:
        for option in get_options(type(self)):
            if (value := getattr(self, option.name)) not in (None, option.default):
                option.validate(value, option.name)
        if self.labels and not self.reads_labels:
            raise InputError("--labels: does not apply to this command, which reads no labels")

    def to_read_config(self) -> "ReadConfig":
        from surgical_task_ros.io.opening import to_paths
        from surgical_task_ros.io.recording import ReadConfig
        from surgical_task_ros.io.signals import parse_signals
        from surgical_task_ros.io.topics import parse_arms

        arms = split_names(self.arms)
        signals = parse_signals([self.signals] if isinstance(self.signals, str) else self.signals)
        return ReadConfig(
            inputs=split_names(self.inputs),
            labels=tuple(path.absolute() for path in to_paths(self.labels)),
            arms=arms,
            image_topic=self.image_topic,
            crop=self.crop,
            fps=self.fps,
            label_fps=self.label_fps,
            units=split_names(self.units),
            video_lag_s=self.video_lag_s,
            arrival_time=self.arrival_time,
            skip_labels=not self.reads_labels,
            requested_arms=tuple(parse_arms(arms)),
            signals=signals,
            requested_signals=signals,
            pause_topics=None if self.pause_topics is None else split_names(self.pause_topics),
            mirror=self.mirror,
        )

    def to_context(self) -> "ExecutionContext":
        from surgical_task_ros.compute.execution import ExecutionContext

        context = ExecutionContext(self.jobs, self.scheduler, self.seed, self.device)
        return context if self.progress is None else replace(context, progress=self.progress)


@dataclass(frozen=True, kw_only=True)
class _OutputOptions(CommonOptions):
    force: bool = declare_option(False, "Replace earlier outputs that have not been modified.")


@dataclass(frozen=True, kw_only=True)
class _BackboneOptions:
    backbone: str | None = declare_option(
        None,
        "The pretrained image network for phases: a name on the Hugging Face hub, a directory, an "
        "ONNX file, or ARCHITECTURE:FILE for a timm checkpoint. Default: "
        "facebook/dinov2-small,size=168,blocks=8.",
        metavar="NAME|DIR",
    )


@dataclass(frozen=True, kw_only=True)
class RecognitionMethodOptions(_BackboneOptions):
    """The options of the recognition methods, for `train` and `evaluate`."""

    video_features: str | None = declare_option(
        None,
        "The video features of the method learned. Default: flow for gestures, backbone for phases.",
        choices=("flow", "backbone"),
    )
    weak_labels: str | None = declare_option(
        None,
        "How clip-level labels are used: locate finds each task within its clip, and whole-clip "
        "assigns it to every tick. Default: locate.",
        choices=("locate", "whole-clip"),
    )
    wavelet: str | None = declare_option(
        None, "The wavelet of the method quellec, by its PyWavelets name. Default: haar."
    )
    rate_hz: float | None = declare_option(
        None,
        "The tick rate in Hz. Default: 10 for gestures, 1 for phases.",
        flag="--rate",
        metavar="HZ",
    )


@dataclass(frozen=True, kw_only=True)
class SegmentationMethodOptions(_BackboneOptions):
    """The options of the segmentation methods, for `segment` and `evaluate`."""

    span_s: float | None = declare_option(
        None,
        "The typical segment duration of the method auto, in seconds. Default: estimated.",
        flag="--span",
        metavar="S",
    )
    clusters: int | None = declare_option(
        None, "The cluster count of the method auto, in place of a duration.", metavar="N"
    )
    denoise: bool | None = declare_option(
        None, "Apply wavelet denoising in tsc-scae, tsc or gmm. Default: only in tsc-scae."
    )
    pmdd: bool | None = declare_option(
        None, "Merge similar adjacent segments afterwards. Default: only in tsc-scae."
    )
    autoencoder: PathLike | None = declare_option(
        None, "An earlier output directory of segment, whose autoencoder is reused.", metavar="DIR"
    )


@dataclass(frozen=True)
class InspectOptions(CommonOptions):
    data: PathOrPaths = declare_option(
        MISSING, "Recordings, directories that contain them, or model directories.", metavar="DATA"
    )


@dataclass(frozen=True)
class ReadOptions(CommonOptions):
    recording: PathLike = _declare_recording()
    _: KW_ONLY
    rate_hz: float | None = declare_option(
        None, "The output rate in Hz. Default: the video's, or at most 30 without video."
    )


@dataclass(frozen=True)
class TrainOptions(RecognitionMethodOptions, _OutputOptions):
    data: PathOrPaths = _declare_data()
    out: PathLike | None = _declare_out(None, "The model directory to write.", "MODEL")
    _: KW_ONLY
    method: str = declare_option(
        recognition.DEFAULT_METHOD, "The recognition method.", choices=recognition.METHODS
    )


@dataclass(frozen=True)
class TeachOptions(_OutputOptions):
    model: Model | PathLike = declare_option(
        MISSING, "The model to start from. It is not modified.", metavar="MODEL"
    )
    data: PathOrPaths = declare_option(
        (), "Recordings, or directories of them, whose labeled spans are added.", metavar="DATA"
    )
    out: PathLike | None = _declare_out(None, "The model directory to write.", "MODEL2")
    _: KW_ONLY
    forget: str | Sequence[str] = declare_option(
        (), "Tasks or recordings to remove from the archives first.", metavar="NAME"
    )


@dataclass(frozen=True)
class RecognizeOptions(_OutputOptions):
    reads_labels = False

    model: Model | PathLike = declare_option(MISSING, "The model to run.", metavar="MODEL")
    recording: PathOrPaths = _declare_data()
    out: PathLike | None = _declare_out(
        None, "The label file to write, or a directory for several recordings.", "LABELS.csv|DIR"
    )
    _: KW_ONLY
    hindsight: bool = _declare_hindsight()
    bag: PathLike | None = declare_option(None, "A rosbag2 to write the recognizer's messages to.")
    video: PathLike | None = declare_option(
        None, "A video file to write, with the task overlay.", metavar="VIDEO.mp4"
    )
    ticks: PathLike | None = declare_option(
        None,
        "A table to write, with each tick's status, forecast and probabilities.",
        metavar="FILE.csv",
    )


@dataclass(frozen=True)
class SegmentOptions(SegmentationMethodOptions, _OutputOptions):
    reads_labels = False

    data: PathOrPaths = _declare_data()
    out: PathLike | None = _declare_out(
        None, "The directory for each recording's NAME.csv, the segmenter and the review page."
    )
    _: KW_ONLY
    method: str = declare_option(
        segmentation.DEFAULT_METHOD, "The segmentation method.", choices=segmentation.METHODS
    )
    model: PathLike | None = declare_option(
        None,
        "An earlier output directory, whose clusters are applied without fitting. A segment "
        "duration or cluster count then selects another hierarchy level.",
        metavar="DIR",
    )
    export: bool = declare_option(False, "Also write each segment's timestamps and kinematics.")
    page: bool = declare_option(True, "Write the review page.")
    bag: PathLike | None = declare_option(None, "A rosbag2 to write the boundary messages to.")


@dataclass(frozen=True)
class SearchOptions(_BackboneOptions, _OutputOptions):
    reads_labels = False

    data: PathOrPaths = _declare_data()
    query: PathLike = declare_option(
        MISSING,
        "The clip's recording: a path, or the name of one in DATA.",
        flag="--query",
        metavar="RECORDING",
    )
    start_s: float = declare_option(MISSING, "The clip's start.", flag="--start", metavar="S")
    end_s: float = declare_option(MISSING, "The clip's end.", flag="--end", metavar="S")
    _: KW_ONLY
    top: int = declare_option(10, "The number of matches.", limits=(1, 1000), metavar="N")
    model: Model | PathLike | None = declare_option(
        None, "A model whose predictions are compared too.", metavar="MODEL"
    )
    out: PathLike | None = _declare_out(None, "A directory for a page that plays the matches.")


@dataclass(frozen=True)
class EvaluateOptions(RecognitionMethodOptions, SegmentationMethodOptions, _OutputOptions):
    data: PathOrPaths = _declare_data()
    _: KW_ONLY
    method: str = declare_option(
        recognition.DEFAULT_METHOD,
        "The recognition or segmentation method to evaluate.",
        choices=(*recognition.METHODS, *segmentation.METHODS),
    )
    predicted: PathLike | None = declare_option(
        None, "A label file or directory to score, in place of a method.", metavar="DIR"
    )
    model: Model | PathLike | Iterable[Model | PathLike] = declare_option(
        (), "Trained models to score side by side, in place of a method.", metavar="MODEL"
    )
    split: str = declare_option(
        "",
        "What each fold holds out. Default: surgeon, if the surgeons are known.",
        choices=("surgeon", "recording"),
    )
    folds: CommaSeparated = declare_option(
        (), "The surgeons or recordings to hold out. Default: all.", metavar="NAME,…"
    )
    hindsight: bool = _declare_hindsight()
    report: PathLike | None = declare_option(
        None,
        "A directory for a page with timelines, the confusion matrix and ROC curves.",
        metavar="DIR",
    )
    gate: CommaSeparated = declare_option(
        (), "Tasks for which to run the device gate over a parameter grid.", metavar="TASK,…"
    )
    false_on: float | None = declare_option(
        None,
        "Select the best gate parameters with at most this false-on time, in seconds per minute.",
        metavar="SECONDS_PER_MINUTE",
    )
    out: PathLike | None = _declare_out(
        None, "A parameter file to write that selection to.", "FILE"
    )


@dataclass(frozen=True)
class ConvertOptions(_OutputOptions):
    recording: PathLike = _declare_recording()
    out: PathLike = _declare_out(
        MISSING, "The bag directory BAG to write. Labels go beside it, in BAG.csv.", "BAG"
    )


@dataclass(frozen=True)
class ExportOptions(_OutputOptions):
    data: PathOrPaths = _declare_data()
    out: PathLike = _declare_out(
        MISSING,
        "The directory to write. A LeRobot export can be read as recordings, the others as labels.",
    )
    _: KW_ONLY
    format: str = declare_option(
        "lerobot", "The tool to export for.", choices=("lerobot", "boris", "elan", "label-studio")
    )
    episodes: str = declare_option(
        "recordings", "What a LeRobot episode is.", choices=("recordings", "spans")
    )
    tasks: CommaSeparated = declare_option(
        (), "Export only the spans of these tasks.", metavar="TASK,…"
    )
    where: str | Sequence[str] = declare_option(
        (),
        "Export only the spans with this value in a column of their labels or of recordings.csv.",
        metavar="COLUMN=VALUE",
    )
    drop_outliers: bool = declare_option(
        False, "Leave out the spans that are far from the others of their task, and list them."
    )
    rate_hz: int | None = declare_option(
        None,
        "The frame rate of a LeRobot export, in Hz. Default: that of the first recording's video.",
        limits=(1, 1000),
        flag="--rate",
        metavar="HZ",
    )


@dataclass(frozen=True)
class ReportOptions(_OutputOptions):
    data: PathOrPaths = _declare_data()
    out: PathLike = _declare_out(MISSING, "The directory for index.html and its files.")
    _: KW_ONLY
    model: Model | PathLike | None = declare_option(
        None, "A model whose predicted labels and probabilities are shown."
    )
    hindsight: bool = _declare_hindsight()
    group_by: str = declare_option(
        "", "Compare groups of recordings, by this column of recordings.csv.", metavar="COLUMN"
    )
    reference: str = declare_option(
        "",
        "The group from which distances are measured. Default: expert, or else the first.",
        metavar="GROUP",
    )


@dataclass(frozen=True)
class ReviewOptions(CommonOptions):
    data: PathOrPaths = _declare_data()
    out: PathLike = _declare_out(
        MISSING, "The directory that stores each recording's NAME.csv: new, or written by segment."
    )
    _: KW_ONLY
    model: Model | PathLike | None = declare_option(None, "A model for the initial suggestions.")
    port: int = declare_option(0, "The port to listen on. Default: any free port.")
