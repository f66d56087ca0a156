"""Answers from the probability of an event."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl

from harn_eval.column_names import fold
from harn_eval.refusal import Choice, RefusalError, listed, quoted
from harn_eval.rows import values
from harn_eval.rows.checks import Checker, Mask
from harn_eval.rows.finder import declared
from harn_eval.rows.judged import LETTER_CASE, Answers, nulls, read_confidence
from harn_eval.rows.placeholders import read_label
from harn_eval.rows.proposals import event_meaning
from harn_eval.rows.roles import Roles
from harn_eval.rows.scales import DECIMALS, read_probability, series
from harn_eval.rows.survey import Clue
from harn_eval.study.keys import Study
from harn_eval.text import canonical, canonical_list

_MOST_WORDS = 50
NO_OWN_ANSWER = Choice("that column is not the model's answer", {"columns.predicted": "none"})


def forecast_answers(check: Checker, roles: Roles, study: Study, among: Mask) -> Answers:
    """The answer is the model's own, or else the likelier side. Its confidence is that side's probability."""
    column = roles.single["probability"]
    probability = read_probability(check, column, among)
    happened, says_event = nulls(check, pl.Boolean), probability >= 0.5
    needs = {column: ("invalid_confidence", probability)}
    if "outcome" in roles.single:
        happened = _is_event(check, roles, "outcome", among)
        _note_outcomes(check, roles, study, among)
    if own := roles.single.get("predicted"):
        says_event = _is_event(check, roles, "predicted", among)
        needs[own] = ("missing_label", says_event)
        if roles.event and "outcome" in roles.single:
            _check_two_classes(check, roles, ~says_event & ~happened & among)
    complement = series((1 - probability).to_numpy().round(DECIMALS))
    confidence = probability.zip_with(says_event.fill_null(True), complement)
    answers = Answers(confidence, says_event != happened, needs, says_event=says_event)
    if study.selectors or study.fit.signals:
        answers.options = np.column_stack([confidence.to_numpy(), 1 - confidence.to_numpy()])
    if "predicted" in roles.keys:
        sides = {True: roles.event, False: f"not {roles.event}"} if roles.event else {True: "1", False: "0"}
        answers.predicted = says_event.replace_strict(sides, default=None, return_dtype=pl.String)
    if "confidence" in roles.single:
        read_confidence(check, roles, answers, among)
        answers.says_event = None
    return answers


def _is_event(check: Checker, roles: Roles, role: str, among: Mask) -> pl.Series:
    name = roles.single[role]
    if not roles.event:
        read = values.event_words(check.column(name))
        if read.has_nulls():
            remedy = "It is 1 if the event happened and 0 if not. Otherwise name the event, with columns.event."
            choices = [NO_OWN_ANSWER] if role == "predicted" else []
            cause = "is not true or false"
            check.refuse(check.unreadable(name, read, among), "invalid_boolean", name, cause, remedy, choices)
        return read
    (event,) = canonical_list([roles.event])
    text, vocabulary = read_label(check, name, among)
    is_event = text == event
    if (
        check.data.label_case == "exact"
        or not ((vocabulary.str.to_lowercase() == event.lower()) & (vocabulary != event)).any()
    ):
        return is_event
    in_any_case = text.str.to_lowercase() == event.lower()
    if check.data.label_case == "refuse":
        cause, remedy = f"differs from the event {quoted(event)} only in letter case", "Set data.label_case."
        check.refuse(in_any_case & ~is_event & among, "label_mismatch", name, cause, remedy, LETTER_CASE)
    return in_any_case


def _check_two_classes(check: Checker, roles: Roles, neither_is_event: pl.Series) -> None:
    """An answer of one other class is not right about a row of a third."""
    answer, outcome = (check.text(roles.single[role]).str.to_lowercase() for role in ("predicted", "outcome"))
    cause = f"is neither the event {quoted(roles.event)} nor the outcome of its row"
    remedy = "Write the answers like the outcomes. For over two classes, use columns.probabilities."
    where = neither_is_event & (answer != outcome)
    check.refuse(where, "label_mismatch", roles.single["predicted"], cause, remedy, [NO_OWN_ANSWER])


def _note_outcomes(check: Checker, roles: Roles, study: Study, among: Mask) -> None:
    outcome = check.column(roles.single["outcome"])
    is_guess = not (declared(study, "probability") or declared(study, "outcome") or roles.event)
    names = roles.single["probability"], roles.single["outcome"]
    clue = check.survey.clue(Outcomes, *names, roles.event, is_guess, study.data.unlabelled == "pending")
    seen = canonical((outcome if isinstance(among, bool) else outcome.filter(among)).unique()).drop_nulls()
    clue.words |= set(seen.filter(~values.is_blank(seen) | bool(roles.event)).sort().head(_MOST_WORDS))
    clue.words |= set(seen.filter(seen.str.to_lowercase() == canonical_list([roles.event or ""])[0].lower()))


@dataclass
class Outcomes(Clue):
    """The values of a forecast's outcome, which have to say what the event is."""

    probability: str
    outcome: str
    event: str | None
    is_guess: bool
    pending: bool
    words: set[str] = field(default_factory=set)
    explains_faults = True

    def merge(self, other: Self) -> None:
        self.words |= other.words

    def doubt(self) -> RefusalError | None:
        words, column = sorted(self.words), quoted(self.outcome)
        lowered, meanings = {word.lower() for word in words}, values.event_words(pl.Series(words, dtype=pl.String))
        if self.event:
            # The first labels may all be of the other class.
            if canonical_list([self.event])[0].lower() in lowered or len(words) <= self.pending:
                return None
            cause = f"columns.event: {quoted(self.event)} is none of the values of {column}, {listed(words)}"
            return RefusalError("label_mismatch", f"{cause}. Name one of them.", choices=self._events(words))
        if self.is_guess and lowered & values.VERDICT_WORDS:
            as_verdict = {"columns.correct": self.outcome, "columns.confidence": self.probability}
            as_event = {"columns.probability": self.probability, "columns.outcome": self.outcome}
            choices = [
                Choice(f"{quoted(self.probability)} is the probability that the answer is right", as_verdict),
                Choice(event_meaning(self.probability, self.outcome), as_event),
            ]
            cause = f"{column} holds {listed(words)}, which could judge an answer or be an event"
            return RefusalError("unmapped_columns", f"{cause}. Say which.", choices=choices)
        if {"-1", "0"} <= self.words:
            choices = [Choice("-1 means no label", {"data.blank_values": ["-1"]}), *self._events(["1"])]
            return RefusalError("ambiguous_value", f"{column} holds both -1 and 0. Say what -1 is.", choices=choices)
        if len(words) <= 2 and meanings.has_nulls():
            cause = f"{column} holds {listed(words)}, which are not true and false"
            return RefusalError(
                "invalid_boolean", f"{cause}. Name the event, with columns.event.", 0, self._events(words)
            )
        return None

    def _events(self, words: list[str]) -> list[Choice]:
        """A class in the probability's name comes first, and then the last, as in scikit-learn."""
        parts = f"_{fold(self.probability).replace('.', '_')}_"
        ranked = sorted(words, key=lambda word: (f"_{fold(word)}_" in parts, word), reverse=True)[:4]
        return [Choice(f"the event is {quoted(word)}", {"columns.event": word}) for word in ranked]
