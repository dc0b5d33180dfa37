"""Keep effects in the order in which they were written."""

from tailrace.core.opdef import Effect
from tailrace.graph.nodes import Node


class EffectOrder:
    """A read follows the previous write, and a write follows everything with an effect before it."""

    def __init__(self) -> None:
        self.last_write: list[Node] = []
        self._reads: list[Node] = []

    def append(self, node: Node) -> None:
        """Give the next node the control edges that it needs."""
        if node.effect is Effect.WRITES:
            node.control_inputs = [*node.control_inputs, *self.last_write, *self._reads]
            self.last_write, self._reads = [node], []
        elif node.effect is Effect.READS and (node.inputs or node.functions):
            node.control_inputs = [*node.control_inputs, *self.last_write]
            self._reads.append(node)
