"""Finds a signal that is the outcome in other terms. The row boundary finds the label itself, and its plain copies."""

import numpy as np

from harn_eval.certificate.fitting.model import FEWEST_ROWS
from harn_eval.certificate.fitting.score import signal_of
from harn_eval.refusal import RefusalError, quoted
from harn_eval.stats.counts import Array, dot
from harn_eval.study.keys import Study
from harn_eval.tally.cells import BLANK_WORD
from harn_eval.tally.model import Tally

# A copy that was rounded explains this share of the loss's variance. No prediction does.
_ALL_OF_IT = 0.9999


def refuse_outcomes(tally: Tally, study: Study) -> None:
    """Such as a grade on another scale, `good` and `bad`, or a correction that is filled in only for a wrong answer."""
    groups = [group.answered for group in tally.groups]
    rows, errors = np.concatenate([own.rows for own in groups]), np.concatenate([own.errors for own in groups])
    size, lost = rows.sum(dtype=float), errors.sum(dtype=float)
    squares = dot(errors / rows, errors) if tally.is_graded else lost
    if size < FEWEST_ROWS or (spread := squares - lost**2 / size) < 1e-9:
        return

    def explains(values: Array) -> bool:
        centred = values - dot(values, rows) / size
        return bool(dot(centred, errors) ** 2 > _ALL_OF_IT * spread * dot(centred**2, rows) and np.ptp(centred))

    for name in study.fit.signals:
        if name in ("confidence", tally.origin.mapping.get("confidence")):  # A plain run would certify it.
            continue
        numbers, words = np.concatenate([signal_of(own.columns, name, len(own)) for own in groups], axis=1)
        if name == study.loss or explains(np.fmax(numbers, words)) or explains((words == BLANK_WORD) * 1.0):
            cause = f"{quoted(name)} gives every row's outcome away, so it seems to be known only from the label"
            raise RefusalError("known_only_from_label", f"fit.signals: {cause}. Use what is known before the label.")
