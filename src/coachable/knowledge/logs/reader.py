"""Reading a CSV log of states and actions, one row at a time."""

import array
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coachable.arrays import Actions, Float32s, Floats, Ints
from coachable.errors import CoachableError
from coachable.knowledge.logs.header import MASK_TITLE, Header, find_header
from coachable.knowledge.logs.numbers import (
    DECIMAL_MARKS,
    DecimalMark,
    parse_array,
    parse_dict,
    parse_numbers,
)
from coachable.knowledge.logs.rows import Row, open_log
from coachable.knowledge.logs.table import iterate_data_rows
from coachable.knowledge.mapping.file import format_names
from coachable.rules.schema import Schema

_LISTED_NAME = re.compile(r"""^\[(["']?)(.+)\1\]$""")


class Log(NamedTuple):
    values: Floats | Float32s
    """Shape (rows, logged features). It is float32 only if that holds every value exactly."""
    features: list[int]
    """The feature of each column of `values`."""
    feature_count: int
    actions: Actions
    outcomes: dict[str, Floats]
    """By title: the episode's number, the reward, the endings, and (rows, actions) masks."""
    notes: list[str]
    """Warnings about unused columns and missing features, which may be misspellings."""

    def get_states(self, rows: Ints) -> Floats:
        """Return the states of these rows, with 0 for a feature that has no column."""
        states = np.zeros((len(rows), self.feature_count))
        states[:, self.features] = self.values[rows]
        return states


def read_log(
    path: Path, schema: Schema, decimal: DecimalMark | None = None, *, has_outcomes: bool = False
) -> Log:
    """Read a log. `decimal` is required only if the file's decimal mark is ambiguous."""
    values, actions = array.array("f"), array.array("d" if schema.vector else "i")
    with open_log(path) as file:
        header = find_header(file, schema, has_outcomes=has_outcomes)
        outcomes = {column: array.array("d") for column in header.outcome_by_column}
        mark = decimal or _detect_decimal_mark(iterate_data_rows(file, header), header)
        parser = _RowParser(header, schema, mark)
        for row in iterate_data_rows(file, header):
            numbers = parser.parse_features(row)
            # Short cells such as `1` would take four times the file's size as float64.
            if values.typecode == "f" and array.array("f", numbers).tolist() != numbers:
                values = array.array("d", values)
            values.fromlist(numbers)
            actions.fromlist(parser.parse_action(row))
            for column, cells in outcomes.items():
                cells.fromlist(parser.parse_outcome(row, column))
    table = np.asarray(values).reshape(-1, len(header.features))
    titled = {title: np.asarray(outcomes[x]) for x, title in header.outcome_by_column.items()}
    if MASK_TITLE in titled:
        titled[MASK_TITLE] = titled[MASK_TITLE].reshape(len(table), -1)
    logged_actions = np.asarray(actions)
    if vector := schema.vector:  # Environments clip an action, so a log may exceed the bounds.
        logged_actions = vector.project(logged_actions.reshape(len(table), -1), None)
    notes = _list_warnings(header, schema)
    return Log(table, header.features, len(schema.features), logged_actions, titled, notes)


def _detect_decimal_mark(rows: Iterable[Row], header: Header) -> DecimalMark:
    """Return the mark of the first number that is valid with only one."""
    ambiguity, has_comma = None, False
    rewards = (column for column, title in header.outcome_by_column.items() if title == "reward")
    columns = [*header.feature_by_column, *rewards]
    for row in rows if columns else ():
        for column in columns:
            if "." in (cell := row[1][column]) or "," in cell:
                point, comma = (parse_numbers([cell], mark)[0] for mark in DECIMAL_MARKS)
                if math.isnan(point) or math.isnan(comma):
                    return "." if math.isnan(comma) else ","
                has_comma |= "," in cell
                if point != comma and not ambiguity:
                    reason = (
                        f"may be {point:g} or {comma:g}: specify the mark with --set decimal=. "
                        "or --set decimal=, (decimal= in Python)"
                    )
                    if header.outcome_by_column:  # `train` has no such option.
                        reason = (
                            f"may be {point:g} or {comma:g}: write one cell unambiguously, as 1.25"
                        )
                    ambiguity = _build_cell_error(header, row, column, reason)
    if ambiguity and (has_comma or header.delimiter != ","):
        raise ambiguity
    return "."


