"""Shape inference without running, and ops that are declared in C with their shape functions."""

from collections.abc import Callable
from typing import Any

from tailrace.api import plugins
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.capi import tensors
from tailrace.capi.boundary import (
    NULL,
    Calls,
    Pointer,
    Unfinished,
    drop,
    export,
    exported,
    lib,
    lookup,
    new_handle,
    with_status,
)
from tailrace.capi.values import allocated, checked, item_at, items, lengths, shape_at, write
from tailrace.core import registry, shapes
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError, NotFoundError, UnimplementedError
from tailrace.core.shapes import Shape, TensorShape
from tailrace.runtime.eager.op_builder import Op


@exported
def TFE_InferShapes(
    op: Op,
    given: Pointer,
    values: Pointer,
    values_as_shapes: Pointer,
    resources: Pointer,
    result: Pointer,
    output_resources: Pointer,
) -> None:
    write(result, [NULL])
    if values_as_shapes or resources or output_resources:
        raise UnimplementedError(
            "shapes are inferred only from shapes and values", fix="pass NULL for the rest"
        )
    described = items(checked(given).items, given.num_items)
    known = items(values, len(described)) if values else [NULL] * len(described)
    declared = registry.lookup(op.name).attrs
    attrs = {name: value for name, value in op.attrs.items() if name in declared}
    inferred = plugins.infer_shapes(op.name, list(map(_input, described, known)), **attrs)
    result[0] = allocated(lib.TF_NewShapeAndTypeList(len(inferred)))
    for k, shape in enumerate(inferred):
        lib.TF_ShapeAndTypeListSetShape(result[0], k, lengths(shape.lengths), _rank(shape.lengths))


def _input(described: Pointer, value: Pointer) -> Any:
    if value:
        return tensors.copied(value)
    shape = TensorShape(shape_at(described.dims, described.num_dims))
    return TensorSpec(shape, described.dtype) if described.dtype else shape


def _rank(shape: Shape) -> int:
    return -1 if shape is None else len(shape)


class OpBuilder(Unfinished):
    def __init__(self, name: str) -> None:
        self.name = name
        self.arguments: dict[str, Any] = {"inputs": [], "outputs": [], "attrs": []}  # of `register_op`


class Inference:
    """One call of a shape function."""

    def __init__(self, op_name: str, inputs: tuple[Any, ...], attrs: dict[str, Any]) -> None:
        self.attrs = attrs
        self.inputs = [x.dims for group in inputs for x in (group if isinstance(group, list) else [group])]
        self._op = registry.lookup(op_name)
        self.outputs: list[Shape] = [None] * len(self._op.output_dtypes(attrs))

    def results(self) -> Any:
        """As a Python shape function gives them."""
        rest = map(TensorShape, self.outputs)
        grouped = [
            [next(rest) for _ in x.dtypes(self.attrs)] if x.is_list else next(rest) for x in self._op.outputs
        ]
        return grouped[0] if len(grouped) == 1 else tuple(grouped) or None


class ShapeHandle:
    def __init__(self, shape: Shape = None) -> None:
        self.shape = shape


class DimensionHandle:
    length: int | None = None


Calls(OpBuilder).constructor("TF_NewOpDefinitionBuilder", str)
Calls(OpBuilder).deleter("TF_DeleteOpDefinitionBuilder")
Calls(ShapeHandle).constructor("TF_NewShapeHandle")
Calls(ShapeHandle).deleter("TF_DeleteShapeHandle")
Calls(DimensionHandle).constructor("TF_NewDimensionHandle")
Calls(DimensionHandle).deleter("TF_DeleteDimensionHandle")


def _export_adder(ending: str, argument: str) -> None:
    def add(builder: OpBuilder, spec: str) -> None:
        builder.arguments[argument].append(spec)

    export(f"TF_OpDefinitionBuilderAdd{ending}", add)


def _export_flag(argument: str) -> None:
    def set_flag(builder: OpBuilder, value: bool) -> None:
        builder.arguments[argument] = value

    export(f"TF_OpDefinitionBuilderSet{argument.title().replace('_', '')}", set_flag)


def _export_rank_check(ending: str, check: Callable[[Shape, int], Shape]) -> None:
    def with_rank(inference: Inference, given: ShapeHandle, rank: int, result: ShapeHandle) -> None:
        if not 0 <= rank <= shapes.MAX_RANK:
            raise InvalidArgumentError(f"{rank} is not a rank")
        result.shape = check(given.shape, rank)

    export(f"TF_ShapeInferenceContextWithRank{ending}", with_rank)


