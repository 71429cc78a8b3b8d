"""Propagation of manual corrections to all unreviewed time.

As in teaching, linear discriminants are refitted in closed form on the manual steps and, with far
less weight, on the predicted ones. A Markov chain that is constrained to the manual steps turns
their output into spans.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from surgical_task_ros.compute.linalg import softmax
from surgical_task_ros.compute.markov import MarkovChain
from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import UNLABELED, Labels, Span, find_runs
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.models.examples import UNKNOWN
from surgical_task_ros.models.model import Model
from surgical_task_ros.review.suggestions.authorship import (
    find_unreviewed_spans,
    get_manual_spans,
    replace_predicted_spans,
)
from surgical_task_ros.review.suggestions.confidence import Confidence, Confidences
from surgical_task_ros.review.suggestions.steps import STEPS_PER_TIME_SCALE, StepFeatures
from surgical_task_ros.review.suggestions.targets import StepTargets
from surgical_task_ros.segmentation.signals import skip_short_tables

_PSEUDO_COUNT = 0.3
_FOLD_COUNT = 3
_TEMPERATURES = 2 ** np.arange(0, 6, 0.5)


@dataclass(frozen=True)
class SuggestionConfig:
    manual_weight: float = 30.0  # Of a manual step, relative to a predicted one.
    round_count: int = 2  # Each refits on the posteriors of the previous one.
    shrinkage: float = 0.1
    temperature: float = 4.0  # Compensates for the correlation of adjacent steps.
    # Confidences come from a separate fit, with this ratio of predicted to manual total weight.
    predicted_weight_ratio: float = 0.3
    confidence_shrinkage: float = 0.3
    min_calibration_span_count: int = 20  # Manual spans.


_CONFIG = SuggestionConfig()


def _estimate_transitions(paths: Iterable[Array], class_count: int) -> Array:
    """Return (classes, classes) transition probabilities.

    Every class lasts `STEPS_PER_TIME_SCALE` steps on average, with successors as counted in `paths`.
    """
    counts = np.full((class_count, class_count), _PSEUDO_COUNT)
    for path in paths:
        labeled_path = path[path != UNKNOWN]
        np.add.at(counts, (labeled_path[:-1], labeled_path[1:]), 1)
    np.fill_diagonal(counts, 0)
    exit_probability = 1 / STEPS_PER_TIME_SCALE
    return np.asarray(
        exit_probability * counts / counts.sum(1)[:, None]
        + (1 - exit_probability) * np.eye(class_count)
    )


class Suggester:
    """With a `model`, its embeddings are added, and `tables` must have been loaded with its features."""

    def __init__(
        self, tables: Sequence[FeatureTable], inputs: Sequence[str], model: Model | None = None
    ) -> None:
        self._steps = StepFeatures.from_tables(skip_short_tables(tables), inputs, model)
        self._tables = [table for table in tables if table.name in self._steps.slices]
        # Trigger the JIT compilation before the first edit.
        MarkovChain(np.eye(2), np.ones(2)).smooth(np.ones((1, 2)), use_jit=True)

    def suggest_labels(
        self, labels: Mapping[str, Labels], initial_labels: Mapping[str, Labels]
    ) -> dict[str, Labels]:
        """Return new labels for each recording with unreviewed time, if there are at least 2 classes.

        `initial_labels` are those before any suggestion, so that errors do not reinforce
        themselves.
        """
        steps = self._steps
        targets = StepTargets.from_labels(steps, self._tables, labels, initial_labels)
        if len(targets.classes) < 2:
            return {}
        is_manual = targets.manual_indices != UNKNOWN
        paths = (targets.merged_indices[step_slice] for step_slice in steps.slices.values())
        transitions = _estimate_transitions(paths, len(targets.classes))
        chain = MarkovChain(transitions, np.ones(len(transitions)))
        weights = np.where(is_manual, _CONFIG.manual_weight, 1).astype(np.float32)[:, None]
        posteriors = targets.encode_one_hot(targets.merged_indices)
        for _ in range(_CONFIG.round_count):
            logits = steps.compute_logits(posteriors * weights, _CONFIG.shrinkage)
            likelihoods = softmax(logits / _CONFIG.temperature).astype(float) + 1e-9
            likelihoods[is_manual] = (
                targets.encode_one_hot(targets.manual_indices[is_manual]) + 1e-30
            )
            for step_slice in steps.slices.values():
                posteriors[step_slice] = chain.smooth(likelihoods[step_slice], use_jit=True)
        active, suggestions = targets.classes[posteriors.argmax(1)], {}
        for name in labels.keys() & steps.slices.keys():
            if gaps := find_unreviewed_spans(labels[name], float(steps.edges_s[name][-1])):
                recording_active = active[steps.slices[name]]
                spans: list[Span] = []
                for gap in gaps:
                    spans += self._extract_spans(name, recording_active, targets.tasks, gap)
                suggestions[name] = replace_predicted_spans(labels[name], spans)
        return suggestions

    def compute_confidences(self, labels: Mapping[str, Labels]) -> dict[str, Confidences]:
        """Return the predicted spans' confidences, calibrated on held-out manual spans."""
        steps = self._steps
        targets = StepTargets.from_labels(steps, self._tables, labels, labels)
        if len(targets.classes) < 2:
            return {}
        manual_span_count = sum(
            span.task != UNLABELED
            for recording_labels in labels.values()
            for span in get_manual_spans(recording_labels)
        )
        is_calibrated = manual_span_count >= _CONFIG.min_calibration_span_count
        temperature = self._fit_temperature(targets) if is_calibrated else _CONFIG.temperature
        logits = self._compute_confidence_logits(targets, targets.manual_indices != UNKNOWN)
        task_probabilities = softmax(logits / temperature) @ targets.classes
        confidences: dict[str, dict[Span, Confidence]] = {}
        for name in labels.keys() & steps.slices.keys():
            probabilities, times_s = task_probabilities[steps.slices[name]], steps.get_times_s(name)
            confidences[name] = {}
            for span in labels[name].predicted_spans:
                task_index = targets.tasks.index(span.task)
                span_probabilities = probabilities[span.get_tick_slice(times_s), task_index]
                if span.task != UNLABELED and len(span_probabilities):
                    score = min(1.0, float(span_probabilities.mean()))
                    confidences[name][span] = Confidence(score, is_calibrated)
        return dict(confidences)

    def _compute_confidence_logits(self, targets: StepTargets, is_training: Array) -> Array:
        """Return (steps, classes) logits from a fit to the manual steps in `is_training`.

        Predicted steps are included, and matter most for classes with few manual steps.
        """
        predicted_weight = (
            _CONFIG.predicted_weight_ratio * max(1, is_training.sum()) / len(is_training)
        )
        weights = np.where(targets.manual_indices == UNKNOWN, predicted_weight, is_training)
        membership = (
            targets.encode_one_hot(targets.merged_indices) * weights.astype(np.float32)[:, None]
        )
        return self._steps.compute_logits(membership, _CONFIG.confidence_shrinkage)

    def _fit_temperature(self, targets: StepTargets) -> float:
        """Return the softmax temperature that maximizes the likelihood of held-out manual steps."""
        is_manual = targets.manual_indices != UNKNOWN
        # Contiguous folds keep a recording, and usually a surgeon, within one fold.
        folds = (is_manual.cumsum() - 1) * _FOLD_COUNT // max(1, is_manual.sum())
        held_out = np.zeros((len(is_manual), len(targets.classes)), np.float32)
        for fold in range(_FOLD_COUNT):
            in_fold = folds == fold
            fold_logits = self._compute_confidence_logits(targets, is_manual & ~in_fold)
            held_out[in_fold] = fold_logits[in_fold]
        logits = held_out[is_manual]
        one_hot = targets.encode_one_hot(targets.manual_indices[is_manual])

        def compute_log_likelihood(temperature: float) -> float:
            return float(np.log((softmax(logits / temperature) * one_hot).sum(1) + 0.02).sum())

        return float(max(_TEMPERATURES, key=compute_log_likelihood))

    def _extract_spans(
        self, name: str, active: Array, tasks: Sequence[str], gap: Span
    ) -> list[Span]:
        """Return the spans of the (steps, tasks) mask `active` within `gap`. Long dropouts become `?`."""
        gap_slice = gap.get_tick_slice(self._steps.get_times_s(name))
        edges_s = self._steps.edges_s[name][gap_slice.start : gap_slice.stop + 1].round(3)
        active = active[gap_slice].copy()
        active[np.diff(edges_s) > self._steps.time_scale_s] = np.array(tasks) == UNLABELED
        if not active.any():  # An empty gap between manual spans would read as a manual "no task".
            return [] if gap_slice == slice(0, len(self._steps.get_times_s(name))) else [gap]
        edges_s[[0, -1]] = gap.start_s, round(gap.end_s, 3)
        return [
            Span(float(edges_s[start]), float(edges_s[stop]), task)
            for task, is_active in zip(tasks, active.T, strict=True)
            for start, stop in find_runs(is_active)
            if is_active[start] and edges_s[stop] > edges_s[start]
        ]
