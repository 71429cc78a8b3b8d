"""The subcommands. Each calls the API function of its name, and returns what to print."""

import signal
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surgical_task_ros import api
from surgical_task_ros.api.options import (
    ConvertOptions,
    EvaluateOptions,
    ExportOptions,
    InspectOptions,
    ProgressCallback,
    RecognizeOptions,
    ReportOptions,
    ReviewOptions,
    SearchOptions,
    SegmentOptions,
    TeachOptions,
    TrainOptions,
)
from surgical_task_ros.cli import text
from surgical_task_ros.core.options import declare_option

if TYPE_CHECKING:
    from surgical_task_ros.inference.timeline import Timeline


@dataclass(frozen=True)
class CommandOutput:
    json: dict[str, Any]  # Printed with `--json`.
    text: str  # Printed otherwise.
    wait: Callable[[], None] | None = None  # Called after printing. It blocks until shutdown.


@dataclass(frozen=True)
class Command:
    """A subcommand, and how its arguments differ from those of its API function."""

    summary: str
    options_class: type
    run: Callable[[Any], CommandOutput]  # Takes an instance of `options_class`.
    hidden_names: tuple[str, ...] = ()  # Common options that the command has no use for.
    exclusive_names: tuple[str, ...] = ()
    overrides: Mapping[str, dict[str, Any]] = field(default_factory=dict)  # For `add_argument`.
    has_json: bool = True


@dataclass(frozen=True, kw_only=True)
class DemoOptions:
    out: str = declare_option(
        "", "A directory to keep the recordings, the review page and the model in.", metavar="DIR"
    )
    seed: int = declare_option(0, "The random seed of the simulation. Default: 0.", metavar="N")
    progress: ProgressCallback


def _run_demo(options: DemoOptions) -> CommandOutput:
    from surgical_task_ros.cli.demo import run_demo

    return CommandOutput({}, run_demo(options.progress, options.out, options.seed))


def _run_inspect(options: InspectOptions) -> CommandOutput:
    result = api.inspect(**vars(options))
    sections = [
        *(
            f"{text.format_model(model)}\n\n{text.format_archive_origins(model)}"
            for model in result["models"]
        ),
        *map(text.format_recording, result["recordings"]),
        *(f"warning: {warning}" for warning in result["notes"]),
        *(f"error: {error}" for error in result["errors"][1:]),  # `main` reports the first.
    ]
    return CommandOutput(result, "\n\n".join(sections))


def _run_train(options: TrainOptions) -> CommandOutput:
    api.train(**vars(options))
    return _describe_saved_model(str(options.out))


def _run_teach(options: TeachOptions) -> CommandOutput:
    api.teach(**vars(options))
    return _describe_saved_model(str(options.out))


def _describe_saved_model(directory: str) -> CommandOutput:
    (description,) = api.inspect(directory)["models"]
    return CommandOutput(description, text.format_model(description))


def _run_recognize(options: RecognizeOptions) -> CommandOutput:
    result = api.recognize(**vars(options))
    if not isinstance(result, dict):
        return _describe_timeline(result)
    descriptions = {name: _describe_timeline(timeline).json for name, timeline in result.items()}
    rows = [
        (name, timeline.most_likely_task or "none", len(timeline.labels.task_spans))
        for name, timeline in result.items()
    ]
    table = text.format_table(["recording", "most likely task", "spans"], rows)
    return CommandOutput({"recordings": descriptions}, table)


def _describe_timeline(timeline: "Timeline") -> CommandOutput:
    means, statuses = timeline.mean_probabilities, timeline.statuses
    description = {
        "most_likely_task": timeline.most_likely_task,
        "mean_probabilities": means,
        "statuses": {
            status.name: float((statuses == status).mean()) for status in api.Status if status
        },
        "spans": [span.to_json() for span in timeline.labels.spans],
    }
    rows = [(task, f"{mean:.3f}") for task, mean in means.items()]
    lines = [
        text.format_table(["task", "mean probability"], rows),
        f"most likely task: {timeline.most_likely_task or 'none'}",
        f"spans: {len(timeline.labels.task_spans)}",
    ]
    return CommandOutput(description, "\n".join(lines))


