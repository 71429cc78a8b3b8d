"""Fitting a model to labeled feature tables."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.compute.linalg import softmax
from surgical_task_ros.core.errors import InputError, logger
from surgical_task_ros.core.mirror import Mirror
from surgical_task_ros.core.samples import VIDEO
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.instant import InstantFeatures
from surgical_task_ros.features.mirror import align_table, compute_mean_poses
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.models.base import TrainingSet
from surgical_task_ros.models.examples import Example
from surgical_task_ros.models.input_limits import MIN_REPEAT_S
from surgical_task_ros.models.model import Model, Task, assign_archive_paths
from surgical_task_ros.models.recording_info import RecordingInfo
from surgical_task_ros.models.registry import get_method
from surgical_task_ros.models.transitions import DecoderConfig
from surgical_task_ros.training.groups import assign_training_groups
from surgical_task_ros.training.handedness import fit_handedness
from surgical_task_ros.training.input_limits import (
    fit_max_idle_s,
    fit_ood_reference,
    fit_stationarity_limits,
    has_rigid_tasks,
)
from surgical_task_ros.training.linear_teacher import fit_linear_teacher
from surgical_task_ros.training.point_labels import (
    add_seed_spans,
    expand_points,
    has_points,
    infer_gap_policy,
)
from surgical_task_ros.training.self_training import add_pseudo_labels
from surgical_task_ros.training.statistics import compute_training_statistics, fit_transition_prior
from surgical_task_ros.training.validation import list_trainable_tasks
from surgical_task_ros.training.weak_labels import LOCATE, label_whole_clips, locate_tasks


# Parallelism is by task or network, so that results do not depend on the number of cores.
@threadpool_limits.wrap(1, "blas")  # type: ignore[untyped-decorator]
def fit_model(
    tables: Sequence[FeatureTable],
    features: FeatureConfig,
    method_name: str,
    context: ExecutionContext,
    weak_labels: str = LOCATE,
) -> Model:
    """Return a model of `tables`, which may have spans, points, clip labels or no labels."""
    method, gap_policy = get_method(method_name), infer_gap_policy(tables)
    tasks = list_trainable_tasks(add_seed_spans(tables, gap_policy))
    features = _select_labeled_inputs(features, tables)
    tables = [t.select_inputs(features.inputs) for t in tables if t.inputs & set(features.inputs)]
    mean_poses = compute_mean_poses([table for table in tables if not table.is_mirrored])
    tables = [align_table(table.remove_pauses(), mean_poses) for table in tables]
    video = features.video if VIDEO in features.inputs else ""
    kinematics = [name for name in features.inputs if name != VIDEO]
    instant = InstantFeatures.fit(tables, video, kinematics)
    groups = assign_training_groups(tables)

    if any(map(has_points, tables)):
        seed_tables = add_seed_spans(tables, gap_policy)
        seed_examples = _build_examples(seed_tables, groups, tasks, instant, weak_labels)
        seeds = _build_training_set(seed_examples, features, instant, tasks)
        teacher = (method.fit_teacher or fit_linear_teacher)(seeds, context, "finding boundaries")
        tables = [
            expand_points(table, softmax(teacher.predict(table)) @ seeds.classes, tasks, gap_policy)
            if has_points(table)
            else table
            for table in tables
        ]
    examples = _build_examples(tables, groups, tasks, instant, weak_labels)
    data = _build_training_set(examples, features, instant, tasks)
    if method.fit_teacher:
        data = add_pseudo_labels(data, examples, method.fit_teacher, context)
    result = method.fit(data, context)

    paths = assign_archive_paths(result.archives, {})
    archives = {archive.task: archive for archive in result.archives}
    if missing_tasks := [task for task in tasks if task not in archives]:
        raise InputError(
            f"{tables[0].name}: no input that the model uses is present during {missing_tasks[0]!r}"
        )
    recordings, period_s = tuple(map(RecordingInfo.from_table, tables)), 1 / features.rate_hz
    task_masks = [np.asarray(example.active.any(1)) for example in examples]
    stationarity_limits = fit_stationarity_limits(tables, task_masks)
    ood_reference = fit_ood_reference(tables, groups)
    mirror = Mirror.from_mean_poses(compute_mean_poses(tables), {})
    prior = fit_transition_prior(recordings, tasks, period_s, result.costs.transition_weight)
    return Model(
        method=method_name,
        features=features,
        frame_ids=find_most_common_frame_ids(tables),
        tasks=tuple(
            Task(task, paths[task], method.get_default_k(len(archives[task]))) for task in tasks
        ),
        archives={paths[task]: archive for task, archive in archives.items()},
        encoder=result.encoder,
        transition_prior=prior,
        decoder_config=DecoderConfig(),
        ood_reference=ood_reference,
        stationarity_limits=stationarity_limits,
        statistics=compute_training_statistics(recordings, tasks, period_s),
        recordings=recordings,
        margin=result.costs.margin,
        temperature=result.temperature,
        frozen_after_s=stationarity_limits.max_repeat_s.get(VIDEO, MIN_REPEAT_S),
        max_idle_s=fit_max_idle_s(examples, ood_reference),
        handedness=fit_handedness(tables, groups, instant, mirror),
        detects_camera_moves=not has_rigid_tasks(tables, task_masks),
    )


def find_most_common_frame_ids(tables: Sequence[FeatureTable]) -> dict[str, str]:
    """Return each arm's most common nonempty `frame_id`."""
    counts = Counter(pair for table in tables for pair in table.frame_ids.items() if pair[1])
    return dict(pair for pair, _ in reversed(counts.most_common()))


def _select_labeled_inputs(
    features: FeatureConfig, tables: Sequence[FeatureTable]
) -> FeatureConfig:
    """Return `features` without the inputs that only unlabeled tables have."""
    labeled_inputs = {name for table in tables if table.labels for name in table.inputs}
    inputs = tuple(name for name in features.inputs if name in labeled_inputs)
    for name in sorted(set(features.inputs) - labeled_inputs):
        logger.warning("%s is not used: no usable labeled recording has it", name)
    backbone = features.backbone if VIDEO in inputs else ""
    optional_inputs = tuple(name for name in features.optional_inputs if name in inputs)
    return replace(features, inputs=inputs, backbone=backbone, optional_inputs=optional_inputs)


def _build_examples(
    tables: Sequence[FeatureTable],
    groups: Sequence[str],
    tasks: Sequence[str],
    instant: InstantFeatures,
    weak_labels: str,
) -> list[Example]:
    """Return an example for each table, labeled or not, with clip labels turned into tick labels."""
    examples = [
        Example.from_table(t, group, tasks) for t, group in zip(tables, groups, strict=True)
    ]
    if weak_labels == LOCATE:
        return locate_tasks(examples, instant, tasks)
    return label_whole_clips(examples, tasks)


def _build_training_set(
    examples: Sequence[Example],
    features: FeatureConfig,
    instant: InstantFeatures,
    tasks: Sequence[str],
) -> TrainingSet:
    """Return the labeled examples, with one class for each set of simultaneous tasks in them."""
    labeled = [example for example in examples if example.known.any()]
    task_sets = [np.unique(example.active[example.known], axis=0) for example in labeled]
    classes = np.unique(np.concatenate(task_sets), axis=0)
    return TrainingSet(features, instant, tasks, classes, labeled)
