"""Which column plays which role."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from harn_eval.refusal import RefusalError, quoted
from harn_eval.sources.batch import OPTIONS, fold
from harn_eval.sources.rows.finder import COMMON_NAMES, LABEL_ROLES, ROLES, UNIT_ROLES, ColumnFinder, declared
from harn_eval.study.keys import BUILT_IN_LOSSES, Study
from harn_eval.tally.text import GROUP_ROLES

FILE = "file"
# Names a row in label_next.csv where the answers have no id.
SOURCE_ROW = "source_row"
_LABEL_ROLE = {
    "labels": "expected",
    "options": "expected",
    "correct": "correct",
    "forecast": "outcome",
    "graded": "credit",
}
Kind = Literal["labels", "correct", "options", "forecast", "graded"]
OWN_BLOCKS = "If a column names each row's block already, use time_blocks=COLUMN."
DERIVED_SELECTORS = ("margin", "entropy")
# The length of each period, and the format of its name.
PERIODS = {
    "day": ("1d", "%Y-%m-%d"),
    "week": ("1w", "%G-W%V"),
    "month": ("1mo", "%Y-%m"),
    "quarter": ("1q", "%Y-Q%q"),
    "year": ("1y", "%Y"),
}


def named_columns(study: Study) -> list[str]:
    """The columns that the study names outside `columns`."""
    selectors = [selector.column for selector in study.selectors or []]
    return [*(study.group_by or []), *selectors, study.loss, *study.composition_by, study.time_blocks or ""]


def wanted_columns(study: Study) -> frozenset[str]:
    names = [*named_columns(study), *(study.columns.probabilities or {}).values(), SOURCE_ROW]
    for role in ROLES:
        given = declared(study, role)
        if given is None and role == "time" and study.time_blocks not in PERIODS:
            continue
        names += [role, *COMMON_NAMES.get(role, ())] if given is None else given
    return frozenset(map(fold, names))


@dataclass(frozen=True)
class Roles:
    """A study's reading of one set of columns. Values are names of columns in the batch."""

    kind: Kind
    graded: bool
    units: dict[str, list[str]]
    single: dict[str, str]
    options: dict[str, str]
    # None is a role that the rows lack, which gives the group `default`.
    keys: dict[str, str | None]
    selectors: dict[str, str]
    parts: dict[str, str]
    loss: str | None
    block: str | None
    # The labels beside a `correct` column that nobody declared, which must not contradict it.
    witnesses: dict[str, str]
    # What to raise if any row was answered, since only those need a label and a confidence.
    lacking: RefusalError | None

    @property
    def has_confidence(self) -> bool:
        return self.kind in ("options", "forecast") or "confidence" in self.single

    @property
    def has_verdicts(self) -> bool:
        """Whether the rows say right or wrong. Graded rows may not, and then any shortfall is `wrong`."""
        return self.kind != "graded" and (not self.graded or self.verdict_role in self.single)

    @property
    def verdict_role(self) -> str:
        return _LABEL_ROLE[self.kind]

    @property
    def label_role(self) -> str:
        """The label that the certificate rests on, and that the labelling sheet asks for."""
        return "credit" if self.graded else self.verdict_role

    def describe(self) -> dict[str, str]:
        mapping = self.single | {role: ", ".join(names) for role, names in self.units.items()}
        return mapping | ({"probabilities": ", ".join(self.options.values())} if self.options else {})


def resolve(finder: ColumnFinder, default_group_by: Sequence[str] | None = None) -> Roles:
    study = finder.study
    options = {
        label: finder.require(name, f"columns.probabilities.{label}")
        for label, name in (study.columns.probabilities or {}).items()
    }
    kind, needed = _kind(finder, bool(options))
    graded = bool(declared(study, "credit"))
    optional = [role for role in needed if graded and role in LABEL_ROLES]
    needed = [role for role in needed if role not in optional] + (["credit"] if graded else [])
    optional += ["abstained", "count", "cost", "latency_ms", "acted", "scored_at", "resolved_at"]
    optional += ["expected", "predicted"] if kind == "correct" and study.level_order else []
    group_by = default_group_by if study.group_by is None else study.group_by
    optional += GROUP_ROLES if group_by is None else ["backend"] if group_by else []
    by_period = study.time_blocks in PERIODS and fold(study.time_blocks or "") not in finder.by_fold
    optional += ["time"] if by_period else []
    single = {role: name for role in (*needed, *optional) for name in finder.role(role)}
    _check_labelling(finder, kind, single)
    if by_period and "time" not in single:
        remedy = f"Name the column of dates, as in {finder.suggestion('columns.time', 'date')}. {OWN_BLOCKS}"
        raise finder.refusal(f"time_blocks={study.time_blocks} needs a date for each row", remedy)

    def column(name: str, key: str) -> str:
        found = finder.role(name) if name in ROLES and declared(study, name) != [] else []
        return found[0] if len(found) == 1 else finder.require(name, key)

    keys: dict[str, str | None] = {role: single[role] for role in GROUP_ROLES if role in single}
    if group_by is not None:
        absent = [role for role in GROUP_ROLES if role not in finder.by_fold and not finder.role(role)]
        keys = {name: None if name in absent else column(name, "group_by") for name in group_by}
    if (
        study.data.unlabelled == "pending"
        and single.get("credit" if graded else _LABEL_ROLE[kind], "") in keys.values()
    ):
        detail = "group_by: with labels pending, a group of one label would hold only the rows labelled so far."
        raise RefusalError("invalid_options", f"{detail} Group by something else.")
    derivable = bool(options) or kind == "forecast" or fold(OPTIONS) in finder.by_fold
    selectors = {
        selector.column: column(selector.column, "selectors")
        for selector in study.selectors or []
        if selector.column != "confidence" and not (derivable and selector.column in DERIVED_SELECTORS)
    }
    return Roles(
        kind=kind,
        graded=graded,
        units={role: names for role in UNIT_ROLES if (names := finder.role(role))},
        single=single,
        options=options,
        keys=keys,
        selectors=selectors,
        parts={name: column(name, "composition_by") for name in study.composition_by},
        loss=None if study.loss in BUILT_IN_LOSSES else column(study.loss, "loss"),
        block=column(study.time_blocks, "time_blocks") if study.time_blocks and not by_period else None,
        witnesses=_witnesses(finder) if kind == "correct" and "correct" in single else {},
        lacking=_lacking(finder, [role for role in needed if role not in single]),
    )


