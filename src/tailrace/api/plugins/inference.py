"""What a shape function is given, and shape inference for any op without running it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tailrace.core import dtypes, registry
from tailrace.core.attrs import REQUIRED
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, OpError
from tailrace.core.opdef import OpDef
from tailrace.core.shapes import TensorShape
from tailrace.core.static import Static
from tailrace.core.tensor import Operand, constant


class InputSpec(TensorShape):
    """An input's shape, with its `dtype`, and its `value` if that is known."""

    __slots__ = ("_static",)

    def __init__(self, static: Static) -> None:
        self.lengths, self._static = static.shape, static

    @property
    def dtype(self) -> DType:
        return self._static.dtype

    @property
    def value(self) -> Array | None:
        return None if self._static.value is None else self._static.value.copy()

    def as_shape(self) -> TensorShape:
        """The shape that this integer vector holds, as far as it is known. -1 stands for unknown."""
        if not self.dtype.is_integer:
            raise InvalidArgumentError(f"a shape must be given as integers, not as {self.dtype}")
        self.with_rank(1)
        return TensorShape(self._static.entries())


def infer_shapes(op_name: str, inputs: Sequence[Any], **attrs: Any) -> list[TensorShape]:
    """The shape of each output, with lists flattened. No kernel runs.

    Each input is a shape, a TensorSpec, or a tensor or array, whose value then counts. The inputs
    are flat too. Type attributes may be left out.
    """
    op = registry.lookup(op_name)
    try:
        given = list(map(_described, inputs))
        bound = op.bind(_implied(op, [dtype for dtype, _ in given], attrs) | attrs)
        expected = op.input_arguments(bound, len(given))
        statics = [
            Static(dtypes.resource if argument.is_reference else dtype or wanted, x.shape, x.value, x.partial)
            if x.content is None
            else x
            for (dtype, x), (argument, wanted) in zip(given, expected, strict=True)
        ]
        op.check_inputs(bound, [x.dtype for x in statics])
        return [TensorShape(x.shape) for x in op.infer(bound, statics)]
    except OpError as error:
        raise error.also(ValueError).at(f"op {op_name}") from None


def _described(x: Any) -> tuple[DType | None, Static]:
    """Its dtype is None if only the shape is given."""
    if isinstance(x, np.ndarray | np.generic):
        x = constant(x)
    if isinstance(x, Operand):
        return x.dtype, getattr(x, "static", None) or Static(x.dtype, x.dims)
    try:
        shape = TensorShape(getattr(x, "shape", x)).lengths
    except (TypeError, ValueError):
        raise InvalidArgumentError(f"{x!r} is not a shape, a TensorSpec or a tensor") from None
    return getattr(x, "dtype", None), Static(getattr(x, "dtype", dtypes.float32), shape)


def _implied(op: OpDef, types: Sequence[DType | None], attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Lengths and types, from the inputs as far as they tell. Any allowed type will do for the rest."""
    lists = [a for a in op.inputs if a.is_list]
    implied: dict[str, Any] = {}
    rest = list(types)
    for argument in op.inputs:
        length = 1
        if argument.is_list:
            said = attrs.get(argument.count or str(argument.type))
            shared = max(len(types) - len(op.inputs) + len(lists), 0) // len(lists)
            length = shared if said is None else said if isinstance(said, int) else len(said)
        own, rest = rest[:length], rest[length:]
        if argument.count:
            implied[argument.count] = length
        if isinstance(argument.type, str) and argument.is_list and not argument.count:
            implied[argument.type] = [dtype or dtypes.float32 for dtype in own]
        elif isinstance(argument.type, str) and not argument.is_reference and any(own):
            implied.setdefault(argument.type, next(filter(None, own)))
    for name, attr in op.attrs.items():
        if attr.kind == "type" and attr.default is REQUIRED:
            choices = attr.choices or dtypes.ALL
            usual = [dtype for dtype in (dtypes.float32, dtypes.int32) if dtype in choices]
            implied.setdefault(name, (usual or choices)[0])
    return implied
