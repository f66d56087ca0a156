"""The release gate."""

from typing import Literal

from pydantic import Field

from harn_eval.contracts.base import Contract, Keyed, WeightedError, about
from harn_eval.contracts.selective_risk import Holdout

Outcome = Literal["pass", "fail", "inconclusive", "not_compared"]
# In the order of a page.
Metric = Literal[
    "threshold",
    "clear_cut",
    "coverage",
    "error",
    "unanswered",
    "excluded_runs",
    "ece",
    "auroc",
    "ece_bar",
    "auroc_bar",
    "one_bin",
    "min_coverage",
    "forbid_flags",
    "rows",
    "group",
    "provisional",
]
Reason = Literal[
    "within_limit",
    "past_limit",
    # Past its limit, and yet no failure.
    "within_noise",
    "certificate_only",
    "other_model",
    "unknown_clusters",
    "read_differently",
    # What is missing.
    "no_group",
    "no_answers",
    "no_labels",
    "lost_units",
    "accepted_rows_only",
    "unread_runs",
    "too_few_rows",
    "one_outcome",
    "none_accepted",
]
# The fields of an identity change in the rows that are kept, and of a reading change in the answer that is judged.
WHERE, PREDICTED = "data.where", "columns.predicted"


class Finding(Keyed):
    metric: Metric
    outcome: Outcome
    reason: Reason
    baseline: float | None = None
    current: float | None = None
    limit: float | None = None
    baseline_rows: int | None = Field(None, description="What the figure is over: answers, rows, units or runs.")
    current_rows: int | None = None
    lacking: Literal["baseline", "current", "both"] | None = None
    missing: int | None = Field(None, description="The labels, or the baseline's units, that the current run lacks.")
    unit: str | None = Field(None, description="The role of those units.")
    p_value: float | None = Field(None, description="From shuffles it allows for all the checks of its family.")
    detectable: float | None = Field(None, description="The least rise in error that fails four times in five, or 1.")
    threshold: float | None = Field(None, description="The baseline's threshold, where that is what was checked.")
    budget: str | None = None
    flags: list[str] = Field([], description="The forbidden flags that the group has.")


class RunFigures(Contract):
    rows: int
    errors: int | float
    weighted_error: WeightedError = None
    ece: float | None
    auroc: float | None
    bins: int
    excluded_runs: int

    @property
    def error(self) -> float:
        return self.errors / self.rows if self.weighted_error is None else self.weighted_error


class Replication(Keyed):
    baseline: RunFigures | None
    current: RunFigures | None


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
    findings: list[Finding] = about("The checks of single groups.")
    pooled: list[Finding] = Field([], description="The checks of the mean over the groups. Their key is empty.")
    level: float | None = Field(None, description="The p-value at which a check by shuffles fails.")
    baseline: BaselineRelease | None = Field(None, description="Null where only absolute bars are set.")
    baseline_digest: str | None = Field(None, description="The baseline's report_digest.")
    baseline_thresholds: Holdout | None = Field(None, description="The baseline's thresholds, on the current rows.")
    replication: list[Replication] = Field([], description="Each group's figures in both runs.")
    identity_changes: list[IdentityChange] = Field([], description="Changes in the model's names and in data.where.")
    other_model: bool = Field(False, description="Whether the two runs name different models.")
    unit: str | None = Field(None, description="The role of the ids or clusters that both runs record.")
    unmatched: bool = Field(False, description="Whether pseudonyms keep the units of the two runs from being paired.")
    graded: bool = Field(False, description="Whether an error is a mean loss, and not a share of wrong answers.")
    reading_changes: list[IdentityChange] = Field([], description="Where the two runs read a row differently.")
    only_accepted: list[dict[str, str]] = Field(
        [], description="The groups whose current rows all meet the baseline's threshold, as those of an audit do."
    )
