"""Stored readings: the config keys with which a policy reads new rows. `Roles.reading` makes them."""

from collections.abc import Sequence
from typing import Any

from harn_eval.column_names import fold, usual_names
from harn_eval.refusal import RefusalError

Reading = dict[str, Any]
# In a tally, the entry `version` tells today's readings from those of the first release, which have none.
VERSION = 2
# This entry stays with such a reading into a new policy, since its tally may hold scores that logs no longer give.
FIRST_RELEASE = "first_release"


def current_reading(stored: Reading, mapping: dict[str, str], group_by: Sequence[str] = ()) -> Reading:
    """A tally's reading as today's boundary takes it."""
    if "version" in stored:
        return stored
    scores = {role: mapping[role] for role in ("confidence", "probability") if role in mapping}
    reading = stored | {"columns": stored.get("columns", {}) | scores}
    return reading_of_first_release(reading, group_by) | {"version": VERSION, FIRST_RELEASE: True}


def policy_reading(stored: Reading, mapping: dict[str, str]) -> Reading:
    """A tally's reading as a policy holds it."""
    return {key: value for key, value in current_reading(stored, mapping).items() if key != "version"}


def reading_of_first_release(reading: Reading, group_by: Sequence[str] = ()) -> Reading:
    """The reading that makes today's boundary take the decisions of the first release.

    That release did not normalise options, judged a classifier by its likeliest label whatever it answered,
    read no second score, and knew no placeholders.
    """
    columns = dict(reading.get("columns", {}))
    keys: Reading = {"data.blank_values": []}
    if columns.get("probabilities"):
        columns |= {"probability": "none", "confidence": "none", "predicted": "none"}
        reading = reading | {"data.normalise": False}
    elif columns.get("probability", "none") != "none":
        columns |= {"confidence": "none", "predicted": "none"}
    else:
        return reading | keys | {"columns": columns | {"probability": "none"}}
    if "predicted" in group_by:
        detail = "This run is grouped by `predicted`, but judged the likeliest label and not that answer."
        raise RefusalError("outdated_policy", f"{detail} Certify again from the original rows.")
    return reading | keys | {"columns": columns}


def joint_reading(first: Reading, second: Reading) -> Reading | None:
    """One reading for the inputs of both, or None if a threshold would not mean the same on them."""
    if _score(first) != _score(second):
        return None
    return second | first | {"columns": second.get("columns", {}) | first.get("columns", {}), "version": VERSION}


def _score(reading: Reading) -> Reading:
    """What decides a row's score. Two files may give its column different names, if both are usual ones."""
    columns = reading.get("columns", {})
    is_classifier = columns.get("probabilities") or columns.get("probability", "none") != "none"
    roles = ("confidence", "probability", *(["predicted"] if is_classifier else []))
    names = {role: fold(columns.get(role) or role) for role in roles}
    return (
        {
            key: value
            for key, value in reading.items()
            if key not in ("columns", "version", FIRST_RELEASE, "data.blank_values", "data.label_case")
        }
        | {role: role if name in usual_names(role) else name for role, name in names.items()}
        | {key: columns.get(key) for key in ("probabilities", "event")}
    )
