"""How the rows give their answer, its score and its label."""

import re
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from harn_eval.column_names import fold, usual_names
from harn_eval.formats.batch import CLASS_PREFIXES
from harn_eval.refusal import Choice, RefusalError, quoted
from harn_eval.rows.finder import LABEL_ROLES, ColumnFinder, declared
from harn_eval.study.keys import Study

Kind = Literal["labels", "correct", "options", "forecast", "graded"]
CLASSIFIERS = ("options", "forecast")
# The role that says what was right.
VERDICT_ROLE = {
    "labels": "expected",
    "options": "expected",
    "correct": "correct",
    "forecast": "outcome",
    "graded": "credit",
}
DERIVED_SELECTORS = ("margin", "entropy")
MATRIX_NAMES = ("probabilities", "probs", "predict_proba", "logits", *usual_names("probability"))
# These name the truth beside a classifier's probabilities, but not in every file.
TARGET_NAMES = ("truth", "target", "y", "y_test", "actual")
_LIKE_AN_ANSWER = re.compile("pred|answer|output|decision|hat$|class|label|correct")


@dataclass(frozen=True)
class Layout:
    kind: Kind
    # The column of each role that is read. A role that is needed and has none is None.
    columns: dict[str, str | None]
    # The column of each label's probability, or the one column that holds a list of them.
    options: dict[str, str] | str = field(default_factory=dict)
    event: str | None = None

    @property
    def is_classifier(self) -> bool:
        return self.kind in CLASSIFIERS


def ranks_only(study: Study) -> bool:
    """Whether the study asks for nothing that needs a probability."""
    others = all(selector.column != "confidence" for selector in study.selectors or [])
    return bool(study.selectors) and others and study.loss != "brier"


def find_layout(finder: ColumnFinder) -> Layout:
    layout = _classifier(finder) or _answers(finder)
    if not declared(finder.study, "credit"):
        return layout
    # A grade is label enough.
    columns = {role: name for role, name in layout.columns.items() if name or role not in LABEL_ROLES}
    return Layout(layout.kind, columns | _needed(finder, "credit"), layout.options, layout.event)


def _needed(finder: ColumnFinder, *roles: str) -> dict[str, str | None]:
    return {role: next(iter(finder.role(role)), None) for role in roles}


def _if_found(finder: ColumnFinder, *roles: str) -> dict[str, str | None]:
    return {role: name for role in roles for name in finder.role(role)}


def _if_declared(finder: ColumnFinder, *roles: str) -> dict[str, str | None]:
    return _if_found(finder, *(role for role in roles if declared(finder.study, role)))


def _answers(finder: ColumnFinder) -> Layout:
    """Rows that hold a confidence, and either a verdict, a grade or two labels to compare."""
    study, settled = finder.study, finder.settled
    if finder.serving:  # The answer matters only in that a blank one is never accepted.
        answer = {role: name for role in ["predicted"] for name in finder.possible(role)[:1]}
        return Layout("correct", _needed(finder, "confidence") | answer)
    if declared(study, "credit") and not finder.role("correct"):
        # Beside a grade, an answer and its reference are usually free text, which it would be wrong to compare.
        if not (declared(study, "expected") or study.level_order):
            return Layout("graded", _needed(finder, "confidence") | _if_declared(finder, "predicted"))
    elif (
        declared(study, "correct")
        or ("correct" in settled and "expected" not in settled)
        or (study.data.unlabelled == "pending" and not (finder.role("predicted") or finder.role("expected")))
        or (not (declared(study, "expected") or _names_two_labels(finder)) and finder.role("correct"))
    ):
        labels = _if_found(finder, "expected", "predicted") if study.level_order else _if_declared(finder, "predicted")
        return Layout("correct", _needed(finder, "correct", "confidence") | labels)
    return Layout("labels", _needed(finder, "expected", "predicted", "confidence"))


def _names_two_labels(finder: ColumnFinder) -> bool:
    return bool(declared(finder.study, "predicted") and finder.possible("expected"))


def _classifier(finder: ColumnFinder) -> Layout | None:
    """Rows that hold the probability of an event, or of each label."""
    study, named = finder.study, finder.study.columns.probabilities
    if isinstance(named, dict) and named:
        columns = {label: finder.require(name, f"columns.probabilities.{label}") for label, name in named.items()}
        return _options(finder, columns)
    if isinstance(named, str) and named != "none":
        return _options(finder, finder.require(named, "columns.probabilities"))
    if declared(study, "probability"):
        (column,) = finder.role("probability")
        return _options(finder, column) if _holds_lists(finder, column) else _forecast(finder, column)
    for name in finder.possible("confidence")[:1]:
        if _holds_lists(finder, name) and not finder.serving:
            choice = Choice("it has one for each label", {"columns.probabilities": name, "columns.confidence": "none"})
            raise RefusalError(
                "invalid_value", f"{quoted(name)} holds lists, and a confidence is one number.", 0, [choice]
            )
    if finder.serving or finder.possible("confidence") or declared(study, "confidence") or declared(study, "correct"):
        return None
    return _guessed_classifier(finder)


