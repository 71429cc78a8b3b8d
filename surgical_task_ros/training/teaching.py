"""Teaching: adding labeled examples to a model's archives, and removing them. No network is trained."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from surgical_task_ros.core.errors import InputError, logger
from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import (
    UNLABELED,
    Labels,
    Span,
    find_unlabeled_spans,
    sort_naturally,
)
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.inference.recognizer import Recognizer
from surgical_task_ros.models.archive import Archive
from surgical_task_ros.models.examples import Example
from surgical_task_ros.models.model import Model, Task, assign_archive_paths
from surgical_task_ros.models.recording_info import RecordingInfo
from surgical_task_ros.models.registry import get_method
from surgical_task_ros.models.transitions import TransitionPrior
from surgical_task_ros.training.input_limits import extend_ood_reference, extend_stationarity_limits
from surgical_task_ros.training.point_labels import (
    GapPolicy,
    add_seed_spans,
    expand_points,
    has_points,
)
from surgical_task_ros.training.statistics import compute_training_statistics, fit_transition_prior
from surgical_task_ros.training.teaching_data import check_teachable, validate_examples


def add_examples(model: Model, labeled_tables: Sequence[FeatureTable]) -> Model:
    """Return `model` with entries for every labeled tick of `labeled_tables`.

    They replace its entries for the same times of the same recordings.
    """
    validate_examples(model, labeled_tables)
    labeled_tasks = _get_labeled_tasks(labeled_tables)
    new_tasks = sort_naturally(labeled_tasks - set(model.all_task_names))
    tasks = [*model.all_task_names, *new_tasks]  # A running stream's task indices must not change.
    for task in sort_naturally(labeled_tasks - {*model.task_names, *new_tasks}):
        logger.warning("the task %r stays unreported, because params.yaml does not list it", task)
    with threadpool_limits(1, "blas"):
        if any(map(has_points, labeled_tables)):
            seed_tables = add_seed_spans(labeled_tables, GapPolicy.OTHER_TASKS)
            teacher = Recognizer(_extend_model(model, seed_tables, tasks, labeled_tasks))
            labeled_tables = [
                expand_points(table, _predict(teacher, table, tasks), tasks, GapPolicy.OTHER_TASKS)
                if has_points(table)
                else table
                for table in labeled_tables
            ]
        return _extend_model(model, labeled_tables, tasks, new_tasks)


def remove_examples(model: Model, names: Collection[str]) -> Model:
    """Return `model` without the tasks and recordings in `names`."""
    check_teachable(model)
    tasks, recording_names = model.all_task_names, [info.name for info in model.recordings]
    for name in names:
        if name in tasks and name in recording_names:
            raise InputError(
                f"forget {name!r}: the model has both a task and a recording of that name"
            )
        if name not in tasks and name not in recording_names:
            raise InputError(
                f"forget {name!r}: the model has no such task or recording; see inspect"
            )
    archives = [
        archive.select_rows(
            np.flatnonzero(~np.any([archive.get_recording_mask(name) for name in names], axis=0))
        )
        for archive in model.archives.values()
        if not archive.task or archive.task not in names
    ]
    recordings = [info for info in model.recordings if info.name not in names]
    model = replace(
        model,
        ood_reference=model.ood_reference.remove_recordings(names),
        stationarity_limits=model.stationarity_limits.remove_recordings(names),
    )
    return _rebuild_model(model, archives, recordings, [t for t in tasks if t not in names], ())


def _predict(recognizer: Recognizer, table: FeatureTable, tasks: Sequence[str]) -> Array:
    """Return (ticks, tasks) hindsight probabilities, with 0 for tasks that are not reported."""
    probabilities = np.zeros((len(table), len(tasks)))
    results = list(recognizer.replay(table, hindsight=True))[: len(table)]
    columns = [tasks.index(task) for task in recognizer.tasks]
    probabilities[:, columns] = [result.probabilities for result in results]
    return probabilities


def _get_labeled_tasks(tables: Sequence[FeatureTable]) -> set[str]:
    return {task for table in tables if table.labels for task in table.labels.tasks}


def _extend_model(
    model: Model,
    tables: Sequence[FeatureTable],
    tasks: Sequence[str],
    tasks_to_report: Collection[str],
) -> Model:
    """Add the spans of `tables` to the archives, the recordings and the input limits."""
    examples = [Example.from_table(table, table.name, tasks) for table in tables]
    examples = [example for example in examples if example.known.any()]
    archives = [
        _remove_relabeled_entries(archive, tables).reindex_tasks(tasks)
        for archive in model.archives.values()
    ]
    if examples:
        archives = get_method(model.method).update(model.encoder, archives, examples, tasks)
    if missing_tasks := sort_naturally(_get_labeled_tasks(tables) - _get_archived_tasks(archives)):
        raise InputError(
            f"{tables[0].name}: the spans of {missing_tasks[0]!r} are too short, or have no input"
        )
    recordings = {info.name: info for info in model.recordings}
    trained_names = {info.name for info in model.recordings if not info.is_taught}
    reference, limits = model.ood_reference, model.stationarity_limits
    for example in examples:
        info = RecordingInfo.from_table(example.table, is_taught=True)
        existing = recordings.get(info.name)
        recordings[info.name] = _merge_labels(existing, info) if existing else info
        reference = extend_ood_reference(reference, example.table, example.known, trained_names)
        task_mask = np.asarray(example.active.any(1))
        limits = extend_stationarity_limits(limits, example.table, task_mask)
    model = replace(model, ood_reference=reference, stationarity_limits=limits)
    return _rebuild_model(model, archives, list(recordings.values()), tasks, tasks_to_report)


def _remove_relabeled_entries(archive: Archive, tables: Sequence[FeatureTable]) -> Archive:
    is_relabeled = np.zeros(len(archive), bool)
    for table in tables:
        assert table.labels
        rows = np.flatnonzero(archive.get_recording_mask(table.name))
        rows = rows[np.argsort(archive.time_s[rows])]
        is_relabeled[rows[table.labels.get_labeled_mask(archive.time_s[rows])]] = True
    return archive.select_rows(np.flatnonzero(~is_relabeled))


def _merge_labels(old: RecordingInfo, new: RecordingInfo) -> RecordingInfo:
    """Return `old` with the labels of `new`, and its manual labels where `new` is unlabeled."""
    assert new.labels
    duration_s, labels = max(old.duration_s, new.duration_s), new.labels
    if old.labels and old.is_manual and not old.labels.clip_tasks:
        old_spans = [*old.labels.spans, Span(old.duration_s, duration_s, UNLABELED)]
        clipped = [
            replace(span, start_s=max(span.start_s, gap.start_s), end_s=min(span.end_s, gap.end_s))
            for gap in labels.spans
            if gap.task == UNLABELED
            for span in old_spans
        ]
        spans = sorted(span for span in (*labels.task_spans, *clipped) if span.end_s > span.start_s)
        labels = Labels(tuple(spans))
    return replace(old, duration_s=duration_s, labels=labels)


def _get_archived_tasks(archives: Sequence[Archive]) -> set[str]:
    """Return the tasks whose archive has at least one positive entry."""
    return {
        archive.task
        for archive in archives
        if archive.task and archive.active[:, archive.tasks.index(archive.task)].any()
    }


def _rebuild_model(
    model: Model,
    archives: Sequence[Archive],
    recordings: Sequence[RecordingInfo],
    tasks: Sequence[str],
    tasks_to_report: Collection[str],
) -> Model:
    """Return `model` with `archives` and `recordings`, and recompute all that derives from them.

    `tasks_to_report` are reported in addition to the tasks that `model` reports.
    """
    archived_tasks = _get_archived_tasks(archives)
    empty_tasks = [task for task in tasks if task not in archived_tasks]
    tasks = [task for task in tasks if task in archived_tasks]
    by_task = {
        a.task: a.reindex_tasks(tasks) for a in archives if len(a) and a.task in ("", *tasks)
    }
    reported = [task for task in tasks if task in model.task_names or task in tasks_to_report]
    reported.sort(key=lambda task: [*model.task_names, task].index(task))
    if not reported or len(np.unique(np.vstack([a.active for a in by_task.values()]), axis=0)) < 2:
        raise InputError("the model would have no task, or one task with no counter-examples")
    for task in empty_tasks:
        logger.warning("the task %r is also removed, because its archive is empty", task)
    old_paths = {archive.task: path for path, archive in model.archives.items()}
    paths = assign_archive_paths(list(by_task.values()), old_paths)
    recordings = [_restrict_labels(info, tasks) for info in recordings]
    prior = _refit_transition_prior(model, recordings, tasks)
    custom_k = _get_custom_k(model)
    return replace(
        model,
        tasks=tuple(_build_task(model, by_task[task], paths[task], custom_k) for task in reported),
        archives={paths[task]: archive for task, archive in by_task.items()},
        transition_prior=prior.select_tasks([tasks.index(task) for task in reported]),
        full_transition_prior=prior,
        statistics=compute_training_statistics(recordings, tasks, 1 / model.features.rate_hz),
        recordings=tuple(recordings),
        custom_k={task: k for task, k in custom_k.items() if task in tasks},
        is_stored=False,
    )


def _refit_transition_prior(
    model: Model, recordings: Sequence[RecordingInfo], tasks: Sequence[str]
) -> TransitionPrior:
    """Return the prior over `tasks`. Training's `idle_fraction` is kept as a lower bound."""
    previous = model.full_transition_prior or model.transition_prior
    prior = fit_transition_prior(recordings, tasks, 1 / model.features.rate_hz, previous.weight)
    trained_tasks = {
        task
        for info in model.recordings
        if info.labels and not info.is_taught
        for task in info.labels.tasks
    }
    # The time of a removed training task is idle now, whatever the remaining labels show.
    idle_fraction = previous.idle_fraction if trained_tasks <= set(tasks) else 1.0
    return replace(prior, idle_fraction=idle_fraction, taught_idle_fraction=prior.idle_fraction)