class _RowParser:
    def __init__(self, header: Header, schema: Schema, mark: DecimalMark) -> None:
        self._header, self._schema, self._mark = header, schema, mark
        self._scalar_columns = list(header.feature_by_column)
        self._arrays = dict(header.array_by_column)
        self._action_by_cell: dict[str, int] = {}
        self._episode_by_cell: dict[str, int] = {}

    def parse_features(self, row: Row) -> list[float]:
        """Return the values of `Header.features`."""
        cells = row[1]
        numbers = parse_numbers([cells[column] for column in self._scalar_columns], self._mark)
        if any(map(math.isnan, numbers)):
            column = self._scalar_columns[np.isnan(numbers).argmax()]
            reason = f"does not have the decimal mark '{self._mark}' of this log"
            if all(math.isnan(*parse_numbers([cells[column]], mark)) for mark in DECIMAL_MARKS):
                reason = "is not a finite number"
            raise _build_cell_error(self._header, row, column, reason)
        for column in self._arrays:
            try:
                numbers += self._parse_elements(cells[column], column)
            except CoachableError as error:
                raise _build_cell_error(self._header, row, column, str(error)) from None
        return numbers

    def parse_outcome(self, row: Row, column: int) -> list[float]:
        title, cell = self._header.outcome_by_column[column], row[1][column]
        if title == MASK_TITLE:
            return self._parse_array(row, column, self._schema.mask_size)
        if title == "episode" and cell:
            return [self._episode_by_cell.setdefault(cell, len(self._episode_by_cell))]
        [number] = parse_numbers([cell], self._mark)
        if math.isnan(number):
            raise _build_cell_error(self._header, row, column, "is not a finite number")
        if title != "reward" and number not in (0, 1):
            raise _build_cell_error(self._header, row, column, "is neither 0 nor 1")
        return [number]

    def parse_action(self, row: Row) -> list[Any]:
        """Return the action's index, or a value for each of its dimensions."""
        cell = row[1][column := self._header.action_columns[0]]
        if vector := self._schema.vector:
            values = parse_numbers([cell], self._mark)
            if len(vector) > 1 or math.isnan(*values):
                values = self._parse_array(row, column, len(vector))
            limits = zip(values, vector.low, vector.high, strict=True)
            if vector.is_categorical and not all(
                x in range(int(low), int(high) + 1) for x, low, high in limits
            ):
                raise _build_cell_error(self._header, row, column, "is outside the action space")
            return values
        if (index := self._action_by_cell.get(cell)) is None:
            # Action 1 may be written as 1.0, 1,00 or [1], and a name as ['left'].
            [number] = parse_numbers([cell], "," if "," in cell else ".")
            name = str(int(number)) if number.is_integer() else _LISTED_NAME.sub(r"\2", cell)
            indices = map(self._schema.find_action, (cell, name))
            if (index := next((index for index in indices if index is not None), None)) is None:
                reason = self._schema.format_unknown_action(cell[:80]) if cell else "missing action"
                raise CoachableError(f"row {row[0]}: {reason}")
            self._action_by_cell[cell] = index
        return [index]

    def _parse_array(self, row: Row, column: int, length: int) -> list[float]:
        try:
            if len(numbers := parse_array(row[1][column])) != length:
                raise CoachableError(f"has {len(numbers)} elements, expected {length}")
        except CoachableError as error:
            raise _build_cell_error(self._header, row, column, str(error)) from None
        return numbers

    def _parse_elements(self, cell: str, column: int) -> list[float]:
        feature_by_element, length = self._arrays[column]
        if "{" in cell:
            return parse_dict(cell, [self._schema.features[i] for i in feature_by_element.values()])
        numbers = parse_array(cell)
        if length is None:  # The first row sets the length for the others.
            length = max(len(numbers), max(feature_by_element) + 1)
            self._arrays[column] = self._arrays[column]._replace(length=length)
        if len(numbers) != length:
            raise CoachableError(f"has {len(numbers)} elements, expected {length}")
        return [numbers[element] for element in feature_by_element]


def _build_cell_error(header: Header, row: Row, column: int, reason: str) -> CoachableError:
    line_number, cells = row
    cell = f"'{cells[column]:.40}'" if cells[column] else "an empty cell"
    return CoachableError(f"row {line_number}, column '{header.titles[column]}': {cell} {reason}")


def _list_warnings(header: Header, schema: Schema) -> list[str]:
    used, logged = set(header.used_columns), set(header.features)
    unused = [title for column, title in enumerate(header.titles) if title and column not in used]
    missing = [name for index, name in enumerate(schema.features) if index not in logged]
    groups = {"Columns not used": unused, "Features with no column": missing}
    return [f"{label}: {format_names(names)}" for label, names in groups.items() if names]
