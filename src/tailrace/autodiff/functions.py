"""Gradients of calls and branches.

Nothing is computed twice, since random ops and variable updates would not repeat themselves. The
op is extended to give the residuals of its functions too, and its gradient is an op of the same kind.
An outer tape then extends both in turn, which gives the higher orders.
"""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

from tailrace.autodiff.backprop import Gradients, dense
from tailrace.autodiff.linearized import Linearized, gradient_static, standing_for
from tailrace.autodiff.loops import LinearizedLoop
from tailrace.autodiff.tape import Extension, Tape
from tailrace.core import dtypes, registry
from tailrace.core.bound_op import BoundOp
from tailrace.core.caches import BoundedCache
from tailrace.core.dispatch import raw
from tailrace.core.opdef import OpRole
from tailrace.core.scope import current
from tailrace.core.sparse_gradients import IndexedSlices
from tailrace.core.static import Static
from tailrace.core.tensor import Operand, Tensor
from tailrace.graph.build.control_flow import branch
from tailrace.graph.build.symbolic import SymbolicTensor
from tailrace.graph.build.tracing import Closure, call_op, trace
from tailrace.graph.nodes import Function
from tailrace.ops.common.gradients import list_of_zeros, shape_of, zero_gradient
from tailrace.ops.lists.variants import blank

_EXACT_SHAPES = 2  # Calls with yet other shapes share one gradient that assumes less.
_MOST_SHAPES_REMEMBERED = 1024


def new_tape(watches_variables: bool = False) -> Tape:
    return Tape(extend, watches_variables)


def extend(
    bound: BoundOp, inputs: Sequence[Tensor], watched: Sequence[bool], in_place: bool = False
) -> Extension:
    """`in_place` says that the op is in a graph already, so that nothing can be put before it."""
    if bound.op.role is OpRole.CALL:
        return _extend_call(bound.attrs["f"], inputs, tuple(watched))
    if bound.op.role is OpRole.WHILE:
        return LinearizedLoop(bound, inputs, watched, in_place, extend).extension
    if bound.op.role in (OpRole.IF, OpRole.CASE):
        return _extend_branch(bound, inputs, watched)
    return Extension(bound, (), None)


