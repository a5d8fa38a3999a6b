"""How a metric's values are averaged, over views and over objects."""

import math
from collections.abc import Collection
from typing import NamedTuple


class Mean(NamedTuple):
    value: float
    n_left_out: int  # infinite values


def finite_mean(values: Collection[float]) -> Mean:
    """Average the finite values, so that one view with a PSNR of infinity does not hide the others.

    The mean is infinite only if every value is. The sum is exactly rounded, so their order never moves a digit.
    """
    kept = [value for value in values if not math.isinf(value)] or values
    return Mean(math.fsum(kept) / len(kept), len(values) - len(kept))
