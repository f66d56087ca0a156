"""Rows that are about the same item, and would each be counted as independent evidence."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from harn_eval.checks.profile import COUNT, Profile, Profiles
from harn_eval.column_names import RUN_NAMES, fold, is_like_an_id, is_like_an_item
from harn_eval.refusal import Choice, RefusalError, quote, quote_all
from harn_eval.rows.parse import ParsedRows
from harn_eval.rows.spec import ReadSpec
from harn_eval.stats.numbering import find_distinct
from harn_eval.tally.cells import KEY
from harn_eval.tally.model import Group, Tally
from harn_eval.text import canonicalise

INDEPENDENT = Choice("each row is about an item of its own", {"columns.cluster": "none"})
# Rows are asked about where this share of a group's repeat an item, in a group with enough of them.
_REPEATED_SHARE, _FEWEST_ROWS = 0.2, 10
# A column of text with fewer values names a kind of question, and not the item.
_MANY_ITEMS = 20
# An id that more than this share of the clusters have is a place in each, such as a field's name or a line's number.
_EVERYWHERE = 0.1


@dataclass(frozen=True)
class _ByGroup:
    """Each row's group, and its value in a column."""

    column: str
    holds: Literal["item", "run", "id"]


def has_no_clusters(rows: ParsedRows) -> bool:
    """Whether nothing says which rows belong together, or that none do. A log's reader knows that itself."""
    is_declared = rows.cells.spec.named("cluster") is not None or rows.roles.units.keys() & {"cluster", "document"}
    return not (is_declared or rows.cells.batch.scored or "count" in rows.roles.columns)


def observe(rows: ParsedRows, profiles: Profiles) -> None:
    if not has_no_clusters(rows):
        return
    cells, units = rows.cells, rows.roles.units
    items = [name for name in rows.unused_columns if is_like_an_id(name) or is_like_an_item(name)]
    topics = [_ByGroup(name, "item") for name in items]
    if "id" not in units and cells.spec.named("id") is None:
        runs = [name for name in rows.unused_columns if fold(name) in RUN_NAMES]
        topics += [
            _ByGroup(name, "run") for name in runs + units.get("run", []) if name not in rows.roles.groups.values()
        ]
    groups = {KEY + name: rows.frame[KEY + name] for name in rows.roles.groups}
    for topic in topics:
        name = topic.column
        value = cells.text(name) if topic.holds == "run" else _number_items(cells.raw(name))
        profiles[topic].add(cells, {"value": value, **groups}, value.is_not_null())
        if "id" in units:
            profiles[_ByGroup(name, "id")].add(cells, {"value": rows.frame["id"], **groups}, value.is_not_null())


def _number_items(items: pl.Series) -> pl.Series:
    """Give each item a number that is the same in every format: its own if it is one, or else a hash of its text."""
    if items.dtype.is_signed_integer():
        return items.cast(pl.Int64)
    text = items.cast(pl.String)
    numbers = text.cast(pl.Int64, strict=False)
    return numbers.zip_with(numbers.is_not_null() | text.is_null(), text.hash().reinterpret(signed=True))


def check(profiles: Profiles, spec: ReadSpec) -> RefusalError | None:
    found = {topic: profile for topic, profile in profiles.of(_ByGroup).items() if profile.rows}
    repeated = [
        topic.column
        for topic, profile in found.items()
        if topic.holds == "item" and _has_repeats(topic.column, profile, found.get(_ByGroup(topic.column, "id")))
    ]
    if repeated:
        # The column with the fewest values makes the largest clusters, which is the safest.
        repeated.sort(key=lambda name: (found[_ByGroup(name, "item")].distinct, name))
        choices = [
            Choice(f"rows with the same {quote(name)} belong together", {"columns.cluster": name})
            for name in repeated[:2]
        ]
        cause = f"rows of one group share their {quote(repeated[0])}, and would each count as independent evidence"
        return RefusalError("missing_id", f"{cause}. Say whether they are.", choices=[*choices, INDEPENDENT])
    for topic, profile in found.items():
        if topic.holds == "run" and (_by_group(profile)["values"] > 1).any():
            cause = f"a group has several values of {quote(topic.column)}, and its rows have no id"
            remedy = "Repeats of an item are not independent evidence: name the item's column with columns.id."
            return RefusalError("missing_id", f"{cause}. {remedy}", choices=[INDEPENDENT])
    return None


def _by_group(profile: Profile) -> pl.DataFrame:
    """The `rows` and the distinct `values` of each group, among those that the profile has kept."""
    keys = [canonicalise(column) for column in profile.counts if column.name.startswith(KEY)]
    groups = profile.counts.with_columns(keys).group_by([key.name for key in keys] or pl.lit(0))
    return groups.agg(rows=pl.col(COUNT).sum(), values=pl.col("value").n_unique())


def _has_repeats(column: str, items: Profile, ids: Profile | None) -> bool:
    """Whether clearly more would be counted as evidence, in rows or in ids, than there are items."""
    if items.values("value").n_unique() < (2 if is_like_an_id(column) else _MANY_ITEMS):
        return False
    counted = ids.distinct if ids else items.rows
    if items.distinct <= (1 - _REPEATED_SHARE) * counted:
        return True
    groups = _by_group(items).filter(pl.col("rows") >= _FEWEST_ROWS)
    are_ids_unique = not ids or bool((ids.counts[COUNT] == 1).all())
    return are_ids_unique and (groups["values"] <= (1 - _REPEATED_SHARE) * groups["rows"]).any()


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
            cause = f"rows with the same {quote_all(names[inner])} are in more than one {outer}"
            choices = [
                Choice(f"rows with the same {quote_all(columns)} err together", {"columns.cluster": columns})
                for columns in names.values()
            ]
            remedy = "Say which of the two is one piece of evidence, with columns.cluster."
            return RefusalError("missing_id", f"{cause}. {remedy}", choices=choices)
    return None


def _crosses(group: Group, outer: str, inner: str) -> bool:
    cells = group.eligible
    # Where each document is one row, the certificate counts the ids.
    if cells.count_units(inner) == len(cells) or (outer == "document" and cells.count_units(outer) == group.rows):
        return False
    (item, _), (cluster, clusters) = cells.number_units(inner), cells.number_units(outer)
    pairs = find_distinct(item.astype(np.int64) * clusters + cluster)
    most = np.bincount(pairs // clusters).max()
    return bool(most > 1 and (most <= _EVERYWHERE * clusters or len(pairs) < 2 * clusters))
