"""Serialization of the data that the static and the served page receive."""

import base64
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from surgical_task_ros.core.results import FORECAST_TIMES
from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import UNLABELED, Labels, Point, Span
from surgical_task_ros.evaluation import titles
from surgical_task_ros.inference.timeline import Timeline
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.review.groups import Grouping, SpanMeasures
from surgical_task_ros.review.media import CURVE_RATE_HZ, Motion, has_video
from surgical_task_ros.review.procedure import ReferenceRanges
from surgical_task_ros.review.suggestions.confidence import Confidence, Confidences
from surgical_task_ros.segmentation.levels import HierarchyLevels

Json = dict[str, Any]
DATA_SCRIPT, _DATA_PREFIX = "data.js", "const DATA = "


def format_data_script(recordings: Sequence[Json], **fields: object) -> str:
    data = {
        "isServed": False,
        "typicalSpans": [],
        "scores": None,
        "hierarchy": None,
        "groups": None,
        **fields,
    }
    return f"{_DATA_PREFIX}{json.dumps(data | {'recordings': recordings})};\n"


def parse_data_script(script: str) -> Json:
    return dict(json.loads(script.removeprefix(_DATA_PREFIX).removesuffix(";\n")))


def serialize_recording(
    recording: Recording, duration_s: float, reference: ReferenceRanges | None
) -> Json:
    """Return the page's description of `recording`, with no labels or media yet."""
    return {
        "name": recording.name,
        "surgeon": recording.surgeon,
        "duration": duration_s,
        "hasVideo": has_video(recording),
        "reference": reference and _serialize_reference(reference),
        **dict.fromkeys(("labels", "truth", "predicted", "preview", "curves")),
    }


def make_unlabeled(duration_s: float) -> Labels:
    """Return the initial labels of an unlabeled recording: predicted, so open to suggestions."""
    return Labels((Span(0.0, round(duration_s, 3), UNLABELED),), is_predicted=True)


def serialize_entry(labels: Labels, confidences: Confidences, revision: str) -> Json:
    """Return `labels` as an entry of the page's store.

    Browsers persist entries, so their keys are fixed: `doubt` is a span's uncertainty, and
    `certainty` its calibrated confidence.
    """
    spans: list[Json] = []
    for span, (start, end, task) in zip(sorted(labels.spans), serialize_spans(labels), strict=True):
        spans.append({"start": start, "end": end, "task": task, "author": span.author})
        if span.attributes:
            spans[-1]["attributes"] = span.attributes
        if confidence := confidences.get(span):
            spans[-1]["doubt"] = round(confidence.compute_uncertainty(span), 3)
            if confidence.is_calibrated:
                spans[-1]["certainty"] = round(confidence.score, 3)
    return {
        "spans": spans,
        "points": [(round(point.time_s, 3), point.task) for point in labels.points],
        "clipTasks": labels.clip_tasks,
        "byModel": labels.is_predicted,
        "revision": revision,
    }


def parse_labels(entry: Json) -> Labels:
    return Labels(
        tuple(sorted(set(map(_parse_span, entry["spans"])))),
        tuple(map(str, entry["clipTasks"])),
        bool(entry["byModel"]),
        points=tuple(Point(float(time_s), str(task)) for time_s, task in entry["points"]),
    )


def parse_confidences(entry: Json) -> Confidences:
    """Return the confidences in `entry`, which the page carries over to reshaped spans."""
    confidences = {}
    for fields in entry["spans"]:
        span = _parse_span(fields)
        if "certainty" in fields:
            confidences[span] = Confidence(float(fields["certainty"]), is_calibrated=True)
        elif "doubt" in fields and span.end_s > span.start_s:
            confidences[span] = Confidence.from_uncertainty(float(fields["doubt"]), span)
    return confidences


def _parse_span(fields: Json) -> Span:
    start_s, end_s = float(fields["start"]), float(fields["end"])
    attributes = tuple((str(title), str(text)) for title, text in fields.get("attributes", ()))
    return round_span(Span(start_s, end_s, str(fields["task"]), fields["author"], attributes))


