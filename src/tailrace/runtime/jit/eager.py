"""What the runtime lends to eager code: calls of functions, and compiled kernels for large inputs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tailrace.core import registry
from tailrace.core.bound_op import BoundOp
from tailrace.core.dtypes import Array
from tailrace.core.errors import OpError
from tailrace.core.opdef import Effect, Kernel
from tailrace.core.resources import KernelContext
from tailrace.graph.nodes import Function, Node, placeholder
from tailrace.graph.passes.prepare import prepare
from tailrace.graph.passes.reachability import lacking_after_discovery
from tailrace.runtime.jit.executable import Executable, GraphContext
from tailrace.runtime.sessions.session import declared_shape, executable_for, refuse_stubs

_LARGE_FOR_A_UFUNC = 1 << 16  # NumPy makes one quick pass too, so only threads can gain.


def executable(function: Function, context: KernelContext) -> Executable:
    """The function, ready to run on the context's resources. Its code lives as long as the function."""
    key = Executable, context
    if key not in function.derived:
        refuse_stubs(lacking_after_discovery(function.roots, dict.fromkeys(function.params)))
        feeds = {param: param.dtype for param in function.params}
        prepared = prepare(function.name, feeds, function.results, function.targets)
        if registry.optimizers:
            from tailrace.runtime.optimizing import optimized

            feed_shapes = list(map(declared_shape, function.params))
            prepared = optimized(prepared, feed_shapes, ["output"] * len(function.results))
        function.derived.setdefault(key, executable_for(prepared, GraphContext(sharing=context)))
    return function.derived[key]


def callee(function: Function, context: KernelContext) -> Callable[..., Sequence[Array]]:
    ready = executable(function, context)
    return lambda *arguments: ready.run(*arguments)


def large_kernel(bound: BoundOp, plain: Kernel) -> Kernel | None:
    """The op as a region of its own, which is compiled for shapes on which NumPy has spent as long."""
    from tailrace.compiler.lowering.rules import Gain, constant_inputs, gain_of, obstacle
    from tailrace.runtime.jit.partition import Piece
    from tailrace.runtime.jit.regions import Region

    op, context = bound.op, GraphContext()
    types = [dtype for argument in op.inputs for dtype in argument.dtypes(bound.attrs)]
    node = Node(
        op.name, op.name, [placeholder(f"input_{k}", dtype) for k, dtype in enumerate(types)], bound.attrs
    )
    if (
        context.mode == "never"
        or op.effect is not Effect.NONE
        or obstacle(node)
        or gain_of(node) is Gain.WHEN_FUSED
    ):
        return None
    fixed = [node.inputs.index(x) for x in constant_inputs(node)]
    piece = Piece(Function(op.name, node.inputs, node.outputs), fixed)
    run = Region(piece, context, has_run=False, depth=0, is_patient=True).run
    fewest = _LARGE_FOR_A_UFUNC if isinstance(plain, np.ufunc) else 0

    def kernel(*inputs: Array) -> Any:
        if fewest and max([x.size for x in inputs]) < fewest:
            return plain(*inputs)
        try:
            results = run(*inputs)
        except OpError:
            return plain(*inputs)  # It raises the same, but names no node.
        return results[0] if op.has_one_output else results

    return kernel
