"""Scores as probabilities, from the scale that they were saved on."""

import numpy as np
import polars as pl

from harn_eval.refusal import Choice, RefusalError
from harn_eval.rows import values
from harn_eval.rows.cells import CellReader, Mask
from harn_eval.stats.counts import Array

# Decimals kept after arithmetic, so that 1 - 0.07 is the 0.93 that a threshold means.
DECIMALS = 15
# How far outside [0, 1] rounding can take a probability. The 16-bit float after 1 is 1.00098.
ROUNDING = 1e-3
LOGITS = Choice("they are logits", {"data.scale": "logit"})


def to_series(array: Array) -> pl.Series:
    return pl.Series(array, nan_to_null=True)


def parse_score(cells: CellReader, name: str, scale: str | float, among: Mask) -> pl.Series:
    """A column of scores on the scale of probabilities, null where blank. It may still be outside [0, 1]."""
    if scale != "probability" and cells.batch.computed and name == "confidence":
        detail = f"data.scale={scale}: the confidence of {cells.batch.locate(0)} is worked out from the log"
        raise RefusalError("invalid_options", f"{detail}, and is a probability already. Remove data.scale.")
    raw = cells.raw(name)
    score = values.numbers(raw, percent=scale in ("percent", 100), any_width=not cells.spec.floats_as_stored)
    if scale == "logprob":
        score = score.exp()
    elif scale == "logit":
        with np.errstate(invalid="ignore"):  # A blank is NaN, and stays so.
            score = to_series(np.exp(-np.logaddexp(0, -score.to_numpy())))
    elif not isinstance(scale, str) and scale != 100:
        score = score.zip_with(has_percent_sign(raw), to_series((score.to_numpy() / scale).round(DECIMALS)))
    if score.is_nan().any():
        score = score.fill_nan(None)
    if score.null_count() > raw.null_count():
        remedy = "Correct it. A confidence is a number such as 0.95 or 95%."
        cells.note_fault(cells.unreadable(name, score, among), "invalid_confidence", name, "is not a number", remedy)
    return score


def is_outside(score: pl.Series) -> pl.Series:
    return (score < -ROUNDING) | (score > 1 + ROUNDING)


def to_probability(cells: CellReader, name: str, score: pl.Series, scale: str | float, among: Mask) -> pl.Series:
    """Clips a score that rounding took just outside [0, 1], and notes any that is further out."""
    is_clipped = (score < 0) | (score > 1)
    if not is_clipped.any():
        return score + 0.0
    remedy = "Log-probabilities are at most 0" if scale == "logprob" else f"It is outside the scale {scale}"
    cause, choices = "is not a probability between 0 and 1", [LOGITS] if scale == "logprob" else []
    outside = is_outside(score) & among
    cells.note_fault(outside, "invalid_confidence", name, cause, f"{remedy}; check data.scale.", choices)
    cells.clipped.append(is_clipped & among)
    return score.clip(0.0, 1.0) + 0.0


def has_percent_sign(column: pl.Series) -> pl.Series:
    return column.cast(pl.String).str.contains("[%％]").fill_null(False)
