"""Scores as probabilities, from the scale that they were saved on."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from harn_eval.refusal import Choice, RefusalError
from harn_eval.rows import values
from harn_eval.rows.checks import Checker, Mask
from harn_eval.rows.survey import Clue
from harn_eval.stats.counts import Array

# Decimals kept after arithmetic, so that 1 - 0.07 is the 0.93 that a threshold means.
DECIMALS = 15
# How far outside [0, 1] rounding can take a probability. The 16-bit float after 1 is 1.00098.
ROUNDING = 1e-3
_USUAL_TOPS = (5, 10, 100, 1000)


def series(array: Array) -> pl.Series:
    return pl.Series(array, nan_to_null=True)


def read_probability(
    check: Checker, name: str, among: Mask, scale: str | float | None = None, *, of_option: bool = False
) -> pl.Series:
    """A probability, or null for a blank. The scale is the study's unless one is given."""
    scale = scale or check.data.scale
    if scale != "probability" and check.batch.computed and name == "confidence":
        detail = f"data.scale={scale}: the confidence of {check.batch.locate(0)} is worked out from the log"
        raise RefusalError("invalid_options", f"{detail}, and is a probability already. Remove data.scale.")
    read = _rescaled(check.column(name), scale)
    array, spread = read.to_numpy(), check.survey.clue(Spread, scale, of_option)
    if scale == "percent":
        spread.add_percentages(check, name, read, among)
    if len(array) and array.min() >= 0 and (highest := array.max()) <= 1:  # False for NaN, and so for nulls
        spread.high = max(spread.high, highest)
        return read + 0.0
    read = read.fill_nan(None)
    remedy = "Correct it. A confidence is a number such as 0.95 or 95%."
    check.refuse(check.unreadable(name, read, among), "invalid_confidence", name, "is not a number", remedy)
    outside = ((read < -ROUNDING) | (read > 1 + ROUNDING)) & among
    if scale == "probability":
        spread.add(check, name, read, among, outside)
    remedy = "Log-probabilities are at most 0" if scale == "logprob" else f"It is outside the scale {scale}"
    choices = [Choice("they are logits", {"data.scale": "logit"})] if scale == "logprob" else []
    cause = "is not a probability between 0 and 1"
    check.refuse(outside, "invalid_confidence", name, cause, f"{remedy}; check data.scale.", choices)
    check.clipped.append(((read < 0) | (read > 1)) & among)
    return read.clip(0.0, 1.0) + 0.0


def _rescaled(column: pl.Series, scale: str | float) -> pl.Series:
    read = values.numbers(column, percent=scale in ("percent", 100))
    if scale == "logprob":
        return read.exp()
    if scale == "logit":
        return series(np.exp(-np.logaddexp(0, -read.fill_null(0).to_numpy()))).set(read.is_null(), None)
    if isinstance(scale, str) or scale == 100:
        return read
    return read.zip_with(_has_percent_sign(column), series((read.to_numpy() / scale).round(DECIMALS)))


def _has_percent_sign(column: pl.Series) -> pl.Series:
    return column.cast(pl.String).str.contains("[%％]").fill_null(False)


@dataclass
class Spread(Clue):
    """Where the scores lie as they were saved, which tells their scale."""

    scale: str | float
    of_options: bool
    low: float = math.inf
    high: float = -math.inf
    # Scores on one scale pass 1 smoothly. Probabilities among percentages crowd below it.
    under_one: int = 0
    over_one: int = 0
    outside: int = 0
    # The place and the value of the first score that looks out of place.
    example: str = ""
    explains_faults = has_place = True

    def _count(self, saved: pl.Series) -> None:
        self.under_one += int(saved.is_between(0.5, 1, "none").sum())
        self.over_one += int(saved.is_between(1 + ROUNDING, 5).sum())

    def add(self, check: Checker, name: str, read: pl.Series, among: Mask, outside: pl.Series) -> None:
        saved = read.filter(read.is_not_null() & among)
        if len(saved):
            self.low, self.high = min(self.low, saved.to_numpy().min()), max(self.high, saved.to_numpy().max())
            self._count(saved)
            if outside.any() and not self.outside:
                self.example = check.cell(name, outside)
            self.outside += int(outside.sum())
            self.example = self.example or check.cell(name, (read < 0) & among)

    def add_percentages(self, check: Checker, name: str, read: pl.Series, among: Mask) -> None:
        small = (read <= 0.05).fill_null(False) & among
        if small.any():
            small &= ~_has_percent_sign(check.column(name))
            self._count((read.filter(small) * 100).round(9))
            self.example = self.example or check.cell(name, small & read.is_between(0.005, 0.01, "none"))

    def merge(self, other: Self) -> None:
        self.example = other.example if other.outside and not self.outside else self.example or other.example
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.under_one += other.under_one
        self.over_one += other.over_one
        self.outside += other.outside

    def doubt(self) -> RefusalError | None:
        crowded = self.under_one > 2 * self.over_one
        if self.scale == "percent" and crowded:
            cause = "looks like a probability and not a percentage, so the scales may be mixed"
            remedy = (
                "Put all scores on one scale, or write a percentage with its sign. If it is one, use data.scale=100."
            )
            return RefusalError("invalid_confidence", f"{self.example} {cause}. {remedy}", self.under_one)
        if not self.outside and not self.high <= 0 > self.low:
            return None
        remedy, scales = self._likely_scales(crowded)
        if self.of_options and "logit" not in scales:
            remedy, scales = "Say what the scores are with data.scale.", scales | {"logit": "they are logits"}
        share = "1 row has" if self.outside == 1 else f"{self.outside:,} rows have"
        detail = f"{self.example} is not a probability between 0 and 1. {f'{share} this fault. ' * bool(self.outside)}"
        choices = [Choice(meaning, {"data.scale": scale}) for scale, meaning in scales.items()]
        return RefusalError("invalid_confidence", detail + remedy, self.outside, choices)

    def _likely_scales(self, crowded: bool) -> tuple[str, dict[str | int, str]]:
        if self.high <= 0:
            return "For log-probabilities add data.scale=logprob.", {"logprob": "they are log-probabilities"}
        if self.low < -ROUNDING:
            remedy = "Correct it; a number that stands for no score should be an empty cell."
            return remedy, {} if crowded and self.high <= 1 else {"logit": "the scores are logits"}
        if crowded or self.high <= 2 or self.high > _USUAL_TOPS[-1]:
            mixed = "Others are, so the scales are mixed. " if crowded and self.high > 2 else ""
            return f"{mixed}Correct it: data.scale names one scale for all rows.", {}
        top = next(top for top in _USUAL_TOPS if self.high <= top)
        if top == 100:
            return "For percentages add data.scale=percent.", {"percent": "they are percentages"}
        tops = [5, 10] if top == 5 else [top]
        remedy = f"Give the top of the scale, as in data.scale={top}."
        return remedy, {each: f"they are out of {each}" for each in tops}
