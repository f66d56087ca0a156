"""Decides whether an extracted value equals the truth. An ambiguous pair is never called equal."""

import re
import unicodedata
from collections.abc import Hashable, Iterable
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple, get_args

from harn_eval.formats.batch import ReaderOptions
from harn_eval.formats.dates import Order, read_date
from harn_eval.refusal import RefusalError, RefusalReason, quote

Value = str | float | None
CURRENCY = re.compile(r"[$€£¥₹]")
# A number with a leading zero is an identifier. A lone `1,234` is left as text: the comma could be a decimal mark.
NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d+)?|[1-9]\d{0,2}((,\d{3})+\.\d+|(,\d{3}){2,}))", re.ASCII)


class Convention(NamedTuple):
    date_order: Order | None
    ignore_case: bool

    def normalise(self, values: tuple[Value, ...]) -> Hashable:
        return tuple(_normalise(value, *self) for value in values)


class ValueComparer:
    def __init__(self, data: ReaderOptions) -> None:
        self.convention = Convention(data.date_order, data.label_case == "ignore")
        # Conventions that the study has neither chosen nor ruled out, each with its refusal.
        self._undecided: list[tuple[Convention, RefusalReason, str]] = []
        if data.label_case == "refuse":
            remedy = "differ only in letter case. Set data.label_case to ignore or exact."
            self._undecided.append((self.convention._replace(ignore_case=True), "label_mismatch", remedy))
        if data.date_order is None:
            remedy = "may be the same date. Set data.date_order to dmy or mdy."
            self._undecided += [
                (self.convention._replace(date_order=order), "ambiguous_date", remedy) for order in get_args(Order)
            ]

    def are_equal(self, extracted: Value, truth: Value, address: str) -> bool:
        if extracted == truth and type(extracted) is type(truth):
            return True
        if self.convention.normalise((extracted,)) != self.convention.normalise((truth,)):
            self.refuse_if_ambiguous([(extracted,)], [(truth,)], address)
            return False
        return len(set(CURRENCY.findall(f"{extracted}{truth}"))) < 2

    def refuse_if_ambiguous(
        self, extracted: list[tuple[Value, ...]], truths: list[tuple[Value, ...]], address: str
    ) -> None:
        """Refuse unmatched values that would match under a setting that the study has left open."""
        if not (extracted and truths):
            return
        for convention, reason, remedy in self._undecided:
            by_meaning = {convention.normalise(truth): truth for truth in truths}
            for values in extracted:
                if truth := by_meaning.get(convention.normalise(values)):
                    pair = f"{quote(format_values(values))} and the truth {quote(format_values(truth))}"
                    raise RefusalError(reason, f"cell {quote(address, 200)}: {pair} {remedy}")


def format_values(values: Iterable[Value]) -> str:
    return ", ".join(map(str, values))


@lru_cache(maxsize=1 << 16, typed=True)
def _normalise(value: Value, date_order: Order | None, ignore_case: bool) -> Hashable:
    if value is None:
        return None
    if not isinstance(value, str):
        return str(value).lower() if isinstance(value, bool) else Decimal(repr(value))
    text = unicodedata.normalize("NFC", " ".join(value.split()))
    amount = re.sub(rf"^([-+]?){CURRENCY.pattern} ?| ?{CURRENCY.pattern}$", r"\1", text, count=1)
    if NUMBER.fullmatch(amount):
        return Decimal(amount.replace(",", ""))
    if ignore_case or text.lower() in ("true", "false"):
        text = text.casefold()
    return read_date(text, date_order) or text
