"""Images sampled at positions that other tensors decide: crops of boxes, and projective transforms.

Positions are computed in the order of `ops.image.warping`, since rounding decides what lies inside an image.
"""

from collections.abc import Callable, Sequence

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Index
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.resizing import kept_table
from tailrace.compiler.lowering.rules import Gain, lowers, reads_elements, result_shape
from tailrace.compiler.lowering.scattering import scatter
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.expr import Expr
from tailrace.core.sizes import is_symbolic
from tailrace.graph.nodes import Node

_ALMOST_HALF = 0.5 - 2**-25


def _float(value: int | Expr) -> Expr:
    return (
        expr.cast(value, dtypes.float32) if isinstance(value, Expr) else expr.constant(value, dtypes.float32)
    )


def _rounded(x: Expr) -> Expr:
    """Halves go away from zero."""
    return expr.call("trunc", x + expr.select(x < 0, expr.like(x, -_ALMOST_HALF), _ALMOST_HALF))


def _require_finite(b: Builder, x: View) -> None:
    b.require(x.shape, lambda i: abs(x.at(i)) <= dtypes.float32.max)


class _Axis:
    """Where each box's samples fall along one axis of the image, as [boxes, samples] tables."""

    def __init__(self, b: Builder, boxes: View, axis: int, length: int, samples: int, method: str) -> None:
        last, steps = _float(length - 1), _float(samples - 1)

        def position(i: Indices) -> Expr:
            start, stop = (boxes.at([i[0], ZERO + k]) for k in (axis, axis + 2))
            spread = start * last + _float(scalar.index_value(i[1])) * ((stop - start) * last / steps)
            return expr.select(steps > 0, spread, 0.5 * (start + stop) * last)

        def table(dtype: dtypes.DType, of: Callable[[Expr], Expr]) -> View:
            return kept_table(b, dtype, at.shape, lambda i: of(at.at(i)))

        def inside(x: Expr) -> Expr:
            return (x >= 0) & (x <= last)

        def side(choose: Callable[[Expr], Expr]) -> View:
            return table(dtypes.int32, lambda x: choose(expr.select(inside(x), x, 0)))

        at = kept_table(b, dtypes.float32, (boxes.shape[0], samples), position)
        self._length, self.inside = length, table(dtypes.bool_, inside)
        if method == "nearest":
            self.sides = [side(_rounded)]
        else:
            self.sides = [side(lambda x: expr.call("floor", x)), side(lambda x: expr.call("ceil", x))]
            self.fraction = table(
                dtypes.float32, lambda x: expr.select(inside(x), x - expr.call("floor", x), 0)
            )

    def source(self, side: View, box: Index, k: Index) -> Index:
        return scalar.clamped(side.at([box, k]), self._length)

    def blend(self, box: Index, k: Index, sample: Callable[[Index], Expr]) -> Expr:
        low, *high = (sample(self.source(side, box, k)) for side in self.sides)
        return (high[0] - low) * self.fraction.at([box, k]) + low if high else low


def _grid(
    b: Builder, node: Node, image: Sequence[int], crops: Sequence[int], boxes: View, owners: View
) -> list[_Axis]:
    _require_finite(b, boxes)
    b.require_below(owners, image[0])
    return [_Axis(b, boxes, k, image[k + 1], crops[k + 1], node.attrs["method"]) for k in (0, 1)]


@lowers("CropAndResize", lengths=("crop_size",), fits=reads_elements, gain=Gain.WHEN_LARGE)
def crop_and_resize(b: Builder, node: Node, image: View, boxes: View, owners: View, _: View) -> View:
    rows, columns = _grid(b, node, image.shape, result_shape(node), boxes, owners)

    def element(i: Indices) -> Expr:
        box, owner = i[0], scalar.clamped(owners.at(i[:1]), image.shape[0])
        value = rows.blend(
            box, i[1], lambda y: columns.blend(box, i[2], lambda x: _float(image.at([owner, y, x, i[3]])))
        )
        is_inside = rows.inside.at([box, i[1]]) & columns.inside.at([box, i[2]])
        return expr.select(is_inside, value, node.attrs["extrapolation_value"])

    return b.compute(dtypes.float32, result_shape(node), element)


def _fits_crops(node: Node) -> bool:
    """Its shape function leaves these checks to the kernel."""
    grads, boxes, owners = (x.static.shape or () for x in node.inputs[:3])
    image = node.outputs[0].static.shape or ()
    is_full = len(grads) == 4 == len(image) and 0 not in (*grads, *image)
    return is_full and (boxes, owners, grads[3]) == ((grads[0], 4), grads[:1], image[3])


