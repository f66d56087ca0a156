"""Each row's confidence and whether it is wrong, where the rows hold a verdict or two labels to compare."""

import shlex
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl

from harn_eval.column_names import fold
from harn_eval.formats.batch import OTHER_TEXTS
from harn_eval.refusal import Choice, RefusalError, as_overrides, listed, quoted
from harn_eval.rows.checks import Checker, Mask
from harn_eval.rows.label_forms import as_labelled
from harn_eval.rows.placeholders import read_label
from harn_eval.rows.roles import Roles
from harn_eval.rows.scales import read_probability
from harn_eval.rows.sides import note_sides
from harn_eval.rows.survey import Clue
from harn_eval.stats.counts import Array
from harn_eval.study.keys import Study
from harn_eval.text import canonical

_YES_AND_NO = ({"true", "false"}, {"t", "f"}, {"yes", "no"}, {"y", "n"}, {"1", "0"})
LETTER_CASE = [
    Choice("letter case does not matter", {"data.label_case": "ignore"}),
    Choice("it does", {"data.label_case": "exact"}),
]


@dataclass
class Answers:
    confidence: pl.Series
    # Null where there is no label, or no answer.
    wrong: pl.Series
    # For each column that an answer needs: the reason to refuse a blank, and its values.
    needs: dict[str, tuple[str, pl.Series]] = field(default_factory=dict)
    expected: pl.Series | None = None
    predicted: pl.Series | None = None
    # One row of probabilities for each answer.
    options: Array | None = None
    # For a classifier of two classes whose confidence is that of its side: whether it answered the event.
    says_event: pl.Series | None = None


def nulls(check: Checker, dtype: type[pl.DataType]) -> pl.Series:
    return pl.Series([None], dtype=dtype).new_from_index(0, len(check.batch.frame))


def label_of(check: Checker, roles: Roles, role: str, among: Mask) -> tuple[pl.Series, pl.Series]:
    """A role's labels, and their vocabulary."""
    if role in roles.single:
        return read_label(check, roles.single[role], among)
    return nulls(check, pl.String), pl.Series(dtype=pl.String)


def judged_answers(check: Checker, roles: Roles, study: Study, among: Mask) -> Answers:
    answers = Answers(pl.Series(np.zeros(len(check.batch.frame))), nulls(check, pl.Boolean))
    answer, answer_words = roles.single.get("predicted"), pl.Series(dtype=pl.String)
    if answer or roles.kind == "labels" or study.level_order:
        expected, label_words = label_of(check, roles, "expected", among)
        predicted, answer_words = label_of(check, roles, "predicted", among)
        if answer and (roles.kind == "labels" or not study.level_order):
            answers.needs[answer] = ("missing_label", predicted)
        if answer and roles.kind == "labels":
            if OTHER_TEXTS in check.batch.frame:
                predicted = answer_words = as_labelled(check, expected, predicted, among)
            answers.wrong = _differ(check, expected, predicted, pl.concat([label_words, answer_words]), answer, among)
        answers.expected, answers.predicted = expected, predicted
    if "correct" in roles.single:
        words = (study.columns.correct_values, study.columns.wrong_values)
        remedy = "Name the words, as in 'columns.correct_values=[good]' 'columns.wrong_values=[bad,partial]'."
        answers.wrong = ~check.boolean(roles.single["correct"], among, remedy, words)
        _check_verdicts(check, roles, answers.wrong, among)
    if "confidence" in roles.single:
        read_confidence(check, roles, answers, among)
        note_sides(check, roles, study, answers.confidence, answers.wrong, among)
    return answers


def read_confidence(check: Checker, roles: Roles, answers: Answers, among: Mask) -> None:
    # Logits are those of the classes; a confidence beside them is a probability.
    scale = "probability" if roles.is_classifier and check.data.scale == "logit" else None
    answers.confidence = read_probability(check, roles.single["confidence"], among, scale)
    answers.needs[roles.single["confidence"]] = ("invalid_confidence", answers.confidence)