for _ending in ("Input", "Output", "Attr"):
    _export_adder(_ending, f"{_ending.lower()}s")
for _flag in ("is_commutative", "is_aggregate", "is_stateful", "allows_uninitialized_input"):
    _export_flag(_flag)
_export_rank_check("", shapes.with_rank)
_export_rank_check("AtLeast", shapes.with_rank_at_least)
_export_rank_check("AtMost", shapes.with_rank_at_most)


@exported
def TF_OpDefinitionBuilderDeprecated(builder: OpBuilder, version: int, explanation: str) -> None:
    builder.arguments["deprecation"] = version, explanation


@exported
def TF_OpDefinitionBuilderSetShapeInferenceFunction(builder: OpBuilder, infer: Pointer) -> None:
    def shape(*inputs: Any, **attrs: Any) -> Any:
        handle = new_handle(inference := Inference(builder.name, inputs, attrs))
        try:
            with_status(lambda status: infer(handle, status))
        finally:
            drop(handle, Inference)
        return inference.results()

    builder.arguments["shape"] = shape if infer else None


@exported
def TF_RegisterOpDefinition(handle: Pointer) -> None:
    builder = lookup(OpBuilder, handle)
    drop(handle, OpBuilder)
    if builder.error:
        raise builder.error
    plugins.register_op(builder.name, **builder.arguments)


@exported
def TF_DimensionHandleValueKnown(dimension: DimensionHandle) -> bool:
    return dimension.length is not None


@exported
def TF_DimensionHandleValue(dimension: DimensionHandle) -> int:
    return -1 if dimension.length is None else dimension.length


@exported
def TF_ShapeInferenceContextNumInputs(inference: Inference) -> int:
    return len(inference.inputs)


@exported
def TF_ShapeInferenceContextGetInput(inference: Inference, index: int, result: ShapeHandle) -> None:
    result.shape = item_at(inference.inputs, index, "input")


@exported
def TF_ShapeInferenceContextSetOutput(inference: Inference, index: int, given: ShapeHandle) -> None:
    item_at(inference.outputs, index, "output")
    inference.outputs[index] = given.shape


@exported
def TF_ShapeInferenceContextSetUnknownShape(inference: Inference) -> None:
    inference.outputs = [None] * len(inference.outputs)


@exported
def TF_ShapeInferenceContext_GetAttrType(inference: Inference, name: str, result: Pointer) -> None:
    if name not in inference.attrs:
        raise NotFoundError(f"the op has no attribute {name!r}")
    if not isinstance(dtype := inference.attrs[name], DType):
        raise InvalidArgumentError(f"attribute {name!r} is not a type")
    write(result, [dtype.as_datatype_enum])


@exported
def TF_ShapeInferenceContextScalar(inference: Inference) -> ShapeHandle:
    return ShapeHandle(())


@exported
def TF_ShapeInferenceContextVectorFromSize(inference: Inference, size: int) -> ShapeHandle:
    return ShapeHandle((None if size >> 63 else size,))  # That is -1, made unsigned.


@exported
def TF_ShapeInferenceContextRank(inference: Inference, given: ShapeHandle) -> int:
    return _rank(given.shape)


@exported
def TF_ShapeInferenceContextRankKnown(inference: Inference, given: ShapeHandle) -> bool:
    return given.shape is not None


@exported
def TF_ShapeInferenceContextDim(
    inference: Inference, given: ShapeHandle, index: int, result: DimensionHandle
) -> None:
    dims = given.shape or ()
    result.length = dims[index] if -len(dims) <= index < len(dims) else None


@exported
def TF_ShapeInferenceContextSubshape(
    inference: Inference, given: ShapeHandle, start: int, end: int, result: ShapeHandle
) -> None:
    if given.shape is not None:
        rank = len(given.shape)
        first, last = (min(k, rank) if k >= 0 else k + rank for k in (start, end))
        if not 0 <= first <= last:
            raise InvalidArgumentError(f"shape {shapes.show(given.shape)} has no part from {start} to {end}")
    result.shape = shapes.subshape(given.shape, start, end)


@exported
def TF_ShapeInferenceContextConcatenateShapes(
    inference: Inference, first: ShapeHandle, second: ShapeHandle, result: ShapeHandle
) -> None:
    result.shape = shapes.concatenate(first.shape, second.shape)
