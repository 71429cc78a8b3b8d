"""ELAN documents (`.eaf`), and both layouts of the table that ELAN exports."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.spans import Labels, Span, normalize_name
from surgical_task_ros.core.text import escape_undecodable
from surgical_task_ros.io.annotations.base import (
    BY_MODEL,
    INVALID_XML_CHARACTER,
    ExportItem,
    LabelEntry,
    LabelTarget,
    build_labels,
    check_task_names,
)
from surgical_task_ros.io.annotations.elan_alignment import compute_intervals_ms
from surgical_task_ros.io.annotations.scope import RowScope
from surgical_task_ros.io.annotations.table import COMMENT_NAMES
from surgical_task_ros.io.names import get_recording_stem
from surgical_task_ros.io.tables import Table, TableRow, iter_nonempty_rows, list_layouts

_MS_PER_S = 1000
_ATTRIBUTE_TYPE = "label column"  # The linguistic type of the tiers that hold attributes.
_DECIMAL_TIME = re.compile(r"(\d+:\d\d:\d)?\d+\.\d+")
_TIME = re.compile(rf"{_DECIMAL_TIME.pattern}|\d+")
_ATTRIBUTE_TIER = re.compile(r"Tasks( by a model)?( \d+)?: ")  # A table has only their names.
_MEDIA_OFFSET = re.compile(r"#(.+) -- offset: (-?[1-9]\d*)")  # Above an exported table.
_TIME_COLUMNS = ("begin_time", "end_time", "duration")


@dataclass(frozen=True)
class ElanAnnotation:
    document_name: str  # Empty unless a table covers several documents.
    tier: str
    entry: LabelEntry

    @property
    def is_comment(self) -> bool:
        return normalize_name(self.tier) in COMMENT_NAMES


@dataclass(frozen=True)
class ElanDocument:
    """Annotations are tasks, except on comment tiers. An empty one takes the name of its tier."""

    path: Path
    annotations: Sequence[ElanAnnotation]
    # By media URL, the time in that file at which the annotations' time is zero.
    origins_ms: Mapping[str, int] = field(default_factory=dict)
    is_export: bool = False  # `write_export` writes an empty document for an unlabeled recording.

    def __post_init__(self) -> None:
        if not (self.is_export or self._entries_by_document):
            raise InputError(f"{self.path}: has no annotation outside tiers of comments")

    @cached_property
    def _entries_by_document(self) -> dict[str, list[LabelEntry]]:
        entries: dict[str, list[LabelEntry]] = {}
        for annotation in self.annotations:
            if not annotation.is_comment:
                entries.setdefault(annotation.document_name, []).append(annotation.entry)
        return entries

    @property
    def recording_names(self) -> Collection[str] | None:
        return None if self._entries_by_document.keys() == {""} else self._entries_by_document

    @cached_property
    def warnings(self) -> list[str]:
        tiers = sorted(
            {annotation.tier for annotation in self.annotations if annotation.is_comment}
        )
        return [f"{self.path}: the tier {tier} is treated as comments, not tasks" for tier in tiers]

    def get_labels(self, names: Sequence[str], target: LabelTarget, duration_s: float) -> Labels:
        origin_ms = self._select_origin_ms(target)
        entries = [
            replace(entry, annotation=_shift_span(entry.annotation, origin_ms))
            for name in ("", *names)
            for entry in self._entries_by_document.get(name, ())
            if isinstance(entry.annotation, Span)
        ]
        return build_labels(self.path, entries, duration_s)

    def _select_origin_ms(self, target: LabelTarget) -> int:
        """Return the time origin of the recording's own video, or the one that all videos share."""
        urls, matcher = list(self.origins_ms), target.matcher
        if matcher:
            same_file = [url for url in urls if url.rpartition("/")[2] == matcher.path.name]
            urls = same_file or list(filter(matcher.matches, urls)) or urls
        if len({self.origins_ms[url] for url in urls}) > 1:
            origins = ", ".join(f"{url} ({self.origins_ms[url]} ms)" for url in urls)
            raise InputError(
                f"{self.path}: cannot determine which TIME_ORIGIN is the recording's: {origins}; "
                "link the recording's video in ELAN"
            )
        return self.origins_ms[urls[0]] if urls else 0


def _shift_span(span: Span, shift_ms: int) -> Span:
    start_s, end_s = (round(t + shift_ms / _MS_PER_S, 9) for t in (span.start_s, span.end_s))
    return replace(span, start_s=start_s, end_s=end_s)


def read_document(path: Path) -> ElanDocument:
    from pympi import Eaf

    try:
        document = Eaf(str(path), suppress_version_warning=True)
        annotations = list(_iter_annotations(path, document))
        media = document.media_descriptors
        videos = [item for item in media if not item.get("MIME_TYPE", "").startswith("audio")]
        origins_ms = {
            unquote(item.get("MEDIA_URL", "")): int(item.get("TIME_ORIGIN") or 0)
            for item in videos or media
        }
    except (InputError, OSError):
        raise
    except Exception as error:  # pympi raises plain exceptions.
        raise InputError(f"{path}: corrupt, or not an ELAN document ({error})") from error
    _check_single_annotator(path, document, annotations)
    return ElanDocument(path, annotations, origins_ms, _is_export(document))


