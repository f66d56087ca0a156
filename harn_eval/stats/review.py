"""How much a worst-first review must look at."""

import math
from fractions import Fraction
from functools import lru_cache

from harn_eval.stats.counts import Counts, decimal, running


@lru_cache(4096)
def errors_to_catch(errors: int, rows: int, accuracy: float) -> Fraction:
    return max(Fraction(0), errors - (1 - decimal(accuracy)) * rows)


def items_to_review(items: Counts, needed: Fraction) -> int:
    """The fewest items, lowest score first, that hold `needed` errors. Ties count at their expected value.

    >>> items_to_review(Counts.of([0.9, 0.5], [96, 4], [0, 2]), Fraction(1))
    2
    """
    if not needed:
        return 0
    size, wrong = items.rows[::-1], items.wrong[::-1]
    caught = running(wrong)
    last = int(caught.searchsorted(math.ceil(needed)))
    in_tie = int(wrong[last])
    # In whole numbers, which are exact and far quicker than fractions.
    still_needed = needed.numerator - (int(caught[last]) - in_tie) * needed.denominator
    return int(size[:last].sum()) - (-still_needed * int(size[last]) // (in_tie * needed.denominator))
