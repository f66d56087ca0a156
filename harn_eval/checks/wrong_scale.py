"""Scores that are not on the scale that the study says, such as percentages read as probabilities."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from harn_eval.checks.profile import COUNT, Profile, Profiles
from harn_eval.refusal import Choice, RefusalError, quote
from harn_eval.rows import values
from harn_eval.rows.layouts import CLASSES
from harn_eval.rows.parse import ParsedRows
from harn_eval.rows.scores import ROUNDING, has_percent_sign, is_outside
from harn_eval.rows.spec import ReadSpec

_USUAL_TOPS = (5, 10, 100, 1000)


@dataclass(frozen=True)
class _Outside:
    """The scores outside [0, 1]. Those that rounding cannot explain are flagged."""

    # None for the columns of all the classes together.
    column: str | None


@dataclass(frozen=True)
class _Inside:
    """The scores in (0, 1], which are only counted."""

    column: str | None


@dataclass(frozen=True)
class _JustBelowOne:
    """The scores between 0.5 and 1, which are only counted."""

    column: str | None


@dataclass(frozen=True)
class _LogProbabilities:
    """Those so low that their probability is 0 as a float are flagged."""

    column: str


@dataclass(frozen=True)
class _SmallPercentages:
    """Those up to 5 that were written with no sign."""


def observe(rows: ParsedRows, profiles: Profiles) -> None:
    cells, scale = rows.cells, rows.cells.spec.data.scale
    for column, score in rows.scores.items():
        if scale == "probability":
            is_of_a_class = rows.roles.layout is CLASSES and column != rows.roles.columns.get("confidence")
            name = None if is_of_a_class else column
            profiles[_Inside(name)].rows += cells.count((score > 0) & (score <= 1) & rows.attempted)
            profiles[_JustBelowOne(name)].rows += cells.count((score > 0.5) & (score < 1) & rows.attempted)
            if cells.clipped:
                outside = profiles[_Outside(name)]
                outside.add(cells, {"score": score}, ((score < 0) | (score > 1)) & rows.attempted)
                outside.flag(cells, column, is_outside(score) & rows.attempted)
        elif scale == "logprob" and column == rows.roles.columns.get("confidence"):
            profile = profiles[_LogProbabilities(column)]
            profile.rows += cells.batch.size
            if (score == 0).any():
                profile.flag(cells, column, (score == 0) & values.numbers(cells.raw(column)).is_finite())
        elif scale == "percent" and (is_small := (score <= 0.05) & rows.attempted).any():
            is_small, saved = is_small & ~has_percent_sign(cells.raw(column)), (score * 100).round(9)
            profiles[_SmallPercentages()].add(cells, {"score": saved}, is_small)
            profiles[_SmallPercentages()].flag(cells, column, is_small & saved.is_between(0.5, 1, "none"))


def check(profiles: Profiles, spec: ReadSpec) -> RefusalError | None:
    small = profiles[_SmallPercentages()]
    if small.flagged and _crowds_below_one(small.flagged, small):
        cause = "looks like a probability and not a percentage, so the scales may be mixed"
        remedy = "Put all scores on one scale, or write a percentage with its sign. If it is one, use data.scale=100."
        detail = f"{small.first_flagged} {cause}. {remedy}"
        return RefusalError("invalid_confidence", detail, small.flagged, has_place=True)
    for scores, profile in profiles.of(_Outside).items():
        inside, just_below = (profiles[kind(scores.column)].rows for kind in (_Inside, _JustBelowOne))
        if profile.flagged or (profile.rows and profile.greatest < 0 and not inside):
            return _not_probabilities(profile, inside, just_below, scores.column)
    for logs, profile in profiles.of(_LogProbabilities).items():
        if profile.flagged > profile.rows / 2:
            detail = (
                f"{profile.first_flagged} is a probability of 0 as a float, as most are, so they would all be tied."
            )
            return RefusalError("invalid_confidence", detail, profile.flagged, [_fitted(logs.column)], has_place=True)
    return None


def _crowds_below_one(just_below: int, profile: Profile) -> bool:
    """Scores on one scale pass 1 smoothly. Probabilities among percentages crowd below it."""
    is_just_above = profile.values("score").cast(pl.Float64).is_between(1 + ROUNDING, 5).to_numpy()
    return bool(just_below > 2 * profile.rows * np.average(is_just_above, weights=profile.counts[COUNT]))


def _fitted(column: str) -> Choice:
    meaning = f"a score is to be fitted from {quote(column)}"
    return Choice(meaning, {"fit.signals": [column], "columns.confidence": "none"})


def _not_probabilities(profile: Profile, inside: int, just_below: int, column: str | None) -> RefusalError:
    greatest, is_crowded = max(profile.greatest, 1 if inside else 0), _crowds_below_one(just_below, profile)
    remedy, scales = _likely_scales(profile.least, greatest, is_crowded)
    if column is None and "logit" not in scales:
        remedy, scales = "Say what the scores are with data.scale.", scales | {"logit": "they are logits"}
    cause = "no score is above 0."
    if profile.flagged:
        share = "1 row has" if profile.flagged == 1 else f"{profile.flagged:,} rows have"
        cause = f"{profile.first_flagged} is not a probability between 0 and 1. {share} this fault."
    choices = [Choice(meaning, {"data.scale": scale}) for scale, meaning in scales.items()]
    negative = profile.counts.filter(profile.values("score").cast(pl.Float64) < -ROUNDING)
    if len(negative) == 1 and negative[COUNT][0] > 1 and greatest > 0 and profile.least % 1 == 0:
        choices.insert(
            0, Choice(f"{profile.least:g} stands for no score", {"data.blank_values": [f"{profile.least:g}"]})
        )
    elif column and not choices and profile.flagged > inside and not is_crowded:
        choices.append(_fitted(column))
    return RefusalError(
        "invalid_confidence", f"{cause} {remedy}", profile.flagged, choices, has_place=profile.flagged > 0
    )


def _likely_scales(least: float, greatest: float, is_crowded: bool) -> tuple[str, dict[str | int, str]]:
    """The remedy, and each value of data.scale that would fit, with its meaning."""
    if greatest <= 0:
        return "For log-probabilities add data.scale=logprob.", {"logprob": "they are log-probabilities"}
    if least < -ROUNDING:
        remedy = "Correct it; a number that stands for no score should be an empty cell."
        return remedy, {} if is_crowded and greatest <= 1 else {"logit": "the scores are logits"}
    if is_crowded or greatest <= 2 or greatest > _USUAL_TOPS[-1]:
        mixed = "Others are, so the scales are mixed. " if is_crowded and greatest > 2 else ""
        return f"{mixed}Correct it: data.scale names one scale for all rows.", {}
    top = next(top for top in _USUAL_TOPS if greatest <= top)
    if top == 100:
        return "For percentages add data.scale=percent.", {"percent": "they are percentages"}
    tops = [5, 10] if top == 5 else [top]
    return f"Give the top of the scale, as in data.scale={top}.", {each: f"they are out of {each}" for each in tops}
