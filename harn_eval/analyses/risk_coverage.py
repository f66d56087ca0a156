"""Risk against coverage, for each group and selector."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from harn_eval.analyses.comparisons import compare_in_pairs
from harn_eval.analyses.pairing import Pairing
from harn_eval.analyses.selectors import Ranked, list_selectors, name_loss, require_columns
from harn_eval.analyses.stability import describe_compositions, measure_sensitivity
from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.contracts.base import finite_or_none, identity
from harn_eval.contracts.risk_coverage import CurveGroup, Level, RiskCoverage
from harn_eval.contracts.rows import Rows
from harn_eval.contracts.tables import Table
from harn_eval.stats.counts import Array, Counts, cumulate, dot, ratio, search_sorted_rows, total
from harn_eval.stats.curve import augrc, aurc, count_rows_at, mean_loss, prefix_loss, rank_right_first, thin_curve
from harn_eval.tally.cells import Status

_CURVE_POINTS = 150
_ORACLE_POINTS = 60


def measure_risk_coverage(evidence: Evidence) -> RiskCoverage:
    study, tally = evidence.study, evidence.tally
    require_columns(tally, study)
    loss_name = name_loss(tally, study)
    pairing, levels = Pairing(evidence), sorted({*study.coverage_levels, 1.0})

    def curves(batch: list[GroupEvidence]) -> Iterator[CurveGroup]:
        lacking, eligible = list(map(pairing.lacking, batch)), list(map(pairing.eligible, batch))
        views = [[Ranked(each.group, selector, loss_name) for each in batch] for selector in list_selectors(study)]
        by_selector = [list(_measure_curves(each, views[0], lacking, eligible, levels, evidence)) for each in views]
        return (curve for of_group in zip(*by_selector, strict=True) for curve in of_group)

    compared, not_compared = compare_in_pairs(evidence, pairing)
    groups = evidence.in_batches(curves)
    return RiskCoverage(loss=loss_name, groups=groups, comparisons=compared, not_compared=not_compared)


def _measure_curves(
    views: list[Ranked],
    references: list[Ranked],
    lacking: list[int],
    eligible: list[float],
    levels: list[float],
    evidence: Evidence,
) -> Iterator[CurveGroup]:
    """Measure one selector's curve in each group of a batch."""
    counts = Counts.stacked([view.counts for view in views])
    if views[0].loss == "zero_one":
        oracles = rank_right_first(total(counts.rows), total(counts.wrong))
    else:
        oracles = Counts.stacked([view.oracle() for view in views])
    figures = np.array([mean_loss(counts), aurc(counts), augrc(counts), aurc(oracles)]).T.tolist()
    retained, loss = cumulate(counts.rows), cumulate(counts.wrong)
    if evidence.tally.is_weighted:  # Rounding error must not keep the last row from reaching full coverage.
        retained = np.where(np.abs(retained - retained.round()) < 1e-9 * retained, retained.round(), retained)
    table = _tabulate_levels(views, counts, retained, loss, levels, eligible)
    for place, (view, (risk, area, generalised, oracle_area)) in enumerate(zip(views, figures, strict=True)):
        group, rows, at_levels, curve = view.group, eligible[place], Rows(table, place), []
        if identity(group.key) in evidence.drawn:
            points = thin_curve(retained[place, : len(view.counts.score)], _CURVE_POINTS).tolist()
            curve = [(retained[place, point] / rows, loss[place, point] / retained[place, point]) for point in points]
        acted = group.eligible.acted
        yield CurveGroup(
            key=group.key,
            selector=view.selector.column,
            direction=view.selector.direction,
            eligible=group.rows + lacking[place],
            missing=group.missing + lacking[place],
            abstained=group.by_status[Status.ABSTAINED],
            answered=group.by_status[Status.ANSWERED],
            acted=None if acted is None else int(dot(np.nan_to_num(acted), group.eligible.rows)),
            ranked=int(view.labels.sum()),
            risk=finite_or_none(risk),
            aurc=finite_or_none(area),
            augrc=finite_or_none(generalised),
            oracle_aurc=finite_or_none(oracle_area),
            levels=at_levels,
            curve=curve,
            oracle_curve=_trace_oracle_curve(oracles.rows[place], oracles.wrong[place], rows) if curve else [],
            composition=describe_compositions(view, at_levels, evidence.tally, evidence.study),
            sensitivity=measure_sensitivity(view, references[place], evidence.tally),
        )


