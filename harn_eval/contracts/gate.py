"""The release gate."""

from typing import Literal

from pydantic import Field

from harn_eval.contracts.base import Contract, Keyed, about
from harn_eval.contracts.selective_risk import Holdout

Outcome = Literal["pass", "fail", "inconclusive", "not_compared"]
# In the order of a page.
Metric = Literal[
    "threshold",
    "error",
    "unanswered",
    "excluded_runs",
    "ece",
    "auroc",
    "ece_bar",
    "auroc_bar",
    "min_coverage",
    "forbid_flags",
    "rows",
    "group",
    "provisional",
]
# The reason of a finding about a group that the current run lacks.
GONE = "only the baseline has it"
# The field of an identity change in the rows that are kept.
WHERE = "data.where"


class Finding(Keyed):
    metric: Metric
    outcome: Outcome
    reason: str
    baseline: float | None = None
    current: float | None = None
    limit: float | None = None
    baseline_rows: int | None = Field(None, description="What the figure is over: answers, rows or runs.")
    current_rows: int | None = None
    lacking: Literal["baseline", "current", "both"] | None = None
    p_value: float | None = None
    approximate: bool = Field(False, description="Whether `p_value` is an estimate, which never decides the gate.")
    threshold: float | None = Field(None, description="The baseline's threshold, where that is what was checked.")
    budget: str | None = None


class Figures(Contract):
    rows: int
    errors: int | float
    ece: float | None
    auroc: float | None
    bins: int
    excluded_runs: int


class Replication(Keyed):
    baseline: Figures | None
    current: Figures | None


class IdentityChange(Contract):
    field: str
    baseline: str
    current: str


class BaselineRelease(Contract):
    model_revision: str
    served_model_id: str
    exploratory: bool
    group_by: list[str]


class Gate(Contract):
    outcome: Literal["pass", "fail", "inconclusive"]
    baseline_digest: str | None = about("The baseline's report_digest; null where only absolute bars are set.")
    level: float | None = about("The p-value that confirms a change for the worse.")
    findings: list[Finding]
    replication: list[Replication]
    identity_changes: list[IdentityChange]
    baseline_thresholds: Holdout | None = about("The baseline's certified thresholds, on the current rows.")
    runs_level: float | None = Field(None, description="The p-value that confirms a rise in excluded runs.")
    baseline: BaselineRelease | None = None
    graded: bool = Field(False, description="Whether an error is a mean loss, and not a share of wrong answers.")
    reading_changes: list[IdentityChange] = Field([], description="Where the two runs read a confidence differently.")
    only_accepted: list[dict[str, str]] = Field(
        [], description="The groups whose current rows all meet the baseline's threshold, as those of an audit do."
    )
