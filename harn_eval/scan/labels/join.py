"""Gives each batch of answers its labels."""

from dataclasses import replace

import polars as pl

from harn_eval.column_names import fold, is_like_an_id
from harn_eval.formats.batch import ASKED_AT, Batch
from harn_eval.refusal import Choice, RefusalError, as_overrides, quote, quote_all
from harn_eval.rows.cells import CellReader
from harn_eval.rows.columns import ColumnFinder
from harn_eval.rows.parse import PENDING
from harn_eval.rows.roles import SOURCE_ROW
from harn_eval.rows.spec import LABEL_ROLES
from harn_eval.scan.labels.coverage import LabelUse
from harn_eval.scan.labels.table import LABEL_ROW, SHARED_UNITS, LabelTable, find_field_columns, find_unordered_index
from harn_eval.tally.cells import KEY
from harn_eval.text import name_groups

_BY_POSITION = Choice("the two files are in the same order", {"columns.id": "none"})


def join_labels(labels: LabelTable, batch: Batch, first_row: int, use: LabelUse) -> CellReader:
    """Return the rows that data.where keeps, with their labels. A missing or conflicting label is noted as a fault."""
    answers, spec = CellReader(batch, labels.spec), labels.spec
    ids, in_answers = (
        _find_id_columns(labels, answers.finder, first_row),
        _find_fields_in_answers(labels, answers.finder),
    )
    keys = {KEY + key: name_groups(answers.joined(in_answers[key]), key) for key in labels.keys if in_answers[key]}
    if ids:  # An id needs to be unique only within its group.
        found = _look_up(labels, pl.DataFrame({"id": answers.joined(ids)} | keys), first_row)
    else:
        positions = pl.int_range(first_row + 1, first_row + 1 + len(answers)).cast(pl.String)
        found = _look_up(labels, pl.select(id=positions), first_row)

    # For each column that both files have, the rows where they disagree.
    differing = {}
    if not ids:
        differing = {in_answers[key.removeprefix(KEY)][0]: name != found[key] for key, name in keys.items()}
    # columns.id may give the id's name among the labels only.
    roles = {"id": ids} if ids and set(map(fold, spec.named("id") or [])) <= labels.header else {}
    columns = {ASKED_AT: found[ASKED_AT]} if ASKED_AT in found else {}
    for field, names in in_answers.items():
        if not names:  # Only the labels have it.
            name = ", ".join(labels.names[field])
            roles[field] = [field if answers.finder.has(name) else name]
            columns[roles[field][0]] = found[field]
        elif field in LABEL_ROLES:  # Both files have a label, and either may be blank.
            label, roles[field] = answers.joined(names), names
            differing[names[0]], columns[names[0]] = label != found[field], label.fill_null(found[field])

    def locate(row: int) -> str:
        label = found[LABEL_ROW][row]
        return batch.locate(row) + ("" if label is None else f" (labelled in {labels.locate(label)})")

    frame = batch.frame.with_columns(**columns)
    joined = CellReader(replace(batch, frame=frame, locate=locate, roles=batch.roles | roles), spec)
    absent, column = found[LABEL_ROW].is_null(), (ids or frame.columns)[0]
    borrowed = [field for field in (*labels.keys, *SHARED_UNITS) if in_answers.get(field) == []]
    if set(borrowed) & set(spec.where_columns):  # An answer with no label can then be neither kept nor left out.
        _note_absent_labels(joined, labels, absent, column, borrowed)
        joined.raise_first_fault()
    cells = joined.filtered()
    if (kept := cells.kept) is not None:
        use.add(found[LABEL_ROW], kept)
        absent, differing = absent.filter(kept), {name: rows.filter(kept) for name, rows in differing.items()}
    _note_absent_labels(cells, labels, absent, column, borrowed)
    for name, rows in differing.items():
        cells.note_fault(rows, "label_mismatch", name, f"differs from that in {labels.name}", "Correct one of them.")
    return cells


