"""Feature configurations and cached feature tables for a set of recordings."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError, logger, map_valid
from surgical_task_ros.core.results import Fault, FaultCause
from surgical_task_ros.core.samples import VIDEO, Array, filter_arms
from surgical_task_ros.core.synchronizer import compute_stale_timeout_s
from surgical_task_ros.features.backbone.loading import (
    get_backbone_version,
    load_onnx_graph,
    runs_on_gpu,
)
from surgical_task_ros.features.config import FLOW, FeatureConfig, is_video_dark
from surgical_task_ros.features.extractor import FeatureExtractor
from surgical_task_ros.features.table import FeatureTable, extract_table
from surgical_task_ros.io.input_selection import (
    describe_missing_inputs,
    select_common_inputs,
    subsample_recordings,
    warn_about_unused_inputs,
)
from surgical_task_ros.io.probe import estimate_max_period_s
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.storage import cache


def infer_feature_config(
    recordings: Sequence[Recording],
    rate_hz: float,
    video: str = FLOW,
    *,
    with_optional_arms: bool = False,
) -> FeatureConfig:
    """Return a configuration for the common inputs, at `rate_hz` or the slowest sensor's rate."""
    inputs = select_common_inputs(recordings, with_all_arms=with_optional_arms)
    periods_s = []
    for recording in subsample_recordings(recordings):
        with suppress(InputError, OSError):  # `load_tables` reports an unreadable recording.
            periods_s.append(estimate_max_period_s(recording))
    period_s = float(np.median(periods_s or [0]))
    if period_s * rate_hz > 1.05:
        rate_hz = 1 / period_s
    signals = {spec.name: str(spec) for recording in recordings for spec in recording.signals}
    return FeatureConfig(
        tuple(inputs),
        video,
        rate_hz,
        compute_stale_timeout_s(period_s),
        signals=tuple(signals.values()),
        optional_inputs=_find_optional_inputs(recordings, inputs) if with_optional_arms else (),
    )


def _find_optional_inputs(
    recordings: Sequence[Recording], inputs: Sequence[str]
) -> tuple[str, ...]:
    """Return the arms, with their jaws, that are missing from a recording that has another arm."""
    arm_sets = [arms for recording in recordings if (arms := set(filter_arms(recording.inputs)))]
    optional_arms = [
        arm for arm in filter_arms(inputs) if any(arm not in arms for arms in arm_sets)
    ]
    for arm in optional_arms:
        count = sum(arm in arms for arms in arm_sets)
        logger.warning("%s is optional: %d of %d recordings have it", arm, count, len(recordings))
    return tuple(name for name in inputs if name.partition("/")[0] in optional_arms)


def compute_table_keys(
    recordings: Sequence[Recording],
    config: FeatureConfig,
    device: str,
    weights: Mapping[str, Array] | None = None,
) -> list[str]:
    """Return the cache key of each recording's feature table."""
    # A GPU runs the backbone in float16 instead of int8, so its features differ slightly.
    backbone = config.backbone and (
        get_backbone_version(config.backbone),
        runs_on_gpu(config.backbone, device),
    )
    weight_bytes = [value.tobytes() for value in (weights or {}).values()]
    config_key = cache.compute_key(config, backbone, weight_bytes)
    return [cache.compute_key(config_key, recording.get_fingerprint()) for recording in recordings]


def prepare_backbone(
    config: FeatureConfig, context: ExecutionContext, recording_count: int
) -> ExecutionContext:
    """Return the context in which to extract the features of several recordings in parallel."""
    if config.backbone and runs_on_gpu(config.backbone, context.device):
        return replace(context, use_threads=True)
    if config.backbone and config.quantized and recording_count > 1:
        load_onnx_graph(config.backbone)  # Export it once here, not in every worker.
    return context


