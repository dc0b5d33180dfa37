"""The gradient of a node that asks for another than its op's, by the name that it was registered under."""

from collections.abc import Sequence
from typing import Any

from tailrace.core import registry
from tailrace.core.bound_op import BoundOp
from tailrace.core.errors import InvalidArgumentError


def overridden(
    op_type: str, bound: BoundOp, dys: Sequence[Any], inputs: Sequence[Any], outputs: Sequence[Any]
) -> Sequence[Any]:
    if op_type == "Identity":  # TF1's way to pass a gradient straight through an op.
        return dys
    if for_node := getattr(registry.gradient_of(op_type), "for_node", None):  # by RegisterGradient
        return for_node(bound)(dys, inputs, outputs)
    raise InvalidArgumentError(
        f"its custom gradient, {op_type!r}, was not saved with it, and is not registered",
        fix="supply it with RegisterGradient, or export the model again with TensorFlow 2.6 or later",
    ).also(LookupError)
