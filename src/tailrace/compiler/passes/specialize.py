"""Specialise a function to the shapes of one call.

Afterwards every tensor has a known shape, shape arithmetic has become constants, branches on
constants are inlined, and every node is one that can be lowered.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from tailrace.compiler.lowering.rules import constant_inputs, length_inputs, shape_obstacle, written_by
from tailrace.compiler.rebuild import Rebuilder
from tailrace.core.errors import OpError
from tailrace.core.opdef import OpRole
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.nodes import Function, Node, Output
from tailrace.ops.control.functional import chosen_branch, truth

WRITES_IN_CONTROL_FLOW = "a variable is changed inside a loop or branch"


class NotCompilableError(Exception):
    """A node of the function has no native form for these shapes. The rest may still compile."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(f"{node.place}: {reason}")
        self.node, self.reason = node, reason


def specialize(function: Function, arguments: Sequence[Static], aliases: Mapping[int, int] = {}) -> Function:
    return _Specializer().rebuild(function, arguments, aliases)


def _nested(function: Function, arguments: Sequence[Static]) -> Function:
    """The function of a loop, or of a branch that is not certain."""
    special = specialize(function, arguments)
    if writer := next(filter(written_by, special.nodes), None):
        raise NotCompilableError(writer, WRITES_IN_CONTROL_FLOW)
    return special


class _Specializer(Rebuilder):
    def visit(self, node: Node) -> Sequence[Output]:
        try:
            return self._specialize(node)
        except NotCompilableError as inner:
            raise NotCompilableError(node, str(inner) if node.functions else inner.reason) from None
        except OpError as error:  # The interpreter raises it again, if the node is ever reached.
            raise NotCompilableError(node, error.cause) from None

    def _specialize(self, node: Node) -> Sequence[Output]:
        self._fix_operands(node)
        attrs, inputs = dict(node.attrs), self.inputs(node)
        statics = [x.static for x in inputs]
        if node.role is OpRole.WHILE:
            invariant = node.op.infer(attrs, statics)
            attrs |= {part: _nested(attrs[part], invariant) for part in ("cond", "body")}
        elif node.role is OpRole.IF:
            if statics[0].value is not None:
                return self.inline(
                    attrs["then_branch" if truth(statics[0].value) else "else_branch"], inputs[1:]
                )
            attrs |= {part: _nested(attrs[part], statics[1:]) for part in ("then_branch", "else_branch")}
        elif node.role is OpRole.CASE:
            branches, index = attrs["branches"], None if statics[0].partial else statics[0].integer()
            if index is not None and statics[0].rank == 0:
                return self.inline(branches[chosen_branch(index, len(branches))], inputs[1:])
            attrs["branches"] = tuple(_nested(branch, statics[1:]) for branch in branches)
        return self.copy(node, attrs)

    def _fix_operands(self, node: Node) -> None:
        """Only lengths and positions may stay symbolic. An axis, say, is taken to be what the sample has."""
        for x in node.inputs:
            static = self.copies[x].static
            if (
                static.partial
                and static.is_settled
                and x in constant_inputs(node)
                and x not in length_inputs(node)
            ):
                value = np.array([int(entry or 0) for entry in static.partial], x.dtype.numpy)
                self.copies[x] = self.graph.constant(
                    Tensor(value.reshape((-1,) * (static.rank or 0)), x.dtype)
                )

    def vet(self, node: Node) -> None:
        if node.op_name != "Const" and (reason := shape_obstacle(node)):
            raise NotCompilableError(node, reason)
