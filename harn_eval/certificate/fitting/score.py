"""A fitted score's value. The certificate and the policy both take it from here, so they agree to the last digit."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from harn_eval.contracts.base import Identity, identity
from harn_eval.contracts.fit import Score, Term
from harn_eval.stats.counts import Array
from harn_eval.tally.cells import NUMBER, SAYS_EVENT, WORD, Cells, Status, hash_number_categories
from harn_eval.tally.model import Group, Tally
from harn_eval.tally.sorting import sort_cells

# A score is a whole number of millionths, and so is exactly what a threshold of as many decimals means.
PARTS = 1_000_000
# The score of a row that has a value which the fitting rows give no ground to judge. No other row has it.
UNSEEN = 0.0

Columns = Mapping[str, Array]


def get_signal(columns: Columns, name: str, size: int) -> tuple[Array, Array]:
    """Return a signal's numbers and words, NaN where a row has none. A tally omits a column that is all NaN."""
    absent = np.broadcast_to(np.nan, size)
    return columns.get(NUMBER + name, absent), columns.get(WORD + name, absent)


def compute_term(term: Term, numbers: Array, words: Array) -> Array:
    """Return what a signal adds to each row's log odds, or NaN for a value that the term cannot judge."""
    weights = np.full(len(numbers), np.nan if term.other is None else term.other)
    if term.knots:
        np.copyto(weights, np.interp(numbers, term.knots, term.heights), where=~np.isnan(numbers))
    if term.words:
        words = np.where(np.isnan(numbers), words, hash_number_categories(numbers))
        hashes, word_weights = np.array(sorted(term.words.items())).T
        place = np.searchsorted(hashes, words).clip(max=len(hashes) - 1)
        np.copyto(weights, word_weights[place], where=hashes[place] == words)
    return weights


def compute_scores(score: Score | None, columns: Columns, size: int) -> Array:
    if score is None:
        return np.full(size, UNSEEN)
    odds = np.full(size, score.intercept)
    for term in score.terms:
        odds += compute_term(term, *get_signal(columns, term.signal, size))
    parts = np.rint(PARTS / (1 + np.exp(-odds.clip(min=-100)))).clip(min=1)
    return np.asarray(np.nan_to_num(parts / PARTS, nan=UNSEEN))


def score_rows(scores: list[Score], group: pl.Series, rows: pl.DataFrame) -> pl.Series:
    """Score parsed rows. `group` is the position of each row's group in `scores`, or null."""
    columns = {name: rows[name].to_numpy() for name in rows.columns if name.startswith((NUMBER, WORD))}
    numbers, found = group.cast(pl.Int64).fill_null(-1).to_numpy(), np.full(len(rows), UNSEEN)
    order = np.argsort(numbers, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        if len(members) and (number := numbers[members[0]]) >= 0:
            found[members] = compute_scores(
                scores[number], {name: values[members] for name, values in columns.items()}, len(members)
            )
    return pl.Series(found)


def score_tally(tally: Tally, scores: Mapping[Identity, Score]) -> Tally:
    """Replace a tally's confidence by the fitted score, and drop the signals."""
    groups = [_score_group(group, scores.get(identity(group.key))) for group in tally.groups]
    return replace(tally, groups=groups, has_confidence=True)


def _score_group(group: Group, score: Score | None) -> Group:
    cells = group.cells
    columns = {name: values for name, values in cells.columns.items() if not name.startswith((NUMBER, WORD))}
    columns.pop(SAYS_EVENT, None)  # It turns a confidence back into the event's probability, which this is not.
    is_answered = cells.status <= Status.UNLABELLED
    columns["confidence"] = np.where(is_answered, compute_scores(score, cells.columns, len(cells)), np.nan)
    return replace(group, cells=Cells.of(sort_cells(columns)))
