"""What a program returns for the variables that it changes, and how that is stored once it has succeeded.

A variable that only sparse updates change is returned as the places that each names, with their last values.
Any other is returned whole.
"""

from collections.abc import Sequence
from typing import Any

from tailrace.compiler.lowering.rules import held_type, written_by, written_in
from tailrace.compiler.lowering.sparse_updates import places_changed_by
from tailrace.core.dtypes import Array
from tailrace.core.errors import ResourceExhaustedError
from tailrace.core.registry import lookup
from tailrace.core.resources import VariableState
from tailrace.core.static import Static
from tailrace.core.undo import all_or_nothing
from tailrace.graph.nodes import Function, Node, Output
from tailrace.ops.array.row_updates import replace_in


class VariableWrites:
    def __init__(self, function: Function, streams: Sequence[Output]) -> None:
        """`streams` are the parameters that its random ops advance."""
        self._function = function
        sparse = [(node, places) for node in function.nodes if (places := places_changed_by(node))]
        others = (node for node in function.nodes if not places_changed_by(node))
        dense = {x for node in others for x in (node.inputs if node.functions else written_by(node))}
        dense.update(streams)
        written, position = {*written_in(function), *streams}, {x: k for k, x in enumerate(function.params)}
        self.positions = [k for x, k in position.items() if x in written]  # among the parameters
        self._whole = [k for k in self.positions if function.params[k] in dense]
        self._in_part = [
            (position[x], *places)
            for node, places in sparse
            for x in written_by(node)
            if x in position and x not in dense
        ]
        self._count = len(self._whole) + 2 * len(self._in_part)

    def results(self, statics: Sequence[Static]) -> list[Output]:
        """What to return after the function's own results. `statics` describe its parameters."""
        params, after = self._function.params, self._function.targets

        def read(op_name: str, k: int, *indices: Output, **attrs: Any) -> Output:
            bound = lookup(op_name).bind(attrs | {"dtype": held_type(statics[k])})
            return Node("new_value", op_name, [params[k], *indices], bound, after).outputs[0]

        results = [read("ReadVariableOp", k) for k in self._whole]
        for k, indices, are_coordinates in self._in_part:
            gather = "ResourceGatherNd" if are_coordinates else "ResourceGather"
            results += indices, read(gather, k, indices, Tindices=indices.dtype)
        return results

    def store(self, states: dict[int, VariableState], outputs: list[Array]) -> None:
        """Take those results off the outputs. The caller holds the variables' locks, but not their arrays."""
        first = len(outputs) - self._count
        try:
            self._store(states, outputs[first:])
        except MemoryError:  # The caller would run the region again, though some variables may have changed.
            raise ResourceExhaustedError("there is not enough memory to change a variable") from None
        del outputs[first:]

    @all_or_nothing
    def _store(self, states: dict[int, VariableState], results: Sequence[Array]) -> None:
        remaining = iter(results)
        for k in self._whole:
            states[k].update(next(remaining))
        for k, _, are_coordinates in self._in_part:
            indices = next(remaining)
            replace_in(states[k], indices if are_coordinates else indices[..., None], next(remaining))
