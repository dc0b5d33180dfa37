"""What the runtime lends to eager code: calls of functions, and compiled kernels for large inputs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tailrace.core import registry
from tailrace.core.bound_op import BoundOp
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import OpError
from tailrace.core.opdef import Effect, Kernel, OpDef
from tailrace.core.process.memory import keep_freed_arrays
from tailrace.core.resources import KernelContext
from tailrace.core.shapes import Shape
from tailrace.core.tensor import Tensor, constant
from tailrace.graph.nodes import Function, Node, placeholder, refuse_stubs
from tailrace.graph.passes.prepare import prepare
from tailrace.graph.passes.reachability import lacking_after_discovery
from tailrace.runtime.jit.executable import (
    ArgumentSpec,
    CallingConvention,
    Executable,
    declared_shape,
    with_graph_optimizers,
)
from tailrace.runtime.jit.tiered_function import GraphContext, import_rules

_ARITHMETIC_OF_UPDATES = {"AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub"}


def executable_for(function: Function, context: KernelContext, grants_files: bool = False) -> Executable:
    """The function, prepared to run on the context's resources. Its results are fit to become tensors."""
    params = function.params
    refuse_stubs(lacking_after_discovery(function.roots, dict.fromkeys(params)))
    prepared = prepare(function.name, {x: x.dtype for x in params}, function.results, function.targets)
    fetches = ["output"] * len(function.results)
    declared = list(map(declared_shape, params))
    prepared = with_graph_optimizers(prepared, declared, fetches)
    specs = [ArgumentSpec(x.node.name, x.dtype) for x in params]
    convention = CallingConvention(
        _own_array, borrows_arrays=False, copies_results=False, grants_files=grants_files
    )
    own = GraphContext(sharing=context, precision=function.precision)
    return Executable(prepared, own, specs, convention, declared=declared)


def _own_array(value: Any, dtype: DType) -> Array:
    """A tensor's array never changes, but the caller's may, and the results could share its memory."""
    return (value if isinstance(value, Tensor) else constant(value, dtype))._array


def callee(function: Function, context: KernelContext) -> Callable[..., Sequence[Array]]:
    """Its code lives as long as the function."""
    if (key := (Executable, context)) not in function.derived:
        (executable := executable_for(function, context)).rule_out_rehearsal()
        function.derived.setdefault(key, executable)
    return function.derived[key].run_as_step


def vectorized(function: Function, rows: Sequence[Shape], others: Sequence[Shape]) -> Function | None:
    from tailrace.graph.passes import vectorize  # Only datasets need it.

    return vectorize.vectorized(function, rows, others)


def _large_update(arithmetic: OpDef, dtype: DType) -> Kernel | None:
    from tailrace.ops.state.variables import accumulator

    attrs = arithmetic.bind({"T": dtype})
    combine = large_kernel(BoundOp(arithmetic, attrs), arithmetic.instantiate(attrs))
    return None if combine is None else partial(_without_results, accumulator(dtype, combine))


def _without_results(kernel: Kernel, *inputs: Array) -> list[Array]:
    kernel(*inputs)
    return []


def large_kernel(bound: BoundOp, plain: Kernel) -> Kernel | None:
    """The op as a function of its own, which is compiled for shapes on which NumPy has spent as long."""
    if name := _ARITHMETIC_OF_UPDATES.get(bound.op.name):
        return _large_update(registry.lookup(name), bound.attrs["dtype"])
    keep_freed_arrays()
    import_rules()
    from tailrace.compiler.lowering.rules import Gain, constant_inputs, gain_of, obstacle

    op, context = bound.op, GraphContext()
    types = [dtype for argument in op.inputs for dtype in argument.dtypes(bound.attrs)]
    node = Node(
        op.name, op.name, [placeholder(f"input_{k}", dtype) for k, dtype in enumerate(types)], bound.attrs
    )
    if (
        not context.policy.compiles
        or op.effect is not Effect.NONE
        or obstacle(node)
        or gain_of(node) is Gain.WHEN_FUSED
    ):
        return None
    fixed = [node.inputs.index(x) for x in constant_inputs(node)]
    function = Function(op.name, node.inputs, node.outputs)
    executable = Executable(function, context, policy=context.policy._replace(is_patient=True), fixed=fixed)
    is_brief, attrs = op.is_brief, bound.attrs

    def kernel(*inputs: Array) -> Any:
        if is_brief and is_brief(attrs, *inputs):
            return plain(*inputs)
        try:
            results = executable.run(*inputs)
        except OpError:
            return plain(*inputs)  # It raises the same, but names no node.
        return results[0] if op.has_one_output else results

    return kernel
