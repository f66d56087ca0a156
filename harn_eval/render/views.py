"""The report's sections, regrouped in the way that a page reads them."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from harn_eval.contracts.accounting import AccountingGroup, ReviewGroup
from harn_eval.contracts.base import by_key, identity
from harn_eval.contracts.calibration import CalibrationGroup, ThresholdRow
from harn_eval.contracts.policy import PolicyGroup
from harn_eval.contracts.report import Report
from harn_eval.contracts.risk_coverage import CurveGroup
from harn_eval.contracts.selective_risk import Candidate, CertifiedGroup, LabellingGroup, Threshold
from harn_eval.limits import PANELS
from harn_eval.render.progress import more_labels
from harn_eval.render.text import group_name

# The most rows in a table of the page. With more, the whole table goes to a file.
TABLE_ROWS = 60
_THRESHOLD_ROWS = 30
_GRID_COLUMNS = 8


@dataclass(frozen=True)
class GroupView:
    """All that the report says of one group."""

    accounting: AccountingGroup
    certificate: CertifiedGroup | None
    calibration: CalibrationGroup | None
    review: ReviewGroup | None
    curves: list[CurveGroup]
    served: PolicyGroup | None
    labelling: LabellingGroup | None

    @property
    def key(self) -> dict[str, str]:
        return self.accounting.key

    @property
    def name(self) -> str:
        return group_name(self.key)

    @property
    def chosen(self) -> Threshold | None:
        found = self.certificate.recommendation if self.certificate else None
        return found if isinstance(found, Threshold) and not self.withdrawn else None

    @property
    def withdrawn(self) -> bool:
        certified = self.certificate and isinstance(self.certificate.recommendation, Threshold)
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
        return bool(self.chosen and certificate and (certificate.error_of_all_rows or 0) > certificate.target_error)

    @property
    def cap(self) -> int | None:
        """The most rows of a cluster that is served, where clusters have several."""
        certificate = self.certificate
        return (
            certificate.clusters.max_rows if certificate and certificate.cluster_by and certificate.clusters else None
        )

    @property
    def too_few(self) -> bool:
        """No outcome of so few independent rows could have been certified."""
        certificate = self.certificate
        return bool(
            certificate and certificate.advice and certificate.independent_rows < certificate.advice.fewest_possible
        )

    @property
    def more_labels(self) -> str:
        return more_labels(self.labelling, self.certificate.target_error) if self.labelling and self.certificate else ""

    @property
    def ranking(self) -> str | None:
        return self.calibration.ranking if self.calibration else None

    @property
    def flagged_for_ranking(self) -> bool:
        return bool(self.calibration and {"degenerate", "undiscriminating"} & set(self.calibration.flags))

    @property
    def scored(self) -> bool:
        return bool(self.calibration and self.calibration.scored_rows)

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


def group_views(report: Report) -> list[GroupView]:
    certified = by_key(report.selective_risk.groups if report.selective_risk else [])
    calibrated = by_key(report.calibration.groups if report.calibration else [])
    reviewed = by_key(report.review.groups if report.review else [])
    labelled = by_key(report.labelling.groups if report.labelling else [])
    served, curves = by_key(report.served), defaultdict(list)
    for curve in report.risk_coverage.groups if report.risk_coverage else []:
        curves[identity(curve.key)].append(curve)
    return [
        GroupView(
            account,
            certified.get(name),
            calibrated.get(name),
            reviewed.get(name),
            curves[name],
            served.get(name),
            labelled.get(name),
        )
        for name, account in by_key(report.accounting.groups).items()
    ]


@dataclass(frozen=True)
class Grid:
    """Groups of two key columns as a table of one by the other."""

    down: str
    columns: list[str]
    rows: dict[str, list[GroupView | None]]

    @property
    def leaders(self) -> list[list[str]]:
        """For each column, the rows that certify the most coverage."""
        coverage = {
            name: [view.chosen.coverage if view and view.chosen else 0 for view in row]
            for name, row in self.rows.items()
        }
        most = [max(column) for column in zip(*coverage.values(), strict=True)]
        return [[name for name, row in coverage.items() if row[index] == best > 0] for index, best in enumerate(most)]


def grid_of(views: list[GroupView]) -> Grid | None:
    """Where that is shorter than a list of the groups, and still fits on a page."""
    if len(views) <= PANELS or len(views[0].key) != 2:
        return None
    values = {name: sorted({view.key[name] for view in views}) for name in views[0].key}
    across, down = sorted(values, key=lambda name: len(values[name]))
    if not 1 < len(values[across]) <= _GRID_COLUMNS or len(values[down]) > TABLE_ROWS:
        return None
    found = {(view.key[down], view.key[across]): view for view in views}
    rows = {row: [found.get((row, column)) for column in values[across]] for row in values[down]}
    return Grid(f"{down} by {across}", values[across], rows)
