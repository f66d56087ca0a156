"""Risk against coverage, for each group and selector."""

import numpy as np
import polars as pl

from harn_eval.analyses.comparisons import comparisons
from harn_eval.analyses.pairing import Pairing
from harn_eval.analyses.selectors import Ranked, loss_of, require_columns, selectors_of
from harn_eval.analyses.stability import composition, sensitivity
from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.contracts.base import defined, identity
from harn_eval.contracts.risk_coverage import CurveGroup, Level, RiskCoverage
from harn_eval.stats.counts import Array, Counts, dot, running
from harn_eval.stats.curve import augrc, aurc, mean_loss, prefix_loss, rows_at, thinned
from harn_eval.tally.cells import Status

_CURVE_POINTS = 150
_ORACLE_POINTS = 60


def risk_coverage(evidence: Evidence) -> RiskCoverage:
    study, tally = evidence.study, evidence.tally
    require_columns(tally, study)
    loss_name = loss_of(tally, study)
    pairing, levels = Pairing(evidence), sorted({*study.coverage_levels, 1.0})

    def curves(subject: GroupEvidence) -> list[CurveGroup]:
        group, lacking, drawn = subject.group, pairing.lacking(subject), identity(subject.group.key) in evidence.drawn
        eligible, acted, results = group.rows + lacking, group.eligible.acted, []
        views = [Ranked(group, selector, loss_name) for selector in selectors_of(study)]
        for view in views:
            counts, oracle = view.counts, view.oracle()
            retained, loss = running(counts.rows), running(counts.wrong)
            points = thinned(retained, _CURVE_POINTS).tolist() if drawn else []
            at_levels = [_level(view, retained, loss, level, eligible) for level in levels]
            curve = [(retained[point] / eligible, loss[point] / retained[point]) for point in points]
            del retained, loss
            results.append(
                CurveGroup(
                    key=group.key,
                    selector=view.selector.column,
                    direction=view.selector.direction,
                    eligible=eligible,
                    missing=group.missing + lacking,
                    abstained=group.by_status[Status.ABSTAINED],
                    answered=group.by_status[Status.ANSWERED],
                    acted=None if acted is None else int(dot(np.nan_to_num(acted), group.eligible.rows)),
                    ranked=counts.size,
                    risk=defined(mean_loss(counts)),
                    aurc=defined(aurc(counts)),
                    augrc=defined(augrc(counts)),
                    oracle_aurc=defined(aurc(oracle)),
                    levels=at_levels,
                    curve=curve,
                    oracle_curve=_oracle_curve(oracle, eligible) if curve else [],
                    composition=composition(view, at_levels, tally, study),
                    sensitivity=sensitivity(view, views[0], tally),
                )
            )
        return results

    compared, not_compared = comparisons(evidence, pairing)
    groups = [group for results in evidence.each(curves) for group in results]
    return RiskCoverage(loss=loss_name, groups=groups, comparisons=compared, not_compared=not_compared)


def _level(view: Ranked, retained: Array, loss: Array, level: float, eligible: int) -> Level:
    matched = rows_at(level, eligible)
    position = int(np.searchsorted(retained, matched))
    if position == len(retained):
        blank = dict.fromkeys(Level.model_fields.keys() - {"level", "matched"})
        return Level(level=level, matched=matched, **blank)
    tie_rows, tie_loss = float(view.counts.rows[position]), float(view.counts.wrong[position])
    before = float(loss[position - 1]) if position else 0.0
    taken = matched - int(retained[position] - tie_rows)
    best = worst = expected = tie_loss * taken / tie_rows
    if taken < tie_rows:
        tie = view.oracle(position)
        best, worst = prefix_loss(tie, taken), tie_loss - prefix_loss(tie, int(tie_rows) - taken)
    cutoff = float(view.counts.score[position])
    return Level(
        level=level,
        matched=matched,
        cutoff=cutoff if view.selector.direction == "higher" else 0.0 - cutoff,
        retained=int(retained[position]),
        coverage=retained[position] / eligible,
        risk=loss[position] / retained[position],
        risk_matched=(before + expected) / matched,
        risk_best=(before + best) / matched,
        risk_worst=(before + worst) / matched,
    )


def _oracle_curve(oracle: Counts, eligible: int) -> list[tuple[float, float]]:
    rows = np.unique(np.linspace(1, oracle.size, _ORACLE_POINTS).round())
    loss = np.interp(rows, np.append(0, running(oracle.rows)), np.append(0, running(oracle.wrong)))
    return list(zip((rows / eligible).tolist(), (loss / rows).tolist(), strict=True))


def full_curves(evidence: Evidence) -> pl.DataFrame:
    """One row for each group, selector and distinct value: nothing is thinned."""
    pairing, frames = Pairing(evidence), []
    for subject in evidence.groups:
        for selector in selectors_of(evidence.study):
            counts = Ranked(subject.group, selector, loss_of(evidence.tally, evidence.study)).counts
            retained, eligible = running(counts.rows), subject.group.rows + pairing.lacking(subject)
            curve = {
                "cutoff": counts.score if selector.direction == "higher" else 0.0 - counts.score,
                "retained": retained.astype(np.int64),
                "coverage": retained / max(eligible, 1),
                "risk": running(counts.wrong) / retained,
            }
            labels = subject.group.key | {"selector": selector.column}
            named = [pl.lit(value).alias(f"key:{name}" if name in curve else name) for name, value in labels.items()]
            frames.append(pl.DataFrame(curve).with_columns(named).select(pl.exclude(list(curve)), *curve))
    return pl.concat(frames)
