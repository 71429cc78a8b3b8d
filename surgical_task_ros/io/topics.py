"""The topic names of the dVRK and AMBF, and the `--arms` syntax that overrides them."""

import re
from collections.abc import Iterable

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import PAUSE, VIDEO, is_jaw, is_signal

POSE_SUFFIX = "/measured_cp"
LEGACY_POSE_SUFFIX = "/position_cartesian_current"  # Before dVRK release 2.
CONSOLE_PAUSE_TOPICS = ("console/clutch", "console/camera", "console/operator_present")
# By its current name, a camera's topic in earlier releases. AMBF renamed it in June 2026.
LEGACY_IMAGE_TOPICS = {"/ambf/env/stereo/left/ImageData": "/ambf/env/cameras/cameraL/ImageData"}
# Where the player and `convert` publish. A channel is a `JointState` position, under its name.
SIGNALS_TOPIC, PAUSE_TOPIC = "signals", "task_pause"


def get_input_topic(name: str) -> str:
    """Return the relative topic name of the input `name`."""
    if name == VIDEO:
        return "image"
    if name == PAUSE:
        return PAUSE_TOPIC
    if is_signal(name):
        return SIGNALS_TOPIC
    return f"{name}/measured_js" if is_jaw(name) else name + POSE_SUFFIX


def get_jaw_topic(pose_topic: str) -> str:
    is_legacy = pose_topic.endswith(LEGACY_POSE_SUFFIX)
    namespace = pose_topic.rpartition("/")[0]
    return namespace + ("/state_jaw_current" if is_legacy else "/jaw/measured_js")


def parse_arms(arms: Iterable[str]) -> dict[str, str]:
    """Return the pose topic by arm name for `NAME[=TOPIC]` entries; an omitted topic is empty."""
    topics = {}
    for entry in filter(None, arms):
        name, _, topic = (part.strip() for part in entry.partition("="))
        if not (name.isascii() and name.isidentifier()) or name in (VIDEO, PAUSE):
            raise InputError(f"arm {entry!r}: write NAME or NAME=TOPIC, with a name such as PSM1")
        topics[name] = topic
    return topics


def select_arms(available: Iterable[str], requested: Iterable[str]) -> list[str]:
    """Return the available arms that are requested, ignoring case, or by default the PSMs."""
    if names := {name.lower(): name for name in parse_arms(requested)}:
        return sorted(names[arm.lower()] for arm in available if arm.lower() in names)
    # A simulator may publish other poses, such as a needle's, that a real robot does not have.
    return sorted(arm.upper() for arm in available if re.fullmatch(r"psm\d*", arm.lower()))
