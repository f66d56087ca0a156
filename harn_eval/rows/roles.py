"""Which column plays which role."""

from dataclasses import dataclass
from itertools import chain

from harn_eval.column_names import INDEX_NAMES, RUN_NAMES, fold, usual_names
from harn_eval.formats.batch import OPTIONS
from harn_eval.refusal import Choice, RefusalError, quote
from harn_eval.rows.columns import ColumnFinder, UnclearColumnsError
from harn_eval.rows.dates import PERIODS
from harn_eval.rows.layouts import (
    CLASSES,
    DERIVED_SCORES,
    EVENT,
    GRADE,
    MATRIX_NAMES,
    TARGET_NAMES,
    VERDICT,
    FoundLayout,
    Layout,
    find_layout,
    needs_no_probability,
)
from harn_eval.rows.spec import LABEL_ROLES, ROLES, UNIT_ROLES, Purpose, ReadSpec
from harn_eval.study.keys import BUILT_IN_LOSSES, Need
from harn_eval.study.options import check_unused_keys
from harn_eval.tally.cells import UNITS
from harn_eval.text import GROUP_ROLES

FILE = "file"
# Names a row in label_next.csv where the answers have no id.
SOURCE_ROW = "source_row"
BLOCKS_ADVICE = "If a column names each row's block already, use time_blocks=COLUMN."
# Read from any rows that have them, but for those that are served.
DESCRIPTIVE_ROLES = ("cost", "latency_ms", "acted", "scored_at", "resolved_at")


def wanted_columns(spec: ReadSpec) -> frozenset[str]:
    """The folded names of every column that could be used, so that a reader can skip the others."""
    classes = spec.columns.probabilities or {}
    names = [*spec.other_columns, *([classes] if isinstance(classes, str) else classes.values())]
    names += [SOURCE_ROW, "count", *spec.show, *(spec.slices or []), *TARGET_NAMES, *RUN_NAMES]
    if spec.data.labels:
        names += INDEX_NAMES
    if not classes and not spec.named("confidence"):
        names += MATRIX_NAMES
    for role in ROLES:
        named = spec.named(role)
        names += named or []
        if (named is None or role in GROUP_ROLES) and (role != "time" or spec.time_blocks in PERIODS):
            names += usual_names(role)
    return frozenset(map(fold, names))


def list_probability_columns(spec: ReadSpec) -> frozenset[str]:
    """The folded names of the columns that could hold class probabilities, and that the study has no other use for."""
    classes = spec.columns.probabilities
    names = [classes] if isinstance(classes, str) else [*MATRIX_NAMES, *(spec.named("probability") or [])]
    others = [*spec.other_columns, *spec.show, *(spec.slices or [])]
    others += [name for role in ROLES if role != "probability" for name in spec.named(role) or []]
    return frozenset(map(fold, names)) - frozenset(map(fold, others))


def list_unit_columns(spec: ReadSpec) -> frozenset[str]:
    """The folded names of the columns that would be read as an id, a cluster or a document."""
    names = (usual_names(role) if (named := spec.named(role)) is None else named for role in UNITS)
    return frozenset(map(fold, chain.from_iterable(names)))


@dataclass(frozen=True)
class Roles:
    """What each column of a batch is used for. Every value is the name of a column."""

    layout: Layout
    # The roles that have one column, and those that can have several.
    columns: dict[str, str]
    units: dict[str, list[str]]
    # As in `FoundLayout`.
    classes: dict[str, str] | str
    event: str | None
    is_graded: bool
    # By the name in `group_by`. None is a role that the rows lack: the group is then `default`, or the likeliest class.
    groups: dict[str, str | None]
    selectors: dict[str, str]
    # None is a signal that is worked out from a classifier's probabilities.
    signals: dict[str, str | None]
    parts: dict[str, str]
    slices: dict[str, str]
    loss: str | None
    block: str | None
    # The label and the answer beside a `correct` column that no key named. They must not contradict it.
    labels_to_cross_check: dict[str, str]
    # The required roles that have no column. That matters only if some row was answered.
    missing: list[str]

    @property
    def has_confidence(self) -> bool:
        return self.layout.is_classifier or "confidence" in self.columns

    @property
    def has_verdicts(self) -> bool:
        """Whether the rows say right or wrong. Graded rows may not, and then any lost credit is `wrong`."""
        return self.layout is not GRADE and (not self.is_graded or self.layout.label in self.columns)

    @property
    def label_role(self) -> str:
        """The label that the certificate rests on, and that the labelling sheet asks for."""
        return "credit" if self.is_graded else self.layout.label

    @property
    def label_columns(self) -> list[str]:
        return [self.columns[role] for role in LABEL_ROLES if role in self.columns]

    @property
    def class_columns(self) -> list[str]:
        return list(self.classes.values() if isinstance(self.classes, dict) else filter(None, [self.classes]))

    @property
    def score_columns(self) -> list[str]:
        """The columns that a row's confidence is made from."""
        scores = [self.columns[role] for role in ("probability", "confidence") if role in self.columns]
        return self.class_columns + scores

    def describe(self) -> dict[str, str]:
        """For people to read."""
        mapping = self.columns | {role: ", ".join(names) for role, names in self.units.items()}
        return mapping | ({"probabilities": ", ".join(self.class_columns)} if self.classes else {})


