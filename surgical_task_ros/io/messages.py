"""Codecs between samples and ROS messages. Duck typing lets topics and bags share them."""

import dataclasses
import io
import re
import warnings
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, Literal

import cv2
import numpy as np
from rosbags.image.image import ImageError, convert_color, to_cvtype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from surgical_task_ros.core.errors import MAX_IMAGE_SIDE, InputError, check_image_size
from surgical_task_ros.core.results import FORECAST_TIMES, Boundary, Result, Status
from surgical_task_ros.core.samples import NS_PER_S, Array, Frame, Jaw, Pause, Pose, Sample, Signal

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
POSE = "geometry_msgs/msg/PoseStamped"
TRANSFORM = "geometry_msgs/msg/TransformStamped"
JOINTS = "sensor_msgs/msg/JointState"
JOY = "sensor_msgs/msg/Joy"
BOOL = "std_msgs/msg/Bool"


@cache
def load_typestore(*, ros1: bool = False) -> Typestore:
    """Return the standard message types. Those used here are identical in every ROS 2 release."""
    return get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)


def get_stamp_ns(message: Any) -> int:
    return int(message.header.stamp.sec) * NS_PER_S + int(message.header.stamp.nanosec)


def decode_message(message: Any, arm: str = "", arrival_ns: int | None = None) -> Sample | None:
    """Return the sample in `message`, or None if it is invalid.

    A zero stamp marks an invalid sample, unless `arrival_ns` is given to replace the stamp.
    """
    stamp_ns = get_stamp_ns(message) if arrival_ns is None else arrival_ns
    if stamp_ns == 0:
        return None
    if hasattr(message, "data"):
        return Frame(stamp_ns, partial(decode_image, message))
    sample: Sample
    if hasattr(message, "position"):
        angle = float(message.position[0]) if len(message.position) else np.nan
        sample = Jaw(stamp_ns, arm, angle)
    else:
        if hasattr(message, "pose"):
            point, rotation = message.pose.position, message.pose.orientation
        else:
            point, rotation = message.transform.translation, message.transform.rotation
        frame_id = message.header.frame_id.lstrip("/")
        quaternion = (rotation.x, rotation.y, rotation.z, rotation.w)
        sample = Pose(stamp_ns, arm, (point.x, point.y, point.z), quaternion, frame_id)
    return sample if sample.is_valid else None


def decode_image(message: Any) -> Array:
    """Return an Image or a CompressedImage as uint8 BGR, (height, width, 3)."""
    data = np.frombuffer(message.data, np.uint8)
    if hasattr(message, "format"):
        return _decode_compressed(data, message.format)
    height, width, encoding = message.height, message.width, message.encoding
    check_image_size(width, height, "image")
    try:
        _, layout, dtype, channels = to_cvtype(encoding)
        row_count = height * 3 // 2 if encoding in ("nv12", "nv21") else height
        row_bytes = width * channels * np.dtype(dtype).itemsize
        step = max(message.step, row_bytes)
        image = data[: row_count * step].reshape(row_count, step)[:, :row_bytes]
        byte_order: Literal[">", "<"] = ">" if message.is_bigendian else "<"
        image = image.view(np.dtype(dtype).newbyteorder(byte_order)).astype(dtype, copy=False)
        image = image.reshape(row_count, width, channels)
        if layout.name == "GENERIC":
            return _convert_generic_to_bgr(image)
        bit_depth = 8 * image.itemsize
        bgr = convert_color(image, encoding, f"bgr{bit_depth}")
        return bgr if bit_depth == 8 else cv2.convertScaleAbs(bgr, alpha=255 / 65535)
    except (ImageError, ValueError, KeyError, cv2.error) as error:
        raise InputError(
            f"cannot read a {width}×{height} image of {len(data)} bytes as {encoding!r}"
        ) from error


def find_image_error(message: Any) -> str:
    """Return why an image message is undecodable by its header and length, or an empty string."""
    data = np.frombuffer(message.data, np.uint8)
    try:
        if hasattr(message, "format"):
            source = f"format {message.format!r}"
            check_image_size(*_read_image_size(data, source), source)
            if bytes(data[1:4]) == b"PNG" and b"IEND" not in bytes(data[-64:]):
                return "the PNG data is truncated"
        elif not 0 < message.height * max(message.step, message.width) <= len(data):
            decode_image(message)
    except InputError as error:
        return str(error)
    return ""


def _decode_compressed(data: Array, image_format: str) -> Array:
    image = decode_image_file(data, f"compressed image of format {image_format!r}")
    original_encoding, _, compression = image_format.partition(";")
    bayer_match = re.fullmatch(r"(bayer_[rgb]{4})(?:8|16)", original_encoding)
    if bayer_match and "bgr" not in compression:
        mosaic = np.ascontiguousarray(image[..., :1])
        return np.asarray(convert_color(mosaic, f"{bayer_match[1]}8", "bgr8"))
    return image


def decode_image_file(data: Array, source: object) -> Array:
    """Decode the bytes of a JPEG, PNG or other image file to uint8 BGR, (height, width, 3)."""
    check_image_size(*_read_image_size(data, source), source)
    image = cv2.imdecode(data, cv2.IMREAD_COLOR)
    if image is None:
        raise InputError(f"{source}: not a readable image")
    return image


