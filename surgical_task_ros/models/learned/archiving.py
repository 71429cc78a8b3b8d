"""Builds each task's archive from the embeddings of labeled ticks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.samples import Array
from surgical_task_ros.models.archive import Archive, sample_rows
from surgical_task_ros.models.examples import Example, build_archive
from surgical_task_ros.models.learned.config import EMBEDDINGS_KEY, HINDSIGHT_SUFFIX, LearnedConfig
from surgical_task_ros.models.learned.encoder import LearnedEncoder


def extend_archives(
    encoder: LearnedEncoder,
    archives: Sequence[Archive],
    examples: Sequence[Example],
    tasks: Sequence[str],
    config: LearnedConfig,
) -> list[Archive]:
    """Return `archives`, and any new ones, with the entries of `examples` appended.

    Existing entries keep their order, and each example is sampled independently of the others, so
    removing a recording gives exactly the archives that would exist without it.
    """
    by_task = {archive.task: archive for archive in archives}
    for example in examples:
        for added in build_archives(encoder, [example], tasks, config, ExecutionContext(jobs=1)):
            existing = by_task.get(added.task)
            by_task[added.task] = added if existing is None else existing.concatenate(added)
    return [by_task[task] for task in (*tasks, "") if task in by_task]


def build_archives(
    encoder: LearnedEncoder,
    examples: Sequence[Example],
    tasks: Sequence[str],
    config: LearnedConfig,
    context: ExecutionContext,
) -> list[Archive]:
    """Return the nonempty archives of a sample of each class of the examples' ticks."""
    candidates = [
        np.flatnonzero(example.known & example.table.get_any_block_mask(encoder.blocks))
        for example in examples
    ]
    active = np.concatenate(
        [example.active[ticks] for example, ticks in zip(examples, candidates, strict=True)]
    )
    example_indices = np.repeat(np.arange(len(examples)), [len(ticks) for ticks in candidates])
    rows = sample_rows(active, example_indices, config.entries_per_class)
    ticks = np.concatenate(candidates)
    if encoder.config.phases:  # Also every frame that is not redundant with the previous entry.
        stride = max(1, round(encoder.config.decorrelation_s / examples[0].table.period_s))
        rows = np.union1d(rows, np.flatnonzero(ticks % stride == 0))
    ticks, example_indices = ticks[rows], example_indices[rows]
    selections = [
        (examples[index], ticks[example_indices == index]) for index in np.unique(example_indices)
    ]
    if not selections:
        return []
    embeddings = context.map_valid(
        partial(_embed_ticks, encoder, config), selections, "building the archives"
    )
    combined = build_archive(
        "",
        EMBEDDINGS_KEY,
        tasks,
        [(*selection, vectors) for selection, vectors in zip(selections, embeddings, strict=True)],
    )
    masks = dict(zip(tasks, combined.active.T, strict=True)) | {"": ~combined.active.any(1)}
    return [
        replace(combined.select_rows(np.flatnonzero(mask)), task=task)
        for task, mask in masks.items()
        if mask.any()
    ]


def _embed_ticks(
    encoder: LearnedEncoder, config: LearnedConfig, selection: tuple[Example, Array]
) -> dict[str, Array]:
    """Return (ticks, size) vectors by view. Live views lag, to offset the decoder's latency."""
    table, ticks = selection[0].table, selection[1]
    earlier_ticks = np.maximum(0, ticks - round(config.look_ahead_s / table.period_s))
    vectors = {}
    for view, embeddings in encoder.embed_table(table).items():
        is_lagged = ~np.isnan(embeddings[earlier_ticks, 0]) & (not view.endswith(HINDSIGHT_SUFFIX))
        vectors[view] = embeddings[np.where(is_lagged, earlier_ticks, ticks)]
    return vectors
