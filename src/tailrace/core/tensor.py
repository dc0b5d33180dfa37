"""The tensor, an immutable value, and what it shares with things that can stand in for one."""

import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tailrace.core import conversion_functions, dtypes, printing, shapes
from tailrace.core.convert import to_array
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, invalid
from tailrace.core.process.memory import is_unshared
from tailrace.core.shapes import Shape, TensorShape
from tailrace.core.static import Static
from tailrace.core.strings import Strings

DEFAULT_DEVICE = "/job:localhost/replica:0/task:0/device:CPU:0"
_WORTH_HANDING_OVER = 1 << 14  # elements
_COUNTS_EVERY_HOLDER = sys.version_info < (3, 14)  # Later, a call may borrow its caller's reference.


class FreshArrays(list[Array]):
    """Arrays that nothing else refers to, so that they can be handed out without a copy."""

    __slots__ = ()


class TensorLike:
    """What `is_tensor` accepts. Another library's subclass, as Keras's variable is, has `__tf_tensor__`."""

    __slots__ = ()


class Operand(TensorLike):
    """What ops take as it is: a tensor, a variable or a sparse gradient."""

    __slots__ = ()
    __array_priority__ = 100  # So that `array + operand` is our addition and not NumPy's.
    dtype: DType

    if TYPE_CHECKING:  # `define_operators` gives them their bodies.
        _Binary = Callable[["Operand", Any], "Tensor"]
        __add__: ClassVar[_Binary]
        __radd__: ClassVar[_Binary]
        __sub__: ClassVar[_Binary]
        __rsub__: ClassVar[_Binary]
        __mul__: ClassVar[_Binary]
        __rmul__: ClassVar[_Binary]
        __truediv__: ClassVar[_Binary]
        __rtruediv__: ClassVar[_Binary]
        __floordiv__: ClassVar[_Binary]
        __rfloordiv__: ClassVar[_Binary]
        __mod__: ClassVar[_Binary]
        __rmod__: ClassVar[_Binary]
        __pow__: ClassVar[_Binary]
        __rpow__: ClassVar[_Binary]
        __matmul__: ClassVar[_Binary]
        __and__: ClassVar[_Binary]
        __or__: ClassVar[_Binary]
        __xor__: ClassVar[_Binary]
        __lt__: ClassVar[_Binary]
        __le__: ClassVar[_Binary]
        __gt__: ClassVar[_Binary]
        __ge__: ClassVar[_Binary]
        __getitem__: ClassVar[_Binary]
        __neg__: ClassVar[Callable[["Operand"], "Tensor"]]
        __abs__: ClassVar[Callable[["Operand"], "Tensor"]]
        __invert__: ClassVar[Callable[["Operand"], "Tensor"]]

    def as_tensor(self) -> "Tensor":
        raise NotImplementedError

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> "Tensor":
        """TensorFlow's protocol, by which an object of any class can stand for a tensor."""
        return of_dtype(self.as_tensor(), None if dtype is None else dtypes.as_dtype(dtype))

    @property
    def dims(self) -> Shape:
        """The shape as a plain tuple, with None for what is not known yet."""
        raise NotImplementedError

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self.dims)

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        try:
            shapes.merge(self.dims, TensorShape(shape).lengths, "the tensor's shape and the one that is set")
        except InvalidArgumentError as error:
            raise error.also(ValueError) from None

    @property
    def ndim(self) -> int | None:
        return None if (dims := self.dims) is None else len(dims)

    def ref(self) -> "Reference":
        """A key for dicts and sets, since `==` compares elements."""
        return Reference(self)

    experimental_ref = ref

    def numpy(self) -> Any:
        return self.as_tensor().numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Without a copy, the array is read-only."""
        view = self.as_tensor()._array.view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def __len__(self) -> int:
        dims = self.dims
        if not dims or dims[0] is None:
            raise invalid(
                f"a tensor of shape {shapes.show(dims)} has no length, and cannot be iterated over",
                fix=None if dims == () else "use shape(x)[0], and while_loop or map_fn",
                also=TypeError,
            )
        return dims[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return map(self.as_tensor().__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.as_tensor()._array)

    def __int__(self) -> int:
        return int(self._item())

    def __float__(self) -> float:
        return float(self._item())

    def __complex__(self) -> complex:
        return complex(self._item())

    def __index__(self) -> int:
        return operator.index(self.as_tensor()._array)

    def _item(self) -> Any:
        array = self.as_tensor()._array
        if array.size != 1:
            raise TypeError(f"a tensor of shape {shapes.show(array.shape)} is not one number")
        return array.item()


def define_operators(methods: Mapping[str, Any]) -> None:
    """Take Operand's operators, by names such as "add", from the code that dispatches their ops.

    That code makes tensors, so it comes after this module. A method here that called it would cost a call.
    """
    for name, method in methods.items():
        setattr(Operand, f"__{name}__", method)


class Reference:
    __slots__ = ("_target",)

    def __init__(self, target: Operand) -> None:
        self._target = target

    def deref(self) -> Operand:
        return self._target

    def __hash__(self) -> int:
        return id(self._target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and self._target is other._target

    def __lt__(self, other: "Reference") -> bool:
        """An arbitrary order, so that a dict with such keys can be flattened."""
        return id(self._target) < id(other._target) if isinstance(other, Reference) else NotImplemented

    def __repr__(self) -> str:
        return f"<Reference wrapping {self._target!r}>"


class Tensor(Operand):
    """A dtype and an array that nothing writes to. Make one with `constant`.

    An instance of this very class is ready, and on the default device. Ops take their shortest path
    on those; the subclasses are symbolic, pending, on another device, packed strings or a variable's handle.
    """

    # Libraries hang their own attributes on tensors, as Keras does with masks. The dict is made on first use.
    __slots__ = ("__dict__", "__weakref__", "_array", "_strings", "dtype")
    _strings: Strings  # Only a string tensor that has met a packed op has it.
    assign: Callable[..., Any]  # Only a slice of a variable has it, in its dict.
    owner: Any = None  # Its device, if that is foreign: see `runtime.devices`.

    def __init__(self, array: Array, dtype: DType) -> None:
        self._array = array
        self.dtype = dtype

    def as_tensor(self) -> "Tensor":
        return self

    def settled(self) -> "Tensor":
        """What a device is given in its place. This waits for a queued op."""
        return self

    def strings(self) -> Strings:
        """A string tensor's value for packed ops. It is kept, so that it is packed only once."""
        try:
            return self._strings
        except AttributeError:
            self._strings = Strings.of(self._array)
            return self._strings

    def numpy(self) -> Any:
        """A copy of the value: an array, or for rank 0 a NumPy scalar or bytes, as in TensorFlow."""
        array = self._array
        if array.size > _WORTH_HANDING_OVER and _COUNTS_EVERY_HOLDER and type(self) is Tensor:
            # In `f(x).numpy()` the tensor is about to go, so nobody could tell its own array from a copy.
            like = object()
            if sys.getrefcount(self) == sys.getrefcount(like) and not weakref.getweakrefcount(self):
                del self._array
                if is_unshared(array, like):
                    return array
        return array.copy() if array.ndim else array[()]

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self._array, self.dtype)

    @property
    def dims(self) -> Shape:
        return self._array.shape

    @property
    def static(self) -> Static:
        """What is known about it while a graph is built."""
        return Static.of(self._array, self.dtype)

    @property
    def device(self) -> str:
        return DEFAULT_DEVICE

    @property
    def backing_device(self) -> str:
        """The device that holds its bytes. `device` is the one that ran its op."""
        return self.device

    @property
    def is_in_host_memory(self) -> bool:
        return True

    def __dlpack__(self, **options: Any) -> Any:
        from tailrace.core.interop.dlpack import export

        return export(self, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __format__(self, spec: str) -> str:
        return format(self.numpy(), spec)

    def __str__(self) -> str:
        value = on_own_lines(str(self.numpy()))
        return f"{printing.prefix}.Tensor({value}, shape={self.dims}, dtype={self.dtype})"

    def __repr__(self) -> str:
        return self._summary(f"numpy={shown(self._array)}")

    def _summary(self, content: str) -> str:
        return f"<{printing.prefix}.Tensor: shape={self.shape}, dtype={self.dtype}, {content}>"


class PackedTensor(Tensor):
    """Strings for which no Python objects are made until something reads its array."""

    __slots__ = ()

    def __init__(self, strings: Strings) -> None:
        self._strings, self.dtype = strings, dtypes.string

    @property
    def _array(self) -> Array:  # type: ignore[override]
        return self._strings.objects()

    @property
    def dims(self) -> Shape:
        return self._strings.shape


def string_tensor(strings: Strings) -> Tensor:
    if not strings.has_objects:
        return PackedTensor(strings)
    tensor = Tensor(strings.objects(), dtypes.string)
    tensor._strings = strings
    return tensor


def stands_for_tensor(value: Any) -> bool:
    if hasattr(value, "__tf_tensor__"):
        return not isinstance(value, type)
    return bool(conversion_functions.registered) and conversion_functions.has_conversion(value)


def of_dtype(tensor: Tensor, wanted: DType | None) -> Tensor:
    if wanted is not None and tensor.dtype is not wanted:
        error = InvalidArgumentError(f"expected {wanted}, but the tensor is {tensor.dtype}", fix="cast it")
        raise error.also(ValueError, TypeError)
    return tensor


def on_own_lines(text: str) -> str:
    """So that the rows of a matrix line up."""
    return f"\n{text}" if "\n" in text else text


def shown(array: Array) -> str:
    return on_own_lines(repr(array if array.ndim else array.item()))


class VariableHandle(Tensor):
    """A variable's own handle. Tapes tell from it which variable an op uses."""

    __slots__ = ("device", "owner", "trainable", "variable")
    device: str

    def __init__(
        self, array: Array, trainable: bool, variable: Callable[[], Any], device: str = DEFAULT_DEVICE
    ) -> None:
        """`variable` is a weak reference, so that dropping a variable frees its value at once."""
        super().__init__(array, dtypes.resource)
        self.trainable, self.variable, self.device, self.owner = trainable, variable, device, None

    def settled(self) -> Tensor:
        return self if self.owner is None else self._array.item().handle


def constant(value: Any, dtype: Any = None, shape: Any = None, name: str | None = None) -> Tensor:
    """An eager tensor holding a copy of the value. Python floats become float32 and ints int32."""
    wanted = getattr(value, "dtype", None) if dtype is None else dtypes.as_dtype(dtype)
    wanted = wanted if isinstance(wanted, DType) else None
    try:
        array = to_array(value, wanted)
        if shape is not None:
            array = _filling(array, TensorShape(shape).lengths)
    except InvalidArgumentError as error:
        raise error.also(TypeError, ValueError) from None
    return Tensor(array.copy(), wanted or dtypes.from_numpy(array.dtype))


def _filling(array: Array, dims: Shape) -> Array:
    if not shapes.is_known(dims) or array.size not in (1, shapes.size(dims)):
        raise InvalidArgumentError(f"{array.size} values cannot fill the shape {shapes.show(dims)}")
    try:
        return np.broadcast_to(array.reshape(()), dims) if array.size == 1 else array.reshape(dims)
    except ValueError as error:
        raise InvalidArgumentError(f"cannot make a tensor of shape {shapes.show(dims)}: {error}") from None
