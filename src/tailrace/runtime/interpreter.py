"""Run a prepared function node by node on NumPy kernels.

It starts at once, takes any shapes, and defines the results that compiled code must give.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.errors import OpError
from tailrace.core.kernel_errors import explain
from tailrace.core.opdef import as_array, picker
from tailrace.core.resources import KernelContext
from tailrace.core.undo import all_or_nothing
from tailrace.graph.nodes import Function, Node, Output

Callee = Callable[..., Sequence[Array]]


class Interpreter:
    def __init__(
        self, function: Function, context: KernelContext, callees: Mapping[Node, Callee] | None = None
    ) -> None:
        """Nodes in `callees` are run by those, and report their own errors."""
        self._callees = callees or {}
        slots: dict[Output, int] = {param: k for k, param in enumerate(function.params)}
        self._initial: list[Any] = []
        last_use = {x: node for node in function.nodes for x in (*node.outputs, *node.inputs)}
        for result in function.results:
            last_use.pop(result, None)
        self._steps = []
        for node in function.nodes:
            first = len(slots)
            slots.update((x, first + x.slot) for x in node.outputs)
            if node.op_name == "Const":
                self._initial.append(self._kernel(node, context)())
                continue
            self._initial += [None] * len(node.dtypes)
            finished = [slots[x] for x in {*node.inputs, *node.outputs} if last_use.get(x) is node]
            is_single = node.op.has_one_output
            inputs = picker([slots[x] for x in node.inputs])
            self._steps.append((node, self._kernel(node, context), inputs, first, is_single, finished))
        self._results = picker([slots[x] for x in function.results])

    def _kernel(self, node: Node, context: KernelContext) -> Callable[..., Any]:
        try:
            return self._callees.get(node) or node.op.instantiate(node.attrs, context)
        except OpError as error:
            raise error.at(node.place) from None

    @all_or_nothing
    @np.errstate(all="ignore")
    def __call__(self, *arguments: Array) -> list[Array]:
        """The results may share memory with the arguments, constants and variables."""
        values: list[Any] = [*arguments, *self._initial]
        for node, kernel, inputs, first, is_single, finished in self._steps:
            try:
                result = kernel(*inputs(values))
            except Exception as error:
                if node in self._callees:
                    raise
                raise explain(error, node.op, node.attrs, inputs(values)).at(node.place) from None
            if is_single:
                values[first] = result if type(result) is np.ndarray else as_array(result)
            else:
                values[first : first + len(result)] = map(as_array, result)
            for k in finished:
                values[k] = None
        return list(self._results(values))
