"""Compute the length that a fed -1 stands for, so that it can be measured like any other.

A -1 that is invalid, or beside a zero in a reshape, stays. Native code then declines the call.
"""

from typing import Any

import numpy as np

from tailrace.core.dtypes import DType, int32, int64
from tailrace.graph.nodes import Node, Output
from tailrace.graph.passes.driver import draft


def is_fed(x: Output) -> bool:
    """Whether some entry is an argument's, unchanged. One that is computed keeps its form instead."""
    seen, waiting = {x}, [x]
    while waiting:
        if (x := waiting.pop()).static.is_settled:
            continue
        if not x.node.inputs:
            return True
        if x.node.op.moves or x.node.op_name == "Cast":
            waiting += (sources := set(x.node.inputs) - seen)
            seen |= sources
    return False


def with_deduced_lengths(node: Node, x: Output) -> Output | None:
    """A draft of this input without its -1, if the op gives that a meaning."""
    if node.op_name == "Slice" and x == node.inputs[2]:
        whole = draft("Shape", node.inputs[0], T=node.inputs[0].dtype, out_type=x.dtype)
        return _replacing(x, _apply("Sub", whole, node.inputs[1]))
    if node.op_name not in _REST or -1 in (x.static.entries() or ()) or x.static.rank != 1:
        return None
    lengths = _cast(x, int64)
    is_alone = _apply("Equal", _reduce("Sum", _cast(_is_open(x), int64)), _number(1))
    return _replacing(x, _cast(_select(is_alone, _REST[node.op_name](node, lengths), _number(-1)), x.dtype))


def _rest_of_reshape(node: Node, lengths: Output) -> Output:
    count = draft("Size", node.inputs[0], T=node.inputs[0].dtype, out_type=int64)
    others = _apply("Neg", _reduce("Prod", lengths))
    quotient = _apply("FloorDiv", count, _apply("Maximum", others, _number(1)))
    return _select(_apply("Greater", others, _number(0)), quotient, _number(-1))


def _rest_of_split(node: Node, lengths: Output) -> Output:
    shape, axis = node.inputs[0].static.shape or (), node.inputs[2].static.integer()
    if axis is None or not -len(shape) <= axis < len(shape):
        return _number(-1)
    return _apply("Sub", _number(shape[axis] - 1), _reduce("Sum", lengths))  # type: ignore[operator]


_REST = {"Reshape": _rest_of_reshape, "SplitV": _rest_of_split}


def _replacing(x: Output, deduced: Output) -> Output:
    return _select(_is_open(x), deduced, x)


def _is_open(x: Output) -> Output:
    return _apply("Equal", x, _number(-1, x.dtype))


def _number(value: Any, dtype: DType = int64) -> Output:
    return draft("Const", value=np.array(value, dtype.numpy if type(value) is int else object), dtype=dtype)


def _apply(op_name: str, *inputs: Output) -> Output:
    return draft(op_name, *inputs, T=inputs[-1].dtype)


def _select(condition: Output, then: Output, otherwise: Output) -> Output:
    return _apply("SelectV2", condition, then, otherwise)


def _cast(x: Output, dtype: DType) -> Output:
    return draft("Cast", x, SrcT=x.dtype, DstT=dtype)


def _reduce(op_name: str, x: Output) -> Output:
    return draft(op_name, x, _number(0, int32), T=x.dtype)
