"""A pedal or a camera move suspends the open tasks, and only a completed task reads as one."""

from dataclasses import replace

import numpy as np
import pytest
from support.bags import START_NS, make_joy, write_sample_bag
from support.helpers import open_recording, summarize_results
from support.motion import MID_PUSH_NS, move_camera, park_tools, simulate_kinematics

from surgical_task_ros import api
from surgical_task_ros.api import Pause, Pose, Recognizer, Status
from surgical_task_ros.core.results import BoundaryKind, EndReason
from surgical_task_ros.core.samples import NS_PER_S, to_ns
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.table import extract_table
from surgical_task_ros.io.kinematics.table import write_kinematics
from surgical_task_ros.simulation.operation import INPUTS, PUSH
from surgical_task_ros.training.input_limits import has_rigid_tasks

SAMPLES = simulate_kinematics()


@pytest.fixture
def model(get_model):
    return api.load_model(get_model(inputs="kinematics"))


def press_pedal(duration_s):
    events = [
        Pause(MID_PUSH_NS, "clutch", True),
        Pause(MID_PUSH_NS + to_ns(duration_s), "clutch", False),
    ]
    samples = park_tools(SAMPLES, MID_PUSH_NS, duration_s)
    return sorted([*events, *samples], key=lambda sample: sample.stamp_ns)


def list_boundaries(results):
    return [(b.task, b.kind, b.reason) for result in results for b in result.boundaries]


def test_pedal_suspends_the_open_task_and_the_elapsed_time(model):
    results, expected = (list(Recognizer(model).run(s)) for s in (press_pedal(6), SAMPLES))
    paused = [result for result in results if result.status == Status.PAUSED]
    assert [r.stamp_ns for r in paused] == [
        r.stamp_ns for r in results if 0 <= r.stamp_ns - MID_PUSH_NS < 6 * NS_PER_S
    ]
    assert not any(r.current_task or r.probabilities.any() or r.forecast for r in paused)
    assert [(kind, reason) for task, kind, reason in list_boundaries(results) if task == PUSH] == [
        (BoundaryKind.START, EndReason.NONE),
        (BoundaryKind.END, EndReason.COMPLETED),
    ]
    assert {r.status for r in results[:-1]} == {Status.OK, Status.PAUSED}
    resumed, unpaused = (
        next(r for r in run if r.stamp_ns > stamp_ns)
        for run, stamp_ns in ((results, paused[-1].stamp_ns), (expected, MID_PUSH_NS))
    )
    assert resumed.current_task == PUSH
    assert resumed.forecast.elapsed_s == pytest.approx(unpaused.forecast.elapsed_s, abs=1e-3)