def _is_export(document: Any) -> bool:
    """Return whether `write_export` wrote it. Exports without attribute tiers have pympi's defaults."""
    header = document.adocument.get("AUTHOR"), document.adocument.get("VERSION")
    return _ATTRIBUTE_TYPE in document.linguistic_types or header == ("", "2.8")


def _iter_annotations(path: Path, document: Any) -> Iterator[ElanAnnotation]:
    intervals_ms, attributes = compute_intervals_ms(document), _read_attribute_tiers(document)
    for tier, (aligned, references, parameters, _) in document.tiers.items():
        if parameters.get("LINGUISTIC_TYPE_REF") == _ATTRIBUTE_TYPE:
            continue
        texts = {key: item[2] for key, item in aligned.items()}
        texts |= {key: item[1] for key, item in references.items()}
        for annotation_id, text in texts.items():
            if annotation_id not in intervals_ms:
                raise InputError(f"{path}, tier {tier}: {text!r} is not aligned in time")
            start_s, end_s = (time_ms / _MS_PER_S for time_ms in intervals_ms[annotation_id])
            span_attributes = tuple(attributes.get(annotation_id, ()))
            span = Span(start_s, end_s, text.strip() or tier, attributes=span_attributes)
            is_predicted = parameters.get("ANNOTATOR") == BY_MODEL
            yield ElanAnnotation("", tier, LabelEntry(f"tier {tier}", span, is_predicted))


def _read_attribute_tiers(document: Any) -> dict[str, list[tuple[str, str]]]:
    """Return the attributes by the parent annotation's ID."""
    attributes: dict[str, list[tuple[str, str]]] = {}
    for tier, (_, references, parameters, _) in document.tiers.items():
        if parameters.get("LINGUISTIC_TYPE_REF") == _ATTRIBUTE_TYPE:
            title = tier.removeprefix(f"{parameters['PARENT_REF']}: ")
            for parent_id, text, *_ in references.values():
                attributes.setdefault(parent_id, []).append((title, text))
    return attributes


def _check_single_annotator(
    path: Path, document: Any, annotations: Sequence[ElanAnnotation]
) -> None:
    """Raise `InputError` if two annotators labeled one task. They may label different ones."""
    first_by_task: dict[str, tuple[str, str]] = {}
    for annotation in annotations:
        annotator = document.get_parameters_for_tier(annotation.tier).get("ANNOTATOR")
        if annotator and annotator != BY_MODEL and not annotation.is_comment:
            task = annotation.entry.annotation.task
            first, tier = first_by_task.setdefault(task, (annotator, annotation.tier))
            if normalize_name(first) != normalize_name(annotator):
                raise InputError(
                    f"{path}: the annotators {first!r} (tier {tier}) and {annotator!r} "
                    f"(tier {annotation.tier}) both label {task!r}; keep one annotator's tiers"
                )


def check_media_offsets(table: Table) -> None:
    """Raise `InputError` for an offset above the header. The export may or may not have added it."""
    for row in iter_nonempty_rows(table.path, table.layout):
        if row.line_number >= table.header.line_number:
            return
        if match := _MEDIA_OFFSET.match(row.cells[0]):
            raise table.make_error(
                row,
                f"{match[1]} has an offset of {match[2]} ms, which the times may or may not "
                "include; use the .eaf file",
            )


def is_tier_column_header(names: Sequence[str]) -> bool:
    return {"begin_time", "end_time"} <= set(names) and not {"label", "tier"} & set(names)


def read_tier_columns(table: Table) -> ElanDocument:
    """Parse the table layout that has a header and one column per tier."""
    time_columns = [table.find_column(name) for name in ("begin_time", "end_time")]
    scope_columns = RowScope(table, time_columns).columns
    tiers = {
        column: table.header.cells[column]
        for column, name in enumerate(table.columns)
        if name and column not in scope_columns and not name.startswith(_TIME_COLUMNS)
    }
    tiers = {column: tier for column, tier in tiers.items() if not _ATTRIBUTE_TIER.match(tier)}
    scope, annotations = RowScope(table, [*time_columns, *tiers]), []
    for name, rows in (scope.rows_by_recording or {"": list(table.rows)}).items():
        intervals = {}
        for row in rows:
            for column, tier in tiers.items():
                if task := table.get_text(row, column):
                    start_s, end_s = (table.parse_seconds(row, index) for index in time_columns)
                    intervals[row.line_number] = start_s, end_s
                    entry = LabelEntry(f"line {row.line_number}", Span(start_s, end_s, task))
                    annotations.append(ElanAnnotation(name, tier, entry))
        scope.check_rows(rows, intervals, None)
    return ElanDocument(table.path, annotations)