class _LinearizedCall:
    """A function's forward and backward halves, for one choice of watched arguments."""

    def __init__(self, function: Function, statics: Sequence[Static], watched: Sequence[bool]) -> None:
        self.statics, self._precision = statics, function.precision
        self._body = body = Linearized(function, statics, watched, extend)
        self._outputs = [*body.results, *body.kept_besides([*body.params, *body.results])]
        self._backward: dict[tuple[bool, ...], Closure] = {}
        forward = body.trace.function(self._outputs)
        forward.precision = self._precision
        self.extension = Extension(call_op(forward), (), self._gradients)

    def _gradients(self, dys: Gradients, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Any:
        reached = tuple(dy is not None for dy in dys)
        if reached not in self._backward:
            self._backward[reached] = self._trace_backward(reached)
        return self._backward[reached]([*inputs, *outputs, *(dense(dy) for dy in dys if dy is not None)])

    def _trace_backward(self, reached: Sequence[bool]) -> Closure:
        symbols = [*self._body.params, *self._outputs]
        targets = [x for x, flag in zip(self._outputs, reached, strict=True) if flag]

        def backward(*values: Tensor) -> Any:
            known = standing_for(symbols, values[: len(symbols)])
            return self._body.backward(known, targets, values[len(symbols) :])

        statics = [*(x.static for x in symbols), *(gradient_static(x.static) for x in targets)]
        closure = trace(f"{self._body.trace.name}_gradient", backward, statics)
        closure.function.precision = self._precision
        return closure


def _extend_call(function: Function, inputs: Sequence[Tensor], watched: tuple[bool, ...]) -> Extension:
    if (kind := (_LinearizedCall, watched, registry.gradient_revision)) not in function.derived:
        function.derived[kind] = BoundedCache(_MOST_SHAPES_REMEMBERED)
    calls: BoundedCache[Hashable, _LinearizedCall] = function.derived[kind]
    statics = [x.static.without_value() for x in inputs]
    key = tuple([static.key() for static in statics])
    if (call := calls.get(key)) is None:
        if len(calls) >= _EXACT_SHAPES:
            call = next(reversed(calls.values()))
            statics = list(map(Static.relax, call.statics, statics))
        if call is None or any(a.key() != b.key() for a, b in zip(call.statics, statics, strict=True)):
            call = _LinearizedCall(function, statics, watched)
        calls.put(key, call)
    return call.extension


def _extend_branch(bound: BoundOp, inputs: Sequence[Tensor], watched: Sequence[bool]) -> Extension:
    """Each branch gives its own residuals, and stand-ins for those of the others."""
    attrs, is_if = bound.attrs, bound.op.role is OpRole.IF
    functions = (attrs["then_branch"], attrs["else_branch"]) if is_if else attrs["branches"]
    bodies = [
        Linearized(function, [x.static for x in inputs[1:]], watched[1:], extend) for function in functions
    ]
    kept = [x for body in bodies for x in body.kept_besides([*body.params, *body.results])]

    def given_by(body: Linearized) -> list[SymbolicTensor | None]:
        return [*body.results, *(x if x.graph is body.trace else None for x in kept)]

    forward = []
    for body in bodies:
        with body.trace.as_default():
            residuals = [x if x.graph is body.trace else _stand_in(x.static) for x in kept]
        forward.append(body.trace.function([*body.results, *residuals]))
    named = {"then_branch": forward[0], "else_branch": forward[1]} if is_if else {"branches": tuple(forward)}
    types = tuple(x.dtype for x in forward[0].results)
    extended = BoundOp(bound.op, {**attrs, **named, "Tout": types, "output_shapes": ()})
    kinds = [set(column) - {None} for column in zip(*(body.kinds for body in bodies), strict=True)]

    def backward(dys: Gradients, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Any:
        selector, *arguments = inputs

        def gradients(body: Linearized) -> list[Any]:
            own = [(x, y, dy) for x, y, dy in zip(given_by(body), outputs, dys, strict=True) if x is not None]
            known = standing_for(body.params, arguments) | {x.output: y for x, y, _ in own}
            found = body.backward(known, [x for x, _, _ in own], [dy for _, _, dy in own])
            return list(map(_in_common_form, found, arguments, kinds))

        return [
            None,
            *branch(selector, [partial(gradients, body) for body in bodies], "If" if is_if else "Case"),
        ]

    return Extension(extended, (), backward)


def _stand_in(static: Static) -> Tensor:
    if static.dtype is dtypes.resource:
        held = static.content or Static(dtypes.float32)
        return raw.VarHandleOp(dtype=held.dtype, shape=held.shape or ())
    if static.dtype is dtypes.variant:
        return list_of_zeros(static.content or Static(dtypes.float32), static.length or 0)
    zero = current().literal(Tensor(blank((), static.dtype), static.dtype))
    return raw.Fill([n or 0 for n in static.shape], zero) if static.shape else zero


def _in_common_form(gradient: Operand | None, argument: Tensor, kinds: set[Any]) -> Operand | None:
    """The gradient as every branch can give it: sparse only if none has a dense one."""
    if not kinds:
        return None
    if kinds != {IndexedSlices}:
        return zero_gradient(argument) if gradient is None else dense(gradient)
    shape = shape_of(argument, dtypes.int64)
    if isinstance(gradient, IndexedSlices):
        return IndexedSlices(gradient.values, raw.Cast(gradient.indices, DstT=dtypes.int64), shape)
    zero = raw.Cast(0, DstT=gradient_static(argument.static).dtype)
    return IndexedSlices(raw.Fill(raw.ConcatV2([[0], shape[1:]], 0), zero), shape[:0], shape)
