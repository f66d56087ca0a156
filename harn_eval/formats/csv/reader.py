"""Reads CSV and TSV with every cell as text, and checks every row against the table's width."""

import codecs
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, groupby
from pathlib import Path

import numpy as np
import polars as pl

from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.chunks import Lines, count_byte, cut_at_line_ends, read_text
from harn_eval.formats.columns import ColumnPicker
from harn_eval.formats.csv.layout import CsvLayout, find_layout, remove_alignment
from harn_eval.formats.csv.records import QUOTE_REMEDY, Block, Positions, cut_into_blocks
from harn_eval.refusal import RefusalError, quote
from harn_eval.stats.numbering import find_examples, renumber
from harn_eval.threads import map_ahead

HEAD_BYTES = 1 << 20
# Where a smaller share of the first lines is distinct, finding the equal ones takes less time than it saves.
_FEW_DISTINCT = 0.7


def read(path: Path, request: Request) -> Iterator[Batch]:
    texts = cut_at_line_ends(read_text(path, request))
    head = next(texts, Lines(b"", 1, 0)).text
    layout = find_layout(head[:HEAD_BYTES].decode(errors="ignore"), request)
    start = b"".join(head.split(b"\n", layout.lines_before_data)[layout.lines_before_data :])
    body: Iterator[Lines] = chain([Lines(start, layout.lines_before_data + 1, count_byte(start, b"\n"))], texts)
    if layout.aligned:
        body = (lines._replace(text=remove_alignment(lines.text)) for lines in body)
    empty = True
    records = cut_into_blocks(body, layout.separator.encode())
    parse = _parse_distinct_lines if request.distinct_rows and _has_few_distinct_lines(start) else _parse_block
    for batch in map_ahead(partial(parse, layout=layout), records):
        if batch.frame.height:
            empty = False
            yield batch
    if empty:
        no_rows = pl.DataFrame(schema=dict.fromkeys(layout.names, pl.String))
        yield Batch(no_rows, lambda _: f"line {layout.lines_before_data}")


def _has_few_distinct_lines(text: bytes) -> bool:
    if len(text) <= HEAD_BYTES:
        return False
    lines = text[:HEAD_BYTES].split(b"\n")
    return len(set(lines)) < _FEW_DISTINCT * len(lines)


def _parse_block(block: Block, layout: CsvLayout) -> Batch:
    frame, records = _parse_regular_rows(block, layout), None
    if frame is None:
        keep = ~block.find_blank_records()
        _refuse_width(block, layout, np.flatnonzero(keep & (block.widths != layout.width)))
        frame, records = _parse_records(block.select_records(keep), layout), np.flatnonzero(keep)

    def find_records(rows: Positions) -> Positions:
        return rows if records is None else records[rows]

    if len(layout.names) < layout.width:
        beyond = frame.select(pl.any_horizontal(_has_text(pl.nth(range(len(layout.names), layout.width)))))
        _refuse_width(block, layout, find_records(beyond.to_series().arg_true().to_numpy().astype(np.intp)))
        frame = frame[:, : len(layout.names)]
    if len(layout.names) > 1 and frame.height < block.line_count and block.has_quotes:
        _refuse_joined_lines(block, layout)
    frame.columns = layout.names
    return Batch(frame, lambda row: f"line {block.find_line(find_records(np.array([row]))[0])}")


def _parse_distinct_lines(block: Block, layout: CsvLayout) -> Batch:
    """Parse each distinct line of a block once. A file with coarse scores and no ids has few of them."""
    if block.has_quotes and len(block.ends) < block.line_count:
        return _parse_block(block, layout)
    lines = _read_cells(block.text, ["line"], "\0", None).to_series()  # Text holds no NUL.
    # Two of 100,000 lines share a hash once in 10^9 times.
    inverse, count = renumber(lines.hash().to_numpy().view(np.int64))
    text = lines[pl.Series(find_examples(inverse, count))].str.join("\n", ignore_nulls=False).item()
    frame = _parse_regular_rows(Block.of(f"{text}\n".encode(), 0, block.separator), layout) if text else None
    if frame is None or len(layout.names) < layout.width or len(lines) < block.line_count:
        return _parse_block(block, layout)
    frame.columns = layout.names
    return Batch(frame, lambda row: f"line {block.first_line + row}", inverse=inverse)


def _parse_regular_rows(block: Block, layout: CsvLayout) -> pl.DataFrame | None:
    """Parse a block in which every row has the table's width and none is blank. Otherwise return None."""
    # Polars would pad a run of blank lines into far more cells than the text has bytes.
    if block.line_count * layout.width > len(block.text):
        return None
    try:
        frame = _parse_records(block, layout)
    except pl.exceptions.PolarsError:  # a long row, or a short first one
        return None
    if frame.to_series(-1).has_nulls() and _has_short_rows(block, layout.width):
        return None
    # Text that is blank sorts before "!", so in most blocks one column rules out blank rows.
    if any(not column.has_nulls() and (column >= "!").all() for column in frame):
        return frame
    return None if block.find_blank_records().any() else frame


