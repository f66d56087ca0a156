"""Each row's confidence and whether it is wrong, from any of the four layouts."""

import shlex
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from harn_eval.refusal import RefusalError, listed, quoted
from harn_eval.sources.batch import fold
from harn_eval.sources.rows.checks import Checker, Mask
from harn_eval.sources.rows.roles import Roles
from harn_eval.stats.counts import Array
from harn_eval.study.keys import Study
from harn_eval.tally.text import canonical, canonical_list, canonical_with_vocabulary

# Probabilities that were rounded to two decimals can add up to a little over 1.
_ROUNDING_PER_OPTION = 0.005
# Decimals kept after a subtraction, so that 1 - 0.07 is the 0.93 that a threshold means.
DECIMALS = 15
_YES_AND_NO = ({"true", "false"}, {"t", "f"}, {"yes", "no"}, {"y", "n"}, {"1", "0"})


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


def read_answers(check: Checker, roles: Roles, study: Study, among: Mask) -> Answers:
    read = {"options": _from_options, "forecast": _from_forecast}.get(roles.kind, _from_confidence)
    return read(check, roles, study, among)


def _nulls(check: Checker, dtype: type[pl.DataType]) -> pl.Series:
    return pl.Series(dtype=dtype).clear(len(check.batch.frame))


def _label(check: Checker, roles: Roles, role: str) -> tuple[pl.Series, pl.Series]:
    """The labels, and their vocabulary."""
    column = check.column(roles.single[role]) if role in roles.single else _nulls(check, pl.String)
    return canonical_with_vocabulary(column)


def _from_confidence(check: Checker, roles: Roles, study: Study, among: Mask) -> Answers:
    answers = Answers(pl.Series(np.zeros(len(check.batch.frame))), _nulls(check, pl.Boolean))
    if roles.kind == "labels" or study.level_order:
        labels, words = zip(*(_label(check, roles, role) for role in ("expected", "predicted")), strict=True)
        answers.expected, answers.predicted = labels
        if roles.kind == "labels" and "predicted" in roles.single:
            answers.needs[roles.single["predicted"]] = ("missing_label", labels[1])
            answers.wrong = _differ(check, labels, pl.concat(words), roles.single["predicted"], among)
    if "correct" in roles.single:
        words = (study.columns.correct_values, study.columns.wrong_values)
        remedy = "Name the words, as in 'columns.correct_values=[good]' 'columns.wrong_values=[bad,partial]'."
        answers.wrong = ~check.boolean(roles.single["correct"], among, remedy, words)
        _check_verdicts(check, roles, answers.wrong, among)
    if "confidence" in roles.single:
        answers.confidence = check.probability(roles.single["confidence"], among)
        answers.needs[roles.single["confidence"]] = ("invalid_confidence", answers.confidence)
    return answers


def _check_verdicts(check: Checker, roles: Roles, wrong: pl.Series, among: Mask) -> None:
    """A column that is merely named `correct` can be stale, or can hold the correct answer."""
    if "predicted" not in roles.witnesses:
        return
    column, answer = roles.single["correct"], roles.witnesses["predicted"]
    keep = f"Add {shlex.quote(f'columns.correct={column}')} if it says whether the answer is right"
    if "expected" in roles.witnesses:
        expected, predicted = check.text(roles.witnesses["expected"]), check.text(answer)
        disagree = ((expected != predicted) != wrong) & among
        if disagree.any():  # Labels that differ only in case are the scorer's to judge.
            disagree &= wrong | (expected.str.to_lowercase() != predicted.str.to_lowercase())
        cause = f"disagrees with the columns {listed(list(roles.witnesses.values()))}"
        check.refuse(
            disagree, "label_mismatch", column, cause, f"{keep}, or columns.correct=none to compare the labels."
        )
    elif fold(column) == "correct":
        verdicts, answers = (_words(check.column(name)) for name in (column, answer))
        if verdicts and answers and any(verdicts | answers <= pair for pair in _YES_AND_NO):
            cause = f"{quoted(column)} has the same words as {quoted(answer)}, so it may hold the correct answer"
            remedy = f"{keep}, or {shlex.quote(f'columns.expected={column}')} if it is the label."
            raise RefusalError("unmapped_columns", f"{cause}. {remedy}")


