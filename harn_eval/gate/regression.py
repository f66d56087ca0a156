"""Whether calibration or ranking got worse between two releases, by more than noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from harn_eval.analyses.verdicts import above
from harn_eval.certificate.evidence import GroupEvidence, cluster_role
from harn_eval.contracts.base import defined, identity
from harn_eval.contracts.gate import Figures, Finding, Metric, Replication
from harn_eval.stats.calibration import Bins, ece
from harn_eval.stats.counts import Array
from harn_eval.stats.permutation import Shuffler, Side, Statistic
from harn_eval.stats.ranking import auroc
from harn_eval.stats.resample import numbered
from harn_eval.study.keys import Study
from harn_eval.tally.model import EXCLUSIONS, Key, Tally

FALSE_ALARM_RATE = 0.05
# Each rises as the model gets worse.
_WORSENING: dict[Metric, Statistic] = {"ece": ece, "auroc": lambda counts: -auroc(counts)}
_METRICS: tuple[Metric, ...] = ("ece", "auroc", "ece_bar", "auroc_bar")


@dataclass(frozen=True)
class Release:
    tally: Tally
    subjects: list[GroupEvidence]


@dataclass(frozen=True)
class _Arm:
    """One group in one release. `subject` is None where the release lacks the group."""

    subject: GroupEvidence | None

    @cached_property
    def rows(self) -> int:
        return self.subject.group.counts.size if self.subject else 0

    @cached_property
    def bins(self) -> Bins | None:
        usable = self.subject and self.rows and not self.subject.group.unlabelled
        return Bins.equal_width(self.subject.group.counts) if self.subject and usable else None

    @cached_property
    def values(self) -> dict[Metric, float | None]:
        if not (self.subject and self.bins):
            return dict.fromkeys(_METRICS)
        bins = self.bins
        figures = (bins.ece(), auroc(self.subject.group.counts), bins.midpoint_ece(), auroc(bins.as_scores()))
        return dict(zip(_METRICS, map(defined, figures), strict=True))

    def lack(self, metric: Metric) -> str | None:
        if not self.subject:
            return "has no such group"
        if not self.bins:
            return "has labels pending" if self.rows else "has no answered rows"
        if self.values[metric] is None:
            return "has no right answers" if self.subject.group.counts.errors else "has no errors"
        if metric not in _WORSENING and self.rows < self.subject.study.bars.min_rows:
            return "has too few rows for a bar"
        return None

    def figures(self) -> Figures | None:
        if not (self.subject and self.bins):
            return None
        excluded = sum(self.subject.group.by_status[status] for status in EXCLUSIONS)
        errors, bins = self.rows - int(self.bins.right.sum()), int(np.count_nonzero(self.bins.rows))
        return Figures(
            rows=self.rows,
            errors=errors,
            ece=self.values["ece"],
            auroc=self.values["auroc"],
            bins=bins,
            excluded_runs=excluded,
        )


def regressions(
    baseline: Release, current: Release, study: Study
) -> tuple[list[Finding], list[Replication], float | None]:
    """The findings, each group's figures side by side, and the level that each margin was tested at."""
    found = [{identity(subject.group.key): subject for subject in release.subjects} for release in (baseline, current)]
    keys = {name: subject.group.key for side in found for name, subject in side.items()}
    pairs = [(keys[name], _Arm(found[0].get(name)), _Arm(found[1].get(name))) for name in keys]
    pairs.sort(key=lambda pair: list(pair[0].values()))
    tests = sum(not (old.lack(metric) or new.lack(metric)) for _, old, new in pairs for metric in _WORSENING)
    level = FALSE_ALARM_RATE / max(tests, 1)
    units = _Units(baseline.tally, current.tally, study)
    findings = [finding for key, old, new in pairs for finding in _compare(key, old, new, study, level, units)]
    replication = [Replication(key=key, baseline=old.figures(), current=new.figures()) for key, old, new in pairs]
    return findings, replication, level if tests and study.gate.noise_guard else None


