"""Rows that are about the same item, and would each be counted as independent evidence."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from harn_eval.checks.profile import COUNT, Profile, Profiles
from harn_eval.column_names import ITEM_NAMES, LOOSE_ITEM_NAMES, RUN_NAMES, fold
from harn_eval.refusal import Choice, RefusalError, listed, quoted
from harn_eval.rows import values
from harn_eval.rows.parse import ParsedRows
from harn_eval.rows.spec import ReadSpec
from harn_eval.stats.numbering import distinct
from harn_eval.tally.cells import KEY
from harn_eval.tally.model import Group, Tally
from harn_eval.text import canonical

INDEPENDENT = Choice("each row is about an item of its own", {"columns.cluster": "none"})
_LIKE_AN_ITEM = re.compile(r"id$|idx|index|item|question|prompt|problem|sample|example|task|text|input|^q$|^doc|file")
_MOST_ITEMS_OFFERED = 3
# A column with fewer values names a kind of question, and not the item.
_MANY_ITEMS = 20
# The estimates of two equal counts are well within this of each other.
_ESTIMATE_ERROR = 1.1
# An id that more than this share of the clusters have is a place in each, such as a field's name or a line's number.
_EVERYWHERE = 0.1


@dataclass(frozen=True)
class _Runs:
    """Each row's group and run, where the rows have no id."""

    column: str
    # The columns that could name the item.
    items: tuple[str, ...]


@dataclass(frozen=True)
class _Items:
    """Each row's group and item."""

    column: str


@dataclass(frozen=True)
class _Ids:
    """Each row's group and id, among the rows that have that item column filled in."""

    column: str


def observe(rows: ParsedRows, profiles: Profiles) -> None:
    cells, roles, frame = rows.cells, rows.roles, rows.cells.batch.frame
    is_declared = cells.spec.named("id") is not None or cells.spec.named("cluster") is not None
    if is_declared or roles.units.keys() & {"cluster", "document"} or cells.batch.scored:
        return
    used = {*roles.columns.values(), *roles.groups.values(), *roles.units.get("id", [])}
    unused = [
        name for name in cells.finder.names if name not in used and (name not in frame or values.is_scalar(frame[name]))
    ]
    items = [name for name in cells.batch.present(ITEM_NAMES) if name in unused]
    runs = [] if "id" in roles.units else [*cells.finder.candidates("run"), *cells.batch.present(RUN_NAMES)]
    runs = [name for name in dict.fromkeys(runs) if name in unused]
    if not items and not runs:
        return
    groups = {KEY + name: canonical(rows.frame[KEY + name]) for name in roles.groups}
    for name in runs:
        candidates = _item_candidates(frame, name, [other for other in unused if other not in runs])
        topic = next((seen for seen in profiles.of(_Runs) if seen.column == name), _Runs(name, candidates))
        profiles[topic].add(cells, {"run": cells.text(name), **groups})
    for name in items:
        item = cells.text(name)
        profiles[_Items(name)].add(cells, {"item": item, **groups}, item.is_not_null())
        if "id" in roles.units:
            profiles[_Ids(name)].add(cells, {"id": rows.frame["id"], **groups}, item.is_not_null())


def _item_candidates(frame: pl.DataFrame, run: str, unused: list[str]) -> tuple[str, ...]:
    """A column that never repeats, though the run changes, only numbers the rows."""
    names = [name for name in unused if _LIKE_AN_ITEM.search(fold(name))]
    if frame[run].n_unique() > 1:
        names = [name for name in names if name not in frame or frame[name].n_unique() < len(frame)]
    names.sort(key=lambda name: (fold(name) not in ITEM_NAMES, fold(name) in LOOSE_ITEM_NAMES))
    return tuple(names[:_MOST_ITEMS_OFFERED])


def check(profiles: Profiles, spec: ReadSpec) -> RefusalError | None:
    runs_by_column: dict[str, Profile] = {}
    for runs, profile in profiles.of(_Runs).items():  # Workers can have seen different candidates.
        runs_by_column.setdefault(runs.column, Profile()).merge(profile)
        seen = runs_by_column[runs.column].counts
        if len(seen) > (
            seen.n_unique(keys) if (keys := [name for name in seen.columns if name.startswith(KEY)]) else 1
        ):
            cause = f"a group has several values of {quoted(runs.column)}, and its rows have no id"
            return _refusal(cause, runs.items, spec)
    for items, profile in profiles.of(_Items).items():
        if _has_repeats(items.column, profile, profiles[_Ids(items.column)]):
            cause = f"rows of one group share their {quoted(items.column)}, and would each count"
            return _refusal(cause, (items.column,), spec)
    return None


def _has_repeats(column: str, items: Profile, ids: Profile) -> bool:
    """Whether more would be counted as evidence, in rows or in ids, than there are items."""
    counted = ids.distinct if ids.rows else items.rows
    if fold(column) in LOOSE_ITEM_NAMES:
        return counted >= 2 * items.distinct and items.values("item").n_unique() >= _MANY_ITEMS
    if not ids.rows and items.rows and (items.counts[COUNT] > 1).any():
        return True
    return counted > items.distinct * (1 if items.is_complete and ids.is_complete else _ESTIMATE_ERROR)


def _refusal(cause: str, items: tuple[str, ...], spec: ReadSpec) -> RefusalError:
    # A file of labels is joined on the id, which must then stay as it is.
    key = "columns.cluster" if spec.data.labels else "columns.id"
    choices = [Choice(f"rows with the same {quoted(name)} are about one item", {key: name}) for name in items]
    remedy = "Repeats of an item are not independent evidence: name the item's column with columns.id."
    return RefusalError("missing_id", f"{cause}. {remedy}", choices=[*choices, INDEPENDENT])


def check_blank_units(tally: Tally, spec: ReadSpec) -> RefusalError | None:
    for unit in tally.unit_roles:
        if blank := sum(int(group.eligible.rows[group.eligible.units[unit] < 0].sum()) for group in tally.groups):
            remedy = f"Give every file that column, or set columns.{unit}=none."
            return RefusalError("missing_id", f"{blank:,} rows have no `{unit}`, unlike the rest. {remedy}", blank)
    return None


def check_nesting(tally: Tally, spec: ReadSpec) -> RefusalError | None:
    """The certificate counts the first unit that the rows have, which is right only if the others lie within it."""
    if spec.columns.cluster or not tally.unit_roles:
        return None
    outer, *others = tally.unit_roles
    for inner in others:
        if any(_crosses(group, outer, inner) for group in tally.groups):
            names = {role: tally.origin.units.get(role, [role]) for role in (inner, outer)}
            cause = f"rows with the same {listed(names[inner])} are in more than one {outer}"
            choices = [
                Choice(f"rows with the same {listed(columns)} err together", {"columns.cluster": columns})
                for columns in names.values()
            ]
            remedy = "Say which of the two is one piece of evidence, with columns.cluster."
            return RefusalError("missing_id", f"{cause}. {remedy}", choices=choices)
    return None


def _crosses(group: Group, outer: str, inner: str) -> bool:
    cells = group.eligible
    # Where each document is one row, the certificate counts the ids.
    if cells.unit_count(inner) == len(cells) or (outer == "document" and cells.unit_count(outer) == group.rows):
        return False
    (item, _), (cluster, clusters) = cells.numbered(inner), cells.numbered(outer)
    pairs = distinct(item.astype(np.int64) * clusters + cluster)
    most = np.bincount(pairs // clusters).max()
    return bool(most > 1 and (most <= _EVERYWHERE * clusters or len(pairs) < 2 * clusters))
