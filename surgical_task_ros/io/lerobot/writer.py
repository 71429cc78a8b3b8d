"""Writing of a LeRobot dataset in format 3, with separate files for each recording."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError, map_valid
from surgical_task_ros.core.samples import VIDEO, Array, Frame, is_signal
from surgical_task_ros.core.spans import sort_naturally
from surgical_task_ros.io.annotations.base import AUTHOR_COLUMN, BY_MODEL
from surgical_task_ros.io.input_selection import describe_missing_inputs, select_common_inputs
from surgical_task_ros.io.lerobot import layout
from surgical_task_ros.io.lerobot.episodes import (
    CAMERA_KEY,
    EpisodeData,
    build_episodes,
    get_state_names,
)
from surgical_task_ros.io.probe import StreamInfo, probe_streams
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.io.resampling import get_default_rate_hz
from surgical_task_ros.io.video.writer import select_encoder
from surgical_task_ros.storage.filesystem import open_utf8_alias

_FILES_PER_CHUNK = 1000
_FILE_STEM = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA_PATH, _VIDEO_PATH = f"data/{_FILE_STEM}.parquet", f"videos/{{video_key}}/{_FILE_STEM}.mp4"
_TASK = "Surgical demonstration"
_PERCENTILES = (1, 10, 50, 90, 99)
_INDEX_KEYS = ("frame_index", "episode_index", "index", "task_index", "subtask_index")


def write_dataset(
    directory: Path,
    recordings: Sequence[Recording],
    fps: int | None,
    context: ExecutionContext,
    *,
    by_span: bool = False,
) -> list[str]:
    """Write the episodes of each recording that has the common inputs, and return those names."""
    layout.require_pyarrow("export")
    inputs = tuple(select_common_inputs(recordings))
    recordings = map_valid(partial(_require_inputs, inputs), recordings)
    reference, streams = _probe_first_valid(recordings)
    fps = fps or max(1, round(get_default_rate_hz(streams or probe_streams(reference))))
    height = width = 0
    if isinstance(frame := next(reference.iter_samples([VIDEO]), None), Frame):
        height, width = (side + side % 2 for side in frame.pixels().shape[:2])
    jobs = [(recording, directory / f"{index}.mp4") for index, recording in enumerate(recordings)]
    build = partial(build_episodes, fps, (width, height), by_span)
    groups = list(filter(None, context.map_valid(build, jobs, "exporting")))
    if not (episodes := [episode for group in groups for episode in group]):
        raise InputError(f"{recordings[0].path}: no span contains a frame at {fps} Hz (see --rate)")
    subtasks = sort_naturally({subtask for episode in episodes for subtask in episode.subtasks})
    tasks = sort_naturally(set(map(_get_task, episodes)))
    rows: list[dict[str, Any]] = []
    frame_count = 0
    for file_number, group in enumerate(groups):
        counts = len(rows), frame_count
        rows += _write_recording(directory, group, file_number, counts, fps, (tasks, subtasks))
        frame_count = rows[-1]["dataset_to_index"]
    for _, video_path in jobs:
        video_path.unlink(missing_ok=True)  # Remains only if its recording failed midway.
    _write_parquet(
        directory / "meta/episodes/chunk-000/file-000.parquet",
        {key: [row.get(key) for row in rows] for key in dict.fromkeys(chain(*rows))},
    )
    _write_lookup_table(directory, "task", tasks)
    _write_lookup_table(directory, layout.SUBTASK_KEY, subtasks)
    features = {
        key: np.concatenate([episode.features[key] for episode in episodes])
        for key in episodes[0].features
    }
    (directory / "meta/stats.json").write_text(json.dumps(_compute_statistics(features), indent=1))
    info = {
        "codebase_version": "v3.0",
        "robot_type": None,
        "total_episodes": len(episodes),
        "total_frames": frame_count,
        "total_tasks": len(tasks),
        "chunks_size": _FILES_PER_CHUNK,
        "data_files_size_in_mb": 100,
        "video_files_size_in_mb": 200,
        "fps": fps,
        "splits": {"train": f"0:{len(episodes)}"},
        "data_path": _DATA_PATH,
        "video_path": _VIDEO_PATH if VIDEO in inputs else None,
        "features": _describe_features(inputs, fps, width, height),
    }
    (directory / layout.INFO_PATH).write_text(json.dumps(info, indent=1))
    return [group[0].name for group in groups]


def _require_inputs(inputs: tuple[str, ...], recording: Recording) -> Recording:
    """Return `recording` restricted to `inputs`, or raise `InputError` if it lacks one."""
    if message := describe_missing_inputs(recording, recording.inputs, inputs):
        raise InputError(message)
    return replace(recording, inputs=inputs)


def _probe_first_valid(recordings: Sequence[Recording]) -> tuple[Recording, list[StreamInfo]]:
    """Return the first valid recording and its streams, or else the first and no streams."""
    for recording in recordings:
        with suppress(InputError, OSError):
            return recording, probe_streams(recording)
    return recordings[0], []


def _get_task(episode: EpisodeData) -> str:
    return episode.span.task if episode.span else _TASK


def _write_recording(
    directory: Path,
    episodes: Sequence[EpisodeData],
    file_number: int,
    counts: tuple[int, int],
    fps: int,
    names: tuple[Sequence[str], Sequence[str]],
) -> list[dict[str, Any]]:
    """Write the files of one recording's episodes, and return their metadata rows.

    `counts` are the episodes and frames before them, and `names` the data set's tasks and subtasks.
    """
    chunk_index, file_index = divmod(file_number, _FILES_PER_CHUNK)
    location = {"chunk_index": chunk_index, "file_index": file_index}
    task_indices, subtask_indices = ({name: i for i, name in enumerate(part)} for part in names)
    (first_index, start), rows, tables = counts, [], []
    for number, episode in enumerate(episodes):
        length = len(episode.subtasks)
        frame_indices = np.arange(length)
        features = {key: values for key, values in episode.features.items() if key != CAMERA_KEY}
        tables.append(
            features
            | {
                layout.SUBTASK_KEY: np.array(episode.subtasks, object),
                "timestamp": (frame_indices / fps).astype(np.float32),
                "frame_index": frame_indices,
                "episode_index": np.full(length, first_index + number),
                "index": start + frame_indices,
                "task_index": np.full(length, task_indices[_get_task(episode)]),
                "subtask_index": np.array([subtask_indices[name] for name in episode.subtasks]),
            }
        )
        indices = {"episode_index": first_index + number, "dataset_from_index": start}
        indices["dataset_to_index"] = (start := start + length)
        rows.append(indices | _describe_episode(episode, number, location, fps))
    columns = {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}
    _write_parquet(directory / _DATA_PATH.format(**location), columns)
    if source_path := episodes[0].video_path:
        video_path = directory / _VIDEO_PATH.format(video_key=CAMERA_KEY, **location)
        video_path.parent.mkdir(parents=True, exist_ok=True)
        source_path.rename(video_path)
    return rows


def _describe_episode(
    episode: EpisodeData, number: int, location: Mapping[str, int], fps: int
) -> dict[str, Any]:
    """Return the metadata of the episode that is `number`, from 0, in its recording's files."""
    row: dict[str, Any] = {
        "tasks": [_get_task(episode)],
        "length": len(episode.subtasks),
        **{f"data/{key}": value for key, value in location.items()},
        "meta/episodes/chunk_index": 0,
        "meta/episodes/file_index": 0,
        layout.RECORDING_KEY: episode.name,
        layout.SURGEON_KEY: episode.surgeon,
        layout.FRAME_IDS_KEY: json.dumps(episode.frame_ids),
        layout.ATTRIBUTES_KEY: json.dumps(episode.attributes),
        AUTHOR_COLUMN: BY_MODEL if episode.is_predicted else "",
    }
    if span := episode.span:
        row |= {layout.SPAN_INDEX_KEY: number + 1, "start_s": span.start_s, "end_s": span.end_s}
        row |= {f"label/{title}": text for title, text in span.attributes}
    if episode.video_path:
        start, stop = episode.video_offset, episode.video_offset + len(episode.subtasks)
        video_location = {**location, "from_timestamp": start / fps, "to_timestamp": stop / fps}
        row |= {f"videos/{CAMERA_KEY}/{key}": value for key, value in video_location.items()}
    for key, statistics in _compute_statistics(episode.features).items():
        row |= {f"stats/{key}/{name}": values for name, values in statistics.items()}
    return row


