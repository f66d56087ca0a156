"""Writes the user's rows with their decisions, a batch at a time."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import polars as pl

from harn_eval.column_names import fold
from harn_eval.formats.columns import INDEX
from harn_eval.refusal import RefusalError
from harn_eval.safe_csv import FORMULA
from harn_eval.scan.source import as_csv_column

_RUNNABLE = f"^{FORMULA}"


class DecisionsFile(ExitStack):
    """decisions.csv or decisions.parquet. Each change in the rows' columns starts a part, and `finish` joins them."""

    def __init__(self, folder: Path, *, is_parquet: bool, separator: str) -> None:
        super().__init__()
        self.path = folder / ("decisions.parquet" if is_parquet else "decisions.csv")
        self._is_parquet, self._separator = is_parquet, separator
        self._spellings: dict[str, str] = {}
        self._added: list[str] = []
        self._parts: list[tuple[Path, pl.Schema]] = []
        self._append: Callable[[pl.DataFrame], object]
        self.escaped = 0

    @property
    def names(self) -> dict[str, str]:
        """The name of each of our columns. The user's keep theirs."""
        names = {name: name for name in self._added}
        for ours in self._added:
            while names[ours] in self._spellings:
                names[ours] = f"policy_{names[ours]}"
        return names

    def write(self, rows: pl.DataFrame, decisions: pl.DataFrame) -> None:
        self._added = decisions.columns
        if "decision" in decisions and not self._is_parquet:  # It holds the user's words.
            decisions = decisions.with_columns(self._escape_formulas(decisions["decision"]))
        columns = [column if self._is_parquet else self._escape_formulas(as_csv_column(column)) for column in rows]
        columns = [column.alias(self._spellings.setdefault(fold(column.name), column.name)) for column in columns]
        frame = pl.DataFrame([*columns, *map(pl.Series.alias, decisions, self.names.values())])
        if not self._parts or frame.schema != self._parts[-1][1]:
            self.close()
            self._parts.append((self.path.with_suffix(f".{len(self._parts)}"), frame.schema))
            self._append = self._open(self._parts[-1][0], frame)
        self._append(frame)

    def _escape_formulas(self, column: pl.Series) -> pl.Series:
        column = column.cast(pl.String) if isinstance(column.dtype, pl.Categorical | pl.Enum) else column
        if column.dtype != pl.String or not (runs := column.str.contains(_RUNNABLE).fill_null(False)).any():
            return column
        self.escaped += int(runs.sum())
        return column.zip_with(~runs, "'" + column)

    def _spell_header(self, names: Sequence[str]) -> list[str]:
        written = pl.Series(["" if name == INDEX else name for name in names])
        return list(names) if self._is_parquet else written.str.replace(_RUNNABLE, "'${0}").to_list()

    def _open(self, path: Path, frame: pl.DataFrame) -> Callable[[pl.DataFrame], object]:
        if self._is_parquet:
            from pyarrow.parquet import ParquetWriter  # type: ignore[import-untyped]

            writer = self.enter_context(ParquetWriter(path, frame.clear().to_arrow().schema))
            return lambda rows: writer.write_table(rows.to_arrow())
        file = self.enter_context(path.open("wb", buffering=0))
        append = partial(pl.DataFrame.write_csv, file=file, separator=self._separator, include_header=False)
        append(pl.DataFrame([[name or None for name in self._spell_header(frame.columns)]], orient="row"))
        return append

    def _scan(self, path: Path, schema: pl.Schema) -> pl.LazyFrame:
        names = [*schema.names()[: -len(self._added)], *self.names.values()]
        if self._is_parquet:
            rows = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        else:
            rows = pl.scan_csv(path, separator=self._separator, infer_schema=False, glob=False)
        return rows.select(pl.nth(index).alias(name) for index, name in enumerate(names))

    def finish(self) -> None:
        self.close()
        if len(self._parts) == 1:
            self._parts[0][0].rename(self.path)
            return
        try:
            self._join_parts()
        except pl.exceptions.PolarsError as error:
            cause = f"The files' rows cannot be written as one table ({str(error).splitlines()[0]})"
            raise RefusalError("cannot_write", f"{cause}. Apply the policy to each file on its own.") from None

    def _join_parts(self) -> None:
        names = [*self._spellings.values(), *self.names.values()]
        rows = pl.concat([self._scan(*part) for part in self._parts], how="diagonal_relaxed")
        rows = rows.select(pl.nth(list(map(rows.collect_schema().names().index, names))))
        if self._is_parquet:
            rows.sink_parquet(self.path)
        else:
            rows.rename(dict(zip(names, self._spell_header(names), strict=True))).sink_csv(
                self.path, separator=self._separator
            )
        for path, _ in self._parts:
            path.unlink()
