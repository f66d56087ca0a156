"""A stored tally as an input. Its rows are gone, so a study cannot read them in a new way."""

from contextlib import suppress
from dataclasses import replace

from harn_eval.column_names import fold
from harn_eval.refusal import Choice, RefusalError, quote, quote_all
from harn_eval.rows.spec import LABEL_ROLES, ReadSpec
from harn_eval.scan.files import find_files
from harn_eval.tally.cells import UNITS, list_descriptive_columns
from harn_eval.tally.model import Tally
from harn_eval.tally.origin import Origin


def refuse_other_keys(tally: Tally, spec: ReadSpec, group_by: list[str], place: str) -> None:
    """Refuse a study that asks for what the tally was made without."""

    def refusal(cause: str, remedy: str = "Leave that out") -> RefusalError:
        return RefusalError("unmapped_columns", f"{place}: {cause}. {remedy}, or use the original rows.")

    if unknown := [name for name in group_by if name not in tally.group_by]:
        cause = f"this tally is grouped by {quote_all(tally.group_by) or 'nothing'}, not {quote_all(unknown)}"
        raise refusal(cause, "Group by some of its columns")
    needed = {column: key for column, (key, _) in list_descriptive_columns(spec).items()}
    needed |= {role: f"columns.{role}" for role in UNITS if spec.named(role)}
    if spec.named("credit"):
        needed["shortfall"] = "columns.credit"
    if spec.named("weight"):
        needed["weight"] = "columns.weight"
    elif spec.columns.weight == "none" and tally.is_weighted:
        raise refusal("this tally was made with weights, and this study has columns.weight=none")
    if absent := [key for column, key in needed.items() if column not in tally.columns]:
        raise refusal(f"this tally was made without the {absent[0]} of this study")
    # With a file of labels, columns.id may be the name that the id has there.
    for role in ("cluster", "document") if spec.data.labels else UNITS:
        names, used = spec.named(role), tally.origin.mapping.get(role, "")
        if names and fold(", ".join(names)) != fold(used):
            raise refusal(f"this tally's {role} is {quote(used)}, not the columns.{role} of this study")
    if (names := spec.named("weight")) and fold(names[0]) != fold(used := tally.origin.mapping.get("weight", "")):
        raise refusal(f"this tally's weight is {quote(used)}, not the columns.weight of this study")
    if spec.data.where not in (None, {}, tally.origin.reading.get("data.where")):
        raise refusal("this tally was made without the data.where of this study")
    if (grades := tally.origin.credit_range) not in (None, spec.credit_range):  # Audits are graded by it.
        detail = f"{place}: this tally's grades were read with another credit_range than this study's."
        raise RefusalError("invalid_options", detail, choices=[Choice("that was right", {"credit_range": grades})])


def refuse_new_labels_or_columns(spec: ReadSpec, origin: Origin) -> None:
    """Refuse labels or columns that the tallies were made without. If every input is a tally, they would be ignored."""
    files, used_files = [], {item.sha256 for item in origin.inherited}
    with suppress(RefusalError):  # A run folder can travel without its labels.
        files = find_files(spec.data.labels)
    if new := [file for file in files if file.sha256() not in used_files]:
        detail = f"data.labels: the tally was made without {new[0].path}, and cannot take new labels."
        raise RefusalError("invalid_options", f"{detail} Use the original answers, or add 'data.labels=[]'.")
    if spec.has_rows_set_aside:  # The names may be those of the other rows.
        return
    used_columns = set(map(fold, origin.mapping.values()))
    label_roles = () if spec.data.labels or spec.labels_are_pending else LABEL_ROLES
    for role in ("confidence", "probability", *label_roles):
        if unused := [name for name in spec.named(role) or [] if fold(name) not in used_columns]:
            detail = f"columns.{role}: the tally was made without the column {quote(unused[0])}."
            raise RefusalError("unmapped_columns", f"{detail} Remove the key, or use the original rows.")


def inherit_origin(tally: Tally, group_by: list[str]) -> Origin:
    """Return the origin that a new tally inherits from this one, once that is grouped by `group_by`."""
    origin = tally.origin
    return replace(
        origin,
        inputs=[],
        reading={},
        inherited=origin.inputs + origin.inherited,
        backend_key=origin.backend_key if origin.backend_key in group_by else None,
        from_label=[name for name in origin.from_label if name in group_by or name not in tally.group_by],
    )
