"""Answers that name the classes in another way than the labels do: a mistake in the file, not a model that errs.

The answers may be A and B beside the labels 0 and 1, or a matrix may have its classes in another order.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from harn_eval.checks.profile import COUNT, Profile, Profiles
from harn_eval.refusal import Choice, RefusalError, quote, quote_all
from harn_eval.rows.layouts import CLASSES, LABELS
from harn_eval.rows.parse import ParsedRows
from harn_eval.rows.spec import ReadSpec
from harn_eval.rows.values import FALSE_WORDS, TRUE_WORDS

_MOST_CLASSES = 100
# Other names must make this much more of the rows right than are right now, with so many rows for each class.
_CLEAR_GAIN, _ROWS_PER_CLASS = 0.25, 5
# A digit or a letter is as likely to be the name of a class.
_VERDICTS = {word for word in (*TRUE_WORDS, *FALSE_WORDS) if len(word) > 1}


@dataclass(frozen=True)
class _Errors:
    """The label and the answer of each wrong row, in the batches that are mostly wrong."""

    label: str
    # The column of lists whose places are the classes, and their number, if that is where the answers come from.
    matrix: str | None
    classes: int


@dataclass(frozen=True)
class _Rows:
    """All the right or all the wrong rows, which are only counted."""

    beside: _Errors
    are_right: bool


def observe(rows: ParsedRows, profiles: Profiles) -> None:
    cells, roles, answers = rows.cells, rows.roles, rows.answers
    is_by_position = roles.layout is CLASSES and isinstance(roles.classes, str) and "predicted" not in roles.columns
    if not (roles.layout is LABELS or is_by_position) or "expected" not in roles.columns:
        return
    if answers.expected is None or answers.predicted is None or cells.spec.data.label_map is not None:
        return
    matrix = roles.class_columns[0] if is_by_position else None
    errors = _Errors(roles.columns["expected"], matrix, len(rows.scores))
    is_wrong = answers.wrong & rows.attempted
    right, wrong = cells.count(~answers.wrong & rows.attempted), cells.count(is_wrong)
    profiles[_Rows(errors, are_right=True)].rows += right
    profiles[_Rows(errors, are_right=False)].rows += wrong
    # A batch that is mostly right as it stands is no sign of other names, and counting its pairs takes long.
    if wrong > right and profiles[errors].is_complete:
        profiles[errors].add(cells, {"label": answers.expected, "answer": answers.predicted}, is_wrong)


def check(profiles: Profiles, spec: ReadSpec) -> RefusalError | None:
    for errors, pairs in profiles.of(_Errors).items():
        right, wrong = (profiles[_Rows(errors, are_right)].rows for are_right in (True, False))
        if refusal := _check_errors(errors, pairs, right, wrong, spec):
            return refusal
    return None


def _check_errors(errors: _Errors, pairs: Profile, right: int, wrong: int, spec: ReadSpec) -> RefusalError | None:
    if not right and (refusal := check_for_verdicts(pairs.values("answer"), pairs.values("label"), errors.label)):
        return refusal
    rows = wrong + right
    clearly_more = right + _CLEAR_GAIN * rows
    if rows < spec.min_rows or wrong < clearly_more:
        return None
    answers, labels = (sorted(pairs.values(side).unique()) for side in ("answer", "label"))
    if not 2 <= min(len(answers), len(labels)) <= _MOST_CLASSES or not pairs.is_complete:
        return None
    mapping = best_mapping(pairs.counts)
    right_if_renamed = pairs.counts.filter(pl.col("answer").replace(mapping) == pl.col("label"))[COUNT].sum()
    if not right and not set(answers) & set(labels):
        cause = f"no answer is one of the labels: the answers are {quote_all(answers)}, the labels {quote_all(labels)}"
    elif right_if_renamed >= max(clearly_more, _ROWS_PER_CLASS * len(mapping)):
        now, renamed = right / rows, right_if_renamed / rows
        cause = f"{now:.0%} of the answers are right, but at least {renamed:.0%} would be if they were renamed"
    else:
        return None
    return RefusalError("label_mismatch", f"{cause}. Say how they match.", wrong, _choices(errors, mapping))


def _choices(errors: _Errors, mapping: dict[str, str]) -> list[Choice]:
    if not errors.matrix:
        renaming = Choice(
            f"the answers {quote_all([*mapping], 4)} mean {quote_all([*mapping.values()], 4)}",
            {"data.label_map": mapping},
        )
        return [renaming, Choice("they are to be compared as they are", {"data.label_map": {}})]
    places = [str(place) for place in range(errors.classes)]
    choices = []
    for classes in ([mapping.get(place, place) for place in places], places):
        columns = {label: f"{errors.matrix}.{place}" for place, label in enumerate(classes)}
        if len(columns) == len(places):
            meaning = f"{quote(errors.matrix)} has the classes in the order {quote_all(classes, 4)}"
            choices.append(Choice(meaning, {"columns.probabilities": columns}))
    return choices


def best_mapping(pairs: pl.DataFrame) -> dict[str, str]:
    """A label for each answer, commonest pair first. `pairs` has a `label`, an `answer` and perhaps their count."""
    count = pl.col(COUNT).sum() if COUNT in pairs else pl.len()
    counted = pairs.group_by("answer", "label").agg(rows=count).sort(-pl.col("rows").cast(pl.Int64), "answer", "label")
    mapping: dict[str, str] = {}
    for answer, label, _ in counted.iter_rows():
        if answer not in mapping and label not in mapping.values():
            mapping[answer] = label
    return dict(sorted(mapping.items()))


def check_for_verdicts(answers: Iterable[str], labels: Iterable[str], column: str) -> RefusalError | None:
    """Yes and no, typed where the true label belongs, would make every answer wrong."""
    answered, typed = ({word.lower() for word in words if word} for words in (answers, labels))
    if not typed or not typed <= _VERDICTS or answered & _VERDICTS:
        return None
    cause = f"{quote(column)} should hold the true label, but has only {quote_all(sorted(typed))}, unlike any answer"
    choice = Choice(f"{quote(column)} says whether the answer is right", {"columns.correct": column})
    return RefusalError("label_mismatch", f"{cause}. Write the labels in the words of the answers.", choices=[choice])
