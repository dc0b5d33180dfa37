"""A node with some types in the place of others, so that a rule for one type can serve another."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tailrace.core.dtypes import Array, DType
from tailrace.core.static import Static
from tailrace.graph.nodes import Node, placeholder_like


class _Retyped(Node):
    original: Node


def retyped(node: Node, types: Mapping[DType, DType], convert: Callable[[Array], Array | None]) -> Node:
    """`convert` gives what stands for a known value."""

    def changes(static: Static) -> bool:
        return (static.content or static).dtype in types

    def new_value(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(new_value, value))
        if isinstance(value, np.ndarray):
            return convert(value)
        return types.get(value, value) if isinstance(value, DType) else value

    def new_static(static: Static) -> Static:
        if not changes(static):
            return static
        if static.content:
            return replace(static, content=new_static(static.content))
        return replace(static, dtype=types[static.dtype], value=new_value(static.value))

    if not any(changes(x.static) for x in (*node.inputs, *node.outputs)):
        return node
    inputs = [
        placeholder_like(x.node.name, new_static(x.static)) if changes(x.static) else x for x in node.inputs
    ]
    new = _Retyped(node.name, node.op_name, inputs, {k: new_value(v) for k, v in node.attrs.items()})
    new.original, new.statics = node, list(map(new_static, node.statics))
    return new


def as_declared(node: Node) -> Node:
    """The node that was retyped, for a rule that needs the limits of its own type."""
    return node.original if isinstance(node, _Retyped) else node