class _Units:
    """The clusters or ids that two releases both record. One that is in both is a pair."""

    def __init__(self, baseline: Tally, current: Tally, study: Study) -> None:
        common = [name for name in baseline.columns if name in current.columns]
        self.role = cluster_role(common, study) or ("id" if "id" in common else None)
        self.seed = study.seed

    def shuffler(self, old: GroupEvidence, new: GroupEvidence) -> Shuffler | None:
        """None where one side has clusters that the other does not record: shuffling rows would cry wolf."""
        if {old.cluster_by, new.cluster_by} - {None, self.role}:
            return None
        if self.role:
            cells = [old.group.answered, new.group.answered]
            own: list[Array] = [side.units[self.role] for side in cells]
            index, count = numbered(np.concatenate(own))
            paired = count < sum(numbered(units)[1] for units in own)
            if paired or old.cluster_by or new.cluster_by:
                units = np.split(index, [len(own[0])])
                first, second = (Side(c.confidence, c.rows, c.errors, u) for c, u in zip(cells, units, strict=True))
                return Shuffler(first, second, self.seed)
        first, second = (Side(c.score, c.rows, c.wrong) for c in (old.group.counts, new.group.counts))
        return Shuffler(first, second, self.seed)


def _compare(key: Key, old: _Arm, new: _Arm, study: Study, level: float, units: _Units) -> list[Finding]:
    bars, gate, findings = study.bars, study.gate, []
    limits = dict(zip(_METRICS, (gate.ece_worse, gate.auroc_worse, bars.ece, bars.auroc), strict=True))
    tested = [metric for metric in _WORSENING if not (old.lack(metric) or new.lack(metric))]
    shuffler, critical = None, {}
    if gate.noise_guard and tested and old.subject and new.subject:
        shuffler = units.shuffler(old.subject, new.subject)
    if shuffler:
        critical = dict(zip(tested, shuffler.critical_rises([_WORSENING[m] for m in tested], level), strict=True))
    counts = {"key": key, "baseline_rows": old.rows, "current_rows": new.rows}
    for metric, limit in limits.items():
        before, after = old.values[metric], new.values[metric]
        lacks = {side: lack for side, arm in (("baseline", old), ("current", new)) if (lack := arm.lack(metric))}
        result: dict[str, Any]
        if lacks or before is None or after is None:
            reason = "; ".join(f"the {side} run {lack}" for side, lack in lacks.items())
            result = {
                "outcome": "not_compared",
                "reason": reason,
                "lacking": "both" if len(lacks) > 1 else next(iter(lacks)),
            }
        elif metric in _WORSENING:
            rise = after - before if metric == "ece" else before - after
            if gate.noise_guard:
                result = _guarded(metric, rise, limit, shuffler, critical.get(metric), level, new.rows * 2 < old.rows)
            elif above(rise, limit):
                result = {"outcome": "fail", "reason": "worse by more than the margin"}
            else:
                result = {"outcome": "pass", "reason": "within the margin", "detectable": limit}
        else:
            was_bad, is_bad = (above(value, limit) == (metric == "ece_bar") for value in (before, after))
            reason = (
                "crossed the bar"
                if is_bad and not was_bad
                else "was already past the bar"
                if is_bad
                else "within the bar"
            )
            result = {"outcome": "fail" if is_bad and not was_bad else "pass", "reason": reason}
        findings.append(Finding(metric=metric, baseline=before, current=after, limit=limit, **counts, **result))
    if old.rows and not new.bins:
        reason = f"the current run {new.lack('ece')}"
        findings.append(Finding(metric="group", outcome="inconclusive", reason=reason, lacking="current", **counts))
    return findings


def _guarded(
    metric: Metric,
    rise: float,
    margin: float,
    shuffler: Shuffler | None,
    critical: float | None,
    level: float,
    collapsed: bool,
) -> dict[str, Any]:
    exceeded = above(rise, margin)
    p_value = shuffler.p_value(_WORSENING[metric], level) if shuffler and exceeded else None
    if p_value is not None and p_value <= level:
        outcome, reason = "fail", "worse by more than the margin, and by more than noise"
    elif exceeded or collapsed:
        doubt = "it could be noise" if shuffler else "only one run records its clusters, so noise cannot be ruled out"
        causes = [f"worse by more than the margin, but {doubt}"] * exceeded
        outcome, reason = "inconclusive", "; ".join(causes + ["the rows fell by more than half"] * collapsed)
    else:
        outcome, reason = "pass", "within the margin"
    detectable = None if critical is None else defined(np.maximum(critical, margin))
    return {"outcome": outcome, "reason": reason, "p_value": p_value, "detectable": detectable}
