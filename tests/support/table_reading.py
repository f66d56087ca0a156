"""What the tests of the table readers share."""

import polars as pl
import pytest

from harn_eval.column_names import fold
from harn_eval.formats.batch import ReaderOptions, Request
from harn_eval.formats.readers import read_file
from harn_eval.refusal import RefusalError

WANTED = ("expected", "predicted", "confidence", "backend", "model", "date")
NAMES = ["expected", "predicted", "confidence"]
ROWS = [("cat", "cat", "0.9"), ("dog", "café", "0.25"), ("007", "NA", "1")]


def request(wanted=WANTED, advance=lambda _: None, **data):
    return Request(ReaderOptions(**data), frozenset(map(fold, wanted)), advance)


def saved(folder, content, name="answers"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def batches(path, **options):
    return list(read_file(path, request(**options)))


def table(path, **options):
    return pl.concat([batch.frame for batch in batches(path, **options)], how="diagonal")


def places(path, **options):
    return [batch.locate(row) for batch in batches(path, **options) for row in range(batch.frame.height)]


def refusal(path, **options):
    with pytest.raises(RefusalError) as caught:
        batches(path, **options)
    return caught.value
