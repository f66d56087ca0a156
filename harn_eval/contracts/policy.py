"""policy.json: all that the code serving the model needs."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from harn_eval.contracts.base import Contract, Keyed, about
from harn_eval.contracts.events import Classes
from harn_eval.contracts.fit import Scoring
from harn_eval.contracts.selective_risk import Clusters
from harn_eval.store.migrations.policies import upgrade_policy
from harn_eval.study.types import Share

POLICY = "policy.json"
OutdatedFor = Annotated[
    Literal["model_output", "all_rows"] | None,
    Field(description="The new rows that are refused, since this release cannot score them as the run's rows were."),
]


class PolicyGroup(Keyed):
    action: Literal["accept_at_threshold", "review_everything"]
    threshold: Share | None = about(
        "Accept an answer whose confidence, as a probability, is at least this. "
        "Under `target_miss`, flag a row whose probability of the event is at least this."
    )
    clear_below: Share | None = Field(
        None, description="Under `target_miss`, clear an unflagged row that is under this."
    )
    coverage: float = about("The share of the certifying rows that need no review.")
    budgets: dict[str, Share | None] = about("The threshold of each named budget.")
    reason: str | None = about("Why everything is reviewed.")
    target_error: float | None = Field(None, description="The group's own, where it differs from the policy's.")
    clusters: Clusters | None = None

    @property
    def accepts_any(self) -> bool:
        return any(threshold is not None for threshold in (self.threshold, self.clear_below, *self.budgets.values()))

    @property
    def withdrawn(self) -> bool:
        return self.reason in ("refuted_by_holdout", "unread_runs", "accepted_rows_only")


class PolicyFile(Contract):
    contract: Literal["harn_eval.policy.v3"] = "harn_eval.policy.v3"
    model_revision: str
    served_model_id: str
    method: str
    target_error: float
    target_miss: float | None = None
    classes: Classes | None = Field(None, description="For two classes: the labels that decisions are given in.")
    budgets: dict[str, float]
    delta: float
    exploratory: bool
    corpus_digest: str
    report_digest: str
    group_by: list[str]
    reading: dict[str, object] = about("The config keys that say how to read a confidence from a row.")
    sizing: dict[str, list[str]] = Field({}, description="The columns that give a cluster's size, by role.")
    unjudged_fields: list[int] = Field(
        [], description="Extraction: hashes of the fields whose empty values it reviews."
    )
    usual_fields: list[str] = Field([], description="Extraction: the fields that it reviews where a result lacks them.")
    floats_as_stored: bool = Field(False, description="Whether a widened 32-bit 0.9 is read as 0.89999998, not as 0.9.")
    groups: list[PolicyGroup]
    fit: Scoring | None = Field(None, description="The fitted score that the thresholds are on, if not the confidence.")
    outdated_for: OutdatedFor = None
    group_columns_optional: bool = Field(
        False, description="Whether rows that lack a group's column belong to the group in which it is blank."
    )

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, stored: Any, info: ValidationInfo) -> Any:
        """The context, if there is one, is the parsed report.json of the policy's run."""
        try:
            return upgrade_policy(stored, info.context)
        except (LookupError, TypeError, AttributeError):
            return stored  # It is damaged, and validation will say so.

    @model_validator(mode="after")
    def _scores_each_group(self) -> Self:
        if self.fit and [score.key for score in self.fit.groups] != [group.key for group in self.groups]:
            raise ValueError("each group needs its score")
        return self