def _find_id_columns(labels: LabelTable, finder: ColumnFinder, first_row: int) -> list[str]:
    """Find the answers' columns to join on. The list is empty if they are joined by position."""
    ids, batch = find_field_columns(finder, "id"), finder.batch
    if labels.joined_by != SOURCE_ROW and bool(ids) != (labels.joined_by == "id"):
        lacking = labels.name if ids else batch.locate(0)
        remedy = "Give both files the same id column, and name it with columns.id=COLUMN."
        names = [] if ids else [name for name in finder.names if is_like_an_id(name) or fold(name) == "key"]
        choices = [Choice(f"{quote(name)} is the id", {"columns.id": name}) for name in names]
        detail = f"{lacking}: the other file has ids, but this has none. {remedy}"
        raise RefusalError("unmatched_id", detail, choices=choices)
    if labels.joined_by == "position" and labels.spec.named("id") is None:
        unused = labels.header - {fold(name) for names in labels.names.values() for name in names}
        if name := next((name for name in finder.names if fold(name) in unused), None):
            cause = f"the answers have the column {quote(name)} too, which may name the item"
            remedy = f"Add {as_overrides({'columns.id': name})} to join on it, or columns.id=none to join by position."
            choices = [Choice(f"{quote(name)} names the item", {"columns.id": name}), _BY_POSITION]
            raise RefusalError("unmatched_id", f"{labels.name}: {cause}. {remedy}", choices=choices)
        if index := labels.unordered_index or find_unordered_index(batch, first_row):
            detail = f"{index} is an index that does not count the rows in order, and the other file has none."
            remedy = "Give both files the same `id` column, or add columns.id=none to join by position."
            raise RefusalError("unmatched_id", f"{detail} {remedy}", choices=[_BY_POSITION])
    return ids if labels.joined_by == "id" else []


def _find_fields_in_answers(labels: LabelTable, finder: ColumnFinder) -> dict[str, list[str]]:
    """Find, for each field of the labels, the columns of the answers that hold it too, if any."""
    spec = labels.spec
    found = {field: find_field_columns(finder, field) for field in labels.fields if field in labels.frame}
    for role in found.keys() & set(LABEL_ROLES):
        named = list(map(fold, spec.named(role) or []))
        if found[role] == find_field_columns(finder, "predicted") or (named and list(map(fold, found[role])) != named):
            found[role] = []
    is_by_default = spec.group_by is None and not spec.columns.backend and "backend" not in spec.where_columns
    if found.get("backend") == [] and is_by_default:
        (name,) = labels.names["backend"]
        cause = f"its column {quote(name)} could say who answered, or who labelled"
        remedy = f"Add {as_overrides({'columns.backend': name})} to group by it, or columns.backend=none."
        choices = [
            Choice("it says who answered", {"columns.backend": name}),
            Choice("it says who labelled", {"columns.backend": "none"}),
        ]
        raise RefusalError("unmapped_columns", f"{labels.name}: {cause}. {remedy}", choices=choices)
    return found


def _look_up(labels: LabelTable, keys: pl.DataFrame, first_row: int) -> pl.DataFrame:
    """Return the row of labels for each row of keys, null where there is none."""
    table = labels.deduplicate(keys.columns)
    in_same_order = table.slice(first_row, len(keys))
    if in_same_order.select(keys.columns).equals(keys):
        return in_same_order
    return keys.join(table, on=keys.columns, how="left", maintain_order="left")


def _note_absent_labels(
    cells: CellReader, labels: LabelTable, absent: pl.Series, column: str, borrowed: list[str]
) -> None:
    """Note a fault in answers with no label. `borrowed` are the groups and units that only the labels give."""
    cause = f"has no label in {labels.name}"
    if borrowed and labels.joined_by != "position":
        remedy = f"Give every answer a row there, or give the answers their own {quote_all(borrowed)}."
        cells.note_fault(absent, "unmatched_id", column, cause, remedy)
    elif labels.joined_by == "id" and not cells.spec.labels_are_pending:
        remedy = "Add its label, or add data.unlabelled=pending to count it as an error until it has one."
        cells.note_fault(absent, "unmatched_id", column, cause, remedy, [PENDING])
