"""Counts a tally's rows by score and outcome, in which copies show where there is no id to tell."""

from collections.abc import Iterator

import numpy as np

from harn_eval.stats.counts import Array
from harn_eval.stats.numbering import hash_with_seed
from harn_eval.tally.cells import NUMBER, WORD
from harn_eval.tally.model import Group, Tally


def can_hide_copies(tally: Tally, declares_independence: bool) -> bool:
    """Whether copied rows could count as new evidence.

    A copy of a row that has a unit adds no unit, and a count or `columns.cluster=none` vouches for equal rows.
    """
    vouched = declares_independence or "count" in tally.origin.mapping
    has_scores = tally.has_confidence or any(name.startswith(NUMBER) for name in tally.columns)
    return has_scores and not vouched and not tally.unit_roles


def count_outcomes(*groups: Group) -> Iterator[Array]:
    """Yield tables of row counts, with a row for each group: by score and outcome, then by signals and outcome."""
    yield _count_by_confidence(*groups)
    if any(group.cells.numbers or group.cells.words for group in groups):
        yield _count_by_signals(*groups)


def _count_by_signals(*groups: Group) -> Array:
    sides, hashes = [group.answered for group in groups], []
    for cells in sides:
        hashes.append(np.zeros(len(cells), np.uint64))
        for name, values in cells.columns.items():
            if name.startswith((NUMBER, WORD, "shortfall")) and all(name in side.columns for side in sides):
                hashes[-1] = hash_with_seed(hashes[-1] ^ values.view(np.uint64), 0)
    wrong, right = [cells.wrong for cells in sides], [cells.rows - cells.wrong for cells in sides]
    return np.hstack([_tabulate(hashes, wrong), _tabulate(hashes, right)])


def _count_by_confidence(*groups: Group) -> Array:
    if len(groups) == 1 and groups[0].cells.shortfall is None:  # Without a sort, since it can have millions of scores.
        counts = groups[0].counts
        return np.concatenate([counts.wrong, counts.rows - counts.wrong])[None]
    keys, rows = [], []
    for cells in (group.answered for group in groups):
        losses = (np.ones(len(cells)), np.zeros(len(cells))) if cells.shortfall is None else (cells.shortfall,)
        keys.append(np.concatenate([cells.confidence + 1j * loss for loss in losses]))
        rows.append(np.concatenate([cells.wrong, cells.rows - cells.wrong]) if cells.shortfall is None else cells.rows)
    return _tabulate(keys, rows)


def _tabulate(keys: list[Array], rows: list[Array]) -> Array:
    """Sum each group's rows by key, with a column for every key that any of the groups has."""
    distinct, index = np.unique(np.concatenate(keys), return_inverse=True)
    places = np.split(index, np.cumsum(list(map(len, keys)))[:-1])
    return np.array([np.bincount(place, counts, len(distinct)) for place, counts in zip(places, rows, strict=True)])
