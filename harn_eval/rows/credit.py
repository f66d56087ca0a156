"""Graded outcomes: how far each answer falls short of full credit."""

import polars as pl

from harn_eval.refusal import RefusalError
from harn_eval.rows.checks import Checker, Mask
from harn_eval.rows.judged import Answers
from harn_eval.rows.roles import Roles
from harn_eval.rows.scales import DECIMALS
from harn_eval.study.keys import Study

# Floating-point error takes a perfect BLEU to 100.00000000000004.
_ARITHMETIC_ERROR = 1e-9


def grade(check: Checker, roles: Roles, study: Study, answers: Answers, among: Mask) -> pl.Series:
    """Each row's shortfall from 0 to 1, which is 1 until it is labelled. Also settles `answers.wrong`."""
    worst, best = study.credit_range
    if worst == best:
        raise RefusalError("invalid_options", "credit_range: the worst and the best are equal. Give both, as in [0,1].")
    shortfall = pl.Series(dtype=pl.Float64).clear(len(check.batch.frame))
    if column := roles.single.get("credit"):
        # On a scale that ends at 100, 85% is 85.
        credit = check.number(column, among, percent_as_points=max(worst, best) == 100)
        shortfall = pl.Series((best - credit.to_numpy()) / (best - worst), nan_to_null=True)
        outside = ((shortfall < -_ARITHMETIC_ERROR) | (shortfall > 1 + _ARITHMETIC_ERROR)) & among
        remedy = "Correct it, or give the worst and the best that a grade can be, as in 'credit_range=[0,100]'."
        check.refuse(outside, "invalid_number", column, f"is outside credit_range [{worst:g}, {best:g}]", remedy)
        shortfall = pl.Series(shortfall.to_numpy().clip(0, 1).round(DECIMALS) + 0.0, nan_to_null=True)
    wrong = shortfall > 0
    if roles.has_verdicts:
        wrong = answers.wrong.set(shortfall.is_null(), None)
        if study.data.unlabelled == "pending":  # The labelling sheet asks for the grade alone.
            wrong = wrong.fill_null(shortfall > 0)
    answers.wrong = wrong
    return shortfall.fill_null(1.0)
