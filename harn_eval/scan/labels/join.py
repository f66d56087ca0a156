"""Gives each batch of answers its labels."""

import dataclasses
import shlex
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from harn_eval.column_names import fold
from harn_eval.formats.batch import ASKED_AT, Batch
from harn_eval.formats.code_pages import refuse_garbled
from harn_eval.formats.where import meets
from harn_eval.refusal import Choice, RefusalError, listed, quoted
from harn_eval.rows.boundary import PENDING
from harn_eval.rows.checks import Checker
from harn_eval.rows.finder import LABEL_ROLES, ColumnFinder, declared
from harn_eval.rows.roles import SOURCE_ROW
from harn_eval.rows.survey import Clue, Survey
from harn_eval.rows.where import checker_of
from harn_eval.scan.labels.table import LABEL_ROW, SHARED_UNITS, LabelTable, field_columns, own_index
from harn_eval.tally.cells import KEY
from harn_eval.text import group_names

_BY_POSITION = Choice("the two files are in the same order", {"columns.id": "none"})


def _own_ids(labels: LabelTable, finder: ColumnFinder, batch: Batch, first_row: int) -> list[str]:
    ids = field_columns(finder, "id")
    if labels.way != SOURCE_ROW and bool(ids) != (labels.way == "id"):
        lacking = labels.name if ids else batch.locate(0)
        remedy = "Give both files the same id column, and name it with columns.id=COLUMN."
        raise RefusalError("unmatched_id", f"{lacking}: the other file has ids, but this has none. {remedy}")
    if labels.way == "position" and declared(labels.study, "id") is None:
        unused = labels.header - {fold(name) for names in labels.names.values() for name in names}
        for name in (name for name in finder.all if fold(name) in unused):
            raise RefusalError(
                "unmatched_id",
                f"{labels.name}: the answers have the column {quoted(name)} too, which may name the item. "
                f"Add {shlex.quote(f'columns.id={name}')} to join on it, or columns.id=none to join by position.",
                choices=[Choice(f"{quoted(name)} names the item", {"columns.id": name}), _BY_POSITION],
            )
        if index := labels.index or own_index(batch, first_row):
            detail = f"{index} is an index that does not count the rows in order, and the other file has none."
            remedy = "Give both files the same `id` column, or add columns.id=none to join by position."
            raise RefusalError("unmatched_id", f"{detail} {remedy}", choices=[_BY_POSITION])
    return ids if labels.way == "id" else []


