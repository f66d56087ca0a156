"""What the answers cost, and what the policy saves in review."""

from harn_eval.contracts.base import Contract, Keyed, about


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