@lowers(
    "CropAndResizeGradImage",
    lengths=("image_size",),
    when=lambda node: node.dtypes[0] is dtypes.float32,
    fits=_fits_crops,
    gain=Gain.WHEN_LARGE,
)
def crop_gradient(b: Builder, node: Node, dy: View, boxes: View, owners: View, _: View) -> View:
    shape = result_shape(node)
    rows, columns = _grid(b, node, shape, dy.shape, boxes, owners)

    def added(sums: View, down: int, across: int) -> View:
        def share(i: Indices) -> Expr:
            value = expr.select(rows.inside.at([i[0], i[1]]) & columns.inside.at([i[0], i[2]]), dy.at(i), 0)
            for axis, k, is_upper in ((rows, i[1], down), (columns, i[2], across)):
                if len(axis.sides) > 1:
                    value *= axis.fraction.at([i[0], k]) if is_upper else 1 - axis.fraction.at([i[0], k])
            return value

        def place(i: Indices) -> Indices:
            y, x = (
                rows.source(rows.sides[down], i[0], i[1]),
                columns.source(columns.sides[across], i[0], i[2]),
            )
            return [scalar.clamped(owners.at(i[:1]), shape[0]), y, x, i[3]]

        return scatter(b, sums, View(dy.dtype, dy.shape, share), place, "add")

    sums = View.full(shape, 0, dy.dtype)
    for down in range(len(rows.sides)):
        for across in range(len(columns.sides)):
            sums = added(sums, down, across)
    return sums


def _moved_inside(at: Expr, length: Expr, fill_mode: str) -> Expr:
    if fill_mode == "CONSTANT":
        return at
    if fill_mode == "REFLECT":
        period = 2 * length
        at = at - period * expr.call("trunc", at / period)
        before = expr.select(at < -length, at + period, -at - 1)
        at = expr.select(at < 0, before, expr.select(at >= length, period - at - 1, at))
    elif fill_mode == "WRAP":
        laps = expr.call("trunc", at / expr.maximum(length - 1, 1))
        at = at - length * expr.select(at < 0, laps - 1, expr.select(at > length - 1, laps, 0))
    return expr.minimum(expr.maximum(at, 0), length - 1)


def _is_known_manner(node: Node) -> bool:
    modes = "CONSTANT", "NEAREST", "REFLECT", "WRAP"
    is_known = node.attrs["interpolation"] in ("NEAREST", "BILINEAR") and node.attrs["fill_mode"] in modes
    return is_known and node.dtypes[0] is dtypes.float32


def _fits_transforms(node: Node) -> bool:
    count, fill = (node.inputs[1].static.shape or (0,))[0], node.inputs[3:]
    has_one_each = not is_symbolic(count) or count == (node.inputs[0].static.shape or (0,))[0]
    return reads_elements(node) and has_one_each and all(x.static.shape == () for x in fill)


@lowers(
    *("ImageProjectiveTransformV2", "ImageProjectiveTransformV3"),
    lengths=("output_shape",),
    when=_is_known_manner,
    fits=_fits_transforms,
    gain=Gain.WHEN_LARGE,
)
def projective_transform(b: Builder, node: Node, image: View, transforms: View, _: View, *fill: View) -> View:
    shape = result_shape(node)
    transforms = b.stored(transforms).broadcast([shape[0], 8])

    def sources(axis: int) -> View:
        def position(i: Indices) -> Expr:
            y, x = (_float(scalar.index_value(k)) for k in i[1:])
            t = [transforms.at([i[0], ZERO + k]) for k in range(8)]
            divisor, (p, q, r) = t[6] * x + t[7] * y + 1, t[3:6] if axis == 1 else t[:3]
            at = _moved_inside(
                (p * x + q * y + r) / divisor, _float(image.shape[axis]), node.attrs["fill_mode"]
            )
            return expr.select(expr.not_equal(divisor, 0), at, -2)

        table = kept_table(b, dtypes.float32, shape[:3], position)
        _require_finite(b, table)
        return table

    down, across = sources(1), sources(2)

    def pixel(i: Indices, y: Expr, x: Expr) -> Expr:
        place, is_inside = [], []
        for at, length in ((y, image.shape[1]), (x, image.shape[2])):
            is_inside.append((at >= 0) & (at < _float(length)))
            place.append(scalar.clamped(expr.cast(expr.select(is_inside[-1], at, 0), dtypes.int32), length))
        return expr.select(
            is_inside[0] & is_inside[1], image.at([i[0], *place, i[3]]), fill[0].at([]) if fill else 0
        )

    def blend(at: Expr, sample: Callable[[Expr], Expr]) -> Expr:
        if node.attrs["interpolation"] == "NEAREST":
            return sample(_rounded(at))
        below = expr.call("floor", at)
        return sample(below) * (below + 1 - at) + sample(below + 1) * (at - below)

    return b.compute(
        image.dtype,
        shape,
        lambda i: blend(down.at(i[:3]), lambda y: blend(across.at(i[:3]), lambda x: pixel(i, y, x))),
    )
