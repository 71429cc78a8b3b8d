"""Models with signals and with optional arms."""

from dataclasses import replace

import numpy as np
import pytest
from support.bags import START_NS, make_wrench, write_sample_bag
from support.helpers import compute_accuracy
from support.motion import record_with_force, simulate_kinematics

from surgical_task_ros import api
from surgical_task_ros.api import Signal, Status
from surgical_task_ros.io.annotations.table import write_labels
from surgical_task_ros.io.kinematics.table import write_kinematics
from surgical_task_ros.simulation.operation import INPUTS, Operation


@pytest.mark.parametrize("inputs", [None, "signals"])
def test_signal_separates_tasks_that_the_motion_cannot(get_force_model, tmp_path, inputs):
    model = get_force_model(inputs)
    path, samples = record_with_force(tmp_path, 9)
    timeline = api.recognize(model, path, inputs=inputs)
    assert set(timeline.statuses) == {Status.OK}
    assert compute_accuracy(timeline, tmp_path / "9.mp4") > 0.85
    wrenches = [
        ("/sensor", make_wrench(START_NS + sample.stamp_ns, (0.0, 0.0, sample.value)))
        for sample in samples
        if isinstance(sample, Signal)
    ]
    bag = write_sample_bag(
        tmp_path / "bag", [s for s in samples if not isinstance(s, Signal)], wrenches
    )
    from_bag = api.recognize(model, bag, inputs=inputs, signals="force=/sensor:force.z")
    np.testing.assert_allclose(from_bag.probabilities, timeline.probabilities, rtol=0, atol=1e-4)


def test_missing_or_out_of_range_signal_is_degraded(get_force_model, tmp_path):
    _, samples = record_with_force(tmp_path, 9)
    scaled = [replace(s, value=1000 * s.value) if isinstance(s, Signal) else s for s in samples]
    for stream in ([s for s in samples if not isinstance(s, Signal)], scaled):
        results = list(api.Recognizer(get_force_model()).run(stream))[:-1]
        assert {(r.status, "signal:force" in r.inputs) for r in results} == {
            (Status.DEGRADED, False)
        }


def test_arm_of_one_recording_is_optional_and_the_others_are_required(tmp_path, caplog):
    def add_third_arm(samples):
        for sample in samples:
            yield sample
            if sample.input == "PSM1":
                yield replace(sample, arm="PSM3", position=np.multiply(sample.position, [2, -1, 1]))

    for seed in range(1, 4):
        operation = Operation(seed, 1)
        samples, inputs = simulate_kinematics(operation), INPUTS[1:]
        if seed == 1:
            samples, inputs = add_third_arm(samples), (*inputs, "PSM3")
        write_kinematics(tmp_path / f"{seed}.kinematics.csv", inputs, samples)
        write_labels(tmp_path / f"{seed}.csv", operation.labels)
    api.train(tmp_path, model := tmp_path / "model")
    assert caplog.messages == ["PSM3 is optional: 1 of 3 recordings have it"]

    def get_outcomes(samples):
        results = list(api.Recognizer(model).run(samples))[:-1]
        return {(result.status, "PSM3" in result.inputs) for result in results}

    samples = simulate_kinematics()
    assert get_outcomes(samples) == {(Status.OK, False)}
    assert get_outcomes(add_third_arm(samples)) == {(Status.OK, True)}
    assert get_outcomes(s for s in add_third_arm(samples) if s.input != "PSM2") == {
        (Status.DEGRADED, True)
    }
