"""The audit sheet: a uniform sample of each group's accepted rows, drawn as they stream past."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from harn_eval.column_names import fold
from harn_eval.policy.certified import CertifiedRun
from harn_eval.policy.decide import IS_ACCEPTED, Decided
from harn_eval.policy.new_rows import as_plain
from harn_eval.policy.reading import AUDIT_BUDGET, CLUSTER_ROWS, deciding_columns
from harn_eval.refusal import RefusalError, listed
from harn_eval.scan.sheet import AUDIT_ID
from harn_eval.stats.lots import scrambled

_CELL = "cell:"


class AuditDraw:
    """Each row draws a lot, which the rows of a cluster share. A group's lowest lots win, until it has enough rows.

    The lots depend on the seed and on the inputs' content, so two weeks never share a draw.
    """

    def __init__(self, run: CertifiedRun, digests: Sequence[str]) -> None:
        self._run, self._size = run, run.study.audit.rows
        self._seed: list[int | str] = [run.study.seed, *digests]
        self._highest = np.full(len(run.policy.groups), np.iinfo(np.uint64).max, np.uint64)
        self._weighs_clusters = any(group.clusters and group.clusters.count == "once" for group in run.policy.groups)
        self._drawn = pl.DataFrame(schema={"group": pl.UInt32, "lot": pl.UInt64, _CELL + AUDIT_ID: pl.String})
        self._spellings: dict[str, str] = {}
        self._seen = 0
        self._shown: list[str] = run.setting("show") or []

    def add(self, decided: Decided, digest: str, first_row: int) -> None:
        """`digest` is that of the batch's source, and `first_row` its place there, from 0."""
        rows = decided.rows.with_row_index("row").filter(IS_ACCEPTED)
        unit = pl.col("row").cast(pl.Int64) + self._seen
        self._seen += len(decided.rows)
        unit = pl.coalesce("cluster", unit) if "cluster" in rows else unit
        lots = scrambled(rows.select(unit).to_series().to_numpy(), self._seed)
        rows = rows.with_columns(lot=lots).filter(lots <= self._highest[rows["group"].to_numpy()])
        if not len(rows) and self._spellings:
            return
        rows = self._winners(rows)
        own = {AUDIT_ID: pl.format("r{}-{}", pl.col("row").cast(pl.Int64) + first_row + 1, pl.lit(digest[:12]))}
        own |= {CLUSTER_ROWS: pl.col("size")} if self._weighs_clusters else {}
        cells = [
            as_plain(decided.batch.frame[name].gather(rows["row"])).alias(self._spellings.setdefault(fold(name), name))
            for name in self._columns(decided)
        ]
        cells = [*rows.select(**own), *cells]
        rows = rows.select("group", "lot", *(cell.cast(pl.String).alias(_CELL + cell.name) for cell in cells))
        self._drawn = self._winners(pl.concat([self._drawn, rows], how="diagonal"))
        full = self._drawn.group_by("group").agg(pl.len(), pl.col("lot").max()).filter(pl.col("len") >= self._size)
        self._highest[full["group"].to_numpy()] = full["lot"].to_numpy()

    def _winners(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(pl.col("lot").rank("min").over("group") <= self._size)

    def _columns(self, decided: Decided) -> list[str]:
        """What a person needs to find the row, and the monitor to read it."""
        run, batch, columns = self._run, decided.batch, decided.batch.by_fold
        if absent := [name for name in self._shown if fold(name) not in columns]:
            detail = f"{batch.locate(0)}: show names {listed(absent)}, which is not a column."
            raise RefusalError(
                "unmapped_columns", f"{detail} Name some of {listed(batch.frame.columns)}, or add 'show=[]'."
            )
        answer = run.column("predicted", batch) if "predicted" in run.mapping else None
        named = [run.column("time", batch), run.setting("time_blocks"), *self._shown, answer]
        wanted = map(fold, filter(None, [*run.id_columns(batch), *named, *deciding_columns(decided.checked)]))
        ours = (fold(run.label_column), AUDIT_ID, AUDIT_BUDGET, CLUSTER_ROWS)
        return [columns[name] for name in dict.fromkeys(wanted) if name in columns and name not in ours]

    def sheet(self) -> pl.DataFrame:
        drawn = self._drawn.sort("group", "lot", maintain_order=True).drop("group", "lot")
        budget = {AUDIT_BUDGET: self._run.study.budget} if self._run.study.budget else {}
        constants = budget | {self._run.label_column: None}
        cells = drawn.rename(lambda name: name.removeprefix(_CELL))
        return cells.with_columns(pl.lit(value, pl.String).alias(name) for name, value in constants.items())
