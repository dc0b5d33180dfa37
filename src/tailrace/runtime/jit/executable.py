"""The one callable: a prepared function, the specs of its arguments, and an inline cache.

Signatures, sessions, traced and loaded functions and the C API each put a caller's values in order and pass
them to `Executable.call`. Eager ops, whose inputs dispatch has checked, pass arrays to `Executable.run`.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy import ndarray

from tailrace.core import dtypes, registry, shapes
from tailrace.core.convert import to_array
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, OpError
from tailrace.core.kernel_errors import out_of_memory
from tailrace.core.opdef import OpRole
from tailrace.core.paths.file_policy import with_fed_strings
from tailrace.core.scope import PLAIN, current, in_turn
from tailrace.core.shapes import Shape
from tailrace.core.tensor import FreshArrays, Tensor
from tailrace.graph.nodes import Function, Output
from tailrace.graph.passes.reachability import reachable
from tailrace.runtime.jit.rehearsal import Rehearsal
from tailrace.runtime.jit.routines import as_first_call
from tailrace.runtime.jit.steps import in_new_step
from tailrace.runtime.jit.tiered_function import GraphContext, TieredFunction
from tailrace.runtime.jit.tiering import TieringPolicy

if TYPE_CHECKING:
    from tailrace.runtime.jit.code_table import InterimCall
    from tailrace.runtime.jit.compiled_region import CompiledRegion


class CallingConvention(NamedTuple):
    """How an interface's values become arrays, and what it may do with the results."""

    convert: Callable[[Any, DType], Array] = to_array
    borrows_arrays: bool = True  # An array that needs no converting is used as it is.
    copies_results: bool = True  # Otherwise they may share memory with arguments, constants and variables.
    grants_files: bool = True  # A sandboxed model may read the files that the arguments name.


ARRAYS = CallingConvention()


class ArgumentSpec:
    """What the caller must supply for one parameter. The label names it in messages."""

    def __init__(self, label: str, dtype: DType, shape: Shape = None) -> None:
        self.label, self.dtype, self.shape = label, dtype, shape
        self._numpy = None if dtype is dtypes.string else dtype.numpy
        self._accepted_shape: Shape = None

    def accept(self, value: Any, convention: CallingConvention = ARRAYS) -> Array:
        try:
            if type(value) is ndarray and value.dtype is self._numpy and convention.borrows_arrays:
                array = value
            elif type(value) is Tensor and value.dtype is self.dtype:
                array = value._array
            else:
                array = convention.convert(value, self.dtype)
            if self.shape is None or array.shape == self._accepted_shape:
                return array
            if not shapes.compatible(self.shape, array.shape):
                lacks_batch = self.shape and shapes.compatible(self.shape, (1, *array.shape))
                raise InvalidArgumentError(
                    f"its shape is {shapes.show(array.shape)}, but must be {shapes.show(self.shape)}",
                    fix="add a leading batch axis, as x[None] does" if lacks_batch else None,
                )
        except OpError as error:
            raise error.also(ValueError).at(f"input {self.label!r}") from None
        self._accepted_shape = array.shape
        return array


class Executable(TieredFunction):
    """A whole run of a graph, rather than a part of a loop or branch. Any number of threads may call it."""

    def __init__(
        self,
        function: Function,
        context: GraphContext,
        specs: Sequence[ArgumentSpec] = (),
        convention: CallingConvention = ARRAYS,
        policy: TieringPolicy | None = None,
        fixed: Sequence[int] = (),
        declared: Sequence[Shape] | None = None,
    ) -> None:
        """`declared` are the shapes that the signature promises, if the specs do not check them."""
        super().__init__(function, context, policy, fixed, declared or [spec.shape for spec in specs])
        self._rehearsal = Rehearsal(function) if self._policy.compiles else None
        self.run = self._run_first
        self.specs, self.convention = specs, convention
        # The code for each set of dtypes and shapes that has passed the specs, if one program does it all.
        self.inline_cache: Mapping[Hashable, CompiledRegion | InterimCall] = {}
        self._strings = [
            k for k, x in enumerate(specs) if x.dtype is dtypes.string and convention.grants_files
        ]
        self._has_plugin_ops = registry.has_plugin_ops and any(
            node.op.is_plugin for node in reachable(function.roots, {})
        )

    def call(self, values: Collection[Any]) -> list[Array]:
        """Takes a tensor, an array or anything else that the convention converts, for each spec."""
        if self.inline_cache and current() is PLAIN:
            # The guard is the one that `Region.run` builds. For a small model, each call in Python counts.
            arrays: list[Array] = []
            guard: list[Hashable] = []
            for x in values:
                if type(x) is not ndarray:
                    if type(x) is not Tensor:
                        break
                    x = x._array
                arrays.append(x)
                guard += x.dtype, x.shape
            else:
                code = self.inline_cache.get(tuple(guard))
                try:
                    if code is not None and (results := code.run(arrays)) is not None:
                        return results
                except MemoryError:
                    pass
        try:
            return self._check_and_run(values)
        except MemoryError as error:
            raise out_of_memory(error) from None

    def rule_out_rehearsal(self) -> None:
        """An op calls it, so equal inputs say nothing of what the user wants."""
        self._rehearsal = None

    def run_as_step(self, *arguments: Array) -> list[Array]:
        """`run`, with a number of its own for the kernels that users write."""
        return in_new_step(self.run, *arguments) if self._has_plugin_ops else self.run(*arguments)

    def _run_first(self, *arguments: Array) -> list[Array]:
        self.run = self._warm_up
        return as_first_call(self.run, *arguments)

    def _check_and_run(self, values: Collection[Any]) -> list[Array]:
        convention = self.convention
        arguments = [*map(ArgumentSpec.accept, self.specs, values, repeat(convention))]
        run = self.run_as_step if self._has_plugin_ops else self.run
        run = run if current() is PLAIN else partial(in_turn, run)
        results = with_fed_strings(run, arguments, self._strings) if self._strings else run(*arguments)
        if type(results) is not FreshArrays:
            return [x.copy() for x in results] if convention.copies_results else results
        region = self.partitioned.only_region if self.partitioned else None
        if region and region.is_guarded_by_shapes_alone and not region.observer:
            self.inline_cache = region.inline_cache
        return results


def with_graph_optimizers(
    function: Function, feed_shapes: Sequence[Shape], fetches: Sequence[str]
) -> Function:
    """A prepared function, as the optimizers that users have registered would have it."""
    if not registry.optimizers:
        return function
    from tailrace.runtime.optimizing import optimized

    return optimized(function, feed_shapes, fetches)


def declared_shape(tensor: Output) -> Shape:
    return tensor.node.attrs["shape"] if tensor.node.role is OpRole.PLACEHOLDER else None
