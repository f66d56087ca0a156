"""Checks, once all the answers are read, that each label has exactly one."""

from dataclasses import dataclass, field

import polars as pl

from harn_eval.formats.batch import meets_condition
from harn_eval.refusal import Choice, RefusalError
from harn_eval.rows.roles import FILE, SOURCE_ROW
from harn_eval.scan.labels.table import LABEL_ROW, SHARED_UNITS, LabelTable, explain_rounded_ids, format_ids
from harn_eval.tally.builder import TallyBuilder, hash_units
from harn_eval.tally.cells import KEY, Status
from harn_eval.tally.group_keys import list_key_columns
from harn_eval.tally.origin import Origin
from harn_eval.text import name_groups

_ID_TEXT = "_id_text"


@dataclass
class LabelUse:
    """The row numbers of the labels whose answers data.where kept, and of those whose answers it left out."""

    kept: list[pl.Series] = field(default_factory=list)
    left_out: list[pl.Series] = field(default_factory=list)

    def add(self, label_rows: pl.Series, kept: pl.Series) -> None:
        self.kept.append(label_rows.filter(kept))
        self.left_out.append(label_rows.filter(~kept))

    def merge(self, other: "LabelUse") -> None:
        self.kept += other.kept
        self.left_out += other.left_out

    def select_expected(self, labels: LabelTable) -> LabelTable:
        """Select the labels that need an answer: data.where left out neither them nor their answers."""
        where = labels.spec.data.where
        if not where or not self.kept or labels.joined_by != "id":
            return labels
        ids = labels.frame["id"]
        kept, left_out = (ids.gather(pl.concat(rows).drop_nulls()).implode() for rows in (self.kept, self.left_out))
        expected = ids.is_in(kept) | ~ids.is_in(left_out)
        for name in where.keys() & set(labels.keys):
            expected &= meets_condition(where[name], labels.frame[name])
        return labels.filter(expected)


def _hash_units(labels: pl.DataFrame) -> pl.DataFrame:
    """Hash the labels' units as the tally does, and keep the id's text for messages."""
    return hash_units(labels.with_columns(pl.col("id").alias(_ID_TEXT)))


def check_length(labels: LabelTable, answers: int) -> None:
    if labels.joined_by == "position" and len(labels.frame) != answers:
        detail = f"{labels.name} has {len(labels.frame):,} labels for {answers:,} answers, and neither has ids."
        raise RefusalError("unmatched_id", f"{detail} Give both an `id` column, or one label for each answer.")
    if labels.joined_by == SOURCE_ROW:
        ids = labels.frame["id"]
        known = ids.cast(pl.Int64, strict=False).is_between(1, answers) & ids.str.contains("^[1-9]")
        if len(beyond := ids.filter(~known.fill_null(False))):
            detail = f"{labels.name}: the answers have no {SOURCE_ROW} {format_ids(beyond)}."
            remedy = "Use the labels with the rows they came from."
            raise RefusalError("unmatched_id", f"{detail} {remedy}", len(beyond))


def add_unanswered(labels: LabelTable, builder: TallyBuilder, origin: Origin) -> None:
    """Refuse repeated answers and labels with no answer, or add the latter to the builder as missing."""
    if labels.joined_by != "id" or "id" not in (cells := builder.cells()):
        return
    keys = list_key_columns(cells)
    cells = cells.with_columns(name_groups(cells[name], name.removeprefix(KEY)) for name in keys)
    on = ["id", *(name for name in keys if name in labels.frame)]
    _refuse_repeated_answers(labels, cells, on, origin)
    counted = labels.spec.data.missing == "count"
    # Every backend was asked every item, but another group column belongs to the item itself.
    asked_all = [KEY + name for name in (origin.backend_key or "", FILE)]
    variants = [
        name for name in keys if counted and name not in on and (name in asked_all or _names_variants(cells, name, on))
    ]
    expected = _hash_units(labels.deduplicate(on))
    expected = expected.join(cells.select(variants).unique(), how="cross") if variants else expected
    unanswered = expected.join(cells, on=on + variants, how="anti")
    if unanswered.is_empty():
        return
    place = f"{labels.locate(unanswered[LABEL_ROW].sort()[0])}: no answer has id {format_ids(unanswered[_ID_TEXT])}."
    if not counted:
        remedy = "Remove those labels, or add data.missing=count to count them as missing answers."
        choices = [Choice("they were asked and not answered", {"data.missing": "count"})]
        if rounded := explain_rounded_ids(unanswered[_ID_TEXT]):
            remedy, choices = rounded, []
        raise RefusalError("unmatched_id", f"{place} {remedy}", len(unanswered), choices)
    units = [unit for unit in SHARED_UNITS if unit in cells]
    # What the labels do not say of an item comes from another backend's answer to it.
    others = [name for name in (*keys, *units) if name not in unanswered]
    known = cells.select(*on, *others).sort(pl.all()).unique(on, keep="first")
    unanswered = unanswered.join(known, on=on, how="left").with_columns(pl.col(units).fill_null(pl.col("id")))
    if unknown := [name for name in keys if unanswered[name].has_nulls()]:
        remedy = f"Add the column {unknown[0].removeprefix(KEY)!r} to the labels, so that their group is known."
        raise RefusalError("unmatched_id", f"{place} {remedy}", len(unanswered))
    status = pl.lit(int(Status.MISSING), pl.UInt8)
    builder.add_cells(unanswered.select("id", *keys, *units, status=status, rows=1, wrong=0))


def _refuse_repeated_answers(labels: LabelTable, cells: pl.DataFrame, on: list[str], origin: Origin) -> None:
    """Refuse several answers to one label, unless the study says how they differ. `on` are the join's columns."""
    keys = list_key_columns(cells)
    if "credit" in labels.frame or "correct" in origin.mapping:
        role = "credit" if "credit" in labels.frame else "correct"
        remedy = f"`{role}` is about one answer: give both files the group_by columns or an id that single it out."
        _refuse_repeats(labels, cells, on, remedy)
    elif not {"cluster", "run"} & set(cells.columns):
        remedy = "Keep one in each group, or if they are repeats of one question, name its id in columns.cluster."
        _refuse_repeats(labels, cells, ["id", *keys], remedy)
    elif labels.spec.labels_are_pending and (units := [unit for unit in SHARED_UNITS if unit in cells]):
        remedy = f"A sheet names a row by its id alone, so name the item in full: 'columns.id=[{units[0]},ID]'."
        _refuse_repeats(labels, cells.unique(["id", *keys, *units]), ["id", *keys], remedy)


def _refuse_repeats(labels: LabelTable, cells: pl.DataFrame, within: list[str], remedy: str) -> None:
    if cells["id"].n_unique() == len(cells):
        return
    known = _hash_units(labels.frame.select("id").unique())
    repeated = cells.filter(pl.struct(within).is_duplicated()).join(known, on="id")
    if len(repeated):
        detail = f"{labels.name}: more than one answer has id {format_ids(repeated[_ID_TEXT])}."
        raise RefusalError("duplicate_id", f"{detail} {remedy}", len(repeated))


def _names_variants(cells: pl.DataFrame, column: str, item: list[str]) -> bool:
    """Whether a group column names variants, such as prompts, that are each given the same items."""
    return cells[column].n_unique() == 1 or cells.n_unique([*item, column]) > cells.n_unique(item)
