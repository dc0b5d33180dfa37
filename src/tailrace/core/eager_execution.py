"""Run one op at once: on its NumPy kernel, or on a compiled one if its inputs are large."""

import sys
from collections.abc import Callable, Sequence
from contextvars import Context as Variables
from typing import Any, Protocol

import numpy as np

from tailrace.core import dtypes
from tailrace.core.bound_op import BoundOp
from tailrace.core.dtypes import Array
from tailrace.core.errors import OpError
from tailrace.core.kernel_errors import explain
from tailrace.core.opdef import Attrs, Kernel, OpDef, as_array
from tailrace.core.paths.file_policy import keeping_fed_strings
from tailrace.core.providers import Provided
from tailrace.core.resources import KernelContext
from tailrace.core.shapes import Shape
from tailrace.core.tensor import Tensor, string_tensor

# From this many elements in one input, native code is worth the cost of calling it.
LARGE = 1 << 12
LARGE_FOR_A_UFUNC = 1 << 16  # NumPy makes one quick pass too, so only threads can gain.

# Running in a copy of this silences NumPy's warnings at a tenth of the cost of np.errstate.
_silenced = Variables()
_silenced.run(np.seterr, all="ignore")
quiet = _silenced.copy


class Jit(Protocol):
    """Runs the functions that eager ops call, and compiles ops whose inputs are large."""

    def executable_for(self, function: Any, context: KernelContext, grants_files: bool) -> Any: ...

    def callee(self, function: Any, context: KernelContext) -> Callable[..., Sequence[Array]]: ...

    def vectorized(self, function: Any, rows: Sequence[Shape], others: Sequence[Shape]) -> Any: ...

    def large_kernel(self, bound: BoundOp, plain: Kernel) -> Kernel | None: ...


class ForeignRouter(Protocol):
    """How an op that is not placed reaches a device whose tensors hold no local array."""

    def is_needed(self, bound: BoundOp, inputs: Sequence[Tensor]) -> bool: ...

    def __call__(self, bound: BoundOp, inputs: Sequence[Tensor], name: str | None) -> list[Tensor]: ...


jit = Provided[Jit]()
foreign_router = Provided[ForeignRouter]()  # Not before the first such device, so that it costs nothing.


class EagerContext(KernelContext):
    def function(self, function: Any) -> Callable[..., Sequence[Array]]:
        return jit.get().callee(function, self) if jit.is_provided else super().function(function)


default_context = EagerContext()


def evaluate(
    op: OpDef, attrs: Attrs, values: Sequence[Array], context: KernelContext | None = None
) -> list[Array]:
    """Run an op's kernel once."""
    try:
        result = quiet().run(lambda: op.instantiate(attrs, context)(*values))
    except Exception as error:
        raise explain(error, op, attrs, values) from None
    return [as_array(x) for x in ([result] if op.has_one_output else result)]


def run_eagerly(
    bound: BoundOp, inputs: Sequence[Tensor], name: str | None = None, context: KernelContext | None = None
) -> list[Tensor]:
    """Without a context, the op has not been placed yet."""
    if foreign_router.is_provided and context is None and foreign_router.get().is_needed(bound, inputs):
        return foreign_router.get()(bound, inputs, name)
    if bound.runs_packed:
        return _run_packed(bound, inputs, context or default_context)
    arrays, kernel = [], bound.kernel
    for tensor in inputs:
        arrays.append(array := tensor._array)
        if array.size >= bound.limit:
            kernel = bound.large_kernel
    try:
        result = quiet().run(kernel or _ready(bound, arrays, context or default_context), *arrays)
    except Exception as error:
        raise failure(error, bound, arrays) from None
    if bound.op.has_one_output:
        return [Tensor(result if type(result) is np.ndarray else as_array(result), bound.dtypes[0])]
    return list(map(Tensor, map(as_array, result), bound.dtypes))


def _run_packed(bound: BoundOp, inputs: Sequence[Tensor], context: KernelContext) -> list[Tensor]:
    """The op's `limit` stays 0, so dispatch never takes its short path to this kernel."""
    values = [x.strings() if x.dtype is dtypes.string else x._array for x in inputs]
    try:
        kernel = bound.kernel or quiet().run(bound.op.instantiate_packed, bound.attrs, context)
        if "context" not in bound.op.kernel_wants:
            bound.kernel = kernel
        result = quiet().run(kernel, *values)
    except Exception as error:
        raise failure(error, bound, [x._array for x in inputs]) from None
    return [
        string_tensor(x) if dtype is dtypes.string else Tensor(as_array(x), dtype)
        for x, dtype in zip([result] if bound.op.has_one_output else result, bound.dtypes, strict=True)
    ]


def failure(error: Exception, bound: BoundOp, arrays: Sequence[Array]) -> OpError:
    explained = explain(error, bound.op, bound.attrs, arrays)
    return explained if bound.op.takes_functions else explained.at(f"op {bound.op.name}")


def _ready(bound: BoundOp, arrays: Sequence[Array], context: KernelContext) -> Kernel:
    kernel = bound.kernel or quiet().run(bound.op.instantiate, bound.attrs, context)
    if "context" in bound.op.kernel_wants:  # It may stand for a resource that each call makes anew.
        return keeping_fed_strings(kernel) if bound.op.takes_functions else kernel
    large = bound.op.large_from or (LARGE_FOR_A_UFUNC if isinstance(kernel, np.ufunc) else LARGE)
    bound.kernel, bound.limit = kernel, large
    if any(array.size >= large for array in arrays):
        bound.large_kernel = jit.get().large_kernel(bound, kernel) if jit.is_provided else None
        bound.limit = large if bound.large_kernel else sys.maxsize
        return bound.large_kernel or kernel
    return kernel
