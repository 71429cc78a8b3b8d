"""Export to Label Studio: tasks with timeline labels, and the labeling interface."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from surgical_task_ros.core.spans import UNLABELED, sort_naturally
from surgical_task_ros.io.annotations.base import (
    BY_MODEL,
    EXPORT_STEM,
    ExportItem,
    check_task_names,
    format_attributes,
)
from surgical_task_ros.io.annotations.label_studio_reader import TIMELINE_TYPE

_FROM_NAME, _TO_NAME = "tasks", "video"


def write_export(
    staging_directory: Path, output_directory: Path, items: Sequence[ExportItem]
) -> None:
    """Write tasks and a labeling interface. Videos are served from `output_directory.parent`."""
    label_names = {UNLABELED}
    for item in items:
        item_label_names = {span.task for span in item.labels.spans}
        check_task_names(item_label_names, item.name)
        label_names |= item_label_names
    tasks = [_build_task(item, output_directory.parent) for item in items]
    (staging_directory / f"{EXPORT_STEM}.json").write_text(json.dumps(tasks, indent=1))
    interface = _build_interface(sort_naturally(label_names))
    (staging_directory / "interface.xml").write_text(interface, "utf-8")


def _build_task(item: ExportItem, document_root: Path) -> dict[str, Any]:
    """Return a task. Predicted labels become a prediction, which a user has yet to accept."""
    labels, rate_hz, url = item.labels, item.rate_hz, ""
    if item.video_path:
        relative_path = os.path.relpath(item.video_path, document_root)
        url = f"/data/local-files/?d={quote(os.fsencode(relative_path))}"
    task: dict[str, Any] = {"data": {_TO_NAME: url, "recording": item.name, "fps": rate_hz}}
    results: list[dict[str, Any]] = []
    for index, span in enumerate(sorted((labels.ground_truth or labels).spans)):
        first, last = round(span.start_s * rate_hz) + 1, round(span.end_s * rate_hz)
        value = {"ranges": [{"start": first, "end": max(first, last)}], TIMELINE_TYPE: [span.task]}
        names = {"id": f"span{index}", "from_name": _FROM_NAME, "to_name": _TO_NAME}
        results.append({**names, "type": TIMELINE_TYPE, "value": value})
        if span.attributes:
            results[-1]["meta"] = {"text": [format_attributes(span)]}
    if labels.is_predicted:
        return task | {"predictions": [{"model_version": BY_MODEL, "result": results}]}
    return task | {"annotations": [{"result": results}]} if results else task


def _build_interface(label_names: Sequence[str]) -> str:
    view = ElementTree.Element("View")
    timeline = ElementTree.SubElement(view, "TimelineLabels", name=_FROM_NAME, toName=_TO_NAME)
    for name in label_names:
        ElementTree.SubElement(timeline, "Label", value=name)
    ElementTree.SubElement(view, "Video", name=_TO_NAME, value=f"${_TO_NAME}", frameRate="$fps")
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode") + "\n"