def _tabulate_levels(
    views: list[Ranked], counts: Counts, retained: Array, loss: Array, levels: list[float], eligible: list[float]
) -> Table[Level]:
    by_size = {rows: [count_rows_at(level, rows) for level in levels] for rows in set(eligible)}
    matched = np.array([by_size[rows] for rows in eligible])
    position = search_sorted_rows(retained, matched).clip(max=retained.shape[-1] - 1)
    is_reached = (matched > 0) & (matched <= retained[:, -1:])
    labels = retained
    if any(view.labels is not view.counts.rows for view in views):
        labels = cumulate(Counts.stacked([Counts(view.counts.score, view.labels, view.labels) for view in views]).rows)

    def at(values: Array, back: int = 0) -> Array:
        return np.where(is_reached, np.take_along_axis(values, position - back, axis=-1), np.nan)

    tie_rows, tie_loss, kept, cutoff = at(counts.rows), at(counts.wrong), at(retained), at(counts.score)
    before, taken = np.where(position > 0, at(loss, back=1), 0), matched - (kept - tie_rows)
    expected, split = tie_loss * taken / tie_rows, taken < tie_rows
    if views[0].loss == "zero_one":
        ties = rank_right_first(tie_rows[split], tie_loss[split])
    else:
        ties = Counts.stacked([views[group].oracle(position[group, level]) for group, level in np.argwhere(split)])
    best, worst = expected.copy(), expected.copy()
    best[split] = prefix_loss(ties, taken[split])
    worst[split] = tie_loss[split] - prefix_loss(ties, (tie_rows - taken)[split])
    return Table(
        Level,
        level=np.array(levels, dtype=float),
        matched=matched,
        cutoff=cutoff if views[0].selector.direction == "higher" else 0.0 - cutoff,
        retained=at(labels),
        coverage=ratio(kept, np.array(eligible)[:, None]),
        risk=at(loss) / kept,
        risk_matched=ratio(before + expected, matched),
        risk_best=ratio(before + best, matched),
        risk_worst=ratio(before + worst, matched),
    )


def _trace_oracle_curve(sizes: Array, losses: Array, eligible: float) -> list[tuple[float, float]]:
    rows = np.unique(np.linspace(1, sizes.sum(), _ORACLE_POINTS).round().clip(min=1).clip(max=sizes.sum()))
    loss = np.interp(rows, np.append(0, cumulate(sizes)), np.append(0, cumulate(losses)))
    return list(zip((rows / eligible).tolist(), (loss / rows).tolist(), strict=True))


def tabulate_full_curves(evidence: Evidence) -> pl.DataFrame:
    """Tabulate the curves unthinned, with a row for each group, selector and distinct score."""
    pairing, frames = Pairing(evidence), []
    for group_evidence in evidence.groups:
        for selector in list_selectors(evidence.study):
            view = Ranked(group_evidence.group, selector, name_loss(evidence.tally, evidence.study))
            counts, retained, eligible = view.counts, cumulate(view.counts.rows), pairing.eligible(group_evidence)
            curve = {
                "cutoff": counts.score if selector.direction == "higher" else 0.0 - counts.score,
                "retained": cumulate(view.labels).astype(np.int64),
                "coverage": retained / max(eligible, 1),
                "risk": cumulate(counts.wrong) / retained,
            }
            labels = group_evidence.key | {"selector": selector.column}
            named = [pl.lit(value).alias(f"key:{name}" if name in curve else name) for name, value in labels.items()]
            frames.append(pl.DataFrame(curve).with_columns(named).select(pl.exclude(list(curve)), *curve))
    return pl.concat(frames)
