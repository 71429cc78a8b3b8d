import tracemalloc
from collections import deque

import numpy as np
import pytest
from support.helpers import open_recording

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import NS_PER_S, Jaw, Pose
from surgical_task_ros.io.kinematics.jigsaws import JigsawsKinematics
from surgical_task_ros.io.probe import get_duration_s, probe_streams

POSE_HEADER = "PSM1_x,PSM1_y,PSM1_z,PSM1_qx,PSM1_qy,PSM1_qz,PSM1_qw"
POSE_CELLS = "0.01,0.02,0.1,0,0,0,1"
START_NS = 1_700_000_000_123_456_789


def write_rows(directory, header, rows):
    """Write a table with the columns in `header`, followed by a constant pose."""
    lines = [f"{header},{POSE_HEADER}", *(f"{row},{POSE_CELLS}" for row in rows)]
    (path := directory / "first.kinematics.csv").write_text("\n".join(lines) + "\n")
    return path


def read_stamps_ns(path, **options):
    return [pose.stamp_ns for pose in open_recording(path, **options).iter_samples(["PSM1"])]


def test_seconds_and_nanoseconds_give_4_s_at_50_hz(copy_case):
    streams = probe_streams(open_recording(copy_case("sec-nsec-columns")))
    assert (get_duration_s(streams), streams[0].rate_hz) == pytest.approx((4, 50))


@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize(
    "header",
    [
        "timestamp_sec,timestamp_nsec",
        "sec,nanosec",
        "secs,nsecs",
        "seconds,nanoseconds",
        "stamp.sec,stamp.nanosec",
        "header.stamp.secs,header.stamp.nsecs",
        "/PSM1/measured_cp/header/stamp/sec,/PSM1/measured_cp/header/stamp/nanosec",
        "Time (s),Time (ns)",
        "timestamp,nsec",
    ],
)
def test_split_times_keep_nanosecond_precision(tmp_path, header, quote):
    stamps_ns = [START_NS + index * 20_000_001 for index in range(100)]
    rows = (f"{quote}{stamp // NS_PER_S}{quote},{stamp % NS_PER_S}" for stamp in stamps_ns)
    assert read_stamps_ns(write_rows(tmp_path, header, rows)) == stamps_ns


@pytest.mark.parametrize("convert", [float, int])
def test_one_time_in_two_units_is_not_added(tmp_path, convert):
    rows = (f"{convert(index / 10)},{index * 100}" for index in range(100))
    stamps_ns = read_stamps_ns(write_rows(tmp_path, "time_s,time_ms", rows))
    assert stamps_ns == [index * 100_000_000 for index in range(100)]


def test_video_time_is_preferred(tmp_path):
    path = write_rows(tmp_path, "time,video_time", ["0,2", "0.5,2.5"])
    assert read_stamps_ns(path) == [2_000_000_000, 2_500_000_000]


@pytest.mark.parametrize("row_index", [5, 150])
@pytest.mark.parametrize(
    ("title", "first", "second"),
    [
        ("Video", "first.mp4", "second.mp4"),
        ("recording_name", "First", "second"),
        ("part", "1", "2"),
        ("episode_index", "0", "1"),
        ("bag file", "a_0.db3", "a_1.db3"),
        ("Time offset (s)", "0.0", "5"),
        ("video_offset", "", "-0.5"),
    ],
)
def test_rows_of_another_video_part_or_offset_are_rejected(
    tmp_path, title, first, second, row_index
):
    rows = [f"{index / 10},{first}" for index in range(200)]
    assert len(read_stamps_ns(write_rows(tmp_path, f"time,{title}", rows))) == 200
    rows[row_index] = f"{row_index / 10},{second}"
    with pytest.raises(InputError) as error:
        read_stamps_ns(write_rows(tmp_path, f"time,{title}", rows))
    assert f"line {row_index + 2}: the column {title!r} is {second!r}" in str(error.value)


