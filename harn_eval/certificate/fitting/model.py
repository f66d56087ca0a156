"""Fits one group's score on its fitting rows."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from harn_eval.certificate.evidence import GroupEvidence
from harn_eval.certificate.fitting.score import compute_scores, compute_term, get_signal
from harn_eval.contracts.fit import Score, SignalUse, Term
from harn_eval.stats.calibration import quantiles
from harn_eval.stats.counts import Array, dot
from harn_eval.stats.logistic import fit_logistic, make_indicators, make_ramps
from harn_eval.stats.numbering import renumber
from harn_eval.tally.cells import BLANK_WORD, Cells

FEWEST_ROWS = 20
# A word has a separate weight if this many units have it, and it is among the commonest.
FEWEST_UNITS, MOST_WORDS = 5, 200
_GRID_SHARES = tuple(step / 16 for step in range(16))
# Far coarser than machines differ by, and far finer than the rows can tell.
_DECIMALS = 4


@dataclass(frozen=True)
class Model:
    score: Score
    # Quantiles of the score on the fitting rows.
    grid: list[float]
    signals: list[SignalUse]
    unfitted: Literal["too_few_rows", "one_outcome"] | None = None


@dataclass(frozen=True)
class _SignalColumns:
    """One signal's columns: ramps between the knots of its numbers, and an indicator for each level of its words."""

    name: str
    numbers: Array
    knots: Array
    # The words that have a level each. The rare ones share the last level.
    common: Array
    rare: Array
    level: Array
    # Whether rare words come often enough for their level to stand for words that were never seen.
    is_open: bool

    @property
    def levels(self) -> int:
        return len(self.common) + bool(len(self.rare))

    @property
    def left_out(self) -> Literal["blank", "constant", "rare"] | None:
        if len(self.knots) + self.levels > 1:
            return None
        if len(self.rare):
            return "rare"
        return "blank" if BLANK_WORD in self.common else "constant"

    def make_blocks(self) -> list[Any]:
        return [make_ramps(self.numbers, self.knots), make_indicators(self.level, self.levels)]

    def make_term(self, rises: Array, weights: Array) -> Term:
        heights = np.cumsum([0, *rises])[: len(self.knots)]
        heights, weights = (values.round(_DECIMALS) + 0.0 for values in (heights, weights))
        words = dict(zip(map(int, self.common), weights.tolist(), strict=False))
        if not self.is_open:
            words |= {int(word): float(weights[-1]) for word in self.rare}
        return Term(
            signal=self.name,
            knots=self.knots.tolist(),
            heights=heights.tolist(),
            words=dict(sorted(words.items())),
            other=float(weights[-1]) if self.is_open else None,
        )


def _encode_signal(name: str, cells: Cells, cluster: Array | None) -> _SignalColumns:
    numbers, words = get_signal(cells.columns, name, len(cells))
    is_word, knots = ~np.isnan(words), []
    numbers = np.where(is_word, np.nan, numbers)
    if not is_word.all():
        knots = quantiles(numbers[~is_word], cells.rows[~is_word], (0, 0.25, 0.5, 0.75, 1))
    distinct, word = np.unique(words[is_word], return_inverse=True)

    def count_units(kind: Array, kinds: int) -> Array:
        """Count the independent units that have each kind of word."""
        if cluster is None:
            return np.bincount(kind, cells.rows[is_word], kinds)
        return np.bincount(np.unique(cluster[is_word] * kinds + kind) % max(kinds, 1), minlength=kinds)

    seen = count_units(word, len(distinct))
    common = np.sort(np.argsort(-seen, kind="stable")[: min(MOST_WORDS, np.count_nonzero(seen >= FEWEST_UNITS))])
    level_of = np.full(len(distinct), len(common))
    level_of[common] = np.arange(len(common))
    level, is_rare = np.full(len(cells), -1), level_of == len(common)
    level[is_word] = level_of[word]
    is_open = count_units(is_rare[word].astype(int), 2)[1] >= FEWEST_UNITS
    return _SignalColumns(name, numbers, np.unique(knots), distinct[common], distinct[is_rare], level, bool(is_open))


def fit_group(evidence: GroupEvidence) -> Model:
    key, cells = evidence.key, evidence.group.answered
    weighted = cells.weigh()
    rows = weighted.rows.astype(np.float64)
    right = rows - weighted.errors
    size, credit = rows.sum(), right.sum()
    is_small = cells.rows.sum() < FEWEST_ROWS
    if is_small or not 0 < credit < size:
        score = Score(key=key, intercept=round(math.log((credit + 1) / (size - credit + 1)), _DECIMALS), terms=[])
        return Model(score, compute_scores(score, {}, 1).tolist(), [], "too_few_rows" if is_small else "one_outcome")

    cluster = renumber(cells.units[evidence.cluster_by])[0] if evidence.cluster_by else None
    signals = [_encode_signal(name, cells, cluster) for name in sorted(set(evidence.study.fit.signals))]
    used = [signal for signal in signals if not signal.left_out]
    intercept, weights = fit_logistic([block for signal in used for block in signal.make_blocks()], rows, right)
    terms = [
        signal.make_term(*coefficients) for signal, *coefficients in zip(used, weights[::2], weights[1::2], strict=True)
    ]
    score = Score(key=key, intercept=round(intercept, _DECIMALS) + 0.0, terms=terms)

    grid = quantiles(compute_scores(score, cells.columns, len(cells)), weighted.rows, _GRID_SHARES)
    spread = {term.signal: _measure_variance(term, weighted) for term in terms}
    whole = sum(spread.values()) or 1.0
    uses = [SignalUse(name=d.name, left_out=d.left_out, share=round(spread.get(d.name, 0) / whole, 6)) for d in signals]
    return Model(score, sorted(set(grid)), sorted(uses, key=lambda use: -use.share))


def _measure_variance(term: Term, cells: Cells) -> float:
    weights, size = compute_term(term, *get_signal(cells.columns, term.signal, len(cells))), cells.rows.sum()
    return float(dot(np.square(weights - dot(weights, cells.rows) / size), cells.rows) / size)
