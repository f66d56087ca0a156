"""Short thresholds."""

from decimal import ROUND_FLOOR, Decimal
from itertools import count

# With no more decimals than this, a score is short already.
_PLACES = 4


def shortened(score: float, next_lower: float) -> float:
    """A short number that is at most `score` and above `next_lower`, so that it accepts the same rows.

    >>> shortened(0.9998810291290283, 0.9998779296875), shortened(0.95, 0.1), shortened(0.1 + 0.2, 0.2)
    (0.99988, 0.95, 0.3)
    """
    exact = Decimal(repr(float(score)))
    cuts = (float(exact.quantize(Decimal(1).scaleb(-places), ROUND_FLOOR)) for places in count(_PLACES))
    return next(cut for cut in cuts if cut > next_lower or cut == score)
