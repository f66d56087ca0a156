"""The ways in which a row can give an answer, its score and its label."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from harn_eval.column_names import fold, usual_names
from harn_eval.formats.batch import CLASS_PATTERNS, match_class
from harn_eval.refusal import Choice, RefusalError, quote
from harn_eval.rows.columns import ColumnFinder
from harn_eval.rows.spec import LABEL_ROLES, ReadSpec

# A classifier's probabilities also give these two scores.
DERIVED_SCORES = ("margin", "entropy")
MATRIX_NAMES = ("probabilities", "probs", "predict_proba", "logits", *usual_names("probability"))
# These name the truth beside a classifier's probabilities, but not in every file.
TARGET_NAMES = ("truth", "target", "y", "y_test", "actual")
_LIKE_AN_ANSWER = re.compile("pred|answer|output|decision|hat$|class|label|correct")


@dataclass(frozen=True)
class Layout:
    """The roles that a layout reads."""

    # The role that says what was right.
    label: str
    required: tuple[str, ...]
    # Read if a column has the role, and read only if a key names one.
    if_found: tuple[str, ...] = ()
    if_named: tuple[str, ...] = ()
    is_classifier: bool = False


# The answer is right where it equals the true label.
LABELS = Layout("expected", required=("predicted", "confidence"))
# A column says whether the answer is right.
VERDICT = Layout("correct", required=("confidence",), if_named=("predicted",))
# A column grades the answer.
GRADE = Layout("credit", required=("confidence",), if_named=("predicted",))
# The probability of an event, and whether it happened.
EVENT = Layout("outcome", ("probability",), if_found=("predicted",), if_named=("confidence",), is_classifier=True)
# A probability for each class, and the true class.
CLASSES = Layout("expected", required=(), if_found=("predicted",), if_named=("confidence",), is_classifier=True)


@dataclass(frozen=True)
class FoundLayout:
    layout: Layout
    # The column of each role that is read, and None for a required role that has none.
    columns: dict[str, str | None]
    # The column of each class's probability, or the one column that holds a list of them.
    classes: dict[str, str] | str
    # The outcome that the probability is of, where that is not simply 1, true or yes.
    event: str | None


class _Probabilities(NamedTuple):
    """Where a classifier's scores are. Rows that have a confidence instead have none of these."""

    classes: dict[str, str] | str = ""
    of_event: str | None = None
    event: str | None = None


def needs_no_probability(spec: ReadSpec) -> bool:
    """Whether the study only ranks its rows, by other columns."""
    return bool(spec.selectors) and "confidence" not in spec.selector_columns and spec.loss != "brier"


def find_layout(finder: ColumnFinder) -> FoundLayout:
    spec = finder.spec
    classes, probability, event = _find_probabilities(finder)
    layout = CLASSES if classes else EVENT if probability else _layout_with_confidence(finder)
    columns = {layout.label: _find_truth(finder, layout) if layout.is_classifier else finder.column_of(layout.label)}
    for role in layout.required:
        columns[role] = probability if role == "probability" else finder.column_of(role)
    optional = [*layout.if_found, *(role for role in layout.if_named if spec.named(role))]
    if layout is VERDICT and spec.level_order:
        optional = ["expected", "predicted"]
    if layout is VERDICT and spec.is_serving:  # The answer matters only in that a blank one is never accepted.
        columns |= {"predicted": answer} if (answer := finder.candidate("predicted")) else {}
    else:
        columns |= {role: name for role in optional if (name := finder.column_of(role))}
    if spec.named("credit"):  # A grade is label enough.
        columns = {role: name for role, name in columns.items() if name or role not in LABEL_ROLES}
        columns["credit"] = finder.column_of("credit")
    return FoundLayout(layout, columns, classes, (spec.columns.event or event) if layout.is_classifier else None)


def _layout_with_confidence(finder: ColumnFinder) -> Layout:
    spec, joined = finder.spec, finder.batch.roles
    if spec.is_serving:
        return VERDICT
    if spec.named("credit") and not finder.column_of("correct"):
        # Beside a grade, an answer and its reference are usually free text, which it would be wrong to compare.
        return LABELS if spec.named("expected") or spec.level_order else GRADE
    if spec.named("correct") or ("correct" in joined and "expected" not in joined):
        return VERDICT
    if spec.labels_are_pending and not (finder.column_of("predicted") or finder.column_of("expected")):
        return VERDICT
    if spec.named("expected") or (spec.named("predicted") and finder.candidates("expected")):
        return LABELS
    return VERDICT if finder.column_of("correct") else LABELS


