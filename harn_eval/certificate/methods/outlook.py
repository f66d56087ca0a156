"""How many labels the next threshold of a stream will take. This is advice, and no certificate rests on it."""

import math
from typing import NamedTuple

import numpy as np

from harn_eval.certificate.stream import Ordered
from harn_eval.contracts.selective_risk import Outlook
from harn_eval.stats import betting
from harn_eval.stats.counts import Array, dot

# A prior: rows err as this many units would, at the target, or at the top a share of it.
_PRIOR_UNITS, _FIRST_RATE = 10, 0.2
# In standard errors: how much better than they look the rows may be. It is wide, since the advice is asked every round.
_LUCK = 2.5
# A step is worth this many times the labels that it takes with no error.
_PATIENCE = 10
_FARTHEST_CELLS = 1 << 18


class Step(NamedTuple):
    outlook: Outlook
    threshold: float | None = None
    labels: int | None = None


def next_step(stream: Ordered, threshold: float, above: float, target: float, level: float) -> Step:
    """The step to `threshold` from the one `above`, which is infinite before the first. Some row of it is pending."""
    first_gap = int(np.argmax(stream.pending & (stream.confidence >= threshold)))
    cells = stream.head(first_gap + _FARTHEST_CELLS).accepted(threshold)
    terms, pending = cells.terms(target), cells.by_unit(cells.rows * cells.pending)
    clean = cells.clean_terms(target)
    tested = int(np.flatnonzero(pending)[0])
    expected, shares, error = _expected(cells, terms, pending == 0, above, target)

    def labels(future: Array, shares: Array) -> float:
        units = betting.units_to_go(terms[:tested], level, future, shares)
        return float(pending[tested : tested + int(units)].sum()) if tested + units <= len(terms) else math.inf

    usual, lucky = labels(expected, shares), labels(expected - _LUCK * error, shares)
    fewest_units = betting.units_to_go(clean[:0], level, clean, np.ones(len(clean)))
    worth = _PATIENCE * fewest_units * cells.by_unit(cells.rows).mean()
    outlook: Outlook = "likely" if usual <= worth else "doubtful" if lucky <= worth else "unlikely"
    return Step(outlook, threshold, round(usual) if math.isfinite(usual) else None)


def _expected(cells: Ordered, terms: Array, known: Array, above: float, target: float) -> tuple[Array, Array, float]:
    """The terms that further units will have, their shares, and the standard error of their mean.

    Units with a row under the last threshold err more and have fewer labels, so they are weighed apart.
    """
    amounts, is_lower = cells.by_unit(cells.amount), cells.by_unit(cells.confidence < above) > 0
    rate = target * (_FIRST_RATE if math.isinf(above) else 1)
    values, shares, variance = [], [], 0.0
    for part in (part for part in (is_lower, ~is_lower) if part.any()):
        seen, amount = terms[part & known], amounts[part].mean()
        own = np.append(seen, betting.unit_terms(amount, [amount, 0], target))
        counts = np.append(np.ones(len(seen)), _PRIOR_UNITS * np.array([rate, 1 - rate]))
        weights = counts / counts.sum()
        variance += part.mean() ** 2 * float(dot((own - dot(own, weights)) ** 2, weights)) / counts.sum()
        values.append(own)
        shares.append(weights * part.mean())
    return np.concatenate(values), np.concatenate(shares), math.sqrt(variance)