def read_tier_rows(path: Path) -> ElanDocument | None:
    """Parse the headerless layout: tier, participant, begin, end, duration and annotation.

    Each time appears once per format selected in ELAN. Return None for any other kind of file.
    """
    for layout in list_layouts(path):
        annotations = list(map(_parse_tier_row, iter_nonempty_rows(path, layout)))
        if annotations and all(annotations):
            tasks = [a for a in annotations if a and not _ATTRIBUTE_TIER.match(a.tier)]
            return ElanDocument(path, tasks)
    return None


def _parse_tier_row(row: TableRow) -> ElanAnnotation | None:
    (tier, *cells), document_name = row.cells, ""
    while cells and cells[-1].endswith(".eaf"):  # Multi-document tables end with the file name.
        document_name = get_recording_stem(cells.pop())
    while len(cells) > 1 and not cells[-1] and not _TIME.fullmatch(cells[-2]):
        cells.pop()  # A spreadsheet adds empty cells after the annotation.
    # The participant column is optional. Integer milliseconds are accepted only if it is present.
    times = cells[:-1] if cells and _DECIMAL_TIME.fullmatch(cells[0]) else cells[1:-1]
    if _TIME.fullmatch(tier) or not all(map(_TIME.fullmatch, times)):
        return None
    times = [time for time in times if _get_time_format(time) == _get_time_format(times[0])]
    if len(times) < 2:
        return None
    span = Span(_parse_time_s(times[0]), _parse_time_s(times[1]), cells[-1] or tier)
    return ElanAnnotation(document_name, tier, LabelEntry(f"line {row.line_number}", span))


def _get_time_format(time: str) -> tuple[bool, bool]:
    return ":" in time, "." in time


def _parse_time_s(time: str) -> float:
    if time.isdecimal():
        return int(time) / _MS_PER_S
    return sum(60**power * float(part) for power, part in enumerate(reversed(time.split(":"))))


def write_export(
    staging_directory: Path, output_directory: Path, items: Sequence[ExportItem]
) -> None:
    """Write one document per item, with video links relative to `output_directory`."""
    from pympi import Eaf

    for item in items:
        check_task_names({span.task for span in item.labels.spans}, item.name)
        texts = {text for span in item.labels.spans for pair in span.attributes for text in pair}
        check_task_names(texts, item.name, "the column or cell")
        document = Eaf(author="")
        document.add_linguistic_type(_ATTRIBUTE_TYPE, "Symbolic_Association", timealignable=False)
        if video := item.video_path:
            url = escape_undecodable(
                f"./{Path(os.path.relpath(video, output_directory)).as_posix()}"
            )
            url = INVALID_XML_CHARACTER.sub(lambda match: quote(match[0]), url)
            mime_type = "video/mp4" if video.suffix.lower() == ".mp4" else "video/*"
            document.add_linked_file(video.as_uri(), url, mime_type)
        for tier, span in _assign_tiers(item.labels):
            if tier not in document.tiers:
                document.add_tier(tier, ann=BY_MODEL if span.is_predicted else None)
            start_ms, end_ms = round(_MS_PER_S * span.start_s), round(_MS_PER_S * span.end_s)
            if start_ms < end_ms:
                document.add_annotation(tier, start_ms, end_ms, span.task)
                _add_attributes(document, tier, span)
        if len(document.tiers) > 1:
            document.remove_tier("default")
        document.to_file(str(staging_directory / f"{item.name}.eaf"))


def _add_attributes(document: Any, tier: str, span: Span) -> None:
    """Attach each attribute to the last annotation of `tier`, on a dependent tier of its column."""
    # pympi's own method finds the parent by a time, which is ambiguous where two spans touch.
    parent_id = next(reversed(document.tiers[tier][0]))
    for title, text in span.attributes:
        if (name := f"{tier}: {title}") not in document.tiers:
            document.add_tier(name, _ATTRIBUTE_TYPE, parent=tier)
        annotation_id = document.generate_annotation_id()
        document.annotations[annotation_id] = name
        document.tiers[name][1][annotation_id] = (parent_id, text, None, None)


def _assign_tiers(labels: Labels) -> Iterator[tuple[str, Span]]:
    """Yield each span with the first tier that is free, as spans on one tier may not overlap."""
    tier_ends_s: dict[str, list[float]] = {}
    for span in sorted(labels.spans):
        name = "Tasks by a model" if span.is_predicted else "Tasks"
        ends_s = tier_ends_s.setdefault(name, [])
        index = next((i for i, end_s in enumerate(ends_s) if end_s <= span.start_s), len(ends_s))
        ends_s[index : index + 1] = [span.end_s]
        yield f"{name} {index + 1}" if index else name, span
