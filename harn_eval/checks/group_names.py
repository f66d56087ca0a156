"""Groups that were not meant: one for each item, or two that differ by a slip in their name."""

import math
import unicodedata

import numpy as np

from harn_eval.refusal import RefusalError, quote
from harn_eval.rows.spec import Purpose, ReadSpec
from harn_eval.tally.model import Tally

ITEM_AS_GROUP = "`question_id` means the kind of question, and here it seems to name the item."


def check_item_as_group(tally: Tally, spec: ReadSpec) -> RefusalError | None:
    is_default = spec.group_by is None and not spec.columns.question_id and not spec.has_declared_groups
    is_by_question = "question_id" in tally.group_by and "question_id" in tally.origin.mapping
    if not is_default or not is_by_question or tally.origin.inherited or spec.purpose is Purpose.SET_ASIDE:
        return None
    questions = len({group.key["question_id"] for group in tally.groups})
    median = np.median([group.rows for group in tally.groups])
    if (questions >= 20 and median < spec.min_rows) or (questions >= 5 and median <= 1):
        size = "one row" if median <= 1 else f"{math.ceil(median)} rows or fewer"
        cause = f"the default grouping gives {len(tally.groups):,} groups, most with {size}"
        return RefusalError("tiny_groups", f"{cause}. {ITEM_AS_GROUP}", tally.rows)
    return None


def check_spelling(tally: Tally, spec: ReadSpec) -> RefusalError | None:
    """A slip in a name would take its rows, and their errors, out of the group that they belong to."""
    if spec.data.label_case != "refuse" or spec.has_declared_groups:
        return None
    for column in tally.group_by:
        seen: dict[str, str] = {}
        for name in dict.fromkeys(group.key[column] for group in tally.groups):
            other = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
            if other != name:
                rows = min(sum(g.rows for g in tally.groups if g.key[column] == one) for one in (name, other))
                cause = f"{quote(other)} and {quote(name)} differ only in letter case, width or a final period"
                remedy = "Spell the name in one way, or add data.label_case=exact if they are two groups."
                return RefusalError("label_mismatch", f"group {quote(column)}: {cause}. {remedy}", rows)
    return None
