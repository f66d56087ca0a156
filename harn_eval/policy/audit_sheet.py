"""Draws the audit sheet: a random sample of each group's accepted rows, taken as the decisions stream past."""

import hashlib
from collections.abc import Sequence

import numpy as np
import polars as pl

from harn_eval.column_names import fold
from harn_eval.policy.certified import CertifiedRun
from harn_eval.policy.decide import CLUSTER, IS_AUDITED, Decided
from harn_eval.refusal import RefusalError, quote_all
from harn_eval.scan.source import as_csv_column
from harn_eval.sheet_code import AUDIT_ID, INPUTS, LAST_LINE, LINE, MAX_ROWS, SHEET, make_codes
from harn_eval.stats.counts import Array
from harn_eval.stats.numbering import hash_with_seed

_CELL = "cell:"
_HIGHEST_HASH = np.iinfo(np.uint64).max

# The column of a sheet that names the budget that it was drawn for.
AUDIT_BUDGET = "audit_budget"


class ClusterSampler:
    """Systematic sampling within clusters, which spreads the audit over many of them.

    Each cluster draws a uniform u, and its i-th accepted row is taken if floor(u + f i) > floor(u + f (i - 1)). So each
    accepted row has the chance f, and a cluster of n rows gives at most ceil(f n).

    Where the error is over rows, f is the same for a whole group, and gives about `audit.rows` rows. Where each cluster
    counts once, f is 1 / n, so that every cluster has the same weight and gives at most one row.

    The monitor's guarantee needs an f that owes nothing to the new clusters' contents. So f is set from their number,
    and from `accepted_per_cluster`, each group's mean when it was certified.
    """

    def __init__(
        self, run: CertifiedRun, sizes: pl.DataFrame, accepted_per_cluster: Sequence[float], seed: Sequence[int | str]
    ) -> None:
        self._seed, self._sizes = seed, sizes.select(CLUSTER).with_row_index("position")
        self._accepted_so_far = np.zeros(len(sizes), np.int64)
        groups = sizes["group"].to_numpy()
        cluster_counts, wanted = np.bincount(groups, minlength=len(run.policy.groups)), run.study.audit.rows
        # For each group: f, or NaN where it is not the same for all clusters; and the most rows that a cluster gives.
        rates, self.max_rows = np.full(len(cluster_counts), np.nan), np.ones(len(cluster_counts), np.int64)
        for index, (group, clusters) in enumerate(zip(run.policy.groups, cluster_counts, strict=True)):
            if clusters and group.clusters and (cap := group.clusters.max_rows or 1) > 1:
                rates[index] = wanted / max(clusters * accepted_per_cluster[index], wanted)
                self.max_rows[index] = np.ceil(rates[index] * cap)
        self.has_fixed_rate, self._group_rates = ~np.isnan(rates), np.nan_to_num(rates, nan=1.0)
        self._rates = np.where(self.has_fixed_rate[groups], rates[groups], 1 / sizes["size"].to_numpy().clip(1))

    def sample(self, rows: pl.DataFrame) -> pl.DataFrame:
        """From the next accepted rows. A row that names no cluster is a cluster by itself."""
        found = rows.select(CLUSTER).join(self._sizes, on=CLUSTER, how="left", maintain_order="left")
        is_named = found["position"].is_not_null().to_numpy()
        found = found.drop_nulls("position").select("position", rank=pl.int_range(pl.len()).over("position"))
        positions = found["position"].to_numpy()
        earlier, rates = np.zeros(len(rows)), self._group_rates[rows["group"].to_numpy()]
        earlier[is_named] = self._accepted_so_far[positions] + found["rank"].to_numpy()
        rates[is_named] = self._rates[positions]
        np.add.at(self._accepted_so_far, positions, 1)
        offsets = (hash_with_seed(rows["unit"].to_numpy(), self._seed) >> np.uint64(11)) / 2.0**53
        return rows.filter(np.floor(offsets + rates * (earlier + 1)) > np.floor(offsets + rates * earlier))


