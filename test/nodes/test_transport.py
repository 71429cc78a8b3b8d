import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from surgical_task_ros.core.samples import Frame
from surgical_task_ros.io import messages
from surgical_task_ros.nodes import transport

BUFFER_BYTES = 4194304  # The value in the manual's sysctl command.
RCLPY_VERSIONS = {"humble": "3.3.17", "jazzy": "7.1.6", "kilted": "9.1.2", "lyrical": "10.0.10"}


@pytest.fixture
def select_profile(monkeypatch, tmp_path):
    """A function that returns the added variables, given `environment` and `net.core.rmem_max`."""

    def select(environment, limit_bytes=BUFFER_BYTES, distribution="jazzy"):
        monkeypatch.setattr(transport, "version", lambda _: RCLPY_VERSIONS[distribution])
        (limit_path := tmp_path / "rmem_max").write_text(f"{limit_bytes}\n")
        monkeypatch.setattr(transport, "_RECEIVE_BUFFER_LIMIT_PATH", limit_path)
        monkeypatch.setattr(os, "environ", dict(environment))
        monkeypatch.chdir(tmp_path)
        transport.use_large_image_profile()
        return dict(os.environ.items() - environment.items())

    return select


@pytest.mark.parametrize(
    ("environment", "expected_addresses"),
    [
        ({}, set()),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_STATIC_PEERS": ""}, {"127.0.0.1"}),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "OFF"}, {"127.0.0.1"}),
        ({"ROS_LOCALHOST_ONLY": "1"}, {"127.0.0.1"}),
    ],
)
def test_profile_has_the_large_buffer_and_keeps_the_discovery_range(
    select_profile, environment, expected_addresses
):
    profile = ElementTree.parse(select_profile(environment)["FASTRTPS_DEFAULT_PROFILES_FILE"])
    assert profile.findtext(".//{*}receiveBufferSize") == str(BUFFER_BYTES)
    addresses = profile.iterfind(".//{*}interfaceWhiteList/{*}address")
    assert {address.text for address in addresses} == expected_addresses


@pytest.mark.parametrize(
    "name", ["ROS_STATIC_PEERS", "FASTDDS_BUILTIN_TRANSPORTS", "ROS_DISCOVERY_SERVER"]
)
def test_user_transport_settings_take_precedence(select_profile, name):
    assert select_profile({name: "value"}) == {}


@pytest.mark.parametrize(
    ("distribution", "environment", "expected_variable", "expected_file"),
    [
        ("humble", {"ROS_LOCALHOST_ONLY": "1"}, "FASTRTPS", "loopback.xml"),
        ("humble", {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, "FASTRTPS", "network.xml"),
        ("kilted", {"ROS_LOCALHOST_ONLY": "1"}, "FASTDDS", "network.xml"),
        ("lyrical", {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, "FASTDDS", "loopback.xml"),
    ],
)
def test_profile_follows_the_variables_that_the_distribution_reads(
    select_profile, distribution, environment, expected_variable, expected_file
):
    ((name, path),) = select_profile(environment, distribution=distribution).items()
    assert (name, Path(path).name) == (f"{expected_variable}_DEFAULT_PROFILES_FILE", expected_file)


@pytest.mark.parametrize(
    ("middleware", "expected_description"),
    [("rmw_cyclonedds_cpp", "this host only"), ("rmw_zenoh_cpp", "can reach other hosts")],
)
def test_other_middleware_gets_no_fast_dds_variable_and_its_isolation_is_described(
    select_profile, middleware, expected_description
):
    assert select_profile({"RMW_IMPLEMENTATION": middleware}) == {}
    assert transport.build_localhost_environment() == {
        "RMW_IMPLEMENTATION": middleware,
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
    }
    assert expected_description in transport.describe_isolation("42")


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        ("humble", {"ROS_LOCALHOST_ONLY": "1"}),
        ("kilted", {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}),
    ],
)
def test_localhost_environment_has_no_configured_peer(select_profile, distribution, expected):
    names = (
        "CYCLONEDDS_URI",
        "FASTDDS_DEFAULT_PROFILES_FILE",
        "ROS2_EASY_MODE",
        "ROS_STATIC_PEERS",
    )
    select_profile(dict.fromkeys(names, "value"), distribution=distribution)
    assert transport.build_localhost_environment() == expected


def test_profile_is_not_used_if_the_kernel_limit_is_too_low(select_profile):
    assert select_profile({}, BUFFER_BYTES - 1) == {}


def test_node_receives_every_large_best_effort_image(testbed):
    from support.rig import wait_until

    if int(Path("/proc/sys/net/core/rmem_max").read_text()) < BUFFER_BYTES:
        pytest.skip(f"needs net.core.rmem_max of {BUFFER_BYTES}")
    outputs = testbed.subscribe("image_annotated", messages.IMAGE, 1)
    publisher = testbed.create_publisher("image", messages.IMAGE, reliable=False)
    process = testbed.start("task_overlay")

    def publish_image(stamp_ns, shape):
        frame = Frame.of(stamp_ns, np.zeros(shape, np.uint8))
        publisher.publish(messages.serialize_message(messages.encode_sample(frame)))

    wait_until(lambda: publish_image(1, (48, 64, 3)) or outputs)
    for stamp_ns in range(2, 12):
        publish_image(stamp_ns, (480, 640, 3))
        wait_until(lambda expected=stamp_ns: messages.get_stamp_ns(outputs[-1][1]) == expected, 10)
    assert "deprecated" not in testbed.read_log(process)