def _run_segment(options: SegmentOptions) -> CommandOutput:
    result, directory = api.segment(**vars(options)), str(options.out)
    clusters, rows = {}, []
    for name, typical in result.typical.items():
        spans = [segment.span for segment in result.segments if segment.span.task == name]
        total_s = sum(span.end_s - span.start_s for span in spans)
        recording, start_s, end_s = typical.recording, typical.span.start_s, typical.span.end_s
        example = {"recording": recording, "start_s": start_s, "end_s": end_s}
        clusters[name] = {"segments": len(spans), "seconds": total_s, "typical": example}
        rows.append((name, len(spans), round(total_s), f"{recording} {start_s:.1f}–{end_s:.1f} s"))
    label_files = [str(Path(directory, f"{name}.csv")) for name in result.labels]
    lines = [
        text.format_table(["cluster", "segments", "seconds", "most typical"], rows),
        f"{len(label_files)} label files in {directory}",
    ]
    if options.page:
        lines.append(f"review them at {Path(directory, 'index.html')}")
    return CommandOutput({"clusters": clusters, "label_files": label_files}, "\n".join(lines))


def _run_search(options: SearchOptions) -> CommandOutput:
    matches = api.search(**vars(options))
    rows = [(m.recording, f"{m.start_s:.1f}", f"{m.end_s:.1f}", m.distance) for m in matches]
    lines = [text.format_table(["recording", "start, s", "end, s", "distance"], rows)]
    if options.out is not None:
        lines.append(f"play them at {Path(options.out, 'index.html')}")
    return CommandOutput({"matches": [match.to_json() for match in matches]}, "\n".join(lines))


def _run_evaluate(options: EvaluateOptions) -> CommandOutput:
    scores = api.evaluate(**vars(options))
    if "models" in scores:
        return CommandOutput(scores, text.format_model_comparison(scores["models"]))
    return CommandOutput(scores, text.format_scores(scores))


def _run_convert(options: ConvertOptions) -> CommandOutput:
    api.convert(**vars(options))
    return CommandOutput({"bag": options.out}, f"wrote {options.out}")


def _run_export(options: ExportOptions) -> CommandOutput:
    names = api.export(**vars(options))
    summary = f"wrote {len(names)} recordings to {options.out}"
    return CommandOutput({"recordings": names, "out": options.out}, summary)


def _run_report(options: ReportOptions) -> CommandOutput:
    page = api.report(**vars(options))
    return CommandOutput({"page": str(page)}, f"open {page}")


def _run_review(options: ReviewOptions) -> CommandOutput:
    server = api.review(**vars(options))

    def wait_for_shutdown() -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with server, suppress(KeyboardInterrupt):
            server.wait()

    summary = f"open {server.address}\nedits are saved in {options.out}; Ctrl+C stops the server"
    return CommandOutput(
        {"address": server.address, "out": options.out}, summary, wait_for_shutdown
    )


# An API function can return its result without writing it, but a command cannot.
_REQUIRED_OUT = {"out": {"required": True}}

COMMANDS = {
    "demo": Command(
        "Run the whole workflow on a synthetic operation, over ROS 2 topics.",
        DemoOptions,
        _run_demo,
        has_json=False,
    ),
    "inspect": Command(
        "Show the streams, rates, gaps, labels and problems of recordings or a model.",
        InspectOptions,
        _run_inspect,
        hidden_names=("scheduler", "device"),
    ),
    "train": Command(
        "Train a model on labeled recordings.", TrainOptions, _run_train, overrides=_REQUIRED_OUT
    ),
    "teach": Command(
        "Add labeled spans to a model's archives, or remove entries.",
        TeachOptions,
        _run_teach,
        overrides=_REQUIRED_OUT,
    ),
    "recognize": Command("Predict the labels of recordings.", RecognizeOptions, _run_recognize),
    "segment": Command(
        "Segment recordings without reading their labels.",
        SegmentOptions,
        _run_segment,
        overrides=_REQUIRED_OUT,
    ),
    "search": Command("Find the spans that are most like a clip.", SearchOptions, _run_search),
    "evaluate": Command(
        "Cross-validate a method, or score models or label files.",
        EvaluateOptions,
        _run_evaluate,
        exclusive_names=("method", "predicted", "model"),
        overrides={"model": {"action": "extend", "nargs": "+"}},
    ),
    "convert": Command(
        "Write a recording as a rosbag2 with the dVRK's topic names.", ConvertOptions, _run_convert
    ),
    "export": Command("Write labeled recordings for another tool.", ExportOptions, _run_export),
    "review": Command(
        "Serve the review page, which saves every edit and updates its suggestions.",
        ReviewOptions,
        _run_review,
        hidden_names=("scheduler",),
    ),
    "report": Command(
        "Write the review page as static files that need no server.", ReportOptions, _run_report
    ),
}
