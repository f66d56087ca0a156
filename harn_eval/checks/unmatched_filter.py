"""A value in data.where that no row has. Such a slip would leave out rows that were meant, or keep others."""

from dataclasses import dataclass

from harn_eval.checks.profile import Profiles
from harn_eval.formats.batch import list_named_values
from harn_eval.refusal import RefusalError, quote, quote_all
from harn_eval.rows.cells import CellReader
from harn_eval.rows.spec import ReadSpec

_MOST_SHOWN = 12


@dataclass(frozen=True)
class _Values:
    column: str
    # Whether these are only the values that data.where names, which a sample of many values could miss.
    are_named: bool


def observe_unfiltered(cells: CellReader, profiles: Profiles) -> None:
    for name, condition in (cells.spec.data.where or {}).items():
        named, matched = list_named_values(condition), profiles[_Values(name, are_named=True)]
        if len(matched.counts) < len(set(named)):
            text = cells.text(cells.finder.lookup(name, "data.where")).fill_null("")
            matched.add(cells, {"value": text}, text.is_in(named))
            profiles[_Values(name, are_named=False)].add(cells, {"value": text})


def check(profiles: Profiles, spec: ReadSpec) -> RefusalError | None:
    for name, condition in (spec.data.where or {}).items():
        matched, present = (profiles[_Values(name, are_named)].values("value") for are_named in (True, False))
        if len(present) and (unmatched := set(list_named_values(condition)) - set(matched)):
            cause = f"data.where: no row has {quote_all(sorted(unmatched))} in {quote(name)}"
            examples = quote_all(sorted(present)[:_MOST_SHOWN], _MOST_SHOWN)
            return RefusalError("invalid_options", f"{cause}. Name values that it holds, such as {examples}.")
    return None
