"""A stored policy. Loading one imports nothing heavy, since a server does it as it starts."""

from os import PathLike
from typing import TYPE_CHECKING, Any

from harn_eval.contracts.base import read_stored
from harn_eval.contracts.policy import POLICY, PolicyFile
from harn_eval.refusal import RefusalError, listed
from harn_eval.replacement import settled
from harn_eval.study.types import as_local

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Policy(PolicyFile):
    """The thresholds that a run certified, and how to apply them to new rows."""

    def accepts(self, rows: Any, budget: str | None = None) -> "NDArray[np.bool_]":
        """For each row, in order, whether it can be accepted without review.

        An unknown group, an abstention, a missing answer and a cluster over the cap are never accepted. A confidence
        that cannot be read raises `RefusalError`, since it means that the rows are not the ones that were certified.
        """
        from harn_eval.policy.decide import accepted

        if budget is not None and budget not in self.budgets:
            detail = f"The policy has no budget {budget!r}, only [{listed(list(self.budgets))}]."
            raise RefusalError("invalid_options", detail)
        return accepted(self, rows, budget)


def load_policy(path: str | PathLike[str]) -> Policy:
    """From policy.json, or from the run folder that holds it."""
    path = settled(as_local(path))
    return read_stored(Policy, path / POLICY if path.is_dir() else path, "Use the policy.json of a run.")