def test_pause_does_not_depend_on_how_early_its_events_arrive(model):
    samples = press_pedal(2)
    early = sorted(samples, key=lambda s: s.stamp_ns - isinstance(s, Pause) * NS_PER_S // 5)
    expected = summarize_results(Recognizer(model).run(samples))
    assert summarize_results(Recognizer(model).run(early)) == expected


def test_last_result_is_paused_before_the_next_tick_until_every_source_has_ended(model):
    recognizer = Recognizer(model, live=True)
    for sample in SAMPLES[:400]:
        recognizer.push(sample)
    statuses = [recognizer.get_last_result().status]
    for source, is_active in (("a", True), ("b", True), ("a", False), ("b", False)):
        assert recognizer.push(Pause(sample.stamp_ns, source, is_active)) == []
        statuses.append(recognizer.get_last_result().status)
    assert statuses == [Status.OK, *[Status.PAUSED] * 3, Status.OK]


@pytest.mark.parametrize(
    "samples",
    [
        [sample for sample in SAMPLES if sample.stamp_ns < MID_PUSH_NS],
        [s for s in SAMPLES if not 0 < s.stamp_ns - MID_PUSH_NS < 2 * NS_PER_S],
        park_tools(SAMPLES, MID_PUSH_NS, 8),
        press_pedal(70),
    ],
    ids=["end of stream", "gap", "stationary", "pause over a minute"],
)
def test_task_that_recognition_cannot_follow_is_interrupted(model, samples):
    boundaries = list_boundaries(Recognizer(model).run(samples))
    push_ends = [reason for task, kind, reason in boundaries if (task, kind) == (PUSH, 1)]
    assert push_ends[0] == EndReason.INTERRUPTED
    assert {reason for _, kind, reason in boundaries if kind == BoundaryKind.START} == {0}
    assert 2 * sum(kind for _, kind, _ in boundaries) == len(boundaries)


@pytest.mark.parametrize(("duration_s", "max_delay_s"), [(0.5, 0.3), (2, 0.5), (5, 1.1)])
def test_camera_move_is_paused_until_the_tools_move_again(model, duration_s, max_delay_s):
    start_ns, end_ns = MID_PUSH_NS + NS_PER_S, MID_PUSH_NS + to_ns(duration_s + 4)
    samples = move_camera(park_tools(SAMPLES, MID_PUSH_NS, duration_s + 4), start_ns, duration_s)
    results = list(Recognizer(model).run(samples))
    paused_ns = np.array([r.stamp_ns for r in results if r.status == Status.PAUSED])
    assert 0 < paused_ns[0] - start_ns <= to_ns(max_delay_s)
    assert 0 <= paused_ns[-1] - end_ns + NS_PER_S // 10 < NS_PER_S // 2
    assert np.diff(paused_ns).max() < 0.15 * NS_PER_S
    assert (PUSH, BoundaryKind.END, EndReason.INTERRUPTED) not in list_boundaries(results)


def test_training_recognizes_a_task_in_which_the_tools_move_rigidly(tmp_path):
    lift = [
        Pose(index * NS_PER_S // 30, arm, (x, 0, index / 3000), (0, 0, 0, 1))
        for index in range(90)
        for arm, x in (("PSM1", 0.02), ("PSM2", -0.02))
    ]
    for samples, expected in ((lift, True), (SAMPLES, False)):
        write_kinematics(path := tmp_path / "a.kinematics.csv", INPUTS[1:], samples)
        table = extract_table(open_recording(path), FeatureConfig(("PSM1", "PSM2")))
        assert has_rigid_tasks([table], [np.ones(len(table), bool)]) == expected


@pytest.mark.parametrize("hindsight", [False, True])
def test_bag_is_paused_by_the_console_and_keeps_that_in_conversion(model, tmp_path, hindsight):
    events = [
        ("operator_present", -3600, 1),  # A latched message has the stamp of its event.
        ("clutch", 2.05, 1),
        ("camera", 2.55, 1),
        ("clutch", 3.05, 0),
        ("clutch", 3.06, 2),  # A quick tap.
        ("camera", 4.05, 0),
        ("operator_present", 8.05, 0),
        ("operator_present", 9.05, 1),
    ]
    joys = [(f"/console/{name}", make_joy(START_NS + to_ns(s), value)) for name, s, value in events]
    bag = write_sample_bag(tmp_path / "bag", SAMPLES, joys)
    api.convert(bag, tmp_path / "converted")

    def get_paused_times_s(path, **options):
        timeline = api.recognize(model, path, hindsight=hindsight, **options)
        assert "?" not in {span.task for span in timeline.labels.spans}
        return timeline.times_s[timeline.statuses == Status.PAUSED].round(1).tolist()

    expected = [index / 10 for index in (*range(21, 41), *range(81, 91))]
    assert get_paused_times_s(bag) == get_paused_times_s(tmp_path / "converted") == expected
    assert get_paused_times_s(bag, pause_topics="/console/clutch") == expected[:10]
    assert get_paused_times_s(bag, pause_topics="") == []


def test_paused_ticks_are_not_training_examples(tmp_path):
    joys = [("/console/clutch", make_joy(START_NS + to_ns(s), s < 2)) for s in (1.05, 2.05)]
    recording = open_recording(write_sample_bag(tmp_path / "bag", SAMPLES, joys))
    table = extract_table(recording, FeatureConfig(INPUTS[1:]))
    assert np.flatnonzero(~table.remove_pauses().has_input).tolist() == list(range(11, 21))
    assert replace(table, pause_mask=None).remove_pauses().has_input.all()
