"""Run a prepared function node by node on NumPy kernels.

It starts at once, takes any shapes, and defines the results that compiled code must give.
"""

from _thread import get_ident
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dtypes import Array
from tailrace.core.errors import OpError
from tailrace.core.kernel_errors import explain
from tailrace.core.opdef import Kernel, as_value, converting, picker
from tailrace.core.process.collector import pausing_collections
from tailrace.core.process.memory import keep_freed_arrays
from tailrace.core.resources import KernelContext
from tailrace.core.strings import Strings, unpacked
from tailrace.core.undo import all_or_nothing
from tailrace.graph.nodes import Function, Node, Output

Callee = Callable[..., Sequence[Array]]
# A node, its kernel, what picks its inputs, its first slot, whether it has one result, and the slots to free.
_Step = tuple[Node, Kernel, Callable[[list[Any]], Sequence[Any]], int, bool, list[int]]
# A profiler's way to wrap the kernel of a node.
Observer = Callable[["Interpreter", Node, Kernel], Kernel]

_observed: dict[int, Callable[["Interpreter"], list[_Step]]] = {}  # by thread


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Inside, this thread's interpreters run the kernels that the observer gives."""
    try:
        _observed[get_ident()] = cache(lambda interpreter: interpreter.steps_for(observer))
        yield
    finally:
        _observed.pop(get_ident(), None)


class Interpreter:
    @pausing_collections
    def __init__(
        self, function: Function, context: KernelContext, callees: Mapping[Node, Callee] | None = None
    ) -> None:
        """Nodes in `callees` are run by those, and report their own errors."""
        keep_freed_arrays()
        self._callees = callees or {}
        slots: dict[Output, int] = {param: k for k, param in enumerate(function.params)}
        self._initial: list[Any] = []
        last_use = {x: node for node in function.nodes for x in (*node.outputs, *node.inputs)}
        for result in function.results:
            last_use.pop(result, None)
        on_packed = {node for node in function.nodes if self._runs_packed(node)}
        # These values are `Strings` from when they are made. Any other node gets their objects.
        packed = {x for node in on_packed for x in (*node.inputs, *node.outputs) if x.dtype is dtypes.string}
        self._steps: list[_Step] = []
        self._convert([x for x in function.params if x in packed], slots, Strings.of)
        for node in function.nodes:
            first = len(slots)
            slots.update((x, first + x.slot) for x in node.outputs)
            kernel = self._kernel(node, context)
            if node.op_name == "Const":
                self._initial.append(Strings.of(kernel()) if node.outputs[0] in packed else kernel())
                continue
            self._initial += [None] * len(node.dtypes)
            finished = [slots[x] for x in {*node.inputs, *node.outputs} if last_use.get(x) is node]
            inputs, is_bordering = picker([slots[x] for x in node.inputs]), packed and node not in on_packed
            if is_bordering:
                kernel = converting(kernel, [k for k, x in enumerate(node.inputs) if x in packed], unpacked)
            self._steps.append((node, kernel, inputs, first, node.op.has_one_output, finished))
            if is_bordering:
                self._convert([x for x in node.outputs if x in packed], slots, Strings.of)
        self._convert([x for x in dict.fromkeys(function.results) if x in packed], slots, unpacked)
        self._results = picker([slots[x] for x in function.results])

    def _runs_packed(self, node: Node) -> bool:
        return node not in self._callees and not node.is_stub and node.op.runs_packed(node.attrs)

    def _convert(self, values: Sequence[Output], slots: Mapping[Output, int], convert: Kernel) -> None:
        """Add steps that change the form of these strings where they lie."""
        self._steps += [(x.node, convert, picker([slots[x]]), slots[x], True, []) for x in values]

    def _kernel(self, node: Node, context: KernelContext) -> Kernel:
        try:
            instantiate = node.op.instantiate_packed if self._runs_packed(node) else node.op.instantiate
            return self._callees.get(node) or instantiate(node.attrs, context)
        except OpError as error:
            raise error.at(node.place) from None

    def steps_for(self, observer: Observer) -> list[_Step]:
        """Calls of regions and conversions of strings are no node's own work."""

        def seen(node: Node, kernel: Kernel) -> Kernel:
            is_own = node not in self._callees and kernel not in (Strings.of, unpacked)
            return observer(self, node, kernel) if is_own else kernel

        return [(step[0], seen(*step[:2]), *step[2:]) for step in self._steps]

    @all_or_nothing
    @np.errstate(all="ignore")
    def __call__(self, *arguments: Array) -> list[Array]:
        """The results may share memory with the arguments, constants and variables."""
        values: list[Any] = [*arguments, *self._initial]
        steps = observed(self) if _observed and (observed := _observed.get(get_ident())) else self._steps
        for node, kernel, inputs, first, is_single, finished in steps:
            try:
                result = kernel(*inputs(values))
            except Exception as error:
                if node in self._callees:
                    raise
                given = [*map(unpacked, inputs(values))]
                failure = explain(error, node.op, node.attrs, given).at(node.place)
                if node.origin and not hasattr(failure, "__notes__"):
                    failure.add_note('  traced at "{}", line {}'.format(*node.origin))
                raise failure from None
            if is_single:
                values[first] = result if type(result) is np.ndarray else as_value(result)
            else:
                values[first : first + len(result)] = map(as_value, result)
            for k in finished:
                values[k] = None
        return list(self._results(values))
