"""The one rule for a key that would have no effect: it is refused, so that its author does not rely on it."""

from collections.abc import Mapping
from typing import Any

from harn_eval.refusal import Choice, RefusalError
from harn_eval.study.keys import Need
from harn_eval.study.layers import defaults
from harn_eval.study.tags import FIELDS, flattened

NEEDS = {key: [need for need in field.metadata if isinstance(need, Need)] for key, field in FIELDS.items()}


def unused_keys_refusal(given: Mapping[str, Any], is_met: Mapping[Need, bool]) -> RefusalError | None:
    """`given` has values by dotted key, and `is_met` the needs that the caller can judge.

    A key that is left at its default asks for nothing. So a run's study.yaml, which lists every key, passes.
    """
    unmet = {key: need for key in given for need in NEEDS[key] if not is_met.get(need, True)}
    default = flattened(defaults()) if unmet else {}
    unused = [key for key in unmet if given[key] != default[key]]
    if not unused:
        return None
    causes = "; ".join(f"{key} would be ignored, since it needs {unmet[key].value}" for key in unused)
    choices = [Choice("it can be left out", {key: default[key] for key in unused})]
    return RefusalError("invalid_options", f"{causes}. Remove it, or add what it needs.", choices=choices)


def refuse_unused_keys(given: Mapping[str, Any], is_met: Mapping[Need, bool]) -> None:
    if refusal := unused_keys_refusal(given, is_met):
        raise refusal
