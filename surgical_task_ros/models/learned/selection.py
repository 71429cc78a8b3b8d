"""Chooses how a backbone's features are classified, by cross-validation on the training set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
from scipy.special import stdtrit

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.compute.linalg import softmax
from surgical_task_ros.core.samples import VIDEO, Array
from surgical_task_ros.features.config import BACKBONE, PATCHES
from surgical_task_ros.features.table import apply_in_batches
from surgical_task_ros.models.base import TrainingSet
from surgical_task_ros.models.examples import UNKNOWN, Example, find_nearest_classes
from surgical_task_ros.models.learned.config import (
    FRAME_VIEW,
    TEMPORAL_VIEW,
    LearnedConfig,
    PhaseConfig,
)
from surgical_task_ros.models.learned.phase_chain import ClassPath, fit_phase_chain
from surgical_task_ros.models.learned.trainer import fit_classifier

_STAGE = "selecting the phase model"
_MIN_GROUPS, _MAX_FOLDS = 3, 4
_EVIDENCE_SCALES = (1.0, 0.5, 2.0)
_SIGNIFICANCE = 0.1  # Of a paired t-test against the default, over all candidates together.
_MIN_GAIN = 0.01  # In accuracy.


@dataclass(frozen=True)
class _HeldOutRecording:
    logits: dict[str, Array]  # (ticks with video, classes) by view.
    classes: Array  # The true class of each of those ticks, or `UNKNOWN`.
    training_paths: Sequence[ClassPath]


def select_phase_config(
    data: TrainingSet, config: LearnedConfig, context: ExecutionContext
) -> PhaseConfig | None:
    """Return the views, evidence scale and duration model that generalize best."""
    candidates = list(_iter_candidates(config, has_patches=bool(data.features.patch_count)))
    groups = sorted({e.group for e in data.labeled if _has_labeled_video(e) and not e.is_weak})
    if len(groups) < _MIN_GROUPS:
        return get_default_phase_config(data, config)
    fold_config = config.with_phases(candidates[0])
    fold_count = min(len(groups), _MAX_FOLDS)
    recordings: list[_HeldOutRecording] = []
    for fold in range(fold_count):
        context.progress(_STAGE, fold / fold_count)
        recordings += _run_fold(data, groups[fold::fold_count], fold_config, context)
    context.progress(_STAGE, 1)
    period_s = 1 / data.features.rate_hz
    accuracies = np.array(
        [
            [_compute_accuracy(r, candidate, period_s) for r in recordings]
            for candidate in candidates
        ]
    )
    return candidates[select_significant_best(accuracies)]


def select_significant_best(accuracies: Array) -> int:
    """Return the best row of (candidates, recordings) that is clearly above row 0, or else 0."""
    gains = accuracies - accuracies[0]
    standard_errors = gains.std(1, ddof=1) / np.sqrt(gains.shape[1])
    critical_value = stdtrit(gains.shape[1] - 1, 1 - _SIGNIFICANCE / (len(gains) - 1))
    is_clear = gains.mean(1) > np.maximum(_MIN_GAIN, critical_value * standard_errors)
    return int(np.argmax(gains.mean(1) * is_clear))


def _iter_candidates(config: LearnedConfig, *, has_patches: bool) -> Iterator[PhaseConfig]:
    """Yield the default first. It has all the views."""
    phases = config.phases
    frame_views = [(FRAME_VIEW, PATCHES), (FRAME_VIEW,)] if has_patches else [(FRAME_VIEW,)]
    view_sets = [(*frame_views[0], TEMPORAL_VIEW), *frame_views]
    for views, scale, stage_count in product(view_sets, _EVIDENCE_SCALES, (phases.stage_count, 1)):
        # Views err together, so their evidence is averaged, not summed.
        factor = scale / sum(phases.views[view].weight for view in views)
        weighted = {
            v: replace(phases.views[v], weight=factor * phases.views[v].weight) for v in views
        }
        yield replace(phases, views=weighted, stage_count=stage_count)


def get_default_phase_config(data: TrainingSet, config: LearnedConfig) -> PhaseConfig | None:
    """Return the first candidate, or None if no labeled tick has a backbone's features."""
    if not any(map(_has_labeled_video, data.labeled)):
        return None
    return next(_iter_candidates(config, has_patches=bool(data.features.patch_count)))


def _has_labeled_video(example: Example) -> bool:
    return bool((example.known & example.table.get_block_mask(BACKBONE)).any())


def _run_fold(
    data: TrainingSet, groups: Sequence[str], config: LearnedConfig, context: ExecutionContext
) -> Iterator[_HeldOutRecording]:
    """Train on the video outside `groups`, and yield the causal logits of each recording in them."""
    labeled, pseudo_labeled = (
        [
            replace(e, table=e.table.select_inputs([VIDEO]))
            for e in examples
            if _has_labeled_video(e)
        ]
        for examples in (data.labeled, data.pseudo_labeled)
    )
    training = replace(
        data,
        labeled=[example for example in labeled if example.group not in groups],
        pseudo_labeled=[example for example in pseudo_labeled if example.group not in groups],
    )
    fold_context = ExecutionContext(1, seed=context.seed, device=context.device)
    encoder, classifier = fit_classifier(training, config, fold_context, _STAGE)
    columns = find_nearest_classes(classifier.classes, data.classes)
    paths = [ClassPath(e.get_class_indices(data.classes), True) for e in training.labeled]
    for example in labeled:
        if example.group in groups and not example.is_weak:
            has_video = example.table.get_block_mask(BACKBONE)
            embeddings, logits = encoder.embed_table(example.table), {}
            for view in encoder.live_views:
                logits[view] = np.full((has_video.sum(), len(data.classes)), -np.inf)
                logits[view][:, columns] = apply_in_batches(
                    partial(classifier.compute_logits, view), embeddings[view][has_video]
                )
            yield _HeldOutRecording(
                logits, example.get_class_indices(data.classes)[has_video], paths
            )


def _compute_accuracy(
    recording: _HeldOutRecording, candidate: PhaseConfig, period_s: float
) -> float:
    logits = np.sum([recording.logits[name] * v.weight for name, v in candidate.views.items()], 0)
    chain = fit_phase_chain(recording.training_paths, logits.shape[1], period_s, candidate)
    predicted = chain.create_filter().update(softmax(logits) + 1e-9).argmax(1)
    return float((predicted == recording.classes)[recording.classes != UNKNOWN].mean())
