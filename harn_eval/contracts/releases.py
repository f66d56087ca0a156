"""What the index shows of each run."""

from typing import Any

from harn_eval.contracts.base import Contract, Keyed, about


class ReleaseGroup(Keyed):
    threshold: float | None = about("As the run's policy serves it.")
    clear_below: float | None
    bound: float | None = about("On the error among the answers that the threshold accepts.")
    coverage: float
    answers: int
    error: float | None = about("Among all answers.")
    auroc: float | None
    ece: float | None


class Release(Contract):
    name: str
    folder: str
    has_html: bool
    date: str | None = about("The day on which the run was made, if it recorded that.")
    model: str
    gate: str | None
    exploratory: bool
    settings: dict[str, Any] = about("What two runs must share for their figures to be comparable.")
    groups: list[ReleaseGroup] = about("Empty where the rows had no probability.")
