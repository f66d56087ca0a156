"""One row's decision in microseconds, for a request handler.

`parse_rows` takes milliseconds, so it is asked once for each kind of row: each set of keys, group, abstention and so
on. Later rows of that kind only have their score compared with its threshold. A close call goes to `parse_rows`.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import polars as pl

from harn_eval.certificate.fitting.score import PARTS, UNSEEN
from harn_eval.column_names import fold
from harn_eval.contracts.fit import Scoring, Term
from harn_eval.formats.columns import ColumnPicker
from harn_eval.formats.memory import read_rows
from harn_eval.formats.nested import make_child_path
from harn_eval.policy.decide import Decided, Decider, Reason
from harn_eval.policy.reading import ServedRows
from harn_eval.rows.layouts import CLASSES, EVENT
from harn_eval.rows.signals import LARGEST
from harn_eval.rows.values import restore_decimal
from harn_eval.tally.cells import WORD, hash_number_categories

Row = Mapping[Any, Any]
_MOST_REMEMBERED = 100_000
# `parse_rows`'s score can differ from this module's by rounding, and leaves options alone that nearly add up to 1.
_ROUNDING, _OPTIONS_ROUNDING = 1e-12, 2e-6
# In parts of a fitted score. This module's arithmetic differs from that of a batch by far less.
_NEAR_A_TIE = 1e-4
_FILLED = object()


def _read_plain_number(cell: Any) -> float:
    """The number in a cell, or NaN for all but the plainest spellings."""
    if isinstance(cell, float) or type(cell) is int:
        return cell
    text = cell if type(cell) is str else str(cell) if type(cell).__name__ in ("float32", "int64") else ""
    return float(text) if text.isascii() and text.removeprefix("-").replace(".", "", 1).isdecimal() else math.nan


def _read_decimal(cell: Any) -> float:
    return restore_decimal(_read_plain_number(cell))


def _fold_word(cell: Any) -> str:
    """A text that is the same for any two cells that `parse_rows` takes for the same word."""
    return normalize("NFC", str(cell)).strip().lower().partition(".")[0]


def _remember(memory: dict[Any, Any], key: Any, value: Any) -> None:
    if len(memory) >= _MOST_REMEMBERED:
        memory.clear()
    memory[key] = value


class _Rule(NamedTuple):
    """How to decide the rows of one kind from their scores."""

    # Infinite where no score is high enough.
    threshold: float
    # Which of the options the model answered, where it says so itself. Under `target_miss`, the event.
    answer: int | None
    # Its position in the policy's groups.
    group: int = 0
    clear_below: float = -math.inf


def _sort_columns(served: ServedRows) -> tuple[list[str], list[str]]:
    """The columns that make a row's kind: those whose value matters, and those that only need to be filled in."""
    roles, answer = served.roles, served.roles.columns.get("predicted")
    grouping = {*roles.groups.values(), *served.conditions}
    naming = [name for names in roles.units.values() for name in names]
    if answer and not roles.layout.is_classifier:
        naming.append(answer)
    only_filled = [name for name in naming if name not in grouping]
    # A column can have two roles, and then its value matters if it does in either.
    by_value = {*grouping, roles.columns.get("abstained"), roles.columns.get("count")} - {*roles.score_columns}
    if roles.layout.is_classifier:
        by_value.add(answer)
    others = {*only_filled, *roles.score_columns, *roles.signals.values()} - by_value
    return [name for name in served.deciding_columns if name not in others], only_filled


