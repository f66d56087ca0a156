"""Each group's progress while labels are pending, and the sheet of rows to label next."""

import polars as pl

from harn_eval.certificate.evidence import Evidence
from harn_eval.certificate.methods import get_method
from harn_eval.certificate.selective_risk import divide_delta
from harn_eval.contracts.selective_risk import Labelling
from harn_eval.sheet_code import POOL_CHECK, make_codes
from harn_eval.tally.cells import CONTEXT, KEY, SAVED_CONFIDENCE, SHOWN
from harn_eval.tally.model import Tally
from harn_eval.text import name_groups

_MANY_LABELS = 1000
# Whatever could move a cursor, end a line or turn text around.
_CONTROLS = r"[\p{Cc}\p{Zl}\p{Zp}\u202a-\u202e\u2066-\u2069]+"


def plan_labelling(evidence: Evidence, fingerprint: str, families: int = 1) -> tuple[Labelling, pl.DataFrame | None]:
    """Return each group's progress, and the next sheet if the tally still has its unlabelled rows."""
    method, queues = get_method(evidence.study), _split_queue(evidence.tally)
    level, joint_level = divide_delta(evidence), divide_delta(evidence, families)
    groups, batches = [], []
    for group in evidence.groups:
        queue = queues.get(tuple(group.key.values()))
        progress, batch = method.of(group, joint_level).plan_labels(group, queue)
        # In a sweep the joint thresholds come first. Once they are done, labels may still help those of the job alone.
        if progress.done and families > 1:
            alone, batch = method.of(group, level).plan_labels(group, queue)
            if not alone.done:
                progress = alone
        groups.append(progress)
        if batch is not None:
            batches.append(batch)
    is_costly = not evidence.tally.is_weighted and any((group.labels_at_most or 0) > _MANY_LABELS for group in groups)
    section = Labelling(
        done=all(group.done for group in groups), cheaper_method="sequential" if is_costly else None, groups=groups
    )
    if evidence.tally.unlabelled is None:
        return section, None
    return section, _make_sheet(pl.concat([evidence.tally.unlabelled.clear(), *batches]), fingerprint)


def _make_sheet(rows: pl.DataFrame, fingerprint: str) -> pl.DataFrame:
    *identifying, label = (name for name in rows.columns if name.startswith(SHOWN))
    context = [name for name in rows.columns if name.startswith(CONTEXT)]
    rows = rows.unique(identifying, keep="first", maintain_order=True)
    # A sheet that comes back is checked against the confidence in the answers.
    saved = pl.col(SAVED_CONFIDENCE if SAVED_CONFIDENCE in rows else "confidence").alias("confidence")
    texts = pl.col(context).str.replace_all(_CONTROLS, " ").str.strip_chars()
    sheet = rows.select(*identifying, saved, texts, label).rename(lambda name: name.split(":", 1)[-1])
    codes = make_codes([fingerprint] * len(sheet), sheet[:, :-1], [name.removeprefix(CONTEXT) for name in context])
    return sheet.insert_column(len(identifying) + 1, codes.alias(POOL_CHECK))


def _split_queue(tally: Tally) -> dict[tuple[object, ...], pl.DataFrame]:
    if tally.unlabelled is None:
        return {}
    if not tally.group_by:
        return {(): tally.unlabelled}
    queue = tally.unlabelled.with_columns(name_groups(tally.unlabelled[KEY + name], name) for name in tally.group_by)
    return queue.partition_by([KEY + name for name in tally.group_by], as_dict=True)
