"""Suggestions from manual corrections."""

from dataclasses import replace

import numpy as np
import pytest

from surgical_task_ros import api
from surgical_task_ros.api.options import CommonOptions
from surgical_task_ros.compute.markov import MarkovChain
from surgical_task_ros.core.spans import MANUAL, MODEL, Labels, Span
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.review.suggestions.authorship import get_manual_spans
from surgical_task_ros.review.suggestions.suggester import Suggester
from surgical_task_ros.training.config import TrainingConfig


def create_suggester(data):
    """Return the suggester, the tables with their true labels by name, and the cluster labels."""
    options = CommonOptions(inputs="kinematics", jobs=1)
    read_config, context = options.to_read_config(), options.to_context()
    tables, feature_config = TrainingConfig().load_tables(
        open_recordings(data, read_config), context
    )
    clusters = api.segment(data, inputs="kinematics", jobs=1).labels
    return (
        Suggester(tables, feature_config.inputs),
        {table.name: table for table in tables},
        clusters,
    )


@pytest.fixture(scope="module")
def synthetic(operations):
    return create_suggester(operations)


def compute_accuracy(table, spans):
    pairs = [
        (max(0, min(a.end_s, b.end_s) - max(a.start_s, b.start_s)), a.task == b.task)
        for a in spans
        for b in table.labels.task_spans
    ]
    return sum(seconds for seconds, is_correct in pairs if is_correct) / sum(s for s, _ in pairs)


def test_compiled_chain_matches_brute_force_marginalization():
    rng = np.random.default_rng(0)
    likelihoods, transitions = rng.random((3, 2)), rng.dirichlet([1, 1], 2)
    first, second, third = likelihoods
    paths = np.einsum("a,ab,b,bc,c->abc", first, transitions, second, transitions, third)
    expected = np.array([paths.sum(axes) for axes in ((1, 2), (0, 2), (0, 1))]) / paths.sum()
    posteriors = MarkovChain(transitions, np.ones(2)).smooth(likelihoods, use_jit=True)
    np.testing.assert_allclose(posteriors, expected)


def test_one_corrected_recording_names_the_clusters_of_the_others(synthetic):
    suggester, tables, clusters = synthetic
    suggestions = suggester.suggest_labels(
        clusters | {"synthetic_1": tables["synthetic_1"].labels}, clusters
    )
    assert suggestions.keys() == tables.keys() - {"synthetic_1"}
    assert (
        min(compute_accuracy(tables[name], labels.spans) for name, labels in suggestions.items())
        > 0.8
    )


def test_single_correction_does_not_rename_other_predictions(synthetic):
    suggester, tables, _ = synthetic
    initial_labels = {
        name: replace(table.labels, is_predicted=True) for name, table in tables.items()
    }
    first, corrected, *rest = initial_labels["synthetic_1"].spans
    spans = (first, replace(corrected, task="New", author=MANUAL), *rest)
    suggestions = suggester.suggest_labels(
        initial_labels | {"synthetic_1": Labels(spans)}, initial_labels
    )
    assert get_manual_spans(suggestions["synthetic_1"]) == [spans[1]]
    assert compute_accuracy(tables["synthetic_2"], suggestions["synthetic_2"].spans) > 0.8


def test_manual_gaps_and_unlabeled_spans_are_preserved(synthetic):
    suggester, _, clusters = synthetic
    manual_spans, predicted_span = (
        (Span(0, 3.33, "?"), Span(3.33, 5, "a"), Span(9, 12.07, "a")),
        Span(12.07, 20, "b", MODEL),
    )
    mixed = Labels((*manual_spans, predicted_span))
    suggestions = suggester.suggest_labels(clusters | {"synthetic_1": mixed}, clusters)[
        "synthetic_1"
    ]
    assert get_manual_spans(suggestions) == list(manual_spans)
    assert min(span.start_s for span in suggestions.predicted_spans) == 12.07


def test_confidence_correlates_with_accuracy_on_real_trials(get_trial_path):
    names = [f"{surgeon}00{number}" for surgeon in "CDE" for number in (1, 2, 3)]
    suggester, tables, clusters = create_suggester(list(map(get_trial_path, names)))
    labels = clusters | {name: table.labels for name, table in tables.items() if name[-1] == "1"}
    assert not any(
        confidence.is_calibrated
        for confidences in suggester.compute_confidences(clusters).values()
        for confidence in confidences.values()
    )
    pairs = [
        (confidence.score, compute_accuracy(tables[name], [span]))
        for name, confidences in suggester.compute_confidences(
            labels | suggester.suggest_labels(labels, clusters)
        ).items()
        for span, confidence in confidences.items()
        if confidence.is_calibrated
        and tables[name].labels.get_labeled_mask(np.array([span.start_s]))[0]
    ]
    scores, accuracies = np.array(pairs).T
    assert (
        accuracies[scores > np.median(scores)].mean()
        > accuracies[scores < np.median(scores)].mean() + 0.1
    )
