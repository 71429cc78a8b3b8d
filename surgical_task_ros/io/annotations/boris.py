"""Export to BORIS: a project file, and a table of aggregated events, which `SpanTable` reads."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from surgical_task_ros.core.spans import Point, Span, sort_naturally
from surgical_task_ros.core.text import escape_nested_strings
from surgical_task_ros.io.annotations.base import (
    AUTHOR_COLUMN,
    BY_MODEL,
    EXPORT_STEM,
    ExportItem,
    format_attributes,
    to_label_entries,
)
from surgical_task_ros.io.tables import write_table

_COLUMNS = ("Observation id", "Source", AUTHOR_COLUMN, "Subject", "Behavior", "Behavior type")
_TIME_COLUMNS = ("Start (s)", "Stop (s)", "Duration (s)")
_COMMENT_COLUMN = "Comment start"  # It holds a span's attributes.
_PLAYER_IDS = "12345678"


def write_export(
    staging_directory: Path, output_directory: Path, items: Sequence[ExportItem]
) -> None:
    rows = [row for item in items for row in _iter_event_rows(item)]
    write_table(
        staging_directory / f"{EXPORT_STEM}.csv",
        [(*_COLUMNS, *_TIME_COLUMNS, _COMMENT_COLUMN), *rows],
    )
    project = escape_nested_strings(_build_project(output_directory.name, items))
    (staging_directory / "project.boris").write_text(json.dumps(project, indent=1))


def _get_event_times_s(annotation: Span | Point) -> list[float]:
    if isinstance(annotation, Point):
        return [round(annotation.time_s, 3)]
    return [round(annotation.start_s, 3), round(annotation.end_s, 3)]


def _get_comment(annotation: Span | Point) -> str:
    return format_attributes(annotation) if isinstance(annotation, Span) else ""


def _iter_event_rows(item: ExportItem) -> Iterator[tuple[object, ...]]:
    for entry in to_label_entries(item.labels):
        times_s, is_state = _get_event_times_s(entry.annotation), isinstance(entry.annotation, Span)
        yield (
            item.name,
            f"player #1:{item.video_path}" if item.video_path else "NA",
            BY_MODEL if entry.is_predicted else "",
            "No focal subject",
            entry.annotation.task,
            "STATE" if is_state else "POINT",
            times_s[0],
            times_s[-1],
            round(times_s[-1] - times_s[0], 3) if is_state else "NA",
            _get_comment(entry.annotation),
        )


def _build_project(name: str, items: Sequence[ExportItem]) -> dict[str, Any]:
    """Return a project in which a task is a state event, or a point event if it has only points."""
    state_tasks = {span.task for item in items for span in item.labels.spans}
    point_tasks = {point.task for item in items for point in item.labels.points}
    date = datetime.now().isoformat(timespec="seconds")
    empty_fields = ("key", "description", "color", "category", "excluded", "coding map")
    behaviors: list[dict[str, Any]] = [
        {
            "type": "State event" if task in state_tasks else "Point event",
            "code": task,
            "modifiers": {},
            **dict.fromkeys(empty_fields, ""),
        }
        for task in sort_naturally(state_tasks | point_tasks)
    ]
    author_variable = {"label": AUTHOR_COLUMN, "type": "text"}
    author_variable |= dict.fromkeys(("description", "default value", "possible values"), "")
    return {
        "project_format_version": "7.0",
        "project_name": name,
        "project_date": date,
        "project_description": "",
        "time_format": "s",
        "subjects_conf": {},
        "behaviors_conf": dict(enumerate(behaviors)),
        "behavioral_categories": [],
        "independent_variables": {0: author_variable},
        "observations": {item.name: _build_observation(item, state_tasks, date) for item in items},
        "coding_map": {},
        "behaviors_coding_map": [],
        "converters": {},
    }


def _build_observation(item: ExportItem, state_tasks: set[str], date: str) -> dict[str, Any]:
    entries = to_label_entries(item.labels)
    events = sorted(
        [time_s, "", entry.annotation.task, "", "" if is_stop else _get_comment(entry.annotation)]
        for entry in entries
        if isinstance(entry.annotation, Span) or entry.annotation.task not in state_tasks
        for is_stop, time_s in enumerate(_get_event_times_s(entry.annotation))
    )
    has_predictions = any(entry.is_predicted for entry in entries)
    observation: dict[str, Any] = {
        "type": "MEDIA" if item.video_path else "LIVE",
        "date": date,
        "description": "",
        "time offset": 0,
        "events": events,
        "independent_variables": {AUTHOR_COLUMN: BY_MODEL if has_predictions else ""},
        "file": {player_id: [] for player_id in _PLAYER_IDS},
    }
    if item.video_path:
        path = str(item.video_path)
        media = {
            "length": item.duration_s,
            "fps": item.rate_hz,
            "hasVideo": True,
            "hasAudio": False,
        }
        observation["file"]["1"] = [path]
        observation["media_info"] = {key: {path: value} for key, value in media.items()}
        observation["media_info"]["offset"] = {"1": 0.0}
    return observation