def _find_probabilities(finder: ColumnFinder) -> _Probabilities:
    spec, named = finder.spec, finder.spec.columns.probabilities
    if isinstance(named, dict) and named:
        columns = {label: finder.require(name, f"columns.probabilities.{label}") for label, name in named.items()}
        return _Probabilities(columns)
    if isinstance(named, str) and "*" in named and not finder.has(named):
        if len(columns := _class_columns(finder, [named])) < 2:
            cause = f"columns.probabilities is {quote(named)}, which fits fewer than two columns"
            raise finder.refusal(cause, "Write their name with a star in place of the class, as in p_*.")
        return _Probabilities(columns)
    if isinstance(named, str) and named != "none":
        return _Probabilities(finder.require(named, "columns.probabilities"))
    if spec.named("probability"):
        (column,) = finder.columns_of("probability")
        return _Probabilities(column) if _holds_lists(finder, column) else _Probabilities(of_event=column)
    if spec.is_serving:
        return _Probabilities()
    confidence = finder.candidate("confidence")
    if confidence and _holds_lists(finder, confidence):
        choice = Choice(
            "it has one for each label", {"columns.probabilities": confidence, "columns.confidence": "none"}
        )
        detail = f"{quote(confidence)} holds lists, and a confidence is one number."
        raise RefusalError("invalid_value", detail, choices=[choice])
    if confidence or spec.names_any(("confidence", "correct")) or named == "none":
        return _Probabilities()
    return _probabilities_by_name(finder)


def _probabilities_by_name(finder: ColumnFinder) -> _Probabilities:
    spec, candidates = finder.spec, finder.candidates("probability")
    if (
        needs_no_probability(spec)
        and not set(spec.selector_columns) & set(DERIVED_SCORES)
        and not finder.has("outcome")
    ):
        return _Probabilities()
    classes = _class_columns(finder, CLASS_PATTERNS)
    matrices = [name for name in finder.batch.find_columns(MATRIX_NAMES) if _holds_lists(finder, name)]
    if len(classes) > 1:
        return _Probabilities(classes)
    if len(matrices) == 1:
        if fold(matrices[0]) == "logits" and spec.data.scale == "probability":
            choices = [Choice("they are logits", {"data.scale": "logit"})]
            raise RefusalError("invalid_confidence", f"{quote(matrices[0])} needs data.scale=logit.", choices=choices)
        return _Probabilities(matrices[0])
    if classes and not candidates:
        ((event, column),) = classes.items()
        return _Probabilities(of_event=column, event=event)
    is_alone = len(candidates) == 1 or (candidates and fold(candidates[0]) == "probability")
    if is_alone and _is_surely_of_an_event(finder, candidates[0]):
        return _Probabilities(of_event=candidates[0])
    return _Probabilities()


def _is_surely_of_an_event(finder: ColumnFinder, probability: str) -> bool:
    """Beside an answer or a verdict, a probability could as well be the confidence in that answer."""
    spec = finder.spec
    if spec.named("outcome") or spec.columns.event:
        return True
    truth = _find_truth(finder, EVENT)
    # A pipeline calls its answer `label`.
    if truth and fold(truth) == "label" and not (spec.named("expected") or "expected" in finder.batch.roles):
        return False
    others = [name for name in finder.names if name not in (probability, truth)]
    if any(name in others for role in ("predicted", "expected", "correct") for name in finder.candidates(role)):
        return False
    if fold(probability) != "probability" and any(_LIKE_AN_ANSWER.search(fold(name)) for name in others):
        return False
    return bool(truth) or (spec.labels_are_pending and spec.named("outcome") is None)


def _class_columns(finder: ColumnFinder, patterns: Sequence[str]) -> dict[str, str]:
    """The columns that are named for their class."""
    return {
        label: name
        for name in finder.batch.frame.columns
        for pattern in patterns
        if (label := match_class(pattern, name)) and fold(name) not in usual_names("predicted")
    }


def _holds_lists(finder: ColumnFinder, name: str) -> bool:
    column = finder.batch.frame[name]
    if column.dtype == pl.String:
        return str(column.first(ignore_nulls=True)).startswith("[")
    return isinstance(column.dtype, pl.List | pl.Array)


def _find_truth(finder: ColumnFinder, layout: Layout) -> str | None:
    """For a classifier, `outcome` and `expected` are two names for one thing."""
    roles = dict.fromkeys([layout.label, "outcome", "expected"])
    named = [role for role in roles if role in finder.batch.roles or finder.spec.named(role)]
    found = next((name for role in named or roles for name in finder.columns_of(role)), None)
    if found or named or finder.spec.named(layout.label) == []:
        return found
    targets = finder.batch.find_columns(TARGET_NAMES)
    return targets[0] if len(targets) == 1 else None
