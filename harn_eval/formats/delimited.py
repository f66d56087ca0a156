"""CSV and TSV: every cell as text, and every row checked against the table's width."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.csv_layout import Table, find_table, without_alignment
from harn_eval.formats.csv_records import QUOTE_REMEDY, Block, Positions, blocks
from harn_eval.formats.stream import line_blocks, text_chunks
from harn_eval.refusal import RefusalError, quoted
from harn_eval.stats.numbering import examples, numbered
from harn_eval.threads import made_ahead

HEAD_BYTES = 1 << 20
# Where a smaller share of the first lines is distinct, finding the equal ones takes less time than it saves.
_FEW_DISTINCT = 0.7


def read(path: Path, request: Request) -> Iterator[Batch]:
    texts = (text for _, text in line_blocks(text_chunks(path, request)))
    head = next(texts, b"")
    table = find_table(head[:HEAD_BYTES].decode(errors="ignore"), request)
    start = b"".join(head.split(b"\n", table.lines_before_data)[table.lines_before_data :])
    body = map(without_alignment, chain([start], texts)) if table.aligned else chain([start], texts)
    empty = True
    records = blocks(body, table.lines_before_data + 1, table.separator.encode())
    lines = start[:HEAD_BYTES].split(b"\n") if request.distinct_rows and len(start) > HEAD_BYTES else []
    as_batch = _distinct_lines if len(set(lines)) < _FEW_DISTINCT * len(lines) else _batch
    for batch in made_ahead(partial(as_batch, table=table), records):
        if batch.frame.height:
            empty = False
            yield batch
    if empty:
        no_rows = pl.DataFrame(schema=dict.fromkeys(table.names, pl.String))
        yield Batch(no_rows, lambda _: f"line {table.lines_before_data}")


def _batch(block: Block, table: Table) -> Batch:
    frame, records = regular_rows(block, table), None
    if frame is None:
        keep = ~block.blank()
        _refuse_width(block, table, np.flatnonzero(keep & (block.widths != table.width)))
        frame, records = _parsed(block.only(keep), table), np.flatnonzero(keep)

    def in_block(rows: Positions) -> Positions:
        return rows if records is None else records[rows]

    if len(table.names) < table.width:
        beyond = frame.select(pl.any_horizontal(_has_text(pl.nth(range(len(table.names), table.width)))))
        _refuse_width(block, table, in_block(beyond.to_series().arg_true().to_numpy().astype(np.intp)))
        frame = frame[:, : len(table.names)]
    if len(table.names) > 1 and frame.height < block.line_count and b'"' in block.text:
        _refuse_swallowed(block, table)
    frame.columns = table.names
    return Batch(frame, lambda row: f"line {block.line_of(in_block(np.array([row]))[0])}")


def _distinct_lines(block: Block, table: Table) -> Batch:
    """As `_batch`, with equal lines parsed once. A file of coarse scores and no ids has few others."""
    if b'"' in block.text and len(block.ends) < block.line_count:
        return _batch(block, table)
    lines = _cells(block.text, ["line"], "\0", None).to_series()  # Text holds no NUL.
    # Two of 100,000 lines share a hash once in 10^9 times.
    spread, count = numbered(lines.hash().to_numpy().view(np.int64))
    text = lines[pl.Series(examples(spread, count))].str.join("\n", ignore_nulls=False).item()
    frame = regular_rows(Block(f"{text}\n".encode(), 0, block.separator), table) if text else None
    if frame is None or len(table.names) < table.width or len(lines) < block.line_count:
        return _batch(block, table)
    frame.columns = table.names
    return Batch(frame, lambda row: f"line {block.first_line + row}", spread=spread)


def regular_rows(block: Block, table: Table) -> pl.DataFrame | None:
    """The block's rows, if none is blank and all have the table's width."""
    # Polars would pad a run of blank lines into far more cells than the text has bytes.
    if block.line_count * table.width > len(block.text):
        return None
    try:
        frame = _parsed(block.text, table)
    except pl.exceptions.PolarsError:  # a long row
        return None
    last = frame.to_series(-1)
    if last.has_nulls() and (block.widths != table.width).any():
        return None
    # Text that is blank sorts before "!", so one column's minimum rules out blank rows in most blocks.
    can_be_blank = any(mark in block.text for mark in {b" ", b"\t", b'"'} - {block.separator})
    if any(not column.has_nulls() and (not can_be_blank or str(column.min()) >= "!") for column in frame):
        return frame
    return None if block.blank().any() else frame


def _parsed(text: bytes, table: Table) -> pl.DataFrame:
    # Without quotes to look for, it is a quarter faster.
    names, quote = [f"c{number}" for number in range(table.width)], '"' if b'"' in text else None
    frame = _cells(text, names, table.separator, quote).rechunk()
    return frame.select(pl.when(pl.all() != "").then(pl.all())) if quote else frame


def _cells(text: bytes, names: list[str], separator: str, quote: str | None) -> pl.DataFrame:
    # Behind a header, the text cannot be taken for a compressed stream.
    return pl.read_csv(
        b"\n".join([separator.join(names).encode(), text]),
        separator=separator,
        schema=dict.fromkeys(names, pl.String),
        truncate_ragged_lines=False,
        quote_char=quote,
    )


def _has_text(cells: pl.Expr) -> pl.Expr:
    return cells.str.strip_chars() != ""


def _refuse_width(block: Block, table: Table, records: Positions) -> None:
    if not len(records):
        return
    first = int(records[0])
    cells, text = int(block.widths[first]), block.record(first)
    if "\n" in text:
        remedy = f"A quote joins it to the next lines. {QUOTE_REMEDY}"
    elif cells < table.width:
        remedy = "Complete or remove the row; if it is the last, the file may have been cut short."
    else:
        remedy = f"Put quotes around any cell that holds {table.separator!r}, or remove the extra cell."
    wanted = len(table.names) if cells == table.width else table.width
    raise RefusalError(
        "malformed_row",
        f"line {block.line_of(first)}: {quoted(text)} has {cells:,} cell{'s' * (cells > 1)} "
        f"where the table has {wanted:,}. {remedy}",
        len(records),
    )


def _refuse_swallowed(block: Block, table: Table) -> None:
    records = block.swallowing(table.width, table.spaced)
    if len(records):
        raise RefusalError(
            "malformed_row",
            f"line {block.line_of(records[0])}: quotes join lines that each look like a whole row, "
            f"{quoted(block.record(records[0]))}. {QUOTE_REMEDY} If it really is one cell, "
            "save the table as JSON Lines or Parquet.",
            len(records),
        )
