"""Builds each task's archive: a regular sample of the labeled ticks, in that task's space."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from surgical_task_ros.features.config import to_ticks
from surgical_task_ros.models.archive import Archive
from surgical_task_ros.models.examples import Example, build_archive
from surgical_task_ros.models.quellec.config import QuellecConfig
from surgical_task_ros.models.quellec.encoder import (
    VIEW,
    QuellecEncoder,
    compute_interval_means,
    compute_prefix_sums,
)


def build_archives(
    encoder: QuellecEncoder,
    projection_keys: Mapping[str, str],
    examples: Sequence[Example],
    tasks: Sequence[str],
    config: QuellecConfig,
    existing_entry_count: int = 0,
) -> list[Archive]:
    """Return an archive for each task in `projection_keys`, which indexes `encoder.projections`."""
    labeled_count = sum(int(example.known.sum()) for example in examples)
    max_stride = 1 + (existing_entry_count + labeled_count) // config.target_entry_count
    stride = min(to_ticks(config.entry_spacing_s), max_stride)
    stride = max(stride, math.ceil(labeled_count / config.max_entry_count))
    selected_ticks = [np.flatnonzero(example.known)[::stride] for example in examples]
    prefix_sums = [
        compute_prefix_sums(encoder.instant.transform_table(example.table)) for example in examples
    ]
    archives = []
    for task, key in projection_keys.items():
        projection, entries = encoder.projections[key], []
        intervals = np.round(projection.intervals_s * encoder.rate_hz).astype(int)
        for example, sums, ticks in zip(examples, prefix_sums, selected_ticks, strict=True):
            vectors = projection.transform(compute_interval_means(sums, ticks, intervals))
            entries.append((example, ticks, {VIEW: vectors}))
        archives.append(build_archive(task, key, tasks, entries))
    return archives
