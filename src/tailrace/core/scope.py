"""Where the calling thread's or task's ops go.

An op passes through the layers, such as tapes, from the newest to the oldest. It ends at the base,
which runs it, queues it or adds it to a graph. Unless something changes that, the scope is PLAIN,
and ops can tell so with one comparison.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias, TypeVar

from tailrace.core.bound_op import BoundOp
from tailrace.core.eager_execution import run_eagerly
from tailrace.core.process.with_blocks import block, setting
from tailrace.core.tensor import Tensor

_Result = TypeVar("_Result")

# Takes the op, its flat inputs and a suggested name; gives the flat outputs.
Handler: TypeAlias = Callable[[BoundOp, Sequence[Tensor], str | None], Sequence[Tensor]]


class Layer(Protocol):
    def around(self, proceed: Handler, /) -> Handler:
        """A handler that sees each op, and passes it, or others in its place, to `proceed`."""


class Scheduler:
    """A base that may queue or cancel ops. Each method does what this module's function of its name says."""

    __slots__ = ()

    def wait_for_queue(self) -> None:
        raise NotImplementedError

    def in_turn(self, run: Callable[..., _Result], *arguments: Any) -> _Result:
        raise NotImplementedError

    def unqueued(self, run: Callable[..., _Result], *arguments: Any) -> _Result:
        raise NotImplementedError


class Scope:
    __slots__ = ("base", "device", "graph", "handler", "layers", "literal")

    def __init__(
        self,
        base: Handler,
        literal: Callable[[Tensor], Tensor],
        graph: Any = None,
        device: str = "",
        layers: tuple[Layer, ...] = (),
    ) -> None:
        self.base = base
        self.literal = literal  # Makes a new constant the base's own.
        self.graph = graph  # under construction
        self.device = device  # as requested, so perhaps only part of a name
        self.layers = layers
        for layer in layers:
            base = layer.around(base)
        self.handler = base

    def replace(self, **changes: Any) -> "Scope":
        fields = {name: getattr(self, name) for name in ("base", "literal", "graph", "device", "layers")}
        changed = Scope(**fields | changes)
        return PLAIN if changed.handler is run_eagerly and not changed.device else changed


PLAIN = Scope(run_eagerly, Tensor.as_tensor)
_scope = setting("scope", PLAIN)
current, switch = _scope.get, _scope.set


@block
def entered(scope: Scope) -> Iterator[Scope]:
    token = _scope.set(scope)
    try:
        yield scope
    finally:
        _scope.reset(token)


def wait_for_queue() -> None:
    """Call this before using state directly, since ops that the base has queued may yet change it."""
    if isinstance(base := current().base, Scheduler):
        base.wait_for_queue()


def in_turn(run: Callable[..., _Result], *arguments: Any) -> _Result:
    """Do work that is not an op as the base would do one: after what is queued, and cancellably."""
    return base.in_turn(run, *arguments) if isinstance(base := current().base, Scheduler) else run(*arguments)


def unqueued(run: Callable[..., _Result], *arguments: Any) -> _Result:
    """Wait for the calling thread's queue, and run the call's ops on this thread, which can undo them."""
    return (
        base.unqueued(run, *arguments) if isinstance(base := current().base, Scheduler) else run(*arguments)
    )


def with_layer(layer: Layer) -> AbstractContextManager[Scope]:
    return entered(current().replace(layers=(*current().layers, layer)))


class _Interceptor:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    def around(self, proceed: Handler) -> Handler:
        return self._handler


@block
def intercept(handler: Handler) -> Iterator[Handler]:
    """Send every op to the handler. Yields the handler that it replaces."""
    outer = current().handler
    with with_layer(_Interceptor(handler)):
        yield outer
