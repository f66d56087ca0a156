"""Parquet: the wanted columns with their stored types, streamed."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.chunks import damaged_file_error
from harn_eval.formats.columns import batch_frame


def recognises(head: bytes) -> bool:
    # A binary field header follows the magic, which tells it from a CSV whose first column is PAR1.
    return head.startswith(b"PAR1") and head[4:5] < b" " and head[4:5] not in (b"\t", b"\r", b"\n")


def read(path: Path, request: Request) -> Iterator[Batch]:
    size, done, reported = path.stat().st_size, 0, 0
    try:
        source = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        rows = source.select(pl.len()).collect().item()
        for batch in batch_frame(source, request):
            done += batch.frame.height
            consumed = size * done // rows if rows else size
            request.advance(consumed - reported)
            reported = consumed
            yield batch
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise damaged_file_error("Parquet file", error) from None
    if done != rows and not request.most_rows:
        raise damaged_file_error("Parquet file", ValueError(f"{done:,} of its {rows:,} rows can be read"))
