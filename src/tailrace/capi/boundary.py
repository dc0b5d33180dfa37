"""Where calls from C arrive. This module, and those that import it, work only inside the library.

    @exported
    def TF_OperationInputListLength(operation: Operation, name: str) -> int: ...

An exported function has its C name and parameters, less the status. Its annotations say how they are
converted: a class stands for a handle to one of its objects, and `Pointer` for a value as cffi has it.
Whatever it raises becomes the status, so no exception reaches C. `Calls` declares those functions that only
make, delete or pass on to the object behind a handle.

A handle is a number that is never used again, so a null, deleted or mistaken one is an error and no crash.
"""

import importlib
import itertools
import sys
import traceback
import types
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar, get_args

from _tailrace_capi import ffi, lib

from tailrace.capi import table
from tailrace.core import errors
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError, OpError
from tailrace.core.process import thread_limit

__all__ = ["ffi", "lib"]

Pointer: TypeAlias = Any
_Object = TypeVar("_Object")
_Function = TypeVar("_Function", bound=Callable[..., Any])

NULL: Pointer = ffi.NULL
implementations: dict[str, Callable[..., Any]] = {}  # by their C names
VOID_POINTER = ffi.typeof("void*")
addresses = itertools.count(1 << 16, 16)
objects: dict[Pointer, Any] = {}
texts: dict[Pointer, dict[str, Pointer]] = {}  # The C strings that last as long as each handle.
# By the class of a record that C has made. Each puts the object that the record stands for in its place.
replayers: dict[type, Callable[[Pointer, Any], None]] = {}


def load(module: str, fingerprint: str) -> None:
    """C calls this before the first of the module's functions."""
    if fingerprint != table.fingerprint():
        raise FailedPreconditionError(
            "the library was built for another version of tailrace", fix="run `tailrace c-config` again"
        )
    thread_limit.load_numpy()
    importlib.import_module(f"tailrace.capi.calls.{module}")


def release(address: int) -> None:
    """C calls this when it is done with memory that Python has lent it."""
    drop(ffi.cast("void*", address), object)


def new_handle(value: object) -> Pointer:
    objects[handle := ffi.cast(VOID_POINTER, next(addresses))] = value
    return handle


def is_live(handle: Pointer) -> bool:
    return handle in objects


def _find(handle: Pointer) -> object:
    if replay := replayers.get(type(value := objects.get(handle))):
        replay(handle, value)
        return objects.get(handle)
    return value


def lookup(kind: type[_Object], handle: Pointer) -> _Object:
    if isinstance(value := objects.get(handle), kind) or isinstance(value := _find(handle), kind):
        return value
    state = "null" if not handle else "deleted" if value is None else "something else"
    raise InvalidArgumentError(f"the {ffi.typeof(handle).item.cname.removeprefix('struct ')} is {state}")


def drop(handle: Pointer, kind: type[_Object]) -> _Object | None:
    """End a handle, and give its object. One that is null or has ended gives None."""
    if not (isinstance(objects.get(handle), kind) or isinstance(_find(handle), kind)):
        return None
    if texts:
        texts.pop(handle, None)
    return objects.pop(handle, None)


def text(pointer: Pointer) -> str:
    if not pointer:
        raise InvalidArgumentError("a string is null")
    return decoded(ffi.string(pointer))


def decoded(value: bytes) -> str:
    return value.decode("utf-8", "surrogateescape")


def encoded(value: str) -> bytes:
    return value.encode(errors="surrogateescape")


def kept_text(owner: Pointer, value: str) -> Pointer:
    kept = texts.setdefault(owner, {})
    return kept.get(value) or kept.setdefault(value, ffi.new("char[]", encoded(value)))


class Unfinished:
    """Something that is put together by calls that have no status. Their first error waits here."""

    error: OpError | None = None

    def postpone(self, raised: BaseException) -> None:
        self.error = self.error or _as_op_error(raised)
        _free_locals(raised)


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


