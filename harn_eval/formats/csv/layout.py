"""Finds how delimited text is laid out: its separator, its header and its width."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

from harn_eval.column_names import fold
from harn_eval.formats.batch import Request
from harn_eval.formats.header import SAMPLE_ROWS, Header, find_header, name_columns, refuse_data_above
from harn_eval.refusal import RefusalError, quote

SEPARATORS = ",\t;|"
# A single column from R's write.table.
NAMED_ROW = re.compile(r'"[^"\n]*"\n"[^"\n]*" \S')
SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
# Fewer rows of a wide table are looked at.
_SAMPLE_CELLS, _FEWEST_ROWS = 20_000, 12


@dataclass(frozen=True)
class CsvLayout:
    separator: str
    names: list[str]
    # Cells in each row: more than there are names when every row ends in separators.
    width: int
    lines_before_data: int
    # Whether the header has a space after its separators.
    spaced: bool
    # Whether runs of spaces line the cells up.
    aligned: bool


@dataclass(frozen=True)
class FirstRows:
    """The first rows that are not blank, with the first and last line of each."""

    rows: list[list[str]]
    lines: list[tuple[int, int]]

    def locate(self, row: int) -> str:
        return f"line {self.lines[row][0]}"


def _choose_separator(head: str, candidates: str, request: Request) -> tuple[str, FirstRows, Header]:
    """Choose the candidate that gives the most plausible header. Also return the rows and the header under it."""
    if not candidates.isascii() or candidates.isalnum() or set(candidates) & set('"\r\n\0'):
        detail = f"{quote(candidates)} cannot separate cells. Set data.separator to one ASCII symbol."
        raise RefusalError("invalid_options", detail)
    present = [separator for separator in candidates if separator == candidates[0] or separator in head]
    samples = {separator: _read_first_rows(head, separator) for separator in present}
    headers = {key: find_header(sample.rows, request) for key, sample in samples.items() if sample.rows}
    if not headers or not head.strip(candidates + " \n"):
        raise RefusalError("empty_corpus", "there is no header and no row. Check that this is the right file.")
    separator = max(headers, key=lambda key: headers[key].plausibility)
    sample, header = samples[separator], headers[separator]
    # A space is the last resort, since names and cells hold spaces too.
    is_spaced = (" " in sample.rows[header.index][0].strip() and not header.known_names) or NAMED_ROW.match(head)
    if candidates == SEPARATORS and len(sample.rows[header.index]) == 1 and is_spaced:
        separator = " "
    return separator, sample, header


def find_layout(head: str, request: Request) -> CsvLayout:
    candidates = "\t" if request.options.format == "tsv" else SEPARATORS
    if declared := SEPARATOR_LINE.match(head):
        head, candidates = "\n" + head[declared.end() :], declared[1]
    separator, sample, header = _choose_separator(head, request.options.separator or candidates, request)
    aligned = False
    if separator == " ":
        sample, aligned = _read_spaced_rows(head)
        header = find_header(sample.rows, request)
    if header.index == 1 and not header.known_names and _has_row_names(sample, 0, head, separator):
        header = replace(header, index=0)
    refuse_data_above(sample.rows, header, sample.locate)

    cells, below = sample.rows[header.index], sample.rows[header.index + 1 :]
    last_line = sample.lines[header.index][1]
    if separator == " " and cells[0] == "#":  # numpy.savetxt writes its header as a comment.
        cells = cells[1:]
    elif _has_row_names(sample, header.index, head, separator):
        cells = ["", *cells]
    named = _count_filled_cells(cells)
    # Trailing separators must be on every row: on one alone, they may be cells pushed along by a `0,9`.
    widths = Counter(len(row) for row in below if len(row) >= named and not "".join(row[len(cells) :]).strip())
    width = widths.most_common(1)[0][0] if widths else len(cells)
    names = name_columns([*cells, *[""] * width][:width], request, sample.locate(header.index))
    spaced = f"{separator} " in head.split("\n", last_line)[last_line - 1]
    return CsvLayout(separator, names[: len(cells)], width, last_line, spaced, aligned)


def _read_spaced_rows(head: str) -> tuple[FirstRows, bool]:
    """Read the first rows of a space-separated table, and say whether runs of spaces line its cells up.

    Two spaces are an empty cell if that makes the rows equally wide.
    """
    plain, unaligned = _read_first_rows(head, " "), _read_first_rows(remove_alignment(head.encode()).decode(), " ")
    plain_widths, unaligned_widths = (len(set(map(len, sample.rows))) for sample in (plain, unaligned))
    if plain_widths > 1 and unaligned_widths <= plain_widths:
        return unaligned, True
    return plain, False


def remove_alignment(text: bytes) -> bytes:
    return re.sub(rb'(?m)("[^"]*")|^ +| ++$|( ) +', rb"\1\2", text)


def _has_row_names(sample: FirstRows, index: int, head: str, separator: str) -> bool:
    """Whether every row starts with a distinct name that has no header cell, as R writes them.

    An unquoted `0,9` on every row also makes one cell too many, so it takes two more signs.
    """
    header, *rows = sample.rows[index:]
    names = {row[0] for row in rows if len(row) == len(header) + 1}
    if not rows or len(names) < len(rows) or not any(row[-1].strip() for row in rows):
        return False
    first_line = sample.lines[index + 1][0]
    in_quotes = head.split("\n", first_line)[first_line - 1].startswith('"')
    signs = [in_quotes, all(map(str.isdecimal, names)), separator != ","]
    return sum(signs) >= 2 and not re.search(r"(^|_)(id|idx|index)$|^$", fold(header[0]))


def _read_first_rows(head: str, separator: str) -> FirstRows:
    sample, last_line, cells = FirstRows([], []), 0, 0
    reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=separator != " ")
    with suppress(csv.Error):  # a cell too long for the csv module ends the sample
        for row in reader:
            if any(map(str.strip, row)):
                sample.rows.append(row)
                sample.lines.append((last_line + 1, reader.line_num))
                cells += len(row)
            last_line = reader.line_num
            if len(sample.rows) == SAMPLE_ROWS or (cells > _SAMPLE_CELLS and len(sample.rows) >= _FEWEST_ROWS):
                break
    return sample


def _count_filled_cells(row: list[str]) -> int:
    return next((number for number in range(len(row), 0, -1) if row[number - 1].strip()), 0)
