"""The backward pass over a list of ops that have run, or that are in a graph."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tailrace.core import dtypes
from tailrace.core.bound_op import BoundOp, is_differentiable
from tailrace.core.dispatch import grouped
from tailrace.core.errors import InvalidArgumentError, OpError
from tailrace.core.sparse_gradients import SparseGradient, add_gradients
from tailrace.core.tensor import Operand, Tensor
from tailrace.ops.common.gradients import no_gradient, passed_on

Gradients: TypeAlias = Sequence[Operand | None]
# From the gradients of an op's flat outputs, its inputs and its outputs, to those of its inputs. The
# last may be left out, and any may be a function that gives it.
Backward: TypeAlias = Callable[[Any, Sequence[Tensor], Sequence[Tensor]], Sequence[Any]]
# The op, its inputs, its outputs, and its gradient unless that is the declared one.
Record: TypeAlias = tuple[BoundOp, Sequence[Tensor], Sequence[Tensor], Backward | None]


def no_gradient_error(bound: BoundOp, kind: type[OpError] = InvalidArgumentError) -> OpError:
    return kind(
        f"op {bound.op.name} has no gradient",
        fix="wrap its result in stop_gradient, or give it one with custom_gradient or RegisterGradient",
    ).also(LookupError)


def refuse(bound: BoundOp) -> None:
    raise no_gradient_error(bound)


def backpropagate(
    records: Sequence[Record],
    targets: Sequence[Tensor],
    seeds: Gradients,
    sources: Sequence[Tensor],
    kept: set[int],
    on_missing: Callable[[BoundOp], None],
) -> list[Operand | None]:
    """The gradient of each source, or None if no target with a seed depends on it.

    `kept` has the identities of the sources to which a gradient may flow.
    """
    wanted, relevant = set(kept), []
    for record in records:
        if not wanted.isdisjoint(map(id, record[1])) and (
            record[0].op.grad is not no_gradient or "_gradient" in record[0].attrs
        ):
            relevant.append(record)
            for k in record[0].differentiable:
                wanted.add(id(record[2][k]))
    found: dict[int, Operand] = {}
    for target, seed in zip(targets, seeds, strict=True):
        if seed is not None:
            key = id(target)
            found[key] = add_gradients(found[key], seed) if key in found else seed
    for bound, inputs, outputs, backward in reversed(relevant):
        dys, is_reached = [], False
        for y in outputs:
            dy = found.get(id(y)) if id(y) in kept else found.pop(id(y), None)
            is_reached |= dy is not None
            dys.append(dy)
        if not is_reached:
            continue
        backward = backward or bound.backward or declared_backward(bound)
        if backward is None:
            on_missing(bound)
            continue
        try:
            for x, dx in zip(inputs, backward(dys, inputs, outputs), strict=False):
                if dx is not None and (key := id(x)) in wanted:
                    if type(dx) is not Tensor and (dx := resolved(dx, x)) is None:
                        continue
                    found[key] = add_gradients(found[key], dx) if key in found else dx
        except OpError as error:
            raise error.at(f"the gradient of op {bound.op.name}") from None
    return [found.get(id(x)) for x in sources]


def resolved(dx: Any, x: Tensor) -> Operand | None:
    dx = dx if isinstance(dx, Operand) else dx()
    if type(dx) is not Tensor and isinstance(dx, Tensor) and x.dtype is not dtypes.resource:
        dx.set_shape(x.dims)  # In a graph the input's shape is often better known.
    return dx if x.dtype.is_floating or is_differentiable(x.dtype) else None


def dense(gradient: Any) -> Any:
    return gradient.as_tensor() if isinstance(gradient, SparseGradient) else gradient


def _passing_on(dys: Gradients, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Gradients:
    return dys


def declared_backward(bound: BoundOp) -> Backward | None:
    """The op's `grad`, which `ops.derivatives` describes, as a function of flat lists."""
    op, attrs, grad = bound.op, bound.attrs, bound.op.grad
    if "_gradient" in attrs:
        return attrs["_gradient"]
    if grad is None:
        return None
    if grad is passed_on:  # A sparse gradient stays so.
        bound.backward = _passing_on
        return bound.backward
    if for_node := getattr(grad, "for_node", None):  # It follows TensorFlow's convention.
        bound.backward = for_node(bound)
        return bound.backward
    code = grad.__code__
    names = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    settings = {name: attrs for name in names if name == "attrs"} | {n: attrs[n] for n in names if n in attrs}
    wants_result = "result" in names

    def per_argument(flat: Sequence[Any]) -> Any:
        parts = grouped(bound, flat)
        return parts[0] if len(parts) == 1 else tuple(parts)

    def plainly(dys: Gradients, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Sequence[Any]:
        dy = dys[0] if type(dys[0]) is Tensor else dense(dys[0])
        dx = (
            grad(dy, *inputs, result=outputs[0], **settings)
            if wants_result
            else grad(dy, *inputs, **settings)
        )
        return dx if type(dx) is tuple else (dx,)

    def generally(dys: Gradients, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Sequence[Any]:
        arguments, result = op.group(attrs, inputs), {"result": per_argument(outputs)} if wants_result else {}
        dx = grad(per_argument(list(map(dense, dys))), *arguments, **result, **settings)
        parts = dx if type(dx) is tuple else (dx,)
        if not op.takes_lists:
            return parts
        flat: list[Any] = []
        for declared, given, part in zip(op.inputs, arguments, parts, strict=False):
            flat += (part or [None] * len(given)) if declared.is_list else [part]
        return flat

    bound.backward = plainly if op.has_one_output and not op.takes_lists else generally
    return bound.backward
