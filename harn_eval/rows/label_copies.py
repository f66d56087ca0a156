"""Finds the groups, conditions and selectors that are known only once a row has its label."""

from dataclasses import dataclass, field
from typing import Self

import polars as pl

from harn_eval.rows import values
from harn_eval.rows.finder import LABEL_ROLES, ColumnFinder
from harn_eval.rows.survey import Clue, Survey
from harn_eval.text import canonical

_MOST_CLASSES = 5000
_FIRST_ROWS = 200
# Fewer rows pair off by chance.
_FEWEST_ROWS = 20


def label_columns(finder: ColumnFinder) -> list[str]:
    """The columns that hold a label, whether or not the study reads them."""
    return [name for role in LABEL_ROLES for name in finder.possible(role)]


@dataclass
class _Pairing:
    """Whether each value of one column goes with one value of another, and no other value does."""

    pairs: set[tuple[str, str]] = field(default_factory=set)
    rows: int = 0

    @property
    def is_broken(self) -> bool:
        return len(self.pairs) > _MOST_CLASSES or any(
            len(set(side)) < len(side) for side in zip(*self.pairs, strict=True)
        )

    @property
    def holds(self) -> bool:
        return not self.is_broken and len(self.pairs) > 1 and self.rows >= max(_FEWEST_ROWS, 2 * len(self.pairs))

    def add(self, first: pl.Series, second: pl.Series) -> None:
        both = pl.DataFrame({"first": canonical(first), "second": canonical(second)}).drop_nulls()
        self.pairs |= set(both.unique().head(_MOST_CLASSES + 1).iter_rows())
        self.rows += len(both)


@dataclass
class LabelCopy(Clue):
    """Whether a column that the study names is the label, under this name or another."""

    name: str
    is_label: bool = False
    with_labels: dict[str, _Pairing] = field(default_factory=dict)

    def merge(self, other: Self) -> None:
        self.is_label |= other.is_label
        for kind, theirs in other.with_labels.items():
            own = self.with_labels.setdefault(kind, _Pairing())
            own.pairs |= theirs.pairs
            own.rows += theirs.rows

    @property
    def is_copy(self) -> bool:
        holding = {kind: pairing for kind, pairing in self.with_labels.items() if pairing.holds}
        if "correct" in holding:
            # One group can be all right and another all wrong. A copy of the verdict also reads as one.
            words = pl.Series([word for word, _ in holding["correct"].pairs])
            if values.booleans(words).has_nulls():
                del holding["correct"]
        # What follows the answer too is known without the label.
        return self.is_label or (bool(holding) and "predicted" not in holding)


def note_label_copies(survey: Survey, finder: ColumnFinder, named: dict[str, str], labels: dict[str, str]) -> None:
    """`named` has the column of each name to look at, and `labels` that of each label role and of `predicted`."""
    frame = finder.batch.frame
    labels = {role: name for role in (*LABEL_ROLES, "predicted") for name in finder.possible(role)[:1]} | labels
    labels = {role: name for role, name in labels.items() if values.is_scalar(frame[name])}
    is_label = {*label_columns(finder), *(name for role, name in labels.items() if role != "predicted")}
    compared = "correct" not in labels and labels.keys() >= {"expected", "predicted"}
    for name, column in named.items():
        clue = survey.clue(LabelCopy, name)
        clue.is_label |= column in is_label
        if clue.is_label or not values.is_scalar(frame[column]):
            continue
        # The first rows nearly always break a pairing, and more rows cannot mend it.
        for rows in (frame.head(_FIRST_ROWS), frame.slice(_FIRST_ROWS)):
            for role in (*labels, *(["correct"] if compared else [])):
                pairing = clue.with_labels.setdefault(role, _Pairing())
                if len(rows) and not pairing.is_broken:
                    pairing.add(rows[column], rows[labels[role]] if role in labels else _agree(rows, labels))


def _agree(rows: pl.DataFrame, labels: dict[str, str]) -> pl.Series:
    return canonical(rows[labels["expected"]]) == canonical(rows[labels["predicted"]])


def from_label(survey: Survey) -> list[str]:
    return [clue.name for clue in survey.of_kind(LabelCopy) if clue.is_copy]
