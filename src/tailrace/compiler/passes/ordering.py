"""Sum a large tensor as soon as it is ready, rather than when the sum is wanted.

In depth-first order a training step would compute its weights' gradients last, and so keep the gradient of
every layer's output until then. Here each is read while it is in the cache, and its memory then serves again.
"""

import math
from collections import Counter, defaultdict

from tailrace.compiler.lowering.rules import Gain, gain_of, gives_plain_tensors, held_shape
from tailrace.core.opdef import Effect
from tailrace.core.sizes import typical
from tailrace.graph.nodes import Function, Node, Output, in_order

_LARGE = 1 << 14  # elements


def reduce_early(function: Function) -> None:
    """For a specialised function in which no length is measured. It changes the order of the nodes."""
    nodes = function.nodes
    readers = Counter(x.node for node in nodes for x in set(node.inputs))
    # For each node, the position after which it is at hand, or its only reader could compute it in passing.
    at_hand: dict[Node, int] = {}
    due = defaultdict[int, list[Node]](list)
    for position, node in enumerate(nodes):
        at_hand[node] = position
        if node.effect is not Effect.NONE or node.functions or node.control_inputs:
            continue
        ready = max((at_hand.get(x.node, -1) for x in node.inputs), default=-1)
        if _sums_much(node):
            due[ready].append(node)
        elif node.op_name == "Const" or (readers[node] == 1 and gain_of(node) is Gain.WHEN_FUSED):
            at_hand[node] = ready
    own = set(nodes)
    roots = [x for position, node in enumerate(nodes) for x in (node, *due[position])]
    function.nodes = [node for node in in_order(roots) if node in own]


def _size(x: Output) -> int:
    return typical(math.prod(held_shape(x.static) or ()))


def _sums_much(node: Node) -> bool:
    return gives_plain_tensors(node) and shrinks(sum(map(_size, node.inputs)), sum(map(_size, node.outputs)))


def shrinks(read: int, written: int) -> bool:
    """Whether work on so many elements should not be put off."""
    return read >= max(_LARGE, 4 * written)