def find_roles(finder: ColumnFinder) -> Roles:
    spec, found = finder.spec, find_layout(finder)
    layout, missing = found.layout, _missing_roles(spec, found)
    group_by = finder.batch.group_by if spec.group_by is None else spec.group_by
    by_period = spec.time_blocks in PERIODS and not finder.has(spec.time_blocks or "")

    optional = ["abstained", "count", "weight", *(() if spec.is_serving else DESCRIPTIVE_ROLES)]
    optional += [role for role in GROUP_ROLES if group_by is None or role in spec.where_columns]
    if group_by:
        optional.append("backend")
    if by_period:
        optional.append("time")
    columns = {role: name for role, name in found.columns.items() if name}
    columns |= {role: name for role in optional if (name := finder.column_of(role))}
    if by_period and "time" not in columns:
        remedy = f"Name the column of dates, as in {finder.example('columns.time', 'date')}. {BLOCKS_ADVICE}"
        raise finder.refusal(f"time_blocks={spec.time_blocks} needs a date for each row", remedy)

    groups: dict[str, str | None] = {role: columns[role] for role in GROUP_ROLES if role in columns}
    if group_by is not None:
        groups = {name: columns.get(name) or _group_column(finder, layout, name) for name in group_by}
    derived = DERIVED_SCORES if layout.is_classifier or finder.has(OPTIONS) else ()
    selectors = [name for name in spec.selector_columns if name not in ("confidence", *derived)]
    units = [role for role in UNIT_ROLES if spec.named(role) or not spec.is_serving]
    roles = Roles(
        layout=layout,
        columns=columns,
        units={role: names for role in units if (names := finder.columns_of(role))},
        classes=found.classes,
        event=found.event,
        is_graded="credit" in found.columns,
        groups=groups,
        selectors={name: finder.lookup(name, "selectors") for name in selectors},
        signals={name: None if name in derived else _signal_column(finder, found, name) for name in spec.signals},
        parts={name: finder.lookup(name, "composition_by") for name in spec.composition_by},
        slices=_slice_columns(finder, groups),
        loss=None if spec.loss in BUILT_IN_LOSSES else finder.lookup(spec.loss, "loss"),
        block=finder.lookup(spec.time_blocks, "time_blocks") if spec.time_blocks and not by_period else None,
        labels_to_cross_check=_labels_to_cross_check(finder) if layout is VERDICT and "correct" in columns else {},
        missing=missing,
    )
    if spec.purpose in (Purpose.CERTIFY, Purpose.SET_ASIDE):
        for role in filter(spec.named, ROLES):
            finder.columns_of(role)  # A column that is named must be there, whether or not it is read.
        if not missing:
            _refuse_misused_labels(finder, roles)
            _refuse_unused_keys(finder, found)
    return roles


def _missing_roles(spec: ReadSpec, found: FoundLayout) -> list[str]:
    excused = list(LABEL_ROLES) if spec.labels_are_pending else []
    if needs_no_probability(spec) or spec.signals:
        excused.append("confidence")
    return [role for role, name in found.columns.items() if not name and role not in excused]


def missing_roles_refusal(finder: ColumnFinder, roles: list[str]) -> RefusalError:
    remedy = f"Name your own, as in {' '.join(f'columns.{role}=COLUMN' for role in roles)}."
    if set(roles) & set(LABEL_ROLES):
        remedy += " Labels can also come from data.labels=FILE, or later, with data.unlabelled=pending."
    detail = finder.refusal(f"no column was found for {', '.join(f'`{role}`' for role in roles)}", remedy).detail
    return UnclearColumnsError("invalid_confidence" if roles == ["confidence"] else "missing_label", detail)


