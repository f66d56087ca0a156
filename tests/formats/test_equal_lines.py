"""A CSV whose lines repeat is parsed and checked once for each distinct line, and nothing shows it but the time."""

import numpy as np
import polars as pl
import pytest

from harn_eval.formats import chunks
from harn_eval.formats.csv import reader as delimited
from harn_eval.refusal import RefusalError
from harn_eval.scan import batches, collector
from harn_eval.study.options import study_from
from harn_eval.workflows.inputs import InputReader

HEADER = "backend,expected,predicted,confidence,n,cost,date"
# Lines that are put far down the file, a few times each, and the options to read it with.
CASES = {
    "clean": ([], {}),
    "counted": ([], {"columns.count": "n"}),
    "sliced and shown": ([], {"slices": ["date"], "show": ["expected", "n"]}),
    "filtered": ([], {"data.where": {"backend": "a"}}),
    "by month": ([], {"time_blocks": "month"}),
    "a late month-first date": (["a,cat,cat,0.9,1,2,01/31/2024"], {"time_blocks": "month"}),
    "a late, sure error": (["a,cat,dog,1,1,2,2024-01-05"], {}),
    "a new group": (["c,cat,cat,0.9,1,2,2024-01-05"], {}),
    "spaces and quotes": ([' a ," cat",cat,0.9,1,2,2024-01-05'], {}),
    "a cell of two lines": (['a,"big\ncat",cat,0.9,1,2,2024-01-05'], {}),
    "blank lines": (["", ",,,,,,", "  "], {}),
    "clipped": (["a,cat,cat,1.0001,1,2,2024-01-05"], {}),
    "a bad score": (["a,cat,cat,high,1,2,2024-01-05"], {}),
    "a percentage": (["a,cat,cat,95,1,2,2024-01-05"], {}),
    "a short row": (["a,cat,cat"], {}),
    "a long row": (["a,cat,cat,0.9,1,2,2024-01-05,x"], {}),
    "a placeholder": (["a,NA,cat,0.9,1,2,2024-01-05"], {}),
    "another case": (["a,cat,Cat,0.9,1,2,2024-01-05"], {}),
    "no answer": (["a,cat,,0.9,1,2,2024-01-05"], {}),
    "no answer, counted": (["a,cat,,0.9,1,2,2024-01-05"], {"data.missing": "count"}),
    "no label": (["a,,cat,0.9,1,2,2024-01-05"], {"data.unlabelled": "pending"}),
    "in turn": ([], {"method": "sequential"}),
    "fitted": ([], {"fit.signals": ["confidence", "date"]}),
    "sliced by the answer": ([], {"slices": ["predicted"]}),
}


def outcome(path, options):
    try:
        tally = InputReader().answers(study_from({"data.paths": [str(path)], **options}))
    except RefusalError as refusal:
        return refusal.reason, refusal.detail, refusal.rows
    waiting = tally.unlabelled.rows() if tally.unlabelled is not None else None
    return tally.digest, tally.origin, tally.list_errors().rows(), waiting


@pytest.fixture
def taken(monkeypatch):
    """Whether each batch was parsed as its distinct lines."""
    monkeypatch.setattr(chunks, "BLOCK_BYTES", 80_000)
    monkeypatch.setattr(delimited, "HEAD_BYTES", 9000)
    monkeypatch.setattr(batches, "_ENOUGH_ROWS", 1)
    found, parse = [], collector.parse_rows
    monkeypatch.setattr(collector, "parse_rows", lambda cells: found.append(cells.repeats is not None) or parse(cells))
    return found


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_result_or_the_refusal_is_that_of_reading_every_line(tmp_path, monkeypatch, taken, case):
    (odd_lines, options), random, size = CASES[case], np.random.default_rng(0), 12_000
    labels, scores = np.array(["cat", "dog", "fox"]), random.choice([0.3, 0.6, 0.9], size)
    truth = random.integers(3, size=size)
    rows = {
        "backend": random.choice(["a", "b"], size),
        "expected": labels[truth],
        "predicted": labels[(truth + (random.random(size) > scores * 0.5)) % 3],
        "confidence": scores,
        "n": random.integers(3, size=size),
        "cost": np.full(size, 2),
        "date": random.choice(["2024-01-05", "2024-02-05"], size),
    }
    lines = pl.DataFrame(rows).write_csv(include_header=False).splitlines()
    for place in (7000, 7001, 7500, 11_000):
        lines[place:place] = odd_lines
    path = tmp_path / "rows.csv"
    path.write_text("\n".join([HEADER, *lines]) + "\n")

    found = outcome(path, options)
    assert any(taken) != (case in ("filtered", "in turn", "no label"))
    monkeypatch.setattr(delimited, "_FEW_DISTINCT", 0)
    taken.clear()
    assert found == outcome(path, options)
    assert not any(taken)
