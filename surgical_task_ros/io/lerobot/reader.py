"""Sample sources for the episodes of a LeRobot dataset."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from surgical_task_ros.core.chunks import SampleChunk, expand_chunks
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import KINEMATICS, VIDEO, Frame, Sample, to_ns
from surgical_task_ros.io.kinematics.chunks import ColumnLayout, convert_to_ns
from surgical_task_ros.io.kinematics.columns import find_arm_columns, list_other_columns
from surgical_task_ros.io.lerobot.dimensions import ACTION_KEY, list_names, select_features
from surgical_task_ros.io.lerobot.labels import create_label_reader
from surgical_task_ros.io.lerobot.layout import (
    FRAME_IDS_KEY,
    INFO_PATH,
    SURGEON_KEY,
    Episode,
    read_episode_columns,
    translate_dataset_errors,
)
from surgical_task_ros.io.messages import decode_image_file
from surgical_task_ros.io.recording import ReadConfig, Recording, SampleSource
from surgical_task_ros.io.signals import select_signal_columns
from surgical_task_ros.io.units import Units
from surgical_task_ros.io.video.reader import VideoFile

_MAX_EXTRA_FRAME_COUNT = 1.5  # By which a video may differ from its episode, through rounding.
_MAX_MISSING_VIDEO_S = 0.5
_MIN_TOOL_DISTANCE_M = 0.005  # From the camera or the remote center. A step of motion is shorter.


@dataclass(frozen=True)
class _ParquetSource:
    file: Path
    episode_index: int
    fps: float
    keys: tuple[str, ...]

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.file,)

    def read_columns(self) -> dict[str, list[Any]]:
        return read_episode_columns(self.file, self.episode_index, list(self.keys))


@dataclass(frozen=True)
class StateSource(_ParquetSource):
    layout: ColumnLayout  # Of the concatenated features.
    frame_ids: Mapping[str, str]

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.layout.columns_by_input)

    def iter_chunks(self) -> Iterator[SampleChunk]:
        columns = self.read_columns()
        if not (row_count := len(columns["frame_index"])):
            return
        with translate_dataset_errors(self.file):
            stamps_ns = convert_to_ns(
                np.array([index / self.fps for index in columns["frame_index"]])
            )
            rows = np.column_stack([np.array(columns[key], float) for key in self.keys])
        if rows.shape[1] != (name_count := len(self.layout.headers)):
            raise InputError(f"{self.file}: has {rows.shape[1]} dimensions for {name_count} names")
        frame_ids = {arm: [frame_id] * row_count for arm, frame_id in self.frame_ids.items()}
        yield self.layout.build_chunk(stamps_ns, dict(enumerate(rows.T)), frame_ids)

    def iter_samples(self) -> Iterator[Sample]:
        return expand_chunks(self.iter_chunks())


@dataclass(frozen=True)
class ImageSource(_ParquetSource):
    """Frames that a dataset stores in its Parquet files instead of in a video."""

    inputs = (VIDEO,)

    def iter_samples(self) -> Iterator[Frame]:
        columns = self.read_columns()
        for index, image in zip(columns["frame_index"], columns[self.keys[0]], strict=True):
            data = np.frombuffer(image["bytes"] or b"", np.uint8)
            yield Frame(to_ns(index / self.fps), partial(decode_image_file, data, self.file))


def open_episode(episode: Episode, name: str, config: ReadConfig) -> Recording:
    warnings: list[str] = []
    with translate_dataset_errors(episode.root / INFO_PATH):
        sources = _open_camera(episode, config.image_topic, warnings)
        if config.is_enabled(KINEMATICS) or config.signals:
            sources += _open_arms(episode, config, warnings)
        reader = None if config.skip_labels else create_label_reader(episode, warnings)
        return Recording(
            name,
            episode.root,
            tuple(sources),
            tuple(name for source in sources for name in source.inputs),
            label_file=episode.data_path if reader else None,
            label_reader=reader,
            surgeon=episode.metadata.get(SURGEON_KEY) or "",
            warnings=tuple(warnings),
            list_signal_sources=partial(_list_signal_columns, episode),
        )


def _open_camera(episode: Episode, requested: str, warnings: list[str]) -> list[SampleSource]:
    features = episode.info["features"]
    keys = [key for key, feature in features.items() if feature["dtype"] in ("video", "image")]
    candidates = [key for key in keys if not requested or f".{key}".endswith(f".{requested}")]
    if keys and not candidates:
        raise InputError(f"{episode.root}: has no camera {requested}, only {', '.join(keys)}")
    if not candidates:
        return []
    best = min(candidates, key=_rank_camera)
    if len(keys) > 1 and not requested:
        warnings.append(f"using {best} of {', '.join(keys)} (see --image-topic)")
    if features[best]["dtype"] == "image":
        return [ImageSource(episode.data_path, episode.index, episode.info["fps"], (best,))]
    return [_open_video(episode, best, warnings)]


def _open_video(episode: Episode, key: str, warnings: list[str]) -> VideoFile:
    """Return the video for the episode's rows. As in LeRobot, both start together."""
    video = VideoFile(episode.get_video_path(key), time_range_s=episode.get_video_range_s(key))
    row_count, fps = episode.metadata.get("length"), episode.info["fps"]
    if not (row_count and (video_s := video.get_declared_duration_s())):
        return video
    extra_s = video_s - row_count / fps
    mismatch = (
        f"episode {episode.index} has {video_s * fps:.0f} frames of {key} for {row_count} rows"
    )
    if -extra_s > max(_MAX_MISSING_VIDEO_S, _MAX_EXTRA_FRAME_COUNT / fps):
        raise InputError(f"{episode.root}: {mismatch}")
    if extra_s <= _MAX_EXTRA_FRAME_COUNT / fps:
        return video
    warnings.append(f"{mismatch}: using the first {row_count}")
    start_s = video.time_range_s[0] if video.time_range_s else 0.0
    return VideoFile(video.path, time_range_s=(start_s, start_s + row_count / fps))


