"""Element types, under TensorFlow's names and enum numbers.

Each is a singleton. Strings, resources and variants are held in NumPy object arrays. The types
that NumPy lacks come from ml_dtypes, which is slow to import and so is loaded on first use.
"""

import builtins
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import printing
from tailrace.core.errors import InvalidArgumentError, UnimplementedError, invalid

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

_REFERENCE_OFFSET = 100  # A TF1 reference type is its base type's number plus this.
_BY_ENUM: dict[int, "DType"] = {}
BY_NAME: dict[str, "DType"] = {}


class DType:
    """The type of a tensor's elements."""

    def __init__(self, name: str, enum: int, kind: str, size: int, storage: str | None = None) -> None:
        self.name = name
        self.as_datatype_enum = enum
        self.size = size
        self.is_floating = kind == "float"
        self.is_complex = kind == "complex"
        self.is_integer = kind in ("int", "uint")
        self.is_unsigned = kind == "uint"
        self.is_bool = kind == "bool"
        self.is_quantized = kind == "quantized"
        self._storage = storage or name
        _BY_ENUM[enum] = BY_NAME[name] = self

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The dtype of the arrays that hold this type."""
        if hasattr(np, self._storage):
            return np.dtype(getattr(np, self._storage))
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, self._storage))

    @property
    def as_numpy_dtype(self) -> type:
        return self.numpy.type if self.size else object

    @property
    def base_dtype(self) -> "DType":
        """Itself, since there are no reference types."""
        return self

    @property
    def real_dtype(self) -> "DType":
        return {complex64: float32, complex128: float64}.get(self, self)

    @property
    def is_numeric(self) -> builtins.bool:
        return self.is_floating or self.is_complex or self.is_integer or self.is_quantized

    @property
    def is_numpy_compatible(self) -> builtins.bool:
        return self not in (resource, variant)

    @property
    def min(self) -> Any:
        return self._info().min

    @property
    def max(self) -> Any:
        return self._info().max

    @property
    def limits(self) -> tuple[Any, Any]:
        """The range of an image's intensities."""
        return (0, 1) if self.is_floating or self.is_bool else (0, self.max)

    def _info(self) -> Any:
        if self.is_integer:
            return np.iinfo(self.numpy)
        if not self.is_floating:
            raise invalid(f"{self} has no least or greatest value", also=TypeError)
        if hasattr(np, self._storage):
            return np.finfo(self.numpy)
        import ml_dtypes

        return ml_dtypes.finfo(self.numpy)  # type: ignore[no-untyped-call]

    def is_compatible_with(self, other: Any) -> builtins.bool:
        return self is as_dtype(other)

    def is_subtype_of(self, other: Any) -> builtins.bool:
        return self is other

    def most_specific_common_supertype(self, types: Any) -> "DType | None":
        return self if all(other is self for other in types) else None

    def scalar(self, value: Any) -> Any:
        """The value as a NumPy scalar, which keeps an array of this type from being promoted."""
        return self.numpy.type(value)

    def __eq__(self, other: Any) -> builtins.bool:
        if isinstance(other, DType) or other is None:
            return self is other
        try:
            return self is as_dtype(other)
        except (InvalidArgumentError, UnimplementedError):
            return False

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __str__(self) -> str:
        return f"<dtype: {self.name!r}>" if printing.is_for_tensorflow_program() else self.name

    def __repr__(self) -> str:
        return f"{printing.prefix}.{self.name}"


float32 = DType("float32", 1, "float", 4)
float64 = DType("float64", 2, "float", 8)
int32 = DType("int32", 3, "int", 4)
uint8 = DType("uint8", 4, "uint", 1)
int16 = DType("int16", 5, "int", 2)
int8 = DType("int8", 6, "int", 1)
string = DType("string", 7, "object", 0, "object_")
complex64 = DType("complex64", 8, "complex", 8)
int64 = DType("int64", 9, "int", 8)
bool_ = DType("bool", 10, "bool", 1)
qint8 = DType("qint8", 11, "quantized", 1, "int8")
quint8 = DType("quint8", 12, "quantized", 1, "uint8")
qint32 = DType("qint32", 13, "quantized", 4, "int32")
bfloat16 = DType("bfloat16", 14, "float", 2)
qint16 = DType("qint16", 15, "quantized", 2, "int16")
quint16 = DType("quint16", 16, "quantized", 2, "uint16")
uint16 = DType("uint16", 17, "uint", 2)
complex128 = DType("complex128", 18, "complex", 16)
float16 = DType("float16", 19, "float", 2)
resource = DType("resource", 20, "object", 0, "object_")
variant = DType("variant", 21, "object", 0, "object_")
uint32 = DType("uint32", 22, "uint", 4)
uint64 = DType("uint64", 23, "uint", 8)
float8_e5m2 = DType("float8_e5m2", 24, "float", 1)
float8_e4m3fn = DType("float8_e4m3fn", 25, "float", 1)

ALL = tuple(_BY_ENUM.values())
BY_NAME.update(half=float16, float=float32, double=float64)
_BY_PYTHON_TYPE: dict[type, DType] = {float: float32, int: int32, complex: complex128}


def from_enum(number: int) -> DType:
    """The type with TensorFlow's number; a reference type gives its base type."""
    dtype = _BY_ENUM.get(number) or _BY_ENUM.get(number - _REFERENCE_OFFSET)
    if dtype is not None:
        return dtype
    if 0 < number < _REFERENCE_OFFSET:
        raise UnimplementedError(f"TensorFlow's dtype number {number} is not supported")
    raise InvalidArgumentError(f"{number} is not the number of a dtype")


def from_numpy(dtype: np.dtype[Any]) -> DType:
    found = string if dtype.kind in "OSUT" else BY_NAME.get(dtype.name)
    if found is None:
        raise InvalidArgumentError(f"NumPy's {dtype} has no tensor type", fix="convert the array first")
    return found


def as_dtype(value: Any) -> DType:
    """Accept a DType, its name or number, or a NumPy or Python type."""
    if isinstance(value, DType):
        return value
    if isinstance(value, int):
        return from_enum(value)
    if isinstance(value, str) and value in BY_NAME:
        return BY_NAME[value]
    if isinstance(value, type | np.dtype):
        return _BY_PYTHON_TYPE.get(value) or from_numpy(np.dtype(value))  # type: ignore[arg-type]
    raise invalid(f"{value!r} is not a dtype", fix="use a name such as 'float32'", also=TypeError)
