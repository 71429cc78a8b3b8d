"""Small bags, as a robot and its recorder would write them."""

import numpy as np
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer

from surgical_task_ros.core.samples import NS_PER_S, Frame, Jaw, Pose
from surgical_task_ros.io import messages
from surgical_task_ros.io.topics import get_input_topic

START_NS = 1_700_000_000 * NS_PER_S


def make_robot_messages(tick_indices=range(200)):
    """Yield (topic, message) pairs at 10 Hz. A pose's x in millimeters is its tick index."""
    for index in tick_indices:
        stamp_ns = START_NS + index * NS_PER_S // 10
        image = np.random.default_rng(index).integers(256, size=(96, 128, 3), dtype=np.uint8)
        for topic in ("/rig/right/image_raw", "/rig/left/image_raw"):
            yield topic, messages.encode_sample(Frame.of(stamp_ns, image))
        for topic in (
            "/CRTK/psm1/measured_cp",
            "/CRTK/needle/measured_cp",
            "/CRTK/psm1/local/measured_cp",
        ):
            yield (
                topic,
                messages.encode_sample(
                    Pose(stamp_ns, "", (index / 1000, 0, 0), (0, 0, 0, 1), "ECM")
                ),
            )
        yield "/CRTK/psm1/jaw/measured_js", messages.encode_sample(Jaw(stamp_ns, "", 0.5))


def make_joy(stamp_ns, button):
    return messages.build_message(
        messages.JOY,
        header=messages.build_header(stamp_ns),
        axes=np.empty(0, np.float32),
        buttons=np.array([button], np.int32),
    )


def make_wrench(stamp_ns, force):
    def make_vector(x, y, z):
        return messages.build_message("geometry_msgs/msg/Vector3", x=x, y=y, z=z)

    wrench = messages.build_message(
        "geometry_msgs/msg/Wrench", force=make_vector(*force), torque=make_vector(0, 0, 0)
    )
    header = messages.build_header(stamp_ns)
    return messages.build_message("geometry_msgs/msg/WrenchStamped", header=header, wrench=wrench)


def write_sample_bag(path, samples, other_messages=()):
    """Write `samples`, offset by `START_NS`, merged with stamped (topic, message) pairs."""
    pairs = [("/" + get_input_topic(s.input), messages.encode_sample(s, START_NS)) for s in samples]
    pairs = sorted([*other_messages, *pairs], key=lambda pair: messages.get_stamp_ns(pair[1]))
    return write_test_bag(path, pairs)


def write_test_bag(
    path, topic_messages, storage=StoragePlugin.MCAP, compression=CompressionMode.NONE
):
    """Write (topic, message) pairs, or triples with an arrival time."""
    writer = Writer(path, version=8, storage_plugin=storage)
    writer.set_compression(compression, CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for count, (topic, message, *arrival_ns) in enumerate(topic_messages):
            if topic not in connections:
                connections[topic] = writer.add_connection(
                    topic, message.__msgtype__, typestore=messages.load_typestore()
                )
            writer.write(
                connections[topic],
                arrival_ns[0]
                if arrival_ns
                else messages.get_stamp_ns(message) or START_NS + count * 1000,
                messages.serialize_message(message),
            )
    return path
