"""A column that no key names, but that could change what the rows are evidence of."""

from dataclasses import dataclass

from harn_eval.checks.profile import Profiles
from harn_eval.column_names import fold, usual_names
from harn_eval.refusal import Choice, RefusalError, quoted
from harn_eval.rows import values
from harn_eval.rows.parse import ParsedRows
from harn_eval.rows.spec import ROLES, ReadSpec

_NAMES_IN_A_QUERY = {name for role in ROLES if role != "id" for name in usual_names(role)}


@dataclass(frozen=True)
class _Counts:
    """A column named `count`, which as often counts words or tokens as rows. Values other than 1 are flagged."""

    column: str
    # A query that adds rows up keeps no column but those that it grouped by.
    is_from_a_query: bool


def observe(rows: ParsedRows, profiles: Profiles) -> None:
    cells, finder = rows.cells, rows.cells.finder
    if cells.spec.columns.count is None and "count" not in rows.roles.columns and finder.has("count"):
        column = finder.require("count", "columns.count")
        if column not in rows.roles.columns.values():
            is_from_a_query = all(fold(name) in _NAMES_IN_A_QUERY for name in finder.names)
            profiles[_Counts(column, is_from_a_query)].flag(
                cells, column, values.numbers(cells.raw(column)).ne_missing(1)
            )


def check(profiles: Profiles, spec: ReadSpec) -> RefusalError | None:
    for counts, profile in profiles.of(_Counts).items():
        if profile.flagged:
            choices = [
                Choice("each row is one answer", {"columns.count": "none"}),
                Choice("each row stands for that many answers", {"columns.count": counts.column}),
            ]
            cause = f"{quoted(counts.column)} could say how many rows each row stands for"
            choices = choices[::-1] if counts.is_from_a_query else choices
            return RefusalError("unmapped_columns", f"{cause}. Say whether, with columns.count.", choices=choices)
    return None
