"""The step between a tally and its evidence: split the rows, fit each group, and score the rows that certify."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.fitting.model import FEWEST_ROWS, Model, fit_group
from harn_eval.certificate.fitting.score import get_signal, score_rows, score_tally
from harn_eval.certificate.fitting.split import Split, split
from harn_eval.certificate.overlap import refuse_overlap
from harn_eval.contracts.base import Identity, by_key
from harn_eval.contracts.fit import Score
from harn_eval.limits import LISTED_ERRORS
from harn_eval.refusal import RefusalError, quote, quote_all
from harn_eval.stats.counts import Array, dot
from harn_eval.study.keys import Study
from harn_eval.tally.cells import BLANK_WORD, KEY, NUMBER, SAVED_CONFIDENCE, WORD
from harn_eval.tally.group_keys import GroupIndex
from harn_eval.tally.model import Tally

_FITTED = "fitted_score"
# A copy that was rounded explains this share of the loss's variance. No prediction does.
_LEAKED_VARIANCE = 0.9999


@dataclass(frozen=True)
class Fitted:
    # Both sides as they were read, with their signals and their raw confidence.
    rows: Split
    models: dict[Identity, Model]
    # The certifying rows, whose confidence is the fitted score.
    evidence: Evidence


def find_lacking_signals(tally: Tally, signals: list[str]) -> list[str]:
    """Find the signals that some answered rows were read without."""

    def lacks(name: str) -> bool:
        sides = (get_signal(g.answered.columns, name, len(g.answered)) for g in tally.groups)
        return any((np.isnan(numbers) & np.isnan(words)).any() for numbers, words in sides)

    return list(filter(lacks, signals))


def fit_scores(tally: Tally, study: Study, other_rows: Tally | None = None, holdout: Tally | None = None) -> Fitted:
    """Fit each group's score, on a share of the tally or on `other_rows`, which are those of fit.paths."""
    whole = Evidence(tally, study)
    for key, rows in (("data.paths", tally), ("fit.paths", other_rows), ("holdout.paths", holdout)):
        if rows and (absent := find_lacking_signals(rows, study.fit.signals)):
            detail = f"{key}: a tally was made without the signals {quote_all(absent)}. Use the original rows."
            raise RefusalError("unmapped_columns", detail)
    if holdout:
        refuse_overlap(whole, holdout)
    if other_rows:
        _check_other_rows(whole, other_rows, holdout)
    elif whole.pending or study.labels_in_turn:
        when = f"method={study.method}" if study.labels_in_turn else "labels pending"
        cause = f"with {when}, a score that is fitted on these rows would move with each round of labels"
        raise RefusalError("invalid_options", f"fit.signals: {cause}. Fit it on other, labelled rows with fit.paths.")
    _refuse_leaking_signals(other_rows or tally, study)
    sides = Split(other_rows, tally, []) if other_rows else split(whole)
    if not other_rows and not sides.certifying.has_answers:
        cause = f"no answer is left to certify the score, once {sides.fitting.rows:,} rows have fitted it"
        remedy = "Give it more rows or clusters, lower fit.share, or fit on others with fit.paths."
        raise RefusalError("too_few_rows", f"fit.share: {cause}. {remedy}", tally.rows)

    found = by_key(sides.fitting.groups)
    keys = {name: each.key for name, each in by_key(whole.groups).items()}
    models = {
        name: fit_group(GroupEvidence(replace(found.get(name) or tally.empty_group(key), key=key), study))
        for name, key in keys.items()
    }
    scores = {name: model.score for name, model in models.items()}
    certifying = rescore_tally(sides.certifying, scores, tally.digest)
    grids = {} if study.thresholds else {name: model.grid for name, model in models.items()}
    return Fitted(sides, models, Evidence(certifying, study, scores, grids, sides.certifying))


