"""Dates such as 01/02/2024, which could have the day or the month first. All the dates of a run have one order."""

from dataclasses import dataclass

from harn_eval.checks.profile import Profiles
from harn_eval.refusal import Choice, RefusalError
from harn_eval.rows.parse import ParsedRows


class MonthFirstError(RefusalError):
    """Some dates were read with the day first, and others prove that the month is. Reading again will mend it."""


@dataclass(frozen=True)
class _Dates:
    # `dmy` or `mdy` for those that prove their order, and `guessed` for those that were taken to be `dmy`.
    kind: str


def observe(rows: ParsedRows, profiles: Profiles) -> None:
    for column, clues in rows.cells.date_clues.items():
        for kind, where in clues.items():
            if kind != "either":
                profiles[_Dates(kind)].flag(rows.cells, column, where)
            elif "mdy" not in clues:
                profiles[_Dates("guessed")].flag(rows.cells, column, where)


def check(profiles: Profiles) -> RefusalError | None:
    first = {dates.kind: profile.first_flagged for dates, profile in profiles.of(_Dates).items()}
    remedy = "Set data.date_order to dmy or mdy"
    if "dmy" in first and "mdy" in first:
        cause = f"{first['dmy']} has the day first, but {first['mdy']} has the month first"
        detail = f"{cause}. {remedy}, and rewrite the dates that are the other way."
        return RefusalError("ambiguous_date", detail, has_place=True)
    if "guessed" not in first or "dmy" in first:
        return None
    detail = f"{first['guessed']} could have the day or the month first. {remedy}."
    if "mdy" in first:
        choices = [Choice("the month is first", {"data.date_order": "mdy"})]
        return MonthFirstError("ambiguous_date", detail, choices=choices, has_place=True)
    return RefusalError("ambiguous_date", detail, has_place=True)
