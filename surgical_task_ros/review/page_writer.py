"""Writer of the static review page. The sources are in `page/`, and the data are scripts."""

import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.spans import UNLABELED, Labels, Span
from surgical_task_ros.inference.timeline import Timeline
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.io.tables import write_table
from surgical_task_ros.models.model import Model
from surgical_task_ros.retrieval.span_selection import LabeledSpan
from surgical_task_ros.review import page_data
from surgical_task_ros.review.groups import Grouping, measure_spans
from surgical_task_ros.review.media import Motion, is_video_excluded
from surgical_task_ros.review.page_data import DATA_SCRIPT, Json
from surgical_task_ros.review.procedure import (
    ReferenceRanges,
    compute_training_references,
    has_predicted_tasks,
    iter_procedure_rows,
)
from surgical_task_ros.review.suggestions.confidence import Confidences
from surgical_task_ros.segmentation.levels import HierarchyLevels
from surgical_task_ros.storage.outputs import RESULTS_MARKER

INDEX_FILE, ASSET_DIRECTORY = "index.html", "review"
_FORMAT_1_STEP_S = 0.1
PAGE_SOURCE_DIRECTORY = Path(__file__).with_name("page")


@dataclass(frozen=True)
class ReviewItem:
    """A recording with the labels to edit, and optionally its ground truth and probabilities."""

    recording: Recording
    labels: Labels | None
    truth: Labels | None = None
    timeline: Timeline | None = None
    confidences: Confidences = field(default_factory=dict)

    @property
    def has_truth(self) -> bool:
        return bool(self.truth and self.truth.task_spans)


@dataclass(frozen=True)
class PageExtras:
    """Page contents that only some commands provide."""

    typical_spans: Sequence[tuple[str, Span]] = ()  # (recording name, span) for each cluster.
    levels: HierarchyLevels | None = None
    scores: Json | None = None
    model: Model | None = None
    grouping: Grouping | None = None
    context: ExecutionContext = field(default_factory=ExecutionContext)  # Measures the groups.


def get_media_stem(recording: Recording) -> str:
    """Return a hash of the name, so that an open page never plays another recording's video."""
    return _compute_digest(recording.name)


def write_page(
    output_directory: Path,
    index_path: Path,
    asset_directory: Path,
    items: Sequence[ReviewItem],
    motions: Sequence[Motion | None],
    extras: PageExtras,
) -> None:
    """Write the page to the staging paths `index_path` and `asset_directory`.

    The previews must already be in `asset_directory`. An item's motion is None if its files could
    not be read.
    """
    (asset_directory / RESULTS_MARKER).touch()
    for source in PAGE_SOURCE_DIRECTORY.iterdir():
        if source.stem == "search":  # The page of `search`.
            continue
        destination = index_path if source.name == INDEX_FILE else asset_directory / source.name
        shutil.copyfile(source, destination)
    names = [item.recording.name for item in items]
    references = compute_training_references(extras.model, names) if extras.model else {}
    recordings = [
        _write_recording(asset_directory, *pair, references)
        for pair in zip(items, motions, strict=True)
    ]
    # The reports open with the labels of procedure.csv: true ones take precedence over predictions.
    uses_truth = any(
        item.has_truth and (extras.scores or has_predicted_tasks(item.labels)) for item in items
    )
    labels = {
        item.recording.name: item.truth if uses_truth and item.has_truth else item.labels
        for item in items
    }
    grouping, measures = extras.grouping, []
    if grouping:
        spans = [
            LabeledSpan(item.recording, span)
            for item in items
            for span in (labels[item.recording.name] or Labels()).task_spans
        ]
        if not spans:
            raise InputError(
                "--group-by: no recording has a labeled span (see --labels and --model)"
            )
        motions_by_name = dict(zip(names, motions, strict=True))
        measures = measure_spans(spans, motions_by_name, grouping, extras.context)
    rows = iter_procedure_rows(labels, references, grouping, measures)
    write_table(asset_directory / "procedure.csv", rows)
    indices = {name: index for index, name in enumerate(names)}
    script = page_data.format_data_script(
        recordings,
        reportsUseTruth=uses_truth,
        origin=_compute_digest(str(output_directory.resolve())),
        format1=_list_format_1_pages(output_directory, items, motions),
        typicalSpans=[(name, span.start_s) for name, span in extras.typical_spans],
        hierarchy=extras.levels and page_data.serialize_levels(extras.levels, indices),
        groups=grouping and page_data.serialize_groups(grouping, measures, indices),
        scores=extras.scores and page_data.serialize_scores(extras.scores),
    )
    (asset_directory / DATA_SCRIPT).write_text(script)


def _write_recording(
    asset_directory: Path,
    item: ReviewItem,
    motion: Motion | None,
    references: Mapping[str, ReferenceRanges],
) -> Json:
    name, stem, preview_error = item.recording.name, get_media_stem(item.recording), None
    if motion is None:
        motion, preview_error = Motion(0.0, []), "the recording's files could not be read."
    if is_video_excluded(item.recording):
        preview_error = "the video was excluded by --inputs."
    script = page_data.format_curves_script(name, motion, item.timeline)
    (asset_directory / f"{stem}.js").write_text(script)
    labels = item.labels or page_data.make_unlabeled(motion.duration_s)
    duration_s = max([motion.duration_s, *(span.end_s for span in labels.spans)])
    revision = _compute_digest(page_data.serialize_spans(labels))
    has_preview = (asset_directory / f"{stem}.mp4").exists()
    return page_data.serialize_recording(item.recording, duration_s, references.get(name)) | {
        "labels": page_data.serialize_entry(labels, item.confidences, revision),
        "truth": item.truth and page_data.serialize_spans(item.truth),
        "predicted": item.timeline and page_data.serialize_spans(item.timeline.labels),
        "preview": f"{ASSET_DIRECTORY}/{stem}.mp4" if has_preview else None,
        "curves": f"{ASSET_DIRECTORY}/{stem}.js",
        "previewError": preview_error,
    }


def _list_format_1_pages(
    output_directory: Path, items: Sequence[ReviewItem], motions: Sequence[Motion | None]
) -> list[Json]:
    """Return the IDs under which a browser may hold format 1 edits.

    The ID of the page that is being replaced comes first, and this page's ID last.
    """
    pages: list[Json] = []
    with suppress(OSError, ValueError, KeyError):
        script = (output_directory / ASSET_DIRECTORY / DATA_SCRIPT).read_text()
        previous = page_data.parse_data_script(script)
        names = [recording["name"] for recording in previous["recordings"]]
        pages = (
            [{"id": previous["id"], "names": names}] if "id" in previous else previous["format1"]
        )
    identity = []
    for item, motion in zip(items, motions, strict=True):
        end_s = motion.last_sample_s + _FORMAT_1_STEP_S if motion else 0.0
        labels = item.labels or Labels((Span(0, end_s, UNLABELED),))
        rows = page_data.serialize_spans(labels)
        identity.append((str(item.recording.path), rows, labels.clip_tasks))
    names = [item.recording.name for item in items]
    current_page = {"id": _compute_digest(identity), "names": names}
    return [*(page for page in pages[:1] if page != current_page), current_page]


def _compute_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