def _words(column: pl.Series) -> set[str]:
    return set(canonical(column.unique()).drop_nulls().str.to_lowercase())


def _differ(check: Checker, labels: tuple[pl.Series, ...], words: pl.Series, column: str, among: Mask) -> pl.Series:
    expected, predicted = labels
    differ = expected != predicted
    case_cannot_matter = len(words) < len(differ) and words.str.to_lowercase().n_unique() == words.n_unique()
    if check.data.label_case == "exact" or case_cannot_matter:
        return differ
    # Only the rows that differ can differ by case alone, and they are usually few.
    rows = differ.fill_null(False).arg_true()
    same_letters = expected.gather(rows).str.to_lowercase() == predicted.gather(rows).str.to_lowercase()
    if not same_letters.any():
        return differ
    settled = differ.clone().scatter(rows.filter(same_letters), False)
    if check.data.label_case == "refuse":
        remedy = "Add data.label_case=ignore if they are the same label, or data.label_case=exact if not."
        cause = "differs from its label only in letter case"
        check.refuse(differ & ~settled & among, "label_mismatch", column, cause, remedy)
    return settled


def _from_forecast(check: Checker, roles: Roles, study: Study, among: Mask) -> Answers:
    column = roles.single["probability"]
    probability = check.probability(column, among)
    complement = pl.Series((1 - probability).to_numpy().round(DECIMALS), nan_to_null=True)
    happened = _nulls(check, pl.Boolean)
    if "outcome" in roles.single:
        remedy = "An outcome is 1 if the event happened and 0 if not. Remove or recode other results."
        happened = check.boolean(roles.single["outcome"], among, remedy)
    expects_event = probability >= 0.5
    confidence = probability.zip_with(expects_event.fill_null(True), complement)
    answers = Answers(confidence, expects_event != happened, {column: ("invalid_confidence", probability)})
    if study.selectors:
        answers.options = np.column_stack([confidence.to_numpy(), 1 - confidence.to_numpy()])
    return answers


def _from_options(check: Checker, roles: Roles, study: Study, among: Mask) -> Answers:
    labels = pl.Series(canonical_list(list(roles.options)))
    if len(set(roles.options.values())) < max(len(labels), 2) or labels.is_duplicated().any():
        raise RefusalError(
            "invalid_options", "columns.probabilities: name two or more labels, each with its own column."
        )
    columns = {name: check.probability(name, among) for name in roles.options.values()}
    options = np.column_stack([columns[name].to_numpy() for name in roles.options.values()])
    mass, first = options.sum(axis=1), next(iter(columns))
    impossible = pl.Series((mass > 1 + _ROUNDING_PER_OPTION * len(labels)) | (mass == 0))
    cause = "is one of a row of probabilities that add up to 0, or to over 1"
    check.refuse(impossible & among, "invalid_confidence", first, cause, "Save one probability per label.")
    predicted = labels.gather(np.nan_to_num(options).argmax(axis=1))
    expected, _ = _label(check, roles, "expected")
    if study.data.label_case == "ignore":
        labels, predicted, expected = (text.str.to_lowercase() for text in (labels, predicted, expected))
    if "expected" in roles.single:
        cause = f"is not one of the options {listed(labels.to_list())}"
        remedy = "Give each label its column in columns.probabilities; for letter case, add data.label_case=ignore."
        unknown = ~expected.is_in(labels.implode()) & among
        check.refuse(unknown, "label_mismatch", roles.single["expected"], cause, remedy)
    needs = {name: ("invalid_confidence", read) for name, read in columns.items()}
    confidence = pl.Series(options.max(axis=1), nan_to_null=True)
    return Answers(confidence, expected != predicted, needs, expected, predicted, options)


def derived_selector(name: str, options: Array) -> pl.Series:
    """The margin between the two likeliest options, or the entropy of all of them in nats."""
    # Sorted, so that the same probabilities in another order give the very same number.
    ordered = np.sort(np.nan_to_num(options), axis=1)
    if name == "margin":
        value = ordered[:, -1] - ordered[:, -2]
    else:
        share = ordered / ordered.sum(axis=1, keepdims=True).clip(min=np.finfo(float).tiny)
        value = -(share * np.log(np.where(share > 0, share, 1))).sum(axis=1)
    return pl.Series(value.round(DECIMALS) + 0.0)
