"""Where the errors are."""

from harn_eval.contracts.base import Contract, Interval, Keyed, WeightedError, about, share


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