def test_table_of_another_video_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"'video' is 'second\.mp4', but this is the table of"):
        open_recording(write_rows(tmp_path, "time,video", ["0,second.mp4"]))


@pytest.mark.parametrize("cell", ["", "NA", "#N/A", "None"])
def test_missing_value_yields_no_sample(tmp_path, cell):
    recording = open_recording(write_rows(tmp_path, "time,PSM1_jaw", [f"0,{cell}", "0.1,0.5"]))
    assert list(recording.iter_samples(["PSM1/jaw"])) == [Jaw(10**8, "PSM1", 0.5)]


def test_set_up_joint_is_no_arm(tmp_path):
    header = "time," + POSE_HEADER.replace("PSM1", "/SUJ/PSM3/measured_cp")
    assert open_recording(write_rows(tmp_path, header, [f"0,{POSE_CELLS}"])).inputs == ("PSM1",)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_plain_and_irregular_lines_give_the_same_samples(tmp_path, newline):
    header = f"time,{POSE_HEADER},PSM1_frame_id,comment,PSM1_jaw"
    lines, expected = ["Title", header], []
    for index, (x, jaw) in enumerate(np.random.default_rng(0).random((3000, 2)).tolist()):
        has_pose, has_jaw, frame_id = index < 400 or index % 7, index % 500, "ECM" * (index % 2)
        pose = f"{x},0,0,0,0,0,1" if has_pose else ",,,,,,"
        comment = '"a,\nb"' if index in (63, 200) else "none"
        lines.append(f"{index / 100},{pose}, {frame_id},{comment},{jaw if has_jaw else ''}")
        lines += {100: [header], 500: [""], 2900: [",,,"]}.get(index, [])
        if has_pose:
            expected.append(Pose(index * 10**7, "PSM1", [x, 0, 0], [0, 0, 0, 1], frame_id))
        if has_jaw:
            expected.append(Jaw(index * 10**7, "PSM1", jaw))
    (path := tmp_path / "a.kinematics.csv").write_text("\n".join(lines), newline=newline)
    assert list(open_recording(path).iter_samples()) == expected


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("20,0,abc", "'abc' is not a number"),
        ("nan,0,0", "'nan' is not a time"),
        ("1e30,0,0", "is not a time"),
        ("20,2000000000,0", "nsec '2000000000' is not a time"),
        ("20,0,0,0", "more cells than the header has"),
    ],
)
def test_late_error_names_its_line_and_spares_the_first_sample(tmp_path, cells, cause):
    rows = [f"{index // 100},{index % 100 * 10**7},0" for index in range(2000)]
    recording = open_recording(write_rows(tmp_path, "sec,nsec,PSM1_jaw", [*rows, cells]))
    assert recording.zero_ns == 0
    with pytest.raises(InputError, match=f"line 2002: .*{cause}"):
        deque(recording.iter_samples(), 0)


def test_jigsaws_file_is_parsed_incrementally(tmp_path):
    line = " ".join(["0.1 0 0 1 0 0 0 1 0 0 0 1 0 0 0 0 0 0 0.5"] * 4) + "\n"
    (path := tmp_path / "a.txt").write_text(line * 200 + "1 2 3\n")
    samples = JigsawsKinematics(path, ("PSM1",)).iter_samples()
    assert next(samples) == Pose(0, "PSM1", [0.1, 0, 0], [0, 0, 0, 1], "ECM")
    with pytest.raises(InputError, match=r"line 201: .*has 3 columns, not 76"):
        deque(samples, 0)


def test_memory_does_not_grow_with_the_table(tmp_path):
    def measure_peak_bytes(row_count):
        path = write_rows(tmp_path, "time", (index / 100 for index in range(row_count)))
        samples = open_recording(path).sources[0].iter_samples()
        tracemalloc.start()
        deque(samples, 0)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(30_000) < 1.5 * measure_peak_bytes(3000)
