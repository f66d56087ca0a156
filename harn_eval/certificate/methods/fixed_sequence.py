"""Fixed-sequence testing of shuffled units: the thresholds from the highest, each by betting, until one fails.

A wrong certificate needs the first bad threshold to pass, which has a chance of at most the level. A test stops at the
first unit that lacks a label, so whichever rows have labels, it certifies no more than it would with all of them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from harn_eval.certificate.shuffle import OrderedCells, ShuffledUnits
from harn_eval.contracts.selective_risk import Outlook
from harn_eval.stats import betting
from harn_eval.stats.counts import Array, dot, shorten_threshold

# Thresholds accept these twentieths of the rows: 10%, 15% and so on.
_TWENTIETHS = np.arange(2, 21)
# The first threshold must be expected to accept this many times the units that it takes with no error.
_ROOM_FOR_ERRORS = 2
_FIRST_PREFIX_CELLS = 1 << 12

# The rest are for the forecast of labels, which is advice: no certificate rests on it.
# Its prior is worth this many units. They err at the target rate, or for the first threshold at this share of it.
_PRIOR_UNITS, _FIRST_PRIOR_SHARE = 10, 0.2
# In standard errors: how much better than they look the rows may be. It is wide, since the advice is asked every round.
_OPTIMISM = 2.5
# A threshold is worth this many times the labels that it takes with no error.
_MOST_COST_RATIO = 10
_FORECAST_CELLS = 1 << 18


class Forecast(NamedTuple):
    """Whether the next threshold will pass, and about how many more labels that takes."""

    outlook: Outlook
    threshold: float | None = None
    labels: int | None = None


@dataclass(frozen=True)
class FixedSequence:
    shuffled: ShuffledUnits
    target: float
    level: float

    @cached_property
    def thresholds(self) -> list[float]:
        """The thresholds to test. They depend only on the set-aside scores and the pool's size."""
        aside = self.shuffled.aside
        if not len(aside):
            return []
        ranked = np.argsort(-aside.confidence)
        accepted = np.cumsum(aside.rows[ranked], dtype=np.int64)
        scores = aside.confidence[ranked][np.searchsorted(20 * accepted, _TWENTIETHS * accepted[-1])]
        below = {score: aside.confidence[aside.confidence < score].max(initial=-1.0) for score in scores.tolist()}
        thresholds = [shorten_threshold(score, next_lower) for score, next_lower in below.items()]
        # None is skipped later, so a small pool must not start at one that accepts too few units to pass.
        for start, threshold in enumerate(thresholds):
            accepted_cells = aside.accept(threshold)
            expected_units = len(accepted_cells.sum_by_unit(accepted_cells.rows)) * self.shuffled.units_per_aside
            if _ROOM_FOR_ERRORS * self._count_fewest_units(accepted_cells) <= expected_units:
                return thresholds[start:]
        return thresholds[-1:]

    @cached_property
    def certified(self) -> float | None:
        """The lowest threshold that passes on the labels so far."""
        passed = self._test_in_order(self.thresholds, best_case=False)
        return min((threshold for threshold, _ in passed), default=None)

    def test_best_case(self) -> Iterator[tuple[float, OrderedCells]]:
        """Yield each further threshold that would pass if every pending row were right, and the cells that it takes."""
        further = [value for value in self.thresholds if self.certified is None or value < self.certified]
        return self._test_in_order(further, best_case=True)

    def list_cells_to_label(self) -> Iterator[tuple[int, float]]:
        """Yield the unit and score of each pending cell, in the order that the best case would need them."""
        for _, cells in self.test_best_case():
            yield from zip(cells.unit[cells.pending].tolist(), cells.confidence[cells.pending].tolist(), strict=True)

    def _test_in_order(self, thresholds: list[float], *, best_case: bool) -> Iterator[tuple[float, OrderedCells]]:
        for threshold in thresholds:
            if (cells := self._test(threshold, best_case=best_case)) is None:
                return
            yield threshold, cells

    def _test(self, threshold: float, *, best_case: bool) -> OrderedCells | None:
        """Return the accepted cells up to the unit at which the threshold passes, or None if it does not."""
        length = _FIRST_PREFIX_CELLS
        while True:  # Most tests end early among many units, so try ever longer prefixes.
            cells = self.shuffled.cells.head(length).accept(threshold)
            terms, lacks_label = cells.compute_terms(self.target), not best_case and cells.pending.any()
            if lacks_label:
                terms = terms[: np.flatnonzero(cells.sum_by_unit(cells.pending))[0]]
            if (last := betting.find_first_crossing(terms, self.level)) is not None:
                return cells[: int(cells.sum_by_unit(np.ones(len(cells)))[: last + 1].sum())]
            if lacks_label or length >= len(self.shuffled.cells):
                return None
            length *= 8

    def _count_fewest_units(self, cells: OrderedCells) -> float:
        """Count the units like these that a test takes when no row is wrong."""
        terms = betting.compute_terms(cells.sum_by_unit(cells.amount), 0, self.target)
        return betting.estimate_units_needed(np.zeros(0), self.level, terms, np.ones(len(terms)))

    @cached_property
    def forecast(self) -> Forecast:
        reachable = next(self.test_best_case(), None)
        if reachable is None:
            return Forecast("settled")
        threshold, ordered = reachable[0], self.shuffled.cells
        first_pending = int(np.argmax(ordered.pending & (ordered.confidence >= threshold)))
        cells = ordered.head(first_pending + _FORECAST_CELLS).accept(threshold)
        terms, pending = cells.compute_terms(self.target), cells.sum_by_unit(cells.rows * cells.pending)
        tested = int(np.flatnonzero(pending)[0])
        expected, shares, standard_error = self._predict_terms(cells, terms, pending == 0)

        def count_labels(future_terms: Array) -> float:
            units = betting.estimate_units_needed(terms[:tested], self.level, future_terms, shares)
            return float(pending[tested : tested + int(units)].sum()) if tested + units <= len(terms) else math.inf

        labels = count_labels(expected)
        affordable = _MOST_COST_RATIO * self._count_fewest_units(cells) * cells.sum_by_unit(cells.rows).mean()
        outlook: Outlook = "unlikely"
        if labels <= affordable:
            outlook = "likely"
        elif count_labels(expected - _OPTIMISM * standard_error) <= affordable:
            outlook = "doubtful"
        return Forecast(outlook, threshold, round(labels) if math.isfinite(labels) else None)

    def _predict_terms(self, cells: OrderedCells, terms: Array, is_labelled: Array) -> tuple[Array, Array, float]:
        """Return the terms that further units will have, their shares, and the standard error of their mean.

        Units with a row under the certified threshold err more and have fewer labels, so they are a separate stratum.
        """
        certified, prior_rate = self.certified, self.target
        if certified is None:
            certified, prior_rate = math.inf, self.target * _FIRST_PRIOR_SHARE
        amounts, is_lower = cells.sum_by_unit(cells.amount), cells.sum_by_unit(cells.confidence < certified) > 0
        values, shares, variance = [], [], 0.0
        for stratum in (is_lower, ~is_lower):
            if not stratum.any():
                continue
            seen, amount = terms[stratum & is_labelled], amounts[stratum].mean()
            possible = np.append(seen, betting.compute_terms(amount, [amount, 0], self.target))
            counts = np.append(np.ones(len(seen)), _PRIOR_UNITS * np.array([prior_rate, 1 - prior_rate]))
            weights = counts / counts.sum()
            spread = float(dot((possible - dot(possible, weights)) ** 2, weights))
            variance += stratum.mean() ** 2 * spread / counts.sum()
            values.append(possible)
            shares.append(weights * stratum.mean())
        return np.concatenate(values), np.concatenate(shares), math.sqrt(variance)
