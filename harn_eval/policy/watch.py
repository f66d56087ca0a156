"""From audits and traffic to each group's alarm."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from harn_eval import limits
from harn_eval.contracts.monitor import AuditBatch, Monitor, MonitoredGroup, Traffic, TrafficBatch
from harn_eval.policy.audits import Audits
from harn_eval.policy.certified import CertifiedRun
from harn_eval.policy.decide import CLUSTER, IS_ACCEPTED, Decider
from harn_eval.policy.decision_stream import DecisionStream
from harn_eval.policy.new_rows import Source
from harn_eval.refusal import RefusalError
from harn_eval.stats.betting import unit_terms
from harn_eval.stats.counts import Array, tidy
from harn_eval.stats.detector import Watch, watch_errors, watch_traffic

_HAS_CLUSTER = pl.col("cluster").is_not_null()


def _natural(name: str) -> tuple[list[Any], str]:
    """Sorts `week2` before `week10`."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [(len(part.lstrip("0")), part.lstrip("0")) if odd % 2 else part for odd, part in enumerate(parts)], name


class _Batches:
    """The names of the batches, in order, and each group's units in each of them."""

    def __init__(self, run: CertifiedRun, sources: Sequence[Source], blocks: Iterable[str]) -> None:
        self.names, self._position = [source.name for source in sources], pl.col("file")
        if run.study.time_blocks:
            self.names = sorted(blocks, key=_natural)
            if len(self.names) > limits.TIME_BLOCKS * 10:
                detail = (
                    f"time_blocks gives {len(self.names):,} batches. Use a longer period, such as time_blocks=week."
                )
                raise RefusalError("invalid_options", detail)
            self._position = pl.col("block").replace_strict(self.names, range(len(self.names)), return_dtype=pl.Int64)
        self._units: dict[tuple[int, int], dict[str, Array]] = {}

    def placed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """With `batch`. A cluster stays whole, in the batch where it starts."""
        whole = pl.when(_HAS_CLUSTER).then(pl.col("batch").min().over("file", *CLUSTER)).otherwise("batch")
        return rows.with_columns(batch=self._position).with_columns(batch=whole).drop_nulls("batch")

    def keep(self, units: pl.DataFrame) -> None:
        units = units.sort("group", "batch", pl.exclude("group", "batch"))
        columns, start = {column.name: column.to_numpy() for column in units}, 0
        self._none = {name: values[:0] for name, values in columns.items()}
        for group, batch, size in units.group_by("group", "batch", maintain_order=True).len().iter_rows():
            self._units[group, batch] = {name: values[start : start + size] for name, values in columns.items()}
            start += size

    def of(self, group: int) -> list[dict[str, Array]]:
        return [self._units.get((group, batch), self._none) for batch in range(len(self.names))]

    def alarm_at(self, watch: Watch) -> str | None:
        return None if watch.alarm_at is None else self.names[watch.alarm_at]


def _audit_units(run: CertifiedRun, rows: pl.DataFrame) -> pl.DataFrame:
    """`count` units that each accept `amount` and lose `loss`, as shares of the most that a unit can."""
    # Only a label can raise the alarm, so a row that waits for one has no loss. Its label never lowers the evidence.
    rows = rows.with_columns(errors=pl.col("loss").fill_null(0) * pl.col("rows"), waiting=pl.col("loss").is_null())
    sums = pl.col("rows", "errors").sum(), (pl.col("waiting") * pl.col("rows")).sum()
    single = rows.filter(~_HAS_CLUSTER).group_by("group", "batch", pl.col("loss").fill_null(0)).agg(*sums)
    whole = rows.filter(_HAS_CLUSTER).group_by("batch", *CLUSTER).agg(*sums, pl.col("size").max())
    caps = pl.Series([group.clusters and group.clusters.max_rows for group in run.policy.groups], dtype=pl.Int64)
    most = pl.lit(caps.gather(whole["group"])).fill_null(pl.max_horizontal("size", "rows")).clip(lower_bound=1)
    whole = whole.with_columns(amount=pl.col("rows") / most, loss=pl.col("errors") / most, count=1)
    single = single.with_columns(amount=1.0, count="rows")
    return pl.concat([single, whole.drop("cluster", "size")], how="diagonal_relaxed")


