"""From a Python call to an executable: what traced, concrete, loaded and wrapped functions share.

Matching arguments to a trace is slow, so each function remembers, for each way in which it has been called,
the trace and the positions of its tensors among the arguments.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from numpy import ndarray

from tailrace.core import dtypes, nest
from tailrace.core.caches import BoundedCache
from tailrace.core.dispatch import convert_to_tensor
from tailrace.core.dtypes import Array, DType
from tailrace.core.eager_execution import default_context, foreign_router
from tailrace.core.errors import OpError
from tailrace.core.scope import PLAIN, current
from tailrace.core.tensor import Tensor, constant
from tailrace.graph.build.symbolic import SymbolicTensor
from tailrace.graph.build.tracing import Closure

if TYPE_CHECKING:
    from tailrace.runtime.jit.executable import Executable

_MOST_SPELLINGS_KEPT = 4096
_LITERALS = frozenset({bool, int, str, type(None)})  # Not float, since 0.0 equals -0.0.

Bindings = BoundedCache[Hashable, Callable[[Collection[Any]], Any]]


def new_bindings() -> Bindings:
    return BoundedCache(_MOST_SPELLINGS_KEPT)


class GraphCallable:
    """Takes Python's arguments. A subclass says, in `_resolve`, which trace they reach."""

    name: str
    runs_eagerly = False
    _bindings: Bindings

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        values = (*args, *kwargs.values()) if kwargs else args
        spelling: list[Any] = [*kwargs]
        for x in values:
            if (kind := type(x)) is Tensor:
                spelling += x.dtype, x._array.shape
            elif kind is ndarray:
                spelling += x.dtype, x.shape
            elif kind in _LITERALS:
                spelling += kind, x
            else:
                return self._bind_and_call(args, kwargs, None)
        call = self._bindings.get(key := tuple(spelling))
        if call is None or self.runs_eagerly:
            return self._bind_and_call(args, kwargs, key)
        try:
            return call(values)
        except OpError as error:
            raise self._located(error) from None

    def _resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple["TracedCallable", list[Tensor]]:
        """The trace that takes these arguments, and the tensors to pass to it."""
        raise NotImplementedError

    def _unresolved(self, error: Exception, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise self._located(error) if isinstance(error, OpError) else error from None

    def _located(self, error: OpError) -> OpError:
        return error.at(f"function {self.name!r}")

    def _bind_and_call(self, args: Sequence[Any], kwargs: dict[str, Any], key: Hashable) -> Any:
        try:
            trace, tensors = self._resolve(args, kwargs)
        except (OpError, TypeError) as error:
            return self._unresolved(error, args, kwargs)
        if key is not None and not trace.belongs_to_a_graph:
            with suppress(OpError, TypeError):
                self._bind(key, args, kwargs, trace, tensors)
        try:
            return trace.call_with(tensors)
        except OpError as error:
            raise self._located(error) from None

    def _bind(
        self,
        key: Hashable,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        trace: "TracedCallable",
        tensors: Sequence[Tensor],
    ) -> None:
        """Remember the call, if its tensors and arrays reach the trace as they are."""
        from tailrace.runtime.jit.executable import reordered

        values = [_marker(x) for x in (*args, *kwargs.values())]
        positions = {id(x): k for k, x in enumerate(values) if type(x) is Tensor}
        if len(positions) != len(tensors) or {values[k].dtype for k in positions.values()} != {
            x.dtype for x in tensors
        }:
            return
        again, markers = self._resolve(
            values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True))
        )
        if again is trace and all(id(x) in positions for x in markers):
            self._bindings.put(
                key, reordered(trace.call_with, [positions[id(x)] for x in markers], len(values))
            )


def _marker(value: Any) -> Any:
    """A tensor that is like the value, and that can be told from any other argument."""
    if type(value) is ndarray:
        return Tensor(value, dtypes.from_numpy(value.dtype))
    return Tensor(value._array, value.dtype) if type(value) is Tensor else value


class TracedCallable(GraphCallable):
    """One that has a single trace."""

    closure: Closure

    @cached_property
    def _bindings(self) -> Bindings:  # type: ignore[override]
        return new_bindings()

    @cached_property
    def belongs_to_a_graph(self) -> bool:
        """It has captured tensors of the graph that it was traced in, and so can be called only there."""
        return any(isinstance(x, SymbolicTensor) for x in self.closure.captures)

    @cached_property
    def executable(self) -> "Executable":
        """What runs when no tape, trace or device has to see the call."""
        from tailrace.runtime.jit.eager import executable_for
        from tailrace.runtime.jit.executable import CallingConvention

        convention = CallingConvention(_own_array, False, self.closure.is_called_by_user)
        return executable_for(self.closure.closed, default_context, convention)

    @cached_property
    def _pack(self) -> Callable[[list[Array]], Any]:
        closure = self.closure
        types = [x.dtype for x in closure.function.results]
        if closure.structure is nest.LEAF and types:
            return lambda arrays, dtype=types[0]: Tensor(arrays[0], dtype)  # type: ignore[misc]
        return lambda arrays: closure.pack([*map(Tensor, arrays, types)])

    def call_with(self, values: Collection[Any]) -> Any:
        """Takes a tensor or an array for each parameter, of that parameter's dtype."""
        if current() is not PLAIN or (foreign_router.is_provided and self._involves_another_device(values)):
            return self.closure([x if type(x) is Tensor else convert_to_tensor(x) for x in values])
        return self._pack(self.executable.call(values))

    def _involves_another_device(self, values: Collection[Any]) -> bool:
        inputs = [*(x for x in values if isinstance(x, Tensor)), *self.closure.captures]
        return foreign_router.get().is_needed(self.closure.call_op, inputs)


def _own_array(value: Any, dtype: DType) -> Array:
    """A tensor's array never changes, but the caller's may, and the results could share its memory."""
    return (value if isinstance(value, Tensor) else constant(value, dtype))._array
