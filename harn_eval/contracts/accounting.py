"""What was run, what was left out, and what review would cost."""

from typing import Literal

from harn_eval.contracts.base import Contract, Keyed, about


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
