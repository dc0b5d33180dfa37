"""Signatures, as a server calls them: tensors by name in, and tensors by name out."""

from collections.abc import Mapping, Sequence
from typing import Any

from tailrace.api.functions.concrete_function import ConcreteFunction
from tailrace.api.functions.function import Function
from tailrace.api.values.composite import CompositeSpec, SparseTensorSpec, components
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.values.sparse_tensor import SparseTensor
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import dtypes, protos
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, OpError, invalid, listing
from tailrace.core.tensor import Operand
from tailrace.formats.tensors import encode_shape
from tailrace.saving import structures
from tailrace.saving.load.loaded_graph import INTERNAL_SIGNATURES
from tailrace.saving.load.model import DEFAULT_SIGNATURE
from tailrace.saving.load.signatures import Signature

PREDICT = "tensorflow/serving/predict"


def by_key(signatures: Any) -> dict[str, Any]:
    named = dict(signatures) if isinstance(signatures, Mapping) else {DEFAULT_SIGNATURE: signatures}
    for key in named:
        if not isinstance(key, str) or not key or key in INTERNAL_SIGNATURES:
            raise invalid(f"{key!r} cannot be the key of a signature")
    return named


def one_trace(function: Any) -> ConcreteFunction | None:
    """The trace that it stands for, if there is no choice."""
    if isinstance(function, Signature):
        return function.concrete_function
    if isinstance(function, Function) and function.input_signature is not None:
        return function.get_concrete_function()
    return function if isinstance(function, ConcreteFunction) else None


def wrapped(key: str, function: Any) -> ConcreteFunction:
    """It takes each tensor by keyword, and gives a flat dict."""
    try:
        if (concrete := one_trace(function)) is None:
            raise InvalidArgumentError(
                f"{function!r} does not say what it takes",
                fix="give a function that has an input_signature, or the result of get_concrete_function",
            )
        names, specs = concrete.pattern.keywords(concrete.signature), concrete.pattern.specs
        if any(spec.dtype is dtypes.resource for spec in specs):
            raise InvalidArgumentError("it takes a variable, which no caller could send")

        def signature_wrapper(**inputs: Any) -> dict[str, Any]:
            return _named_outputs(concrete.closure([inputs[name] for name in names]))

        named = {name: TensorSpec(x.shape, x.dtype, name) for name, x in zip(names, specs, strict=True)}
        return Function(signature_wrapper).get_concrete_function(**named)
    except OpError as error:
        raise (error.also(ValueError) if isinstance(error, InvalidArgumentError) else error).at(
            f"signature {key!r}"
        ) from None


def _named_outputs(outputs: Any) -> dict[str, Any]:
    if hasattr(outputs, "_asdict"):
        outputs = outputs._asdict()
    if not isinstance(outputs, Mapping):
        is_list = isinstance(outputs, list | tuple) and not isinstance(outputs, SparseTensor)
        outputs = {f"output_{k}": x for k, x in enumerate(outputs if is_list else [outputs])}
    kinds = Operand | SparseTensor | RaggedTensor
    if wrong := [key for key, x in outputs.items() if not (isinstance(key, str) and isinstance(x, kinds))]:
        raise InvalidArgumentError(
            f"its result {listing(wrong)} is not a tensor under a string key",
            fix="return a tensor, a list of tensors, or a dict from strings to tensors",
        )
    return {key: x.as_tensor() if isinstance(x, Operand) else x for key, x in outputs.items()}


def method_of(function: Any) -> str:
    """A loaded signature may be one to classify or to regress, which a server treats differently."""
    saved = function.loaded.file.meta_graph.signature_def if isinstance(function, Signature) else {}
    return (saved and function.name in saved and saved[function.name].method_name) or PREDICT


def defaults_of(function: Any) -> Mapping[str, Array]:
    """The values of the inputs that a caller may leave out."""
    if isinstance(function, Signature):
        return function.defaults
    if not isinstance(function, Function) or (concrete := one_trace(function)) is None:
        return {}
    pattern, signature = concrete.pattern, concrete.signature
    pairs = zip(pattern.keywords(signature), pattern.paths(signature), strict=True)
    found = {name: getattr(signature.parameters.get(path[0]), "default", None) for name, path in pairs}
    return {name: x.as_tensor()._array for name, x in found.items() if isinstance(x, Operand)}


def tensor_info(spec: Any, names: Sequence[str]) -> protos.TensorInfo:
    """`names` are those of its tensors in the graph."""
    info = protos.TensorInfo(dtype=spec.dtype.as_datatype_enum, tensor_shape=encode_shape(spec.shape.lengths))
    if isinstance(spec, SparseTensorSpec):
        sparse = info.coo_sparse
        sparse.indices_tensor_name, sparse.values_tensor_name, sparse.dense_shape_tensor_name = names
    elif isinstance(spec, CompositeSpec):
        info = protos.TensorInfo()
        info.composite_tensor.type_spec.CopyFrom(structures.encode_type_spec(spec))
        pairs = zip(components(spec), names, strict=True)
        info.composite_tensor.components.extend(tensor_info(part, [name]) for part, name in pairs)
    else:
        (info.name,) = names
    return info
