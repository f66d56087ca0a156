"""What was run and left out, where the errors are, and what it all costs."""

from typing import Literal

from harn_eval.contracts.base import Contract, Interval, Keyed, WeightedError, about, share


class Excluded(Contract):
    did_not_complete: int
    no_truth: int
    no_confidence: int
    no_joinable_cell: int
    unread: int


class DistinctValues(Contract):
    min: int
    median: float
    max: int


class Concentration(Contract):
    """A few units with far more than their share of the errors, and most of them in all."""

    unit: str
    units: int
    of_units: int
    errors: int


class AccountingGroup(Keyed):
    runs: int | None = about("The runs that gave rows.")
    documents: int | None
    rows: int
    errors: int | float
    not_extracted: int = about("Cells of the truth that have no answer.")
    unscored: int = about("Extracted cells that have no confidence, or are empty where the truth lacks the field.")
    excluded: Excluded = about("The runs that gave no rows, by cause.")
    provisional: bool = about("Some runs could not be read.")
    directional: bool = about("Over a fifth of the runs were lost, so the rest may be the easy ones.")
    confidence_values_per_run: DistinctValues | None
    concentration: Concentration | None


class Accounting(Contract):
    groups: list[AccountingGroup]


class Effort(Contract):
    unit: Literal["row", "document"]
    total: int = about("The answered items. Each run of a document is an item.")
    to_review: int = about("The fewest, worst first, that reach the target on these rows.")
    at_random: int = about("The same in random order.")
    to_catch_half: int = about("The fewest, worst first, that hold half of the errors.")
    audit: int = about(
        "The rows to sample from the unreviewed rest. That confirms the target at delta, if it has no error."
    )
    curve: list[tuple[int | float, int | float]] = about("Items reviewed and errors caught, weighted and thinned.")


class ReviewGroup(Effort, Keyed):
    errors: int
    review_all: bool = about("The score is not shown to rank, so `to_review` should not be relied on.")
    by_row: Effort | None = about("The effort in rows, where the unit is the document.")


class Review(Contract):
    target_accuracy: float
    groups: list[ReviewGroup]


class CostGroup(Keyed):
    total: float | None = about("With that of excluded runs. Null if no row has a cost, or if `readings` differ.")
    readings: dict[str, float] = about(
        "Where a cost is repeated on a unit's rows and data.cost_per is not set: the total for each value of that key."
    )
    excluded_runs: float = about("What the runs that gave no rows cost.")
    rows_without: int = about("The rows that have no cost.")
    per_answer: float | None = about("With sampling weights, the population's. The other amounts are what was spent.")
    per_run: float | None = about("Over all runs, the excluded ones too. Each run of a document is one.")
    per_document: float | None = about("For all of a document's runs together.")
    with_policy: float | None = about("For 1,000 answers: `per_answer` if it is known, and review of what is withheld.")
    reviewing_all: float | None = about("The same if every answer is reviewed.")


class Cost(Contract):
    groups: list[CostGroup]


class Slice(Contract):
    value: str = about("Empty for a blank cell.")
    rows: int
    accepted: int = about("By the policy that is served.")
    labelled: int = about("The accepted rows that have a label. `errors` are among those alone.")
    errors: int | float = about("Wrong answers among the accepted; under credit, their summed loss.")
    weighted_error: WeightedError = None
    interval: Interval | None = about("95% for the error rate, widened for clusters. Null where one holds them all.")
    above_target: bool = about("Beyond noise: all slices of the report share one 5% chance of a false mark.")
    answers: int = about("The labelled answers, accepted or not.")
    all_errors: int | float = about("The errors among those.")

    @property
    def error(self) -> float | None:
        """The error rate among the accepted rows that have a label."""
        return share(self.errors, self.labelled) if self.weighted_error is None else self.weighted_error


class SlicedGroup(Keyed):
    column: str
    values: list[Slice] = about("Those above the target first, then by their errors. At most 100.")
    value_count: int = about("How many values the group has.")
    hotspot: str | None = about("The value that has most of the group's errors, and far more than its share.")
    from_label: bool = about("The column gives the label away, so no policy can be grouped by it.")


class Slices(Contract):
    groups: list[SlicedGroup]


class WholeDocuments(Keyed):
    """Counts in the sample. Each run of a document is one."""

    documents: int
    accepted: int = about("Those in which the served policy accepts every extracted field.")
    with_error: int = about("Those of them that have a wrong field.")