def _group_column(finder: ColumnFinder, layout: Layout, name: str) -> str | None:
    spec = finder.spec
    if not finder.has(name):
        if name == "predicted" and layout.is_classifier:
            return None
        # A log's reader gives default groups, and a policy can have a group named `default`.
        if name in GROUP_ROLES and not finder.column_of(name):
            may_lack = spec.group_by is None or spec.is_serving or spec.named(name) == []
            if may_lack:
                return None
    return finder.lookup(name, "group_by")


def _signal_column(finder: ColumnFinder, found: FoundLayout, name: str) -> str | None:
    """No other role's name stands for its column here, since a policy would not know which that was."""
    if fold(name) == "confidence" and (found.columns.get("confidence") or found.layout.is_classifier):
        return found.columns.get("confidence")
    return finder.require(name, "fit.signals")


def _slice_columns(finder: ColumnFinder, groups: dict[str, str | None]) -> dict[str, str]:
    if finder.spec.slices is not None:
        return {name: finder.lookup(name, "slices") for name in finder.spec.slices}
    return {name: name for name in finder.batch.slices if name not in map(fold, groups)}


def _labels_to_cross_check(finder: ColumnFinder) -> dict[str, str]:
    columns, batch = finder.spec.columns, finder.batch
    if columns.correct or columns.correct_values or columns.wrong_values or "correct" in batch.roles or batch.scored:
        return {}
    return {role: name for role in ("expected", "predicted") if (name := finder.candidate(role))}


def _refuse_misused_labels(finder: ColumnFinder, roles: Roles) -> None:
    """Refuses to score the answers against themselves, to leave given labels unread, or to group by pending ones."""
    labels = {roles.columns[role]: role for role in LABEL_ROLES if role in roles.columns}
    for answer in ("predicted", "confidence", "probability"):
        if truth := labels.get(roles.columns.get(answer, "")):
            cause = f"{quote(roles.columns[truth])} is both the `{truth}` and the `{answer}` column"
            raise finder.refusal(cause, f"Name another with columns.{truth} or columns.{answer}.")
    joined, used = {role: finder.batch.roles[role] for role in LABEL_ROLES if role in finder.batch.roles}, roles.layout
    if joined and not any(name in labels for names in joined.values() for name in names):
        cause = f"data.labels gives `{next(iter(joined))}`, but these answers are scored by `{used.label}`"
        remedy = "Add columns.correct=none" if used is VERDICT else f"Name the labels with columns.{used.label}=COLUMN"
        raise finder.refusal(cause, f"{remedy}, or remove data.labels.")
    any_label = {*labels, *(name for role in LABEL_ROLES for name in finder.candidates(role))}
    if finder.spec.labels_are_pending and any_label & set(roles.groups.values()):
        detail = "group_by: with labels pending, a group of one label would hold only the rows labelled so far."
        raise RefusalError("invalid_options", f"{detail} Group by something else.")


def _refuse_unused_keys(finder: ColumnFinder, found: FoundLayout) -> None:
    spec, layout = finder.spec, found.layout
    keys = {f"columns.{name}": value for name, value in spec.columns if value not in ("none", ["none"])}
    for role in (*LABEL_ROLES, "probability"):
        is_read = all(name in (*found.columns.values(), found.classes) for name in finder.candidates(role))
        if is_read or role in spec.other_columns:
            keys.pop(f"columns.{role}", None)
    needs = {
        Need.LAYOUT: False,
        Need.VERDICTS: layout is VERDICT,
        Need.TWO_CLASSES: layout is EVENT or (layout is CLASSES and len(found.classes) <= 2),
        Need.BOTH_TIMES: bool(finder.column_of("scored_at") and finder.column_of("resolved_at")),
        Need.ANSWERS: bool(found.columns.get("predicted")),
        Need.GRADES: bool(spec.named("credit")),
    }
    if not (
        refusal := check_unused_keys(
            keys | {"credit_range": spec.credit_range, "data.label_map": spec.data.label_map}, needs
        )
    ):
        return
    if layout is EVENT and keys.get("columns.correct"):
        probability = found.columns["probability"]
        overrides = {"columns.confidence": probability, "columns.probability": "none"}
        refusal.choices.insert(
            0, Choice(f"{quote(probability)} is the probability that the answer is right", overrides)
        )
    elif layout is VERDICT and keys.get("columns.expected"):
        refusal.choices.append(Choice("the labels are to be compared", {"columns.correct": "none"}))
    raise refusal
