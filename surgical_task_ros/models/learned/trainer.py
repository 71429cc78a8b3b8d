"""Trains the encoder: an ensemble of networks for each view, and the PCA of their states."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.compute.linalg import Pca
from surgical_task_ros.compute.torch_setup import is_gpu, resolve_device
from surgical_task_ros.compute.workers import run_in_processes
from surgical_task_ros.core.samples import KINEMATICS, Array, is_signal, list_primary_inputs
from surgical_task_ros.core.spans import find_runs
from surgical_task_ros.features.config import BACKBONE, FLOW, PATCHES
from surgical_task_ros.features.kinematics import gather_kinematics
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.models.archive import Archive
from surgical_task_ros.models.base import TrainingSet
from surgical_task_ros.models.examples import UNKNOWN
from surgical_task_ros.models.learned.archiving import build_archives
from surgical_task_ros.models.learned.classifier import DistanceClassifier
from surgical_task_ros.models.learned.config import FRAME_VIEW, TEMPORAL_VIEW, LearnedConfig
from surgical_task_ros.models.learned.encoder import LearnedEncoder, ViewInputs
from surgical_task_ros.models.learned.windows import TrainingSequence
from surgical_task_ros.models.recording_info import RecordingInfo

_MAX_PCA_TICKS = 15_000  # Bounds the time of the PCA.


def fit_encoder_and_archives(
    data: TrainingSet, config: LearnedConfig, context: ExecutionContext, stage: str
) -> tuple[LearnedEncoder, list[Archive]]:
    encoder = _fit_encoder(data, config, context, stage)
    examples = [*data.labeled, *data.pseudo_labeled]
    # Copying a backbone's features to other processes would take longer than embedding them.
    local_context = replace(
        context, scheduler="", jobs=1 if config.encoder.phases else context.jobs
    )
    return encoder, build_archives(encoder, examples, data.tasks, config, local_context)


def fit_classifier(
    data: TrainingSet, config: LearnedConfig, context: ExecutionContext, stage: str
) -> tuple[LearnedEncoder, DistanceClassifier]:
    """Return an encoder and its classifier, for use within training."""
    encoder, archives = fit_encoder_and_archives(data, config, context, stage)
    classifier = DistanceClassifier(
        archives,
        k_by_task={archive.task: config.get_default_k(len(archive)) for archive in archives},
        reported_tasks=[],
        recordings=[
            RecordingInfo(e.table.name, e.table.duration_s, e.table.labels, False, ())
            for e in data.labeled
        ],
        period_s=1 / data.features.rate_hz,
        temperature=config.temperature,
        config=config.encoder,
    )
    return encoder, classifier


def _fit_encoder(
    data: TrainingSet, config: LearnedConfig, context: ExecutionContext, stage: str
) -> LearnedEncoder:
    """Return an encoder for the views that at least one labeled recording has."""
    context.progress(stage, 0)
    tables = [example.table for example in (*data.labeled, *data.pseudo_labeled)]
    inputs = _fit_view_inputs(data, tables, config, context)
    phases = config.encoder.phases
    views = list(phases.views) if phases else [FLOW] if data.instant.video == FLOW else []
    views += [KINEMATICS] if list_primary_inputs(inputs.kinematics) else []
    counts = {KINEMATICS: config.kinematic_members, FLOW: config.video_members, TEMPORAL_VIEW: 1}
    sequences = {view: _build_sequences(data, inputs, view) for view in views if view in counts}
    member_counts = {view: counts[view] for view in sequences if sequences[view]}
    views = [view for view in views if view in member_counts or view not in counts]
    jobs = [
        partial(
            _fit_member,
            context.device,
            sequences[view],
            len(data.classes),
            inputs.scaler if view == KINEMATICS else None,
            config,
            1000 * context.seed + member,
        )
        for view, count in member_counts.items()
        for member in range(count)
    ]
    members = []
    # Each process would hold a CUDA context of its own.
    process_count = 1 if is_gpu(context.device) else min(context.core_count, len(jobs) or 1)
    for member_weights in run_in_processes(jobs, process_count):
        members.append(member_weights)
        context.progress(stage, len(members) / len(jobs))
    remaining_members = iter(members)
    weights = {
        view: _stack_weights(list(islice(remaining_members, count)))
        for view, count in member_counts.items()
    }
    encoder = LearnedEncoder(config.encoder, inputs, weights, {})
    projections: dict[str, Pca] = {}
    for view in views:
        projections |= _fit_projections(encoder, view, tables, config)
    context.progress(stage, 1)
    return replace(encoder, projections=projections)


def _fit_view_inputs(
    data: TrainingSet,
    tables: Sequence[FeatureTable],
    config: LearnedConfig,
    context: ExecutionContext,
) -> ViewInputs:
    inputs = ViewInputs(data.instant.kinematics, data.instant.scaler)
    views = config.encoder.phases.views if config.encoder.phases else {}
    if PATCHES in views:
        from surgical_task_ros.models.learned.patch_trainer import fit_patch_layer

        device = resolve_device(context.device)
        layer = fit_patch_layer(data, config.patches, context.seed, device)
        inputs = replace(inputs, patch_layer=layer)
    if TEMPORAL_VIEW in views:
        rows = np.concatenate([*map(inputs.join_frame_features, _sample_frames(tables))])
        pca = _fit_standardized_pca(rows, config.temporal_input_size)
        inputs = replace(inputs, temporal_axes=Pca(pca.mean, pca.axes / (pca(rows).std() + 1e-6)))
    return inputs


def _sample_frames(tables: Sequence[FeatureTable]) -> Iterator[dict[str, Array]]:
    """Yield the backbone's blocks at evenly spaced ticks of each table."""
    stride = math.ceil(sum(map(len, tables)) / _MAX_PCA_TICKS)
    for table in tables:
        if len(ticks := np.flatnonzero(table.get_block_mask(BACKBONE))[::stride]):
            yield {
                name: table.blocks[name][ticks]
                for name in (BACKBONE, PATCHES)
                if name in table.blocks
            }


