"""Selection of the labels that are ground truth, and the time grid on which they are scored."""

from collections.abc import Sequence

import numpy as np

from surgical_task_ros.core.errors import InputError, logger
from surgical_task_ros.core.samples import to_ns
from surgical_task_ros.core.spans import Labels
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.io.annotations.discovery import has_only_predicted_labels
from surgical_task_ros.io.recording import Recording

# The grid is much finer than a model's ticks, so that scores do not depend on their phase.
_MIN_PERIOD_S, MAX_PERIOD_S = 0.01, 0.1
_TARGET_TICK_COUNT = 100_000  # Longer recordings get a longer period, up to the maximum.


def has_ground_truth(table: FeatureTable) -> bool:
    """Return whether `table` has manual labels. Point labels alone have no boundaries to score."""
    truth = table.labels.ground_truth if table.labels else None
    return truth is not None and bool(truth.task_spans or not truth.points)


def check_ground_truth(recordings: Sequence[Recording]) -> None:
    """Raise `InputError` unless a recording has manual labels. Warn about predicted ones."""
    labeled = [recording for recording in recordings if recording.label_reader]
    if not labeled:
        raise InputError(f"{recordings[0].path}: no labels to score against")
    predicted = list(filter(has_only_predicted_labels, labeled))
    if len(predicted) == len(labeled):
        raise InputError(
            f"{predicted[0].label_file}: its rows have labelled_by model, and no recording has "
            "manual labels to score against; clear that column in the files that you have corrected"
        )
    for recording in predicted:
        logger.warning("%s: not scored, because its labels are predicted", recording.path)


def build_scoring_table(
    name: str,
    surgeon: str,
    labels: Labels | None,
    duration_s: float,
    min_period_s: float = _MIN_PERIOD_S,
) -> FeatureTable:
    """Return a table with uniform ticks, no features, and only the manual labels.

    It extends to the end of the last labeled task, even if that is after `duration_s`.
    """
    truth = labels.ground_truth if labels else None
    duration_s = max([duration_s, *(span.end_s for span in (truth or Labels()).task_spans)])
    period_s = min(MAX_PERIOD_S, max(min_period_s, duration_s / _TARGET_TICK_COUNT))
    stamps_ns = np.arange(0, max(1, to_ns(duration_s)), to_ns(period_s))
    return FeatureTable(name, 0, period_s, stamps_ns, {}, {}, surgeon, truth)


def to_scoring_table(table: FeatureTable, min_period_s: float = _MIN_PERIOD_S) -> FeatureTable:
    return build_scoring_table(
        table.name, table.surgeon, table.labels, table.duration_s, min_period_s
    )
