"""The report's sections, regrouped in the way that a page reads them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from harn_eval.contracts.accounting import AccountingGroup, CostGroup, ReviewGroup, SlicedGroup
from harn_eval.contracts.base import Identity, Section, by_key, identity
from harn_eval.contracts.calibration import CalibrationGroup, ThresholdRow
from harn_eval.contracts.events import Clearing, EventGroup
from harn_eval.contracts.policy import PolicyGroup
from harn_eval.contracts.report import Report
from harn_eval.contracts.risk_coverage import CurveGroup
from harn_eval.contracts.selective_risk import (
    Advice,
    Candidate,
    CertifiedGroup,
    LabellingGroup,
    NoThreshold,
    Recommendation,
    Threshold,
    coverage_of,
)
from harn_eval.contracts.sweep import JointGroup
from harn_eval.render.text import group_name

# The most rows in a table of the page. With more, the whole table goes to a file.
TABLE_ROWS = 60
_THRESHOLD_ROWS = 30
_SLIGHT_GAP = 0.02
# In half-widths of a 95% interval: about three standard errors, since many groups may be looked at.
_NOISE = 1.5
# A proof is out of reach if it takes this many times the rows that there are.
_OUT_OF_REACH = 20


@dataclass
class GroupView:
    """All that the report says of one group."""

    accounting: AccountingGroup
    certificate: CertifiedGroup | None
    calibration: CalibrationGroup | None
    review: ReviewGroup | None
    curves: list[CurveGroup]
    served: PolicyGroup | None
    labelling: LabellingGroup | None
    joint: JointGroup | None
    slices: list[SlicedGroup]
    cost: CostGroup | None
    events: EventGroup | None

    @property
    def key(self) -> dict[str, str]:
        return self.accounting.key

    @cached_property
    def name(self) -> str:
        return group_name(self.key)

    @cached_property
    def recommendation(self) -> Recommendation | None:
        """In a sweep the joint one, which is what the policy has."""
        if self.joint:
            return self.joint.joint_recommendation
        return self.certificate.recommendation if self.certificate else None

    @cached_property
    def chosen(self) -> Threshold | None:
        found = self.recommendation
        return found if isinstance(found, Threshold) and not self.withdrawn else None

    @property
    def clearing(self) -> Clearing | None:
        """Under `target_miss`, the lower cut. `chosen` is then the upper one."""
        if self.joint:
            return self.joint.joint_clearing
        return self.certificate.clearing if self.certificate else None

    @property
    def accepts_any(self) -> bool:
        return bool(self.chosen or (self.served and self.served.clear_below is not None))

    @property
    def coverage(self) -> float:
        return self.served.coverage if self.served and self.accepts_any else 0.0

    @property
    def judged(self) -> int | None:
        """The accepted rows that the chosen threshold's errors are among. None where that is not known."""
        if not (self.chosen and self.certificate):
            return None
        if self.certificate.labelled is None:
            return self.chosen.accepted
        return self.certificate.labelled if self.chosen == self.certificate.recommendation else None

    @property
    def error_rate(self) -> float | None:
        if not (self.chosen and self.judged):
            return None
        return self.chosen.error if self.judged == self.chosen.accepted else self.chosen.errors / self.judged

    @property
    def standing(self) -> tuple[object, ...]:
        """Sorts the best group first."""
        area = (self.calibration and self.calibration.auroc) or 0
        return not self.accounting.rows, -self.coverage, self.ranking != "ranks", -area

    @property
    def withdrawn(self) -> bool:
        certified = self.certificate and coverage_of(self.certificate.recommendation, self.certificate.clearing)
        return bool(certified and self.served and self.served.withdrawn)

    @property
    def unit(self) -> str:
        """What is independent in the certificate."""
        role = self.certificate.cluster_by if self.certificate else None
        return "item" if role == "id" else role or "row"

    @property
    def counts_once(self) -> bool:
        return bool(self.certificate and self.certificate.clusters and self.certificate.clusters.count == "once")

    @property
    def misses_by_row(self) -> bool:
        """Only where clusters count once can the accepted rows be seen to err more than the target."""
        certificate = self.certificate
        is_measured = certificate and certificate.error_of_all_rows is not None
        return bool(certificate and is_measured and (self.error_rate or 0) > certificate.target_error)

    @property
    def cap(self) -> int | None:
        """The most rows of a cluster that is served, where clusters have several."""
        certificate = self.certificate
        return (
            certificate.clusters.max_rows if certificate and certificate.cluster_by and certificate.clusters else None
        )

    @property
    def run_cap(self) -> int | None:
        """The same for one run of a document that has several."""
        return self.certificate.clusters.max_run_rows if self.certificate and self.certificate.clusters else None

    @property
    def advice(self) -> Advice | None:
        return self.certificate.advice if self.certificate else None

    @cached_property
    def too_few(self) -> bool:
        """No outcome of so few independent rows could have been certified."""
        certificate, advice = self.certificate, self.advice
        return bool(certificate and advice and certificate.independent_rows < advice.fewest_possible)

    @property
    def smallest_target(self) -> float | None:
        """That these rows would meet."""
        return self.advice.smallest_target if self.advice and not self.too_few else None

    @cached_property
    def reason(self) -> str:
        """Why the group has no threshold. templates/words.md.j2 has the words for each case."""
        certificate, found = self.certificate, self.recommendation
        stated = found.reason if isinstance(found, NoThreshold) else None
        if not self.accounting.rows or not certificate:
            return "no_rows"
        if stated == "known_only_from_label":
            return stated
        if self.withdrawn and self.served:
            return str(self.served.reason)
        if certificate.recommendation:
            return "not_jointly"
        if self.too_few:
            return "too_few"
        if stated == "no_accepted_rows":
            return stated
        if self.calibration and self.calibration.left_out:
            return "labelled_err" if self.labelling and self.labelling.done else "labels_pending"
        needed = self.advice and self.advice.labels_needed
        if needed and needed <= _OUT_OF_REACH * certificate.independent_rows:
            return "too_close"
        # A score that cannot rank may still have a few right answers at its top, by luck.
        accuracy = self.calibration.accuracy if self.calibration else None
        error = 1 - (accuracy or 0)
        if self.ranking == "does_not_rank" and not (needed and error <= certificate.target_error):
            return "cannot_rank"
        return "at_the_target" if needed else "error_too_high"

    @property
    def queue(self) -> str | None:
        """Whether the score can order a review queue. Its cases are in the same template."""
        found = self.calibration
        if not found:
            return None
        if found.ranking == "ranks":
            return "provisional" if found.descriptive else "yes"
        if found.ranking == "does_not_rank":
            return "few_errors" if found.ranking_in_doubt else "no"
        if found.ranking == "unclear":
            return "unclear"
        if found.left_out:
            return "unlabelled"
        if found.ranking_left_out:
            return "graded"
        if not found.scored_rows:
            return "no_answers"
        if not found.wrong_rows:
            return "no_errors"
        return "few_answers" if found.correct_rows else "all_wrong"

    def budget(self, name: str) -> Recommendation | None:
        if self.joint:
            return self.joint.joint_budgets[name].recommendation
        return self.certificate.budgets[name].recommendation if self.certificate else None

    @property
    def ranking(self) -> str | None:
        return self.calibration.ranking if self.calibration else None

    @property
    def ranks_despite_flags(self) -> bool:
        flags = self.calibration.flags if self.calibration else []
        return self.ranking == "ranks" and ("degenerate" in flags or "undiscriminating" in flags)

    @property
    def scored(self) -> bool:
        return bool(self.calibration and self.calibration.scored_rows and self.calibration.accuracy is not None)

    @property
    def gap(self) -> float:
        """Between the mean score and the accuracy."""
        found = self.calibration
        return abs((found.mean_confidence or 0) - (found.accuracy or 0)) if found else 0.0

    @cached_property
    def bias(self) -> str | None:
        """How the score errs on average, whatever the flags say. A gap within noise, or a slight one, is none."""
        c = self.calibration
        if not c or c.accuracy is None or c.mean_confidence is None or c.accuracy_interval is None:
            return None
        if self.served and self.served.reason == "known_only_from_label":  # Even a perfect score is off in those.
            return None
        gap, (low, high) = c.mean_confidence - c.accuracy, c.accuracy_interval
        doubles_errors = gap > max(1 - c.mean_confidence, _SLIGHT_GAP / 4)
        noise = _NOISE * (high - c.accuracy if gap > 0 else c.accuracy - low)
        if (abs(gap) >= _SLIGHT_GAP or doubles_errors) and abs(gap) > noise:
            if gap < 0:
                return "too low"
            return "overconfident" if "overconfident" in c.flags else "too high"  # The word means the flag alone.
        return "miscalibrated" if {"overconfident", "miscalibrated"} & set(c.flags) else None

    @property
    def candidates(self) -> list[Candidate]:
        """Each candidate that accepts other rows than the one below it: at most a screenful, around the choice."""
        found = {c.accepted: c for c in reversed(self.certificate.candidates if self.certificate else []) if c.accepted}
        rows = list(reversed(found.values()))
        step = -(-len(rows) // _THRESHOLD_ROWS) or 1
        centre = next((index for index, row in enumerate(rows) if row.certified), 0)
        return [row for index, row in enumerate(rows) if (index - centre) % step == 0 or index == centre - 1]

    @cached_property
    def outcomes(self) -> dict[float, ThresholdRow]:
        return {row.threshold: row for row in self.calibration.thresholds} if self.calibration else {}


def _all_by_key(sections: Iterable[Section]) -> dict[Identity, list[Section]]:
    found = defaultdict(list)
    for section in sections:
        found[identity(section.key)].append(section)
    return found


def group_views(report: Report) -> list[GroupView]:
    """In the order of their keys."""
    certified = by_key(report.selective_risk.groups if report.selective_risk else [])
    calibrated = by_key(report.calibration.groups if report.calibration else [])
    reviewed = by_key(report.review.groups if report.review else [])
    labelled = by_key(report.labelling.groups if report.labelling else [])
    joint = by_key(report.sweep.groups if report.sweep else [])
    costs = by_key(report.cost.groups if report.cost else [])
    events = by_key(report.events.groups if report.events else [])
    curves = _all_by_key(report.risk_coverage.groups if report.risk_coverage else [])
    sliced = _all_by_key(report.slices.groups if report.slices else [])
    served = by_key(report.served)
    return [
        GroupView(
            accounting=account,
            certificate=certified.get(name),
            calibration=calibrated.get(name),
            review=reviewed.get(name),
            curves=curves[name],
            served=served.get(name),
            labelling=labelled.get(name),
            joint=joint.get(name),
            slices=sliced[name],
            cost=costs.get(name),
            events=events.get(name),
        )
        for name, account in by_key(report.accounting.groups).items()
    ]


def best_first(report: Report) -> list[GroupView]:
    return sorted(group_views(report), key=lambda view: view.standing)
