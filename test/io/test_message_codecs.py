import shutil
import struct
import subprocess
import zlib
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from support.helpers import ROOT

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.io import messages
from surgical_task_ros.io.messages import BOUNDARY, PROBABILITIES, decode_image, register_types

BYTES_PER_PIXEL = {"mono8": 1, "mono16": 2, "yuv422": 2, "8UC3": 3}
BYTES_PER_PIXEL |= {
    f"{order}{bits}": len(order) * bits // 8
    for order in ("rgb", "bgr", "rgba", "bgra")
    for bits in (8, 16)
}
BYTES_PER_PIXEL |= {
    f"bayer_{order}{bits}": bits // 8
    for order in ("rggb", "bggr", "gbrg", "grbg")
    for bits in (8, 16)
}
CV_BRIDGE_SCRIPT = """
import sys, numpy, cv_bridge
from sensor_msgs.msg import Image
images, decoded = numpy.load(sys.argv[1]), {}
for name, rows in images.items():
    message = Image(height=24, width=34, encoding=name, step=rows.shape[1], data=rows.tobytes())
    decoded[name] = cv_bridge.CvBridge().imgmsg_to_cv2(message, "passthrough" if name == "8UC3" else "bgr8")
numpy.savez(sys.argv[1], **decoded)
"""


def make_image_message(data, encoding, *, height=24, width=34, is_big_endian=False):
    data = np.ascontiguousarray(data).view(np.uint8).ravel()
    return SimpleNamespace(
        height=height,
        width=width,
        encoding=encoding,
        step=len(data) // height,
        is_bigendian=is_big_endian,
        data=data,
    )


def test_decoded_images_match_cv_bridge_with_and_without_row_padding(tmp_path):
    probe = ["/usr/bin/python3", "-c", "import cv_bridge"]
    if not shutil.which(probe[0]) or subprocess.run(probe, env={}, capture_output=True).returncode:
        pytest.skip("needs python3-cv-bridge")
    rng = np.random.default_rng(0)
    images = {
        name: rng.integers(256, size=(24, 34 * byte_count), dtype=np.uint8)
        for name, byte_count in BYTES_PER_PIXEL.items()
    }
    np.savez(path := tmp_path / "images.npz", **images)
    subprocess.run(["/usr/bin/python3", "-c", CV_BRIDGE_SCRIPT, path], env={}, check=True)
    for name, expected in np.load(path).items():
        for rows in (images[name], np.pad(images[name], ((0, 0), (0, 6)))):
            np.testing.assert_allclose(
                decode_image(make_image_message(rows, name)), expected, atol=1, err_msg=name
            )


def test_decoded_images_match_recorded_cv_bridge_output(data_root):
    reference = np.load(data_root / "images" / "cv_bridge_reference.npz")
    for name in {key.partition(".")[0] for key in reference}:
        decoded = decode_image(make_image_message(reference[f"{name}.data"], name))
        np.testing.assert_allclose(decoded, reference[f"{name}.bgr8"], atol=1, err_msg=name)


def test_yuy2_equals_byte_swapped_yuv422():
    uyvy = np.random.default_rng(0).integers(256, size=(24, 34, 2), dtype=np.uint8)
    assert np.array_equal(
        decode_image(make_image_message(uyvy[..., ::-1], "yuv422_yuy2")),
        decode_image(make_image_message(uyvy, "yuv422")),
    )


def test_big_endian_pixels_are_decoded():
    assert (
        decode_image(
            make_image_message(
                np.full((24, 34), 100 * 257 + 1, ">u2"), "mono16", is_big_endian=True
            )
        )
        == 100
    ).all()


def test_compressed_png_is_decoded_losslessly():
    bgr = np.random.default_rng(0).integers(256, size=(24, 34, 3), dtype=np.uint8)
    assert np.array_equal(
        decode_image(SimpleNamespace(format="png", data=cv2.imencode(".png", bgr)[1])), bgr
    )


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (make_image_message(np.zeros(24 * 34, np.uint8), "bgr8"), "cannot read"),
        (make_image_message(np.zeros(24 * 34, np.uint8), "h264"), "cannot read"),
        (make_image_message(np.zeros(24, np.uint8), "bgr8", width=100_000), "limit"),
        (SimpleNamespace(format="jpeg", data=b"not one"), "not a readable image"),
    ],
)
def test_invalid_image_raises_input_error(message, cause):
    with pytest.raises(InputError, match=cause):
        decode_image(message)


@pytest.mark.parametrize("side", [9_000, 30_000])
def test_oversized_image_is_rejected_before_decompression(side):
    png = bytearray(cv2.imencode(".png", np.zeros((1, 1), np.uint8))[1])
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(InputError, match="8192 pixels a side"):
        decode_image(SimpleNamespace(format="png", data=png))


@pytest.mark.parametrize("name", [PROBABILITIES, BOUNDARY, messages.FORECAST])
def test_embedded_message_definitions_match_msg_files(name):
    register_types()
    store = get_typestore(Stores.ROS2_JAZZY)
    store.register(
        get_types_from_msg((ROOT / "msg" / f"{name.rpartition('/')[2]}.msg").read_text(), name)
    )
    assert store.hash_rihs01(name) == messages.load_typestore().hash_rihs01(name)
