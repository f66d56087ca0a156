"""Certify which of a model's answers can be accepted without review."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from harn_eval.refusal import RefusalError
from harn_eval.version import VERSION as __version__

if TYPE_CHECKING:
    from harn_eval.api import apply, calibration_report, evaluate, monitor, selective_risk_report
    from harn_eval.contracts.base import Refused
    from harn_eval.evaluation import Evaluation, load_run
    from harn_eval.policy.load import Policy, load_policy

__all__ = [
    "Evaluation",
    "Policy",
    "RefusalError",
    "Refused",
    "__version__",
    "apply",
    "calibration_report",
    "evaluate",
    "load_policy",
    "load_run",
    "monitor",
    "selective_risk_report",
]


def __getattr__(name: str) -> Any:
    # On first use, so that `harn-eval --help` does not wait for Polars and SciPy.
    if name not in __all__:
        raise AttributeError(f"module 'harn_eval' has no attribute {name!r}")
    modules = {"Policy": "policy.load", "load_policy": "policy.load", "load_run": "evaluation"}
    return getattr(import_module(f"harn_eval.{modules.get(name, 'api')}"), name)
