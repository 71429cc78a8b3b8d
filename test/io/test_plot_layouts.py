"""Every curve of the shipped layouts exists in the recognizer's messages."""

import json
import re
from xml.etree import ElementTree

import pytest
from rosbags.highlevel import AnyReader
from support.helpers import ROOT

from surgical_task_ros import api


@pytest.fixture(scope="module")
def recognized(get_model, held_out_video, tmp_path_factory):
    """Return the timeline, and each topic's messages."""
    bag, messages = tmp_path_factory.mktemp("plot") / "bag", {}
    timeline = api.recognize(get_model(inputs="kinematics"), held_out_video, bag=bag)
    with AnyReader([bag]) as reader:
        for connection, _, data in reader.messages():
            message = reader.deserialize(data, connection.msgtype)
            messages.setdefault(connection.topic, []).append(message)
    return timeline, messages


def test_plot_topic_has_each_probability_under_its_task_name(recognized):
    timeline, messages = recognized
    values = {pair.key: float(pair.value) for pair in messages["/task_plot"][50].status[0].values}
    expected = dict(zip(timeline.tasks, timeline.probabilities[50], strict=True))
    assert values == pytest.approx(expected, abs=1e-4)


def test_plotjuggler_curves_exist(recognized):
    timeline, messages = recognized
    status, forecast = messages["/task_plot"][0].status[0], messages["/task_forecast"][0]
    by_task = {f"/task_plot/{status.name}/{task}" for task in timeline.tasks}
    curves = ElementTree.parse(ROOT / "config" / "plotjuggler.xml").iter("curve")
    names = {curve.get("name") for curve in curves}
    assert by_task < names <= by_task | {f"/task_forecast/{field}" for field in vars(forecast)}


def test_foxglove_paths_exist(recognized):
    timeline, messages = recognized
    panels = json.loads((ROOT / "config" / "foxglove.json").read_text())["configById"].values()
    paths = [path["value"] for panel in panels for path in panel.get("paths", ())]
    assert re.findall(r'\{key=="(.*?)"\}', " ".join(paths)) == list(timeline.tasks)
    for path in paths:
        topic, field = re.match(r"(/\w+)\.(\w+)", path).groups()
        assert hasattr(messages[topic][0], field)
