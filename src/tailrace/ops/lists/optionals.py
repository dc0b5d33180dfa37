"""Optionals: how a conditional hands the values of the branch that ran to its gradient."""

import numpy as np

from tailrace.core import shapes
from tailrace.core.attrs import ANY, Attr
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, listing
from tailrace.core.opdef import Kernel, as_array
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import Grads, or_zeros
from tailrace.ops.common.shape_functions import scalar_shape
from tailrace.ops.lists.variants import Optional, open_scalar


@op("components: Toutput_types -> optional: variant", Toutput_types=ANY.list(minimum=1))
class OptionalFromValue:
    shape = scalar_shape

    @staticmethod
    def kernel(Toutput_types: tuple[DType, ...]) -> Kernel:
        return lambda components: as_array(Optional(tuple(zip(Toutput_types, components, strict=True))))

    @staticmethod
    def grad(dy: Tensor, components: list[Tensor]) -> Grads:
        types, dims = [x.dtype for x in components], [x.dims for x in components]
        return raw.OptionalGetValue(dy, output_types=types, output_shapes=dims)


@op("-> optional: variant")
class OptionalNone:
    shape = scalar_shape

    @staticmethod
    def kernel() -> Kernel:
        return lambda: as_array(Optional(None))


@op("optional: variant -> has_value: bool")
class OptionalHasValue:
    @staticmethod
    def shape(optional: Static) -> Shape:
        return shapes.with_rank(optional.shape, 0, "the optional")

    @staticmethod
    def kernel() -> Kernel:
        return lambda optional: np.array(open_scalar(optional, Optional).components is not None)


def _check_counts(types: tuple[DType, ...], expected: tuple[Shape, ...]) -> None:
    shapes.merge_dim(len(types), len(expected), "the lengths of output_types and output_shapes")


@op(
    "optional: variant -> components: output_types",
    output_types=ANY.list(minimum=1),
    output_shapes=Attr("list(shape)", minimum=1),
)
class OptionalGetValue:
    @staticmethod
    def shape(
        optional: Static, *, output_types: tuple[DType, ...], output_shapes: tuple[Shape, ...]
    ) -> tuple[Shape, ...]:
        _check_counts(output_types, output_shapes)
        return output_shapes

    @staticmethod
    def kernel(output_types: tuple[DType, ...], output_shapes: tuple[Shape, ...]) -> Kernel:
        _check_counts(output_types, output_shapes)

        def get(optional: Array) -> list[Array]:
            components = open_scalar(optional, Optional).components
            if components is None:
                raise InvalidArgumentError("the optional has no value", fix="test it with OptionalHasValue")
            held = tuple(dtype for dtype, _ in components)
            if held != output_types:
                raise InvalidArgumentError(
                    f"the optional holds {listing(map(str, held))}, "
                    f"but is read as {listing(map(str, output_types))}"
                )
            for (_, x), shape in zip(components, output_shapes, strict=True):
                shapes.merge(x.shape, shape, "a component's actual and expected shape")
            return [x for _, x in components]

        return get

    @staticmethod
    def grad(dys: list[Tensor | None], optional: Tensor, *, result: list[Tensor]) -> Grads:
        return raw.OptionalFromValue(or_zeros(dys, result))
