import shutil
import sqlite3
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
import zstandard
from rosbags.rosbag2 import CompressionMode, StoragePlugin, Writer
from rosbags.typesys import get_types_from_msg
from support.bags import START_NS, make_robot_messages, write_test_bag
from support.helpers import ROOT, open_recording

from surgical_task_ros import api
from surgical_task_ros.core.samples import NS_PER_S
from surgical_task_ros.io import messages
from surgical_task_ros.io.rosbag.video_packets import PACKET_TYPES


def read_positions_mm(path, **options):
    return [
        round(1000 * sample.position[0])
        for sample in open_recording(path, **options).iter_samples(["PSM1"])
    ]


@pytest.mark.parametrize("storage", [StoragePlugin.MCAP, StoragePlugin.SQLITE3])
@pytest.mark.parametrize(
    "compression", [CompressionMode.NONE, CompressionMode.FILE, CompressionMode.MESSAGE]
)
def test_every_storage_plugin_and_compression_mode_is_read(tmp_path, storage, compression):
    assert read_positions_mm(
        write_test_bag(tmp_path / "a", make_robot_messages(range(20)), storage, compression)
    ) == list(range(20))


def test_topics_are_selected_by_type_and_name_with_a_warning(tmp_path):
    recording = open_recording(
        path := write_test_bag(tmp_path / "a", make_robot_messages(range(5)))
    )
    assert recording.inputs == ("video", "PSM1", "PSM1/jaw")
    assert recording.warnings[0].startswith("using /rig/left/image_raw, not /rig/right/image_raw")
    overridden = open_recording(path, image_topic="/rig/right/image_raw", arms="Tip=/CRTK/needle")
    assert [topic.name for source in overridden.sources for topic in source.topics] == [
        "/rig/right/image_raw",
        "/CRTK/needle/measured_cp",
    ]


def test_humble_bag_without_type_definitions_is_read(tmp_path):
    path = write_test_bag(tmp_path / "a", make_robot_messages(range(5)), StoragePlugin.SQLITE3)
    with sqlite3.connect(path / "a.db3") as database:
        database.executescript(
            "DROP TABLE message_definitions; ALTER TABLE topics DROP COLUMN type_description_hash;"
            "UPDATE schema SET schema_version = 3, ros_distro = 'humble';"
        )
    assert read_positions_mm(path) == list(range(5))


def test_interrupted_split_bag_is_recovered_with_a_warning(tmp_path):
    (directory := tmp_path / "a").mkdir()
    for index in range(11):
        part = write_test_bag(
            tmp_path / f"part{index}", make_robot_messages(range(40 * index, 40 * index + 40))
        )
        shutil.move(part / f"part{index}.mcap", directory / f"a_{index}.mcap")
    last_part = directory / "a_10.mcap"
    last_part.write_bytes(last_part.read_bytes()[: int(last_part.stat().st_size * 0.8)])
    positions_mm = read_positions_mm(directory)
    assert positions_mm == list(range(len(positions_mm)))
    assert 400 < len(positions_mm) < 440
    assert "interrupted or truncated" in open_recording(directory).warnings[0]


def write_lyrical_parts(directory, stem, first_index=0):
    """Write three contiguous parts of 2 s, from tick `first_index`, and no metadata."""
    directory.mkdir(parents=True, exist_ok=True)
    for index in range(3):
        start = first_index + 20 * index
        bag = write_test_bag(directory / "part", make_robot_messages(range(start, start + 20)))
        time = f"2026_06_01-10_00_{start // 10:02}"
        (bag / "part.mcap").rename(directory / f"{index}_{stem}_{time}.mcap")
        shutil.rmtree(bag)


@pytest.mark.parametrize(
    ("name", "stem"),
    [("trial_2", "trial_2"), ("rosbag2_2026_06_01-10_00_00", "rosbag2"), ("renamed", "trial")],
)
def test_interrupted_lyrical_bag_is_one_recording_with_its_labels(tmp_path, name, stem):
    write_lyrical_parts(tmp_path / name, stem)
    (tmp_path / f"{name}.csv").write_text("start_s,end_s,task\n1,5,cut\n")
    recording = open_recording(tmp_path)
    assert (recording.name, recording.label_file) == (name, tmp_path / f"{name}.csv")
    assert read_positions_mm(tmp_path) == list(range(60))


