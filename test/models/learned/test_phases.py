"""The phase model's parts, on synthetic backbone features."""

from dataclasses import replace

import numpy as np
import pytest
from support.operations import FEATURES, make_operation

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.evaluation.cross_validation import predict_held_out
from surgical_task_ros.evaluation.recognition_scores import score_predictions
from surgical_task_ros.features.config import BACKBONE, PATCHES
from surgical_task_ros.models.learned.config import PhaseConfig
from surgical_task_ros.models.learned.phase_chain import ClassPath, fit_phase_chain
from surgical_task_ros.models.learned.selection import select_significant_best
from surgical_task_ros.training.trainer import fit_model

PATH = ClassPath(np.repeat([0, 1, 2], [50, 200, 100]), True)
CHAIN = fit_phase_chain([PATH], 3, 1.0, PhaseConfig())


def filter_classes(*runs):
    """Return the classes that the chain infers from runs of (class, ticks), at odds of 4 to 1."""
    classes = np.repeat(*zip(*runs, strict=True))
    return CHAIN.create_filter().update(1 + 3 * np.eye(3)[classes]).argmax(1).tolist()


def test_chain_has_the_training_durations():
    for index, expected in ((0, 50), (1, 200)):
        states = slice(3 * index, 3 * index + 3)
        visits = np.linalg.inv(np.eye(3) - CHAIN.chain.transitions[states, states])
        assert visits[0].sum() == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("first", range(3))
def test_chain_starts_in_any_class(first):
    assert filter_classes((first, 3)) == [first] * 3


def test_brief_evidence_against_the_order_is_ignored_but_sustained_evidence_is_not():
    assert filter_classes((2, 30), (1, 4), (2, 5)) == [2] * 39
    assert filter_classes((2, 30), (1, 15))[-3:] == [1] * 3


def test_only_a_consistent_gain_replaces_the_default():
    default, erratic, consistent = [0.7] * 4, [1.0, 0.9, 0.5, 0.6], [0.73, 0.74, 0.72, 0.74]
    assert select_significant_best(np.array([default, erratic])) == 0
    assert select_significant_best(np.array([default, erratic, consistent])) == 2


def fit_and_score(transform, count=2):
    """Return a model of `count` operations, and its accuracy on another."""
    *training, held_out = (transform(make_operation(seed, 400)) for seed in range(count + 1))
    model = fit_model(training, FEATURES, "learned", ExecutionContext(jobs=1))
    return model, score_predictions([predict_held_out(model, held_out, "")])["accuracy"]


def remove_phase_evidence(table, block):
    """Return `table` with the frames of `block` in random order."""
    shuffled = np.random.default_rng(len(table)).permutation(table.blocks[block])
    return replace(table, blocks=table.blocks | {block: shuffled})


def test_tool_in_one_patch_identifies_the_phase():
    assert fit_and_score(lambda table: remove_phase_evidence(table, BACKBONE))[1] > 85


def test_time_remaining_in_the_operation_is_forecast():
    model, table = fit_and_score(lambda table: table)[0], make_operation(9, 400)
    scores = score_predictions([predict_held_out(model, table, "")])
    assert scores["procedure_remaining_error_s"] < 60  # A constant would give 100.


def test_every_fourth_second_is_archived_however_many_there_are():
    tables = [make_operation(seed, 2000, phase_count=2) for seed in range(2)]
    features = replace(FEATURES, patch_count=0)
    model = fit_model(tables, features, "learned", ExecutionContext(jobs=1))
    times_s = np.concatenate(
        [a.time_s[a.get_recording_mask(tables[0].name)] for a in model.archives.values()]
    )
    assert set(tables[0].times_s[::4]) <= set(times_s)
    assert PATCHES not in model.encoder.live_views


def test_cross_validation_drops_a_view_that_does_not_generalize():
    def permute_tools(table):
        """Give each operation its own association of tools with phases."""
        patches = np.roll(table.blocks[PATCHES], int(table.name[-1]), axis=2)
        return replace(table, blocks=table.blocks | {PATCHES: patches})

    model, accuracy = fit_and_score(permute_tools, 4)
    assert PATCHES not in model.encoder.live_views
    assert accuracy > 85