class _SameKeys:
    """Decides rows that have the same keys."""

    def __init__(self, decider: Decider, served: ServedRows) -> None:
        roles, data = served.roles, decider.reader.spec.data
        self._decider, self._layout, self._normalise, self._scale = decider, roles.layout, data.normalise, data.scale
        self._top = (100 if data.scale == "percent" else 1) if isinstance(data.scale, str) else data.scale
        self._scores = roles.score_columns
        self._read_number = _read_plain_number if decider.policy.floats_as_stored else _read_decimal
        self._fitted = _RowScorer(decider.policy.fit, roles.signals, self._read_number) if decider.policy.fit else None
        self._signals = [column for column in roles.signals.values() if column]
        self._has_answer = roles.layout.is_classifier and "predicted" in roles.columns
        self._margin = _OPTIONS_ROUNDING if roles.layout is CLASSES else _ROUNDING
        if data.scale == "probability" and not roles.layout.is_classifier:  # The score is the number as it was saved.
            self._margin = 0
        self._by_value, self._only_filled = _sort_columns(served)
        self._blanks = {"", "nan", *map(_fold_word, data.blank_values or [])}
        # Otherwise the score chooses the group too, or is one of two that are each checked.
        self._is_plain = (
            {*roles.groups.values(), *served.conditions}.isdisjoint(self._scores)
            and roles.groups.get("predicted", "") is not None
            and not (roles.layout.is_classifier and "confidence" in roles.columns)
            and not (roles.classes and isinstance(roles.classes, str))
            and None not in roles.signals.values()
        )
        self._rules: dict[Any, _Rule] = {}
        self._decisions: dict[Any, bool] = {}

    def _read_scores(self, row: Row) -> list[float] | None:
        """The score of each answer that the row could give, or None to leave it to `parse_rows`."""
        numbers = [self._read_number(row[name]) for name in self._scores]
        if self._scale == "logprob":
            scores = [math.exp(x) if -500 < x <= 0 else math.nan for x in numbers]
        elif self._scale == "logit":
            odds = [math.exp(x) if -500 < x < 500 else math.nan for x in numbers]
            scores = [x / (sum(odds) if self._layout is CLASSES else 1 + x) for x in odds]
        else:
            scores = [x / self._top if 0 <= x <= self._top else math.nan for x in numbers]
        mass = sum(scores)
        if not self._is_plain or not 0 <= mass <= 1.001:
            return None
        if not scores:  # Only a fitted score needs none.
            return [0.0] if self._fitted else None
        if self._layout is CLASSES:
            return None if not mass else [x / mass for x in scores] if self._normalise else scores
        return [mass, 1 - mass] if self._layout is EVENT else scores

    def accepts(self, row: Row) -> bool:
        cells = [row[name] for name in self._by_value]
        for name in self._only_filled:
            cell = row[name]
            cells.append(_FILLED if type(cell) in (str, int, float) and _fold_word(cell) not in self._blanks else cell)
        kind, scores = (*cells, *map(type, cells)), self._read_scores(row)  # The types tell 1 from True.
        try:
            if scores and (rule := self._rules.get(kind)):
                if self._fitted:
                    score = self._fitted.compute(row, rule.group)
                else:
                    score = max(scores) if rule.answer is None else scores[rule.answer]
                if abs(score - rule.threshold) >= self._margin and abs(score - rule.clear_below) >= self._margin:
                    return bool(score >= rule.threshold or score < rule.clear_below)
            exact = (kind, *[(row[name], type(row[name])) for name in (*self._scores, *self._signals)])
            accept = self._decisions.get(exact)
        except TypeError:  # A cell holds a list.
            return bool(self._decider.accepts([row])[0])
        if accept is None:
            decided = _decide_row(self._decider, row)
            decision = self._decider.apply_caps(decided.rows).row(0, named=True)
            if self._fitted:
                self._fitted.learn(row, decided.served.rows)
            accept = decision["reason"] == Reason.ACCEPTED
            _remember(self._decisions, exact, accept)
            if scores and (rule := self._learn_rule(decision, scores)):
                _remember(self._rules, kind, rule)
        return accept

    def _learn_rule(self, decision: dict[str, Any], scores: list[float]) -> _Rule | None:
        """The rule for rows of this kind, or None unless this module found the score that `parse_rows` did."""
        if decision["reason"] > Reason.BELOW_THRESHOLD:
            return _Rule(math.inf, None)
        if self._fitted:
            return _Rule(self._decider.thresholds[decision["group"]] or 0.0, None, decision["group"])
        policy, group = self._decider.policy, decision["group"]
        candidates = enumerate(scores) if self._has_answer or policy.target_miss else [(None, max(scores))]
        found = [answer for answer, score in candidates if abs(score - decision["score"]) <= self._margin]
        if len(found) != 1:
            return None
        threshold, clear_below = self._decider.thresholds[group], policy.groups[group].clear_below
        return _Rule(math.inf if threshold is None else threshold, found[0], group, clear_below or -math.inf)


def _decide_row(decider: Decider, row: Row) -> Decided:
    (batch,) = read_rows([row], decider.reader.request())
    return decider.decide(batch)


class RowDecider:
    def __init__(self, decider: Decider) -> None:
        self.decider = decider
        self._by_keys: dict[tuple[Any, ...], _SameKeys | None] = {}

    def accepts(self, row: Row) -> bool:
        if type(row) is dict or isinstance(row, Mapping):
            keys = tuple(row)
            if (same_keys := self._by_keys.get(keys)) is None and keys not in self._by_keys:
                same_keys = self._prepare(row)
                _remember(self._by_keys, keys, same_keys)
            if same_keys:
                return same_keys.accepts(row)
        return bool(self.decider.accepts([dict(row) if hasattr(row, "keys") else row])[0])

    def _prepare(self, row: Row) -> _SameKeys | None:
        """A decider for rows with these keys, or None if a value is nested or a name is spelled twice."""
        picker = ColumnPicker(self.decider.reader.request())
        read = [path for key in row if picker.needs(path := make_child_path("", key))]
        if len(set(map(fold, read))) < len(read) or any(map(picker.has_wanted_children, read)):
            return None
        served = _decide_row(self.decider, row).served
        return _SameKeys(self.decider, served) if all(name in row for name in served.deciding_columns) else None


def _weigh_number(term: Term, number: float) -> float | None:
    knots, heights = term.knots, term.heights
    if term.words and (word := int(hash_number_categories(np.array([number + 0.0]))[0])) in term.words:
        return term.words[word]
    if not knots:
        return term.other
    after = bisect_right(knots, number)
    if not 0 < after < len(knots):
        return heights[-1 if after else 0]
    along = (number - knots[after - 1]) / (knots[after] - knots[after - 1])
    return heights[after - 1] + along * (heights[after] - heights[after - 1])


class _RowScorer:
    """One row's fitted score. How a word is read is learnt from `parse_rows`, once for each spelling."""

    def __init__(self, scoring: Scoring, columns: Mapping[str, str | None], number: Callable[[Any], float]) -> None:
        """`columns` has the column of each signal, and `number` reads the plainest spellings of one."""
        self._scores, self._number = scoring.groups, number
        self._columns = {name: column for name, column in columns.items() if column}
        self._words: dict[tuple[type, str], int] = {}

    def learn(self, row: Mapping[Any, Any], parsed: pl.DataFrame) -> None:
        for name, column in self._columns.items():
            if len(parsed) and len(self._words) < _MOST_REMEMBERED and (word := parsed[WORD + name][0]) is not None:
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
