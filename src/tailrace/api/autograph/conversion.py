"""Decide which callables to convert, and convert each code object once.

`converted` is the entry point for whatever traces a user's function. The converter itself is imported only
when some function needs it.
"""

import dis
import inspect
import os
import sys
import weakref
from collections.abc import Callable
from functools import cache, partial
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from tailrace.api.autograph.status import (
    DISABLED,
    ControlStatus,
    Feature,
    Options,
    Status,
    control_status_ctx,
    with_status,
)
from tailrace.api.autograph.syntax import RUNTIME
from tailrace.core.errors import OperatorNotAllowedInGraphError, OpError
from tailrace.core.scope import current

# As in TensorFlow, calls into these are not followed. They need no conversion, and it would take time.
_LIBRARIES = tuple(
    f"{name}."
    for name in (
        *("tailrace", "tailrace_standin", "tensorflow", "keras", "tf_keras", "tensorflow_probability"),
        *("tensorflow_datasets.core", "numpy", "pandas", "matplotlib", "PIL", "absl.logging", "mock", "ipdb"),
    )
)
_STANDARD_LIBRARY = (os.path.dirname(os.__file__), "<frozen ")
_WORTH_CONVERTING = frozenset(
    number
    for name, number in dis.opmap.items()
    if name.startswith(("CALL", "MAKE_FUNCTION", "FOR_ITER", "UNARY_NOT")) or "JUMP" in name
)
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_WRAPPER = with_status(DISABLED, print).__code__

# By the identity of the original, since equal code may come from different files.
_conversions: dict[tuple[int, bool], CodeType | str | None] = {}


def converted(function: Callable[..., Any], by_default: bool = True) -> Callable[..., Any]:
    """The function with its control flow converted, unless the caller runs with AutoGraph turned off.

    Without `by_default`, it is converted only if the caller is.
    """
    return tf_convert(function, control_status_ctx(), by_default)


def tf_convert(
    f: Callable[..., Any], ctx: ControlStatus, convert_by_default: bool = True, user_requested: bool = False
) -> Callable[..., Any]:
    """As `converted`, for a status that was noted earlier. What the user requests may be in a library."""
    if ctx.status is Status.DISABLED or (ctx.status is Status.UNSPECIFIED and not convert_by_default):
        return with_status(ctx, f)
    enabled = ControlStatus(Status.ENABLED, ctx.options)
    return with_status(enabled, _convert(f, ctx.options, user_requested), like=f)


def _convert(target: Any, options: Options, is_requested: bool = False) -> Any:
    kind = type(target)
    if kind is FunctionType:
        return _convert_function(target, options, is_requested)
    if kind is MethodType:
        function = _convert(target.__func__, options, is_requested)
        return target if function is target.__func__ else MethodType(function, target.__self__)
    if kind is partial:
        return partial(_convert(target.func, options, is_requested), *target.args, **target.keywords)
    method = next((vars(base)["__call__"] for base in kind.__mro__ if "__call__" in vars(base)), None)
    if type(method) is not FunctionType or isinstance(target, type):
        return target
    function = _convert_function(method, options, is_requested)
    return target if function is method else MethodType(function, target)


def _convert_function(function: FunctionType, options: Options, is_requested: bool) -> FunctionType:
    if _is_left_alone(function, is_requested):
        return function
    code = converted_code(function, options)
    if not isinstance(code, CodeType):
        return function
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells[RUNTIME] = _runtime(options)
    closure = tuple(cells[name] for name in code.co_freevars)
    made = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    made.__kwdefaults__, made.__qualname__ = function.__kwdefaults__, function.__qualname__
    return made


def _is_left_alone(function: FunctionType, is_requested: bool) -> bool:
    """A wrapper has the module of what it wraps, so a library's decorator does not hide the user's code."""
    code, module = function.__code__, f"{function.__module__}."
    if module.startswith("tailrace." if is_requested else _LIBRARIES):
        return True
    return module.partition(".")[0] in sys.stdlib_module_names and code.co_filename.startswith(
        _STANDARD_LIBRARY
    )


def converted_code(function: FunctionType, options: Options) -> CodeType | str | None:
    """Or why it cannot be converted, or None if that would change nothing."""
    code, lists = function.__code__, Feature.LISTS in options.features
    if (key := (id(code), lists)) not in _conversions:
        conversion = _translate(code, function.__globals__, lists)
        weakref.finalize(code, _conversions.pop, key, None).atexit = False
        _conversions[key] = conversion
    return _conversions[key]


def _translate(code: CodeType, namespace: dict[str, Any], lists: bool) -> CodeType | str | None:
    if code.co_flags & _SUSPENDS:
        return "it is a generator or a coroutine"
    is_plain = not lists and _WORTH_CONVERTING.isdisjoint(code.co_code[::2])
    if code is _WRAPPER or RUNTIME in code.co_freevars or is_plain:
        return None
    from tailrace.api.autograph.syntax.rewriting import rewritten
    from tailrace.api.autograph.syntax.source import Unconvertible

    try:
        return rewritten(code, namespace, lists).compiled()
    except Unconvertible as cause:
        return str(cause)
    except RecursionError:
        return "it is nested too deeply"


@cache
def _runtime(options: Options) -> CellType:
    """What converted code knows as `ag__`."""
    from tailrace.api.autograph.staging import operators

    names = operators(options.features)
    builtins = names.pop("builtins")

    def call(target: Any) -> Any:
        if (overload := builtins.get(id(target))) is not None:
            return overload
        if current().graph is None or not options.recursive or control_status_ctx().status is Status.DISABLED:
            return target
        return _convert(target, options)

    return CellType(SimpleNamespace(call=call, **names))


def explain(error: OpError) -> None:
    """If Python wanted a tensor's value in a function that was not converted, say why it was not."""
    traceback, frame = error.__traceback__, None
    while traceback and isinstance(error, OperatorNotAllowedInGraphError):
        if not f"{traceback.tb_frame.f_globals.get('__name__')}.".startswith("tailrace."):
            frame = traceback.tb_frame
        traceback = traceback.tb_next
    tried = [_conversions.get((id(frame.f_code), lists)) for lists in (False, True)] if frame else []
    if frame and (cause := next((x for x in tried if isinstance(x, str)), None)):
        error.fix = (
            f"AutoGraph could not convert {frame.f_code.co_name!r}, as {cause}; use cond and while_loop"
        )
