"""Formatting of the commands' JSON results as terminal text."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from surgical_task_ros.evaluation import titles

JsonObject = dict[str, Any]


def _format_cell(value: object) -> str:
    if value is None:
        return "–"
    if isinstance(value, float):
        return f"{value:.3f}" if abs(value) < 10 else f"{value:.1f}"
    # A name from a file must not inject terminal control sequences.
    return "".join(character if character.isprintable() else " " for character in str(value))


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return the header and the rows as left-aligned columns."""
    cells = [[_format_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def format_model(model: JsonObject) -> str:
    """Return a model's method and inputs, and a table of each task's training data."""
    inputs = [
        (f"{name} (frame {model['frame_ids'][name]})" if name in model["frame_ids"] else name)
        + (" (optional)" if name in model["optional_inputs"] else "")
        for name in model["inputs"]
    ]
    video_features = f", {model['video']} features" if "video" in model["inputs"] else ""
    rows: list[Sequence[object]] = [
        (
            task["name"],
            f"{task['seconds'] - task['model_seconds']:.1f}",
            f"{task['model_seconds']:.1f}",
            task["clips"] or None,
            task["entries"],
            task["k"],
        )
        for task in model["tasks"]
    ]
    no_task_entry_count = (model["no_task_archive"] or {}).get("entries", "")
    rows.append(("no task", f"{model['no_task_s']:.1f}", "", "", no_task_entry_count, ""))
    rows.append(("unlabeled", f"{model['unlabelled_s']:.1f}", "", "", "", ""))
    header = ["task", "manual, s", "predicted, s", "clips", "archive entries", "k"]
    return (
        f"{model['path']}: a {model['method']} model at {model['rate_hz']:g} Hz{video_features}, "
        f"from {len(model['recordings'])} recordings\n"
        f"inputs: {', '.join(inputs)}\n" + format_table(header, rows)
    )


def format_archive_origins(model: JsonObject) -> str:
    """Return a table of the entry count for each recording and archive."""
    archives = {task["name"]: task for task in model["tasks"]}
    if model["no_task_archive"]:
        archives["no task"] = model["no_task_archive"]
    sources: dict[str, str] = {}
    entry_counts: dict[tuple[str, str], int] = {}
    for task, archive in archives.items():
        for origin in archive["origins"]:
            source = "taught" if origin["taught"] else "trained"
            sources[origin["recording"]] = source + (
                ", model-labeled" if origin["by_model"] else ""
            )
            entry_counts[origin["recording"], task] = origin["entries"]
    rows = [
        (name, sources[name], *(entry_counts.get((name, task)) for task in archives))
        for name in model["recordings"]
        if name in sources
    ]
    return format_table(["entries from", "", *archives], rows)


def format_recording(recording: JsonObject) -> str:
    """Return a recording's streams, labels and warnings."""
    surgeon = f", surgeon {_format_cell(recording['surgeon'])}" if recording["surgeon"] else ""
    rows = [
        (
            stream["input"],
            stream["samples"],
            f"{stream['rate_hz']:.2f}",
            f"{stream['start_s']:.2f}",
            f"{stream['end_s']:.2f}",
            stream["longest_gap_s"],
            stream["detail"],
        )
        for stream in recording["streams"]
    ]
    name, sources = _format_cell(recording["name"]), ", ".join(recording["signal_sources"])
    lines = [
        f"{name}: {recording['duration_s']:.1f} s{surgeon} ({recording['path']})",
        format_table(["input", "samples", "Hz", "start, s", "end, s", "longest gap, s", ""], rows),
        *([f"sources for --signal: {_format_cell(sources)}"] if sources else []),
        _format_labels(recording["labels"]) if recording["labels"] else "labels: none",
        *(f"warning: {problem}" for problem in recording["problems"]),
    ]
    return "\n".join(lines)


def _format_labels(labels: JsonObject) -> str:
    tasks = [f"{task} {seconds:.1f} s" for task, seconds in labels["seconds"].items()]
    point_counts = Counter(point["task"] for point in labels["points"])
    tasks += [f"{task} at {count} points" for task, count in point_counts.items()]
    tasks += [f"{task} (clip-level)" for task in labels["clip_tasks"]]
    heading = "predicted labels" if labels["by_model"] else "labels"
    return (
        f"{heading}: {_format_cell(', '.join(tasks)) or 'no task'}; "
        f"unlabeled {labels['unlabelled_s']:.1f} s ({labels['file']})"
    )


def format_scores(scores: JsonObject) -> str:
    """Return the recognition, segmentation and gate tables that apply to one evaluation."""
    sections = [f"method: {scores['method']}\nsplit: {scores['split']}"]
    if "model" in scores:
        sections = [
            f"model: {_format_cell(scores['model'])}\n"
            f"recordings in its archives: {len(scores['in_archives'])}"
        ]
    if "tasks" in scores:
        overall = [
            (title, scores[key]) for key, title in titles.RECOGNITION.items() if key in scores
        ]
        sections += [
            format_table(["overall", ""], overall),
            _format_breakdown("task", scores["tasks"], titles.BY_TASK),
            _format_breakdown(scores["split"], scores["groups"], titles.BY_GROUP),
        ]
    if "blind" in scores:
        rows = [
            (title, scores[key], scores["blind"].get(key))
            for key, title in titles.SEGMENTATION.items()
            if key in scores
        ]
        sections.append(
            format_table([f"as {scores['clusters']} clusters", "score", "blind baseline"], rows)
        )
    if "gate" in scores:
        sections.append(_format_gate(scores["gate"]))
    return "\n\n".join(sections)


def format_model_comparison(model_scores: Sequence[JsonObject]) -> str:
    """Return the score tables with one column per model."""
    model_names = [scores["model"] for scores in model_scores]
    rows = [
        (title, *(scores.get(key) for scores in model_scores))
        for key, title in titles.RECOGNITION.items()
    ]
    archived_counts = [len(scores["in_archives"]) for scores in model_scores]
    rows.append(("recordings in its archives", *archived_counts))
    sections = [format_table(["overall", *model_names], rows)]
    for heading, key, metric in (("F1 of", "tasks", "f1"), ("accuracy on", "groups", "accuracy")):
        rows = [
            (name, *(scores[key].get(name, {}).get(metric) for scores in model_scores))
            for name in dict.fromkeys(name for scores in model_scores for name in scores[key])
        ]
        sections.append(format_table([heading, *model_names], rows))
    sections += [
        f"{_format_cell(scores['model'])}: {_format_gate(scores['gate'])}"
        for scores in model_scores
        if "gate" in scores
    ]
    return "\n\n".join(sections)


def _format_gate(gate: JsonObject) -> str:
    """Return the default and best parameters, and the Pareto front of coverage and false-on time."""
    rows, max_coverage = [], 0.0
    for row in sorted(
        gate["settings"], key=lambda row: (row["false_on_s_per_min"], -row["coverage"])
    ):
        flags = {"default": row["is_default"], "best": row == gate.get("best")}
        annotation = ", ".join(name for name, is_set in flags.items() if is_set)
        if annotation or row["coverage"] > max_coverage:
            cells = (row[key] if row[key] is None else f"{row[key]:.3g}" for key in titles.GATE)
            rows.append((*cells, annotation))
        max_coverage = max(max_coverage, row["coverage"])
    tasks = _format_cell(", ".join(gate["tasks"]))
    return f"gate for {tasks}\n" + format_table([*titles.GATE.values(), ""], rows)


def _format_breakdown(heading: str, scores_by_name: JsonObject, columns: dict[str, str]) -> str:
    rows = [(name, *map(scores.get, columns)) for name, scores in scores_by_name.items()]
    return format_table([heading, *columns.values()], rows)
