"""Compute only the rows that a slice keeps.

A classifier reads the first token of its last layer, and a language model the last. The slice is moved
up through every op that treats those rows apart, and stops at a tensor that something needs whole.
No op that can fail is narrowed, so errors stay as they are.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tailrace.compiler.lowering.rules import RULES, gives_plain_tensors, integers, result_shape, rule_for
from tailrace.compiler.lowering.slicing import selected_spans
from tailrace.core import dtypes
from tailrace.core.shapes import row_major
from tailrace.core.sizes import is_multiple, is_symbolic, length_of, span
from tailrace.core.static import Static
from tailrace.graph.inference import infer_outputs
from tailrace.graph.nodes import Function, Node, Output, new_node
from tailrace.ops.common.operands import distinct_axes
from tailrace.ops.linalg.products import parse_einsum

# For an axis of a node's result, the axis of each input that runs with it, or None for one needed whole.
Axes: TypeAlias = Sequence[int | None]

_RESHAPES = ("Reshape", "ExpandDims", "Squeeze", "Identity")
_MATRIX_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")


class Part(NamedTuple):
    """Of a tensor seen as [outer, length, inner], `kept` positions of the middle axis from `start` on."""

    length: int
    inner: int
    start: int
    kept: int

    def axis_in(self, shape: Sequence[int]) -> int | None:
        """The one that holds the middle axis, alone or merged with its neighbours."""
        for axis, (n, stride) in enumerate(zip(shape, row_major(shape), strict=True)):
            if is_multiple(self.inner, stride) and is_multiple(n * stride, self.length * self.inner):
                return axis
        return None

    def shape_in(self, shape: Sequence[int]) -> tuple[int, ...]:
        axis = self.axis_in(shape)
        return tuple(n // self.length * self.kept if k == axis else n for k, n in enumerate(shape))


def narrow_to_slices(function: Function) -> Function:
    """For a specialised function, whose nodes it changes."""
    needs: defaultdict[Output, set[Part | None]] = defaultdict(set, {x: {None} for x in function.results})
    plans: dict[Node, tuple[Part | None, Sequence[Part | None]]] = {}  # the result's part, and the inputs'
    for node in reversed(function.nodes):
        wanted = needs[Output(node, 0)]
        part = next(iter(wanted)) if len(wanted) == len(node.dtypes) == 1 else None
        if part and (needed := _parts_of_inputs(node, part)):
            plans[node] = part, needed
        elif kept := _kept_by(node):
            plans[node] = None, [kept, None, None, None]
        for x, need in zip_longest(node.inputs, plans[node][1] if node in plans else ()):
            needs[x].add(need)
    narrowed = {node for node, (part, _) in plans.items() if part}
    if not any(node.op_name in (*_MATRIX_PRODUCTS, "Einsum") for node in narrowed):
        return function  # Fusion spares other work by itself.
    for node, (part, parts) in plans.items():  # Readers come first, so each finds its inputs' shapes whole.
        if not part and node.inputs[0].node not in narrowed:
            continue
        node.inputs = [
            x if need is None or x.node in narrowed else _sliced(x, need)
            for x, need in zip(node.inputs, parts, strict=True)
        ]
        shape = part.shape_in(result_shape(node)) if part else result_shape(node)
        if not part or node.op_name in _RESHAPES:
            reshape = _reshaped(node.inputs[0], shape).node
            node.inputs = reshape.inputs
            node.become("Reshape", reshape.attrs)
        node.statics = [Static(node.dtypes[0], shape)]
    return Function(function.name, function.params, function.results, function.targets)


def _kept_by(node: Node) -> Part | None:
    """If it is a slice along one axis."""
    if node.op_name != "StridedSlice" or 0 in result_shape(node) or not (spans := selected_spans(node)):
        return None
    shape = shape_of(node.inputs[0])
    cut = [axis for axis, n in enumerate(shape) if spans[axis] != span(n)]
    if len(cut) != 1 or spans[cut[0]].step != 1 or is_symbolic(length_of(spans[cut[0]])):
        return None
    (axis,) = cut
    return Part(shape[axis], math.prod(shape[axis + 1 :]), spans[axis].start, length_of(spans[axis]))


def _parts_of_inputs(node: Node, part: Part) -> list[Part | None] | None:
    """What it needs of each for this part of its result, if it can compute that alone."""
    shape = result_shape(node)
    if not gives_plain_tensors(node) or (axis := part.axis_in(shape)) is None:
        return None
    if any(0 in shape_of(x) for x in node.inputs):
        return None
    if node.op_name in _RESHAPES:
        is_placed = part.axis_in(shape_of(node.inputs[0])) is not None
        return [part, *[None] * (len(node.inputs) - 1)] if is_placed else None
    find = _AXES.get(node.op_name) or (elementwise_axes if rule_for(node) is RULES["elementwise"] else None)
    if not (axes := find and find(node, axis)):
        return None
    within = part.inner // row_major(shape)[axis]
    return [
        None if k is None or shape_of(x)[k] == 1 else part._replace(inner=within * row_major(shape_of(x))[k])
        for x, k in zip(node.inputs, axes, strict=True)
    ]


def _aligned(node: Node, axis: int) -> Axes:
    """As broadcasting aligns them."""
    places = (axis + len(shape_of(x)) - len(result_shape(node)) for x in node.inputs)
    return [k if k >= 0 else None for k in places]


def elementwise_axes(node: Node, axis: int) -> Axes | None:
    may_fail = node.dtypes[0].is_integer  # by dividing by zero
    return None if may_fail or node.attrs.get("data_format") == "NCHW" else _aligned(node, axis)


def _along_rows(node: Node, axis: int) -> Axes | None:
    return [axis] if axis < len(result_shape(node)) - 1 else None


def _transpose(node: Node, axis: int) -> Axes:
    return [integers(node, 1)[axis] % len(result_shape(node)), None]


def _reduction(node: Node, axis: int) -> Axes:
    rank = len(shape_of(node.inputs[0]))
    reduced = distinct_axes(integers(node, 1), rank)
    return [[k for k in range(rank) if node.attrs["keep_dims"] or k not in reduced][axis], None]


def _matrix_product(node: Node, axis: int) -> Axes | None:
    """Not by columns, since a part of the weights would be packed besides the whole."""
    rows = len(result_shape(node)) - 2
    if axis != rows:
        return _aligned(node, axis) if axis < rows else None
    is_transposed = node.attrs.get("transpose_a") or node.attrs.get("adj_x")
    return [len(shape_of(node.inputs[0])) - (1 if is_transposed else 2), None]


def _einsum(node: Node, axis: int) -> Axes | None:
    terms, result = parse_einsum(node.attrs["equation"], [len(shape_of(x)) for x in node.inputs])
    label = result[axis]
    if any(term.count(label) > 1 for term in (*terms, result)):
        return None
    return [term.index(label) if label in term else None for term in terms]


_AXES: dict[str, Callable[[Node, int], Axes | None]] = {
    **dict.fromkeys(("AddN", "BiasAdd"), elementwise_axes),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _along_rows),
    **dict.fromkeys(("Sum", "Mean", "Max", "Min"), _reduction),
    **dict.fromkeys(_MATRIX_PRODUCTS, _matrix_product),
    "Einsum": _einsum,
    "Transpose": _transpose,
}


def shape_of(x: Output) -> tuple[Any, ...]:
    return tuple(x.static.shape or ())


def _sliced(x: Output, part: Part) -> Output:
    outer = math.prod(shape_of(x)) // (part.length * part.inner)
    whole = _reshaped(x, (outer, part.length, part.inner))
    bounds = (0, part.start, 0), (0, part.start + part.kept, 0), (1, 1, 1)
    attrs = {"Index": dtypes.int64, "begin_mask": 0b101, "end_mask": 0b101}
    taken = indexing_node("StridedSlice", whole, bounds, (outer, part.kept, part.inner), attrs)
    return _reshaped(taken, part.shape_in(shape_of(x)))


def _reshaped(x: Output, shape: tuple[int, ...]) -> Output:
    return indexing_node("Reshape", x, [shape], shape, {"Tshape": dtypes.int64})


def indexing_node(
    op: str, x: Output, lengths: Sequence[Sequence[int]], shape: tuple[int, ...], attrs: dict[str, Any]
) -> Output:
    name = f"{x.node.name}/part"
    inputs = [x]
    for entries in lengths:
        value = np.array(entries, object if is_symbolic(*entries) else np.int64)
        constant = Node(f"{name}/lengths", "Const", (), {"value": value, "dtype": dtypes.int64})
        constant.statics = infer_outputs(constant.op, constant.attrs, [])
        inputs += constant.outputs
    node = new_node(name, op, inputs, T=x.dtype, **attrs)
    node.statics = [Static(x.dtype, shape)]
    return Output(node, 0)
