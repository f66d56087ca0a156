"""Gives a score one value, whatever the width of the float that held it."""

import math

import numpy as np
import polars as pl

# A multiple of 1/128 is left as it is. It is short already, and more likely a share such as 31/32.
_EXACT_PARTS = 128
# The bits of a 32-bit float that a 16-bit float lacks.
_LOW_BITS = 0x1FFF
_LARGEST_FLOAT16 = 65_504


def restore_decimals(numbers: pl.Series) -> pl.Series:
    """Replace each 16-bit or 32-bit value in a column of 64-bit floats by the shortest decimal that gives it.

    A 32-bit 0.9 is 0.8999999761581421 once `.tolist()` has widened it, and a 16-bit one is 0.89990234375. NumPy prints
    either as `0.9`, and a threshold of 0.9 must treat them alike.
    """
    wide = numbers.to_numpy()
    with np.errstate(over="ignore", invalid="ignore"):
        single = wide.astype(np.float32)
        rows = np.flatnonzero((single == wide) | (single.view(np.uint32) & _LOW_BITS == 0))
        rows = rows[(wide[rows] * _EXACT_PARTS % 1 > 0) & (abs(wide[rows]) < _LARGEST_FLOAT16)]
    if not len(rows):
        return numbers
    wide, single = wide[rows], single[rows]
    short = pl.Series(single).cast(pl.String).cast(pl.Float64).to_numpy()
    # Polars prints a 16-bit float as it would a 32-bit one, so that spelling counts too.
    is_single = (single == wide) | (short == wide)
    restored = np.where(is_single, short, wide)
    is_half = is_single & (single.astype(np.float16) == single) & (single * _EXACT_PARTS % 1 > 0)
    halves, positions = np.unique(single[is_half], return_inverse=True)
    restored[is_half] = halves.astype(np.float16).astype(str).astype(float)[positions]
    return numbers.clone().scatter(rows, restored)


def restore_decimal(number: float) -> float:
    """Do the same as `restore_decimals` for one number, in about a microsecond."""
    if not abs(number) < _LARGEST_FLOAT16 or number * _EXACT_PARTS % 1 == 0:
        return number
    # Most numbers are neither a 32-bit float nor near a 16-bit one, which their last bits show.
    mantissa = math.frexp(number)[0]
    if mantissa * 2**24 % 1 and round(mantissa * 2**24) & _LOW_BITS:
        return number
    single = np.float32(number)
    is_half = float(np.float16(single)) == float(single) and float(single) * _EXACT_PARTS % 1 != 0
    if float(single) != number and not (is_half and float(str(single)) == number):
        return number
    return float(str(np.float16(single) if is_half else single))
