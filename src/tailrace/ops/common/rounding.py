"""The ways of rounding a half that NumPy lacks: its own goes to the even neighbour."""

import numpy as np

from tailrace.core.dtypes import Array


def round_half_away(x: Array) -> Array:
    """C's `round`. Adding a whole half would carry the largest value below 0.5 up to 1."""
    almost_half = np.nextafter(x.dtype.type(0.5), x.dtype.type(0))
    return np.trunc(x + np.copysign(almost_half, x))


def round_half_up(x: Array) -> Array:
    return np.floor(x + 0.5)
