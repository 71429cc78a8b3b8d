"""Parsing of a kinematics table's rows into chunks.

Lines of plain numbers take one NumPy call. Any others are parsed cell by cell, with the same
results, and only that path raises errors.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from surgical_task_ros.core.chunks import SampleChunk
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import Array
from surgical_task_ros.io.kinematics.chunks import MISSING_VALUE, ColumnLayout
from surgical_task_ros.io.kinematics.lines import iter_line_chunks
from surgical_task_ros.io.kinematics.scope import ScopeColumn
from surgical_task_ros.io.kinematics.times import TimeColumns
from surgical_task_ros.io.tables import Table, TableRow

_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
_MISSING_CELLS = ("", "na", "n/a", "#n/a", "null", "none")  # As R, Excel and Python write them.
_MISSING_TEXT = repr(MISSING_VALUE)
_SPECIAL_CHARACTERS = '"\0\ufffd'  # Quoting and corrupt text are left to the CSV reader.


class ChunkParser:
    def __init__(
        self, table: Table, layout: ColumnLayout, time: TimeColumns, scopes: Sequence[ScopeColumn]
    ) -> None:
        self._table, self._layout, self._time, self._scopes = table, layout, time, scopes
        self._value_columns = [i for indices in layout.columns_by_input.values() for i in indices]
        self._frame_id_columns = {
            arm.name: arm.frame_id for arm in layout.arms if arm.frame_id is not None
        }
        text_columns = {*self._frame_id_columns.values(), *(scope.index for scope in scopes)}
        number_columns = {*self._value_columns, time.column, time.fraction_column}
        # Unused columns are read too, truncated, so that NumPy checks each row's cell count.
        self._dtype = np.dtype(
            [
                (str(index), float if index in number_columns else object)
                if index in number_columns or index in text_columns
                else (str(index), "U1")
                for index in range(len(table.columns))
            ]
        )

    def iter_chunks(self) -> Iterator[SampleChunk]:
        table, has_decimal_points = self._table, self._has_decimal_points()
        rows, row = table.iter_rows(), None  # Advanced only as far as the cell-by-cell path needs.
        for line_numbers, lines in iter_line_chunks(table.path, table.header.line_number):
            if has_decimal_points and (chunk := self._parse_plain_lines(lines)):
                yield chunk
                continue
            chunk_rows = []
            while (row := row or next(rows, None)) and row.line_number < line_numbers.stop:
                if row.line_number in line_numbers:
                    chunk_rows.append(row)
                row = None
            if chunk_rows:
                yield self._parse_rows(chunk_rows)

    def _has_decimal_points(self) -> bool:
        """Return whether the table reads a number such as 1.234 as NumPy does."""
        with suppress(InputError):
            return self._table.parse_number(TableRow(0, ["1.234"]), 0) == 1.234
        return False

    def _parse_plain_lines(self, lines: list[str]) -> SampleChunk | None:
        """Return the chunk, or None if a line needs the cell-by-cell path."""
        text, delimiter = "".join(lines), self._table.layout
        if text.isspace() or any(character in text for character in _SPECIAL_CHARACTERS):
            return None
        records = self._load_records(lines)
        if records is None:  # Empty cells are the usual cause. Adjacent ones take two passes.
            text = text.removesuffix("\n") + "\n"
            for end in (delimiter, delimiter, "\n"):
                text = text.replace(delimiter + end, delimiter + _MISSING_TEXT + end)
            if (records := self._load_records(text.split("\n"))) is None:
                return None
        time = self._time
        fractions = np.zeros(len(records))
        if time.fraction_column is not None:
            fractions = records[str(time.fraction_column)]
        with np.errstate(over="ignore"):
            times_s = records[str(time.column)] * time.scale
        if not time.is_in_range(times_s, fractions).all():
            return None
        for scope in self._scopes:
            if not all(map(scope.is_expected, set(self._get_texts(records, scope.index)))):
                return None
        return self._layout.build_chunk(
            time.compute_stamps_ns(times_s, fractions),
            {index: records[str(index)] for index in self._value_columns},
            {arm: self._get_texts(records, index) for arm, index in self._frame_id_columns.items()},
        )

    def _load_records(self, lines: list[str]) -> Array | None:
        try:
            delimiter = self._table.layout
            return np.loadtxt(lines, self._dtype, comments=None, delimiter=delimiter, ndmin=1)
        except ValueError:
            return None

    def _get_texts(self, records: Array, column: int) -> list[str]:
        cells = records[str(column)].tolist()
        texts = {cell: self._table.get_text(TableRow(0, [cell.strip()]), 0) for cell in set(cells)}
        texts[_MISSING_TEXT] = ""
        return list(map(texts.__getitem__, cells))

    def _parse_rows(self, rows: Sequence[TableRow]) -> SampleChunk:
        table, numbers = self._table, []
        for row in rows:
            for scope in self._scopes:
                scope.check_row(table, row)
            numbers.append([*self._time.parse_row(table, row), *self._parse_values(row)])
        times_s, fractions, *values = np.array(numbers, float).T
        frame_ids: Mapping[str, list[str]] = {
            arm: [table.get_text(row, index) for row in rows]
            for arm, index in self._frame_id_columns.items()
        }
        return self._layout.build_chunk(
            self._time.compute_stamps_ns(times_s, fractions),
            dict(zip(self._value_columns, values, strict=True)),
            frame_ids,
        )

    def _parse_values(self, row: TableRow) -> list[float]:
        with suppress(InputError):
            return self._table.parse_numbers(row, self._value_columns)
        return [self._parse_cell(row, column) for column in self._value_columns]

    def _parse_cell(self, row: TableRow, column: int) -> float:
        cell = row.cells[column].lower()
        if cell in _BOOLEAN_VALUES and column in self._layout.signal_columns.values():
            return _BOOLEAN_VALUES[cell]
        if cell in _MISSING_CELLS:
            return MISSING_VALUE
        return self._table.parse_numbers(row, [column])[0]
