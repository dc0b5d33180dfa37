"""The shortest way from a caller's arrays to native code. For a small model, the rest costs more than it."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy import ndarray

from tailrace.core.dtypes import Array
from tailrace.core.tensor import Tensor

if TYPE_CHECKING:
    from tailrace.runtime.jit.native import Native
    from tailrace.runtime.jit.regions import Region


class Shortcut:
    """For a function that is one native program, and arguments just like those of an earlier call."""

    __slots__ = ("_expected", "_native", "_region")

    def __init__(
        self, keys: Sequence[Hashable], like: Sequence[Array], region: "Region", native: "Native"
    ) -> None:
        self._expected = [(key, x.dtype, x.shape) for key, x in zip(keys, like, strict=True)]
        self._region, self._native = region, native.__call__

    def run(self, given: Mapping[Any, Any]) -> list[Array] | None:
        """The results, which are the caller's own, or None if the call must take the long way."""
        arrays = []
        for key, dtype, shape in self._expected:
            x = given.get(key)
            if type(x) is not ndarray:
                if type(x) is not Tensor:
                    return None
                x = x._array
            if x.dtype is not dtype or x.shape != shape:
                return None
            arrays.append(x)
        if len(given) != len(arrays) or self._region.observer:
            return None
        try:
            return self._native(arrays)
        except MemoryError:
            return None
