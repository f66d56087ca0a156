"""The certificate."""

from typing import Annotated, Literal

from pydantic import Field

from harn_eval.contracts.base import Contract, Keyed, WeightedError, about, only_if_set, share
from harn_eval.contracts.events import Clearing
from harn_eval.contracts.rows import Listed


class Candidate(Contract):
    threshold: float
    rows: int = about("All of the group's rows, abstentions included.")
    accepted: int = about("The rows that a policy with this threshold would accept.")
    errors: int | float = about("Wrong answers among the accepted; under credit, their summed loss.")
    weighted_error: WeightedError = None
    coverage: float | None = about("The share of the rows that is accepted, by weight if they have weights.")
    error_upper_bound: float = about("Holds for all candidates together with probability 1 - delta.")
    certified: bool

    @property
    def error(self) -> float | None:
        return share(self.errors, self.accepted) if self.weighted_error is None else self.weighted_error


class Threshold(Contract):
    kind: Literal["threshold"] = "threshold"
    threshold: float = about("Accept an answer whose confidence is at least this.")
    accepted: int
    errors: int | float
    weighted_error: WeightedError = None
    error_upper_bound: float
    coverage: float

    @property
    def error(self) -> float | None:
        return share(self.errors, self.accepted) if self.weighted_error is None else self.weighted_error


class NoThreshold(Contract):
    kind: Literal["no_threshold"] = "no_threshold"
    reason: Literal["no_accepted_rows", "risk_not_certified", "known_only_from_label"]

    def __bool__(self) -> Literal[False]:
        return False


Recommendation = Threshold | NoThreshold


def threshold_of(recommendation: Recommendation) -> float | None:
    return recommendation.threshold if isinstance(recommendation, Threshold) else None


def coverage_of(recommendation: Recommendation, clearing: Clearing | None = None) -> float:
    accepted = recommendation.coverage if isinstance(recommendation, Threshold) else 0.0
    return min(accepted + clearing.coverage, 1.0) if clearing else accepted


class Clusters(Contract):
    """How a group's dependent rows were counted, and so which of them its policy serves."""

    role: str = about("What the rows of a cluster share: cluster, document or id.")
    count: Literal["rows", "once"] = about("Whether the error is over rows, or over clusters of equal weight.")
    max_rows: int | None = about("A cluster with more rows is reviewed whole. Null under `once`.")
    declared: bool = about("Whether the study gave `max_rows`. If not, it is the largest size in the sample.")
    exceeded: bool = Field(False, description="Whether it was read off a part of the sample, and the rest had larger.")
    max_run_rows: int | None = Field(None, description="Where clusters had several runs: the same cap for one run.")


class Budget(Contract):
    target_error: float
    recommendation: Recommendation


class Advice(Contract):
    smallest_target: float | None = about("The smallest target that these rows certify.")
    labels_needed: int | None = about(
        "About how many independent units would certify the target at the observed error rates; null if none would."
    )
    fewest_possible: int = about("The independent units that it takes when all are accepted and none is wrong.")
    smaller_cap: int | None = about(
        "Where a few large clusters widen the bound: a `clusters.max_rows` to try, chosen from the sizes alone."
    )


class CertifiedGroup(Keyed):
    question_id: str
    backend: str
    rows: int = about("All of the group's rows.")
    cluster_by: str | None = about("The role whose rows are dependent: cluster, document or id.")
    clusters: Clusters | None
    independent_rows: int = about("The independent units: the rows, or their clusters.")
    max_weight: Annotated[
        float | None, only_if_set("With sampling weights: the largest that the bound allows for.")
    ] = None
    target_error: float = about("The study's, unless the group declares its own.")
    bound: Literal["clopper_pearson", "gaffke"] = about("What tests one threshold.")
    multiplicity: str = about("What makes the thresholds hold together: the method, or what stands in for it here.")
    candidates: Listed[Candidate] = about("Each grid point, or only the chosen one if the method bounds no other.")
    recommendation: Recommendation
    labelled: int | None = about(
        "Where the method needs no label on every accepted row: how many have one. `errors` are among those alone."
    )
    error_of_all_rows: float | None = about(
        "With clusters: the error among the rows accepted at the threshold. Under `once` that is not what is certified."
    )
    budgets: dict[str, Budget]
    advice: Advice | None = about("What to do, where nothing is certified.")
    clearing: Clearing | None = Field(
        None, description="Under `target_miss`, the lower cut. All else is then about the rows that are flagged."
    )


class SelectiveRisk(Contract):
    kind: Literal["report"] = "report"
    contract: str = about("The name and version of the method's result.")
    bounds_each_threshold: bool = about("If not, `error_upper_bound` is the target that was tested.")
    graded: bool = about("Errors are summed losses, each 1 - credit on a scale from 0 to 1.")
    corpus_digest: str
    report_digest: str
    model_revision: str
    served_model_id: str
    rows: int
    target_error: float
    delta: float
    family_size: int = about("The tests that share delta: groups x thresholds or targets, doubled by `target_miss`.")
    exploratory: bool = about("The study deviates from its declared plan.")
    groups: list[CertifiedGroup]


Outlook = Literal["possible", "likely", "doubtful", "unlikely", "settled"]


class LabellingGroup(Keyed):
    labelled: int
    pending: int = about("Answered rows with no label yet.")
    coverage: float = about("What is certified so far; in a sweep, jointly.")
    best_coverage: float = about("The coverage that would be certified if every pending row were right.")
    labels_to_first: int | None = about(
        "While nothing is certified: about how many more labels, at the least, could do it."
    )
    labels_at_most: int | None = Field(None, description="From the top: the labels that could still be asked for.")
    next_target: float | None = Field(None, description="In turn: the target of the next step.")
    next_coverage: float | None = Field(None, description="In turn: the coverage that the next step would certify.")
    labels_to_next: int | None = Field(
        None, description="In turn: about how many labels that takes at the rates seen; null if none would do."
    )
    outlook: Outlook = about("Whether more labels will certify more. `settled`: none can change a recommendation.")
    done: bool = about("The outlook is `unlikely` or `settled`, and no row is asked for.")


class Labelling(Contract):
    done: bool
    cheaper_method: str | None = about("A method that takes far fewer labels, where this one takes many.")
    groups: list[LabellingGroup]

    @property
    def is_settled(self) -> bool:
        return all(group.outlook == "settled" for group in self.groups)

    @property
    def labels_at_most(self) -> int:
        return sum(group.labels_at_most or 0 for group in self.groups)


class HoldoutGroup(Keyed):
    threshold: float | None = about("Null where nothing was certified, and so nothing is accepted.")
    target_error: float
    rows: int = about("All of the group's rows in the holdout.")
    accepted: int
    errors: int | float
    weighted_error: WeightedError = None
    unlabelled: int = about("The accepted rows that have no label. They count for nothing against the threshold.")
    p_value: float = about("The chance of this many errors if the risk were the target.")
    consistent: bool | None = about(
        "False where a test at delta / groups shows the risk above the target. Null where no row could test it."
    )

    @property
    def error(self) -> float | None:
        return share(self.errors, self.accepted) if self.weighted_error is None else self.weighted_error

    @property
    def refuted(self) -> bool:
        return self.consistent is False


class Holdout(Contract):
    corpus_digest: str
    target_error: float
    groups: list[HoldoutGroup]
    budgets: dict[str, list[HoldoutGroup]] = about("The same check of each named budget.")
    misses: list[HoldoutGroup] = Field(
        [], description="The same check of each lower cut: `accepted` counts the events, and `errors` those cleared."
    )
