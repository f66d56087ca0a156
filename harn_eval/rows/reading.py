"""A tally's or a policy's `reading`: the config keys with which new rows are read as the certified ones were."""

from typing import Any

import polars as pl

from harn_eval.column_names import fold, usual_names
from harn_eval.rows import values
from harn_eval.rows.layouts import CLASSES, EVENT, GRADE, VERDICT
from harn_eval.rows.parse import ParsedRows
from harn_eval.rows.spec import ROLES
from harn_eval.study.keys import Tag
from harn_eval.study.options import get_defaults
from harn_eval.study.tags import TAGS
from harn_eval.tally.cells import Status
from harn_eval.text import canonicalise, canonicalise_all

Reading = dict[str, Any]
# The roles whose column withheld a row that had a score. Without that column, such a row would be accepted.
REQUIRED_ROLES = "required_roles"


def reading_of(rows: ParsedRows) -> Reading:
    spec, roles = rows.cells.spec, rows.roles
    # Most defaults are left out, so that a new key does not set a stored tally apart from new rows.
    reading: Reading = {
        f"data.{name}": value
        for name, value in sorted(spec.data)
        if Tag.SERVING in TAGS[f"data.{name}"]
        and (value != get_defaults()["data"][name] or name in ("normalise", "scale"))
    }
    if roles.layout is not CLASSES:
        del reading["data.normalise"]
    columns: dict[str, Any] = {role: roles.columns.get(role, "none") for role in ("confidence", "probability")}
    if roles.classes:
        columns["probabilities"] = roles.classes
    if roles.layout is EVENT and roles.event:
        columns["event"] = roles.event
    columns |= {role: name for role in ("abstained", "predicted") if (name := getattr(spec.columns, role))}
    if roles.layout in (VERDICT, GRADE) and "predicted" not in spec.where_columns and _credits_blank_answers(rows):
        columns["predicted"] = "none"
    if roles.layout.is_classifier:
        columns["predicted"] = roles.columns.get("predicted", "none")
        reading["data.label_case"] = spec.data.label_case
    columns |= {name: column for name, column in roles.groups.items() if name in ROLES and column}
    columns |= {name: roles.columns[name] for name in spec.where_columns if name in roles.columns}
    if required := _withholding_roles(rows):
        reading[REQUIRED_ROLES] = required
    return reading | {"columns": columns}


def _withholding_roles(rows: ParsedRows) -> list[str]:
    if "status" not in rows.frame:
        return []
    status, roles = rows.frame["status"], rows.roles
    # A fitted score may need no confidence, so then every row has a score.
    has_score = rows.answers.confidence.is_not_null() | bool(rows.cells.spec.signals)
    withheld = {}
    if "abstained" in roles.columns:
        withheld["abstained"] = status == int(Status.ABSTAINED)
    for answer in rows.answers.required.values():
        withheld["predicted"] = (status == int(Status.MISSING)) & answer.is_null()
    return [role for role, where in withheld.items() if (where & has_score).any()]


def _credits_blank_answers(rows: ParsedRows) -> bool:
    """Whether a verdict or a grade speaks for an answer that a policy would take for none, such as an empty field.

    A policy that reviewed those would be left with rows that err more than the certified ones.
    """
    if not (name := rows.cells.finder.candidate("predicted")):
        return False
    answers, words, frame = rows.cells.batch.frame[name], rows.cells.spec.data.blank_values, rows.frame
    if not values.is_scalar(answers):
        return True
    status = frame.get_column("status", default=pl.Series([int(Status.ANSWERED)]))
    loss = frame.get_column("shortfall", default=frame["wrong"]).cast(pl.Float64)
    credited = ((status == int(Status.ANSWERED)) & (loss < 1)) | (status == int(Status.UNLABELLED))
    blank = (
        canonicalise(answers).is_in(canonicalise_all(values.PLACEHOLDERS if words is None else words)).fill_null(True)
    )
    return (blank & credited).any()


def combine_readings(first: Reading, second: Reading) -> Reading | None:
    """One reading for the inputs of both, or None if a threshold would not mean the same on them."""
    if _score_keys(first) != _score_keys(second):
        return None
    both = second | first | {"columns": second.get("columns", {}) | first.get("columns", {})}
    if required := {*first.get(REQUIRED_ROLES, []), *second.get(REQUIRED_ROLES, [])}:
        both[REQUIRED_ROLES] = sorted(required)
    return both


def _score_keys(reading: Reading) -> Reading:
    """What decides a row's score. Two files may give its column different names, if both are usual ones."""
    columns = reading.get("columns", {})
    others = ("columns", REQUIRED_ROLES, "data.blank_values", "data.label_case")
    keys = {key: value for key, value in reading.items() if key not in others}
    roles = ["confidence", "probability"]
    if columns.get("probabilities") or columns.get("probability", "none") != "none":
        roles.append("predicted")
    for role in roles:
        name = fold(columns.get(role) or role)
        keys[role] = role if name in usual_names(role) else name
    return keys | {key: columns.get(key) for key in ("probabilities", "event")}
