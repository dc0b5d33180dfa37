"""Specialise a function to the shapes of one call.

Afterwards every tensor has a known shape, shape arithmetic has become constants, branches on
constants are inlined, and every node is one that can be lowered.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from tailrace.compiler.lowering.rules import (
    OWN_GUARDS,
    constant_inputs,
    draws_in,
    first_handle,
    held_shape,
    length_inputs,
    shape_obstacle,
    written_by,
)
from tailrace.compiler.passes.assertion_messages import empty_message, messages_in
from tailrace.compiler.passes.changing_shapes import LoopState, after_branch
from tailrace.compiler.passes.measuring import MeasuringPass
from tailrace.compiler.passes.narrowing import narrow_to_slices
from tailrace.compiler.passes.sparse_lookups import skipped_step, steps_before_sums
from tailrace.compiler.passes.stride_propagation import propagate_strides
from tailrace.core import shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import OpError
from tailrace.core.opdef import Effect, OpRole
from tailrace.core.sizes import DependsOnDataError, Space, measured_in
from tailrace.core.static import Static
from tailrace.graph.names import Names
from tailrace.graph.nodes import Function, Node, Output, in_order, placeholder_like
from tailrace.graph.passes.driver import Inlined, RuleSet
from tailrace.ops.control.functional import chosen_branch, truth

_Skips: TypeAlias = dict[Node, Callable[[Node], Node | Sequence[Output]]]  # with what stands for each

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
    skips: _Skips = dict.fromkeys(steps_before_sums(function), skipped_step)
    skips |= dict.fromkeys(messages_in(function), empty_message)
    specializer = _Specializer(space, is_inner, skips)
    with space.withdrawing_guards(lambda guard: is_inner and measured_in(guard)) as own_guards:
        special = specializer.run(
            function, [specializer.folded(params[aliases.get(k, k)]) for k in range(len(params))]
        )
        special.params = params
        # No edge leads to a Size, so this is what has each length measured before it is used.
        special.targets = [*specializer.measurers.values(), *special.targets]
        # A stream advances even if these shapes leave its numbers unused.
        if (draw := specializer.last_draw) and draw not in in_order(special.roots):
            special.targets = [*special.targets, draw]
        special = propagate_strides(narrow_to_slices(special))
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

    def __init__(self, space: Space, is_inner: bool, skips: _Skips) -> None:
        super().__init__(rewrite, space)
        self._skips = skips
        self._depth = int(is_inner)  # of the node being visited, below those of the outermost function
        self._loops: dict[Node, LoopState] = {}
        self._first_in_arms: dict[Node, int] = {}  # for a branch, the serial of the first unknown in its arms
        self._names = Names(first_suffix=1)
        self._fixed: dict[Output, Output] = {}  # Plain numbers for Sizes that some node could not take.
        self.last_draw: Node | None = None

    def visit(self, original: Node, node: Node) -> Sequence[Output]:
        self.space.origin = self.space.origin if self._depth else original
        self._depth += 1
        try:
            if stand_in := self._skips.get(original):
                return self.add(new) if isinstance(new := stand_in(node), Node) else new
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
                self._loops[node] = LoopState(self.space, node, partial(self._inner, node))
            state = self._loops[node]
            return (
                state.body if function is node.attrs["body"] else self._inner(node, function, state.statics)
            )
        if node.role in (OpRole.IF, OpRole.CASE):
            self._first_in_arms.setdefault(node, len(self.space.unknowns))
            return self._inner(node, function, [x.static for x in node.inputs[1:]])
        return function

    def _inner(self, node: Node, function: Function, statics: list[Static]) -> Function:
        arguments, written = node.inputs[len(node.inputs) - len(statics) :], written_by(node)
        aliases = {k: arguments.index(x) for k, x in enumerate(arguments) if x in written}
        return specialize(function, statics, aliases, self.space, is_inner=True)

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
        outputs = [self.folded(first_handle(x)) for x in super().add(node)]
        if draws := any(draws_in([node])):  # Copies of one op share its stream, so their order matters.
            node.control_inputs = [*node.control_inputs, *filter(None, [self.last_draw])]
            self.last_draw = node
        stays = node.effect is Effect.WRITES or draws or any(x.node is node for x in outputs)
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
