"""float16 and bfloat16 are storage types: rules compute them in float32, and need not know of them.

A rule sees a `widened` node and float32 views, whose values the half type can hold. Each of its results that
should be a half is then `rounded`, as TensorFlow rounds when it stores one, unless it is exact already. A
rule that `keeps_halves` gets them as they are, and each operation in its expressions rounds.

Quantized types go the same way, as the integers that store them.

In memory, halves are a program's arguments and results, and the operands that a tile chooses to keep narrow.
"""

import numpy as np

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Var
from tailrace.compiler.ir.kernels import Role
from tailrace.compiler.ir.narrow_types import narrow_types, narrowed
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.retyping import retyped
from tailrace.compiler.lowering.views import View
from tailrace.core import dtypes
from tailrace.core.dtypes import Array, DType, float32
from tailrace.core.expr import HALF_TYPES, Expr, cast
from tailrace.graph.nodes import Node

_COMPUTED_AS = {
    **dict.fromkeys(HALF_TYPES, float32),
    **{dtype: dtypes.from_numpy(dtype.numpy) for dtype in dtypes.ALL if dtype.is_quantized},
}


def _widened_value(value: Array) -> Array:
    return value.astype(np.float32) if value.dtype.name in ("float16", "bfloat16") else value


def widened(node: Node) -> Node:
    """The node with float32 in the place of each half type."""
    return retyped(node, _COMPUTED_AS, _widened_value)


def widened_view(view: View) -> View:
    return view.cast(_COMPUTED_AS.get(view.dtype, view.dtype))


def narrowed_view(view: View, dtype: DType) -> View:
    """The view of a tensor of this type, as it is stored."""
    if dtype not in _COMPUTED_AS:
        return view
    return View(dtype, view.shape, lambda i: narrowed(view.at(i), dtype), None, view.layers)


def any_element(view: View) -> Expr:
    return view.at([Var(n).index for n in view.shape])


def _is_ready(view: View, dtype: DType) -> bool:
    return dtype not in HALF_TYPES or not view.size or dtype in narrow_types(any_element(view))


def rounded(b: Builder, view: View, dtype: DType) -> View:
    """The view of a tensor of this type, as the rules that read it expect."""
    if _is_ready(view := widened_view(view), dtype):
        return view
    return b.compute(float32, view.shape, lambda i: cast(cast(view.at(i), dtype), float32))


def note_carried(view: View, dtype: DType) -> None:
    """What a loop or branch stores in a tensor of a half type has been rounded already."""
    if not _is_ready(view, dtype):
        for node in scalar.walk(any_element(view)):
            if node.op == "load" and node.dtype is float32 and node.data[0].role is Role.STATE:
                node.data[0].narrow_types |= {dtype}