class AuditDraw:
    """Bottom-k sampling: hash each row with the seed, and keep each group's `audit.rows` lowest hashes.

    The seed includes the inputs' content, so two weeks never share a draw. Clustered rows pass a `ClusterSampler`
    first, and where that sets the sample's size, all that it takes is kept.
    """

    def __init__(
        self,
        run: CertifiedRun,
        digests: Sequence[str],
        cluster_sizes: pl.DataFrame | None,
        accepted_per_cluster: Sequence[float],
    ) -> None:
        self._run, self._digests, self._size = run, digests, run.study.audit.rows
        self._seed: list[int | str] = [run.study.seed, *digests]
        self._clusters = None
        self._is_uncut: Array = np.zeros(len(run.policy.groups), bool)
        if cluster_sizes is not None:
            seed = [*self._seed, self._size, run.study.budget or ""]
            self._clusters = ClusterSampler(run, cluster_sizes, accepted_per_cluster, seed)
            self._is_uncut = self._clusters.has_fixed_rate
        # For each group, the hash above which a row can no longer enter the sample.
        self._cutoffs = np.full(len(run.policy.groups), _HIGHEST_HASH, np.uint64)
        self._drawn = pl.DataFrame(schema={"group": pl.UInt32, "hash": pl.UInt64, "name": pl.String})
        self._spellings: dict[str, str] = {}
        self._read_back: set[str] = set()
        self._rows_seen = 0

    def add(self, decided: Decided) -> None:
        rows = decided.rows.with_row_index("row").filter(IS_AUDITED)
        unit = pl.col("row").cast(pl.Int64) + self._rows_seen
        self._rows_seen += len(decided.rows)
        rows = rows.with_columns(unit=pl.coalesce("cluster", unit) if self._clusters else unit)
        if self._clusters:
            rows = self._clusters.sample(rows)
        hashes = hash_with_seed(rows["unit"].to_numpy(), self._seed)
        rows = rows.with_columns(hash=hashes).filter(hashes <= self._cutoffs[rows["group"].to_numpy()])
        if not len(rows) and self._spellings:
            return
        rows = self._keep_lowest(rows)
        cells = [
            as_csv_column(decided.batch.frame[name].gather(rows["row"]))
            .cast(pl.String)
            .alias(_CELL + self._spellings.setdefault(fold(name), name))
            for name in self._choose_columns(decided)
        ]
        digests = pl.Series([self._digests[file][:12] for file in rows["file"]], dtype=pl.String)
        name = pl.format("r{}-{}", pl.col("file_row") + 1, pl.lit(digests))
        rows = rows.select("group", "hash", name=name).hstack(cells)
        self._drawn = self._keep_lowest(pl.concat([self._drawn, rows], how="diagonal"))
        full = self._drawn.group_by("group").agg(pl.len(), pl.col("hash").max()).filter(pl.col("len") >= self._size)
        self._cutoffs[full["group"].to_numpy()] = full["hash"].to_numpy()
        self._cutoffs[self._is_uncut] = _HIGHEST_HASH

    def _keep_lowest(self, rows: pl.DataFrame) -> pl.DataFrame:
        is_uncut = pl.Series(self._is_uncut[rows["group"].to_numpy()])
        return rows.filter((pl.col("hash").rank("min").over("group") <= self._size) | is_uncut)

    def _choose_columns(self, decided: Decided) -> list[str]:
        """What a person needs to find the row, and the monitor to read it."""
        run, batch, columns = self._run, decided.batch, decided.batch.by_folded_name
        shown = run.setting("show") or []
        if absent := [name for name in shown if fold(name) not in columns]:
            detail = f"{batch.locate(0)}: show names {quote_all(absent)}, which is not a column."
            remedy = f"Name some of {quote_all(batch.frame.columns)}, or add 'show=[]'."
            raise RefusalError("unmapped_columns", f"{detail} {remedy}")
        answer = run.column("predicted", batch) if "predicted" in run.mapping else None
        naming = [*run.id_columns(batch), run.column("time", batch), run.setting("time_blocks")]
        deciding = [answer, *decided.served.deciding_columns]
        self._read_back |= {fold(name) for name in (*naming, *deciding) if name}
        wanted = dict.fromkeys(fold(name) for name in (*naming, *shown, *deciding) if name)
        ours = (fold(run.label_column), AUDIT_ID, AUDIT_BUDGET)
        return [columns[name] for name in wanted if name in columns and name not in ours]

    def make_sheet(self) -> pl.DataFrame:
        study, drawn = self._run.study, self._drawn.sort("group", "hash", maintain_order=True)
        cells = drawn.drop("group", "hash").rename(
            lambda name: name.removeprefix(_CELL) if name != "name" else AUDIT_ID
        )
        shown = [name for name in cells.columns[1:] if fold(name) not in self._read_back]
        if study.budget:
            cells = cells.with_columns(pl.lit(study.budget).alias(AUDIT_BUDGET))
        max_rows = self._clusters.max_rows if self._clusters else np.ones(len(self._is_uncut), np.int64)
        hidden: dict[str, pl.Expr | pl.Series] = {
            # Sheets that were drawn from the same inputs are one batch for the monitor.
            INPUTS: pl.lit(_hash_texts(sorted(self._digests))),
            # These let the monitor put a sheet together again, and name any row that is missing.
            SHEET: pl.lit(_hash_texts([*drawn["name"], str(max_rows.tolist()), *self._digests])),
            LINE: pl.int_range(pl.len()) + 2,
            LAST_LINE: pl.len() + 1,
            MAX_ROWS: pl.Series(max_rows[drawn["group"].to_numpy()]),
        }
        codes = make_codes(drawn["name"].to_list(), cells.with_columns(**hidden).drop(AUDIT_ID), shown)
        return cells.with_columns(codes.alias(AUDIT_ID), pl.lit(None, pl.String).alias(self._run.label_column))


def _hash_texts(texts: Sequence[str]) -> str:
    return hashlib.sha256(" ".join(texts).encode()).hexdigest()[:12]
