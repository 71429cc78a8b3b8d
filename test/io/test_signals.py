"""Numeric signals are read from bags and tables, and survive conversion and export."""

import numpy as np
import pytest
from support.bags import START_NS, make_joy, make_wrench, write_test_bag
from support.helpers import open_recording

from surgical_task_ros import api
from surgical_task_ros.api import InputError, Pose, Signal
from surgical_task_ros.core.samples import NS_PER_S
from surgical_task_ros.io import messages
from surgical_task_ros.review.media import compute_motion

POSE_HEADER = ",".join(f"PSM1_{field}" for field in ("x", "y", "z", "qx", "qy", "qz", "qw"))
ARRIVAL_OFFSET_NS = 500 * NS_PER_S  # The recorder's clock is not that of the stamps.


def read_signals(path, *signals):
    """Return (times in s, values) by channel."""
    recording, rows = open_recording(path, signals=signals), {}
    for sample in recording.iter_samples():
        if isinstance(sample, Signal):
            time_s = (sample.stamp_ns - recording.zero_ns) / NS_PER_S
            rows.setdefault(sample.name, []).append((time_s, sample.value))
    return {name: np.array(values).T for name, values in rows.items()}


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    """Three seconds at 10 Hz. A pedal is down from 1.005 s to 2.005 s."""
    triples = []
    for index in range(31):
        stamp_ns = START_NS + index * NS_PER_S // 10
        pose = Pose(stamp_ns, "PSM1", (index / 1000, 0, 0), (0, 0, 0, 1))
        topic_messages = [
            ("/PSM1/measured_cp", messages.encode_sample(pose)),
            ("/sensor", make_wrench(stamp_ns, (1.0, 2.0, float(index)))),
            ("/flow", messages.build_message("std_msgs/msg/Int16", data=-index)),
            ("/note", messages.build_message("std_msgs/msg/String", data="text")),
        ]
        triples += [(*pair, stamp_ns + ARRIVAL_OFFSET_NS) for pair in topic_messages]
        if index in (10, 20):
            event_ns = stamp_ns + 5_000_000
            triples.append(("/coag", make_joy(event_ns, index == 10), event_ns + ARRIVAL_OFFSET_NS))
    return write_test_bag(tmp_path_factory.mktemp("signals") / "bag", triples)


def test_field_selects_one_number_or_all_below_it(bag):
    signals = read_signals(bag, "f=/sensor:wrench.force", "push=sensor:force.z", "all=/sensor")
    assert {"f_x", "f_y", "f_z", "push", "all_wrench_torque_z"} < signals.keys()
    assert len(signals) == 10
    assert signals["f_z"][1].tolist() == signals["push"][1].tolist() == list(range(31))
    assert set(signals["f_y"][1]) == {2}


def test_unstamped_number_is_put_on_the_clock_of_the_stamps(bag):
    times_s, values = read_signals(bag, "flow=/flow:data")["flow"]
    np.testing.assert_allclose(times_s, np.arange(31) / 10)
    assert values.tolist() == [-index for index in range(31)]


def test_pedal_holds_its_state_between_events_and_starts_released(bag):
    times_s, values = read_signals(bag, "coag=/coag:buttons[0]")["coag"]
    np.testing.assert_allclose(times_s[:301], np.arange(301) / 100)
    assert values.tolist() == [float(1.005 < time_s < 2.005) for time_s in times_s]


def test_inspect_lists_the_sources_and_a_wrong_one_is_refused_with_them(bag, run_invalid_command):
    expected = ["/coag:buttons", "/flow:data", "/sensor:wrench.force", "/sensor:wrench.torque"]
    assert api.inspect(bag)["recordings"][0]["signal_sources"] == expected
    for signal, cause in (
        ("f=/sensor:pressure", ", ".join(expected)),
        ("f=/note:data", "the type std_msgs/msg/String of /note is unsupported"),
        ("force", "write NAME=COLUMN or NAME=TOPIC:FIELD"),
    ):
        assert cause in run_invalid_command(
            "convert", bag, "--out", bag.parent / "b", "--signal", signal
        )


def test_conversion_export_and_curves_keep_the_channels(bag, tmp_path):
    signals = ["f=/sensor:force", "coag=/coag:buttons"]
    expected = read_signals(bag, *signals)
    api.convert(bag, tmp_path / "converted", signals=signals)
    converted = read_signals(tmp_path / "converted", *signals)
    assert {k: v.tolist() for k, v in converted.items()} == {
        k: v.tolist() for k, v in expected.items()
    }
    api.export(bag, tmp_path / "dataset", format="lerobot", signals=signals, rate_hz=10)
    exported = read_signals(tmp_path / "dataset", *signals)
    assert exported["f_z"][1].tolist() == list(range(31))
    assert exported["coag"][1].tolist() == [0] * 11 + [1] * 10 + [0] * 10
    curves = dict(compute_motion(open_recording(bag, signals=signals)).curves)
    np.testing.assert_allclose(curves["f_z"], range(31))


def test_table_columns_are_found_as_typed_and_do_not_shift_the_time_origin(tmp_path):
    rows = [f"time,{POSE_HEADER},Force X (N),Force Y (N),Pedal", "0.0,,,,,,,,1.5,2,FALSE"]
    rows += ["0.1,0,0,0,0,0,0,1,,3,TRUE", "0.2,0,0,0,0,0,0,1,2.5,4,1"]
    (path := tmp_path / "a.kinematics.csv").write_text("\n".join(rows))
    signals = read_signals(path, "f=force", "foot=Pedal", "y=Force Y (N)")
    assert {name: values.tolist() for name, (_, values) in signals.items()} == {
        "f_x": [1.5, 2.5],
        "f_y": [2, 3, 4],
        "foot": [0, 1, 1],
        "y": [2, 3, 4],
    }
    assert signals["y"][0].tolist() == [-0.1, 0, 0.1]
    assert api.inspect(path)["recordings"][0]["signal_sources"] == ["force_x", "force_y", "pedal"]
    with pytest.raises(InputError, match="f_x: could be a channel of the signal f"):
        read_signals(path, "f=force", "f_x=pedal")


def test_real_joint_efforts_are_read_and_segmented(data_root, tmp_path):
    from rosbags.highlevel import AnyReader

    bag = data_root / "bags" / "dvrk_two_arms" / "two_arms.bag"
    with AnyReader([bag]) as reader:
        connections = [c for c in reader.connections if c.topic == "/PSM1/measured_js"]
        efforts = [
            reader.deserialize(d, c.msgtype).effort for c, _, d in reader.messages(connections)
        ]
    signals = read_signals(bag, signal := "effort=/PSM1/measured_js:effort")
    np.testing.assert_array_equal(
        [signals[f"effort_{i}"][1] for i in range(6)], np.transpose(efforts)
    )
    api.segment(bag, tmp_path, signals=signal, export=True, page=False)
    header = next(tmp_path.rglob("*.kinematics.csv")).read_text().partition("\n")[0]
    assert header.endswith("effort_4,effort_5")
    assert api.segment(bag, model=tmp_path).segments
