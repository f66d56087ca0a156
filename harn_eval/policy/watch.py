"""From audits and traffic to each group's alarm."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from harn_eval.contracts.monitor import AuditBatch, Misses, Monitor, MonitoredGroup, Traffic, TrafficBatch
from harn_eval.formats.batch import Batch, Request
from harn_eval.policy.audits import Audits
from harn_eval.policy.batch_order import Batches
from harn_eval.policy.certified import CertifiedRun
from harn_eval.policy.decide import CLUSTER, IS_ACCEPTED, Decider
from harn_eval.policy.decision_stream import DecisionStream
from harn_eval.safe_csv import unescape_formulas
from harn_eval.scan.source import Source, read_sources
from harn_eval.sheet_code import MAX_ROWS, SHEET
from harn_eval.stats.betting import compute_terms
from harn_eval.stats.counts import Array, int_if_whole
from harn_eval.stats.detector import Watch, watch_errors, watch_traffic

_HAS_CLUSTER = pl.col("cluster").is_not_null()


class _History:
    """Each group's units in each batch. A unit is an independent piece of evidence: a row, or a sample's cluster."""

    def __init__(
        self, rows: pl.DataFrame, batches: Batches, make_units: Callable[[pl.DataFrame], pl.DataFrame]
    ) -> None:
        names, position = batches.arrange()
        # A cluster stays whole, in the batch where it starts.
        whole = pl.when(_HAS_CLUSTER).then(pl.col("batch").min().over("sample", *CLUSTER)).otherwise("batch")
        rows = rows.with_columns(batch=position).with_columns(batch=whole).drop_nulls("batch")
        units = make_units(rows).sort("group", "batch", pl.exclude("group", "batch"))
        columns, start = {column.name: column.to_numpy() for column in units}, 0
        self.names, self._no_units = names, {name: values[:0] for name, values in columns.items()}
        self._units: dict[tuple[int, int], dict[str, Array]] = {}
        for group, batch, size in units.group_by("group", "batch", maintain_order=True).len().iter_rows():
            self._units[group, batch] = {name: values[start : start + size] for name, values in columns.items()}
            start += size

    def get_units(self, group: int) -> list[dict[str, Array]]:
        return [self._units.get((group, batch), self._no_units) for batch in range(len(self.names))]

    def name_alarm(self, watch: Watch) -> str | None:
        return None if watch.alarm_at is None else self.names[watch.alarm_at]


def _make_audit_units(run: CertifiedRun, rows: pl.DataFrame) -> pl.DataFrame:
    """`count` units of at most `max_rows` rows, which each accept `amount` and lose `loss` as shares of that."""
    # Only a label can raise the alarm, so a row that waits for one has no loss. Its label never lowers the evidence.
    rows = rows.with_columns(errors=pl.col("loss").fill_null(0) * pl.col("rows"), waiting=pl.col("loss").is_null())
    sums = pl.col("rows", "errors").sum(), (pl.col("waiting") * pl.col("rows")).sum()
    single = rows.filter(~_HAS_CLUSTER).group_by("group", "batch", pl.col("loss").fill_null(0)).agg(*sums)
    single = single.with_columns(amount=1.0, count="rows", max_rows=1)

    # Where one input was drawn from twice, a cluster can have the rows of both sheets.
    sheets = rows.drop_nulls(SHEET).unique([SHEET, "group"]).group_by("sample", "group").agg(drawn=pl.sum(MAX_ROWS))
    clusters = (
        rows.filter(_HAS_CLUSTER).group_by("sample", "batch", *CLUSTER).agg(*sums, pl.col("size", MAX_ROWS).max())
    )
    clusters = clusters.join(sheets, on=["sample", "group"], how="left")
    caps = pl.Series([group.clusters and group.clusters.max_rows for group in run.policy.groups], dtype=pl.Int64)
    cap = pl.lit(caps.gather(clusters["group"]))
    # With no cap each cluster counts once, so its rows share the weight of one.
    counts_once = cap.is_null()
    most = pl.when(counts_once).then(pl.coalesce(MAX_ROWS, "size")).otherwise(pl.min_horizontal("drawn", cap))
    most = pl.max_horizontal(most, "rows", 1)
    clusters = clusters.select(
        *("group", "batch", "rows", "errors", "waiting"),
        amount=pl.col("rows") / most,
        loss=pl.col("errors") / most,
        count=1,
        max_rows=pl.when(counts_once).then(1).otherwise(most),
    )
    return pl.concat([single, clusters], how="diagonal_relaxed")


def _read_decisions(sources: Sequence[Source], request: Request) -> Iterator[Batch]:
    """A decisions.csv is read without the apostrophes that keep a spreadsheet from running its cells."""
    for batch in read_sources(sources, request):
        source = sources[batch.sources[0][0]]
        if "accept" in (*batch.frame.columns, *batch.unread_columns) and not source.is_parquet:
            texts = (unescape_formulas(column) for column in batch.frame if column.dtype == pl.String)
            batch = replace(batch, frame=batch.frame.with_columns(texts))
        yield batch


def _count_traffic(stream: DecisionStream, batches: Batches) -> Iterator[pl.DataFrame]:
    keys = {"sample": pl.String(), "block": pl.String(), "group": pl.UInt32(), "cluster": pl.Int64()}
    empty = pl.DataFrame(schema=keys | {"accept": pl.Boolean(), "rows": pl.Int64()})
    yield empty
    for decided in stream.decide_all(batches.sources):
        rows = batches.add(decided).drop_nulls("group").with_columns(accept=IS_ACCEPTED)
        rows = pl.concat([empty, rows], how="diagonal_relaxed")
        yield rows.group_by(*keys, "accept").agg(pl.col("rows").fill_null(1).sum())


def _make_traffic_units(rows: pl.DataFrame) -> pl.DataFrame:
    """`count` units that each have this `share` of their rows accepted."""
    rows = rows.filter(pl.col("rows") > 0).with_columns(accepted=pl.col("rows") * pl.col("accept"))
    sums = pl.col("rows", "accepted").sum()
    single = rows.filter(~_HAS_CLUSTER).group_by("group", "batch", "accept").agg(sums).with_columns(count="rows")
    whole = rows.filter(_HAS_CLUSTER).group_by("sample", "batch", *CLUSTER).agg(sums).with_columns(count=1)
    units = pl.concat([single, whole], how="diagonal_relaxed")
    return units.select("group", "batch", "rows", "accepted", "count", share=pl.col("accepted") / pl.col("rows"))


def _watch_share(traffic: _History, group: int, level: float) -> Traffic:
    units = traffic.get_units(group)
    watch = watch_traffic([(each["share"], each["count"]) for each in units], level)
    batches = [
        TrafficBatch(name=name, rows=int(each["rows"].sum()), accepted=int(each["accepted"].sum()), evidence=evidence)
        for name, each, evidence in zip(traffic.names, units, watch.evidence, strict=True)
    ]
    return Traffic(alarm_at=traffic.name_alarm(watch), bar=watch.bar, low=watch.low, high=watch.high, batches=batches)


def _watch_rate(audits: _History, group: int, target: float, level: float) -> tuple[Watch, list[AuditBatch]]:
    units = audits.get_units(group)
    terms = [(compute_terms(each["amount"], each["loss"], target), each["count"]) for each in units]
    watch = watch_errors(terms, target, level, [each["max_rows"] for each in units])
    batches = [
        AuditBatch(
            name=name,
            audited=int(np.sum(each["rows"] - each["waiting"])),
            errors=int_if_whole(float(each["errors"].sum())),
            unlabelled=int(each["waiting"].sum()),
            evidence=evidence,
        )
        for name, each, evidence in zip(audits.names, units, watch.evidence, strict=True)
    ]
    return watch, batches


def _watch_group(
    decider: Decider, budget: str | None, index: int, audits: _History, events: _History, traffic: _History
) -> MonitoredGroup:
    policy, misses = decider.policy, None
    rule, level = policy.groups[index], policy.delta / len(policy.groups)
    target = policy.budgets[budget] if budget else rule.target_error or policy.target_error
    audit_level = level / 2 if policy.target_miss else level
    if policy.target_miss and rule.clear_below:
        watch, batches = _watch_rate(events, index, policy.target_miss, audit_level)
        misses = Misses(clear_below=rule.clear_below, bar=watch.bar, alarm_at=events.name_alarm(watch), batches=batches)
    watch, batches = _watch_rate(audits, index, target, audit_level)
    return MonitoredGroup(
        key=rule.key,
        threshold=decider.thresholds[index],
        target_error=target,
        bar=watch.bar,
        alarm_at=audits.name_alarm(watch),
        batches=batches,
        traffic=_watch_share(traffic, index, level),
        misses=misses,
    )


def watch(run: CertifiedRun, audit_sources: Sequence[Source], traffic_sources: Sequence[Source]) -> Monitor:
    decider, policy = run.decider(in_blocks=True), run.policy
    audit_batches, traffic_batches = Batches(run, audit_sources), Batches(run, traffic_sources)
    audited = Audits(run, decider, audit_batches)
    request = decider.reader.request(traffic_batches.time_columns)
    stream = DecisionStream(decider, request, _read_decisions, sizes_by_source=True)
    served = pl.concat(_count_traffic(stream, traffic_batches))
    decider.reader.check_dates()
    audits = _History(audited.rows, audit_batches, partial(_make_audit_units, run))
    events = _History(audited.events, audit_batches, partial(_make_audit_units, run))
    traffic = _History(served, traffic_batches, _make_traffic_units)
    budget = run.study.budget
    groups = [_watch_group(decider, budget, index, audits, events, traffic) for index in range(len(policy.groups))]
    watches = [each for group in groups for each in (group, group.traffic, group.misses) if each]
    return Monitor(
        outcome="alarm" if any(each.alarm_at is not None for each in watches) else "quiet",
        model_revision=policy.model_revision,
        report_digest=policy.report_digest,
        budget=budget,
        delta=policy.delta,
        graded=run.label_role == "credit",
        target_miss=policy.target_miss,
        notes=[*audited.notes, *(f"Traffic: {note}" for note in stream.notes)],
        groups=groups,
    )
