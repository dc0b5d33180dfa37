"""Trace the functions that a dataset calls on its elements."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any, NamedTuple

from tailrace.api.autograph.conversion import converted
from tailrace.api.data.elements import Layout, common_spec, element_spec_of, normalized
from tailrace.api.functions.py_function import py_function
from tailrace.core.errors import InvalidArgumentError, invalid
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.build.tracing import trace
from tailrace.graph.nodes import Function

runs_eagerly = False  # `experimental.enable_debug_mode` sets it.


class Traced(NamedTuple):
    function: Function  # from flat tensors and then the captures, to flat tensors
    captures: Sequence[Tensor]
    result_spec: Any


def spread(function: Callable[..., Any], element: Any) -> Any:
    """A plain tuple is several arguments."""
    return function(*element) if type(element) is tuple else function(element)


def traced(function: Callable[..., Any], element_spec: Any, role: str) -> Traced:
    if not callable(function):
        raise invalid(f"{role} must be callable, but is {function!r}", also=TypeError)
    takes, gives = Layout(element_spec), list[Layout]()

    def run(*tensors: Tensor) -> list[Tensor]:
        result = spread(converted(function), takes.pack(tensors))
        try:
            result = normalized(tuple(result) if isinstance(result, list) else result)
        except InvalidArgumentError as error:
            raise error.also(TypeError).at(f"what {role} returns") from None
        gives[:] = gives or [Layout(element_spec_of(result))]
        return gives[0].flatten(result)

    def run_in_python(*tensors: Tensor) -> list[Tensor]:
        return py_function(run, tensors, gives[0].flat)

    name = f"Dataset_{role}_{getattr(function, '__name__', 'function')}"
    statics = [Static(x.dtype, x.shape.lengths) for x in takes.flat]
    for body in (run, run_in_python) if runs_eagerly else (run,):
        closure = copy_context().run(trace, name, body, statics)
    return Traced(closure.function, closure.captures, gives[0].spec)


def traced_with_state(
    function: Callable[..., Any], state_spec: Any, element_spec: Any, role: str, gives_pair: bool = False
) -> tuple[Traced, Any]:
    """A function of a state and an element, and the spec that its state has on every call.

    It gives the next state, or with `gives_pair` that and an element.
    """
    while True:
        step = traced(function, (state_spec, element_spec), role)
        if gives_pair and not (isinstance(step.result_spec, tuple) and len(step.result_spec) == 2):
            raise invalid(f"{role} must return the new state and an element", also=TypeError)
        following = step.result_spec[0] if gives_pair else step.result_spec
        relaxed = common_spec(state_spec, following, f"the states that {role} takes and gives")
        if relaxed == state_spec:
            return step, state_spec
        state_spec = relaxed
