"""Loading and validating the labeled examples that a model is taught."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError, logger, map_valid
from surgical_task_ros.core.results import Fault, FaultCause
from surgical_task_ros.core.spans import find_unlabeled_spans, sort_naturally
from surgical_task_ros.features.loading import load_tables
from surgical_task_ros.features.mirror import align_table
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.features.video_lag import check_table_lags
from surgical_task_ros.inference.ood import OodDetector
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.models.model import Model
from surgical_task_ros.models.recording_info import compute_digests
from surgical_task_ros.models.registry import get_method
from surgical_task_ros.training.validation import require_labels, validate_task_names

_MAX_FAULT_FRACTION = 0.25  # Of an example's ticks.


def check_teachable(model: Model, name: object = "the model") -> None:
    if not model.is_teachable:
        raise InputError(
            f"{name}: is of format 1, which cannot be taught; train it again with this release"
        )


def load_teaching_tables(
    model: Model, recordings: Sequence[Recording], context: ExecutionContext
) -> list[FeatureTable]:
    """Return the feature tables for `add_examples`. Invalid recordings are skipped."""
    tables = load_tables(
        map_valid(require_labels, recordings),
        model.features,
        context,
        require_all_inputs=get_method(model.method).requires_all_inputs,
    )
    check_table_lags(recordings, tables)
    return map_valid(partial(_prepare_example, model), tables)


def validate_examples(model: Model, labeled_tables: Sequence[FeatureTable]) -> None:
    """Raise `InputError` for a table whose tasks or inputs are incompatible with `model`."""
    check_teachable(model)
    tasks = model.all_task_names
    for table in labeled_tables:
        assert table.labels
        new_tasks = sort_naturally(table.labels.tasks - set(tasks))
        tasks = (*tasks, *new_tasks)
        validate_task_names(tasks, table.name)
        if new_tasks and not get_method(model.method).supports_new_tasks:
            raise InputError(
                f"{table.name}: a {model.method} model cannot be taught the new task "
                f"{new_tasks[0]!r}; train it again with that task"
            )
        for arm, frame_id in table.frame_ids.items():
            if model.is_frame_mismatch(arm, frame_id):
                raise InputError(
                    f"{table.name}: {arm} is in the frame {frame_id!r}, "
                    f"but the model expects {model.frame_ids[arm]!r}"
                )
        if fault := _find_configuration_fault(model, table):
            raise InputError(f"{table.name}: {fault.message()}")


def _prepare_example(model: Model, table: FeatureTable) -> FeatureTable:
    """Return `table` with the time outside its spans unlabeled, unless its labels are complete.

    A user who demonstrates a new task does not label the other tasks. Labels therefore count as
    complete only if they name every task of the model, reported or not.
    """
    table = align_table(table.remove_pauses(), model.mean_poses)
    labels = table.labels
    if labels is None or not (labels.task_spans or labels.points):
        raise InputError(f"{table.name}: has no span or point to teach")
    for info in model.recordings:
        if info.name == table.name and not set(info.digests) & set(compute_digests(table)):
            raise InputError(
                f"{table.name}: the model has another recording of this name; "
                "rename this one, or --forget that one"
            )
    if labels.clip_tasks:
        logger.warning("%s: label rows with no times cannot be taught, and are skipped", table.name)
    has_idle_time = model.statistics.no_task_s > 0
    is_complete = (
        has_idle_time and not labels.clip_tasks and labels.tasks >= set(model.all_task_names)
    )
    if is_complete or labels.points:
        return table
    spans = (*labels.spans, *find_unlabeled_spans(labels.spans, table.duration_s))
    return replace(table, labels=replace(labels, spans=spans, clip_tasks=()))


def _find_configuration_fault(model: Model, table: FeatureTable) -> Fault | None:
    """Return a persistent fault of swapped arms or a jaw's unit. Other OOD input can be taught."""
    detector = OodDetector(model.ood_reference, table.period_s, model.unfamiliar_tolerance)
    tick_counts = Counter(
        fault
        for batch in table.iter_batches()
        for _, fault in detector.update(batch)
        if fault.cause in (FaultCause.SWAPPED, FaultCause.JAW_RANGE)
    )
    max_ticks = _MAX_FAULT_FRACTION * len(table)
    return next((fault for fault, count in tick_counts.most_common(1) if count > max_ticks), None)