def _read_image_size(data: Array, source: object) -> tuple[int, int]:
    """Return (width, height) from the header, because a small file may decompress to gigabytes."""
    from PIL import Image

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return Image.open(io.BytesIO(data.data)).size
    except Image.DecompressionBombError:
        raise InputError(
            f"{source}: the image is far over the limit of {MAX_IMAGE_SIDE} pixels a side"
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(f"{source}: not a readable image") from error


def _convert_generic_to_bgr(image: Array) -> Array:
    """Convert an encoding such as 8UC3, assuming OpenCV's channel order, and 0–1 for floats."""
    max_value = 1 if image.dtype.kind == "f" else np.iinfo(image.dtype).max
    scaled = np.clip(np.nan_to_num(image * (255 / max_value)), 0, 255).round().astype(np.uint8)
    return np.ascontiguousarray(scaled[..., [0, 1, 2] if image.shape[2] >= 3 else [0, 0, 0]])


def build_message(type_name: str, **fields: Any) -> Any:
    """Return a message of a registered type, for `serialize_message`."""
    return load_typestore().types[type_name](**fields)


def build_time(stamp_ns: int) -> Any:
    return build_message(
        "builtin_interfaces/msg/Time", sec=stamp_ns // NS_PER_S, nanosec=stamp_ns % NS_PER_S
    )


def build_header(stamp_ns: int, frame_id: str = "") -> Any:
    return build_message("std_msgs/msg/Header", stamp=build_time(stamp_ns), frame_id=frame_id)


def serialize_message(message: Any) -> bytes:
    return bytes(load_typestore().serialize_cdr(message, message.__msgtype__))


def encode_sample(sample: Sample, offset_ns: int = 0) -> Any:
    """Return the message that a dVRK would publish for `sample`, with its stamp offset."""
    header = build_header(sample.stamp_ns + offset_ns)
    if isinstance(sample, Frame):
        bgr = sample.pixels()
        height, width = bgr.shape[:2]
        return build_message(
            IMAGE,
            header=header,
            height=height,
            width=width,
            encoding="bgr8",
            is_bigendian=0,
            step=3 * width,
            data=bgr.reshape(-1),
        )
    if isinstance(sample, Jaw | Signal):
        names = [sample.name if isinstance(sample, Signal) else "jaw"]
        values, empty = np.array([sample.value]), np.empty(0)
        return build_message(
            JOINTS, header=header, name=names, position=values, velocity=empty, effort=empty
        )
    if isinstance(sample, Pause):
        buttons = np.array([sample.is_active], np.int32)
        return build_message(JOY, header=header, axes=np.empty(0, np.float32), buttons=buttons)
    types = load_typestore().types
    pose = build_message(
        "geometry_msgs/msg/Pose",
        position=types["geometry_msgs/msg/Point"](*sample.position),
        orientation=types["geometry_msgs/msg/Quaternion"](*sample.orientation),
    )
    return build_message(
        POSE, header=dataclasses.replace(header, frame_id=sample.frame_id), pose=pose
    )


PROBABILITIES = "surgical_task_ros/msg/TaskProbabilities"
BOUNDARY = "surgical_task_ros/msg/SegmentBoundary"
FORECAST = "surgical_task_ros/msg/TaskForecast"
PLOT = "diagnostic_msgs/msg/DiagnosticArray"
# The fields of the files in msg/, which a pip installation may lack. A test compares them.
_FIELDS = {
    PROBABILITIES: "std_msgs/Header header, string[] tasks, float32[] probabilities, "
    "string current_task, string next_task, string[] inputs, uint8 status",
    BOUNDARY: "std_msgs/Header header, builtin_interfaces/Time time, string task, uint8 kind, "
    "float32 confidence, string recording, uint8 reason",
    FORECAST: "std_msgs/Header header, string current_task, float32 elapsed_s, "
    "float32 time_remaining_s, float32 time_remaining_low_s, float32 time_remaining_high_s, "
    "string[] tasks, float32[] next_probabilities, float32 procedure_remaining_s",
}


@cache
def register_types() -> None:
    for name, fields in _FIELDS.items():
        load_typestore().register(get_types_from_msg(fields.replace(", ", "\n"), name))


def build_probabilities_message(result: Result, tasks: Sequence[str], offset_ns: int = 0) -> Any:
    register_types()
    return build_message(
        PROBABILITIES,
        header=build_header(result.stamp_ns + offset_ns),
        tasks=tasks,
        probabilities=result.probabilities.astype(np.float32),
        current_task=result.current_task,
        next_task=result.next_task,
        inputs=result.inputs,
        status=int(result.status),
    )


def build_forecast_message(result: Result, tasks: Sequence[str], offset_ns: int = 0) -> Any:
    register_types()
    forecast = result.get_forecast()
    return build_message(
        FORECAST,
        header=build_header(result.stamp_ns + offset_ns),
        current_task=result.current_task,
        tasks=tasks,
        next_probabilities=forecast.next_probabilities.astype(np.float32),
        **{name: getattr(forecast, name) for name in FORECAST_TIMES},
    )


def build_plot_message(result: Result, tasks: Sequence[str], offset_ns: int = 0) -> Any:
    """Return the probabilities as a `DiagnosticArray`, whose values plotting tools name by key."""
    values = [
        build_message("diagnostic_msgs/msg/KeyValue", key=task, value=f"{probability:.4f}")
        for task, probability in zip(tasks, result.probabilities.tolist(), strict=True)
    ]
    status = build_message(
        "diagnostic_msgs/msg/DiagnosticStatus",
        level=int(result.status != Status.OK),
        name="probability",
        message=result.status.name,
        hardware_id="",
        values=values,
    )
    return build_message(PLOT, header=build_header(result.stamp_ns + offset_ns), status=[status])


def build_boundary_message(boundary: Boundary, offset_ns: int = 0, recording: str = "") -> Any:
    register_types()
    return build_message(
        BOUNDARY,
        header=build_header(boundary.stamp_ns + offset_ns),
        time=build_time(boundary.time_ns + offset_ns),
        task=boundary.task,
        kind=int(boundary.kind),
        confidence=boundary.confidence,
        recording=recording,
        reason=int(boundary.reason),
    )