def _guessed_classifier(finder: ColumnFinder) -> Layout | None:
    study, named = finder.study, finder.possible("probability")
    derives = any(selector.column in DERIVED_SELECTORS for selector in study.selectors or [])
    if study.columns.probabilities == "none" or (ranks_only(study) and not derives and "outcome" not in finder.by_fold):
        return None
    classes = class_columns(finder)
    matrices = [name for name in finder.present(MATRIX_NAMES) if _holds_lists(finder, name)]
    if len(classes) > 1:
        return _options(finder, classes)
    if len(matrices) == 1:
        if fold(matrices[0]) == "logits" and study.data.scale == "probability":
            choices = [Choice("they are logits", {"data.scale": "logit"})]
            raise RefusalError("invalid_confidence", f"{quoted(matrices[0])} needs data.scale=logit.", choices=choices)
        return _options(finder, matrices[0])
    if classes and not named:
        ((event, column),) = classes.items()
        return _forecast(finder, column, event)
    is_alone = len(named) == 1 or (named and fold(named[0]) == "probability")
    return _forecast(finder, named[0]) if is_alone and _is_plainly_a_forecast(finder, named[0]) else None


def _is_plainly_a_forecast(finder: ColumnFinder, probability: str) -> bool:
    """Beside an answer or a verdict, a probability could as well be the confidence in that answer."""
    study = finder.study
    if declared(study, "outcome") or study.columns.event:
        return True
    truth = _truth(finder, "outcome", "expected")
    # A pipeline calls its own answer `label`.
    if truth and fold(truth) == "label" and not (declared(study, "expected") or "expected" in finder.settled):
        return False
    others = [name for name in finder.all if name not in (probability, truth)]
    if any(name in others for role in ("predicted", "expected", "correct") for name in finder.possible(role)):
        return False
    if fold(probability) != "probability" and any(_LIKE_AN_ANSWER.search(fold(name)) for name in others):
        return False
    return bool(truth) or (study.data.unlabelled == "pending" and declared(study, "outcome") is None)


def class_columns(finder: ColumnFinder) -> dict[str, str]:
    """The columns that are named for their class."""
    return {
        name.strip()[len(prefix) :]: name
        for name in finder.batch.frame.columns
        for prefix in CLASS_PREFIXES
        if fold(name).startswith(prefix) and fold(name) not in usual_names("predicted")
    }


def _holds_lists(finder: ColumnFinder, name: str) -> bool:
    column = finder.batch.frame[name]
    if column.dtype == pl.String:
        return str(column.first(ignore_nulls=True)).startswith("[")
    return isinstance(column.dtype, pl.List | pl.Array)


def _truth(finder: ColumnFinder, *roles: str) -> str | None:
    """For a classifier, `outcome` and `expected` are two names for one thing."""
    given = [role for role in roles if role in finder.settled or declared(finder.study, role)]
    found = next((name for role in given or roles for name in finder.role(role)), None)
    if found or given or declared(finder.study, roles[0]) == []:
        return found
    targets = finder.present(TARGET_NAMES)
    return targets[0] if len(targets) == 1 else None


def _own_answer(finder: ColumnFinder) -> dict[str, str | None]:
    return _if_found(finder, "predicted") | _if_declared(finder, "confidence")


def _options(finder: ColumnFinder, options: dict[str, str] | str) -> Layout:
    columns = {"expected": _truth(finder, "expected", "outcome")} | _own_answer(finder)
    return Layout("options", columns, options, finder.study.columns.event)


def _forecast(finder: ColumnFinder, probability: str, event: str | None = None) -> Layout:
    columns = {"probability": probability, "outcome": _truth(finder, "outcome", "expected")} | _own_answer(finder)
    return Layout("forecast", columns, event=finder.study.columns.event or event)


def refuse_unused_keys(finder: ColumnFinder, layout: Layout, named: set[str]) -> None:
    """A key that is set and not read would leave its author believing that it was. `named` are read elsewhere."""
    study, columns = finder.study, finder.study.columns
    used = {*layout.columns.values(), *([layout.options] if isinstance(layout.options, str) else [])}
    unused = {
        f"columns.{role}": f"these rows are read by {_described(layout)}"
        for role in (*LABEL_ROLES, "probability")
        if declared(study, role) and role not in named and not used.issuperset(finder.role(role))
    }
    for key in ("correct_values", "wrong_values"):
        if getattr(columns, key) and layout.kind != "correct":
            unused[f"columns.{key}"] = "no `correct` column is read"
    if columns.event and layout.kind != "forecast" and (layout.kind != "options" or len(layout.options) > 2):
        unused["columns.event"] = "there is no columns.probability"
    for role, other in (("scored_at", "resolved_at"), ("resolved_at", "scored_at")):
        if declared(study, role) and not finder.role(other):
            unused[f"columns.{role}"] = f"there is no columns.{other} to compare it with"
    if study.credit_range != [0, 1] and not declared(study, "credit"):
        unused["credit_range"] = "there is no columns.credit"
    if unused:
        causes = "; ".join(f"{key} would be ignored, since {why}" for key, why in unused.items())
        choices = [Choice("that is as you meant", {key: [0, 1] if key == "credit_range" else None for key in unused})]
        if layout.kind == "forecast" and "columns.correct" in unused:
            probability = layout.columns["probability"]
            overrides = {"columns.confidence": probability, "columns.probability": "none"}
            choices.insert(0, Choice(f"{quoted(probability)} is the probability that the answer is right", overrides))
        elif layout.kind == "correct" and "columns.expected" in unused:
            choices.append(Choice("the labels are to be compared", {"columns.correct": "none"}))
        raise RefusalError("invalid_options", f"{causes}. Remove it, or set what it needs.", choices=choices)


def _described(layout: Layout) -> str:
    roles = [*(["probabilities"] if layout.options else []), *layout.columns]
    return ", ".join(f"`{role}`" for role in roles)
