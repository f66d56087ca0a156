"""A sweep, and one job's place in it."""

from typing import Literal

from pydantic import Field

from harn_eval.contracts.base import Contract, Keyed, about
from harn_eval.contracts.events import Clearing
from harn_eval.contracts.selective_risk import Budget, Recommendation


class JointGroup(Keyed):
    rows: int
    recommendation: Recommendation = about("Valid if this job alone had been run.")
    joint_recommendation: Recommendation = about("At delta / families: valid whichever job is picked.")
    joint_budgets: dict[str, Budget]
    clearing: Clearing | None = None
    joint_clearing: Clearing | None = None


class _SweepSize(Contract):
    jobs: int
    families: int = about("The jobs that differ in something that changes the tests.")


class SweepPlace(_SweepSize):
    # Whether the sweep ran every job of the declared plan.
    whole_plan: bool = False
    # What the jobs' labelling sheets carry, where they have any.
    mark: str | None = None


class InSweep(_SweepSize):
    groups: list[JointGroup]


class Job(Contract):
    overrides: list[str]
    swept: dict[str, str] = about("The overrides that differ between jobs.")
    folder: str = about("Relative to the sweep's folder.")
    kind: Literal["report", "refused", "crashed"]
    exit_code: int
    detail: str | None = None
    # For the terminal alone, since it can quote a cell.
    message: str | None = Field(None, exclude=True)
    # Where groups have their own targets, the loosest.
    target_error: float | None = None
    targets_differ: bool = False
    delta: float | None = None
    gate: str | None = None
    exploratory: bool = False
    # The groups whose threshold the job's policy does not serve: a holdout refuted it, or runs were unread.
    withdrawn: int = 0
    joint_coverage: float | None = None
    coverage: float | None = None
    groups: list[JointGroup] = []  # noqa: RUF012 (pydantic copies defaults)

    @property
    def failure(self) -> str:
        return f"Job {self.folder} {self.kind}: {self.message or self.detail}"


class Summary(Contract):
    contract: Literal["harn_eval.summary.v1"] = "harn_eval.summary.v1"
    families: int
    delta: float | None = about("The joint recommendations hold together at this, the largest delta swept.")
    jobs: list[Job]
