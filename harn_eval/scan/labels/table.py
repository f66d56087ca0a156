"""Reads the files of data.labels into one table."""

from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import polars as pl

from harn_eval.column_names import INDEX_NAMES, fold
from harn_eval.formats.batch import ASKED_AT, Batch, Request, meets_condition
from harn_eval.refusal import Choice, RefusalError, quote, quote_all
from harn_eval.rows import values
from harn_eval.rows.cells import CellReader
from harn_eval.rows.columns import ColumnFinder
from harn_eval.rows.roles import SOURCE_ROW
from harn_eval.rows.spec import LABEL_ROLES, ROLES, ReadSpec
from harn_eval.safe_csv import unescape
from harn_eval.scan.batches import concatenate, read_batches
from harn_eval.scan.files import SourceFile
from harn_eval.scan.sheet import CODE_COLUMNS, read_restored
from harn_eval.sheet_code import AUDIT_ID, POOL_CHECK, read_names
from harn_eval.tally.cells import KEY
from harn_eval.tally.origin import Input, Origin
from harn_eval.text import GROUP_ROLES, JOINER, name_groups

LABEL_ROW = "_label_row"
SHARED_UNITS = ("cluster", "document")


def format_ids(ids: pl.Series) -> str:
    return quote_all([name.replace(JOINER, " / ") for name in ids.unique().sort()])


def explain_rounded_ids(ids: pl.Series) -> str | None:
    """Return a remedy if these ids look like long numbers that a spreadsheet has rounded."""
    if ids.str.contains(r"^[0-9]([.,][0-9]+)?[Ee]\+[0-9]+$|^[0-9]{13,}000$").any():
        return "A spreadsheet seems to have turned the id into a number: import that column as text, and save it again."
    return None


def find_field_columns(finder: ColumnFinder, field: str) -> list[str]:
    """Find the columns of a role, or the one that a key names. A named column may be in the other file of the join."""
    if field not in ROLES:
        return finder.batch.find_columns([field])
    named = finder.spec.named(field)
    if named and field not in finder.batch.roles and len(finder.batch.find_columns(named)) < len(named):
        return finder.by_usual_name(field)
    return finder.columns_of(field)


def find_unordered_index(batch: Batch, first_row: int) -> str | None:
    """Return the place of a pandas or R index that does not count the rows in order, if there is one."""
    for name in batch.frame.columns:
        if fold(name) not in INDEX_NAMES or batch.frame.is_empty():
            continue
        start = values.numbers(batch.frame[name]) - pl.int_range(first_row, first_row + len(batch.frame), eager=True)
        if start.unique().to_list() not in ([0], [1]):
            return f"{batch.locate(0)}: the column {quote(name)}"
    return None


@dataclass(frozen=True)
class LabelFile:
    source: Input
    batches: list[Batch]

    @classmethod
    def read(cls, file: SourceFile, answers: Request) -> "LabelFile":
        request = Request(
            replace(answers.options, format=None, truth=None, sheet=None, separator=None, records=None),
            answers.wanted | {"confidence", POOL_CHECK},
            labels=True,
        )
        batches = [restored for _, restored in read_restored(partial(read_batches, file), request)]
        return cls(Input(str(file.path), file.sha256(), sum(len(batch.frame) for batch in batches)), batches)

    def find_unordered_index(self) -> str | None:
        starts = accumulate((len(batch.frame) for batch in self.batches), initial=0)
        return next(filter(None, map(find_unordered_index, self.batches, starts)), None)


