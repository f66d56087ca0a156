"""Outcomes that do not say which of them is the event that a probability is of."""

from dataclasses import dataclass

import polars as pl

from harn_eval.checks.profile import Profile, Profiles
from harn_eval.column_names import fold
from harn_eval.refusal import Choice, RefusalError, quote, quote_all
from harn_eval.rows import values
from harn_eval.rows.layouts import EVENT
from harn_eval.rows.parse import ParsedRows
from harn_eval.rows.spec import ReadSpec
from harn_eval.text import canonicalise, canonicalise_all

_MOST_EVENTS_OFFERED = 4


@dataclass(frozen=True)
class _Outcomes:
    probability: str
    outcome: str
    event: str | None


def observe(rows: ParsedRows, profiles: Profiles) -> None:
    columns = rows.roles.columns
    if rows.roles.layout is EVENT and "outcome" in columns:
        profile = profiles[_Outcomes(columns["probability"], columns["outcome"], rows.roles.event)]
        profile.add(rows.cells, {"outcome": rows.cells.raw(columns["outcome"])}, rows.attempted)


def check(profiles: Profiles, spec: ReadSpec) -> RefusalError | None:
    found = profiles.of(_Outcomes).items()
    return next(filter(None, (_check_one(columns, profile, spec) for columns, profile in found)), None)


def _list_words(columns: _Outcomes, profile: Profile) -> list[str]:
    seen = canonicalise(profile.values("outcome")).drop_nulls().unique().sort()
    return (seen if columns.event else seen.filter(~values.is_blank(seen))).to_list()


def list_two_outcomes(profiles: Profiles) -> list[str]:
    """The words for the event and for its absence. Where there are more, they stay out of the run folder."""
    words = sorted(word for found in profiles.of(_Outcomes).items() for word in _list_words(*found))
    spellings = {word.lower(): word for word in words}
    return sorted(spellings.values()) if len(spellings) <= 2 else []


def _check_one(columns: _Outcomes, profile: Profile, spec: ReadSpec) -> RefusalError | None:
    words = _list_words(columns, profile)
    lowered, name = {word.lower() for word in words}, quote(columns.outcome)
    if columns.event:
        # While labels are pending, the first may all be of the other class.
        is_too_early = len(words) <= (1 if spec.labels_are_pending else 0)
        if canonicalise_all([columns.event])[0].lower() in lowered or is_too_early or not profile.is_complete:
            return None
        cause = f"columns.event: {quote(columns.event)} is none of the values of {name}, {quote_all(words)}"
        return RefusalError("label_mismatch", f"{cause}. Name one of them.", choices=_events(columns, words))
    if lowered & values.VERDICT_WORDS and not spec.names_any(("probability", "outcome")):
        as_verdict = {"columns.correct": columns.outcome, "columns.confidence": columns.probability}
        as_event = {"columns.probability": columns.probability, "columns.outcome": columns.outcome}
        choices = [
            Choice(f"{quote(columns.probability)} is the probability that the answer is right", as_verdict),
            Choice(describe_event(columns.probability, columns.outcome), as_event),
        ]
        cause = f"{name} holds {quote_all(words)}, which could judge an answer or be an event"
        return RefusalError("unmapped_columns", f"{cause}. Say which.", choices=choices)
    if {"-1", "0"} <= lowered:
        choices = [Choice("-1 means no label", {"data.blank_values": ["-1"]}), *_events(columns, ["1"])]
        return RefusalError("ambiguous_value", f"{name} holds both -1 and 0. Say what -1 is.", choices=choices)
    if len(words) <= 2 and values.event_words(pl.Series(words, dtype=pl.String)).has_nulls():
        detail = f"{name} holds {quote_all(words)}, which are not true and false. Name the event, with columns.event."
        return RefusalError("invalid_boolean", detail, choices=_events(columns, words))
    return None


def _events(columns: _Outcomes, words: list[str]) -> list[Choice]:
    """A class in the probability's name comes first, and then the last, as in scikit-learn."""
    parts = f"_{fold(columns.probability).replace('.', '_')}_"
    ranked = sorted(words, key=lambda word: (f"_{fold(word)}_" in parts, word), reverse=True)
    return [Choice(f"the event is {quote(word)}", {"columns.event": word}) for word in ranked[:_MOST_EVENTS_OFFERED]]


def describe_event(probability: str, outcome: str | None, event: str | None = None) -> str:
    what = f"{quote(outcome)} is {quote(event) if event else 'the event'}" if outcome else "the event happens"
    return f"{quote(probability)} is the probability that {what}"
