"""A strided transposed convolution as one plain convolution whose outputs are all the phases.

Position q * stride + phase of the full result is the sum over t of input[q - t] times tap
t * stride + phase. So the input is read once, and few channels still fill a vector between them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import View
from tailrace.compiler.lowering.windows import convolve
from tailrace.core.sizes import ceil_div, is_symbolic, span, typical
from tailrace.ops.nn.windows import Window

_FEW_CHANNELS, _LINE = 8, 16
_MOST_WASTE, _MOST_WASTE_WITH_FEW = 1.5, 3


class _Axis(NamedTuple):
    taps: int  # for each phase
    lead: int  # zero taps before the real ones
    first: int  # the least q
    positions: int  # of q
    skipped: int  # results before the first that is wanted

    @classmethod
    def of(cls, length: int, size: int, stride: int, pad: int) -> "_Axis":
        taps = ceil_div(size, stride)
        lead = -pad % stride if -pad % stride <= taps * stride - size else 0  # so that nothing is cropped
        first, skipped = divmod(pad + lead, stride)
        return cls(taps, lead, first, ceil_div(skipped + length, stride), skipped)


def all_phases_at_once(b: Builder, x: View, filters: View, w: Window, shape: Sequence[int]) -> View | None:
    """The filters are [*window, inputs, outputs]. None if too much work would go into zeros and margins."""
    space, (depth, channels), rank = shape[1:-1], filters.shape[-2:], len(w.size)
    if max(w.dilations) > 1 or not x.dtype.is_floating or is_symbolic(*(pad for pad, _ in w.pads)):
        return None
    axes = [
        _Axis.of(n, int(k), s, pad)
        for n, k, s, (pad, _) in zip(space, w.size, w.strides, w.pads, strict=True)
    ]
    taps, counts, phases = [a.taps for a in axes], [a.positions for a in axes], math.prod(w.strides)
    waste = math.prod(taps) * typical(math.prod(counts)) * phases**2 / typical(math.prod([*w.size, *space]))
    if waste > (_MOST_WASTE_WITH_FEW if channels <= _FEW_CHANNELS else _MOST_WASTE):
        return None
    zeros = [(a.lead, a.taps * s - k - a.lead) for a, k, s in zip(axes, w.size, w.strides, strict=True)]
    if any(map(any, zeros)):  # Zero times infinity would be NaN.
        b.require(x.shape, lambda i: abs(x.at(i)) < math.inf)
    by_phase = [n for pair in zip(taps, w.strides, strict=True) for n in pair]
    split = b.pad(filters, [*zeros, (0, 0), (0, 0)]).reshape([*by_phase, depth, channels])
    merged = split.transpose([*range(0, 2 * rank, 2), 2 * rank, *range(1, 2 * rank, 2), 2 * rank + 1])
    merged = merged.reshape([*taps, depth, phases * channels])
    merged = merged.slice([*(range(n - 1, -1, -1) for n in taps), *map(range, merged.shape[-2:])])
    pads = tuple(
        (a.taps - 1 - a.first, a.first + a.positions - n) for a, n in zip(axes, w.output, strict=True)
    )
    y = convolve(b, x, merged, Window(tuple(taps), (1,) * rank, (1,) * rank, pads, tuple(counts)))
    if channels > _FEW_CHANNELS and channels % _LINE:  # An epilogue would have to scatter its lanes.
        y = b.snapshot(y)
    interleaved = [axis for a in range(1, rank + 1) for axis in (a, a + rank)]
    y = y.reshape([shape[0], *counts, *w.strides, channels]).transpose([0, *interleaved, 2 * rank + 1])
    y = y.reshape([shape[0], *(n * s for n, s in zip(counts, w.strides, strict=True)), channels])
    for number, (a, n) in enumerate(zip(axes, space, strict=True)):
        y = y.along(number + 1, span(a.skipped, a.skipped + n))
    return y
