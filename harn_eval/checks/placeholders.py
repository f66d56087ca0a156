"""A word such as NA among the labels or answers, which could be a label or stand for none."""

from dataclasses import dataclass

from harn_eval.checks.profile import Profiles
from harn_eval.refusal import Choice, RefusalError, quote_all
from harn_eval.rows.parse import ParsedRows
from harn_eval.rows.spec import ReadSpec
from harn_eval.rows.values import PLACEHOLDERS


@dataclass(frozen=True)
class _Placeholders:
    """Those of all columns together."""


def observe(rows: ParsedRows, profiles: Profiles) -> None:
    cells = rows.cells
    if cells.spec.data.blank_values is not None:
        return
    for column in cells.label_columns:
        text, words = cells.label(column)
        if words.is_in(PLACEHOLDERS).any():
            found = text.is_in(PLACEHOLDERS) & rows.attempted
            profiles[_Placeholders()].add(cells, {"word": text}, found)
            profiles[_Placeholders()].flag(cells, column, found)


def check(profiles: Profiles, spec: ReadSpec) -> RefusalError | None:
    profile = profiles[_Placeholders()]
    if not profile.flagged:
        return None
    words = sorted(profile.values("word"))
    choices = [
        Choice(f"{quote_all(words)} means that there is none", {"data.blank_values": words}),
        Choice("it is a label like any other", {"data.blank_values": []}),
    ]
    detail = f"{profile.first_flagged} could be a label, or stand for none. Say which with data.blank_values."
    return RefusalError("ambiguous_value", detail, profile.flagged, choices, has_place=True)
