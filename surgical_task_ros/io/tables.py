"""Tolerant reading of CSV files and workbooks, and CSV writing that prevents formula injection."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TextIO

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.text import escape_undecodable
from surgical_task_ros.io.units import TIME_UNITS, parse_header

WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")
_HEADER_SEARCH_ROW_COUNT = 20
_MAX_TITLE_LENGTH = 60  # In error messages.
_DECIMAL_NUMBER = re.compile(r"-?\d*([.,])\d+")
_SEPARATOR_SEARCH_ROW_COUNT = 100  # Rows of a streamed table that determine its decimal separator.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_CLOCK_TIME = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d+)?)")
# A number with both a thousands and a decimal separator is unambiguous.
_GROUPED_DECIMAL = re.compile(r"-?\d{1,3}([., ])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")
_AMBIGUOUS_NUMBER = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}")
_WORKBOOK_EPOCH = datetime(1899, 12, 31)

HeaderPredicate = Callable[[Sequence[str]], bool]


@dataclass(frozen=True)
class TableRow:
    line_number: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """A header and its rows. Methods accept None for a missing column, whose cells are empty."""

    path: Path
    columns: list[str]  # In snake_case.
    units: list[str]  # As declared in the header, or empty.
    header: TableRow
    layout: str  # The delimiter of a text file, or the worksheet name in a workbook.
    rows: Sequence[TableRow] = ()

    def iter_rows(self) -> Iterator[TableRow]:
        """Yield the data rows from the file, each padded to one cell per column."""
        column_count = len(self.columns)
        for row in iter_nonempty_rows(self.path, self.layout):
            if row.line_number > self.header.line_number and row.cells != self.header.cells:
                if any(row.cells[column_count:]):
                    remedy = f"quote a cell that contains {self.layout!r}"
                    raise self.make_error(row, f"more cells than the header has; {remedy}")
                row.cells.extend([""] * (column_count - len(row.cells)))
                yield row

    def find_column(self, *names: str) -> int | None:
        """Return the index of the first of `names` that exists. Among units, times are preferred."""
        for name in names:
            indices = [index for index, column in enumerate(self.columns) if column == name]
            if len({self.units[index] for index in indices}) < len(indices):
                raise InputError(f"{self.path}: has two columns named {name}")
            if indices:
                return min(indices, key=lambda index: self.units[index] not in ("", *TIME_UNITS))
        return None

    def get_unit_scale(
        self, column: int | None, scales: Mapping[str, float], default: float = 1.0
    ) -> float:
        """Return the scale of the column's declared unit, or `default` if it declares none."""
        if column is None or not (unit := self.units[column]):
            return default
        if unit not in scales:
            raise self.make_error(
                self.header,
                f"the unit of {self.header.cells[column]!r} is unknown; "
                f"use {next(iter(scales))}, or another such as ms, mm or deg",
            )
        return scales[unit]

    def make_error(self, row: TableRow, cause: str) -> InputError:
        return InputError(f"{self.path}, line {row.line_number}: {cause}")

    def get_text(self, row: TableRow, column: int | None) -> str:
        """Return a cell without the `'` that `write_table` prepends to a formula."""
        cell = row.cells[column] if column is not None else ""
        return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell

    def parse_number(self, row: TableRow, column: int | None) -> float:
        """Parse a cell that has a decimal point or a decimal comma."""
        cell = unicodedata.normalize("NFKC", self.get_text(row, column)).replace("−", "-")
        if grouped := _GROUPED_DECIMAL.fullmatch(cell):
            return float(cell.replace(grouped[1], "").replace(",", "."))
        ambiguous = _AMBIGUOUS_NUMBER.fullmatch(cell)
        if ambiguous and ambiguous[1] not in self._decimal_separators:
            cause = f"{cell!r} may be thousands or decimals; write it with a decimal point"
            raise self.make_error(row, cause)
        try:
            return float(cell.replace(",", "."))
        except ValueError:
            raise self.make_error(row, f"{cell!r} is not a number") from None

    def parse_numbers(self, row: TableRow, columns: Sequence[int]) -> list[float]:
        """Return `parse_number` of each column, with a fast path for plain decimal points."""
        if self._decimal_separators == {"."}:
            try:
                return [float(row.cells[column]) for column in columns]
            except ValueError:
                pass
        return [self.parse_number(row, column) for column in columns]

    def parse_seconds(self, row: TableRow, column: int | None) -> float:
        """Return in seconds a cell that is `mm:ss`, `hh:mm:ss` or a number in the column's unit."""
        scale = self.get_unit_scale(column, TIME_UNITS)
        if match := _CLOCK_TIME.fullmatch(self.get_text(row, column)):
            hours, minutes, seconds = match.groups("0")
            return int(hours) * 3600 + int(minutes) * 60 + float(seconds.replace(",", "."))
        if not math.isfinite(value := self.parse_number(row, column)):
            raise self.make_error(row, f"{self.get_text(row, column)!r} is not a time")
        return scale * value

    def group_rows(self, column: int) -> dict[str, list[TableRow]]:
        groups: dict[str, list[TableRow]] = {}
        for row in self.rows:
            groups.setdefault(self.get_text(row, column), []).append(row)
        return groups

    @cached_property
    def _decimal_separators(self) -> set[str]:
        """The separators that are decimal in a number like 1,234, by other cells or the delimiter."""
        matches = [
            match
            for row in self.rows or islice(self.iter_rows(), _SEPARATOR_SEARCH_ROW_COUNT)
            for cell in row.cells
            if (match := _DECIMAL_NUMBER.fullmatch(cell))
        ]
        if certain := {match[1] for match in matches if not _AMBIGUOUS_NUMBER.fullmatch(match[0])}:
            return certain
        return {","} if self.layout == ";" and any(match[1] == "," for match in matches) else {"."}