def _check_verdicts(check: Checker, roles: Roles, wrong: pl.Series, among: Mask) -> None:
    """A column that is merely named `correct` can be stale, or can hold the correct answer."""
    if "predicted" not in roles.witnesses:
        return
    column, answer = roles.single["correct"], roles.witnesses["predicted"]
    keep = f"Add {shlex.quote(f'columns.correct={column}')} if it says whether the answer is right"
    verdict = Choice(f"{quoted(column)} says whether the answer is right", {"columns.correct": column})
    if "expected" in roles.witnesses:
        expected, predicted = check.text(roles.witnesses["expected"]), check.text(answer)
        disagree = ((expected != predicted) != wrong) & among
        if disagree.any():  # Labels that differ only in case are the scorer's to judge.
            disagree &= wrong | (expected.str.to_lowercase() != predicted.str.to_lowercase())
        cause = f"disagrees with the columns {listed(list(roles.witnesses.values()))}"
        choices = [verdict, Choice("the labels are to be compared", {"columns.correct": "none"})]
        remedy = f"{keep}, or columns.correct=none to compare the labels."
        check.refuse(disagree, "label_mismatch", column, cause, remedy, choices)
    elif fold(column) == "correct":
        clue = check.survey.clue(SharedWords, column, answer)
        if not clue.differ:
            clue.merge(SharedWords(column, answer, *(_words(check.column(name)) for name in (column, answer))))


def _words(column: pl.Series) -> set[str]:
    return set(canonical(column.unique()).drop_nulls().str.to_lowercase().unique().head(3))


@dataclass
class SharedWords(Clue):
    """Whether a column named `correct` is written like the answers, as the correct answer would be."""

    column: str
    answer: str
    verdicts: set[str] = field(default_factory=set)
    answers: set[str] = field(default_factory=set)
    explains_faults = True

    @property
    def differ(self) -> bool:
        return not any(self.verdicts | self.answers <= pair for pair in _YES_AND_NO)

    def merge(self, other: Self) -> None:
        self.verdicts |= other.verdicts
        self.answers |= other.answers

    def doubt(self) -> RefusalError | None:
        if self.differ or not (self.verdicts and self.answers):
            return None
        name = quoted(self.column)
        choices = [
            Choice(f"{name} says whether the answer is right", {"columns.correct": self.column}),
            Choice(f"{name} is the true label", {"columns.expected": self.column}),
        ]
        cause = f"{name} has the same words as {quoted(self.answer)}, so it may hold the correct answer"
        remedy = " or ".join(as_overrides(choice.overrides) for choice in choices)
        return RefusalError("unmapped_columns", f"{cause}. Add {remedy}.", choices=choices)


def _however_typed(text: pl.Series) -> pl.Series:
    """Without the differences that come from typing: letter case, full-width letters and a final period."""
    if text.str.contains("[\uff01-\uff5e]").any():
        text = text.str.replace_many({chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)})
    return text.str.to_lowercase().str.strip_suffix(".")


def _differ(
    check: Checker, expected: pl.Series, predicted: pl.Series, words: pl.Series, column: str, among: Mask
) -> pl.Series:
    differ = expected != predicted
    case_cannot_matter = len(words) < len(differ) and _however_typed(words).n_unique() == words.n_unique()
    if check.data.label_case == "exact" or case_cannot_matter:
        return differ
    # Only the rows that differ can differ by case alone, and they are usually few.
    rows = differ.fill_null(False).arg_true()
    same_letters = _however_typed(expected.gather(rows)) == _however_typed(predicted.gather(rows))
    if not same_letters.any():
        return differ
    settled = differ.clone().scatter(rows.filter(same_letters), False)
    if check.data.label_case == "refuse":
        remedy = "Add data.label_case=ignore if they are the same label, or data.label_case=exact if not."
        cause = "differs from its label only in letter case, width or a final period"
        check.refuse(differ & ~settled & among, "label_mismatch", column, cause, remedy, LETTER_CASE)
    return settled
