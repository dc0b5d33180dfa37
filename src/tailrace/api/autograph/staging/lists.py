"""`Feature.LISTS`: tensors and TensorArrays under the syntax of Python's lists.

Neither can change, so an update gives the variable that holds one a new value.
"""

from collections.abc import Callable
from typing import Any

from tailrace.api.autograph.staging.state import Variable
from tailrace.api.control.tensor_array import TensorArray
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.tensor import Operand


def _is_replaced(value: Any) -> bool:
    return isinstance(value, TensorArray | Operand)


class _Items:
    def __init__(self, value: Any) -> None:
        self._value = value

    def __getitem__(self, index: Any) -> Any:
        x = self._value
        if isinstance(x, TensorArray):
            return x.read(index)
        is_text = x.dtype is dtypes.string and x.shape.rank == 0 and not isinstance(index, slice | tuple)
        return raw.Substr(x, index, 1) if is_text else x[index]


class _Updates(_Items):
    def __init__(self, value: Any, holder: Variable) -> None:
        self._value, self._holder = value, holder

    def __setitem__(self, index: Any, item: Any) -> None:
        x = self._value
        if isinstance(x, TensorArray):
            self._holder.set(x.write(index, item))
        elif isinstance(index, slice | tuple):
            x[index] = item  # It raises, as it does without this feature.
        else:
            rows = convert_to_tensor([item], x.dtype)
            self._holder.set(raw.TensorScatterUpdate(x, convert_to_tensor([[index]]), rows))

    @property
    def append(self) -> Callable[[Any], None]:
        x = self._value
        return (lambda item: self.__setitem__(x.size(), item)) if isinstance(x, TensorArray) else x.append


def readable(value: Any) -> Any:
    return _Items(value) if _is_replaced(value) else value


def updatable(read: Callable[[], Any]) -> Any:
    """The value of the variable that the lambda reads."""
    value = read()
    return _Updates(value, Variable(read)) if _is_replaced(value) else value


def replaced(*variables: Variable) -> list[Variable]:
    """Of the variables whose items a block updates, those that thereby get new values."""
    return [x for x in variables if _is_replaced(x.get())]
