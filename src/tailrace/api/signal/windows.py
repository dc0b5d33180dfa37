"""Windows, which taper a frame towards its ends."""

import math
from collections.abc import Callable
from typing import Any

from tailrace.api.math.elementwise import cast
from tailrace.api.wrapping import as_index
from tailrace.core import dtypes
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor


def _positions(window_length: Any, dtype: Any) -> tuple[Tensor, Tensor]:
    """The length as an integer, and each position as a float."""
    if not (dtype := dtypes.as_dtype(dtype)).is_floating:
        raise invalid(f"a window holds floats, not {dtype}")
    length = converted(as_index(window_length), dtypes.int32)
    length.shape.assert_has_rank(0)
    return length, converted(raw.Range(0, length, 1), dtype)


def _raised_cosine(mean: float) -> Callable[..., Tensor]:
    def window(
        window_length: Any, periodic: bool = True, dtype: Any = dtypes.float32, name: str | None = None
    ) -> Tensor:
        """As in TensorFlow, one of odd length is symmetric even if `periodic`."""
        length, positions = _positions(window_length, dtype)
        period = converted(length - (length % 2 if periodic else 1), positions.dtype)
        angles = raw.DivNoNan(2 * math.pi * positions, period)
        return raw.SelectV2(raw.Equal(length, 1), 1, mean - (1 - mean) * raw.Cos(angles), name=name)

    return window


hann_window, hamming_window = _raised_cosine(0.5), _raised_cosine(0.54)


def kaiser_window(
    window_length: Any, beta: Any = 12.0, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """A greater `beta` gives a narrower window."""
    length, positions = _positions(window_length, dtype)
    middle, peak = converted(length - 1, positions.dtype) / 2, abs(cast(beta, positions.dtype))
    heights = peak * raw.Sqrt(raw.Relu(1 - raw.Square(raw.DivNoNan(positions - middle, middle))))
    # The Bessel function itself would overflow.
    return raw.Mul(raw.BesselI0e(heights) / raw.BesselI0e(peak), raw.Exp(heights - peak), name=name)


def kaiser_bessel_derived_window(
    window_length: Any, beta: Any = 12.0, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """For `mdct`. An odd length is rounded down."""
    totals = raw.Cumsum(kaiser_window(as_index(window_length) // 2 + 1, beta, dtype), 0)
    rising = raw.Sqrt(totals[:-1] / totals[-1])
    return raw.ConcatV2([rising, rising[::-1]], 0, name=name)


def vorbis_window(window_length: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    length, positions = _positions(window_length, dtype)
    sines = raw.Sin((positions + 0.5) * (math.pi / converted(length, positions.dtype)))
    return raw.Sin(raw.Square(sines) * (math.pi / 2), name=name)


name_functions(__name__)
