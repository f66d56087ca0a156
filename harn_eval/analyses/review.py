"""The effort of a worst-first review, by row and by document."""

from fractions import Fraction
from functools import lru_cache
from typing import Literal

import numpy as np

from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.contracts.accounting import Effort, Review, ReviewGroup
from harn_eval.contracts.base import by_key, identity
from harn_eval.contracts.calibration import Calibration
from harn_eval.rules import ROUNDING
from harn_eval.stats.bounds import clean_rows_needed
from harn_eval.stats.counts import Array, Counts, cumulate, decimal, int_if_whole
from harn_eval.stats.curve import thin_curve
from harn_eval.study.keys import Study
from harn_eval.tally.cells import Cells, number_runs

_CURVE_POINTS = 80


def estimate_review(evidence: Evidence, calibration: Calibration) -> Review:
    study = evidence.study
    calibrated = by_key(calibration.groups)

    def estimate(group_evidence: GroupEvidence) -> ReviewGroup:
        group, name = group_evidence.group, identity(group_evidence.key)
        counts, cells, drawn = group.verdicts, group.answered, name in evidence.drawn
        if (weighted := cells.weigh()) is not cells:
            counts = Counts.of(cells.confidence, weighted.rows, weighted.wrong)
        needed = _count_errors_to_catch(counts.errors, counts.size, study.review.target_accuracy)
        by_row = _estimate_effort("row", counts, needed, study, drawn)
        effort = (
            _estimate_effort("document", _rank_documents(cells), needed, study, drawn)
            if "document" in cells.units
            else by_row
        )
        return ReviewGroup(
            key=group_evidence.key,
            errors=int(group.verdicts.errors),
            review_all=calibrated[name].ranking != "ranks",
            by_row=None if effort is by_row else by_row,
            **vars(effort),
        )

    return Review(target_accuracy=study.review.target_accuracy, groups=evidence.each(estimate))


def _rank_documents(cells: Cells) -> Counts:
    """Rank documents by their lowest confidence, with the errors that each holds."""
    document, count = number_runs(cells)
    lowest = np.ones(count)
    np.minimum.at(lowest, document, cells.confidence)
    weighted, weights = cells.weigh(), np.ones(count)
    if weighted is not cells:
        weights = np.bincount(document, weighted.rows) / np.bincount(document, cells.rows)
        weights /= weights.mean()
    return Counts.of(lowest, weights, np.bincount(document, weighted.wrong, count))


def _size_audit(unit: str, total: int, to_review: int, study: Study) -> int:
    """Count the unreviewed items that an audit must find right to confirm the target accuracy."""
    if to_review == total:
        return 0
    # Reviewed rows are right, so the rest may err more often. How many rows the rest of the documents hold can vary.
    unreviewed = (total - to_review) / total if unit == "row" else 1.0
    allowed = (1 - study.review.target_accuracy) / unreviewed
    if allowed == 0:
        return total - to_review
    return clean_rows_needed(allowed, study.delta) if allowed < 1 else 0


def _estimate_effort(
    unit: Literal["row", "document"], items: Counts, needed: Fraction, study: Study, drawn: bool
) -> Effort:
    caught = cumulate(items.wrong[::-1])
    total, to_review = items.size, _count_items_to_review(items, caught, needed)
    curve = []
    if drawn:
        reviewed = cumulate(items.rows[::-1])
        curve = [
            (int_if_whole(reviewed[point]), int_if_whole(caught[point]))
            for point in thin_curve(reviewed, _CURVE_POINTS)
        ]
    return Effort(
        unit=unit,
        total=total,
        to_review=to_review,
        at_random=min(total, -int(-needed.numerator * total // (needed.denominator * items.errors))) if needed else 0,
        to_catch_half=_count_items_to_review(items, caught, Fraction(items.errors) / 2),
        audit=_size_audit(unit, total, to_review, study),
        curve=curve,
    )


@lru_cache(4096)
def _count_errors_to_catch(errors: float, rows: int, accuracy: float) -> Fraction:
    return max(Fraction(0), Fraction(errors) - (1 - decimal(accuracy)) * rows)


def _count_items_to_review(items: Counts, caught: Array, needed: Fraction) -> int:
    """Count the fewest items, lowest score first, that hold `needed` errors. Ties count at their expected value.

    `caught` is the cumulative sum of the errors in that order.

    >>> _count_items_to_review(Counts.of([0.9, 0.5], [96, 4], [0, 2]), np.array([2, 2]), Fraction(1))
    2
    """
    if not needed:
        return 0
    size, wrong = items.rows[::-1], items.wrong[::-1]
    # Weighted errors that are exactly enough can fall short by rounding.
    if wrong.dtype.kind == "f" and (wrong % 1).any():
        needed *= 1 - decimal(ROUNDING)
    last = int(caught.searchsorted(min(float(needed), caught[-1])))
    before, in_tie = int_if_whole(size[:last].sum()), int_if_whole(wrong[last])
    # Without weights these are whole numbers, which are exact and far quicker than fractions.
    still_needed = needed.numerator - (int_if_whole(caught[last]) - in_tie) * needed.denominator
    divisor = in_tie * needed.denominator
    return min(-int(-(before * divisor + still_needed * int_if_whole(size[last])) // divisor), items.size)
