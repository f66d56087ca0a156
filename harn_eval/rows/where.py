"""Which rows `data.where` keeps."""

from dataclasses import replace
from typing import Self

import polars as pl

from harn_eval.formats.batch import Batch
from harn_eval.formats.where import meets, named_values
from harn_eval.refusal import RefusalError, listed, quoted
from harn_eval.rows.checks import Checker
from harn_eval.rows.finder import ColumnFinder
from harn_eval.rows.label_copies import note_label_copies
from harn_eval.rows.survey import Clue, Survey
from harn_eval.study.keys import Study

_MOST_SHOWN = 12


def checker_of(batch: Batch, study: Study, survey: Survey | None = None) -> Checker:
    """A checker of the rows that data.where keeps. Its `kept` says which those are, and is None for all."""
    whole = Checker(batch, study.data, survey)
    whole.survey.place = whole.survey.place or batch.locate(0)
    if not study.data.where:
        return whole
    finder, kept = ColumnFinder(study, batch), pl.repeat(True, len(batch.frame), eager=True)
    try:
        columns = {name: finder.column(name, "data.where") for name in study.data.where}
    except RefusalError as error:
        raise batch.placed(error) from None
    for name, condition in study.data.where.items():
        text = whole.text(columns[name])
        kept &= meets(condition, text)
        whole.survey.clue(Matches, name, *named_values(condition)).add(text.fill_null("").unique())
    if not finder.serving:
        note_label_copies(whole.survey, finder, columns, {})
    rows = kept.arg_true()

    def among_kept(opening: slice) -> slice:
        return slice(*(int(kept[:end].sum()) for end in (opening.start, opening.stop)))

    openings = {path: among_kept(opening) for path, opening in batch.openings.items()}
    some = replace(batch, frame=batch.frame.filter(kept), locate=lambda row: batch.locate(rows[row]), openings=openings)
    return Checker(some, study.data, whole.survey, kept)


class Matches(Clue):
    """A value that no row has is a slip, and would leave out rows that were meant, or keep others."""

    explains_faults = True

    def __init__(self, name: str, *values: str) -> None:
        self.name, self.unmatched, self.examples = name, set(values), set[str]()

    def add(self, seen: pl.Series) -> None:
        self.unmatched -= set(seen.filter(seen.is_in([*self.unmatched])))
        self.examples = set(sorted({*self.examples, *seen.bottom_k(_MOST_SHOWN)})[:_MOST_SHOWN])

    def merge(self, other: Self) -> None:
        self.unmatched &= other.unmatched
        self.examples |= other.examples

    def doubt(self) -> RefusalError | None:
        if not self.unmatched:
            return None
        cause = f"data.where: no row has {listed(sorted(self.unmatched))} in {quoted(self.name)}"
        examples = listed(sorted(self.examples)[:_MOST_SHOWN], _MOST_SHOWN)
        return RefusalError("invalid_options", f"{cause}. Name values that it holds, such as {examples}.")
