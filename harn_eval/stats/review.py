"""How much a worst-first review must look at."""

from fractions import Fraction
from functools import lru_cache

from harn_eval.stats.counts import Counts, decimal, running, tidy


@lru_cache(4096)
def errors_to_catch(errors: float, rows: int, accuracy: float) -> Fraction:
    return max(Fraction(0), Fraction(errors) - (1 - decimal(accuracy)) * rows)


def items_to_review(items: Counts, needed: Fraction) -> int:
    """The fewest items, lowest score first, that hold `needed` errors. Ties count at their expected value.

    >>> items_to_review(Counts.of([0.9, 0.5], [96, 4], [0, 2]), Fraction(1))
    2
    """
    if not needed:
        return 0
    size, wrong = items.rows[::-1], items.wrong[::-1]
    caught = running(wrong)
    last = int(caught.searchsorted(min(float(needed), caught[-1])))
    before, in_tie = tidy(size[:last].sum()), tidy(wrong[last])
    # Without weights these are whole numbers, which are exact and far quicker than fractions.
    still_needed = needed.numerator - (tidy(caught[last]) - in_tie) * needed.denominator
    divisor = in_tie * needed.denominator
    return min(-int(-(before * divisor + still_needed * tidy(size[last])) // divisor), items.size)
