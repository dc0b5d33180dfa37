"""`while` and `for`."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from tailrace.api.autograph.experimental import LoopOptions
from tailrace.api.autograph.staging.branches import Thunk, if_, staged_if
from tailrace.api.autograph.staging.graph_loop import GraphLoop, unknown_like
from tailrace.api.autograph.staging.iterables import Counted, counted, is_stream
from tailrace.api.autograph.staging.state import State, Variable
from tailrace.api.autograph.staging.values import condition, is_staged
from tailrace.core.dispatch import convert_to_tensor
from tailrace.core.errors import UnimplementedError
from tailrace.core.opdef import Effect
from tailrace.core.scope import current
from tailrace.core.tensor import Tensor


def _never() -> bool:
    return False


def while_(
    test: Thunk,
    body: Thunk,
    state: Callable[[], State],
    stopped: Thunk = _never,
    options: Callable[[], LoopOptions] = LoopOptions,
    test_binds: bool = False,
) -> None:
    """Turns are Python's for as long as the condition is, and the graph's from then on."""
    graph = current().graph

    def goes_on() -> Any:
        holds: Any = False

        def evaluate() -> None:
            nonlocal holds
            holds = condition(x, "a while loop") if is_staged(x := test()) else bool(x)

        def assigned() -> State:
            return State([*(state().places if test_binds else ()), Variable(lambda: holds, onward=True)])

        if_(stopped(), _never, evaluate, assigned)
        return holds

    while True:
        before = len(graph.nodes) if graph else 0
        if is_staged(holds := goes_on()):
            break
        if not holds:
            return
        body()
    added = islice(reversed(graph.nodes.values()), len(graph.nodes) - before)
    is_pure = not (test_binds or any(node.effect is Effect.WRITES for node in added))
    loop = GraphLoop(state(), options(), body)
    loop.require_a_turn(lambda: holds)
    if is_pure:
        loop.run((), goes_on, lambda: body() or ())
        return

    def turn(_: Tensor) -> tuple[Any]:
        body()
        return (goes_on(),)

    # The test must run just once before each turn, so its outcome is a variable of the loop.
    loop.run((holds,), lambda holds: holds, turn)


def for_(
    iterable: Any,
    body: Callable[[Any], None],
    state: Callable[[], State],
    stopped: Thunk = _never,
    options: Callable[[], LoopOptions] = LoopOptions,
) -> None:
    if items := counted(iterable):
        _for_counted(items, body, state(), stopped, options())
        return
    if is_stream(iterable) and hasattr(iterable := iter(iterable), "get_next_as_optional"):
        _for_stream(iterable, body, state(), stopped, options())
        return
    for item in iterable:
        body(item)
        if is_staged(flag := stopped()):
            raise UnimplementedError(
                "a loop over Python's values cannot break or return on a tensor's condition",
                fix="loop over a tensor, such as tr.range(n)",
            ).also(NotImplementedError)
        if flag:
            break


def _for_counted(
    items: Counted, body: Callable[[Any], None], state: State, stopped: Thunk, options: LoopOptions
) -> None:
    def test(number: Tensor) -> Tensor:
        return items.includes(number) if stopped is _never else items.includes(number) & ~stopped()

    def turn(number: Tensor) -> tuple[Tensor]:
        body(items.item(number))
        return (number + items.step,)

    start = convert_to_tensor(items.start, dtype_hint=getattr(items.limit, "dtype", None))
    loop = GraphLoop(state, options, lambda: turn(unknown_like(start)))
    loop.require_a_turn(lambda: items.includes(start))
    loop.run((start,), test, turn)


def _for_stream(
    iterator: Any, body: Callable[[Any], None], state: State, stopped: Thunk, options: LoopOptions
) -> None:
    """No element is fetched before its turn, so after a break the iterator goes on with the next one."""

    def turn(_: Tensor, has_run: Tensor) -> tuple[Tensor, Tensor]:
        element = iterator.get_next_as_optional()
        has_value = element.has_value()
        staged_if(has_value, lambda: body(element.get_value()), _never, state)
        return has_value & ~convert_to_tensor(stopped()), has_run | has_value

    loop = GraphLoop(state, options, lambda: body(iterator.get_next_as_optional().get_value()))
    start = convert_to_tensor(True), convert_to_tensor(False)
    _, has_run = loop.run(start, lambda goes_on, _: goes_on, turn, keeps_shapes=False)
    loop.require_a_turn(lambda: has_run)
