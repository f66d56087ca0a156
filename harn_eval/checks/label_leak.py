"""A group, filter, selector, slice or signal that is the label or a copy of it, and so is unknown for a new row."""

from dataclasses import dataclass

import polars as pl

from harn_eval.checks.profile import COUNT, Profile, Profiles
from harn_eval.refusal import RefusalError, quote_all
from harn_eval.rows import values
from harn_eval.rows.cells import CellReader
from harn_eval.rows.parse import ParsedRows
from harn_eval.rows.roles import FILE
from harn_eval.rows.spec import LABEL_ROLES, ReadSpec
from harn_eval.text import GROUP_ROLES, canonicalise

# Fewer rows pair off by chance.
_FEWEST_ROWS = 20


@dataclass(frozen=True)
class _BesideLabels:
    """A column that the study names, beside the labels and the answer."""

    name: str
    roles: tuple[str, ...]
    is_label: bool


def observe(rows: ParsedRows, profiles: Profiles) -> None:
    cells, roles = rows.cells, rows.roles
    named = roles.groups | roles.selectors | roles.signals | (roles.slices if cells.spec.slices else {})
    if not any(named.values()):
        return
    # Who answered and what was asked are known beforehand, even where each group has one label.
    beforehand = {None, FILE, *(name for role in GROUP_ROLES for name in cells.finder.candidates(role))}
    columns = {name: column for name, column in named.items() if column and column not in beforehand}
    _observe(cells, columns, roles.columns, profiles)


def observe_unfiltered(cells: CellReader, profiles: Profiles) -> None:
    _observe(cells, {name: cells.finder.lookup(name, "data.where") for name in cells.spec.where_columns}, {}, profiles)


def _observe(cells: CellReader, columns: dict[str, str], known: dict[str, str], profiles: Profiles) -> None:
    """A label counts whether or not the study reads it."""
    if not columns:
        return
    frame, finder = cells.batch.frame, cells.finder
    found = {role: known.get(role) or finder.candidate(role) for role in (*LABEL_ROLES, "predicted")}
    labels = {role: frame[name] for role, name in found.items() if name and values.is_scalar(frame[name])}
    label_names = {name for role in LABEL_ROLES for name in (found[role], *finder.candidates(role))}
    for name, column in columns.items():
        topic = _BesideLabels(name, tuple(labels), is_label=column in label_names)
        profile = profiles[topic]
        may_still_pair = not profile.rows or any(map(_is_one_to_one, _pairs(topic, profile).values()))
        if not topic.is_label and labels and may_still_pair and values.is_scalar(frame[column]):
            profile.add(cells, {"value": frame[column], **labels})


def _pairs(topic: _BesideLabels, profile: Profile) -> dict[str, pl.DataFrame]:
    """For each role, the distinct pairs of the column's `value` and that role's `label`, with their counts."""
    if not profile.rows:
        return {}
    labels = {role: canonicalise(profile.values(role)) for role in topic.roles}
    if "correct" not in labels and labels.keys() >= {"expected", "predicted"}:
        labels["correct"] = labels["expected"] == labels["predicted"]
    value, pairs = canonicalise(profile.values("value")), {}
    for role, label in labels.items():
        both = pl.DataFrame({"value": value, "label": label, COUNT: profile.counts[COUNT]}).drop_nulls()
        pairs[role] = both.group_by("value", "label").sum()
    return pairs


def _is_one_to_one(pairs: pl.DataFrame) -> bool:
    return pairs["value"].n_unique() == pairs["label"].n_unique() == len(pairs)


def _is_copy(topic: _BesideLabels, profile: Profile) -> bool:
    copied = set()
    for role, pairs in _pairs(topic, profile).items():
        is_telling = len(pairs) > 1 and pairs[COUNT].sum() >= max(_FEWEST_ROWS, 2 * len(pairs))
        # One group can be all right and another all wrong. A copy of the verdict also reads as one.
        if (
            is_telling
            and _is_one_to_one(pairs)
            and not (role == "correct" and values.booleans(pairs["value"]).has_nulls())
        ):
            copied.add(role)
    # What follows the answer too is known without the label.
    return bool(copied) and "predicted" not in copied


def leaking_names(profiles: Profiles) -> list[str]:
    found = profiles.of(_BesideLabels).items()
    return sorted({topic.name for topic, profile in found if topic.is_label or _is_copy(topic, profile)})


def check(profiles: Profiles, spec: ReadSpec) -> RefusalError | None:
    """Only a signal is refused. The others can still describe the rows, and the report says what they cannot do."""
    if spec.signals and (leaks := [name for name in leaking_names(profiles) if name in spec.signals]):
        cause = f"{quote_all(leaks)} is the label or a copy of it, so a new row would not have it"
        detail = f"fit.signals: {cause}. Use what is known before the label."
        return RefusalError("known_only_from_label", detail, has_place=True)
    return None
