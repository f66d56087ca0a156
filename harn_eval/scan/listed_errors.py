"""Keeps the most confident wrong rows for errors.csv. They are no part of the tally's file or digest."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from harn_eval import limits
from harn_eval.formats.batch import RECORD
from harn_eval.paths import make_portable
from harn_eval.rows.cells import CellReader
from harn_eval.tally.builder import stack_frames
from harn_eval.tally.cells import KEY, NUMBER, POSITION, SHOWN, SLICE, WORD, Status
from harn_eval.tally.group_keys import list_key_columns
from harn_eval.tally.origin import Input
from harn_eval.tally.parquet import is_tally
from harn_eval.text import name_groups

_SHOWN_CHARACTERS = 2000
# Wrong rows are ranked only once there are this many.
_UNRANKED = 5 * limits.LISTED_ERRORS
_SCHEMA = {POSITION: pl.Int64, "confidence": pl.Float64}


@dataclass
class ListedErrors:
    """The wrong rows that may be listed, each with its position among all the rows."""

    kept: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=_SCHEMA))
    # Under a fit, all are kept with their signals: which are the most confident is known only once there is a score.
    awaits_score: bool = False
    # The least confidence that can still be among those listed.
    floor: float | None = None

    def add(self, cells: CellReader, rows: pl.DataFrame, first_row: int) -> None:
        shown = {SHOWN + name: cells.raw(cells.finder.require(name, "show")) for name in cells.spec.show}
        inverse = None if cells.batch.inverse is None else pl.Series(cells.batch.inverse)
        if not len(positions := self._find_candidates(rows, inverse)):
            return
        places = positions if inverse is None else inverse[positions]
        columns = {name: texts[places].cast(pl.String).str.head(_SHOWN_CHARACTERS) for name, texts in shown.items()}
        if cells.kept is not None:
            positions = cells.kept.arg_true()[positions]
        columns[POSITION] = positions.cast(pl.Int64) + first_row
        if RECORD in cells.batch.frame:
            columns[RECORD] = cells.batch.frame[RECORD][places]
        if "rows" in rows:
            columns["count"] = rows["rows"][places]
        self._keep(pl.DataFrame(_describe_rows(rows, places) | columns))

    def add_cells(self, cells: pl.DataFrame, path: str) -> None:
        """Add a stored tally's cells, which say how many rows were wrong but not which."""
        places = self._find_candidates(cells)
        count = cells["rows" if "shortfall" in cells else "wrong"][places].cast(pl.Int64)
        self._keep(
            pl.DataFrame(_describe_rows(cells, places)).with_columns(count=count, file=pl.lit(make_portable(path)))
        )

    def _find_candidates(self, rows: pl.DataFrame, inverse: pl.Series | None = None) -> pl.Series:
        """Find the positions in the source of the wrong rows that could be among the most confident."""
        confidence, is_graded = rows["confidence"], "shortfall" in rows
        is_candidate = rows["shortfall"] > 0 if is_graded else rows["wrong"].cast(pl.Boolean)
        if self.floor is not None:
            is_candidate &= confidence >= self.floor if is_graded else confidence > self.floor
        if "status" in rows:
            is_candidate &= rows["status"] == int(Status.ANSWERED)
        if "rows" in rows:
            is_candidate &= rows["rows"] > 0
        places = (is_candidate[inverse] if inverse is not None and is_candidate.any() else is_candidate).arg_true()
        if len(places) <= _UNRANKED or self.awaits_score:
            return places
        ranks = rows.select(_rank_columns(rows))[places if inverse is None else inverse[places]].with_columns(
            place=places
        )
        return ranks.top_k(_UNRANKED, by=[*_rank_columns(rows), -pl.col("place").cast(pl.Int64)])["place"].sort()

    def _keep(self, rows: pl.DataFrame) -> None:
        self.kept = stack_frames([self.kept, rows])
        if (len(self.kept) >= _UNRANKED or self.floor is not None) and not self.awaits_score:
            self.kept = _keep_highest(self.kept)
            self.floor = self.kept["confidence"][-1]

    def merge(self, later: "ListedErrors", first_row: int) -> None:
        self._keep(later.kept.with_columns(pl.col(POSITION) + first_row))

    def defer_table(self, inputs: list[Input], names: list[str]) -> Callable[[], pl.DataFrame]:
        """Return a function that makes the table, which most calls of the API never need. `names` are the inputs'."""
        has_tallies = "file" in self.kept  # Only a tally's cells come with their file.
        places = [n for n, item in enumerate(inputs) if not (has_tallies and is_tally(Path(item.path)))]
        return partial(self._make_table, dict(enumerate(names[n] for n in places)), [inputs[n].rows for n in places])

    def _make_table(self, paths: dict[int, str], rows: list[int]) -> pl.DataFrame:
        """Make the table of errors.csv. Rows count from 1 in each file, and a table in memory has no file."""
        kept, starts = self.kept if self.awaits_score else _keep_highest(self.kept), np.cumsum([0, *rows])
        position = kept[POSITION]
        number = np.searchsorted(starts, position.fill_null(starts[-1]).to_numpy(), "right") - 1
        names = list(map(paths.get, number.tolist()))
        file, row = pl.Series(names, dtype=pl.String), position - starts[number] + 1
        columns = {
            "file": file.fill_null(kept["file"]) if "file" in kept else file,
            "row": kept[RECORD].fill_null(row).replace(0, None) if RECORD in kept else row,
            "confidence": kept["confidence"],
        }
        if "shortfall" in kept:
            columns["credit_lost"] = kept["shortfall"]
        if "count" in kept:
            columns["count"] = kept["count"].fill_null(1)
        reserved = set(columns)
        for prefix in (KEY, SLICE, SHOWN):
            for cells in (cells for cells in kept if cells.name.startswith(prefix)):
                name = cells.name.removeprefix(prefix)
                text = name_groups(cells, name) if prefix == KEY else cells
                columns.setdefault(f"{name} (input)" if name in reserved else name, text)
        if self.awaits_score:
            columns |= {cells.name: cells for cells in kept if cells.name.startswith((KEY, NUMBER, WORD))}
        return pl.DataFrame(columns)


def _rank_columns(rows: pl.DataFrame) -> list[str]:
    return [name for name in ("confidence", "shortfall") if name in rows]


def _keep_highest(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sort(_rank_columns(rows), descending=True, maintain_order=True).head(limits.LISTED_ERRORS)


def _describe_rows(rows: pl.DataFrame, places: pl.Series) -> dict[str, pl.Series]:
    others = (name for name in rows.columns if name.startswith((SLICE, NUMBER, WORD)))
    return {name: rows[name][places] for name in (*_rank_columns(rows), *list_key_columns(rows), *others)}