@contextmanager
def _open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as CSV UTF-8") from None


def read_text(path: Path) -> str:
    with _open_text(path) as file:
        return file.read()


def read_table(path: Path, is_header: HeaderPredicate, example_header: str) -> Table:
    table = read_header(path, is_header, example_header)
    return replace(table, rows=list(table.iter_rows()))


def read_header(path: Path, is_header: HeaderPredicate, example_header: str) -> Table:
    """Return the file's table without loading its rows, which `Table.iter_rows` streams."""
    tables = iter_tables(path, is_header)
    if (first := next(tables, None)) is None:
        raise InputError(describe_header_mismatch(path, example_header))
    if path.suffix.lower() in WORKBOOK_SUFFIXES and (second := next(tables, None)):
        raise InputError(
            f"{path}: the worksheets {first.layout!r} and {second.layout!r} both match; keep one, "
            "with a column `recording` if it covers several recordings"
        )
    return first


def find_column_titles(path: Path) -> list[str]:
    """Return the non-empty cells of the likeliest header: the first of the widest leading rows."""
    rows = (
        [cell for cell in row.cells if cell]
        for layout in list_layouts(path)
        for row in islice(iter_nonempty_rows(path, layout), _HEADER_SEARCH_ROW_COUNT)
    )
    return max(rows, key=lambda cells: sum(map(_has_letter, cells)), default=[])


def _has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))


def describe_header_mismatch(path: Path, example_header: str) -> str:
    titles = [repr(title[:_MAX_TITLE_LENGTH]) for title in find_column_titles(path)]
    content = f"has the columns {format_truncated_list(titles, 30)}" if titles else "is empty"
    return f"{path}: {content}; expected a header row such as {example_header}"


def iter_tables(path: Path, is_header: HeaderPredicate) -> Iterator[Table]:
    """Yield a table, with no rows loaded, for each layout that has a header below any title rows."""
    for layout in list_layouts(path):
        for header in islice(iter_nonempty_rows(path, layout), _HEADER_SEARCH_ROW_COUNT):
            names, units = map(list, zip(*map(parse_header, header.cells), strict=True))
            if is_header(names):
                yield Table(path, names, units, header, layout)
                break


def list_layouts(path: Path) -> Iterable[str]:
    """Return the worksheet names of a workbook, or the candidate delimiters of a text file."""
    return _read_workbook(path) if path.suffix.lower() in WORKBOOK_SUFFIXES else ",;\t"


def _read_workbook(path: Path) -> dict[str, list[list[str]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as workbook:
            return {
                worksheet.name: [
                    list(map(_format_cell, row))
                    for row in worksheet.to_python(skip_empty_area=False)
                ]
                for worksheet in map(workbook.get_sheet_by_name, workbook.sheet_names)
            }
    except CalamineError as error:
        raise InputError(f"{path}: corrupt or not a workbook ({error})") from error


def _format_cell(value: object) -> str:
    """Return a workbook cell as CSV text. Times and durations become `h:mm:ss`."""
    if isinstance(value, datetime) and value.year <= 1900:  # A time of 24 hours or more.
        value -= _WORKBOOK_EPOCH
    if isinstance(value, timedelta) and value.days > 0:
        hours, remainder = divmod(value, timedelta(hours=1))
        return f"{hours}:{str(remainder).partition(':')[2]}"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def iter_nonempty_rows(path: Path, layout: str) -> Iterator[TableRow]:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        rows = enumerate(_read_workbook(path)[layout], 1)
        yield from (TableRow(line_number, cells) for line_number, cells in rows if any(cells))
        return
    with _open_text(path) as file:
        reader = csv.reader(file, delimiter=layout, skipinitialspace=True)
        try:
            for cells in reader:
                if any(stripped := list(map(str.strip, cells))):
                    yield TableRow(reader.line_num, stripped)
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}") from error


def write_table(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file, prepending `'` to text that a spreadsheet would evaluate as a formula."""
    escaped_rows = (
        ["'" + cell if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in rows
    )
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(escaped_rows)
    # Excel needs a byte-order mark to detect UTF-8. Plain ASCII is more portable without one.
    encoding = "utf-8" if buffer.getvalue().isascii() else "utf-8-sig"
    path.write_text(escape_undecodable(buffer.getvalue()), encoding)


def format_truncated_list(items: Sequence[object], max_count: int = 5) -> str:
    """Return the first `max_count` items for a message, as in `a, b and 3 more`."""
    suffix = f" and {len(items) - max_count} more" if len(items) > max_count else ""
    return ", ".join(map(str, items[:max_count])) + suffix