def _rank_camera(key: str) -> tuple[bool, bool, bool, bool, str]:
    return "depth" in key, "wrist" in key, "endo" not in key, "right" in key, key


def _list_signal_columns(episode: Episode) -> list[str]:
    return list_other_columns(list_names(select_features(episode.info, (), [])))


def _open_arms(episode: Episode, config: ReadConfig, warnings: list[str]) -> list[SampleSource]:
    features, info_path = (
        select_features(episode.info, config.arms, warnings),
        episode.root / INFO_PATH,
    )
    names = list_names(features)
    signal_columns = select_signal_columns(config.signals, names)
    arms, column_warnings = find_arm_columns(names, config.arms, info_path, signal_columns.values())
    warnings += column_warnings
    headers = tuple(header for headers in features.values() for header in headers)
    source = StateSource(
        episode.data_path,
        episode.index,
        episode.info["fps"],
        tuple(features),
        ColumnLayout(info_path, arms, signal_columns, headers, Units.parse(config.units)),
        json.loads(episode.metadata.get(FRAME_IDS_KEY) or "{}"),
    )
    if any(key.startswith(ACTION_KEY) for key in features):
        _check_poses_are_absolute(source)
    return [source] if source.inputs else []


def _check_poses_are_absolute(source: StateSource) -> None:
    """Raise `InputError` if the actions look like steps of motion, which their names do not say."""
    for chunk in source.iter_chunks():
        positions = np.vstack([chunk.values[arm.name][:, :3] for arm in source.layout.arms])
        if (np.linalg.norm(positions, axis=1) < _MIN_TOOL_DISTANCE_M).mean() > 0.9:
            raise InputError(
                f"{source.file}: only {ACTION_KEY} has poses, and its positions are near zero, so "
                "they seem to be relative motion; use --inputs video"
            )