def round_span(span: Span) -> Span:
    """Round the times to milliseconds, as in a label file."""
    return replace(span, start_s=round(span.start_s, 3), end_s=round(span.end_s, 3))


def serialize_spans(labels: Labels) -> list[tuple[float, float, str]]:
    return [(span.start_s, span.end_s, span.task) for span in map(round_span, sorted(labels.spans))]


def scale_curve(values: Array) -> Array:
    """Return `values` scaled so that all but the highest 0.5 % are from 0 to 1."""
    return np.asarray((values - values.min()) / (np.ptp(np.quantile(values, [0, 0.995])) + 1e-12))


def format_curves_script(name: str, motion: Motion, timeline: Timeline | None) -> str:
    curves: Json = {"rate": CURVE_RATE_HZ, "probabilities": [], "travel": None}
    curves["kinematics"] = [
        (curve_name, _encode_fractions(scale_curve(values))) for curve_name, values in motion.curves
    ]
    if motion.travel_m is not None:
        curves["travel"] = base64.b64encode(motion.travel_m.astype("<f4").tobytes()).decode()
    if timeline and len(timeline.times_s):
        ticks = timeline.find_ticks(
            np.arange(round(motion.duration_s * CURVE_RATE_HZ)) / CURVE_RATE_HZ
        )
        curves["probabilities"] = list(
            zip(
                timeline.tasks, map(_encode_fractions, timeline.probabilities[ticks].T), strict=True
            )
        )
        column = FORECAST_TIMES.index("time_remaining_s")
        forecast = np.c_[timeline.next_tasks[ticks], timeline.forecast_times_s[ticks, column]]
        curves["forecast"] = base64.b64encode(forecast.astype("<f4").tobytes()).decode()
    return f"curves.receive({json.dumps(name)}, {json.dumps(curves)});\n"


def serialize_levels(levels: HierarchyLevels, indices: Mapping[str, int]) -> Json:
    segments = [(indices[name], rows) for name, rows in levels.segments.items() if name in indices]
    return {"levels": levels.levels, "segments": segments}


def serialize_groups(
    grouping: Grouping, measures: Sequence[SpanMeasures], indices: Mapping[str, int]
) -> Json:
    spans = []
    for row in (row for row in measures if row.recording in grouping.groups):
        values = row.duration_s, row.path_length_m, row.smoothness, row.reference_distance
        numbers = (None if math.isnan(value) else round(value, 4) for value in values)
        spans.append(
            {
                "index": indices[row.recording],
                "group": grouping.groups[row.recording],
                "task": row.task,
            }
            | dict(zip(("seconds", "path", "smoothness", "distance"), numbers, strict=True))
        )
    return {"column": grouping.column, "reference": grouping.reference, "spans": spans}


def serialize_scores(scores: Json) -> Json:
    """Return `scores` with its tables as pairs, since JavaScript reorders integer-like keys."""
    tables = {key: list(scores[key].items()) for key in ("tasks", "groups") if key in scores}
    score_titles = titles.SEGMENTATION | titles.RECOGNITION
    headlines = {key: score_titles[key].strip() for key in titles.HEADLINES if key in scores}
    columns = {"headlines": headlines, "tasks": titles.BY_TASK, "groups": titles.BY_GROUP}
    return scores | tables | {"titles": columns}


def _serialize_reference(reference: ReferenceRanges) -> Json:
    tasks = [
        (task, dict(zip(("seconds", "count", "firstStart"), ranges, strict=True)))
        for task, ranges in reference.tasks.items()
    ]
    return {
        "recordingCount": reference.recording_count,
        "seconds": reference.duration_range_s,
        "tasks": tasks,
    }


def _encode_fractions(fractions: Array) -> str:
    """Return `fractions`, clipped to [0, 1] and quantized to bytes, in base64."""
    return base64.b64encode(
        (np.clip(fractions, 0, 1) * 255).round().astype(np.uint8).tobytes()
    ).decode()
