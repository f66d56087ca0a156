"""What a policy does with the events of a two-class run."""

from typing import Literal

from harn_eval.contracts.base import Contract, Keyed, about


class Classes(Contract):
    labels: tuple[str, str] = about("In the user's words. The second is the one that a tally's `says_event` means.")
    event: str = about("The one of them that must not be missed.")

    @property
    def other(self) -> str:
        return self.labels[1 if self.is_swapped else 0]

    @property
    def is_swapped(self) -> bool:
        return self.event == self.labels[0]


class Clearing(Contract):
    """The lower cut that `target_miss` certifies."""

    below: float | None = about("Clear a row whose probability of the event is under this. Null if none is certified.")
    cleared: int
    coverage: float = about("The share of all the group's rows that is cleared.")
    events: int = about("The events among the rows that a policy could decide.")
    missed: int = about("Those of them that are cleared.")
    reason: Literal["too_few_events", "no_rows_below", "known_only_from_label"] | None = about("Why there is no cut.")
    events_needed: int = about("The fewest events that could certify a cut. Clusters and weights need more.")


class EventGroup(Keyed):
    """Counts are of the sample's rows, and rates are weighted. A cleared row is one that is accepted as no event."""

    answers: int
    events: int
    base_rate: float | None = about("events / answers.")
    cleared: int
    cleared_share: float | None = about("Of all rows, answered or not.")
    missed: int = about("The events that are cleared.")
    miss_rate: float | None = about("missed / events.")
    flagged: int = about("The rows that are accepted as the event.")
    flagged_share: float | None
    false_flags: int
    false_flag_rate: float | None = about("false_flags / flagged.")
    needs_target_miss: bool = about("The study has none, and one of those two rates is over twice `target_error`.")


class Events(Contract):
    classes: Classes
    groups: list[EventGroup] = about("Under the policy that is served. Empty while labels are pending.")
