"""Which column plays which role."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from harn_eval.column_names import RUN_NAMES, fold, usual_names
from harn_eval.formats.batch import OPTIONS, ReaderOptions
from harn_eval.refusal import RefusalError, quoted
from harn_eval.rows.finder import LABEL_ROLES, ROLES, UNIT_ROLES, ColumnFinder, declared
from harn_eval.rows.label_copies import label_columns
from harn_eval.rows.layout import (
    CLASSIFIERS,
    DERIVED_SELECTORS,
    MATRIX_NAMES,
    TARGET_NAMES,
    VERDICT_ROLE,
    Kind,
    Layout,
    find_layout,
    ranks_only,
    refuse_unused_keys,
)
from harn_eval.rows.proposals import lacking_refusal
from harn_eval.rows.repeats import ITEM_NAMES
from harn_eval.study.keys import BUILT_IN_LOSSES, Study, Tag
from harn_eval.study.layers import defaults
from harn_eval.study.tags import flattened, tagged
from harn_eval.text import GROUP_ROLES

FILE = "file"
# Names a row in label_next.csv where the answers have no id.
SOURCE_ROW = "source_row"
# What pandas and R call an index that has no name of its own.
INDEX_NAMES = tuple(map(fold, ("(column 1)", "Unnamed: 0", "index", "__index_level_0__")))
OWN_BLOCKS = "If a column names each row's block already, use time_blocks=COLUMN."
# The length of each period, and the format of its name.
PERIODS = {
    "day": ("1d", "%Y-%m-%d"),
    "week": ("1w", "%G-W%V"),
    "month": ("1mo", "%Y-%m"),
    "quarter": ("1q", "%Y-Q%q"),
    "year": ("1y", "%Y"),
}
_MEASURES = ("count", "cost", "latency_ms", "acted", "scored_at", "resolved_at")


def named_columns(study: Study) -> list[str]:
    """The columns that the study names outside `columns`."""
    selectors = [selector.column for selector in study.selectors or []]
    others = [study.loss, *study.composition_by, study.time_blocks or "", *(study.data.where or {})]
    return [*(study.group_by or []), *selectors, *study.fit.signals, *others]


def reader_options(study: Study) -> ReaderOptions:
    return ReaderOptions(**{field.name: getattr(study.data, field.name) for field in fields(ReaderOptions)})


def wanted_columns(study: Study) -> frozenset[str]:
    options = study.columns.probabilities or {}
    names = [*named_columns(study), *([options] if isinstance(options, str) else options.values())]
    names += [
        SOURCE_ROW,
        *study.show,
        *(study.slices or []),
        *TARGET_NAMES,
        *ITEM_NAMES,
        *RUN_NAMES,
        *(INDEX_NAMES if study.data.labels else ()),
    ]
    names += [] if options or declared(study, "confidence") else MATRIX_NAMES
    for role in ROLES:
        given = declared(study, role)
        if given is not None or role != "time" or study.time_blocks in PERIODS:
            names += (
                usual_names(role) if given is None else [*given, *usual_names(role)] if role in GROUP_ROLES else given
            )
    return frozenset(map(fold, names))


@dataclass(frozen=True)
class Roles:
    """A study's reading of one set of columns. Values are names of columns in the batch."""

    kind: Kind
    graded: bool
    units: dict[str, list[str]]
    single: dict[str, str]
    # The column of each label's probability, or the one column that holds a list of them.
    options: dict[str, str] | str
    # The outcome that a forecast is about, where it is not simply 1, true or yes.
    event: str | None
    # None is a role that the rows lack. That gives the group `default`, or for `predicted` the likeliest label.
    keys: dict[str, str | None]
    selectors: dict[str, str]
    # None is a signal that is worked out from a classifier's probabilities.
    signals: dict[str, str | None]
    parts: dict[str, str]
    loss: str | None
    block: str | None
    # The labels beside a `correct` column that nobody declared, which must not contradict it.
    witnesses: dict[str, str]
    # The names in group_by and data.where that are labels. `Survey.from_label` adds their copies.
    from_label: list[str]
    # What to raise if any row was answered, since only those need a label and a confidence.
    lacking: RefusalError | None

    @property
    def is_classifier(self) -> bool:
        return self.kind in CLASSIFIERS

    @property
    def has_confidence(self) -> bool:
        return self.is_classifier or "confidence" in self.single

    @property
    def has_verdicts(self) -> bool:
        """Whether the rows say right or wrong. Graded rows may not, and then any shortfall is `wrong`."""
        return self.kind != "graded" and (not self.graded or self.verdict_role in self.single)

    @property
    def verdict_role(self) -> str:
        return VERDICT_ROLE[self.kind]

    @property
    def label_role(self) -> str:
        """The label that the certificate rests on, and that the labelling sheet asks for."""
        return "credit" if self.graded else self.verdict_role

    def describe(self) -> dict[str, str]:
        mapping = self.single | {role: ", ".join(names) for role, names in self.units.items()}
        options = self.options if isinstance(self.options, str) else ", ".join(self.options.values())
        return mapping | ({"probabilities": options} if options else {})

    def reading(self, study: Study, *, blanks_are_answers: bool = False) -> dict[str, Any]:
        """The config keys with which a policy reads new rows as these were read, with no guess at their score."""
        keys = tagged(study.model_dump(), Tag.SERVING)
        # Other defaults are left out, so that a new key does not set a stored tally apart from new rows.
        pinned, usual = ("data.scale", "data.normalise"), flattened(defaults())
        reading = {
            key: value
            for key, value in keys.items()
            if (key in pinned or value != usual[key]) and not key.startswith("columns.")
        }
        columns: dict[str, Any] = {role: self.single.get(role, "none") for role in ("confidence", "probability")}
        columns |= {"probabilities": self.options} if self.options else {}
        columns |= {"event": self.event} if self.kind == "forecast" and self.event else {}
        # Left open, these two can only send a row to review. So new rows may have them or not, as before.
        columns |= {role: keys[f"columns.{role}"] for role in ("abstained", "predicted") if keys[f"columns.{role}"]}
        if blanks_are_answers and "predicted" not in (study.data.where or {}):
            columns["predicted"] = "none"
        if self.is_classifier:
            columns["predicted"] = self.single.get("predicted", "none")
            reading["data.label_case"] = study.data.label_case
        if self.kind != "options":
            del reading["data.normalise"]
        columns |= {name: column for name, column in self.keys.items() if name in ROLES and column}
        columns |= {name: self.single[name] for name in study.data.where or {} if name in self.single}
        return reading | {"columns": columns}