class Calls:
    """Exports the plain calls on one class's handles. `takes` and `gives` are annotations."""

    def __init__(self, kind: type) -> None:
        self._kind = kind

    def constructor(self, name: str, *takes: Any) -> None:
        export(name, lambda *arguments: self._kind(*arguments), [*takes, self._kind])

    def deleter(self, name: str) -> None:
        """For objects that need nothing more than to be forgotten."""
        kind = self._kind

        def delete(handle: Pointer) -> None:
            drop(handle, kind)

        export(name, delete)

    def getter(self, name: str, attribute: str, gives: Any) -> None:
        export(name, lambda target: getattr(target, attribute), [self._kind, gives])

    def setter(self, name: str, attribute: str, takes: Any) -> None:
        export(name, lambda target, value: setattr(target, attribute, value), [self._kind, takes, None])

    def method(self, name: str, method: str, *takes: Any, gives: Any = None) -> None:
        def call(target: Any, *arguments: Any) -> Any:
            result = getattr(target, method)(*arguments)
            return None if gives is None else result

        export(name, call, [self._kind, *takes, gives])


def export(name: str, function: Callable[..., Any], signature: Sequence[Any] = ()) -> None:
    """`signature` stands in for the annotations of its parameters and its result."""
    declared, implementations[name] = table.functions()[name], function
    *annotations, returns = signature or function.__annotations__.values()
    names: dict[str, Any] = {
        "function": function,
        "find": objects.get,
        "lookup": lookup,
        "kept_text": kept_text,
    }
    names |= {"to_c": TO_C.get(returns, new_handle), "fail": partial(_fail, declared, _failure(declared))}
    parameters = [f"a{k}" for k in range(len(declared.parameters))]
    status = next(
        (a for a, x in zip(parameters, declared.parameters, strict=True) if x.type == table.STATUS), None
    )
    values = [a for a in parameters if a != status]
    for k, (a, annotation) in enumerate(zip(values, annotations, strict=bool(signature))):
        if annotation not in FROM_C and isinstance(annotation, type):
            names[f"c{k}"], values[k] = (
                annotation,
                f"x if isinstance(x := find({a}), c{k}) else lookup(c{k}, {a})",
            )
        elif convert := _from_c(annotation):
            names[f"c{k}"], values[k] = convert, f"c{k}({a})"
    result = f"function({', '.join(values)})"
    result = f"kept_text(a0, {result})" if returns is str else f"to_c({result})" if names["to_c"] else result
    exec(_entry(", ".join(parameters), result, status, "a0" if parameters else None), names)
    call: Any = names["call"]
    call.__code__ = call.__code__.replace(co_name=name)  # Its own, since Python tunes code to its globals.
    ffi.def_extern(f"py_{name}")(call)


@cache
def _entry(parameters: str, result: str, status: str | None, first: str | None) -> types.CodeType:
    """Written out for each signature, since a loop over the arguments would cost more than most calls do."""
    source = f"""
def call({parameters}):
    try:
        return {result}
    except BaseException as error:
        return fail(error, {status}, {first})
"""
    return compile(source, "<a call from C>", "exec")


def _from_c(annotation: Any) -> Callable[[Any], Any] | None:
    if isinstance(annotation, types.UnionType):
        convert: Any = _from_c(get_args(annotation)[0])
        return lambda pointer: convert(pointer) if pointer else None
    return FROM_C.get(annotation, partial(lookup, annotation))


def _failure(declared: table.CFunction) -> Any:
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


def _fail(declared: table.CFunction, result: Any, raised: BaseException, status: Pointer, first: Any) -> Any:
    error = _as_op_error(raised)
    if status:
        set_status(status, error)
    elif not declared.status and isinstance(target := _find(first), Unfinished):
        target.postpone(raised)
    else:
        with suppress(Exception):
            print(f"libtensorflow: {declared.name}: {error}", file=sys.stderr)
    _free_locals(raised)
    return result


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
