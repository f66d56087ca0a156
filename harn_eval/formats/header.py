"""Finds the header of a table among title rows, and names its columns."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harn_eval.column_names import fold
from harn_eval.formats.batch import Request
from harn_eval.refusal import RefusalError, quote

SAMPLE_ROWS = 200
MOST_COLUMNS = 16_384
NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(?:[eE][-+]?\d+)?\s?%?")

Row = Sequence[str]


@dataclass(frozen=True)
class Header:
    index: int
    known_names: int
    # Compares readings of one text under different separators: the greatest is the most plausible.
    plausibility: tuple[int, ...]


def find_header(rows: Sequence[Row], request: Request) -> Header:
    """Find the row that names the most wanted columns, or else the first that is as full as most rows.

    `rows` are the first rows that are not blank; there is at least one.
    """
    filled = [len(list(filter(str.strip, row))) for row in rows]
    # pandas leaves the first cell of a header blank, above the index.
    if len(rows) > 1 and not rows[0][0].strip() and filled[0] + 1 == len(rows[0]) == filled[1]:
        filled[0] += 1
    usual = max(Counter(filled).items(), key=lambda item: (item[1], item[0]))[0]
    wanted = {cell for cell in set().union(*rows) if cell.strip() and request.wants(_clean_name(cell, request))}
    known = [
        0 if wanted.isdisjoint(row) else len({_clean_name(cell, request) for cell in wanted.intersection(row)})
        for row in rows
    ]

    def rank(row: int) -> tuple[int, bool, int, bool]:
        """Two known names count most, then a full row. Between equals, a comment is the less likely header."""
        is_comment = known[row] > 0 and rows[row][0].startswith("#")
        return known[row] if known[row] > 1 else 0, filled[row] >= usual, known[row], not is_comment

    best = max(range(len(rows)), key=rank)
    # A better header further down starts a second table, and must not turn the first into title rows.
    index = next((i for i in range(best) if known[i] > 1 and _is_above_data(rows[i : i + 3])), best)
    splits = filled[best] > 1
    return Header(index, known[index], (known[best], splits, -best, usual if splits else 0))


def refuse_data_above(rows: Sequence[Row], header: Header, locate: Callable[[int], str]) -> None:
    """Refuse data above the header, which would pass for titles. Sorting a sheet with its header leaves it there."""
    if header.index == 0:
        return
    data_shapes = {shape for shape in map(_describe_row, rows[header.index + 1 :]) if "9" in shape}
    above = [i for i in range(header.index) if _describe_row(rows[i]) in data_shapes and rows[i][0][:1] != "#"]
    if above:
        raise RefusalError(
            "malformed_row",
            f"{locate(above[0])}: this looks like a row of data, but the header is below it, at "
            f"{locate(header.index)}. Move the header to the top, or remove the rows above it.",
            len(above),
        )


def name_columns(header: Row, request: Request, place: str) -> list[str]:
    """Give each cell of the header a distinct name."""
    if len(header) > MOST_COLUMNS:
        detail = f"{place}: the header has over {MOST_COLUMNS:,} columns. Remove those that are not needed."
        raise RefusalError("record_too_large", detail)
    names: dict[str, str] = {}
    for number, cell in enumerate(header, 1):
        name = _clean_name(cell, request) or f"(column {number})"
        if fold(name) in names and request.wants(name):
            raise duplicate_column_error(place, names[fold(name)], name)
        while fold(name) in names:
            name += f" (column {number})"
        names[fold(name)] = name
    return list(names.values())


def duplicate_column_error(place: str, first: str, second: str, rows: int = 0) -> RefusalError:
    detail = f"{place}: {quote(first)} and {quote(second)} name the same column. Rename or remove one."
    return RefusalError("duplicate_column", detail, rows)


def _clean_name(cell: str, request: Request) -> str:
    name = cell.strip()
    # numpy.savetxt writes its header as a comment.
    return name[1:].strip() if name[:1] == "#" and not request.wants(name) and request.wants(name[1:]) else name


def _describe_row(row: Row) -> str:
    """Describe a row with one character a cell: 9 for a number, a for other text, a space for none."""
    return "".join(_describe_cell(cell.strip()) for cell in row).rstrip()


def _describe_cell(cell: str) -> str:
    if not cell:
        return " "
    return "9" if NUMBER.fullmatch(cell[:40]) else "a"


def _is_above_data(rows: Sequence[Row]) -> bool:
    header, *below = map(_describe_row, rows)
    return all("9" in shape and len(shape) == len(header) for shape in below)