def _has_short_rows(block: Block, width: int) -> bool:
    if block.has_quotes:
        return bool((block.widths != width).any())
    # Polars has refused any long row, so none can make up for a short one.
    return count_byte(block.text, block.separator) != block.line_count * (width - 1)


def _parse_records(block: Block, layout: CsvLayout) -> pl.DataFrame:
    # Without quotes to look for, it is a quarter faster.
    names, quote = [f"c{number}" for number in range(layout.width)], '"' if block.has_quotes else None
    frame = _read_cells(block.text, names, layout.separator, quote)
    return frame.select(pl.when(pl.all() != "").then(pl.all())) if quote else frame


def _read_cells(text: bytes, names: list[str], separator: str, quote: str | None) -> pl.DataFrame:
    # At the very start, Polars takes `x` for zlib and drops the others. A header prevents that, but copies the text.
    needs_header = text.startswith((b"x", b"\n", codecs.BOM_UTF8))
    return pl.read_csv(
        b"\n".join([separator.join(names).encode(), text]) if needs_header else text,
        has_header=needs_header,
        separator=separator,
        schema=dict.fromkeys(names, pl.String),
        truncate_ragged_lines=False,
        quote_char=quote,
    )


def _has_text(cells: pl.Expr) -> pl.Expr:
    return cells.str.strip_chars() != ""


def _refuse_width(block: Block, layout: CsvLayout, records: Positions) -> None:
    if not len(records):
        return
    first = int(records[0])
    cells, text = int(block.widths[first]), block.decode_record(first)
    if "\n" in text:
        remedy = f"A quote joins it to the next lines. {QUOTE_REMEDY}"
    elif cells < layout.width:
        remedy = "Complete or remove the row; if it is the last, the file may have been cut short."
    else:
        remedy = f"Put quotes around any cell that holds {layout.separator!r}, or remove the extra cell."
    wanted = len(layout.names) if cells == layout.width else layout.width
    found = "1 cell" if cells == 1 else f"{cells:,} cells"
    detail = f"line {block.find_line(first)}: {quote(text)} has {found} where the table has {wanted:,}. {remedy}"
    raise RefusalError("malformed_row", detail, len(records))


def _refuse_joined_lines(block: Block, layout: CsvLayout) -> None:
    records = block.find_joined_lines(layout.width, layout.spaced)
    if len(records):
        raise RefusalError(
            "malformed_row",
            f"line {block.find_line(records[0])}: quotes join lines that each look like a whole row, "
            f"{quote(block.decode_record(records[0]))}. {QUOTE_REMEDY} If it really is one cell, "
            "save the table as JSON Lines or Parquet.",
            len(records),
        )


def read_together(paths: Sequence[Path], request: Request) -> dict[Path, Batch]:
    """Parse small files with equal headers in one go. Any irregular file is left out, to be read or refused alone."""
    batches: dict[Path, Batch] = {}
    texts = [(path, text) for path in paths if (text := _read_plain_text(path))]
    for _, alike in groupby(texts, key=lambda file: file[1].partition(b"\n")[0]):
        if len(files := list(alike)) > 1:
            with suppress(RefusalError):
                batches.update(_parse_together(files, request))
    return batches


def _read_plain_text(path: Path) -> bytes | None:
    """Return a file's text if it is UTF-8 with no quotes. Each line is then a row, so files can be joined safely."""
    with suppress(OSError, UnicodeError):
        text = path.read_bytes().decode("utf-8-sig").replace("\r\n", "\n")
        if text[:1] not in "[{" and not any(character in text for character in '"\r\0\x1b'):
            return (text.removesuffix("\n") + "\n").encode()
    return None


def _parse_together(files: list[tuple[Path, bytes]], request: Request) -> Iterator[tuple[Path, Batch]]:
    first = files[0][1]
    layout = find_layout(first.decode(), request)
    header = first.partition(b"\n")[0].decode().split(layout.separator)
    # With two known names on its first line, every file would find the same header for itself.
    is_plain = layout.lines_before_data == 1 and layout.width == len(layout.names) == len(header) and not layout.aligned
    if (
        not is_plain
        or sum(map(request.wants, header)) < 2
        or any(map(ColumnPicker(request).has_wanted_children, layout.names))
    ):
        return
    bodies = [text.partition(b"\n")[2] for _, text in files]
    block = Block.of(b"".join(bodies), 2, layout.separator.encode())
    if block.text and (frame := _parse_regular_rows(block, layout)) is not None:
        frame.columns, start = layout.names, 0
        for (path, _), body in zip(files, bodies, strict=True):
            rows = count_byte(body, b"\n")
            yield path, Batch(frame.slice(start, rows), lambda row: f"line {row + 2}")
            start += rows
