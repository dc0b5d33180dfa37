"""float16 and bfloat16 are storage types: rules compute them in float32, and need not know of them.

A rule sees a `widened` node and float32 views, whose values the half type can hold. Each of its results that
should be a half is then `rounded`, as TensorFlow rounds when it stores one, unless it is exact already. A
rule that `keeps_halves` gets them as they are, and each operation in its expressions rounds.

Quantized types go the same way, as the integers that store them.

In memory, halves are a program's arguments and results, and the operands that a tile chooses to keep narrow.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Var
from tailrace.compiler.ir.kernels import Role
from tailrace.compiler.ir.narrow_types import narrow_types, narrowed
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import View
from tailrace.core import dtypes
from tailrace.core.dtypes import DType, float32
from tailrace.core.expr import HALF_TYPES, Expr, cast
from tailrace.core.static import Static
from tailrace.graph.nodes import Node, placeholder_like

_COMPUTED_AS = {
    **dict.fromkeys(HALF_TYPES, float32),
    **{dtype: dtypes.from_numpy(dtype.numpy) for dtype in dtypes.ALL if dtype.is_quantized},
}


class _Widened(Node):
    original: Node


def _is_stored_only(static: Static) -> bool:
    return (static.content or static).dtype in _COMPUTED_AS


def _widened_static(static: Static) -> Static:
    if not _is_stored_only(static):
        return static
    if static.content:
        return replace(static, content=_widened_static(static.content))
    return replace(static, dtype=_COMPUTED_AS[static.dtype], value=_widened_attr(static.value))


def _widened_attr(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_widened_attr, value))
    if isinstance(value, np.ndarray) and value.dtype.name in ("float16", "bfloat16"):
        return value.astype(np.float32)
    return _COMPUTED_AS.get(value, value) if isinstance(value, DType) else value


def widened(node: Node) -> Node:
    """The node with float32 in the place of each half type."""
    if not any(_is_stored_only(x.static) for x in (*node.inputs, *node.outputs)):
        return node
    inputs = [
        placeholder_like(x.node.name, _widened_static(x.static)) if _is_stored_only(x.static) else x
        for x in node.inputs
    ]
    wide = _Widened(node.name, node.op_name, inputs, {k: _widened_attr(v) for k, v in node.attrs.items()})
    wide.original, wide.statics = node, list(map(_widened_static, node.statics))
    return wide


def as_declared(node: Node) -> Node:
    """The node that was widened, for a rule that needs the limits of its own type."""
    return node.original if isinstance(node, _Widened) else node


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
