from itertools import chain

from hypothesis import given, settings
from hypothesis import strategies as st

from surgical_task_ros.core.samples import Frame, Jaw, Pose
from surgical_task_ros.core.synchronizer import Synchronizer

NS_PER_MS = 1_000_000
INPUTS = ("video", "PSM1", "PSM1/jaw")


def make_sample(name, time_ms):
    if name == "video":
        return Frame(time_ms * NS_PER_MS, list)
    return (
        Pose(time_ms * NS_PER_MS, name, (0, 0, 0), (0, 0, 0, 1))
        if name == "PSM1"
        else Jaw(time_ms * NS_PER_MS, "PSM1", 0)
    )


def compute_ticks(samples, inputs=INPUTS, lag_s=0.0):
    return [
        (
            tick.stamp_ns // NS_PER_MS,
            {name: sample.stamp_ns // NS_PER_MS for name, sample in tick.samples.items()},
        )
        for tick in Synchronizer(inputs, 10, 0.3, lag_s).synchronize(
            make_sample(name, time_ms) for name, time_ms in samples
        )
    ]


def make_periodic_stream(name, step_ms, start_ms, end_ms):
    return [(name, time_ms) for time_ms in range(start_ms, end_ms, step_ms)]


def merge_by_stamp(*event_streams):
    return sorted(chain(*event_streams), key=lambda event: event[1])


def test_tick_has_first_sample_of_each_input_and_the_newest_stamp():
    ticks = compute_ticks(
        merge_by_stamp(
            make_periodic_stream("video", 40, 1000, 1250),
            make_periodic_stream("PSM1", 7, 990, 1250),
        ),
        INPUTS[:2],
    )
    assert ticks == [
        (1004, {"video": 1000, "PSM1": 1004}),
        (1120, {"video": 1120, "PSM1": 1102}),
        (1200, {"video": 1200, "PSM1": 1200}),
    ]


def test_ticks_continue_during_an_input_dropout_and_the_input_resumes():
    video = make_periodic_stream("video", 50, 0, 1000) + make_periodic_stream(
        "video", 50, 2000, 3000
    )
    ticks = dict(
        compute_ticks(merge_by_stamp(video, make_periodic_stream("PSM1", 10, 0, 3000)), INPUTS[:2])
    )
    assert list(ticks) == list(range(0, 3000, 100))
    assert [time_ms for time_ms, samples in ticks.items() if "video" not in samples] == list(
        range(1000, 2300, 100)
    )


def test_gap_in_all_inputs_yields_one_empty_tick():
    ticks = compute_ticks(
        make_periodic_stream("video", 100, 0, 300)
        + make_periodic_stream("video", 100, 90_000, 90_200),
        ["video"],
    )
    assert [(time_ms, bool(samples)) for time_ms, samples in ticks] == [
        (0, True),
        (100, True),
        (200, True),
        (300, False),
        (90_000, True),
        (90_100, True),
    ]


def test_small_backward_step_is_dropped_and_large_one_starts_a_stream():
    synchronizer = Synchronizer(["video"], 10, 0.3)
    stamps = [*range(0, 2000, 100), 1850, 0, 100]
    ticks = list(synchronizer.synchronize(make_sample("video", time_ms) for time_ms in stamps))
    assert [tick.stamp_ns // NS_PER_MS for tick in ticks] == [*range(0, 2000, 100), 0, 100]
    assert [index for index, tick in enumerate(ticks) if tick.is_stream_start] == [0, 20]


def test_video_lag_aligns_frames_with_earlier_kinematics():
    ticks = compute_ticks(
        merge_by_stamp(
            make_periodic_stream("video", 50, 0, 5000), make_periodic_stream("PSM1", 10, 0, 5000)
        ),
        INPUTS[:2],
        2.0,
    )
    assert ticks[-1] == (4900, {"video": 4900, "PSM1": 2900})


@st.composite
def generate_events(draw):
    """Draw (input, stamp, delay) in ms. Kinematics have dropouts; no other sample is 0.3 s late."""
    delay_ms = draw(st.integers(0, 170))
    samples = [
        (*event, delay_ms)
        for event in make_periodic_stream("video", draw(st.integers(20, 120)), 60, 16_000)
    ]
    for name in INPUTS[1:]:
        time_ms, delay_ms = -500, draw(st.integers(0, 170))
        for steps in draw(st.lists(st.lists(st.integers(1, 120), max_size=20), max_size=4)):
            time_ms = (time_ms + 810) // 500 * 500 + draw(st.sampled_from([0, 500]))
            for step in steps:
                samples.append((name, time_ms := time_ms + step, delay_ms))
    return samples


@settings(max_examples=300)
@given(generate_events(), st.sampled_from([0.0, 0.5]))
def test_ticks_are_independent_of_arrival_order(samples, lag_s):
    in_order = [(name, time_ms) for name, time_ms, _ in sorted(samples, key=lambda event: event[1])]
    as_arrived = [
        (name, time_ms)
        for name, time_ms, _ in sorted(samples, key=lambda event: event[1] + event[2])
    ]
    assert compute_ticks(as_arrived, lag_s=lag_s) == compute_ticks(in_order, lag_s=lag_s)


@given(
    st.lists(st.tuples(st.sampled_from(INPUTS), st.integers(0, 4000)), max_size=60),
    st.sampled_from([0.0, 0.5, -0.5]),
)
def test_no_tick_precedes_an_earlier_gap_tick(samples, lag_s):
    gap_ms = -1000
    for time_ms, present in compute_ticks(merge_by_stamp(samples), lag_s=lag_s):
        assert time_ms >= gap_ms
        gap_ms = gap_ms if present else time_ms