def _get_custom_k(model: Model) -> dict[str, int]:
    """Return the k of each task for which the user has set one."""
    get_default_k = get_method(model.method).get_default_k
    return {
        task.name: task.k
        for task in model.tasks
        if task.k == model.custom_k.get(task.name)
        or task.k != get_default_k(len(model.archives[task.archive]))
    }


def _build_task(model: Model, archive: Archive, path: str, custom_k: Mapping[str, int]) -> Task:
    """Return the task of `archive`, with its custom k or the default for the archive's size."""
    k = custom_k.get(archive.task, get_method(model.method).get_default_k(len(archive)))
    existing = next((task for task in model.tasks if task.name == archive.task), None)
    return Task(archive.task, path, k) if existing is None else replace(existing, k=k)


def _restrict_labels(recording: RecordingInfo, tasks: Sequence[str]) -> RecordingInfo:
    """Return `recording` with the time of every task outside `tasks` unlabeled."""
    labels = recording.labels
    if labels is None or labels.tasks <= set(tasks):
        return recording
    spans = tuple(s if s.task in tasks else replace(s, task=UNLABELED) for s in labels.spans)
    clip_tasks = tuple(task for task in labels.clip_tasks if task in tasks)
    if labels.clip_tasks and not clip_tasks:
        spans = (*spans, *find_unlabeled_spans(spans, recording.duration_s))
    return replace(recording, labels=replace(labels, spans=spans, clip_tasks=clip_tasks))
