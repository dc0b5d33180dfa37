"""From a Python call to an executable: what traced, concrete, loaded and wrapped functions share.

Matching arguments to a trace is slow, so each function remembers, for each way in which it has been called,
the trace and the positions of its tensors among the arguments.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from typing import Any

from numpy import ndarray

from tailrace.core import dtypes
from tailrace.core.caches import BoundedCache
from tailrace.core.errors import OpError
from tailrace.core.tensor import Tensor
from tailrace.graph.build.tracing import Closure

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

    def _resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Closure, list[Tensor]]:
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
            return trace(tensors)
        except OpError as error:
            raise self._located(error) from None

    def _bind(
        self,
        key: Hashable,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        trace: Closure,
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
                key, reordered(trace.__call__, [positions[id(x)] for x in markers], len(values))
            )


def _marker(value: Any) -> Any:
    """A tensor that is like the value, and that can be told from any other argument."""
    if type(value) is ndarray:
        return Tensor(value, dtypes.from_numpy(value.dtype))
    return Tensor(value._array, value.dtype) if type(value) is Tensor else value
