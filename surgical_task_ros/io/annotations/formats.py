"""Detection of a label file's format. Each version of a file is parsed and indexed once."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.io.annotations import elan, phases
from surgical_task_ros.io.annotations.base import (
    LabelFile,
    UnknownFormatError,
)
from surgical_task_ros.io.annotations.headerless import HeaderlessTable
from surgical_task_ros.io.annotations.label_studio_reader import LabelStudioExport
from surgical_task_ros.io.annotations.table import HEADER, SpanTable, is_span_header
from surgical_task_ros.io.names import (
    NameIndex,
)
from surgical_task_ros.io.tables import (
    WORKBOOK_SUFFIXES,
    describe_header_mismatch,
    find_column_titles,
    iter_tables,
    read_table,
)
from surgical_task_ros.storage.filesystem import get_file_versions


def read_label_file(file: Path) -> LabelFile:
    """Parse a label file of any format, detected from its suffix and header."""
    return read_indexed_file(file)[0]


def read_indexed_file(file: Path) -> tuple[LabelFile, NameIndex[str]]:
    if isinstance(result := _load_version(file, *get_file_versions([file])), InputError):
        raise result.with_traceback(None)
    return result


@lru_cache(maxsize=16)  # One file, valid or not, may be shared by thousands of recordings.
def _load_version(file: Path, _version: object) -> tuple[LabelFile, NameIndex[str]] | InputError:
    try:
        content = _parse_label_file(file)
        return content, NameIndex((name, name) for name in content.recording_names or ())
    except InputError as error:
        return error


def _parse_label_file(file: Path) -> LabelFile:
    suffix = file.suffix.lower()
    if suffix == ".eaf":
        return elan.read_document(file)
    if suffix == ".json":
        return LabelStudioExport.read(file)
    if not any(iter_tables(file, _is_label_header)):
        headerless = None if suffix in WORKBOOK_SUFFIXES else HeaderlessTable.read(file)
        if label_file := headerless or elan.read_tier_rows(file):
            return label_file
        titles = find_column_titles(file)
        message = describe_header_mismatch(file, f"{HEADER} or frame,phase")
        raise UnknownFormatError(message, [title for title in titles if len(title.split()) < 3])
    table = read_table(file, _is_label_header, HEADER)
    elan.check_media_offsets(table)
    if is_span_header(table.columns) and not (
        table.rows and elan.is_tier_column_header(table.columns)
    ):
        return SpanTable.from_table(table)
    if not table.rows:
        raise InputError(f"{describe_header_mismatch(file, 'frame,phase')}, and rows below it")
    if elan.is_tier_column_header(table.columns):
        return elan.read_tier_columns(table)
    is_cataract101 = {"videoid", "frameno"} <= set(table.columns)
    return phases.Cataract101Table(table) if is_cataract101 else phases.FramePhaseTable(table)


def _is_label_header(names: Sequence[str]) -> bool:
    return is_span_header(names) or phases.is_frame_header(names)