class LabelTable:
    """The labels as one table of text, with a column for each field and the join's key in `id`."""

    def __init__(self, spec: ReadSpec, files: list[LabelFile]) -> None:
        self.spec = spec
        self.inputs = [file.source for file in files]
        self.name = ", ".join(item.path for item in self.inputs[:3])
        self._group_by = list(GROUP_ROLES if spec.group_by is None else spec.group_by)
        # Like a group, a column of data.where tells apart the labels of one id.
        self._group_by += [name for name in spec.data.where or {} if name not in (*self._group_by, *LABEL_ROLES)]
        # What describes the item. Nothing about the answer, such as a confidence, comes from the labels.
        others = [name for name in spec.other_columns if name not in ROLES]
        times = ["resolved_at", "time"] if spec.time_blocks else ["resolved_at"]
        self.fields = list(dict.fromkeys([*LABEL_ROLES, *self._group_by, *SHARED_UNITS, "weight", *times, *others]))
        # Each field's name in the files, and all of their columns. `_read_fields` adds to both.
        self.names: dict[str, list[str]] = {}
        self.header: set[str] = set()
        # Whether every label was typed into an audit sheet of mode=apply. Those have accepted rows only.
        audit_names = (read_names(batch.frame, AUDIT_ID) for file in files for batch in file.batches)
        self.origin = Origin(is_audit=not any(names.has_nulls() for names in audit_names))
        # Where a saved index shows that the rows were reordered, so that they cannot be joined by position.
        self.unordered_index = next(filter(None, map(LabelFile.find_unordered_index, files)), None)

        read = [self._read_fields(batch) for file in files for batch in file.batches]
        self.joined_by = self._choose_join({joined_by for _, joined_by in read})
        whole = concatenate([batch for batch, _ in read])
        self.locate, self.frame = whole.locate, whole.frame.with_row_index(LABEL_ROW)
        if self.joined_by == "position":
            self.frame = self.frame.with_columns(id=(pl.col(LABEL_ROW) + 1).cast(pl.String))
        self.keys = [name for name in self._group_by if name in self.frame]
        self.frame = self.frame.with_columns(name_groups(self.frame[key], key).alias(KEY + key) for key in self.keys)
        self._distinct_on: dict[tuple[str, ...], pl.DataFrame] = {}

    def _choose_join(self, ways: set[str]) -> str:
        if not ways:
            raise RefusalError("empty_corpus", f"{self.name}: there are no labels. Check data.labels.")
        if len(ways) > 1:
            detail = f"{self.name}: some of these files name their rows by {' and others by '.join(sorted(ways))}."
            raise RefusalError("unmatched_id", f"{detail} Give all of them the same id column.")
        return ways.pop()

    def _read_fields(self, batch: Batch) -> tuple[Batch, str]:
        """Return the batch's fields, and what names its rows: `id`, `SOURCE_ROW` or `position`."""
        # `label` can be the prediction among the answers and the truth here.
        spec = self.spec.with_keys({"columns.predicted": None})
        cells = CellReader(batch, spec)
        finder = cells.finder
        found = {field: names for field in self.fields if (names := find_field_columns(finder, field))}
        if not found.keys() & set(LABEL_ROLES):
            remedy = f"Name it, as in {finder.example('columns.expected', 'label')}."
            used = {name for names in found.values() for name in names} | set(finder.candidates("id"))
            others = [name for name in finder.names if name not in used and fold(name) not in INDEX_NAMES]
            choices = [Choice(f"{quote(name)} is the true label", {"columns.expected": name}) for name in others]
            cause = f"{batch.locate(0)}: no column of labels was found"
            raise finder.refusal(cause, remedy, choices if len(choices) == 1 else ())
        columns = {field: cells.joined(names) for field, names in found.items()}
        if blanks := spec.data.blank_values:
            columns |= {role: values.without(columns[role], blanks) for role in LABEL_ROLES if role in columns}
        joined_by, ids = "id", find_field_columns(finder, "id")
        if not ids:
            ids = find_field_columns(finder, SOURCE_ROW)
            joined_by = SOURCE_ROW if ids else "position"
        if ids:
            columns["id"] = cells.unit("id", ids, True)
        if joined_by == SOURCE_ROW and finder.has("confidence"):
            columns[ASKED_AT] = cells.text(batch.by_folded_name["confidence"])
        if not batch.find_columns(CODE_COLUMNS):  # A sheet that has lost its codes still has our apostrophes.
            columns |= {name: unescape(columns[name], JOINER) for name in (*self._group_by, "id") if name in columns}
        if batch.find_columns([POOL_CHECK]):
            self._note_pool(read_names(batch.frame, POOL_CHECK), columns)
        cells.raise_first_fault()
        self.names = found | {"id": ids} | self.names
        self.header |= set(map(fold, finder.names))
        return replace(batch, frame=pl.DataFrame(columns)), joined_by

    def _note_pool(self, checks: pl.Series, columns: dict[str, pl.Series]) -> None:
        """Record the pool codes of the rows that have a label and that data.where keeps."""
        labels = pl.DataFrame({role: columns[role] for role in LABEL_ROLES if role in columns})
        is_used = labels.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        for name, condition in (self.spec.data.where or {}).items():
            if name in columns:
                is_used &= meets_condition(condition, columns[name])
        self.origin += Origin(pool_checks=checks.filter(is_used).drop_nulls().unique().to_list())

    def filter(self, rows: pl.Series) -> "LabelTable":
        some = copy(self)
        some.frame, some._distinct_on = self.frame.filter(rows), {}
        return some

    def deduplicate(self, on: list[str]) -> pl.DataFrame:
        """Return one row for each value of the columns `on`, and refuse labels that conflict."""
        if tuple(on) not in self._distinct_on:
            table, labels = self.frame, [role for role in LABEL_ROLES if role in self.frame]
            if self.spec.data.unlabelled == "pending":
                # Rounds of labelling overlap: a row can be blank in one file, or the same in two.
                blank = pl.all_horizontal(pl.col(labels).is_null())
                table = table.filter(~blank | blank.all().over(on)).unique([*on, *labels], keep="first")
            twice = table.filter(pl.struct(on).is_duplicated())
            if len(twice):
                detail = (
                    f"{self.locate(twice[LABEL_ROW].sort()[0])}: more than one label for id {format_ids(twice['id'])}."
                )
                remedy = explain_rounded_ids(twice["id"]) or "Keep one label for each."
                raise RefusalError("duplicate_id", f"{detail} {remedy}", len(twice))
            self._distinct_on[tuple(on)] = table
        return self._distinct_on[tuple(on)]
