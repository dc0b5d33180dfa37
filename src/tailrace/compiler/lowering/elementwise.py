"""Constants, and ops that compute each element from the same place in their inputs."""

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.scalar import Substitution
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.movement import concatenate
from tailrace.compiler.lowering.rules import Gain, element_of, gives_plain_tensors, lowers, result_shape
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.expr import NATIVE_TYPES, Expr
from tailrace.graph.nodes import Node

_MOST_ADDENDS = 16


def _operands(node: Node) -> list[Expr]:
    return [Expr("operand", x.dtype, data=slot) for slot, x in enumerate(node.inputs)]


def _formula(node: Node) -> Expr | None:
    """An op may have a better expression for a constant second operand, as Pow has."""
    operands, last = _operands(node), node.inputs[-1].static if len(node.inputs) == 2 else None
    if last and last.value is not None and last.value.size == 1 and last.dtype in NATIVE_TYPES:
        operands[1] = expr.constant(last.value.flat[0], last.dtype)
    return element_of(node, operands)


@lowers("elementwise", when=lambda node: _formula(node) is not None, gain=Gain.WHEN_LARGE)
def elementwise(b: Builder, node: Node, *inputs: View) -> View:
    shape, formula, operands = result_shape(node), _formula(node), _operands(node)
    assert formula is not None
    views = [x.broadcast(shape) for x in inputs]

    def evaluate(part: Expr, i: Indices) -> Expr:
        return Substitution({}, {operand: x.at(i) for operand, x in zip(operands, views, strict=True)})(part)

    for part in scalar.walk(formula):
        if part.op in ("div", "rem") and part.dtype.is_integer:
            b.require(shape, lambda i: _is_not_zero(evaluate(part.args[1], i)))  # noqa: B023
    return b.compute(node.dtypes[0], shape, lambda i: evaluate(formula, i))


def _is_not_zero(x: Expr) -> Expr:
    return expr.constant(x.value != 0, dtypes.bool_) if x.op == "const" else expr.not_equal(x, 0)


@lowers("AddN", when=gives_plain_tensors, gain=Gain.WHEN_LARGE)
def add_n(b: Builder, node: Node, *inputs: View) -> View:
    def total(views: tuple[View, ...]) -> View:
        return b.compute(
            views[0].dtype, views[0].shape, lambda i: scalar.fold("add", [x.at(i) for x in views])
        )

    result = inputs[0]
    for start in range(1, len(inputs), _MOST_ADDENDS):
        result = total((result, *inputs[start : start + _MOST_ADDENDS]))
    return result


@lowers("Const")
def constant(b: Builder, node: Node) -> View:
    if node.dtypes[0] not in NATIVE_TYPES:  # Only an assertion's message gets here, and nothing reads it.
        return View.full(result_shape(node), 0, dtypes.bool_)
    if node.statics[0].partial:
        return View.of(b.lengths(node.statics[0].partial, node.dtypes[0]), result_shape(node))
    return b.constant(node.attrs["value"])


@lowers("BiasAdd", "BiasAddV1", gain=Gain.WHEN_LARGE)
def bias_add(b: Builder, node: Node, x: View, bias: View) -> View:
    axis = 1 if node.attrs.get("data_format") == "NCHW" else -1
    return b.compute(x.dtype, x.shape, lambda i: x.at(i) + bias.at([i[axis]]))


@lowers("Select", when=gives_plain_tensors)
def select_rows(b: Builder, node: Node, condition: View, x: View, y: View) -> View:
    return b.compute(
        x.dtype, x.shape, lambda i: expr.select(condition.at(i[: condition.rank]), x.at(i), y.at(i))
    )


@lowers("Fill", lengths=("dims",))
def fill(b: Builder, node: Node, dims: View, value: View) -> View:
    return value.reshape(()).broadcast(result_shape(node))


@lowers("ZerosLike", "OnesLike", when=gives_plain_tensors)
def fill_like(b: Builder, node: Node, x: View) -> View:
    return View.full(x.shape, node.op_name == "OnesLike", x.dtype)


@lowers("Range", constants=("delta",), lengths=("start", "limit"))
def count(b: Builder, node: Node, start: View, limit: View, delta: View) -> View:
    def element(i: Indices) -> Expr:
        return start.item() + expr.cast(scalar.index_value(i[0]), start.dtype) * delta.item()

    return View(start.dtype, result_shape(node), element)


@lowers("LinSpace", constants=("num",))
def evenly_spaced(b: Builder, node: Node, start: View, stop: View, _: View) -> View:
    (count,), first, last = result_shape(node), start.item(), stop.item()

    def element(i: Indices) -> Expr:
        k = scalar.index_value(i[0])
        inner = expr.cast(k, first.dtype) * ((last - first) / (count - 1)) + first
        return expr.select(k < 1, first, expr.select(k < count - 1, inner, last))

    return b.compute(first.dtype, [count], element)


@lowers("Bitcast", when=lambda node: node.inputs[0].dtype.size == node.dtypes[0].size)
def bitcast(b: Builder, node: Node, x: View) -> View:
    return b.compute(node.dtypes[0], x.shape, lambda i: expr.bitcast(x.at(i), node.dtypes[0]))


@lowers("Cross")
def cross(b: Builder, node: Node, x: View, y: View) -> View:
    def component(j: int, k: int) -> View:
        (xj, xk), (yj, yk) = ([v.along(v.rank - 1, range(a, a + 1)) for a in (j, k)] for v in (x, y))
        return View(x.dtype, xj.shape, lambda i: xj.at(i) * yk.at(i) - xk.at(i) * yj.at(i))

    return concatenate(b, [component(1, 2), component(2, 0), component(0, 1)], -1) if x.size else x


@lowers("OneHot", constants=("depth",))
def one_hot(b: Builder, node: Node, indices: View, depth: View, on: View, off: View) -> View:
    axis = node.attrs["axis"] % (indices.rank + 1)

    def element(i: Indices) -> Expr:
        wanted = expr.cast(indices.at([*i[:axis], *i[axis + 1 :]]), dtypes.int64)
        return expr.select(expr.equal(wanted, scalar.index_value(i[axis])), on.item(), off.item())

    return b.compute(on.dtype, result_shape(node), element)


@lowers("MatrixBandPart", constants=("num_lower", "num_upper"))
def band_part(b: Builder, node: Node, x: View, lower: View, upper: View) -> View:
    below, above = (
        limit.item().value if limit.item().value >= 0 else sum(x.shape) for limit in (lower, upper)
    )

    def element(i: Indices) -> Expr:
        offset = scalar.index_value(i[-1] - i[-2])
        return expr.select((offset >= -below) & (offset <= above), x.at(i), 0)

    return b.compute(x.dtype, x.shape, element)


@lowers("CheckNumerics", "CheckNumericsV2")
def check_numerics(b: Builder, node: Node, x: View) -> View:
    b.require(x.shape, lambda i: abs(x.at(i)) < float("inf"))
    return x


@lowers("Assert", ignores=("data",))
def check(b: Builder, node: Node, condition: View, *data: View) -> None:
    b.require((), condition.at)