def test_parts_of_two_lyrical_bags_in_one_directory_are_two_recordings(tmp_path):
    for first_index in (0, 300):
        write_lyrical_parts(tmp_path, "rosbag2", first_index)
    assert [(item["name"], item["duration_s"]) for item in api.inspect(tmp_path)["recordings"]] == [
        (f"rosbag2_2026_06_01-10_00_{second}", pytest.approx(6, abs=0.11))
        for second in ("00", "30")
    ]


def test_setup_joint_is_an_arm_only_if_its_topic_is_requested():
    recording = open_recording(path := ROOT / "test" / "files" / "setup-joints" / "op")
    assert recording.inputs == ("PSM1", "PSM1/jaw", "PSM2", "PSM2/jaw")
    assert "/SUJ/PSM3/measured_cp" in recording.warnings[0]
    assert open_recording(path, arms="Base=/SUJ/PSM3").inputs == ("Base",)


@pytest.mark.parametrize(
    ("unstamped_indices", "expected_indices"), [(range(6), range(6)), ([2], [0, 1, 3, 4, 5])]
)
def test_jaw_takes_the_pose_stamps_only_if_it_is_never_stamped(
    tmp_path, unstamped_indices, expected_indices
):
    def iter_messages():
        for index in range(6):
            for topic, message in make_robot_messages([index]):
                if "jaw" in topic and index in unstamped_indices:
                    message = replace(message, header=messages.build_header(0))
                yield topic, message, 2 * START_NS + index  # The recorder has another clock.

    recording = open_recording(write_test_bag(tmp_path / "a", iter_messages()))
    assert [(jaw.stamp_ns, jaw.value) for jaw in recording.iter_samples(["PSM1/jaw"])] == [
        (START_NS + index * NS_PER_S // 10, 0.5) for index in expected_indices
    ]


@pytest.mark.parametrize("storage", [StoragePlugin.MCAP, StoragePlugin.SQLITE3])
def test_truncated_bag_is_reported(tmp_path, run_cli, storage):
    file = next(write_test_bag(tmp_path / "a", make_robot_messages(range(50)), storage).glob("a.*"))
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    _, stdout, stderr = run_cli("inspect", tmp_path / "a")
    assert "truncated" in stdout + stderr


def test_numbered_files_form_one_bag_only_if_contiguous(tmp_path):
    for name, start in (("split_0", 0), ("split_1", 10), ("trial_0", 0), ("trial_1", 500)):
        part = write_test_bag(
            tmp_path / "parts" / name, make_robot_messages(range(start, start + 10))
        )
        (tmp_path / "data").mkdir(exist_ok=True)
        shutil.move(part / f"{name}.mcap", tmp_path / "data")
    descriptions = api.inspect(tmp_path / "data")["recordings"]
    assert [
        (description["name"], round(description["duration_s"])) for description in descriptions
    ] == [("split", 2), ("trial_0", 1), ("trial_1", 1)]


def test_corrupt_last_part_is_skipped_with_a_warning(tmp_path):
    (directory := tmp_path / "a").mkdir()
    shutil.move(
        write_test_bag(tmp_path / "b", make_robot_messages(range(9)), StoragePlugin.SQLITE3)
        / "b.db3",
        directory / "a_0.db3",
    )
    (directory / "a_1.db3").write_bytes(b"SQLite format 3\0" + bytes(100))
    assert read_positions_mm(directory) == list(range(9))
    assert any("a_1.db3" in warning for warning in open_recording(directory).warnings)


def test_unterminated_zstd_frame_loses_no_messages(tmp_path):
    uncompressed = (
        write_test_bag(tmp_path / "a", make_robot_messages(range(9)), StoragePlugin.SQLITE3)
        / "a.db3"
    ).read_bytes()
    stream = zstandard.ZstdCompressor().compressobj()
    compressed = stream.compress(uncompressed) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    (tmp_path / "b.db3.zstd").write_bytes(compressed)
    assert read_positions_mm(tmp_path / "b.db3.zstd") == list(range(9))


@pytest.mark.parametrize("type_name", [messages.COMPRESSED_IMAGE, *PACKET_TYPES])
def test_h264_topics_are_decoded_from_the_first_key_frame(tmp_path, type_name):
    store = messages.load_typestore()
    store.register(
        get_types_from_msg(PACKET_TYPES[type_name], type_name) if type_name in PACKET_TYPES else {}
    )
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = (
        64,
        48,
        "yuv420p",
        Fraction(1, 10),
    )
    encoder.options = {"g": "10", "bf": "2", "sc_threshold": "0"}
    packets = []
    for index in range(30):
        frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 8 * index, np.uint8), "bgr24")
        frame.pts = index
        packets += encoder.encode(frame)
    with Writer(tmp_path / "a", version=8) as writer:
        connection = writer.add_connection("/camera/h264", type_name, typestore=store)
        for arrival_index, packet in enumerate([*packets, *encoder.encode()][3:]):
            header = messages.build_header(START_NS + packet.pts * NS_PER_S // 10)
            values = {"header": header, "timestamp": header.stamp, "frame_id": "", "format": "h264"}
            values |= {"encoding": "libx264", "data": np.frombuffer(bytes(packet), np.uint8)}
            message = store.types[type_name](
                **{name: values.get(name, 0) for name, _ in store.fielddefs[type_name][1]}
            )
            writer.write(connection, START_NS + arrival_index, messages.serialize_message(message))
    frames = list(open_recording(tmp_path / "a").iter_samples())
    assert [frame.stamp_ns for frame in frames] == [
        START_NS + index * NS_PER_S // 10 for index in range(10, 30)
    ]
    np.testing.assert_allclose(
        [frame.pixels().mean() for frame in frames], 8 * np.arange(10, 30), atol=4
    )


def test_ambf_external_camera_is_not_selected(tmp_path):
    pairs = (
        ("/ambf/env/cameras/cameraL2/ImageData" if "left" in topic else topic, message)
        for topic, message in make_robot_messages(range(3))
        if "right" not in topic
    )
    recording = open_recording(write_test_bag(tmp_path / "a", pairs))
    assert recording.inputs == ("PSM1", "PSM1/jaw")
    assert "cameraL2" in recording.warnings[0]
    assert "/CRTK/needle/" in recording.warnings[-1]


def test_zero_stamps_are_dropped_unless_all_stamps_are_zero(tmp_path):
    def iter_poses(unstamped_indices):
        for topic, message in make_robot_messages(range(6)):
            if topic == "/CRTK/psm1/measured_cp":
                if round(1000 * message.pose.position.x) in unstamped_indices:
                    message = replace(message, header=messages.build_header(0))
                yield topic, message

    assert read_positions_mm(write_test_bag(tmp_path / "partial", iter_poses({2}))) == [
        0,
        1,
        3,
        4,
        5,
    ]
    assert read_positions_mm(write_test_bag(tmp_path / "all", iter_poses(range(6)))) == list(
        range(6)
    )


def test_real_dvrk_bag_is_inspected_and_segmented(data_root, tmp_path):
    path = data_root / "bags" / "dvrk" / "psm2_motion.bag"
    description = api.inspect(path)["recordings"][0]
    assert [
        (stream["input"], round(stream["rate_hz"]), stream["steps_back"])
        for stream in description["streams"]
    ] == [("PSM2", 99, 1)]
    spans = api.segment(path, tmp_path).labels["psm2_motion"].spans
    assert len(spans) > 2
    assert spans[-1].end_s == pytest.approx(33.3, abs=0.2)


@pytest.mark.parametrize("name", ["talker_mcap", "talker_sqlite3"])
def test_bag_without_input_topics_is_rejected_with_its_topic_list(
    data_root, run_invalid_command, name
):
    assert "/topic" in run_invalid_command("inspect", data_root / "bags" / "ros2" / name)