def _traffic_rows(stream: DecisionStream, sources: Sequence[Source]) -> Iterator[pl.DataFrame]:
    keys = {"file": pl.Int64(), "block": pl.String(), "group": pl.UInt32(), "cluster": pl.Int64()}
    empty = pl.DataFrame(schema=keys | {"accept": pl.Boolean(), "rows": pl.Int64()})
    yield empty
    for file, source in enumerate(sources):
        for _, decided in stream.decided([source]):
            rows = decided.rows.drop_nulls("group").with_columns(file=file, accept=IS_ACCEPTED)
            rows = pl.concat([empty, rows], how="diagonal_relaxed")
            yield rows.group_by(*keys, "accept").agg(pl.col("rows").fill_null(1).sum())


def _traffic_units(rows: pl.DataFrame) -> pl.DataFrame:
    """`count` units that each have this `share` of their rows accepted."""
    rows = rows.filter(pl.col("rows") > 0).with_columns(accepted=pl.col("rows") * pl.col("accept"))
    sums = pl.col("rows", "accepted").sum()
    single = rows.filter(~_HAS_CLUSTER).group_by("group", "batch", "accept").agg(sums).with_columns(count="rows")
    whole = rows.filter(_HAS_CLUSTER).group_by("file", "batch", *CLUSTER).agg(sums).with_columns(count=1)
    units = pl.concat([single, whole], how="diagonal_relaxed")
    return units.select("group", "batch", "rows", "accepted", "count", share=pl.col("accepted") / pl.col("rows"))


def _traffic(traffic: _Batches, group: int, level: float) -> Traffic:
    units = traffic.of(group)
    watch = watch_traffic([(each["share"], each["count"]) for each in units], level)
    batches = [
        TrafficBatch(name=name, rows=int(each["rows"].sum()), accepted=int(each["accepted"].sum()), evidence=evidence)
        for name, each, evidence in zip(traffic.names, units, watch.evidence, strict=True)
    ]
    return Traffic(alarm_at=traffic.alarm_at(watch), bar=watch.bar, low=watch.low, high=watch.high, batches=batches)


def _group(decider: Decider, budget: str | None, index: int, audits: _Batches, traffic: _Batches) -> MonitoredGroup:
    policy, units = decider.policy, audits.of(index)
    rule, level = policy.groups[index], policy.delta / len(policy.groups)
    target = policy.budgets[budget] if budget else rule.target_error or policy.target_error
    terms = [(unit_terms(each["amount"], each["loss"], target), each["count"]) for each in units]
    watch = watch_errors(terms, target, level)
    batches = [
        AuditBatch(
            name=name,
            audited=int(np.sum(each["rows"] - each["waiting"])),
            errors=tidy(float(each["errors"].sum())),
            unlabelled=int(each["waiting"].sum()),
            evidence=evidence,
        )
        for name, each, evidence in zip(audits.names, units, watch.evidence, strict=True)
    ]
    return MonitoredGroup(
        key=rule.key,
        threshold=decider.thresholds[index],
        target_error=target,
        bar=watch.bar,
        alarm_at=audits.alarm_at(watch),
        batches=batches,
        traffic=_traffic(traffic, index, level),
    )


def watch(run: CertifiedRun, audit_sources: Sequence[Source], traffic_sources: Sequence[Source]) -> Monitor:
    decider, policy = run.decider(in_blocks=True), run.policy
    audit_sources, traffic_sources = (
        sorted(sources, key=lambda source: _natural(source.name)) for sources in (audit_sources, traffic_sources)
    )
    audited, stream = Audits(run, decider, audit_sources), DecisionStream(decider, decider.reader.request())
    served = pl.concat(_traffic_rows(stream, traffic_sources))
    decider.reader.dates.check()
    audits = _Batches(run, audit_sources, audited.blocks)
    audits.keep(_audit_units(run, audits.placed(audited.rows)))
    traffic = _Batches(run, traffic_sources, served["block"].drop_nulls().unique())
    traffic.keep(_traffic_units(traffic.placed(served)))
    groups = [_group(decider, run.study.budget, index, audits, traffic) for index in range(len(policy.groups))]
    is_alarm = any(group.alarm_at is not None or group.traffic.alarm_at is not None for group in groups)
    return Monitor(
        outcome="alarm" if is_alarm else "quiet",
        model_revision=policy.model_revision,
        report_digest=policy.report_digest,
        budget=run.study.budget,
        delta=policy.delta,
        graded=run.label_role == "credit",
        notes=[*audited.notes, *(f"Traffic: {note}" for note in stream.notes)],
        groups=groups,
    )
