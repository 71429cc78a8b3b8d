"""Conversion of an episode's per-frame text to labels."""

import json
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from surgical_task_ros.core.spans import Labels, Span, find_runs
from surgical_task_ros.io.annotations.base import AUTHOR_COLUMN, BY_MODEL, LabelEntry, build_labels
from surgical_task_ros.io.lerobot.layout import (
    ATTRIBUTES_KEY,
    SUBTASK_KEY,
    Episode,
    read_episode_columns,
    read_json_lines,
    translate_dataset_errors,
)
from surgical_task_ros.storage.filesystem import open_utf8_alias

_LANGUAGE_KEY, _TASK_INDEX_KEY = "language_persistent", "task_index"
_PREFERRED_KEYS = (SUBTASK_KEY, f"{SUBTASK_KEY}_index", _LANGUAGE_KEY, "instruction.text")


def create_label_reader(episode: Episode, warnings: list[str]) -> Callable[[float], Labels] | None:
    """Return a reader of the subtasks, else of any other text, else of the tasks if several."""
    features = episode.info["features"]
    text_keys = [
        key for key in features if features[key]["dtype"] == "string" and ".meta." not in key
    ]
    keys = list(dict.fromkeys([*filter(features.__contains__, _PREFERRED_KEYS), *text_keys]))
    if episode.info.get("total_tasks", 0) > 1:
        keys.append(_TASK_INDEX_KEY)
    if not keys:
        return None
    if unused_keys := [
        key for key in keys[1:] if key not in (f"{SUBTASK_KEY}_index", _TASK_INDEX_KEY)
    ]:
        warnings.append(f"using {keys[0]} as the labels, not {', '.join(unused_keys)}")
    return partial(_read_labels, episode, keys[0])


def _read_labels(episode: Episode, key: str, duration_s: float) -> Labels:
    file, fps = episode.data_path, episode.info["fps"]
    columns = read_episode_columns(file, episode.index, [key])
    with translate_dataset_errors(file):
        values, times_s = columns[key], np.array(columns["frame_index"]) / fps
        if key == _LANGUAGE_KEY:  # Every frame repeats all of the episode's rows.
            rows = [row for row in values[0] or [] if row["style"] == SUBTASK_KEY]
            rows.sort(key=lambda row: row["timestamp"])
            starts_s = [row["timestamp"] - 0.5 / fps for row in rows]
            texts = ["?", *(row["content"] for row in rows)]
            values = [texts[index] for index in np.searchsorted(starts_s, times_s)]
        values = [value[0] if isinstance(value, list) else value for value in values]
        if key.endswith("_index"):
            values = list(map(_read_lookup_table(episode.root, key).get, values))
        tasks = np.array([(value or "").strip() for value in values])
    edges_s = np.r_[times_s, times_s[-1:] + 1 / fps].tolist()
    is_predicted = episode.metadata.get(AUTHOR_COLUMN) == BY_MODEL
    with translate_dataset_errors(file):
        attributes = {
            (frame, task): tuple(values.items())
            for frame, task, values in json.loads(episode.metadata.get(ATTRIBUTES_KEY) or "[]")
        }
    # Adjacent spans of one task differ only in their attributes.
    edges = sorted({*(e for run in find_runs(tasks) for e in run), *(f for f, _ in attributes)})
    entries = []
    for start, stop in pairwise(edge for edge in edges if edge <= len(tasks)):
        if task := str(tasks[start]):
            span = Span(
                edges_s[start], edges_s[stop], task, attributes=attributes.get((start, task), ())
            )
            entries.append(LabelEntry(f"frame {start}", span, is_predicted))
    return build_labels(file, entries, duration_s)


def _read_lookup_table(root: Path, key: str) -> dict[int, str]:
    """Return the text of each `task_index` or `subtask_index`."""
    from pyarrow import parquet

    path = root / "meta" / f"{key.removesuffix('_index')}s.parquet"
    with open_utf8_alias(path.parent) as directory:
        rows = (
            parquet.read_table(directory / path.name).to_pylist()
            if path.exists()
            else read_json_lines(path.with_suffix(".jsonl"))
        )
    return {
        row[key]: next(value for value in row.values() if isinstance(value, str)) for row in rows
    }
