"""What the runtime lends to eager code: calls of functions, and compiled kernels for large inputs."""

from collections.abc import Callable, Sequence

from tailrace.core import dtypes
from tailrace.core.bound import BoundOp
from tailrace.core.dtypes import Array
from tailrace.core.file_policy import with_fed_strings
from tailrace.core.opdef import Kernel
from tailrace.core.resources import Context
from tailrace.graph.nodes import Function
from tailrace.graph.prepare import prepare, stubs
from tailrace.runtime.executable import Executable, GraphContext
from tailrace.runtime.session import refuse_stubs


def executable(function: Function, context: Context) -> Executable:
    """The function, ready to run on the context's resources. Its code lives as long as the function."""
    key = Executable, context
    if key not in function.derived:
        refuse_stubs(stubs(function.roots, dict.fromkeys(function.params)))
        feeds = {param: param.dtype for param in function.params}
        prepared = prepare(function.name, feeds, function.results, function.targets)
        function.derived.setdefault(key, Executable(prepared, GraphContext(sharing=context)))
    return function.derived[key]


def callee(function: Function, context: Context) -> Callable[..., Sequence[Array]]:
    ready = executable(function, context)
    strings = [k for k, param in enumerate(function.params) if param.dtype is dtypes.string]
    if strings:
        return lambda *arguments: with_fed_strings(ready.run, arguments, strings)
    return lambda *arguments: ready.run(*arguments)


def large_kernel(bound: BoundOp, plain: Kernel) -> Kernel | None:
    return None
