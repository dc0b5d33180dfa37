"""Recognise a caller that repeats one input to warm a function up, as benchmarks and servers' start-up do.

Such a caller wants the compiled code by the end, and nobody waits for its answers.
"""

from collections.abc import Hashable, Sequence
from functools import cached_property

from tailrace.core import dtypes
from tailrace.core.dtypes import Array
from tailrace.core.resources import VariableState
from tailrace.graph.nodes import Function

_MOST_CALLS = 8  # Enough for regions that have to be split again to settle.
_ELEMENTS_COMPARED = 4096  # of each input. A mistake only makes one call wait.


class Rehearsal:
    def __init__(self, function: Function) -> None:
        self._function, self.may_continue = function, True
        self._calls, self._inputs, self._versions = 0, 0, 0

    @cached_property
    def _captured(self) -> list[VariableState]:
        constants = (node.attrs for node in self._function.nodes if node.op_name == "Const")
        handles = (attrs["value"] for attrs in constants if attrs["dtype"] is dtypes.resource)
        return [state for handle in handles for state in handle.flat if isinstance(state, VariableState)]

    def _present_versions(self) -> int:
        return sum(state.version for state in self._captured)

    def note_end_of_call(self) -> None:
        self._versions = self._present_versions()

    def continues(self, arguments: Sequence[Array]) -> bool:
        """Whether this is not the first call, and all so far have had the same inputs.

        The last, short batch of each epoch is the same too, but other calls change the variables in between.
        """
        # With nothing but handles to tell them apart, real calls would look like a rehearsal.
        self.may_continue &= any(
            x.dtype.kind != "O" or isinstance(next(x.flat, b""), bytes) for x in arguments
        )
        if not self.may_continue:
            return False
        inputs = hash(tuple(map(_sample, arguments)))
        is_first = not self._calls
        is_same = inputs == self._inputs and self._present_versions() == self._versions
        self._calls, self._inputs = self._calls + 1, inputs
        self.may_continue = is_first or (is_same and self._calls < _MOST_CALLS)
        return is_same and not is_first


def _sample(x: Array) -> Hashable:
    some = x.flat[:: x.size // _ELEMENTS_COMPARED | 1]
    if x.dtype.hasobject:
        return x.shape, *(item if isinstance(item, bytes) else id(item) for item in some)
    return x.shape, some.tobytes()