def _describe_features(inputs: Sequence[str], fps: int, width: int, height: int) -> dict[str, Any]:
    features: dict[str, Any] = {}
    if VIDEO in inputs:
        info = {
            "height": height,
            "width": width,
            "codec": select_encoder().codec,
            "pix_fmt": "yuv420p",
        }
        info |= {"is_depth_map": False, "fps": fps, "channels": 3}
        features[CAMERA_KEY] = {
            "dtype": "video",
            "shape": [height, width, 3],
            "names": ["height", "width", "channels"],
            "info": {f"video.{key}": value for key, value in info.items()} | {"has_audio": False},
        }
    commanded_inputs = [name for name in inputs if not is_signal(name)]
    for key, selected in ((layout.STATE_KEY, inputs), ("action", commanded_inputs)):
        if names := get_state_names(selected):
            features[key] = {"dtype": "float32", "shape": [len(names)], "names": names}
    scalar_dtypes = {layout.SUBTASK_KEY: "string", "timestamp": "float32"}
    for key, dtype in (scalar_dtypes | dict.fromkeys(_INDEX_KEYS, "int64")).items():
        features[key] = {"dtype": dtype, "shape": [1], "names": None}
    return features


def _compute_statistics(features: Mapping[str, Array]) -> dict[str, dict[str, Any]]:
    """Return each feature's statistics over its first axis, which policies use to normalize."""
    return {key: _describe_values(values) for key, values in features.items()}


def _describe_values(values: Array) -> dict[str, Any]:
    minimum, maximum, *percentiles = np.percentile(values, (0, 100, *_PERCENTILES), axis=0).tolist()
    return {
        "min": minimum,
        "max": maximum,
        "mean": values.mean(0).tolist(),
        "std": values.std(0).tolist(),
        **{f"q{rank:02}": row for rank, row in zip(_PERCENTILES, percentiles, strict=True)},
        "count": [len(values)],
    }


def _write_lookup_table(directory: Path, name: str, texts: Sequence[str]) -> None:
    """Write `meta/NAMEs.parquet`. LeRobot reads it with pandas, and needs `texts` as the index."""
    fields = [
        {"name": key, "field_name": key, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for key, kind, dtype in ((f"{name}_index", "int64", "int64"), (name, "unicode", "object"))
    ]
    metadata = {"index_columns": [name], "column_indexes": [], "columns": fields}
    columns = {f"{name}_index": np.arange(len(texts)), name: texts}
    _write_parquet(directory / f"meta/{name}s.parquet", columns, {"pandas": json.dumps(metadata)})


def _write_parquet(
    path: Path, columns: Mapping[str, Any], metadata: dict[str, str] | None = None
) -> None:
    import pyarrow
    from pyarrow import parquet

    arrays = {
        key: pyarrow.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        if isinstance(values, np.ndarray) and values.ndim == 2
        else values
        for key, values in columns.items()
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_utf8_alias(path.parent) as directory:
        parquet.write_table(pyarrow.table(arrays, metadata=metadata), directory / path.name)
