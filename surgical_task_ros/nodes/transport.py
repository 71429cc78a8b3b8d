"""Middleware settings: a Fast DDS profile for large images, and discovery on this host only."""

import os
from importlib.metadata import version
from pathlib import Path

_RECEIVE_BUFFER_BYTES = 4 * 1024 * 1024
LARGE_IMAGE_REMEDY = (
    f"for large images set net.core.rmem_max to {_RECEIVE_BUFFER_BYTES} or more, "
    "or publish them reliably or compressed"
)
_RECEIVE_BUFFER_LIMIT_PATH = Path("/proc/sys/net/core/rmem_max")
# Major versions of rclpy. They identify the distribution, since the wheels set no ROS_DISTRO.
_HUMBLE, _KILTED = 3, 9
_FAST_DDS_PREFIX, _CYCLONE_DDS_PREFIX = "rmw_fastrtps", "rmw_cyclonedds"
_FAST_DDS_2_PROFILE_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"
_FAST_DDS_3_PROFILE_VARIABLE = "FASTDDS_DEFAULT_PROFILES_FILE"
# With any of these, the user has configured the transport or the peers.
_USER_CONFIG_VARIABLES = (
    _FAST_DDS_2_PROFILE_VARIABLE,
    _FAST_DDS_3_PROFILE_VARIABLE,
    "FASTDDS_BUILTIN_TRANSPORTS",
    "FASTDDS_ENVIRONMENT_FILE",
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS2_EASY_MODE",
)
_USER_CONFIG_FILES = ("DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml")


def _get_middleware_name() -> str:
    return os.environ.get("RMW_IMPLEMENTATION") or "rmw_fastrtps_cpp"


def can_restrict_to_localhost() -> bool:
    """Return whether the middleware honors `build_localhost_environment`. Zenoh does not."""
    return _get_middleware_name().startswith((_FAST_DDS_PREFIX, _CYCLONE_DDS_PREFIX))


def build_localhost_environment() -> dict[str, str]:
    """Return this process's environment with discovery on this host only, and no configured peer."""
    excluded_names = (*_USER_CONFIG_VARIABLES, "CYCLONEDDS_URI", "ROS_LOCALHOST_ONLY")
    environment = {name: value for name, value in os.environ.items() if name not in excluded_names}
    if _get_rclpy_major_version() == _HUMBLE:
        return environment | {"ROS_LOCALHOST_ONLY": "1"}
    return environment | {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}


def describe_isolation(domain_id: str) -> str:
    """Describe the reach of nodes that run in `build_localhost_environment`, on `domain_id`."""
    if can_restrict_to_localhost():
        return f"The nodes use ROS domain {domain_id}, with discovery on this host only"
    return (
        f"The nodes use ROS domain {domain_id}, and can reach other hosts: "
        f"{_get_middleware_name()} applies its own discovery settings, and may need a router"
    )


def use_large_image_profile() -> None:
    """Select the profile that prevents the loss of large images, regardless of the publisher's QoS.

    It needs Fast DDS, no transport settings of the user's, and a high enough `net.core.rmem_max`.
    """
    limit_path = _RECEIVE_BUFFER_LIMIT_PATH
    has_user_config = any(map(os.environ.get, _USER_CONFIG_VARIABLES)) or any(
        Path(name).exists() for name in _USER_CONFIG_FILES
    )
    if (
        not _get_middleware_name().startswith(_FAST_DDS_PREFIX)
        or has_user_config
        or not limit_path.exists()
        or int(limit_path.read_text()) < _RECEIVE_BUFFER_BYTES
    ):
        return
    major_version = _get_rclpy_major_version()
    variable = (
        _FAST_DDS_2_PROFILE_VARIABLE if major_version < _KILTED else _FAST_DDS_3_PROFILE_VARIABLE
    )
    file_name = "loopback.xml" if _is_discovery_local(major_version) else "network.xml"
    os.environ[variable] = str(Path(__file__).with_name(file_name))


def _is_discovery_local(major_version: int) -> bool:
    """Return whether a variable that this distribution reads restricts discovery to this host."""
    if major_version < _KILTED and os.environ.get("ROS_LOCALHOST_ONLY") == "1":
        return True
    discovery_range = os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE")
    return major_version > _HUMBLE and discovery_range in ("LOCALHOST", "OFF")


def _get_rclpy_major_version() -> int:
    return int(version("rclpy").partition(".")[0])
