"""monitor.json, and what `mode=apply` says of its work."""

from pathlib import Path
from typing import Literal

from harn_eval.contracts.base import Contract, Keyed, about


class Applied(Contract):
    folder: Path
    decisions: Path
    audit: Path | None = about("Null where no sheet was drawn.")
    rows: int
    accepted: int
    reasons: dict[str, int] = about("The rows that are reviewed, by reason.")
    labels: dict[str, int] = about("For two classes: the accepted rows, by the label to act on.")
    audit_rows: int
    notes: list[str]


class AuditBatch(Contract):
    name: str
    audited: int = about("Accepted rows that have a label.")
    errors: int | float = about("The wrong ones among them; under credit, their summed loss.")
    unlabelled: int = about("Accepted rows that still wait for a label. They add no evidence of a rise.")
    evidence: float = about("Of an error above the target, from this batch and all before it.")


class TrafficBatch(Contract):
    name: str
    rows: int
    accepted: int
    evidence: float = about("Of an accepted share outside the limits.")


class Traffic(Contract):
    alarm_at: str | None
    bar: float
    low: float = about("The limits of the accepted share, which the first batch sets.")
    high: float
    batches: list[TrafficBatch]


class Misses(Contract):
    """The miss rate in fully labelled batches. In its `batches`, `audited` counts events and `errors` those cleared."""

    clear_below: float
    bar: float
    alarm_at: str | None
    batches: list[AuditBatch]

    @property
    def events(self) -> int:
        return sum(batch.audited for batch in self.batches)

    @property
    def missed(self) -> float:
        return sum(batch.errors for batch in self.batches)


class MonitoredGroup(Keyed):
    threshold: float | None
    target_error: float
    bar: float = about("The evidence that raises the alarm.")
    alarm_at: str | None = about("The name of the first batch that reached the bar.")
    batches: list[AuditBatch]
    traffic: Traffic
    misses: Misses | None = None

    @property
    def audited(self) -> int:
        return sum(batch.audited for batch in self.batches)

    @property
    def errors(self) -> float:
        return sum(batch.errors for batch in self.batches)


class Monitor(Contract):
    contract: Literal["harn_eval.monitor.v1"] = "harn_eval.monitor.v1"
    outcome: Literal["quiet", "alarm"] = about("`alarm` if the audits or the traffic of any group raised one.")
    model_revision: str
    report_digest: str = about("Of the run whose policy is watched.")
    budget: str | None
    delta: float
    graded: bool
    target_miss: float | None = None
    notes: list[str] = about("What was left out or could not be checked.")
    groups: list[MonitoredGroup]
