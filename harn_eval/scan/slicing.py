"""The columns that errors are broken down by."""

import polars as pl

from harn_eval import limits
from harn_eval.column_names import fold
from harn_eval.refusal import RefusalError, quoted
from harn_eval.rows.checks import Checker
from harn_eval.rows.finder import ColumnFinder
from harn_eval.rows.label_copies import note_label_copies
from harn_eval.rows.roles import Roles
from harn_eval.study.keys import Study
from harn_eval.tally.cells import SLICE


def slice_columns(check: Checker, roles: Roles, study: Study) -> list[pl.Series]:
    """Those that the study names, or else the format's own."""
    if study.slices is None:
        keys = {fold(name) for name in roles.keys}
        return [check.text(name).alias(SLICE + name) for name in check.batch.slices if name not in keys]
    finder = ColumnFinder(study, check.batch)
    columns = {name: finder.column(name, "slices") for name in study.slices}
    found = [check.text(column).fill_null("").alias(SLICE + name) for name, column in columns.items()]
    for name, values in zip(columns, found, strict=True):
        refuse_many_values(name, values.n_unique())
    # The boundary has looked at the columns that bear on a certificate.
    if others := {
        name: columns[name] for name in columns.keys() - {*roles.keys, *roles.selectors, *(study.data.where or {})}
    }:
        note_label_copies(check.survey, finder, others, {})
    return found


def refuse_many_values(name: str, count: int) -> None:
    if count > limits.SLICE_VALUES:
        cause = f"{quoted(name)} has over {limits.SLICE_VALUES:,} values, the limit"
        raise RefusalError("invalid_options", f"slices: {cause}. Slice by a coarser column, or name it in `show`.")
