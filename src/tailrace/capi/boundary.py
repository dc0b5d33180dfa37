"""Where calls from C arrive. This module, and those that import it, work only inside the library.

    @exported
    def TF_OperationInputListLength(operation: Operation, name: str) -> int: ...

An exported function has its C name and parameters, less the status. Its annotations say how they are
converted: a class stands for a handle to one of its objects, and `Pointer` for a value as cffi has it.
Whatever it raises becomes the status, so no exception reaches C.

A handle is a number that is never used again, so a null, deleted or mistaken one is an error and no crash.
"""

import importlib
import itertools
import sys
import traceback
import types
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias, TypeVar, get_args

from _tailrace_capi import ffi, lib

from tailrace.capi import table
from tailrace.core import errors
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError, OpError

__all__ = ["ffi", "lib"]

Pointer: TypeAlias = Any
_Object = TypeVar("_Object")
_Function = TypeVar("_Function", bound=Callable[..., Any])

NULL: Pointer = ffi.NULL
implementations: dict[str, Callable[..., Any]] = {}  # by their C names
_addresses = itertools.count(1 << 16, 16)
_objects: dict[Pointer, Any] = {}
_texts: dict[Pointer, dict[str, Pointer]] = {}  # The C strings that last as long as each handle.


def load(module: str, fingerprint: str) -> None:
    """C calls this before the first of the module's functions."""
    if fingerprint != table.fingerprint():
        raise FailedPreconditionError(
            "the library was built for another version of tailrace", fix="run `tailrace c-config` again"
        )
    importlib.import_module(f"tailrace.capi.calls.{module}")


def release(address: int) -> None:
    """C calls this when it is done with memory that Python has lent it."""
    drop(ffi.cast("void*", address), object)


def new_handle(value: object) -> Pointer:
    _objects[handle := ffi.cast("void*", next(_addresses))] = value
    return handle


def is_live(handle: Pointer) -> bool:
    return handle in _objects


def lookup(kind: type[_Object], handle: Pointer) -> _Object:
    if isinstance(value := _objects.get(handle), kind):
        return value
    state = "null" if not handle else "deleted" if value is None else "something else"
    raise InvalidArgumentError(f"the {ffi.typeof(handle).item.cname.removeprefix('struct ')} is {state}")


def drop(handle: Pointer, kind: type[_Object]) -> _Object | None:
    """End a handle, and give its object. One that is null or has ended gives None."""
    if not isinstance(_objects.get(handle), kind):
        return None
    _texts.pop(handle, None)
    return _objects.pop(handle, None)


def text(pointer: Pointer) -> str:
    if not pointer:
        raise InvalidArgumentError("a string is null")
    return ffi.string(pointer).decode(errors="surrogateescape")


def encoded(value: str) -> bytes:
    return value.encode(errors="surrogateescape")


def kept_text(owner: Pointer, value: str) -> Pointer:
    kept = _texts.setdefault(owner, {})
    return kept.get(value) or kept.setdefault(value, ffi.new("char[]", encoded(value)))


class Unfinished:
    """Something that is put together by calls that have no status. Their first error waits here."""

    error: OpError | None = None


# For the annotations that do not stand for handles. `values` adds more.
FROM_C: dict[Any, Callable[[Any], Any] | None] = {
    Pointer: None,
    int: None,
    float: None,
    bool: bool,
    str: text,
}
TO_C: dict[Any, Callable[[Any], Any] | None] = dict.fromkeys([Pointer, int, bool, None])


def exported(function: _Function) -> _Function:
    export(function.__name__, function)
    return function


def export_deleter(name: str, kind: type) -> None:
    """For objects that need nothing more than to be forgotten."""

    def delete(handle: Pointer) -> None:
        drop(handle, kind)

    export(name, delete)


def export(name: str, function: Callable[..., Any]) -> None:
    declared, implementations[name] = table.functions()[name], function
    *annotations, returns = function.__annotations__.values()
    kinds = [x.type for x in declared.parameters]
    status = kinds.index(table.STATUS) if declared.status else None
    conversions = [(k, convert) for k, x in enumerate(annotations) if (convert := _from_c(x))]
    to_c, failure = TO_C.get(returns, new_handle), _failure(declared)

    def call(*arguments: Any) -> Any:
        try:
            values = [*arguments]
            if status is not None:
                del values[status]
            for k, convert in conversions:
                values[k] = convert(values[k])
            result = function(*values)
            if returns is str:
                return kept_text(arguments[0], result)
            return to_c(result) if to_c else result
        except BaseException as error:
            _report(_as_op_error(error), name, NULL if status is None else arguments[status], arguments)
            _free_locals(error)
            return failure

    ffi.def_extern(f"py_{name}")(call)


def _from_c(annotation: Any) -> Callable[[Any], Any] | None:
    if isinstance(annotation, types.UnionType):
        convert: Any = _from_c(get_args(annotation)[0])
        return lambda pointer: convert(pointer) if pointer else None
    return FROM_C.get(annotation, partial(lookup, annotation))


def _failure(declared: table.Function) -> Any:
    if declared.result == "void":
        return None
    kind = ffi.typeof(declared.result).kind
    if kind == "struct":
        return ffi.new(f"{declared.result}*")[0]
    return NULL if kind == "pointer" else int(declared.failure)


def _as_op_error(error: BaseException) -> OpError:
    if isinstance(error, OpError):
        return error
    if isinstance(error, MemoryError | RecursionError):
        return errors.ResourceExhaustedError(repr(error))
    if isinstance(error, KeyboardInterrupt):
        return errors.CancelledError("the call was interrupted")
    return errors.InternalError(f"tailrace raised {error!r}")


def _free_locals(error: BaseException | None) -> None:
    """An error and its frames often form a cycle, which would put off the client's deallocators."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error.__traceback__, error = None, error.__context__


def _report(error: OpError, name: str, status: Pointer, arguments: tuple[Any, ...]) -> None:
    if status:
        set_status(status, error)
    elif arguments and isinstance(first := _objects.get(arguments[0]), Unfinished):
        first.error = first.error or error
    else:
        with suppress(Exception):
            print(f"libtensorflow: {name}: {error}", file=sys.stderr)


def set_status(status: Pointer, error: OpError) -> None:
    lib.TF_SetStatus(status, error.error_code, error.message.replace("\0", "\\0").encode(errors="replace"))


def error_in(status: Pointer) -> OpError | None:
    if not (code := lib.TF_GetCode(status)):
        return None
    return errors.exception_type_from_error_code(code)(text(lib.TF_Message(status)))


def with_status(callback: Callable[[Pointer], _Object]) -> _Object:
    """Call the client's code with a fresh status, and raise what it sets."""
    status = lib.TF_NewStatus()
    try:
        result = callback(status)
        if error := error_in(status):
            raise error
        return result
    finally:
        lib.TF_DeleteStatus(status)
