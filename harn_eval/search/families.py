"""Finds the columns that give a score to each class of a true label."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from harn_eval.column_names import fold
from harn_eval.search.columns import Column
from harn_eval.stats.counts import Array


@dataclass(frozen=True)
class Family:
    # The column of each class, and the one column of lists that holds them all, if there is one.
    columns: dict[str, str]
    of_lists: str | None
    scores: Array
    name_points: float
    # Whether the columns are named for their classes. Otherwise they are matched by their order.
    is_named: bool

    @property
    def adds_up(self) -> bool:
        return bool(np.nanmedian(np.abs(self.scores.sum(axis=1) - 1)) < 0.02)

    @property
    def scale(self) -> str:
        if np.nanmin(self.scores) >= 0 and np.nanmax(self.scores) <= 1.001:
            return "probability"
        if np.nanmedian(np.abs(self.scores.sum(axis=1) - 100)) < 2:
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


def find_families(columns: list[Column], truth: Column) -> Iterator[Family]:
    numeric = {column.name: column for column in columns if column.numbers is not None and column is not truth}
    numeric = {name: column for name, column in numeric.items() if not set(column.vocabulary) <= {"0", "1"}}
    for names in _named_for_classes(list(numeric), truth.vocabulary):
        scores = np.column_stack([numeric[name].numbers for name in names.values()])  # type: ignore[misc]
        yield Family(names, None, scores, numeric[next(iter(names.values()))].points("score"), is_named=True)
    matrices = {column.name: column for column in columns if column.matrix is not None}
    for names_in_order in _numbered([name for name in numeric if name.rpartition(".")[0] not in matrices]):
        scores = np.column_stack([numeric[name].numbers for name in names_in_order])  # type: ignore[misc]
        for classes in _class_orders(truth, len(names_in_order)):
            names = dict(zip(classes, names_in_order, strict=True))
            yield Family(names, None, scores, numeric[names_in_order[0]].points("score"), is_named=False)
    for name, column in matrices.items():
        assert column.matrix is not None
        for classes in _class_orders(truth, column.matrix.shape[1]):
            names = {label: f"{name}.{index}" for index, label in enumerate(classes)}
            yield Family(names, name, column.matrix, column.points("score"), is_named=False)


def _named_for_classes(names: list[str], labels: list[str]) -> Iterator[dict[str, str]]:
    """Names that differ only in a label, as `p_cat` and `p_dog` do."""
    folded = {fold(name): name for name in names}
    if not 2 <= len(labels) <= len(names):
        return
    first = fold(labels[0])
    for before, _, after in (name.rpartition(first) for name in folded if first in name):
        members = {label: folded.get(before + fold(label) + after, "") for label in labels}
        if not all(members.values()):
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


def _class_orders(truth: Column, count: int) -> list[list[str]]:
    """The classes from 0, from 1, in the order of numbers and in the order of text."""
    labels = truth.vocabulary
    orders = [[str(number) for number in range(start, start + count)] for start in (0, 1)]
    if all(re.fullmatch(r"-?[0-9]+", label) for label in labels):
        orders.append(sorted(labels, key=int))
    orders.append(labels)
    fitting = (tuple(order) for order in orders if len(order) == count and set(labels) <= set(order))
    return [list(order) for order in dict.fromkeys(fitting)] if len(labels) > 1 else []
