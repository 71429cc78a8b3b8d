"""Selection of the camera, pose, jaw and setpoint topics in a bag."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import VIDEO, get_jaw_input, is_jaw
from surgical_task_ros.io.messages import COMPRESSED_IMAGE, IMAGE, JOINTS, POSE, TRANSFORM
from surgical_task_ros.io.rosbag.recovery import BagChannel
from surgical_task_ros.io.rosbag.video_packets import PACKET_TYPES
from surgical_task_ros.io.topics import (
    LEGACY_POSE_SUFFIX,
    POSE_SUFFIX,
    get_jaw_topic,
    parse_arms,
    select_arms,
)

_IMAGE_TYPES = (IMAGE, COMPRESSED_IMAGE, *PACKET_TYPES)  # In order of preference.
_POSE_TYPES = (POSE, TRANSFORM)
_DERIVED_IMAGE = re.compile(r"depth|annotated|segment|mask|disparity", re.IGNORECASE)
_RIGHT_CAMERA = re.compile(r"(?i:right)|cameraR")
_EXTERNAL_CAMERA = "/cameras/cameraL2/"  # The only camera of AMBF's default world; no endoscope.
_SETUP_JOINT = re.compile(r"(^|/)SUJ/", re.IGNORECASE)  # The pose of an arm's base, not its tool.
_POSE_SUFFIXES = (POSE_SUFFIX, LEGACY_POSE_SUFFIX)
_SETPOINT_SUFFIXES = {
    "measured_cp": "setpoint_cp",
    "measured_js": "setpoint_js",
    "_current": "_desired",
}

Channels = Mapping[str, BagChannel]


@dataclass(frozen=True)
class InputTopic:
    name: str
    type: str
    input: str
    definition: str = ""
    uses_pose_stamp: bool = False  # For a jaw whose publisher sets no stamp, as AMBF's.


def select_camera_topics(
    path: Path, channels: Channels, requested: str, warnings: list[str]
) -> tuple[InputTopic, ...]:
    """Return at most one camera topic, `requested` if it is given, and extend `warnings`."""
    image_topics = [name for name, channel in channels.items() if channel.type in _IMAGE_TYPES]
    candidates = [name for name in image_topics if _EXTERNAL_CAMERA not in name]
    if requested and image_topics:
        accepted = [requested.lstrip("/") + suffix for suffix in ("", "/compressed", "/ffmpeg")]
        if not (candidates := [name for name in image_topics if name.lstrip("/") in accepted]):
            available = ", ".join(sorted(image_topics))
            raise InputError(f"{path}: has no image topic {requested}, only {available}")
    if not candidates:
        for name, channel in channels.items():
            if name in image_topics:
                warnings.append(f"{name} is not used: it is not an endoscope (see --image-topic)")
            elif re.search(r"Image|Video|Packet", channel.type):
                warnings.append(f"{name} is not used: its type {channel.type} is unsupported")
        return ()

    def rank_topic(name: str) -> tuple[bool, bool, int, str]:
        type_rank = _IMAGE_TYPES.index(channels[name].type)
        return bool(_DERIVED_IMAGE.search(name)), bool(_RIGHT_CAMERA.search(name)), type_rank, name

    best = channels[min(candidates, key=rank_topic)]
    if (others := sorted(set(image_topics) - {best.topic}, key=rank_topic)) and not requested:
        warnings.append(f"using {best.topic}, not {', '.join(others)} (see --image-topic)")
    definition = best.definition if best.type in PACKET_TYPES else ""
    return (InputTopic(best.topic, best.type, VIDEO, definition),)


def select_arm_topics(
    channels: Channels, requested: tuple[str, ...], warnings: list[str]
) -> tuple[InputTopic, ...]:
    """Return the pose and jaw topics of the `requested` arms, and extend `warnings`."""
    types = {name: channel.type for name, channel in channels.items()}
    pose_topics = [name for name in types if types[name] in _POSE_TYPES]
    candidates: dict[str, list[str]] = {}
    for name in sorted(pose_topics, key=lambda name: (len(name), name)):
        if name.endswith(_POSE_SUFFIXES) and not _SETUP_JOINT.search(name):
            candidates.setdefault(name.split("/")[-2].lower(), []).append(name)
    for arm, topic in parse_arms(requested).items():
        if topic:
            accepted = [topic.strip("/") + suffix for suffix in ("", *_POSE_SUFFIXES)]
            candidates[arm.lower()] = [name for name in pose_topics if name.strip("/") in accepted]
    selected, reported = [], set()
    for arm in select_arms((arm for arm, names in candidates.items() if names), requested):
        best, *others = candidates[arm.lower()]
        if others:
            warnings.append(f"using {best} for {arm}, not {', '.join(others)} (see --arms)")
        selected.append(InputTopic(best, types[best], arm))
        reported.update(others)
        for jaw_topic in (get_jaw_topic(best), get_jaw_topic(best).replace("/jaw/", "/gripper/")):
            if types.get(jaw_topic) == JOINTS:
                selected.append(InputTopic(jaw_topic, JOINTS, get_jaw_input(arm)))
                break
    if unused := [
        name if name in pose_topics else f"{name} (a {types[name]})"
        for name in sorted(types.keys() - reported - {topic.name for topic in selected})
        if _is_likely_arm_topic(channels[name], selected)
    ]:
        warnings.append(f"not used as an arm's pose or jaw: {', '.join(unused)} (see --arms)")
    return tuple(selected)


def _is_likely_arm_topic(channel: BagChannel, selected: list[InputTopic]) -> bool:
    name = channel.topic
    namespaces = [
        topic.name.rpartition("/")[0] + "/" for topic in selected if not is_jaw(topic.input)
    ]
    # A selected arm's other topics are joints, setpoints and so on. Only a missed jaw matters.
    if namespace := next(filter(name.startswith, namespaces), ""):
        has_jaw = any(
            is_jaw(topic.input) and topic.name.startswith(namespace) for topic in selected
        )
        return "jaw" in name and not has_jaw and not re.search("setpoint|desired|servo|move", name)
    is_pose = channel.type in _POSE_TYPES or name.endswith(_POSE_SUFFIXES)
    return is_pose or (not selected and "psm" in name.lower())


def select_setpoint_topics(
    channels: Channels, measured: tuple[InputTopic, ...]
) -> tuple[InputTopic, ...]:
    """Return the setpoint topic of each `measured` topic that has one."""
    return tuple(
        InputTopic(name, channels[name].type, topic.input)
        for topic in measured
        for suffix, setpoint_suffix in _SETPOINT_SUFFIXES.items()
        if topic.name.endswith(suffix)
        and (name := topic.name.removesuffix(suffix) + setpoint_suffix) in channels
        and channels[name].type in (*_POSE_TYPES, JOINTS)
    )
