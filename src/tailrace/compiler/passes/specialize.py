"""Specialise a function to the shapes of one call.

Afterwards every tensor has a known shape, shape arithmetic has become constants, branches on
constants are inlined, and every node is one that can be lowered.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from tailrace.compiler.lowering.rules import (
    OWN_GUARDS,
    constant_inputs,
    held_shape,
    length_inputs,
    shape_obstacle,
    written_by,
)
from tailrace.compiler.passes.changing_shapes import LoopState, after_branch
from tailrace.compiler.passes.measuring import MeasuringPass
from tailrace.compiler.passes.narrowing import narrow_to_slices
from tailrace.core import shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import OpError
from tailrace.core.opdef import Effect, OpRole
from tailrace.core.sizes import DependsOnDataError, Space, measured_in
from tailrace.core.static import Static
from tailrace.graph.names import Names
from tailrace.graph.nodes import Function, Node, Output, placeholder_like
from tailrace.graph.passes.driver import Inlined, RuleSet
from tailrace.ops.control.functional import chosen_branch, truth

WRITES_IN_CONTROL_FLOW = "a variable is changed inside a loop or branch"

rewrite = RuleSet()


class NotCompilableError(Exception):
    """A node of the function has no native form for these shapes. The rest may still compile."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(f"{node.place}: {reason}")
        self.node, self.reason = node, reason


def specialize(
    function: Function,
    arguments: Sequence[Static],
    aliases: Mapping[int, int],
    space: Space,
    is_inner: bool = False,
) -> Function:
    """`aliases` gives, for a handle, an earlier parameter that names the same variable."""
    params = [placeholder_like(p.node.name, x) for p, x in zip(function.params, arguments, strict=True)]
    specializer = _Specializer(space, is_inner)
    with space.withdrawing_guards(lambda guard: is_inner and measured_in(guard)) as own_guards:
        special = specializer.run(
            function, [specializer.folded(params[aliases.get(k, k)]) for k in range(len(params))]
        )
        special.params = params
        # No edge leads to a Size, so this is what has each length measured before it is used.
        special.targets = [*specializer.measurers.values(), *special.targets]
        special = narrow_to_slices(special)
    special.derived[OWN_GUARDS] = own_guards
    return special


@rewrite(OpRole.IF)
def take_known_branch(node: Node) -> Inlined | None:
    if (condition := node.inputs[0].static.value) is None:
        return None
    return Inlined(node.attrs["then_branch" if truth(condition) else "else_branch"], node.inputs[1:])


@rewrite(OpRole.CASE)
def take_known_case(node: Node) -> Inlined | None:
    selector, branches = node.inputs[0].static, node.attrs["branches"]
    if selector.partial or selector.rank != 0 or (index := selector.integer()) is None:
        return None
    return Inlined(branches[chosen_branch(index, len(branches))], node.inputs[1:])


class _Specializer(MeasuringPass):
    """Copies have their shapes inferred, and those whose values become known are constants."""

    def __init__(self, space: Space, is_inner: bool) -> None:
        super().__init__(rewrite, space)
        self._depth = int(is_inner)  # of the node being visited, below those of the outermost function
        self._loops: dict[Node, LoopState] = {}
        self._first_in_arms: dict[Node, int] = {}  # for a branch, the serial of the first unknown in its arms
        self._names = Names(first_suffix=1)
        self._fixed: dict[Output, Output] = {}  # Plain numbers for Sizes that some node could not take.

    def visit(self, original: Node, node: Node) -> Sequence[Output]:
        self.space.origin = self.space.origin if self._depth else original
        self._depth += 1
        try:
            self.settle_lengths(node)
            self._fix_operands(node)
            return self.rewritten(node)
        except NotCompilableError as inner:
            raise NotCompilableError(original, str(inner) if node.functions else inner.reason) from None
        except OpError as error:  # The interpreter raises it again, if the node is ever reached.
            raise NotCompilableError(original, error.cause) from None
        except DependsOnDataError as error:
            raise NotCompilableError(original, str(error)) from None
        finally:
            self._depth -= 1

    def _fix_operands(self, node: Node) -> None:
        """Only lengths and positions may stay symbolic. An axis, say, is taken to be what the sample has."""
        for x in node.inputs:
            static = self._fixed.get(x, x).static
            if (
                static.partial
                and static.is_settled
                and x in constant_inputs(node)
                and x not in length_inputs(node)
            ):
                value = np.array([int(entry or 0) for entry in static.partial], x.dtype.numpy)
                self._fixed[x] = self._constant(value.reshape(held_shape(static) or ()), x.dtype)
        node.inputs = [self._fixed.get(x, x) for x in node.inputs]

    def nested(self, node: Node, function: Function) -> Function:
        """The function of a loop, or of a branch that is not certain."""
        if node.role is OpRole.WHILE:
            if node not in self._loops:
                self._loops[node] = LoopState(self.space, node, self._inner)
            state = self._loops[node]
            special = state.body if function is node.attrs["body"] else self._inner(function, state.statics)
        elif node.role in (OpRole.IF, OpRole.CASE):
            self._first_in_arms.setdefault(node, len(self.space.unknowns))
            special = self._inner(function, [x.static for x in node.inputs[1:]])
        else:
            return function
        if writer := next(filter(written_by, special.nodes), None):
            raise NotCompilableError(writer, WRITES_IN_CONTROL_FLOW)
        return special

    def _inner(self, function: Function, arguments: list[Static]) -> Function:
        return specialize(function, arguments, {}, self.space, is_inner=True)

    def infer(self, node: Node) -> Sequence[Static]:
        if node in self._loops:
            return self._loops.pop(node).at_exit()
        if node in self._first_in_arms:
            if node.role is OpRole.CASE:
                shapes.with_rank(node.inputs[0].static.shape, 0, "the branch index")
            return after_branch(self.space, node.functions, self._first_in_arms.pop(node))
        return super().infer(node)

    def add(self, node: Node) -> list[Output]:
        node.name = self._names.claim(node.name or node.op_name)
        node.statics = self.infer(node)
        if self.space.has_measured:
            self.note_measurer(node)
        outputs = list(map(self.folded, super().add(node)))
        stays = node.effect is Effect.WRITES or any(x.node is node for x in outputs)
        if stays and node.op_name != "Const" and (reason := shape_obstacle(node)):
            raise NotCompilableError(node, reason)
        return outputs

    def folded(self, x: Output) -> Output:
        static = x.static
        if not static.is_settled or x.node.op_name == "Const":
            return x
        if static.value is not None:
            return self._constant(static.value, x.dtype)
        return self._constant(np.array(static.partial, object).reshape(held_shape(static) or ()), x.dtype)

    def _constant(self, value: Array, dtype: DType) -> Output:
        return self.add(Node("", "Const", (), {"value": value, "dtype": dtype}))[0]