def rescore_tally(tally: Tally, scores: dict[Identity, Score], digest: str) -> Tally:
    """Give a tally its fitted scores, under the digest of the rows as they were read, which a run stores."""
    return replace(score_tally(tally, scores), unlabelled=_rescore_queue(tally, scores)).with_stored_digest(digest)


def _score_rows(rows: pl.DataFrame, tally: Tally, scores: dict[Identity, Score]) -> pl.Series:
    group = GroupIndex(tally.group_by, [score.key for score in scores.values()]).of(rows)
    return score_rows(list(scores.values()), group, rows)


def _rescore_queue(tally: Tally, scores: dict[Identity, Score]) -> pl.DataFrame | None:
    if (queue := tally.unlabelled) is None:
        return None
    saved = pl.col("confidence") if tally.has_confidence else pl.lit(None, pl.Float64)
    return queue.with_columns(saved.alias(SAVED_CONFIDENCE), confidence=_score_rows(queue, tally, scores))


def rescore_errors(rows: pl.DataFrame, tally: Tally, scores: dict[Identity, Score]) -> pl.DataFrame:
    """List the wrong rows with the highest fitted score, which comes before their saved confidence."""
    fitted = _score_rows(rows, tally, scores) if len(rows) else pl.Series(dtype=pl.Float64)
    internal = [name for name in rows.columns if name.startswith((KEY, NUMBER, WORD))]
    rows = rows.drop(*internal, *([] if tally.has_confidence else ["confidence"]))
    rows = rows.rename({_FITTED: f"{_FITTED} (input)"}, strict=False).insert_column(2, fitted.alias(_FITTED))
    ranks = [name for name in (_FITTED, "credit_lost") if name in rows]
    return rows.sort(ranks, descending=True, maintain_order=True).head(LISTED_ERRORS)


def _check_other_rows(whole: Evidence, rows: Tally, holdout: Tally | None) -> None:
    tally = whole.tally
    if rows.is_graded != tally.is_graded:
        detail = "fit.paths: only one of these and the answers is graded. Read both with columns.credit."
        raise RefusalError("invalid_options", detail)
    if by_key(rows.groups).keys().isdisjoint(by_key(tally.groups)):
        detail = "fit.paths: none of its groups is one of the answers'. Give both the same group columns and names."
        raise RefusalError("undeclared_group", detail, rows.rows)
    refuse_overlap(whole, rows, "fit.paths")
    if holdout:
        refuse_overlap(Evidence(holdout, whole.study), rows, "fit.paths", "the holdout")


def _refuse_leaking_signals(tally: Tally, study: Study) -> None:
    """Refuse a signal that is the outcome in other terms. Plain copies of the label are refused while rows are read.

    Examples are a grade on another scale, or a correction that is filled in only for a wrong answer.
    """
    groups = [group.answered for group in tally.groups]
    rows, errors = np.concatenate([cells.rows for cells in groups]), np.concatenate([cells.errors for cells in groups])
    size, lost = rows.sum(dtype=float), errors.sum(dtype=float)
    squares = dot(errors / rows, errors) if tally.is_graded else lost
    if size < FEWEST_ROWS or (spread := squares - lost**2 / size) < 1e-9:
        return

    def explains(values: Array) -> bool:
        centred = values - dot(values, rows) / size
        return bool(dot(centred, errors) ** 2 > _LEAKED_VARIANCE * spread * dot(centred**2, rows) and np.ptp(centred))

    for name in study.fit.signals:
        if name in ("confidence", tally.origin.mapping.get("confidence")):  # A plain run would certify it.
            continue
        numbers, words = np.concatenate([get_signal(cells.columns, name, len(cells)) for cells in groups], axis=1)
        if name == study.loss or explains(np.fmax(numbers, words)) or explains((words == BLANK_WORD) * 1.0):
            cause = f"{quote(name)} gives every row's outcome away, so it seems to be known only from the label"
            raise RefusalError("known_only_from_label", f"fit.signals: {cause}. Use what is known before the label.")
