"""A stored policy. Loading one imports nothing heavy, since a server does it as it starts."""

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

from harn_eval.contracts.base import read_stored
from harn_eval.contracts.policy import POLICY, PolicyFile
from harn_eval.paths import as_local
from harn_eval.refusal import RefusalError
from harn_eval.replacement import recover_interrupted_write

if TYPE_CHECKING:
    import numpy as np
    import polars as pl
    from numpy.typing import NDArray

    from harn_eval.policy.one_row import RowDecider


class Policy(PolicyFile):
    """The thresholds that a run certified, and how to apply them to new rows."""

    # In a slot, since a copy or a pickle must not take along what was worked out for this one.
    __slots__ = ("_deciders", "_run")

    def accepts(self, rows: Any, budget: str | None = None) -> "NDArray[np.bool_]":
        """For each row, in order, whether it needs no review. Under `target_miss`, `decide` says what to do with it.

        An unknown group, an abstention, a missing answer and a cluster over the cap are never accepted. A confidence
        that cannot be read raises `RefusalError`, since it means that the rows are not the ones that were certified.
        """
        return self._get_decider(budget).decider.accepts(rows)

    def decide(self, rows: Any, budget: str | None = None) -> "pl.DataFrame":
        """As `accepts`, in a frame with the columns `accept` and `reason` of decisions.csv.

        With two classes it also has `decision`: the label to act on, as text, or null for review.
        """
        return self._get_decider(budget).decider.decide_all(rows)

    def accepts_one(self, row: Mapping[str, Any], budget: str | None = None) -> bool:
        """As `accepts([row])[0]`, in microseconds once it has seen a row of the kind.

        One row cannot show its cluster's size, so a policy whose cap was read off the sample raises `RefusalError`.
        """
        one_row = self._get_decider(budget)
        if one_row.decider.needs_whole_clusters:
            from harn_eval.policy.decide import DECLARE_A_CAP

            cause = "This policy reviews clusters over a certain size, which one row cannot show."
            remedy = f"Pass each whole cluster to `accepts`, or {DECLARE_A_CAP}."
            raise RefusalError("needs_whole_clusters", f"{cause} {remedy}")
        return one_row.accepts(row)

    @property
    def run(self) -> object:
        """The folder or the `Evaluation` that the policy came from, for `apply` and `monitor`. A copy has none."""
        return getattr(self, "_run", None)

    def with_run(self, run: object) -> Self:
        object.__setattr__(self, "_run", run)
        return self

    def _get_decider(self, budget: str | None) -> "RowDecider":
        try:
            return self._deciders[budget]  # type: ignore[attr-defined,no-any-return]
        except (AttributeError, KeyError):
            pass
        from harn_eval.policy.decide import Decider
        from harn_eval.policy.one_row import RowDecider

        one_row = RowDecider(Decider(self, budget))
        object.__setattr__(self, "_deciders", getattr(self, "_deciders", {}) | {budget: one_row})
        return one_row


def load_policy(path: str | PathLike[str]) -> Policy:
    """From policy.json, or from the run folder that holds it."""
    path = recover_interrupted_write(as_local(path))
    file = path / POLICY if path.is_dir() else path
    return read_stored(Policy, file, "Use the policy.json of a run.").with_run(file.absolute().parent)
