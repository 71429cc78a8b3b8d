"""An invalid input never has status OK, and a gap does not reset the recognizer's state."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support.helpers import STORED, open_recording

from surgical_task_ros import api
from surgical_task_ros.api import Frame, Jaw, Pose, Recognizer, Status
from surgical_task_ros.core.samples import NS_PER_S, to_ns
from surgical_task_ros.features.table import extract_table
from surgical_task_ros.io.annotations.table import read_labels
from surgical_task_ros.io.kinematics.table import write_kinematics
from surgical_task_ros.models.model import make_task_keys
from surgical_task_ros.simulation.operation import INPUTS, PUSH, Operation

OPERATION = Operation(9, 1)
PUSH_SPAN = next(span for span in OPERATION.labels.spans if span.task == PUSH)
MID_PUSH_NS = to_ns((PUSH_SPAN.start_s + PUSH_SPAN.end_s) / 2)
BOTH, KINEMATICS = "video,kinematics", "kinematics"


def recognize_samples(model, samples):
    """Return the results, without the final one that ends the stream."""
    return list(Recognizer(model).run(samples))[:-1]


def select_results_after(results, delay_s, since_ns=MID_PUSH_NS):
    selected = [result for result in results if result.stamp_ns > since_ns + delay_s * NS_PER_S]
    assert selected
    return selected


def format_faults(result):
    return " ".join(fault.message() for fault in result.faults)


def freeze_inputs(names, transform=lambda sample: sample, from_ns=MID_PUSH_NS):
    """Yield the samples. From `from_ns` on, inputs in `names` repeat their last one, restamped."""
    last_samples = {}
    for sample in OPERATION.iter_samples():
        if sample.stamp_ns < from_ns or sample.input not in names:
            last_samples[sample.input] = sample
            yield sample
        else:
            yield replace(transform(last_samples[sample.input]), stamp_ns=sample.stamp_ns)


def add_noise(sample, rng=np.random.default_rng(0)):  # noqa: B008
    if isinstance(sample, Pose):
        return replace(sample, position=sample.position + rng.normal(0, 1e-4, 3))
    if isinstance(sample, Jaw):
        return replace(sample, angle=sample.angle + rng.normal(0, 2e-3))

    def get_pixels():
        noise = rng.integers(-6, 7, (480, 640, 1), np.int16)
        return np.clip(sample.pixels() + noise, 0, 255).astype(np.uint8)

    return Frame(sample.stamp_ns, get_pixels)


@pytest.mark.parametrize(
    ("method", "inputs"),
    [("learned", BOTH), ("learned", KINEMATICS), ("learned", "video"), ("quellec", BOTH)],
)
def test_stationary_robot_has_no_task(get_model, method, inputs):
    results = recognize_samples(get_model(method, inputs), freeze_inputs(INPUTS, add_noise))
    assert select_results_after(results, 0)[0].current_task
    for result in select_results_after(results, 5):
        assert (result.status, result.current_task) == (Status.DEGRADED, "")
        assert not result.probabilities.any()
        assert "at rest" in format_faults(result)


def test_sensor_noise_does_not_reset_stationarity_at_any_pose(get_model):
    model = api.load_model(get_model(inputs=KINEMATICS))
    for from_ns in range(2 * NS_PER_S, 8 * NS_PER_S, NS_PER_S // 5):
        results = recognize_samples(model, freeze_inputs(INPUTS[1:], add_noise, from_ns))
        assert {result.status for result in select_results_after(results, 5, from_ns)} == {
            Status.DEGRADED
        }


def test_stationary_interval_seen_in_a_training_task_is_ok(tmp_path):
    def insert_pause(operation, at_ns, pause_s):
        last_samples = {}
        for sample in operation.iter_samples():
            if sample.input != "video":
                if sample.stamp_ns >= at_ns and last_samples:
                    for step in range(30 * pause_s):
                        stamp_ns = sample.stamp_ns + step * NS_PER_S // 30
                        yield from (
                            replace(frozen, stamp_ns=stamp_ns) for frozen in last_samples.values()
                        )
                    last_samples = {}
                if sample.stamp_ns < at_ns:
                    last_samples[sample.input] = sample
                yield replace(
                    sample, stamp_ns=sample.stamp_ns + pause_s * NS_PER_S * (not last_samples)
                )

    write_kinematics(
        tmp_path / "a.kinematics.csv", INPUTS[1:], insert_pause(OPERATION, 5 * NS_PER_S, 8)
    )
    (tmp_path / "a.csv").write_text("start,end,label\n2,15,Think\n")
    model = api.train(tmp_path, method="quellec")
    statuses = [
        {r.status for r in recognize_samples(model, insert_pause(OPERATION, 5 * NS_PER_S, s))}
        for s in (8, 20)
    ]
    assert statuses == [{Status.OK}, {Status.OK, Status.DEGRADED}]


def test_frozen_pose_is_reported_and_recognition_continues(model):
    results = select_results_after(recognize_samples(model, freeze_inputs(["PSM2"])), 3)[:30]
    assert any(result.current_task for result in results)
    for result in results:
        assert (result.status, result.inputs) == (Status.DEGRADED, (*INPUTS[:3], "PSM2/jaw"))
        assert format_faults(result).startswith("PSM2 is frozen")


def test_one_stationary_arm_is_ok_while_the_other_moves(get_model):
    results = recognize_samples(
        get_model(inputs=KINEMATICS), freeze_inputs(["PSM2", "PSM2/jaw"], add_noise)
    )
    assert {result.status for result in results if result.current_task} == {Status.OK}
    assert any(result.current_task for result in select_results_after(results, 5))


def test_frozen_video_is_reported_unless_the_check_is_disabled(get_model):
    for result in select_results_after(recognize_samples(get_model(), freeze_inputs(["video"])), 3):
        assert (result.status, format_faults(result)[:15]) == (Status.DEGRADED, "video is frozen")
    tolerant_model = api.load_model(get_model(), {"frozen_after_s": 0, "rest_tolerance": 100})
    assert {
        result.status for result in recognize_samples(tolerant_model, freeze_inputs(["video"]))
    } == {Status.OK}


@pytest.mark.parametrize(
    ("inputs", "status"), [(BOTH, Status.DEGRADED), (KINEMATICS, Status.UNFAMILIAR)]
)
def test_swapped_arms_are_reported(get_model, inputs, status):
    other_arm = {"PSM1": "PSM2", "PSM2": "PSM1"}
    samples = (
        s if s.input == "video" else replace(s, arm=other_arm[s.arm])
        for s in OPERATION.iter_samples()
    )
    results = recognize_samples(get_model(inputs=inputs), samples)
    is_reported = [r.status == status and "arms swapped?" in format_faults(r) for r in results]
    assert np.mean(is_reported) > 0.9


@pytest.mark.parametrize("is_format_1", [False, True])
def test_jaw_in_degrees_is_reported_even_while_closed(get_model, is_format_1):
    samples = (
        replace(s, angle=math.degrees(s.angle)) if s.input == "PSM1/jaw" else s
        for s in OPERATION.iter_samples()
    )
    for result in select_results_after(
        recognize_samples(STORED / "learned" if is_format_1 else get_model(), samples), 3, 0
    ):
        assert result.status == Status.DEGRADED
        assert "PSM1/jaw is far outside" in format_faults(result)


def paint_frames(paint):
    def get_pixels(frame):
        paint(image := frame.pixels())
        return image

    for sample in OPERATION.iter_samples():
        is_frame = isinstance(sample, Frame)
        yield Frame(sample.stamp_ns, lambda s=sample: get_pixels(s)) if is_frame else sample


def test_white_packet_at_the_image_edge_is_in_distribution(get_model):
    def draw_packet(image):
        image[:240, :213] = 240

    results = recognize_samples(get_model(), paint_frames(draw_packet))
    assert {result.status for result in results if result.current_task} == {Status.OK}


def draw_pegs(image):
    """Make the image look like another exercise, with the same colors and lighting."""
    for top in range(110, 380, 70):
        for left in range(140, 500, 70):
            image[top : top + 35, left : left + 35] //= 3


@pytest.mark.parametrize("hindsight", [False, True])
def test_ood_video_is_excluded_and_kinematics_are_used(get_model, hindsight):
    class PaintedRecording:
        name, video_lag_s, zero_ns, is_mirrored = "pegs", 0.0, 0, False
        iter_chunked_stream = staticmethod(lambda inputs: paint_frames(draw_pegs))
        select_frames = classmethod(lambda cls, selection: cls)

    recognizer = Recognizer(get_model())
    table = extract_table(PaintedRecording, recognizer.model.features)
    all_results, kinematics_results = (
        list(recognizer.replay(variant, hindsight=hindsight))[:-1]
        for variant in (table, table.select_inputs(INPUTS[1:]))
    )
    assert {(r.status, r.inputs) for r in all_results if r.current_task} == {
        (Status.DEGRADED, INPUTS[1:])
    }
    assert [r.current_task for r in all_results] == [r.current_task for r in kinematics_results]
    assert format_faults(all_results[50]) == "video is unlike the model's recordings"


def test_open_tasks_end_when_every_input_is_ood(get_model):
    samples = (
        b if b.stamp_ns > MID_PUSH_NS else a
        for a, b in zip(OPERATION.iter_samples(), paint_frames(draw_pegs), strict=True)
    )
    results = recognize_samples(get_model(inputs="video"), samples)
    assert select_results_after(results, 0)[0].current_task
    assert {(r.status, r.current_task) for r in select_results_after(results, 1.5)} == {
        (Status.UNFAMILIAR, "")
    }


def test_recognize_warns_of_excluded_inputs(get_model, video_copy, run_cli):
    # A file with jaws in degrees is rejected on reading, so this offset stays plausible in radians.
    samples = (
        replace(s, angle=s.angle + 4) if isinstance(s, Jaw) else s for s in OPERATION.iter_samples()
    )
    write_kinematics(video_copy.with_suffix(".kinematics.csv"), INPUTS[1:], samples)
    assert "PSM2/jaw is far outside" in run_cli("recognize", get_model(), video_copy)[2]


def test_high_start_threshold_applies_to_the_published_probability(get_model, held_out_video):
    default_timeline = api.recognize(get_model(), held_out_video)
    task_index = default_timeline.probabilities.max(0).argmax()
    task, key = (
        default_timeline.tasks[task_index],
        make_task_keys(default_timeline.tasks)[task_index],
    )
    assert default_timeline.probabilities.max() > 0.999
    strict_model = api.load_model(get_model(), {f"tasks.{key}.start_threshold": 0.97})
    timeline = api.recognize(strict_model, held_out_video)
    start = next(boundary for boundary in timeline.boundaries if boundary.task == task)
    published = timeline.probabilities[timeline.times_s == start.stamp_ns / NS_PER_S]
    assert published[0, task_index] == pytest.approx(start.confidence)
    assert start.confidence > 0.97


def drop_interval(duration_s, at_ns=MID_PUSH_NS):
    return (
        s for s in OPERATION.iter_samples() if not 0 <= s.stamp_ns - at_ns < duration_s * NS_PER_S
    )


def test_gap_is_stale_and_the_task_resumes_on_the_next_tick(model):
    before, gap, resumed = select_results_after(recognize_samples(model, drop_interval(0.5)), -0.1)[
        :3
    ]
    assert [(r.status, r.current_task) for r in (before, gap, resumed)] == [
        (Status.OK, PUSH),
        (Status.STALE, ""),
        (Status.OK, PUSH),
    ]
    assert [(b.task, b.kind.name) for b in gap.boundaries + resumed.boundaries] == [
        (PUSH, "END"),
        (PUSH, "START"),
    ]


@pytest.mark.parametrize(("pause_s", "is_same_stream"), [(1, True), (3600, False)])
def test_phase_model_state_resets_only_after_a_gap_longer_than_an_operation(
    pause_s, is_same_stream
):
    frames = list(open_recording(STORED / "operation.mp4").iter_samples(["video"]))
    early, late = frames[:360], frames[360:]
    delayed = [replace(frame, stamp_ns=frame.stamp_ns + pause_s * NS_PER_S) for frame in late]
    continuous_task, restarted_task, paused_task = (
        recognize_samples(STORED / "backbone", samples)[-6].current_task
        for samples in (frames, late, early + delayed)
    )
    assert continuous_task != restarted_task
    assert paused_task == (continuous_task if is_same_stream else restarted_task)


@pytest.mark.parametrize(("gap_s", "label"), [(0.6, PUSH), (6, "?")])
def test_hindsight_labels_only_short_gaps(get_model, tmp_path, gap_s, label):
    write_kinematics(path := tmp_path / "a.kinematics.csv", INPUTS[1:], drop_interval(gap_s))
    for hindsight, expected in ((False, "?"), (True, label)):
        output_path = tmp_path / f"{hindsight}.csv"
        api.recognize(get_model(inputs=KINEMATICS), path, output_path, hindsight=hindsight)
        at_s = MID_PUSH_NS / NS_PER_S + 0.3
        assert [s.task for s in read_labels(output_path).spans if s.start_s < at_s < s.end_s] == [
            expected
        ]
