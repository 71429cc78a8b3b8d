"""Assembly of a `Recording` from its data files, its labels and its row in `recordings.csv`."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.mirror import pair_arms
from surgical_task_ros.core.samples import KINEMATICS, filter_arms, get_jaw_input, get_modality
from surgical_task_ros.io.annotations.discovery import attach_external_labels, get_cholec80_path
from surgical_task_ros.io.annotations.phases import CHOLEC80_FPS
from surgical_task_ros.io.discovery import RecordingEntry, is_dvrk_session
from surgical_task_ros.io.kinematics.jigsaws import (
    ARM_COLUMN_OFFSETS,
    JigsawsKinematics,
    JigsawsTrial,
)
from surgical_task_ros.io.kinematics.table import (
    KINEMATICS_SUFFIX,
    list_signal_columns,
    open_kinematics_table,
)
from surgical_task_ros.io.metadata import MetadataReader
from surgical_task_ros.io.names import find_file
from surgical_task_ros.io.recording import Crop, ReadConfig, Recording, SampleSource
from surgical_task_ros.io.rosbag.parts import is_bag_directory, is_bag_file
from surgical_task_ros.io.topics import select_arms
from surgical_task_ros.io.video.image_sequence import ImageSequence
from surgical_task_ros.io.video.reader import VideoFile, is_video_file


def open_recording(
    entry: RecordingEntry, config: ReadConfig, metadata: MetadataReader
) -> Recording:
    recording = _open_sources(entry, config)
    inputs = tuple(name for name in recording.inputs if config.is_enabled(get_modality(name)))
    if not inputs:
        expected = " or ".join(config.inputs) or "video and no PSM (see --arms)"
        raise InputError("; ".join([f"{entry.path}: has no {expected}", *recording.warnings]))
    signals = tuple(spec for spec in config.signals if any(map(spec.owns_input, inputs)))
    recording = replace(
        recording,
        inputs=inputs,
        requested_inputs=config.requested_inputs,
        signals=signals,
        is_mirrored=config.mirror,
    )
    if not config.skip_labels:
        recording = attach_external_labels(
            recording, entry.directory, config.labels, config.label_fps
        )
    recording = metadata.apply(recording, entry)
    if recording.is_mirrored:
        _check_jaws_can_be_exchanged(recording)
    if config.video_lag_s is not None:
        recording = replace(recording, video_lag_s=config.video_lag_s)
    return replace(recording, crop=Crop.parse(config.crop)) if config.crop else recording


def _check_jaws_can_be_exchanged(recording: Recording) -> None:
    for arm, partner in pair_arms(filter_arms(recording.inputs)).items():
        if (
            get_jaw_input(arm) in recording.inputs
            and get_jaw_input(partner) not in recording.inputs
        ):
            raise InputError(
                f"{recording.path}: cannot be mirrored, since {arm} has a jaw and {partner} has none"
            )


def get_kinematics_path(path: Path) -> Path:
    """Return the path of the `NAME.kinematics.csv` that belongs to the recording at `path`."""
    if path.is_dir():
        return find_file(path.parent, path.name, KINEMATICS_SUFFIX)
    is_table = path.name.lower().endswith(KINEMATICS_SUFFIX)
    return path if is_table else find_file(path.parent, path.stem, KINEMATICS_SUFFIX)


def _open_sources(entry: RecordingEntry, config: ReadConfig) -> Recording:
    path, name = entry.path, entry.name
    if entry.episode:
        from surgical_task_ros.io.lerobot.reader import open_episode

        return open_episode(entry.episode, name, config)
    if path.is_dir() and is_dvrk_session(path):
        from surgical_task_ros.io.rosbag.dvrk_session import open_dvrk_session

        return open_dvrk_session(path, name, config)
    recording = Recording(name, path, (), ())
    sources: list[SampleSource]
    if entry.trial:
        sources, warnings = _open_jigsaws_trial(entry.trial, config), []
    elif is_bag_directory(path) if path.is_dir() else is_bag_file(path):
        from surgical_task_ros.io.rosbag.reader import open_bag

        bag = open_bag(path, config, entry.parts)
        sources, warnings = list(bag.sources), bag.warnings
        recording = replace(
            recording,
            setpoint_sources=tuple(bag.setpoint_sources),
            pause_sources=tuple(bag.pause_sources),
            list_signal_sources=bag.list_signal_sources,
        )
    else:
        sources, warnings = _open_video_and_kinematics(path, config)
        list_columns = partial(list_signal_columns, get_kinematics_path(path))
        recording = replace(recording, list_signal_sources=list_columns)
    inputs = tuple(name for source in sources for name in source.inputs)
    return replace(recording, sources=tuple(sources), inputs=inputs, warnings=tuple(warnings))


def _open_jigsaws_trial(trial: JigsawsTrial, config: ReadConfig) -> list[SampleSource]:
    sources: list[SampleSource] = []
    if video_path := trial.find_video(config.image_topic):
        sources.append(VideoFile(video_path))
    if trial.kinematics_path.exists():
        selected = select_arms(ARM_COLUMN_OFFSETS, config.arms)
        arms = tuple(arm for arm in selected if arm in ARM_COLUMN_OFFSETS)
        sources.append(JigsawsKinematics(trial.kinematics_path, arms))
    return sources


def _open_video_and_kinematics(
    path: Path, config: ReadConfig
) -> tuple[list[SampleSource], list[str]]:
    """Return the sources and the warnings."""
    video: VideoFile | ImageSequence | None = None
    warnings = []
    if path.is_dir():
        default_fps = CHOLEC80_FPS if get_cholec80_path(path.parent, path.name).exists() else None
        if not (fps := config.fps or default_fps):
            raise InputError(f"{path}: specify --fps, the rate at which its frames are numbered")
        video = ImageSequence(path, fps)
    elif is_video_file(path):
        video = VideoFile(path)
        warnings += video.get_warnings()
    sources: list[SampleSource] = [video] if video else []
    table_path = get_kinematics_path(path)
    if table_path.exists() and (config.is_enabled(KINEMATICS) or config.signals or not video):
        video_duration_s = video.get_declared_duration_s() if video else None
        tables, table_warnings = open_kinematics_table(table_path, config, video_duration_s)
        sources += tables
        warnings += table_warnings
    return sources, warnings
