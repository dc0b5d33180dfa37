"""Normal variates between any bounds, after Robert, "Simulation of truncated normal variables" (1995).

All of them read one stream in turn, so TensorFlow's depend on how its threads divide the work. These are
those of one thread.
"""

from math import exp, sqrt

import numpy as np

from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InternalError, InvalidArgumentError
from tailrace.core.routines import Float64s, routine
from tailrace.ops.random.distributions import box_muller, to_unit_interval
from tailrace.ops.random.philox import Bits

_WIDE = 1.3  # Bounds around the mean that reach so many deviations accept plenty of plain normal variates.
_PATIENCE = 4096  # Blocks in which some proposal must be accepted.
_MOST_BLOCKS = 1 << 16


@routine
def _accept(
    uniforms: Float64s,
    exponentials: Float64s,
    normals: Float64s,
    width: int,
    lows: Float64s,
    highs: Float64s,
    run: int,
    result: Float64s,
    done: int,
) -> tuple[int, int]:
    """Fill on from `done`, with blocks of `width` variates. Each `run` of results starts with a new block.

    Gives how many results are then done, and how many blocks it used.
    """
    at = 0
    while done < len(result) and at + 2 * width <= len(uniforms):
        low, high, end = lows[done], highs[done], (done // run + 1) * run
        root = sqrt(low * low + 4.0)
        rate = (low + root) / 2.0
        is_normal = (low < -_WIDE and high >= 0.0) or (high > _WIDE and low <= 0.0)
        is_flat = not is_normal and (high - low) * rate < exp(0.5 + low * (low - root) / 4.0)
        for k in range(width if is_normal or is_flat else width // 2):
            if is_normal:
                z = normals[at + k]
                is_accepted = low <= z and z <= high
            elif is_flat:
                z, nearest = low + uniforms[at + k] * (high - low), max(low, 0.0)
                is_accepted = uniforms[at + width + k] <= exp((nearest * nearest - z * z) / 2.0)
            else:
                z = low + exponentials[at + 2 * k] / rate
                is_accepted = z < high and uniforms[at + 2 * k + 1] <= exp(-(z - rate) * (z - rate) / 2.0)
            if is_accepted and done < end:
                result[done] = z
                done += 1
        at += 2 * width if is_flat else width
    return done, at // width


def truncated_normal(
    bits: Bits, dtype: DType, means: Array, stddevs: Array, minvals: Array, maxvals: Array, *, run: int
) -> Array:
    """Each `run` of variates has the same parameters."""
    if not ((stddevs > 0) & (minvals < maxvals) & (np.isfinite(minvals) | np.isfinite(maxvals))).all():
        raise InvalidArgumentError(
            "stddevs must be positive, minvals below maxvals, and one bound of each pair finite"
        )
    is_mirrored = np.isneginf(minvals) | (maxvals < means)
    scales = np.where(is_mirrored, -stddevs, stddevs)
    bounds = np.where(is_mirrored, [maxvals, minvals], [minvals, maxvals])
    lows, highs = ((bounds - means) / scales).astype(np.float64)
    result, width = np.empty(len(means)), 2 if dtype.size == 8 else 4
    done = position = last_accepted = 0
    while done < len(result):
        count = min(2 * (len(result) - done) + 16, _MOST_BLOCKS)
        words = bits.blocks(np.arange(position, position + count, dtype=np.uint64)).ravel()
        normals = box_muller(words.copy(), dtype).astype(np.float64)
        uniforms = to_unit_interval(words, dtype).astype(np.float64)
        filled, used = _accept(uniforms, -np.log(uniforms), normals, width, lows, highs, run, result, done)
        position += used
        done, last_accepted = filled, position if filled > done else last_accepted
        if position - last_accepted > _PATIENCE:
            raise InternalError(f"no variate falls {lows[done]} to {highs[done]} deviations from the mean")
    return result.astype(dtype.numpy) * scales + means
