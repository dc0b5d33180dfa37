"""Calls, branches and loops."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Protocol

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, Attr
from tailrace.core.cancellation import check_cancelled
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel, OpRole
from tailrace.core.registry import declare, op
from tailrace.core.resources import KernelContext
from tailrace.core.static import Static
from tailrace.ops.common.shape_functions import scalar_shape
from tailrace.ops.lists.decoding_ahead import offering_files


class Callee(Protocol):
    """The value of a function attribute."""

    def infer(self, arguments: Sequence[Static]) -> list[Static]: ...


def truth(condition: Array) -> bool:
    """A scalar is true unless it is zero or empty text; any other tensor, unless it has no elements."""
    return bool(condition.item() if condition.ndim == 0 else condition.size)


def chosen_branch(index: int, count: int) -> int:
    """An index out of range means the last branch."""
    return index if 0 <= index < count else count - 1


def _either(branches: Sequence[Callee], arguments: Sequence[Static]) -> list[Static]:
    results = zip(*(branch.infer(arguments) for branch in branches), strict=True)
    return [reduce(Static.relax, alternatives) for alternatives in results]


class _Call:
    role = OpRole.CALL

    @staticmethod
    def shape(arguments: list[Static], *, f: Callee) -> list[Static]:
        return f.infer(arguments)

    @staticmethod
    def kernel(f: Callee, context: KernelContext) -> Kernel:
        function = context.function(f)
        return lambda arguments: function(*arguments)


class _If:
    role = OpRole.IF

    @staticmethod
    def shape(
        cond: Static, arguments: list[Static], *, then_branch: Callee, else_branch: Callee
    ) -> list[Static]:
        if cond.value is not None:
            return (then_branch if truth(cond.value) else else_branch).infer(arguments)
        return _either([then_branch, else_branch], arguments)

    @staticmethod
    def kernel(then_branch: Callee, else_branch: Callee, context: KernelContext) -> Kernel:
        if_true, if_false = context.function(then_branch), context.function(else_branch)
        return lambda cond, arguments: (if_true if truth(cond) else if_false)(*arguments)


class _Case:
    role = OpRole.CASE

    @staticmethod
    def shape(index: Static, arguments: list[Static], *, branches: Sequence[Callee]) -> list[Static]:
        shapes.with_rank(index.shape, 0, "the branch index")
        if (known := index.integer()) is not None:
            return branches[chosen_branch(known, len(branches))].infer(arguments)
        return _either(branches, arguments)

    @staticmethod
    def kernel(branches: Sequence[Callee], context: KernelContext) -> Kernel:
        functions = [context.function(branch) for branch in branches]

        def switch(index: Array, arguments: list[Array]) -> Sequence[Array]:
            shapes.with_rank(index.shape, 0, "the branch index")
            return functions[chosen_branch(int(index), len(functions))](*arguments)

        return switch


def _invariant(state: list[Static], step: Callable[[list[Static]], list[Static]]) -> list[Static]:
    """What holds before and after every iteration."""
    while True:
        relaxed = [before.relax(after) for before, after in zip(state, step(state), strict=True)]
        if all(a.key() == b.key() for a, b in zip(state, relaxed, strict=True)):
            return state
        state = relaxed


class _While:
    role = OpRole.WHILE

    @staticmethod
    def shape(state: list[Static], *, body: Callee) -> list[Static]:
        return _invariant(state, body.infer)

    @staticmethod
    def kernel(
        cond: Callee, body: Callee, T: Sequence[DType], parallel_iterations: int, context: KernelContext
    ) -> Kernel:
        goes_on, step = context.function(cond), context.function(body)

        def loop(state: Sequence[Array]) -> Sequence[Array]:
            while truth(goes_on(*state)[0]):
                check_cancelled()
                state = step(*state)
            return state

        if dtypes.variant in T and parallel_iterations > 1:
            return lambda state: offering_files(loop, state, parallel_iterations)
        return loop


def _declare_both(stateful: str, stateless: str, signature: str, parts: Any, **attrs: Any) -> None:
    """They differ only in what they tell TensorFlow. Here a node's effects are those of its functions."""
    shared = {"kernel": parts.kernel, "shape": parts.shape, "role": parts.role}
    declare(stateful, signature, attrs, flags={"is_stateful": True}, **shared)
    declare(stateless, signature, attrs, **shared)


_FUNCTION = Attr("func")
_TYPES = {"Tin": ANY.list(), "Tout": ANY.list()}
_HINTS = Attr("list(shape)", ())  # Shapes are inferred from the functions, since saved ones can be stale.
_declare_both(
    "StatefulPartitionedCall",
    "PartitionedCall",
    "args: Tin -> output: Tout",
    _Call,
    **_TYPES,
    f=_FUNCTION,
    config="",
    config_proto="",
    executor_type="",
)
_declare_both(
    "If",
    "StatelessIf",
    "cond: Tcond, input: Tin -> output: Tout",
    _If,
    Tcond=ANY,
    **_TYPES,
    then_branch=_FUNCTION,
    else_branch=_FUNCTION,
    output_shapes=_HINTS,
)
_declare_both(
    "Case",
    "StatelessCase",
    "branch_index: int32, input: Tin -> output: Tout",
    _Case,
    **_TYPES,
    branches=Attr("list(func)", minimum=1),
    output_shapes=_HINTS,
)
_declare_both(
    "While",
    "StatelessWhile",
    "input: T -> output: T",
    _While,
    T=ANY.list(),
    cond=_FUNCTION,
    body=_FUNCTION,
    output_shapes=_HINTS,
    parallel_iterations=10,
)


@op("input: T -> output: bool", T=ANY)
class ToBool:
    shape = scalar_shape

    @staticmethod
    def kernel() -> Kernel:
        return lambda x: np.array(truth(x))


@op("start: int32, limit: int32, delta: int32, input: T -> output: T", T=ANY.list(), body=_FUNCTION)
class For:
    @staticmethod
    def shape(
        start: Static, limit: Static, delta: Static, state: list[Static], *, body: Callee
    ) -> list[Static]:
        return _invariant(state, lambda values: body.infer([Static(start.dtype, ()), *values]))

    @staticmethod
    def kernel(body: Callee, context: KernelContext) -> Kernel:
        step = context.function(body)

        def loop(start: Array, limit: Array, delta: Array, state: Sequence[Array]) -> Sequence[Array]:
            for bound in (start, limit, delta):
                shapes.with_rank(bound.shape, 0, "each of start, limit and delta")
            if start != limit and (int(limit) - int(start)) * int(delta) <= 0:
                raise InvalidArgumentError(f"steps of {delta} never lead from {start} to {limit}")
            for count in range(int(start), int(limit), int(delta) or 1):
                check_cancelled()
                state = step(np.array(count, np.int32), *state)
            return state

        return loop
