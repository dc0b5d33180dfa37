"""From graph nodes to kernels. Each module holds the rules for one family of ops."""

from tailrace.compiler.lowering import (  # noqa: F401  (Importing them registers their rules.)
    backward,
    control,
    diagonals,
    elementwise,
    gathering,
    movement,
    neighbourhoods,
    ordering,
    products,
    random,
    recurrent,
    reductions,
    scattering,
    spectra,
    variables,
    window_gradients,
    windows,
)
from tailrace.compiler.lowering.rules import rule_for
from tailrace.graph.nodes import Node

_ARITHMETIC = {
    m.__name__
    for m in (backward, neighbourhoods, ordering, products, recurrent, reductions, window_gradients, windows)
}


def gains_alone(node: Node) -> bool:
    """Whether the op is worth compiling on its own. Most that only move elements are views in NumPy."""
    rule = rule_for(node)
    is_arithmetic = rule is not None and getattr(rule.lower, "__module__", None) in _ARITHMETIC
    return is_arithmetic or node.op.expr is not None or node.op_name in ("BiasAdd", "Transpose")
