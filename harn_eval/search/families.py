"""Finds the columns that give a score to each class of a true label."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from harn_eval.column_names import fold
from harn_eval.formats.batch import match_class
from harn_eval.search.columns import Column
from harn_eval.stats.counts import Array

_ROUNDING, _MOST_UNNAMED_CLASSES, _MOST_LISTED_CLASSES = 0.02, 20, 5


@dataclass(frozen=True)
class Family:
    truth: Column
    # The column of each class.
    columns: dict[str, str]
    scores: Array
    # Whether the columns are named for their classes. Otherwise they are matched by their order.
    is_named: bool
    # The one column of lists that holds them all, if there is one.
    of_lists: str | None = None

    @cached_property
    def adds_up(self) -> bool:
        return self._adds_up_to(1, _ROUNDING)

    def _adds_up_to(self, total: float, tolerance: float) -> bool:
        """Whether the typical row does, among those that have every score."""
        sums = self.scores.sum(axis=1)
        gaps = np.abs(sums[~np.isnan(sums)] - total)
        return bool(len(gaps) and np.median(gaps) < tolerance)

    @property
    def scale(self) -> str:
        if np.nanmin(self.scores) >= 0 and np.nanmax(self.scores) <= 1.001:
            return "probability"
        if self._adds_up_to(100, 2):
            return "percent"
        return "logprob" if np.nanmax(self.scores) <= 0 else "logit"

    @property
    def likeliest(self) -> pl.Series:
        return pl.Series(list(self.columns)).gather(np.nan_to_num(self.scores, nan=-np.inf).argmax(axis=1))

    @property
    def confidence(self) -> Array:
        is_log = self.scale in ("logprob", "logit")
        shares = np.exp(self.scores - self.scores.max(axis=1, keepdims=True)) if is_log else self.scores
        with np.errstate(invalid="ignore"):
            return np.asarray(shares.max(axis=1) / shares.sum(axis=1))

    def describe(self, all_names: list[str]) -> str | dict[str, str]:
        """The value of `columns.probabilities`. A long map is written as a pattern, if that picks the same columns."""
        label, name = next(iter(self.columns.items()))
        if self.of_lists and list(self.columns) == [str(index) for index in range(len(self.columns))]:
            return self.of_lists
        is_inside_cells = any(name.startswith(f"{other}.") for other in all_names)
        if is_inside_cells or len(self.columns) <= _MOST_LISTED_CLASSES:
            return self.columns
        pattern = "*".join(name.rsplit(label, 1))
        picked = {found: other for other in all_names if (found := match_class(pattern, other))}
        return pattern if picked == self.columns else self.columns


def find_families(frame: pl.DataFrame, columns: list[Column], truths: list[Column]) -> Iterator[Family]:
    """`columns` are those of `frame` that were examined. The rest can only be members, and only as plain numbers."""
    matrices = {column.name: column.matrix for column in columns if column.matrix is not None}
    numbers = dict(zip(frame.columns, frame.cast(pl.Float64, strict=False).to_numpy().T, strict=True))
    numbers |= {column.name: column.numbers for column in columns if column.numbers is not None}
    # A flag holds only 0 and 1, and is no score.
    numbers = {name: cells for name, cells in numbers.items() if not np.isin(np.nan_to_num(cells), (0, 1)).all()}
    for truth in truths:
        names = [name for name in numbers if name != truth.name]
        found = [(members, True) for members in _named_for_classes(names, truth.vocabulary)]
        names = [name for name in names if name.rpartition(".")[0] not in matrices]
        for in_order in (*_numbered(names), *_adding_up({name: numbers[name] for name in names}, truth)):
            found += [(dict(zip(order, in_order, strict=True)), False) for order in _class_orders(truth, in_order)]
        families = [
            Family(truth, members, np.column_stack([numbers[name] for name in members.values()]), is_named)
            for members, is_named in found
        ]
        for name, matrix in matrices.items():
            items = [f"{name}.{index}" for index in range(matrix.shape[1])]
            for order in _class_orders(truth, items):
                families.append(Family(truth, dict(zip(order, items, strict=True)), matrix, False, of_lists=name))
        # Where the first score is always the highest, they are sorted, and are not those of fixed classes.
        families = [family for family in families if family.is_named or family.scores.argmax(axis=1).any()]
        # Only the most convincing kind is offered: columns that add up, and of those the ones named for their classes.
        best = max(((family.adds_up, family.is_named) for family in families), default=None)
        yield from (family for family in families if (family.adds_up, family.is_named) == best)


def _named_for_classes(names: list[str], labels: list[str]) -> Iterator[dict[str, str]]:
    """Names that differ only in a label, as `p_cat` and `p_dog` do."""
    folded = {fold(name): name for name in names}
    if not 2 <= len(labels) <= len(names):
        return
    first = fold(labels[0])
    for before, _, after in (name.rpartition(first) for name in folded if first in name):
        members = {label: folded.get(before + fold(label) + after, "") for label in labels}
        # The 0 of `feature_10` is part of a longer number, and names no class.
        splits_number = first.isdecimal() and (before[-1:].isdecimal() or after[:1].isdecimal())
        if splits_number or not all(members.values()):
            continue
        yield members
        # The sample may lack some classes.
        pattern = re.compile(f"{re.escape(before)}(.+){re.escape(after)}")
        others = {found[1]: name for key, name in folded.items() if (found := pattern.fullmatch(key))}
        others = {label: name for label, name in others.items() if name not in members.values()}
        if others and (before or after):
            yield members | others


def _numbered(names: list[str]) -> Iterator[list[str]]:
    """Names that differ only in a number, in the order of that."""
    families: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for name in names:
        if parts := re.fullmatch(r"(.*?)([0-9]+)(\D*)", name):
            families[parts[1], parts[3]][int(parts[2])] = name
    yield from ([members[number] for number in sorted(members)] for members in families.values() if len(members) > 1)


def _adding_up(numbers: dict[str, Array], truth: Column) -> Iterator[list[str]]:
    """Neighbouring columns, one for each label, that add up to 1. Of two, either is an event's probability."""
    count, names = len(truth.vocabulary), list(numbers)
    if 3 <= count <= min(len(names), _MOST_UNNAMED_CLASSES):
        totals = sliding_window_view(np.column_stack([*numbers.values()]), count, axis=1).sum(axis=2)
        for start in np.flatnonzero((np.abs(totals - 1) < _ROUNDING).mean(axis=0) > 0.5):
            yield names[start : start + count]


def _class_orders(truth: Column, names: list[str]) -> list[list[str]]:
    """The class of each column: by its initial, as `H` is for `p_home`, or else from 0, from 1 or in sorted order."""
    labels, prefix = truth.vocabulary, commonprefix(names)  # noqa: RUF071 (these are no paths)
    initials = [name.removeprefix(prefix)[:1] for name in names]
    orders = [[initial.upper() for initial in initials]]
    orders += [[str(number) for number in range(start, start + len(names))] for start in (0, 1)]
    if all(re.fullmatch(r"-?[0-9]+", label) for label in labels):
        orders.append(sorted(labels, key=int))
    orders.append(labels)
    fitting = (tuple(order) for order in orders if len(set(order)) == len(names) and set(labels) <= set(order))
    return [list(order) for order in dict.fromkeys(fitting)] if len(labels) > 1 else []
