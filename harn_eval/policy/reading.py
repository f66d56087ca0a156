"""How a policy reads new rows: through the boundary that the certified ones passed, but with no label."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import polars as pl

from harn_eval.contracts.policy import PolicyFile
from harn_eval.refusal import RefusalError, listed
from harn_eval.sources.batch import Batch, Request, fold
from harn_eval.sources.rows.boundary import checked_rows
from harn_eval.sources.rows.dates import OrderClues
from harn_eval.sources.rows.finder import ROLES, UNIT_ROLES, ColumnFinder
from harn_eval.sources.rows.reading import FIRST_RELEASE, reading_of_first_release
from harn_eval.sources.rows.roles import PERIODS, Roles, resolve, wanted_columns
from harn_eval.sources.rows.where import checker_of
from harn_eval.sources.scan.changes import refusing_changes
from harn_eval.sources.scan.files import SourceFile, find_files, named_batches
from harn_eval.sources.scan.sheet import AUDIT_ID
from harn_eval.sources.tables import parquet
from harn_eval.sources.tables.columns import text_series
from harn_eval.sources.tables.memory import read_rows
from harn_eval.study.keys import Study, Tag
from harn_eval.study.layers import study_from
from harn_eval.study.tags import TAGS, flattened
from harn_eval.tally.text import with_controls

# The columns of an audit sheet that are not the user's, with AUDIT_ID.
AUDIT_BUDGET, CLUSTER_ROWS = "audit_budget", "cluster_rows"
LENIENT = {"data.unlabelled": "pending", "data.missing": "count"}


@dataclass(frozen=True)
class Source:
    """A file, or a table in memory."""

    name: str
    rows: Any
    is_extraction: bool = False

    def batches(self, request: Request) -> Iterator[Batch]:
        if not isinstance(self.rows, SourceFile):
            yield from read_rows(self.rows, request)
            return
        if self.is_extraction and request.data.format in (None, "extraction"):
            from harn_eval.sources.extraction import unjudged

            yield unjudged.read(self.rows.path, self.name, request)
            return
        with refusing_changes([self.rows]):
            batches = named_batches(self.rows, request)
            yield from map(_unescaped, batches) if request.wants(AUDIT_ID) else batches

    @property
    def is_parquet(self) -> bool:
        if not isinstance(self.rows, SourceFile):
            return False
        with suppress(OSError), self.rows.path.open("rb") as file:  # Reading will say what is wrong with it.
            return parquet.recognises(file.read(8))
        return False

    def digest(self, request: Request) -> str:
        if isinstance(self.rows, SourceFile):
            with suppress(OSError):
                return self.rows.sha256()
        digest = hashlib.sha256()
        for batch in self.batches(request):
            digest.update(pl.DataFrame(map(as_plain, batch.frame)).write_csv().encode())
        return digest.hexdigest()


def as_plain(column: pl.Series) -> pl.Series:
    """With text for what a CSV cannot hold."""
    is_plain = not column.dtype.is_nested() and column.dtype not in (pl.Object, pl.Binary, pl.Duration)
    return column if is_plain else text_series(column.to_list()).alias(column.name)


def _unescaped(batch: Batch) -> Batch:
    """Undoes what made an audit sheet safe to open: apostrophes, and stand-ins for control characters."""
    if AUDIT_ID not in batch.frame:
        return batch
    texts = (column for column in batch.frame if column.dtype == pl.String)
    restored = (with_controls(text.str.replace(r"^'([-+=@'])", "${1}")) for text in texts)
    return replace(batch, frame=batch.frame.with_columns(restored))


def sources_of(rows: Any) -> list[Source]:
    """From a path or a glob, a list of those, or a table."""
    paths = rows if isinstance(rows, list | tuple) else [rows]
    if all(isinstance(path, str | PathLike) for path in paths):
        from harn_eval.sources.scan.truth import find_results, names_results

        patterns = list(map(str, paths))
        are_results = bool(patterns) and names_results(patterns[0])
        return [
            Source(file.name, file, are_results) for file in (find_results if are_results else find_files)(patterns)
        ]
    return [Source("rows", list(rows) if isinstance(rows, Iterator) else rows)]  # It may be read twice.


def files_of(sources: Iterable[Source]) -> list[SourceFile]:
    return [source.rows for source in sources if isinstance(source.rows, SourceFile)]


def batches_named(rows: Any) -> list[Source]:
    """As `sources_of`, or from a dict of tables. A dict of columns is one table."""

    def is_table(value: Any) -> bool:
        is_records = isinstance(value, list) and all(isinstance(row, Mapping) for row in value)
        return is_records or isinstance(value, Mapping) or hasattr(value, "columns")

    if isinstance(rows, Mapping) and all(map(is_table, rows.values())):
        return [Source(str(name), table) for name, table in rows.items()]
    return sources_of(rows)


@dataclass(frozen=True)
class Checked:
    roles: Roles
    # As the boundary gives them, for the rows that data.where keeps. `kept` says which, and is None for all.
    rows: pl.DataFrame
    kept: pl.Series | None
    where_columns: list[str]


class RowReader:
    """`options` are config keys that say how the new files are saved, or that ask for their time blocks."""

    def __init__(self, policy: PolicyFile, options: Mapping[str, Any] | None = None) -> None:
        reading = dict(policy.reading)
        if policy.contract == "harn_eval.policy.v1":
            reading = reading_of_first_release(reading, policy.group_by) | {FIRST_RELEASE: True}
        self._is_first_release = reading.pop(FIRST_RELEASE, False)
        self.reading, self.dates, self._sizing = flattened(reading), OrderClues(), policy.sizing
        named = [*policy.group_by, *(self.reading.get("data.where") or {}), "time"]
        unused = {
            f"columns.{role}": "none"
            for role in ROLES
            if Tag.SERVING not in TAGS[f"columns.{role}"] and role not in named
        }
        sizing = {f"columns.{role}": names if role in UNIT_ROLES else names[0] for role, names in policy.sizing.items()}
        self._options = unused | sizing | self.reading | LENIENT | {"group_by": policy.group_by, **(options or {})}
        if policy.fit:
            self._options["fit.signals"] = policy.fit.signals
            if not policy.fit.needs_confidence:
                self._options["columns.confidence"] = self.reading["columns.confidence"] = "none"
        self._studies: dict[tuple[str, ...], Study] = {}
        self.study = study_from(self._options)

    def request(self, also: Iterable[str] = (), *, whole: bool = False) -> Request:
        return Request(self.study.data, wanted_columns(self.study) | set(map(fold, also)), whole=whole)

    def _study_for(self, batch: Batch) -> Study:
        """The study, less what new rows may lack and these do."""
        if (columns := tuple(batch.frame.columns)) in self._studies:
            return self._studies[columns]
        finder, changes = ColumnFinder(self.study, batch), dict[str, Any]()
        blocks = self.study.time_blocks
        if blocks and not (finder.present([blocks]) or (blocks in PERIODS and finder.possible("time"))):
            cause = f"time_blocks={blocks} finds no column among {listed(finder.all, 30)}"
            remedy = "Name one, or name the dates with columns.time. Without time_blocks, each file is a batch."
            raise RefusalError("unmapped_columns", f"{batch.locate(0)}: {cause}. {remedy}")
        for role, names in self._sizing.items():
            if len(finder.present(names)) < len(names) and role not in (self.study.group_by or []):
                changes[f"columns.{role}"] = "none"
        self._studies[columns] = study_from(self._options | changes)
        return self._studies[columns]

    def checked(self, batch: Batch) -> Checked:
        if self._is_first_release and batch.from_output:
            cause = "the policy's rows were read by harn-eval 0.1.0, which scored a model's output in another way"
            raise RefusalError("outdated_policy", f"{batch.locate(0)}: {cause}. Certify again from the logs.")
        study = self._study_for(batch)
        check, finder, where = checker_of(batch, study), ColumnFinder(study, batch), study.data.where or {}
        check.dates = self.dates
        try:
            roles = resolve(finder)
            if "count" in self._sizing and (count := finder.role("count")):
                roles = replace(roles, single=roles.single | {"count": count[0]})
            rows = checked_rows(check, roles, study) if len(check.batch.frame) else pl.DataFrame()
        except RefusalError as error:
            raise error if error.detail.startswith(batch.locate(0)) else error.at(batch.locate(0)) from None
        check.raise_first()
        return Checked(roles, rows, check.kept, [finder.column(name, "data.where") for name in where])


def score_columns(roles: Roles) -> list[str]:
    """The columns that a row's score is made from."""
    options: Sequence[str] = [roles.options] if isinstance(roles.options, str) else list(roles.options.values())
    return [*options, *(roles.single[role] for role in ("probability", "confidence") if role in roles.single)]


def deciding_columns(checked: Checked) -> list[str]:
    """Every column that bore on the decisions."""
    roles = checked.roles
    units = (name for names in roles.units.values() for name in names)
    others = (roles.single.get(role) for role in ("predicted", "abstained", "count"))
    scoring = (*score_columns(roles), *roles.signals.values())
    names = (*units, *roles.keys.values(), *checked.where_columns, *others, *scoring)
    return list(dict.fromkeys(filter(None, names)))