def attach(labels: LabelTable, batch: Batch, first_row: int, survey: Survey) -> Checker:
    """A checker of the rows that data.where keeps, with their labels. It has noted the answers that those misfit."""
    finder, frame = ColumnFinder(labels.study, batch), batch.frame
    ids, reader = _own_ids(labels, finder, batch, first_row), Checker(batch, labels.study.data)
    own = {field: field_columns(finder, field) for field in labels.fields if field in labels.frame}
    for role in own.keys() & set(LABEL_ROLES):
        named, predicted = declared(labels.study, role), field_columns(finder, "predicted")
        if own[role] == predicted or (named and list(map(fold, own[role])) != list(map(fold, named))):
            own[role] = []
    if (
        own.get("backend") == []
        and "backend" not in (labels.study.data.where or {})
        and labels.study.group_by is None
        and not labels.study.columns.backend
    ):
        (name,) = labels.names["backend"]
        cause = f"its column {quoted(name)} could say who answered, or who labelled"
        remedy = f"Add {shlex.quote(f'columns.backend={name}')} to group by it, or columns.backend=none."
        choices = [
            Choice("it says who answered", {"columns.backend": name}),
            Choice("it says who labelled", {"columns.backend": "none"}),
        ]
        raise RefusalError("unmapped_columns", f"{labels.name}: {cause}. {remedy}", choices=choices)
    keys = {KEY + key: group_names(reader.joined(own[key]), key) for key in labels.keys if own[key]}
    if ids:  # An id need differ from the others only within its group.
        wanted = pl.DataFrame({"id": reader.joined(ids)} | keys)
    else:
        wanted = pl.select(id=pl.int_range(first_row + 1, first_row + 1 + len(frame)).cast(pl.String))
    table = labels.distinct(wanted.columns)
    found = table.slice(first_row, len(frame))
    if not found.select(wanted.columns).equals(wanted):  # Two files in the same order need no join.
        found = wanted.join(table, on=wanted.columns, how="left", maintain_order="left")

    if "expected" in found and not labels.study.data.encoding and (answer := finder.possible("predicted")[:1]):
        refuse_garbled(reader.joined(answer), found["expected"], labels.name)

    differing = {} if ids else {own[key.removeprefix(KEY)][0]: mine != found[key] for key, mine in keys.items()}
    # columns.id may give the id's name among the labels only.
    settled = {"id": ids} if ids and set(map(fold, declared(labels.study, "id") or [])) <= labels.header else {}
    for field, names in own.items():
        if not names:
            name = ", ".join(labels.names[field])
            settled[field] = [field if fold(name) in finder.by_fold else name]
            frame = frame.with_columns(found[field].alias(settled[field][0]))
        elif field in LABEL_ROLES:
            mine, settled[field] = reader.joined(names), names
            differing[names[0]] = mine != found[field]
            frame = frame.with_columns(mine.fill_null(found[field]).alias(names[0]))
    if ASKED_AT in found:
        frame = frame.with_columns(found[ASKED_AT])

    def locate(row: int) -> str:
        label = found[LABEL_ROW][row]
        return batch.locate(row) + ("" if label is None else f" (labelled in {labels.locate(label)})")

    labelled = replace(batch, frame=frame, locate=locate, roles=batch.roles | settled)
    absent, column, cause = found[LABEL_ROW].is_null(), (ids or frame.columns)[0], f"has no label in {labels.name}"
    borrowed = [field for field in (*labels.keys, *SHARED_UNITS) if own.get(field) == []]
    give_row = f"Give every answer a row there, or give the answers their own {listed(borrowed)}."
    if set(borrowed) & set(labels.study.data.where or {}):  # Such an answer can be neither kept nor left out.
        whole = Checker(labelled, labels.study.data)
        whole.refuse(absent & (labels.way != "position"), "unmatched_id", column, cause, give_row)
        whole.raise_first()
    check = checker_of(labelled, labels.study, survey)
    if check.kept is not None:
        survey.clue(LabelUse).add(found[LABEL_ROW], check.kept)
        absent, differing = (
            absent.filter(check.kept),
            {name: rows.filter(check.kept) for name, rows in differing.items()},
        )
    if borrowed:
        check.refuse(absent & (labels.way != "position"), "unmatched_id", column, cause, give_row)
    elif ids and labels.study.data.unlabelled == "refuse":
        remedy = "Add its label, or add data.unlabelled=pending to count it as an error until it has one."
        check.refuse(absent, "unmatched_id", column, cause, remedy, [PENDING])
    for name, differs in differing.items():
        check.refuse(differs, "label_mismatch", name, f"differs from that in {labels.name}", "Correct one of them.")
    return check


@dataclass
class LabelUse(Clue):
    """The labels of the answers that data.where kept, and of those that it left out."""

    kept: list[pl.Series] = dataclasses.field(default_factory=list)
    left_out: list[pl.Series] = dataclasses.field(default_factory=list)

    def add(self, label_rows: pl.Series, kept: pl.Series) -> None:
        self.kept.append(label_rows.filter(kept))
        self.left_out.append(label_rows.filter(~kept))

    def merge(self, other: Self) -> None:
        self.kept += other.kept
        self.left_out += other.left_out


def of_kept_rows(labels: LabelTable, survey: Survey) -> LabelTable:
    """The labels that are owed an answer: not those that data.where leaves out, or whose answers it left out."""
    use, where = survey.clue(LabelUse), labels.study.data.where
    if not where or not use.kept or labels.way != "id":
        return labels
    ids = labels.frame["id"]
    kept, left_out = (ids.gather(pl.concat(rows).drop_nulls()).implode() for rows in (use.kept, use.left_out))
    owed = ids.is_in(kept) | ~ids.is_in(left_out)
    for name in where.keys() & set(labels.keys):
        owed &= meets(where[name], labels.frame[name])
    return labels.only(owed)
