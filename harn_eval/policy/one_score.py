"""One row's fitted score, with no frame. How a word is read is learnt from `parse_rows`, once for each spelling."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl

from harn_eval.certificate.fitting.score import PARTS, UNSEEN
from harn_eval.contracts.fit import Scoring, Term
from harn_eval.rows.signals import LARGEST
from harn_eval.tally.cells import WORD, number_words

_MOST_WORDS = 100_000
# In parts. This module's arithmetic differs from that of a batch by far less.
_NEAR_A_TIE = 1e-4


def _weigh_number(term: Term, number: float) -> float | None:
    knots, heights = term.knots, term.heights
    if term.words and (word := int(number_words(np.array([number + 0.0]))[0])) in term.words:
        return term.words[word]
    if not knots:
        return term.other
    after = bisect_right(knots, number)
    if not 0 < after < len(knots):
        return heights[-1 if after else 0]
    along = (number - knots[after - 1]) / (knots[after] - knots[after - 1])
    return heights[after - 1] + along * (heights[after] - heights[after - 1])


class RowScorer:
    def __init__(self, scoring: Scoring, columns: Mapping[str, str | None], number: Callable[[Any], float]) -> None:
        """`columns` has the column of each signal, and `number` reads the plainest spellings of one."""
        self._scores, self._number = scoring.groups, number
        self._columns = {name: column for name, column in columns.items() if column}
        self._words: dict[tuple[type, str], int] = {}

    def learn(self, row: Mapping[Any, Any], parsed: pl.DataFrame) -> None:
        for name, column in self._columns.items():
            if len(parsed) and len(self._words) < _MOST_WORDS and (word := parsed[WORD + name][0]) is not None:
                self._words[type(row[column]), str(row[column])] = int(word)

    def compute(self, row: Mapping[Any, Any], group: int) -> float:
        """The row's score in this group, or NaN where only `parse_rows` can tell."""
        numbers, words, score = {}, {}, self._scores[group]
        for name, column in self._columns.items():
            cell = row[column]
            if -LARGEST < (number := self._number(cell)) < LARGEST:
                numbers[name] = number
            elif (word := self._words.get((type(cell), str(cell)))) is not None:
                words[name] = word
            else:
                return math.nan
        odds = score.intercept
        for term in score.terms:
            name = term.signal
            weight = _weigh_number(term, numbers[name]) if name in numbers else term.words.get(words[name], term.other)
            if weight is None:
                return UNSEEN
            odds += weight
        parts = PARTS / (1 + math.exp(-max(odds, -100)))
        return math.nan if abs(parts % 1 - 0.5) < _NEAR_A_TIE else max(round(parts), 1) / PARTS