def _fit_standardized_pca(rows: Array, component_count: int) -> Pca:
    scales = 1 / (rows.std(0) + 1e-6)
    axes = Pca.fit(rows * scales, component_count).axes
    return Pca(rows.mean(0), axes * scales[:, None])


def _fit_member(device: str, *arguments: Any) -> dict[str, Array]:
    # PyTorch takes two seconds to import, so only the process that trains imports it.
    from surgical_task_ros.models.learned.lstm_trainer import fit_lstm

    return fit_lstm(*arguments, device=resolve_device(device))


def _fit_projections(
    encoder: LearnedEncoder, view: str, tables: Sequence[FeatureTable], config: LearnedConfig
) -> dict[str, Pca]:
    """Return the PCA of the live and the hindsight states of `view`, on a sample of `tables`."""
    if view == FRAME_VIEW:
        rows = np.concatenate([part[BACKBONE] for part in _sample_frames(tables)], dtype=np.float32)
        return {view: _fit_standardized_pca(rows, config.frame_component_count)}
    if view == PATCHES:  # The layer's activations are the embedding.
        size = config.patches.unit_count
        return {view: Pca(np.zeros(size, np.float32), np.eye(size, dtype=np.float32))}
    blocks = encoder.inputs.get_blocks(view)
    tables = [table for table in tables if table.get_any_block_mask(blocks).any()]
    parts: dict[str, list[Array]] = {}
    for table in tables[:: math.ceil(sum(map(len, tables)) / _MAX_PCA_TICKS)]:
        has_input = table.get_any_block_mask(blocks)
        inputs = encoder.inputs.extract(view, table.blocks, len(table))[has_input]
        for name, rows in encoder.compute_states(view, inputs[:_MAX_PCA_TICKS]).items():
            parts.setdefault(name, []).append(rows)
    states = {name: np.concatenate(arrays) for name, arrays in parts.items()}
    input_width = states[view].shape[1] // 2
    return {
        name: _fit_balanced_pca(rows, input_width, config.component_count)
        for name, rows in states.items()
    }


def _fit_balanced_pca(rows: Array, input_width: int, component_count: int) -> Pca:
    """Return a PCA in which the last `input_width` columns have half of the total variance."""
    variances = rows.var(0)
    scales = np.ones_like(variances)
    scales[-input_width:] = np.sqrt(
        variances[:-input_width].sum() / (variances[-input_width:].sum() + 1e-9)
    )
    return Pca(rows.mean(0), Pca.fit(rows * scales, component_count).axes * scales[:, None])


def _stack_weights(members: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """Stack in C order, like loaded weights, so that products round identically."""
    return {name: np.array([member[name] for member in members], order="C") for name in members[0]}


def _build_sequences(data: TrainingSet, inputs: ViewInputs, view: str) -> list[TrainingSequence]:
    """Return a sequence for each labeled recording. Like a live stream, it skips the view's gaps."""
    sequences, signal_count = [], sum(map(is_signal, inputs.kinematics))
    for examples, is_pseudo_labeled in ((data.labeled, False), (data.pseudo_labeled, True)):
        for example in examples:
            table = example.table
            has_input = table.get_any_block_mask(inputs.get_blocks(view))
            if not example.known[has_input].any():
                continue
            ticks = slice(None) if has_input.all() else has_input  # A slice avoids a copy.
            arrays = (
                gather_kinematics(table.blocks, inputs.kinematics, len(table))
                if view == KINEMATICS
                else (inputs.extract(view, table.blocks, len(table)),)
            )
            features = tuple(array[ticks] for array in arrays)
            targets = _build_targets(example.get_class_indices(data.classes)[ticks])
            sequences.append(TrainingSequence(features, targets, is_pseudo_labeled, signal_count))
    return sequences


def _build_targets(classes: Array) -> Array:
    """Return the (ticks, heads) class indices for the current, next and hindsight heads."""
    next_classes = np.full(len(classes), UNKNOWN)
    for start, stop in find_runs(classes)[:-1]:
        next_classes[start:stop] = classes[stop]
    return np.stack([classes, next_classes, classes], axis=1)
