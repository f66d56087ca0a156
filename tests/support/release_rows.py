"""Rows for the tests of gates, holdouts, sweeps and policies."""

import numpy as np
import polars as pl


def answers(size=2000, seed=0, first_id=None, **columns):
    """A calibrated model whose two-decimal confidence crowds near 1."""
    random = np.random.default_rng(seed)
    confidence = random.beta(6, 1, size).round(2)
    ids = {} if first_id is None else {"id": np.arange(size) + first_id}
    return pl.DataFrame({"confidence": confidence, "correct": random.random(size) < confidence, **ids, **columns})


def cells(*counts, **columns):
    """From (confidence, rows, wrong)."""
    rows = [(score, row >= wrong) for score, size, wrong in counts for row in range(size)]
    frame = pl.DataFrame(rows, ["confidence", "correct"], orient="row")
    return frame.with_columns(**{name: pl.lit(value) for name, value in columns.items()})


def blinded(rows, seed=0):
    """The same outcomes under a score that no longer ranks them."""
    return rows.with_columns(pl.col("confidence").shuffle(seed))


def saved(name, *frames):
    pl.concat(frames).write_csv(name)
    return str(name)