def _witnesses(finder: ColumnFinder) -> dict[str, str]:
    columns = finder.study.columns
    is_declared = columns.correct or columns.correct_values or columns.wrong_values or "correct" in finder.settled
    if is_declared or finder.batch.scored:
        return {}
    undeclared = (role for role in ("expected", "predicted") if declared(finder.study, role) is None)
    return {role: name for role in undeclared for name in finder.fits(role)[:1]}


def _check_labelling(finder: ColumnFinder, kind: str, single: dict[str, str]) -> None:
    """Refuse a mapping that would score the answers against themselves, or leave the given labels unread."""
    for truth, answer in (
        ("expected", "predicted"),
        ("correct", "confidence"),
        ("outcome", "probability"),
        ("credit", "confidence"),
    ):
        if truth in single and single[truth] == single.get(answer):
            cause = f"{quoted(single[truth])} is both the `{truth}` and the `{answer}` column"
            raise finder.refusal(cause, f"Name another with columns.{truth} or columns.{answer}.")
    given, used = [role for role in LABEL_ROLES if role in finder.settled], _LABEL_ROLE[kind]
    if given and used not in given and "credit" not in given:
        cause = f"data.labels gives `{given[0]}`, but these answers are scored by `{used}`"
        remedy = "Add columns.correct=none" if used == "correct" else f"Name the labels with columns.{used}=COLUMN"
        raise finder.refusal(cause, f"{remedy}, or remove data.labels.")


def _kind(finder: ColumnFinder, has_options: bool) -> tuple[Kind, list[str]]:
    """How the rows say whether they are right, and the roles that this needs."""
    columns = finder.study.columns
    if has_options:
        return "options", ["expected"]
    # With labels pending, nothing but the answer's own columns may show the layout.
    bare = finder.study.data.unlabelled == "pending" and not (finder.role("predicted") or finder.role("expected"))
    if declared(finder.study, "probability") or (
        finder.role("probability")
        and not finder.role("confidence")
        and (finder.role("outcome") or (bare and columns.outcome != "none" and not finder.role("correct")))
    ):
        return "forecast", ["probability", "outcome"]
    names_labels = columns.correct is None and (columns.expected or columns.predicted)
    if declared(finder.study, "credit") and not finder.role("correct"):
        # Beside a grade, an answer and its reference are usually free text, which it would be wrong to compare.
        compared = declared(finder.study, "expected") or finder.study.level_order
        return ("labels", ["expected", "predicted", "confidence"]) if compared else ("graded", ["confidence"])
    only_verdicts = "correct" in finder.settled and "expected" not in finder.settled
    if bare or only_verdicts or declared(finder.study, "correct") or (not names_labels and finder.role("correct")):
        return "correct", ["correct", "confidence"]
    return "labels", ["expected", "predicted", "confidence"]


def _lacking(finder: ColumnFinder, roles: list[str]) -> RefusalError | None:
    study = finder.study
    if study.data.unlabelled == "pending":
        roles = [role for role in roles if role not in LABEL_ROLES]
    ranks_only = study.selectors and all(selector.column != "confidence" for selector in study.selectors)
    if ranks_only and study.loss != "brier":
        roles = [role for role in roles if role != "confidence"]
    if not roles:
        return None
    forecast = "predicted" in roles and _as_forecast(finder)
    overrides = forecast or " ".join(finder.suggestion(f"columns.{role}", role) for role in roles)
    remedy = f"Add {overrides}."
    if set(roles) & set(LABEL_ROLES):
        remedy += (
            " Labels can also come from a second file, with data.labels=FILE;"
            " if there are none yet, add data.unlabelled=pending."
        )
    if "predicted" in roles:
        remedy += (
            " Other layouts: columns.correct=COLUMN for right or wrong; columns.probability=COLUMN"
            " columns.outcome=COLUMN for forecasts; 'columns.probabilities={A:p_A,B:p_B}' for options."
        )
    refusal = finder.refusal(f"no column was found for {', '.join(f'`{role}`' for role in roles)}", remedy)
    refusal.reason = "invalid_confidence" if roles == ["confidence"] else "missing_label"
    return refusal


def _as_forecast(finder: ColumnFinder) -> str | None:
    """The overrides that read the rows as forecasts, if their columns are named like that."""
    outcome = finder.plausible("columns.outcome", "outcome")
    probability = finder.plausible("columns.probability", "prob")
    if outcome and probability and outcome != probability:
        return shlex.join([f"columns.probability={probability}", f"columns.outcome={outcome}"])
    return None
