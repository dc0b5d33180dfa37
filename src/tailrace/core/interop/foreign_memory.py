"""Arrays on memory that someone else owns, and tensors whose memory someone else is to see."""

import weakref
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.resources import VariableState, changes
from tailrace.core.shapes import TensorShape


class Lender(Protocol):
    """A tensor, whose own methods come here."""

    _array: Array
    dtype: DType

    @property
    def device(self) -> str: ...
    @property
    def is_in_host_memory(self) -> bool: ...


class _Loan:
    """The base of every array on the memory, so it ends when the last of them does."""

    def __init__(self, release: Callable[[], object] | None) -> None:
        self._release = release
        self._bytes: Array | None = None

    def array(self, memory: Any) -> Array:
        if isinstance(memory, np.ndarray) and memory.flags.c_contiguous and not memory.dtype.hasobject:
            memory = memory.reshape(-1).view(np.uint8)  # Not every dtype has a buffer format.
        elif isinstance(memory, np.ndarray):
            raise ValueError("the array has gaps or holds objects")
        self._bytes = np.frombuffer(memory, np.uint8)
        self.__array_interface__ = self._bytes.__array_interface__
        return np.asarray(self)

    def end(self) -> None:
        # The buffer is let go of first, so that the owner can close or resize it.
        release, self._release, self._bytes = self._release, None, None
        if release:
            release()

    __del__ = end


def borrow(
    memory: Any, dtype: Any, shape: Any, release: Callable[[], object] | None = None
) -> tuple[Array, DType]:
    """The parts of the tensor that `tr.eager.wrap_memory` gives."""
    loan = _Loan(release)
    try:
        dtype, dims = dtypes.as_dtype(dtype), TensorShape(shape).lengths
        if not dtype.size or not shapes.is_known(dims):
            raise InvalidArgumentError(f"plain memory cannot hold {dtype} of shape {shapes.show(dims)}")
        try:
            array = np.ndarray(dims, dtype.numpy, loan.array(memory))
        except (TypeError, ValueError, BufferError) as error:
            raise InvalidArgumentError(
                f"the memory cannot hold {dtype} of shape {shapes.show(dims)}: {error}",
                fix=f"pass a contiguous buffer of at least {shapes.size(dims) * dtype.size} bytes",
            ) from None
    except BaseException:
        loan.end()
        raise
    return array if array.flags.aligned else array.copy(), dtype


def lendable(tensor: Lender) -> Array:
    """The tensor's memory, compact and writable, and not that of any variable.

    If it is not so yet, the tensor moves to a copy, which changes nothing that can be observed.
    """
    array = tensor._array
    held = _held_by_variables(changes.newest_version)
    if not array.flags.carray or id(_owner(array)) in held:
        array = tensor._array = array.copy()
    return array


def _owner(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


@lru_cache(1)
def _held_by_variables(version: int) -> "weakref.WeakValueDictionary[int, Array]":
    """By identity. It holds until any variable is written, so that writing need keep no account."""
    values = (state.value for ref in VariableState.all.copy() if (state := ref()) is not None)
    return weakref.WeakValueDictionary({id(x): x for x in (_owner(x) for x in values if x is not None)})
