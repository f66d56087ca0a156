"""What the tests for repeated rows look at, where nothing names a row."""

from collections.abc import Iterator

import numpy as np

from harn_eval.stats.counts import Array
from harn_eval.stats.lots import scrambled
from harn_eval.tally.cells import NUMBER, WORD
from harn_eval.tally.model import Group, Tally


def can_hide_copies(tally: Tally, declares_independence: bool) -> bool:
    """A copy of a row that has a unit adds no unit, and a count or `columns.cluster=none` vouches for equal rows."""
    vouched = declares_independence or "count" in tally.origin.mapping
    has_scores = tally.has_confidence or any(name.startswith(NUMBER) for name in tally.columns)
    return has_scores and not vouched and not tally.unit_roles


def outcome_cells(*groups: Group) -> Iterator[Array]:
    """For each group, its rows in each cell that any of them has: by score and outcome, then by signals and outcome."""
    yield _by_confidence(*groups)
    if any(group.cells.numbers or group.cells.words for group in groups):
        yield _by_signals(*groups)


def _by_signals(*groups: Group) -> Array:
    sides, prints = [group.answered for group in groups], []
    for cells in sides:
        prints.append(np.zeros(len(cells), np.uint64))
        for name, values in cells.columns.items():
            if name.startswith((NUMBER, WORD, "shortfall")) and all(name in side.columns for side in sides):
                prints[-1] = scrambled(prints[-1] ^ values.view(np.uint64), 0)
    distinct, index = np.unique(np.concatenate(prints), return_inverse=True)
    places = np.split(index, np.cumsum(list(map(len, sides)))[:-1])
    return np.array(
        [
            np.concatenate([np.bincount(place, rows, len(distinct)) for rows in (own.wrong, own.rows - own.wrong)])
            for place, own in zip(places, sides, strict=True)
        ]
    )


def _by_confidence(*groups: Group) -> Array:
    if len(groups) == 1 and groups[0].cells.shortfall is None:  # Without a sort, since it can have millions of scores.
        counts = groups[0].counts
        return np.concatenate([counts.wrong, counts.rows - counts.wrong])[None]
    keys, rows = [], []
    for cells in (group.answered for group in groups):
        losses = (np.ones(len(cells)), np.zeros(len(cells))) if cells.shortfall is None else (cells.shortfall,)
        keys.append(np.concatenate([cells.confidence + 1j * loss for loss in losses]))
        rows.append(np.concatenate([cells.wrong, cells.rows - cells.wrong]) if cells.shortfall is None else cells.rows)
    distinct, index = np.unique(np.concatenate(keys), return_inverse=True)
    places = np.split(index, np.cumsum([len(own) for own in keys])[:-1])
    return np.array([np.bincount(place, own, len(distinct)) for place, own in zip(places, rows, strict=True)])
