"""Finds rows that an input has more than once, which would double the evidence without adding any."""

from dataclasses import replace

import polars as pl

from harn_eval.checks.cell_hashes import counts_rows, hash_nested, hash_rounded, hash_scalars, hash_words
from harn_eval.checks.dependent_rows import INDEPENDENT, has_no_clusters
from harn_eval.checks.profile import Profiles
from harn_eval.column_names import fold
from harn_eval.formats.columns import holds_nested_values
from harn_eval.refusal import RefusalError, quote_all
from harn_eval.rows.parse import ParsedRows
from harn_eval.rows.roles import DESCRIPTIVE_ROLES
from harn_eval.rows.spec import Purpose, ReadSpec
from harn_eval.rows.values import is_scalar
from harn_eval.stats.copies import count_copies
from harn_eval.tally.cells import KEY
from harn_eval.tally.model import Group, Tally
from harn_eval.tally.repeats import can_hide_copies, count_outcomes
from harn_eval.tally.row_hashes import GROUP, OUTCOME, VERDICT, WHOLE_ROW, RowHashes, name_hashes
from harn_eval.threads import map_in_parallel


def observe(rows: ParsedRows, profiles: Profiles) -> None:
    """Hash the rows, since their other columns can show copies that coarse scores do not."""
    cells, roles = rows.cells, rows.roles.columns
    others = [*rows.all_unused_columns, *(roles[role] for role in DESCRIPTIVE_ROLES if role in roles)]
    # Only one of the two. Rows that are equal in both have the same outcome, whether or not they are copies.
    label = [roles[role] for role in ("expected", "predicted") if role in roles][:1]
    if not others and not (label and cells.spec.has_rows_set_aside):
        return
    may_repeat = bool(rows.roles.units) or not has_no_clusters(rows)
    # Rows that are set aside are hashed even so, since those that they are compared with may have no units.
    if may_repeat and cells.spec.purpose is not Purpose.SET_ASIDE:
        return
    hashes = RowHashes(cells.batch.size, may_repeat=may_repeat)
    if profiles.row_hashes.has_room(hashes.rows):
        # Polars would take a name such as `^a$` for a pattern.
        columns = {column.name: column.alias("") for column in cells.batch.frame}
        table = pl.DataFrame(_hash_outcomes(rows) | _hash_columns(rows, columns, others + label))
        hashes.batches = [replace(cells.batch, frame=table).expand_rows().frame]
        hashes.row_numbers = {
            name_hashes(name) for name in others if is_scalar(columns[name]) and counts_rows(columns[name])
        }
    profiles.row_hashes.merge(hashes)


def _hash_outcomes(rows: ParsedRows) -> dict[str, pl.Series]:
    frame = rows.frame
    keys = [hash_scalars(frame[name].alias("")) for name in sorted(frame.columns) if name.startswith(KEY)]
    outcomes = [frame[name].cast(pl.Float32) for name in ("confidence", "wrong") if name in frame]
    group = _combine(keys or [pl.zeros(len(frame), eager=True)])
    return {GROUP: group, OUTCOME: _combine(outcomes), VERDICT: frame["wrong"].hash()}


def _hash_columns(rows: ParsedRows, columns: dict[str, pl.Series], compared: list[str]) -> dict[str, pl.Series]:
    hashes = {name: hash_scalars(column) for name, column in columns.items() if is_scalar(column)}
    hashes |= {name: hash_nested(columns[name]) for name in compared if columns[name].dtype.is_nested()}
    table = {name_hashes(name): hashes[name] for name in compared if name in hashes}
    # Without such columns, whole rows would look repeated wherever the classes are of equal size.
    if rows.all_unused_columns:
        table[WHOLE_ROW] = _combine([hashes[name] for name in sorted(hashes, key=fold)])
    if rows.cells.spec.has_rows_set_aside or rows.cells.spec.mixes_formats:
        for name in compared:
            column = columns[name]
            if is_scalar(column):
                table[name_hashes(name)] = hash_rounded(column, hashes[name])
            # One format gives an object as one column, and another as a column for each of its fields.
            if "." in name or holds_nested_values(column):
                words = name_hashes(name.partition(".")[0], "words")
                table[words] = hash_words(column) + table.get(words, 0)
    return table


def _combine(columns: list[pl.Series]) -> pl.Series:
    return pl.DataFrame({str(number): column for number, column in enumerate(columns)}).hash_rows()


def check(profiles: Profiles, spec: ReadSpec) -> RefusalError | None:
    if not (copies := profiles.row_hashes.find_own_copies()):
        return None
    return _refuse(f"at least {copies.values:,} rows{copies.compared_by}", copies.values, copies.times)


def _refuse(what: str, count: int, times: int) -> RefusalError:
    cause = f"{what} each come exactly {times} times, so the rows look repeated"
    remedy = "Remove the copies, or name the item with columns.id=COLUMN."
    confirm = "If the rows really are independent, add columns.cluster=none."
    return RefusalError("repeated_rows", f"{cause}. {remedy} {confirm}", count * times, [INDEPENDENT])


def check_repeated_rows(tally: Tally, spec: ReadSpec) -> RefusalError | None:
    """Finds copies in any order, file or format, unless the scores take few values."""
    if not can_hide_copies(tally, spec.declares_independence):
        return None
    return next(filter(None, map_in_parallel(_check_group, tally.groups, tally.cell_count)), None)


def _check_group(group: Group) -> RefusalError | None:
    where = f"group {quote_all(list(group.key.values()))}: " if group.key else ""
    for (sizes,) in count_outcomes(group):
        if times := count_copies(sizes):
            count = int((sizes == times).sum())
            return _refuse(f"{where}{count:,} pairs of confidence and outcome", count, times)
    return None
