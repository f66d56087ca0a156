"""Cuts delimited text into blocks of whole records whose quoting is regular."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from harn_eval import limits
from harn_eval.formats.chunks import Lines, count_byte, too_large_error
from harn_eval.refusal import RefusalError, quote

Positions = NDArray[np.intp]
QUOTE_REMEDY = 'Remove the stray quote, or put the cell in quotes and write the quote twice ("").'


@dataclass(frozen=True)
class Block:
    """CSV records, each ending in a line feed. Byte positions are found on demand, since a clean file needs none."""

    text: bytes
    first_line: int
    line_count: int
    separator: bytes

    @classmethod
    def of(cls, text: bytes, first_line: int, separator: bytes) -> "Block":
        return cls(text, first_line, count_byte(text, b"\n"), separator)

    @cached_property
    def codes(self) -> NDArray[np.uint8]:
        return np.frombuffer(self.text, np.uint8)

    @cached_property
    def has_quotes(self) -> bool:
        return b'"' in self.text

    @cached_property
    def quotes(self) -> Positions:
        return self._find(b'"')

    @cached_property
    def line_ends(self) -> Positions:
        return self._find(b"\n")

    @cached_property
    def separators(self) -> Positions:
        return self._find(self.separator)

    @cached_property
    def ends(self) -> Positions:
        return self.line_ends[~self.in_quotes(self.line_ends)]

    @cached_property
    def starts(self) -> Positions:
        return np.concatenate(([0], self.ends[:-1] + 1))

    @cached_property
    def widths(self) -> Positions:
        return _count_cells(self.separators[~self.in_quotes(self.separators)], self.ends)

    def in_quotes(self, positions: Positions) -> NDArray[np.bool_]:
        inside: NDArray[np.bool_] = np.searchsorted(self.quotes, positions) & 1 == 1
        return inside

    def find_line(self, record: int) -> int:
        return self.first_line + int(np.searchsorted(self.line_ends, self.starts[record]))

    def decode_record(self, index: int) -> str:
        return self.text[self.starts[index] : self.ends[index]].decode()

    def find_blank_records(self) -> NDArray[np.bool_]:
        """Say for each record whether it holds only empty cells and spaces."""
        is_content = np.ones(256, bool)
        is_content[list(self.separator + b' \t\n"')] = False
        content = is_content[self.codes]
        if len(self.quotes):
            content[self.separators[self.in_quotes(self.separators)]] = True
            reopening = self.quotes[2::2]
            content[reopening[self.codes[reopening - 1] == ord('"')]] = True
        has_content: NDArray[np.bool_] = np.logical_or.reduceat(content, self.starts)
        return ~has_content

    def select_records(self, keep: NDArray[np.bool_]) -> "Block":
        text = self.codes[np.repeat(keep, self.ends + 1 - self.starts)].tobytes()
        return Block.of(text, self.first_line, self.separator)

    def find_joined_lines(self, width: int, spaced: bool) -> Positions:
        """Find the records whose every line would be a whole row, were it not for the quotes that join them.

        A separator before a space is taken for prose, unless the table is itself `spaced`.
        """
        first_lines = np.searchsorted(self.line_ends, self.starts)
        several_lines = np.diff(first_lines, append=self.line_count) > 1
        is_empty = np.diff(self.line_ends, prepend=-1) == 1

        def find_records_made_of(lines: NDArray[np.bool_]) -> Positions:
            return np.flatnonzero(several_lines & np.logical_and.reduceat(lines | is_empty, first_lines))

        # Most lines of prose have too few separators, which is much quicker to see.
        if not len(suspects := find_records_made_of(_count_cells(self.separators, self.line_ends) >= width)):
            return suspects
        span = np.searchsorted(self.quotes, self.separators)
        joining = np.isin(span, np.searchsorted(self.quotes, self.line_ends))
        if not spaced:
            joining &= self.codes[self.separators + 1] != ord(" ")
        return find_records_made_of(_count_cells(self.separators[joining | (span & 1 == 0)], self.line_ends) == width)

    def has_regular_quotes(self) -> bool:
        """Whether quotes only open a cell, close it, or are doubled inside it."""
        is_edge = np.zeros(256, bool)
        is_edge[list(self.separator + b'\n"')] = True
        # Index -1 is the block's last line feed, which suits a quote at the very start.
        before_opening, after_closing = self.quotes[0::2] - 1, self.quotes[1::2] + 1
        return bool(is_edge[self.codes[before_opening]].all() and is_edge[self.codes[after_closing]].all())

    def _find(self, byte: bytes) -> Positions:
        return np.flatnonzero(self.codes == ord(byte))


def cut_into_blocks(texts: Iterable[Lines], separator: bytes) -> Iterator[Block]:
    """Cut chunks of whole lines into blocks of whole records. A quoted cell can span several lines."""
    unclosed, first_line = b"", 0
    for lines in texts:
        block = Block.of(unclosed + lines.text, first_line, separator) if unclosed else Block(*lines, separator)
        if block.has_quotes:
            block, unclosed = _split_off_unclosed(block)
        if block.text:
            yield block
        first_line = block.first_line + block.line_count
        if len(unclosed) > limits.RECORD_BYTES:
            raise too_large_error(first_line, "Look for a quote that is never closed, or shorten the row.")
    if unclosed:
        raise _stray_quote_error(first_line, unclosed)


def _split_off_unclosed(block: Block) -> tuple[Block, bytes]:
    """Split a block after its last complete record."""
    if not block.has_regular_quotes():
        block = replace(block, text=_repair_quotes(block))
    if len(block.quotes) % 2 == 0:
        return block, b""
    cut = block.ends[-1] + 1 if len(block.ends) else 0
    quotes, line_ends = (places[: places.searchsorted(cut)] for places in (block.quotes, block.line_ends))
    closed = replace(block, text=block.text[:cut], line_count=len(line_ends))
    vars(closed).update(quotes=quotes, line_ends=line_ends, ends=block.ends)  # They need not be found again.
    return closed, block.text[cut:]


def _repair_quotes(block: Block) -> bytes:
    """Remove the spaces around quoted cells, and put proper quotes on cells such as `5" nail`."""
    edge = re.escape(block.separator) + rb"\n"
    spaces = b"" if block.separator == b" " else b" *+"
    cell_with_quote = re.compile(
        rb'(?<![^%b])(?:%b("(?:[^"]++|"")*+(?:\Z|"(?=%b[%b])))%b|[^%b"]*+"[^%b]*)'
        % (edge, spaces, spaces, edge, spaces, edge, edge)
    )

    def requote(match: re.Match[bytes]) -> bytes:
        if match[1]:
            return match[1]
        cell = match[0]
        if cell.lstrip().startswith(b'"') and cell.count(b'"') % 2:
            raise _stray_quote_error(block.first_line + block.text.count(b"\n", 0, match.start()), cell)
        return b'"' + cell.replace(b'"', b'""') + b'"'

    return cell_with_quote.sub(requote, block.text)


def _stray_quote_error(line: int, text: bytes) -> RefusalError:
    shown = quote(text[:400].partition(b"\n")[0].decode(errors="ignore"))
    return RefusalError("malformed_row", f"line {line}: a quote in {shown} is not closed. {QUOTE_REMEDY}", 1)


def _count_cells(separators: Positions, ends: Positions) -> Positions:
    return np.diff(np.searchsorted(separators, ends), prepend=0) + 1
