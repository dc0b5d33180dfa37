"""From a Python call to a trace: what traced, concrete, loaded and wrapped functions share.

Matching arguments to a trace is slow. So each function remembers, for each spelling of a call (its keywords,
containers, Python values, dtypes and shapes), the trace and the positions of its tensors among the values.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from typing import Any

from numpy import asarray, generic, ndarray

from tailrace.api.distribute.context import active_part
from tailrace.core import dtypes
from tailrace.core.caches import BoundedCache
from tailrace.core.errors import OpError
from tailrace.core.opdef import reordered
from tailrace.core.tensor import Tensor
from tailrace.graph.build.tracing import Closure

_MOST_SPELLINGS_KEPT = 4096
_MOST_NESTED_VALUES = 4096
_LITERALS = frozenset({bool, int, str, bytes, type(None)})
_SCALARS = _LITERALS | {float}  # A list of these is probably data, and may be long.
_TENSOR_LIKE = Tensor | ndarray | generic
_active_part = active_part.get


class CallCache(BoundedCache[Hashable, Callable[[Collection[Any]], Any] | None]):
    """None marks a spelling that has to be matched each time, as when its arrays are converted."""

    __slots__ = ("generation",)

    def __init__(self) -> None:
        super().__init__(_MOST_SPELLINGS_KEPT)
        self.generation = 0

    def invalidate(self) -> None:
        self.generation += 1
        self.clear()


class GraphCallable:
    """Takes Python's arguments. A subclass says, in `_resolve`, which trace they reach."""

    name: str
    runs_eagerly = False
    _call_cache: CallCache

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        values = [*args, *kwargs.values()] if kwargs else [*args]  # It grows by the items of containers.
        spelling: list[Any] = [*kwargs, len(args), _active_part()]
        for x in values:
            if (kind := type(x)) is Tensor:
                spelling += x.dtype, x._array.shape
            elif kind is ndarray:
                spelling += x.dtype, x.shape
            elif kind in _LITERALS:
                spelling += kind, x
            elif kind is float:
                spelling += kind, x.hex()  # 0.0 equals -0.0, and NaN equals nothing.
            elif kind is dict and len(values) < _MOST_NESTED_VALUES:
                spelling += kind, tuple(x)
                values += x.values()
            elif (kind is tuple or (kind is list and x and type(x[0]) not in _SCALARS)) and (
                len(values) + len(x) < _MOST_NESTED_VALUES
            ):
                spelling += kind, len(x)
                values += x
            elif isinstance(x, generic):
                spelling += x.dtype, ()
            else:
                return self._match_and_call(args, kwargs, None)
        call = self._call_cache.get(key := tuple(spelling))
        if call is None or self.runs_eagerly:
            return self._match_and_call(args, kwargs, None if key in self._call_cache else key)
        try:
            return call(values)
        except OpError as error:
            raise self._located(error) from None

    def _resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Closure, list[Tensor]]:
        """The trace that takes these arguments, and the tensors to pass to it."""
        raise NotImplementedError

    def _unresolved(self, error: Exception, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(error, OpError):
            raise self._located(error) from None
        raise error

    def _located(self, error: OpError) -> OpError:
        return error.at(f"function {self.name!r}")

    def _has_mutable_default(self) -> bool:
        """If so, a call's spelling does not say all that it passes."""
        return False

    def _match_and_call(self, args: Sequence[Any], kwargs: dict[str, Any], key: Hashable) -> Any:
        generation = self._call_cache.generation
        try:
            closure, tensors = self._resolve(args, kwargs)
        except (OpError, TypeError) as error:
            return self._unresolved(error, args, kwargs)
        # If it has just been traced, that code may have changed the containers that the key describes.
        if key is not None and generation == self._call_cache.generation and not closure.belongs_to_a_graph:
            values = _values_of(args, kwargs)
            if sum(isinstance(x, _TENSOR_LIKE) for x in values) == len(tensors):
                positions = _positions(tensors, values) or self._probe(closure, args, kwargs)
                is_direct = len(positions) == len(tensors) and not self._has_mutable_default()
                call = reordered(closure.__call__, positions, len(values)) if is_direct else None
                self._call_cache.put(key, call)
        try:
            return closure(tensors)
        except OpError as error:
            raise self._located(error) from None

    def _probe(self, closure: Closure, args: Sequence[Any], kwargs: dict[str, Any]) -> list[int]:
        """Match again with a new tensor for each array or tensor, to see where each one goes."""
        with suppress(OpError, TypeError):
            args, kwargs = _with_markers((args, kwargs))
            again, markers = self._resolve(args, kwargs)
            return _positions(markers, _values_of(args, kwargs)) if again is closure else []
        return []


def _values_of(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """In the order in which `__call__` lists them."""
    values = [*args, *kwargs.values()]
    for x in values:
        values += x.values() if type(x) is dict else x if type(x) in (list, tuple) else ()
    return values


def _positions(tensors: Sequence[Tensor], values: Sequence[Any]) -> list[int]:
    """Empty unless each of the tensors is a different one of the values."""
    by_identity = {id(x): k for k, x in enumerate(values)}
    positions = [by_identity[id(x)] for x in tensors if id(x) in by_identity]
    return positions if len(set(positions)) == len(tensors) else []


def _with_markers(value: Any) -> Any:
    if type(value) is dict:
        return {key: _with_markers(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_with_markers, value))
    if isinstance(value, ndarray | generic) and not value.dtype.hasobject:  # Objects may be of any type.
        return Tensor(asarray(value), dtypes.from_numpy(value.dtype))
    return Tensor(value._array, value.dtype) if isinstance(value, Tensor) else value
