"""Each group's progress while labels are pending, and the sheet of rows to label next."""

import polars as pl

from harn_eval.certificate.evidence import Evidence
from harn_eval.certificate.methods import FEWEST_LABELS, method_of
from harn_eval.certificate.selective_risk import level_of
from harn_eval.contracts.selective_risk import Labelling
from harn_eval.sheet_code import POOL_CHECK, make_codes
from harn_eval.tally.cells import CONTEXT, KEY, SAVED_CONFIDENCE, SHOWN
from harn_eval.tally.model import Tally
from harn_eval.text import group_names

_MANY_LABELS = 1000
# Whatever could move a cursor, end a line or turn text around.
_CONTROLS = r"[\p{Cc}\p{Zl}\p{Zp}\u202a-\u202e\u2066-\u2069]+"


def labelling(evidence: Evidence, mark: str, families: int = 1) -> tuple[Labelling, pl.DataFrame | None]:
    """There is a sheet if the tally still knows its rows. In a sweep it serves the joint thresholds first."""
    method, queues = method_of(evidence.study), _queues(evidence.tally)
    levels = dict.fromkeys([level_of(evidence, families), level_of(evidence)])
    groups, batches = [], []
    for subject in evidence.groups:
        queue = queues.get(tuple(subject.key.values()))
        for level in levels:
            progress, batch = method.of(subject, level).labelling(subject, queue)
            if level == min(levels):
                joint = progress
            if not progress.done:
                break
        groups.append(joint if progress.done else progress)
        batches += [] if batch is None else [batch]
    is_costly = not evidence.tally.is_weighted and any((group.labels_at_most or 0) > _MANY_LABELS for group in groups)
    section = Labelling(
        done=all(group.done for group in groups), cheaper_method=FEWEST_LABELS if is_costly else None, groups=groups
    )
    if evidence.tally.unlabelled is None:
        return section, None
    return section, _sheet(pl.concat([evidence.tally.unlabelled.clear(), *batches]), mark)


def _sheet(rows: pl.DataFrame, mark: str) -> pl.DataFrame:
    *naming, label = (name for name in rows.columns if name.startswith(SHOWN))
    context = [name for name in rows.columns if name.startswith(CONTEXT)]
    rows = rows.unique(naming, keep="first", maintain_order=True)
    # A sheet that comes back is checked against the confidence in the answers.
    saved = pl.col(SAVED_CONFIDENCE if SAVED_CONFIDENCE in rows else "confidence").alias("confidence")
    texts = pl.col(context).str.replace_all(_CONTROLS, " ").str.strip_chars()
    sheet = rows.select(*naming, saved, texts, label).rename(lambda name: name.split(":", 1)[-1])
    codes = make_codes([mark] * len(sheet), sheet[:, :-1], [name.removeprefix(CONTEXT) for name in context])
    return sheet.insert_column(len(naming) + 1, codes.alias(POOL_CHECK))


def _queues(tally: Tally) -> dict[tuple[object, ...], pl.DataFrame]:
    if tally.unlabelled is None:
        return {}
    if not tally.group_by:
        return {(): tally.unlabelled}
    queue = tally.unlabelled.with_columns(group_names(tally.unlabelled[KEY + name], name) for name in tally.group_by)
    return queue.partition_by([KEY + name for name in tally.group_by], as_dict=True)