def load_tables(
    recordings: Sequence[Recording],
    config: FeatureConfig,
    context: ExecutionContext,
    *,
    require_all_inputs: bool,
    weights: Mapping[str, Array] | None = None,
) -> list[FeatureTable]:
    """Return the feature tables of the valid recordings, with their labels, from the cache if possible.

    An invalid recording is skipped with a warning, but an invalid label file raises `InputError`.
    With autoencoder `weights`, the video feature is the autoencoder's latent code.
    """
    warn_about_unused_inputs(recordings, config.inputs)
    keys = compute_table_keys(recordings, config, context.device, weights)
    input_errors = {
        index: message
        for index, recording in enumerate(recordings)
        if (message := describe_missing_inputs(recording, recording.inputs, config.inputs))
        and (require_all_inputs or set(recording.inputs).isdisjoint(config.inputs))
    }
    cached_tables = {
        index: cache.get(key, FeatureTable)
        for index, key in enumerate(keys)
        if index not in input_errors
    }
    uncached_indices = [index for index, table in cached_tables.items() if table is None]
    context = prepare_backbone(config, context, len(uncached_indices))
    thread_count = context.get_threads_per_item(len(uncached_indices)) if config.backbone else 1
    extract = partial(_extract_features, config, weights, context.device, thread_count)
    submitted = context.submit_all(extract, [recordings[i] for i in uncached_indices], "reading")
    futures: dict[int, Future[FeatureTable]] = {}
    for future, index in zip(submitted, uncached_indices, strict=True):
        futures[index] = future
        if not future.exception():
            cache.put(keys[index], future.result())

    def get_valid_table(index: int) -> tuple[Recording, FeatureTable]:
        if index in input_errors:
            raise InputError(input_errors[index])
        recording, table = recordings[index], cached_tables[index] or futures[index].result()
        _validate_inputs(recording, table, config, require_all_inputs=require_all_inputs)
        return recording, _remove_dark_video(
            recording, table, require_all_inputs=require_all_inputs
        )

    return [_attach_labels(*pair) for pair in map_valid(get_valid_table, range(len(recordings)))]


def _extract_features(
    config: FeatureConfig,
    weights: Mapping[str, Array] | None,
    device: str,
    thread_count: int,
    recording: Recording,
) -> FeatureTable:
    if weights:
        from surgical_task_ros.features.autoencoder import CodeExtractor

        return extract_table(recording, config, CodeExtractor(config, weights))
    extractor = FeatureExtractor(config, device=device, threads=thread_count)
    return extract_table(recording, config, extractor)


def _remove_dark_video(
    recording: Recording, table: FeatureTable, *, require_all_inputs: bool
) -> FeatureTable:
    """Return `table` without its video if no image has a content area."""
    if not is_video_dark(table.blocks):
        return table
    message = f"{recording.path}: {Fault('its video', FaultCause.DARK).message()}"
    if require_all_inputs or table.inputs == {VIDEO}:
        raise InputError(message)
    logger.warning("%s; its remaining inputs are used", message)
    return table.select_inputs(table.inputs - {VIDEO})


def _validate_inputs(
    recording: Recording, table: FeatureTable, config: FeatureConfig, *, require_all_inputs: bool
) -> None:
    if not config.is_complete(table.inputs):
        message = describe_missing_inputs(recording, table.inputs, config.inputs)
        if require_all_inputs:
            raise InputError(message)
        logger.warning("%s; its remaining inputs are used", message)
    masks = [table.get_block_mask(block) for block in table.blocks]
    if len(masks) > 1 and not np.all(masks, axis=0).any():
        raise InputError(
            f"{recording.path}: its inputs never overlap in time; check that they use the same clock"
        )


def _attach_labels(recording: Recording, table: FeatureTable) -> FeatureTable:
    labels = recording.read_labels(table.duration_s)
    if labels and labels.points and labels.task_spans:  # The end times may be missing by mistake.
        logger.warning(
            "%s: rows with no end time, such as %r at %g s, are read as points, not as spans",
            recording.label_file,
            labels.points[0].task,
            labels.points[0].time_s,
        )
    if labels and not labels.tasks and not labels.get_labeled_mask(table.times_s).any():
        labels = None
    return replace(table, name=recording.name, surgeon=recording.surgeon, labels=labels)
