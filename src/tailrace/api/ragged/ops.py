"""What an op does when it is given a ragged tensor or a ragged shape."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tailrace.api.ragged import dynamic_shape, reductions, selection
from tailrace.api.ragged.elementwise import broadcast
from tailrace.core import registry
from tailrace.core.dispatch import raw

_OPS = """
Abs Acos Acosh Add AddN AddV2 Asin Asinh Atan Atan2 Atanh BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0
BesselJ1 BesselK0 BesselK0e BesselK1 BesselK1e BesselY0 BesselY1 BitwiseAnd BitwiseOr BitwiseXor Ceil
CheckNumerics Cos Cosh Dawsn DecodeBase64 DecodeCompressed Digamma DivNoNan Elu EncodeBase64 Equal Erf Erfc
Erfinv Exp Expint Expm1 Floor FloorDiv FloorMod FresnelCos FresnelSin Greater GreaterEqual Invert IsFinite
IsInf IsNan LeftShift Less LessEqual Lgamma Log Log1p LogicalAnd LogicalNot LogicalOr Maximum Minimum Mul
MulNoNan Ndtri Neg NextAfter NotEqual Pow RealDiv Reciprocal Relu Relu6 RightShift Rint Rsqrt SelectV2 Selu
Sigmoid Sin Sinh Softplus Softsign Spence Sqrt Square SquaredDifference StopGradient StringJoin Sub Substr Tan
Tanh TruncateDiv TruncateMod Xdivy Xlog1py Xlogy Zeta
"""
_ELEMENTWISE = frozenset(_OPS.split())
_RULES: Mapping[str, Callable[..., Any]] = {
    "Bitcast": lambda x, type: x.with_flat_values(raw.Bitcast(x.flat_values, type=type)),
    "BroadcastArgs": dynamic_shape.broadcast_shapes,
    "BroadcastTo": dynamic_shape.broadcast_to,
    "Cumsum": reductions.cumsum,
    "DynamicPartition": selection.dynamic_partition,
    "Fill": dynamic_shape.fill,
    "Reshape": dynamic_shape.reshape,
    "Shape": dynamic_shape.shape_of,
    "Split": selection.split_evenly,
    "SplitV": selection.split,
    "Where": selection.where,
    **{f"UnsortedSegment{x}": partial(reductions.by_segments, x) for x in ("Sum", "Prod", "Max", "Min")},
}


def apply_op(_: Any, op_name: str, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    if op_name in _RULES:
        return _RULES[op_name](*inputs, **attrs)
    if op_name not in _ELEMENTWISE:
        return NotImplemented
    run = partial(getattr(raw, op_name), **attrs)
    if registry.lookup(op_name).inputs[0].is_list:
        return broadcast(lambda *values: run(values), *inputs[0])
    return broadcast(run, *inputs)
