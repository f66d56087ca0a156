"""Words that stand where a label or an answer is absent."""

from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from harn_eval.refusal import Choice, RefusalError, listed
from harn_eval.rows import values
from harn_eval.rows.checks import Checker, Mask
from harn_eval.rows.finder import LABEL_ROLES, ColumnFinder
from harn_eval.rows.roles import Roles
from harn_eval.rows.survey import Clue
from harn_eval.study.keys import Study
from harn_eval.tally.cells import Status
from harn_eval.text import canonical, canonical_list, canonical_with_vocabulary

# As R, pandas, Excel, SQL and PyTorch write them. Each is also somebody's real label.
PLACEHOLDERS = [
    *("NA", "<NA>", "N/A", "n/a", "NaN", "nan", "NaT", "None", "NULL", "null", "\\N", "-100"),
    *("#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"),
]


def clear_blank_values(check: Checker, roles: Roles, *, serving: bool) -> None:
    """Empty the cells that hold one of data.blank_values."""
    words = check.data.blank_values
    if words is None and serving:  # The certified rows had none of them, or they would have been asked about.
        words = PLACEHOLDERS
    if not words:
        return
    # A score that happens to equal one of them is still a score.
    not_numbers = pl.Series(words).filter(values.numbers(pl.Series(words)).is_null()).to_list()
    meant = dict.fromkeys((*LABEL_ROLES, "predicted"), words) | dict.fromkeys(
        ("confidence", "probability"), not_numbers
    )
    cleared = {
        name: values.without(check.column(name), meant[role]) for role, name in roles.single.items() if meant.get(role)
    }
    check.batch = replace(check.batch, frame=check.batch.frame.with_columns(**cleared))


def credits_blank_answers(check: Checker, rows: pl.DataFrame, study: Study) -> bool:
    """Whether a verdict or a grade speaks for an answer that a policy would take for none, such as an empty field.

    A policy that reviewed those would be left with rows that err more than the certified ones.
    """
    for name in ColumnFinder(study, check.batch).possible("predicted")[:1]:
        answers, words = check.batch.frame[name], study.data.blank_values
        if not values.is_scalar(answers):
            return True
        status = rows.get_column("status", default=pl.Series([int(Status.ANSWERED)]))
        loss = rows.get_column("shortfall", default=rows["wrong"]).cast(pl.Float64)
        credited = ((status == int(Status.ANSWERED)) & (loss < 1)) | (status == int(Status.UNLABELLED))
        blank = canonical(answers).is_in(canonical_list(PLACEHOLDERS if words is None else words)).fill_null(True)
        return (blank & credited).any()
    return False


def read_label(check: Checker, name: str, among: Mask) -> tuple[pl.Series, pl.Series]:
    """A column of labels or answers as canonical text, and a series that holds each of its values."""
    text, vocabulary = canonical_with_vocabulary(check.column(name))
    if check.data.blank_values is None and vocabulary.is_in(PLACEHOLDERS).any():
        found, clue = text.is_in(PLACEHOLDERS).fill_null(False) & among, check.survey.clue(Placeholders)
        clue.merge(
            Placeholders(set(text.filter(found).unique()), int(found.sum()), clue.example or check.cell(name, found))
        )
    return text, vocabulary


@dataclass
class Placeholders(Clue):
    words: set[str] = field(default_factory=set)
    cells: int = 0
    example: str = ""
    explains_faults = has_place = True

    def merge(self, other: Self) -> None:
        self.words |= other.words
        self.cells += other.cells
        self.example = self.example or other.example

    def doubt(self) -> RefusalError | None:
        if not self.words:
            return None
        words = sorted(self.words)
        choices = [
            Choice(f"{listed(words)} means that there is none", {"data.blank_values": words}),
            Choice("it is a label like any other", {"data.blank_values": []}),
        ]
        detail = f"{self.example} could be a label, or stand for none. Say which with data.blank_values."
        return RefusalError("ambiguous_value", detail, self.cells, choices)
