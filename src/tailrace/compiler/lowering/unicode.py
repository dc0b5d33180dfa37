"""Between UTF-8 and code points, by the routines of `ops.text.utf`."""

from tailrace.compiler.ir import scalar
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.routines import blank, call
from tailrace.compiler.lowering.row_splits import require_splits
from tailrace.compiler.lowering.rules import new_lengths, result_shape
from tailrace.compiler.lowering.string_views import StringView, packed, room_for, whole
from tailrace.compiler.lowering.text import lowers_strings
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import expr
from tailrace.core.dtypes import int32, int64
from tailrace.core.expr import Expr
from tailrace.graph.nodes import Node


def _keeps_every_point(node: Node) -> bool:
    return node.attrs["errors"] != "ignore"


def _is_surrogate(point: Expr) -> Expr:
    from tailrace.ops.text.utf import SURROGATES

    return (point >= SURROGATES) & (point < SURROGATES + 0x800)


@lowers_strings(
    "UnicodeDecode",
    when=lambda node: _keeps_every_point(node) and node.attrs["input_encoding"].upper() in ("UTF-8", "UTF8"),
    measures=new_lengths,
)
def decode(b: Builder, node: Node, x: StringView) -> list[View]:
    from tailrace.ops.text.unicode import LAST_CONTROL
    from tailrace.ops.text.utf import decode_utf8

    source, shape, attrs = packed(b, x), result_shape(node, 1), node.attrs
    splits, points = blank(b, int64, x.size + 1), blank(b, int32, source.nbytes)
    b.measure(shape[0], call(b, decode_utf8, source, splits, points))
    if attrs["errors"] == "strict":
        b.require(shape, lambda i: ~_is_surrogate(scalar.load(points, i[0])))

    def wanted(i: Indices) -> Expr:
        point = scalar.load(points, i[0])
        is_control = point <= (LAST_CONTROL if attrs["replace_control_characters"] else -1)
        return expr.select(_is_surrogate(point) | is_control, attrs["replacement_char"], point)

    return [View.of(splits, [x.size + 1]).cast(node.dtypes[0]), b.compute(int32, shape, wanted)]


@lowers_strings(
    "UnicodeEncode", when=_keeps_every_point, fits=lambda node: node.inputs[1].static.shape != (0,)
)
def encode(b: Builder, node: Node, points: View, splits: View) -> View:
    from tailrace.ops.text import unicode, utf

    def is_valid(i: Indices) -> Expr:
        point = points.at(i)
        return (point >= 0) & (point <= unicode.LAST_CODE_POINT) & ~_is_surrogate(point)

    require_splits(b, splits := b.stored(splits), points.size)
    if node.attrs["errors"] == "strict":
        b.require(points.shape, is_valid)
    replacement = unicode.encodable(node.attrs["replacement_char"])
    valid = View(int32, points.shape, lambda i: expr.select(is_valid(i), points.at(i), replacement))
    out = room_for(b, splits.size - 1, 4 * points.size)
    call(b, utf.encode, valid, splits, unicode.UNIT_BYTES[node.attrs["output_encoding"]], out)
    return whole(out, result_shape(node))
