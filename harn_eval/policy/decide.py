"""Each row's decision. Serving, applying and monitoring all take it from here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from harn_eval.certificate.fitting.score import score_rows
from harn_eval.contracts.policy import PolicyFile, PolicyGroup
from harn_eval.formats.batch import Batch
from harn_eval.policy.reading import RowReader, ServedRows
from harn_eval.refusal import RefusalError, quote_all
from harn_eval.rows.scores import to_series
from harn_eval.rows.two_classes import event_probability
from harn_eval.scan.files import refusing_changes
from harn_eval.scan.source import list_files, make_sources
from harn_eval.tally.cells import SAYS_EVENT, UNITS, Status
from harn_eval.tally.group_keys import GroupIndex
from harn_eval.text import hash_texts

CLUSTER = ("group", "cluster")
DECLARE_A_CAP = "certify one run of each with clusters.max_rows, and keep to that yourself"


class Reason(IntEnum):
    """Why a row is accepted or reviewed. Of several that hold, the last is given."""

    ACCEPTED = 0
    BETWEEN_CUTS = 1
    BELOW_THRESHOLD = 2
    CLUSTER_TOO_LARGE = 3
    NO_ANSWER = 4
    ABSTAINED = 5
    NOT_CERTIFIED = 6
    UNKNOWN_GROUP = 7
    OUTSIDE_WHERE = 8


IS_ACCEPTED = pl.col("reason") == int(Reason.ACCEPTED)
# The rows that `target_error` is about: all the accepted ones, or under `target_miss` those that are flagged.
IS_AUDITED = IS_ACCEPTED & ~pl.col("is_under_cut")
_REASON_NAMES = pl.Series([reason.name.lower() for reason in Reason])
_NO_ROWS = pl.DataFrame(
    schema={"group": pl.UInt32, "score": pl.Float64, "reason": pl.UInt8}
    | {"is_under_cut": pl.Boolean, "is_event": pl.Boolean}
)


@dataclass(frozen=True)
class Decided:
    batch: Batch
    served: ServedRows
    # One for each row of the batch: `reason`, `score`, and `group`, a position in the policy's groups or null.
    # `is_under_cut` is about the lower cut, and `is_event` says which of two classes an accepted row is taken for.
    # Where they apply also `block`, `rows` (a count), `cluster` and `run` (hashes), and `size`: what it adds to those.
    rows: pl.DataFrame


def _needs_clusters(group: PolicyGroup) -> bool:
    """Whether rows must name their cluster. Not if each cluster was one row, or the user declared the cap."""
    if not ((clusters := group.clusters) and clusters.max_rows):
        return False
    return (clusters.max_run_rows or 1) > 1 or (not clusters.declared and (clusters.max_rows > 1 or clusters.exceeded))


class Decider:
    def __init__(self, policy: PolicyFile, budget: str | None = None, reader: RowReader | None = None) -> None:
        if budget is not None and budget not in policy.budgets:
            detail = f"The policy has no budget {budget!r}, only [{quote_all(list(policy.budgets))}]."
            raise RefusalError("invalid_options", detail)
        self.policy, self.reader, groups = policy, reader or RowReader(policy), policy.groups
        self.thresholds = [group.threshold if budget is None else group.budgets[budget] for group in groups]
        self._groups = GroupIndex(policy.group_by, [group.key for group in groups])
        self._thresholds = pl.Series(self.thresholds, dtype=pl.Float64)
        self._lower_cuts = pl.Series([group.clear_below for group in groups], dtype=pl.Float64)
        self._has_cut = self._thresholds.is_not_null() | self._lower_cuts.is_not_null()
        self._roles = pl.Series([group.clusters and group.clusters.role for group in groups], dtype=pl.String)
        self._caps = pl.Series([group.clusters and group.clusters.max_rows for group in groups], dtype=pl.Int64)
        self._run_caps = pl.Series([g.clusters and g.clusters.max_run_rows for g in groups], dtype=pl.Int64)
        self._needs_clusters = pl.Series(list(map(_needs_clusters, groups))) & self._has_cut
        self.needs_whole_clusters = self._needs_clusters.any()

    @property
    def has_clusters(self) -> bool:
        return not self.policy.sizing.keys().isdisjoint(UNITS)

    def _says_event(self, batch: Batch, rows: pl.DataFrame) -> pl.Series:
        """Whether the model answered the event. Null unless the policy and the rows are of two classes."""
        if self.policy.classes and SAYS_EVENT in rows:
            return rows[SAYS_EVENT] == int(not self.policy.classes.is_swapped)
        if self.policy.target_miss:
            detail = f"{batch.locate(0)}: the policy is for two classes, and these rows have more. Save two for each."
            raise RefusalError("invalid_confidence", detail)
        return pl.repeat(None, len(rows), dtype=pl.Boolean, eager=True)

    def _score(self, served: ServedRows, group: pl.Series, says_event: pl.Series) -> pl.Series:
        """What the thresholds are on, for the rows of the batch that `served` kept. Null where there is no answer."""
        confidence = served.rows["confidence"]
        if self.policy.target_miss:
            return to_series(event_probability(confidence.to_numpy(), says_event.fill_null(True).to_numpy()))
        if not self.policy.fit:
            return confidence
        return score_rows(self.policy.fit.groups, group, served.rows).set(confidence.is_null(), None)

    def decide(self, batch: Batch) -> Decided:
        """Decide a batch. That is final only after `apply_caps`, since a cluster's other rows may be in any batch."""
        served = self.reader.read(batch)
        rows = self._decide_rows(batch, served) if len(served.rows) else _NO_ROWS
        if (kept := served.kept) is not None:
            rows = rows.select(pl.all().gather((kept.cum_sum() - 1).set(~kept, None)))
            rows = rows.with_columns(pl.col("reason").fill_null(int(Reason.OUTSIDE_WHERE)))
        if self.has_clusters and "cluster" not in rows:
            rows = rows.with_columns(pl.lit(None, pl.Int64).alias(name) for name in ("cluster", "run", "size"))
        return Decided(batch, served, rows)

    def _decide_rows(self, batch: Batch, served: ServedRows) -> pl.DataFrame:
        rows, group = served.rows, self._groups.of(served.rows)
        is_event, threshold = self._says_event(batch, rows), self._thresholds.gather(group)
        score = self._score(served, group, is_event)
        is_under_cut, causes = pl.lit(False), {Reason.BELOW_THRESHOLD: pl.lit(score < threshold)}
        if self.policy.target_miss:  # Where a budget's threshold is under the lower cut, flagging wins.
            is_event = (score >= threshold).fill_null(False)
            is_under_cut = pl.lit((score < self._lower_cuts.gather(group)).fill_null(False) & ~is_event)
            causes = {Reason.BETWEEN_CUTS: ~(is_under_cut | is_event)}
        status = pl.col("status") if "status" in rows else pl.lit(int(Status.ANSWERED))
        causes |= {
            Reason.NO_ANSWER: pl.lit(score.is_null()),
            Reason.ABSTAINED: status == int(Status.ABSTAINED),
            Reason.NOT_CERTIFIED: pl.lit(~self._has_cut.gather(group)),
            Reason.UNKNOWN_GROUP: pl.lit(group.is_null()),
        }
        reason = pl.lit(int(Reason.ACCEPTED), pl.UInt8)
        for cause, holds in causes.items():
            reason = pl.when(holds).then(pl.lit(int(cause), pl.UInt8)).otherwise(reason)
        columns = {name: pl.col(name) for name in ("rows", "block") if name in rows}
        if self.has_clusters:
            size = (status <= int(Status.ABSTAINED)).cast(pl.Int64) * columns.get("rows", 1)
            run = hash_texts(pl.col("run")) if "run" in rows else pl.lit(None, pl.Int64)
            columns |= {"cluster": self._hash_clusters(batch, rows, group), "run": run, "size": size}
        columns |= {"is_under_cut": is_under_cut, "is_event": pl.lit(is_event)}
        return rows.select(group=group, score=score, reason=reason, **columns)

    def _hash_clusters(self, batch: Batch, rows: pl.DataFrame, group: pl.Series) -> pl.Expr:
        roles, cluster = self._roles.gather(group), pl.lit(None, pl.Int64)
        for role in (role for role in UNITS if role in self.policy.sizing):
            if role in rows:
                cluster = pl.when(roles == role).then(hash_texts(pl.col(role))).otherwise(cluster)
            elif (self._needs_clusters.gather(group) & (roles == role)).any():
                cause = f"the policy reviews a {role} that is larger than any it was certified on, so it needs"
                remedy = f"Add that to the rows, or {DECLARE_A_CAP}."
                detail = f"{batch.locate(0)}: {cause} {quote_all(self.policy.sizing[role])}. {remedy}"
                raise RefusalError("unmapped_columns", detail)
        return cluster

    def apply_caps(
        self, rows: pl.DataFrame, sizes: pl.DataFrame | None = None, keys: Sequence[str] = CLUSTER
    ) -> pl.DataFrame:
        """Send clusters over the cap to review, and give each row its cluster's `size`, by default among `rows`."""
        if not self.has_clusters:
            return rows
        sizes = add_up_cluster_sizes([rows]) if sizes is None else sizes
        whole = rows.select(keys).join(sizes, on=keys, how="left", maintain_order="left")
        caps, run_caps = (each.gather(rows["group"]) for each in (self._caps, self._run_caps))
        too_large = ((whole["size"] > caps) | (whole["run_size"] > run_caps)).fill_null(False).cast(pl.UInt8)
        return rows.with_columns(
            size=whole["size"], reason=pl.max_horizontal("reason", too_large * int(Reason.CLUSTER_TOO_LARGE))
        )

    def _decide_table(self, rows: Any) -> pl.DataFrame:
        request, sources = self.reader.request(), make_sources(rows)
        with refusing_changes(list_files(sources)):
            batches = (batch for source in sources for batch in source.batches(request) if len(batch.frame))
            frames = [self.decide(batch).rows for batch in batches]
        return self.apply_caps(pl.concat(frames, how="diagonal")) if frames else _NO_ROWS

    def accepts(self, rows: Any) -> NDArray[np.bool_]:
        return self._decide_table(rows).select(IS_ACCEPTED).to_series().to_numpy().copy()

    def decide_all(self, rows: Any) -> pl.DataFrame:
        return self.describe(self._decide_table(rows))

    def describe(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The columns that a user gets for some decided rows."""
        columns = {"accept": IS_ACCEPTED, "reason": pl.lit(_REASON_NAMES.gather(rows["reason"]))}
        if classes := self.policy.classes:
            as_event = pl.when(IS_ACCEPTED & pl.col("is_event")).then(pl.lit(classes.event))
            columns["decision"] = as_event.when(IS_ACCEPTED & ~pl.col("is_event")).then(pl.lit(classes.other))
        return rows.select(**columns)


def add_up_cluster_sizes(frames: Iterable[pl.DataFrame], keys: Sequence[str] = CLUSTER) -> pl.DataFrame:
    """The size of each cluster of decided rows, and of its largest run. Memory grows only with the clusters."""

    def add_up(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.drop_nulls("cluster").group_by(*keys, "run").agg(pl.col("size").sum())

    parts = [pl.DataFrame(schema=dict.fromkeys((*keys, "run", "size"), pl.Int64)).cast({"group": pl.UInt32})]
    for rows in frames:
        parts.append(add_up(rows))
        if sum(map(len, parts)) > 2 * len(parts[0]):
            parts = [add_up(pl.concat(parts))]
    return add_up(pl.concat(parts)).group_by(keys).agg(pl.col("size").sum(), run_size=pl.col("size").max())
