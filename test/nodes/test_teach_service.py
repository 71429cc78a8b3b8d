"""The `teach` service of a running `task_recognizer` process."""

import shutil
import time

import numpy as np
import pytest
from support.helpers import STORED

from surgical_task_ros import api
from surgical_task_ros.core.results import Status
from surgical_task_ros.core.samples import NS_PER_S
from surgical_task_ros.io.messages import PROBABILITIES, get_stamp_ns
from surgical_task_ros.simulation.operation import PULL, TRANSFER, Operation

wait_until = pytest.importorskip("support.rig").wait_until
TEACH = "surgical_task_ros/srv/Teach"
OPERATION = Operation(9, 3)
START_NS = 1000 * NS_PER_S


def test_taught_task_is_recognized_at_its_next_occurrence_without_dropped_ticks(
    testbed, model_without_transfer, tmp_path
):
    from builtin_interfaces.msg import Time

    results = testbed.subscribe("task_probabilities", PROBABILITIES)
    testbed.start(
        "task_recognizer",
        model=model_without_transfer,
        teach_out=tmp_path / "taught",
        stale_after_s=1.0,
    )
    wait_until(lambda: results)
    assert "silent" in testbed.call(TEACH, "teach", task=TRANSFER, start_s_ago=1.0).message
    playback = testbed.play(
        (sample for sample in OPERATION.iter_samples() if sample.input != "video"),
        offset_ns=START_NS,
    )
    *examples, last = (span for span in OPERATION.labels.spans if span.task == TRANSFER)
    # With only the first example, whether the next is recognized depends on the model's seed.
    for span in examples:
        end_ns = START_NS + span.end_s * NS_PER_S
        wait_until(lambda end_ns=end_ns: get_stamp_ns(results[-1][1]) > end_ns)
        interval = {"start_s_ago": -span.start_s, "end_s_ago": -span.end_s, "stamp": Time(sec=1000)}
        assert testbed.call(TEACH, "teach", task=TRANSFER, **interval).success
    assert "last 60 s" in testbed.call(TEACH, "teach", task=TRANSFER, start_s_ago=99.0).message
    assert TRANSFER in api.load_model(tmp_path / "taught").task_names
    assert testbed.call(
        TEACH, "teach", task="", start_s_ago=-1.0, end_s_ago=-1.3, stamp=Time(sec=1000)
    ).success
    playback.join()
    ticks = {
        (get_stamp_ns(message) - START_NS) / NS_PER_S: message
        for _, message in results
        if message.status == Status.OK
    }
    assert np.diff([time_s for time_s in ticks if time_s > 2]).max() == pytest.approx(0.1)
    # Two examples locate the boundaries loosely, but must cover the middle half of the next span.
    quarter_s = (last.end_s - last.start_s) / 4
    middle = [
        time_s for time_s in ticks if last.start_s + quarter_s < time_s < last.end_s - quarter_s
    ]
    assert {ticks[time_s].current_task for time_s in middle} == {TRANSFER}
    reported = [
        time_s
        for time_s in ticks
        if time_s > examples[-1].end_s + 1 and ticks[time_s].current_task == TRANSFER
    ]
    assert last.start_s - 0.5 < min(reported) < max(reported) < last.end_s + 0.5
    samples = (sample for sample in OPERATION.iter_samples() if sample.input != "video")
    expected = {
        result.stamp_ns / NS_PER_S: result
        for result in api.Recognizer(tmp_path / "taught").run(samples)
    }
    np.testing.assert_allclose(
        [ticks[time_s].probabilities for time_s in middle],
        [expected[time_s].probabilities for time_s in middle],
        atol=1e-4,
    )


def test_invalid_requests_fail_and_saving_excludes_overrides_and_detects_conflicts(
    testbed, model_without_transfer, tmp_path
):
    from builtin_interfaces.msg import Time

    results = testbed.subscribe("task_probabilities", PROBABILITIES)
    output_directory = tmp_path / "taught"
    process = testbed.start(
        "task_recognizer",
        model=model_without_transfer,
        teach_out=output_directory,
        margin=9.0,
        stale_after_s=5.0,
    )
    wait_until(lambda: results)
    testbed.play(
        (sample for sample in OPERATION.iter_samples() if sample.input != "video"),
        offset_ns=START_NS,
    )
    wait_until(lambda: get_stamp_ns(results[-1][1]) > START_NS + 2 * NS_PER_S)
    for fields, expected in (
        ({"start_s_ago": 2e10}, "last 60 s"),
        ({"start_s_ago": 1e308}, "start_s_ago"),
        ({"start_s_ago": float("nan")}, "start_s_ago"),
        ({"start_s_ago": 1.0, "end_s_ago": -1e308}, "end_s_ago"),
        ({"start_s_ago": 4e9, "stamp": Time(sec=-(2**31), nanosec=2**32 - 1)}, "last 60 s"),
        ({"start_s_ago": -4e9, "end_s_ago": -4.2e9, "stamp": Time(sec=2**31 - 1)}, "no tick"),
    ):
        response = testbed.call(TEACH, "teach", task=TRANSFER, **fields)
        assert (response.success, expected in response.message) == (False, True), response.message
    request = {"task": TRANSFER, "start_s_ago": -1.0, "end_s_ago": -1.5, "stamp": Time(sec=1000)}
    assert testbed.call(TEACH, "teach", **request).message == f"taught 0.5 s of {TRANSFER}"
    assert api.load_model(output_directory).margin == api.load_model(model_without_transfer).margin
    api.teach(output_directory, out=output_directory, forget=PULL, force=True)
    response = testbed.call(TEACH, "teach", **request)
    assert (response.success, "another process" in response.message) == (False, True)
    assert PULL not in api.load_model(output_directory).task_names
    assert process.poll() is None


def test_teach_out_in_params_yaml_does_not_enable_the_service(
    testbed, model_without_transfer, tmp_path
):
    model = shutil.copytree(model_without_transfer, tmp_path / "model")
    with (model / "params.yaml").open("a") as file:
        file.write(f"    teach_out: {tmp_path / 'out'}\n")
    results = testbed.subscribe("task_probabilities", PROBABILITIES)
    testbed.start("task_recognizer", model=model)
    wait_until(
        lambda: results and "/find_similar" in dict(testbed.node.get_service_names_and_types())
    )
    time.sleep(0.5)
    assert "/teach" not in dict(testbed.node.get_service_names_and_types())


def test_existing_teach_out_and_format_1_model_are_rejected(
    testbed, model_without_transfer, tmp_path
):
    existing_directory = shutil.copytree(model_without_transfer, tmp_path / "earlier")
    for model, output_directory, expected in (
        (model_without_transfer, existing_directory, "exists"),
        (STORED / "learned", tmp_path / "new", "train it again"),
    ):
        process = testbed.start("task_recognizer", model=model, teach_out=output_directory)
        assert (process.wait(30), expected in testbed.read_log(process)) == (2, True)


def test_gate_loads_the_parameter_file_that_evaluate_writes(
    testbed, model_without_transfer, held_out_video, tmp_path
):
    parameter_file = tmp_path / "gate.yaml"
    best = api.evaluate(
        held_out_video, model=model_without_transfer, gate=PULL, false_on=2, out=parameter_file
    )["gate"]["best"]
    testbed.start("device_gate", "--params-file", parameter_file)
    names = ["tasks", "on_threshold"]
    tasks, on_threshold = testbed.call(
        "rcl_interfaces/srv/GetParameters", "device_gate/get_parameters", names=names
    ).values
    assert (tasks.string_array_value, on_threshold.double_value) == ([PULL], best["on_threshold"])
