"""Assignment of recordings to cross-validation folds."""

from collections.abc import Sequence
from dataclasses import dataclass

from surgical_task_ros.core.errors import InputError, logger
from surgical_task_ros.core.spans import normalize_name, sort_naturally
from surgical_task_ros.evaluation.ground_truth import has_ground_truth
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.training.groups import RECORDING, assign_groups

_MAX_FOLDS = 12


@dataclass(frozen=True)
class Fold:
    held_out_groups: Sequence[str]
    training_tables: Sequence[FeatureTable]
    test_set: Sequence[tuple[FeatureTable, str]]  # (table, group)


def make_folds(
    tables: Sequence[FeatureTable], split: str, held_out_groups: Sequence[str] = ()
) -> list[Fold]:
    """Return folds that hold out each of `held_out_groups` once, by default all with ground truth."""
    pairs = _pair_with_groups(tables, split)
    labeled_pairs = [(table, group) for table, group in pairs if has_ground_truth(table)]
    groups = sort_naturally({group for _, group in labeled_pairs})
    if len(groups) < 2:
        raise InputError(
            f"{tables[0].name}: cross-validation requires manual labels of two recordings"
        )
    spellings = {normalize_name(group): group for group in groups}
    held_out_groups = [
        name if name in groups else spellings.get(normalize_name(name), name)
        for name in held_out_groups
    ]
    if unknown := set(held_out_groups) - set(groups):
        raise InputError(f"folds {', '.join(sorted(unknown))}: choose from {', '.join(groups)}")
    if held_out_groups:
        groups_by_fold = [[group] for group in dict.fromkeys(held_out_groups)]
    else:
        fold_count = min(len(groups), _MAX_FOLDS)
        groups_by_fold = [groups[index::fold_count] for index in range(fold_count)]
    return [
        Fold(
            test_groups,
            [table for table, group in pairs if group not in test_groups],
            [(table, group) for table, group in labeled_pairs if group in test_groups],
        )
        for test_groups in groups_by_fold
    ]


def _pair_with_groups(tables: Sequence[FeatureTable], split: str) -> list[tuple[FeatureTable, str]]:
    """Return (table, group) pairs. A table with no surgeon may be the held-out one's, so is skipped."""
    pairs = list(zip(tables, assign_groups(tables, split), strict=True))
    for table, group in pairs:
        if not group:
            logger.warning("skipped %s: recordings.csv names no surgeon for it", table.name)
    if split == RECORDING and len({table.surgeon for table in tables}) > 1:
        logger.warning("split by recording: a surgeon may be in both the training and the test set")
    return [(table, group) for table, group in pairs if group]