def resolve(finder: ColumnFinder, default_group_by: Sequence[str] | None = None) -> Roles:
    study, layout = finder.study, find_layout(finder)
    group_by = default_group_by if study.group_by is None else study.group_by
    by_period = study.time_blocks in PERIODS and fold(study.time_blocks or "") not in finder.by_fold
    optional = ["abstained", *(GROUP_ROLES if group_by is None else ["backend"] if group_by else [])]
    optional += (
        [] if finder.serving else [*_MEASURES, *(role for role in study.data.where or {} if role in GROUP_ROLES)]
    )
    optional += ["time"] if by_period else []
    single = {role: name for role, name in layout.columns.items() if name}
    single |= {role: name for role in optional for name in finder.role(role)}
    lacking = _lacking(finder, layout)
    if not finder.serving:
        for role in (role for role in ROLES if declared(study, role) and role not in UNIT_ROLES):
            finder.role(role)  # A column that is named must be there, whether or not this study reads it.
        if not lacking:
            _check_labelling(finder, layout, single)
            refuse_unused_keys(finder, layout, set(named_columns(study)))
    if by_period and "time" not in single:
        remedy = f"Name the column of dates, as in {finder.suggestion('columns.time', 'date')}. {OWN_BLOCKS}"
        raise finder.refusal(f"time_blocks={study.time_blocks} needs a date for each row", remedy)

    keys: dict[str, str | None] = {role: single[role] for role in GROUP_ROLES if role in single}
    if group_by is not None:
        keys = {name: _key_column(finder, layout, single, name) for name in group_by}
    labels = {*label_columns(finder), *(single[role] for role in LABEL_ROLES if role in single)}
    if study.data.unlabelled == "pending" and not finder.serving and labels & set(keys.values()):
        detail = "group_by: with labels pending, a group of one label would hold only the rows labelled so far."
        raise RefusalError("invalid_options", f"{detail} Group by something else.")
    conditions = {name: finder.column(name, "data.where") for name in study.data.where or {}}
    derivable = layout.is_classifier or fold(OPTIONS) in finder.by_fold
    selectors = {
        selector.column: finder.column(selector.column, "selectors")
        for selector in study.selectors or []
        if selector.column != "confidence" and not (derivable and selector.column in DERIVED_SELECTORS)
    }
    units = [role for role in UNIT_ROLES if not finder.serving or declared(study, role)]
    return Roles(
        kind=layout.kind,
        graded="credit" in layout.columns,
        units={role: names for role in units if (names := finder.role(role))},
        single=single,
        options=layout.options,
        event=layout.event,
        keys=keys,
        selectors=selectors,
        signals={name: _signal_column(finder, layout, name, derivable) for name in study.fit.signals},
        parts={name: finder.column(name, "composition_by") for name in study.composition_by},
        loss=None if study.loss in BUILT_IN_LOSSES else finder.column(study.loss, "loss"),
        block=finder.column(study.time_blocks, "time_blocks") if study.time_blocks and not by_period else None,
        witnesses=_witnesses(finder) if layout.kind == "correct" and "correct" in single else {},
        from_label=[name for name, column in (keys | conditions).items() if column in labels],
        lacking=lacking,
    )


