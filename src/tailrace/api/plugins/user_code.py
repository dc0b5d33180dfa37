"""The boundary between tensors and code that users wrote.

Tensors are never written to, and native code trusts their dtypes. So user code is given copies, which
it may change or keep, and what it gives back is checked and copied in turn.
"""

import inspect
import os
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tailrace.core import dtypes, errors
from tailrace.core.convert import to_array
from tailrace.core.dtypes import Array, DType
from tailrace.core.eager_execution import quiet
from tailrace.core.errors import InvalidArgumentError, OpError, invalid
from tailrace.core.opdef import as_array
from tailrace.core.tensor import Operand

# The codes that TensorFlow gives to what a `py_function` raises.
_CODES: dict[type[Exception], type[OpError]] = {
    ValueError: InvalidArgumentError,
    TypeError: InvalidArgumentError,
    StopIteration: errors.OutOfRangeError,
    MemoryError: errors.ResourceExhaustedError,
    NotImplementedError: errors.UnimplementedError,
}
_OWN_FILES = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep


def call(what: str, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Ops that the function uses run eagerly, unseen by any tape. Whatever it raises becomes an OpError."""
    try:
        return quiet().run(function, *arguments, **keywords)
    except OpError:
        raise
    except Exception as error:
        kind = next((ours for cls, ours in _CODES.items() if isinstance(error, cls)), errors.UnknownError)
        raise kind(f"{what} raised {type(error).__name__}: {error}{_origin(error)}") from error


def _origin(error: Exception) -> str:
    """The callers above drop the traceback, so the message has the part that matters."""
    frames = [x for x in traceback.extract_tb(error.__traceback__) if not x.filename.startswith(_OWN_FILES)]
    lines = traceback.format_list(frames if len(frames) <= 6 else [*frames[:3], *frames[-3:]])
    return "".join(["\n", *lines]).rstrip()


def wanted_attrs(what: str, function: Any, inputs: Sequence[str], attrs: Collection[str]) -> tuple[str, ...]:
    """The attributes that a function names after the inputs: all of them if it takes `**keywords`."""
    if not callable(function):
        raise invalid(f"{what} must be callable, but is {function!r}", also=TypeError)
    try:
        signature = None if isinstance(function, np.ufunc) else inspect.signature(function)
    except ValueError:  # Some built-in functions do not say.
        signature = None
    if signature is None:
        return ()
    try:
        taken = signature.bind_partial(*inputs).arguments
        takes_all = any(x.kind is x.VAR_KEYWORD for x in signature.parameters.values())
        wanted = [name for name in attrs if name not in taken and (takes_all or name in signature.parameters)]
        signature.bind(*inputs, **dict.fromkeys(wanted))
    except TypeError as error:
        raise invalid(
            f"{what} has the parameters {signature}, which do not fit the op: {error}",
            fix=f"take the inputs ({', '.join(inputs)}), and then any of the attributes ({', '.join(attrs)})",
            also=TypeError,
        ) from None
    return tuple(wanted)


def lent_attrs(attrs: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: _lent(attrs[name]) for name in names}


def _lent(value: Any) -> Any:
    """A function is known by its name."""
    if isinstance(value, tuple):
        return tuple(map(_lent, value))
    if isinstance(value, np.ndarray):
        return value.copy()
    return value if isinstance(value, DType) else getattr(value, "name", value)


def owned(value: Any, dtype: DType, what: str) -> Array:
    """A new array of this dtype. Python's numbers and lists are converted to it, but arrays are not cast."""
    try:
        if isinstance(value, Operand):
            _check_dtype(value.dtype, dtype)
            return np.asarray(value).copy()
        if dtype is dtypes.resource or dtype is dtypes.variant:
            is_boxed = type(value) is np.ndarray and value.dtype == object
            return value.copy() if is_boxed else _boxed(value)
        if value is None:
            raise InvalidArgumentError(f"it is None, but must be {dtype}")
        if isinstance(value, np.ndarray | np.generic) and dtype is not dtypes.string:
            _check_dtype(value.dtype, dtype.numpy)
        return np.array(to_array(value, dtype), dtype.numpy, order="C")
    except OpError as error:
        raise error.at(what) from None


def _boxed(value: Any) -> Array:
    box = as_array(None)
    box[()] = value
    return box


def _check_dtype(found: Any, wanted: Any) -> None:
    if found != wanted:
        raise InvalidArgumentError(f"it is {found}, but must be {wanted}", fix="cast it, as with astype")


def counted(result: Any, count: int, what: str) -> Sequence[Any]:
    """An array is not taken for a list of its rows."""
    if not isinstance(result, list | tuple) or len(result) != count:
        found = len(result) if isinstance(result, list | tuple) else f"a {type(result).__name__}"
        raise InvalidArgumentError(f"{what} must give a tuple or list of {count}, but gave {found}")
    return result
