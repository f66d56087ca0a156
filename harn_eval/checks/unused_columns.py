"""A column that no key names, but that could say how much each row counts: a count, a weight or its inverse."""

from dataclasses import dataclass

from harn_eval import limits
from harn_eval.checks.profile import COUNT, Profile, Profiles
from harn_eval.column_names import fold, is_like_a_sampling_chance, is_like_a_weight, usual_names
from harn_eval.refusal import Choice, Overrides, RefusalError, quote
from harn_eval.rows import values
from harn_eval.rows.parse import ParsedRows
from harn_eval.rows.spec import ROLES, ReadSpec

_NAMES_IN_A_QUERY = {name for role in ROLES if role != "id" for name in usual_names(role)}


@dataclass(frozen=True)
class _CountColumn:
    """A column named `count`, which as often counts words or tokens as rows. Values other than 1 are flagged."""

    column: str
    # A query that adds rows up keeps no column but those that it grouped by.
    is_from_a_query: bool


@dataclass(frozen=True)
class _Weights:
    column: str
    is_read_as_count: bool


@dataclass(frozen=True)
class _Chances:
    column: str
    is_read_as_weight: bool


@dataclass(frozen=True)
class _AllRows:
    """Only counts the rows, so that those of a file without some column are known to lack it."""


def observe(rows: ParsedRows, profiles: Profiles) -> None:
    cells, spec, count = rows.cells, rows.cells.spec, rows.roles.columns.get("count")
    profiles[_AllRows()].rows += cells.batch.size
    for name in rows.unused_columns:
        if fold(name) == "count" and spec.columns.count is None and not count:
            is_from_a_query = all(fold(other) in _NAMES_IN_A_QUERY for other in cells.finder.names)
            profiles[_CountColumn(name, is_from_a_query)].flag(
                cells, name, values.numbers(cells.raw(name)).ne_missing(1)
            )
    if spec.columns.weight is None:
        for name in filter(is_like_a_weight, filter(None, [*rows.unused_columns, count])):
            profiles[_Weights(name, name == count)].add(cells, {"weight": values.numbers(cells.raw(name))})
    weight = rows.roles.columns.get("weight")
    candidates = rows.unused_columns if spec.columns.weight is None else filter(None, [weight])
    for name in filter(is_like_a_sampling_chance, candidates):
        profiles[_Chances(name, name == weight)].add(cells, {"chance": values.numbers(cells.raw(name))})


def check(profiles: Profiles, spec: ReadSpec) -> RefusalError | None:
    for counts, profile in profiles.of(_CountColumn).items():
        if profile.flagged:
            choices = [
                Choice("each row is one answer", {"columns.count": "none"}),
                Choice("each row stands for that many answers", {"columns.count": counts.column}),
            ]
            cause = f"{quote(counts.column)} could say how many rows each row stands for"
            choices = choices[::-1] if counts.is_from_a_query else choices
            return RefusalError("unmapped_columns", f"{cause}. Say whether, with columns.count.", choices=choices)
    rows = profiles[_AllRows()].rows
    for weights, profile in profiles.of(_Weights).items():
        if (profile.least >= 0 and _varies(profile, rows)) or (weights.is_read_as_count and profile.greatest > 1):
            return _ask_about_weights(weights, profile)
    for chances, profile in profiles.of(_Chances).items():
        if profile.least > 0 and profile.greatest <= 1 and _varies(profile, rows):
            return _ask_about_chances(chances)
    return None


def _varies(profile: Profile, rows: int) -> bool:
    """Whether the rows differ in a column. One that has no value there counts as 1, as it would in the certificate."""
    if profile.least == profile.greatest != 1:
        return profile.counts.drop_nulls()[COUNT].sum() < rows
    return profile.least < profile.greatest


def _ask_about_weights(weights: _Weights, profile: Profile) -> RefusalError:
    name = quote(weights.column)
    meaning = f"{name} is a sampling weight"
    overrides: Overrides = {"columns.weight": weights.column}
    heaviest = profile.counts.filter(profile.values("weight").cast(float) == profile.greatest)
    if heaviest[COUNT].sum() >= limits.FEWEST_IN_STRATUM:
        meaning += ", and every stratum has rows in the sample"
        overrides["data.max_weight"] = profile.greatest
    if weights.is_read_as_count:
        cause = f"columns.count takes {name} for so many labelled rows, but a sampling weight adds no evidence"
        overrides["columns.count"], otherwise = "none", "each row stands for that many labelled answers"
    else:
        cause = f"{name} could be a sampling weight, without which the error would not be that of the population"
        otherwise = "every row had the same chance of being sampled"
    choices = [Choice(meaning, overrides), Choice(otherwise, {"columns.weight": "none"})]
    return RefusalError("unmapped_columns", f"{cause}. Say which it is.", choices=choices)


def _ask_about_chances(chances: _Chances) -> RefusalError:
    cause = f"{quote(chances.column)} could be each row's chance of being sampled, and a weight is 1 / chance"
    remedy = "Save that in a column, and name it in columns.weight."
    if chances.is_read_as_weight:
        return RefusalError("invalid_weight", f"{cause}. {remedy} If these are the weights, rename their column.")
    uniform = Choice("every row had the same chance of being sampled", {"columns.weight": "none"})
    return RefusalError("unmapped_columns", f"{cause}. {remedy}", choices=[uniform])