def _key_column(finder: ColumnFinder, layout: Layout, single: dict[str, str], name: str) -> str | None:
    if name in single:
        return single[name]
    if name not in finder.by_fold:
        if name == "predicted" and layout.is_classifier:
            return None
        # A log's reader has its own default groups, and a policy of the first release may have one named `default`.
        may_lack = (
            finder.study.group_by is None or finder.serving or (name in ROLES and declared(finder.study, name) == [])
        )
        if name in GROUP_ROLES and may_lack and not finder.role(name):
            return None
    return finder.column(name, "group_by")


def _signal_column(finder: ColumnFinder, layout: Layout, name: str, derivable: bool) -> str | None:
    """No other role's name stands for its column here, since a policy would not know which that was."""
    if fold(name) == "confidence" and (layout.columns.get("confidence") or layout.is_classifier):
        return layout.columns.get("confidence")
    return None if derivable and name in DERIVED_SELECTORS else finder.require(name, "fit.signals")


def _witnesses(finder: ColumnFinder) -> dict[str, str]:
    columns = finder.study.columns
    is_declared = columns.correct or columns.correct_values or columns.wrong_values or "correct" in finder.settled
    if is_declared or finder.batch.scored:
        return {}
    return {role: name for role in ("expected", "predicted") for name in finder.possible(role)[:1]}


def _check_labelling(finder: ColumnFinder, layout: Layout, single: dict[str, str]) -> None:
    """Refuse a mapping that would score the answers against themselves, or leave the given labels unread."""
    labels = {single[role]: role for role in LABEL_ROLES if role in single}
    for answer in ("predicted", "confidence", "probability"):
        if truth := labels.get(single.get(answer, "")):
            cause = f"{quoted(single[truth])} is both the `{truth}` and the `{answer}` column"
            raise finder.refusal(cause, f"Name another with columns.{truth} or columns.{answer}.")
    given, used = [role for role in LABEL_ROLES if role in finder.settled], VERDICT_ROLE[layout.kind]
    if given and not any(name in labels for role in given for name in finder.settled[role]):
        cause = f"data.labels gives `{given[0]}`, but these answers are scored by `{used}`"
        remedy = "Add columns.correct=none" if used == "correct" else f"Name the labels with columns.{used}=COLUMN"
        raise finder.refusal(cause, f"{remedy}, or remove data.labels.")


def _lacking(finder: ColumnFinder, layout: Layout) -> RefusalError | None:
    study = finder.study
    spared = [
        *(LABEL_ROLES if study.data.unlabelled == "pending" else ()),
        *(["confidence"] if ranks_only(study) or study.fit.signals else []),
    ]
    roles = [role for role, name in layout.columns.items() if not name and role not in spared]
    return lacking_refusal(finder, roles, has_options=layout.kind == "options") if roles else None
