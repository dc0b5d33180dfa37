"""The SignatureDefs of a TF1 SavedModel, which name a graph's tensors."""

from collections.abc import Mapping
from typing import Any

from tailrace.api.v1.default_graph import get_default_graph
from tailrace.api.values.composite import SparseTensor
from tailrace.core import dtypes, protos
from tailrace.core.errors import FailedPreconditionError, invalid
from tailrace.core.scope import current
from tailrace.formats import saved_model_names as names
from tailrace.graph.build.graph import Graph


def build_tensor_info(tensor: Any) -> protos.TensorInfo:
    if current().graph is None and not hasattr(getattr(tensor, "indices", tensor), "graph"):
        raise FailedPreconditionError("a TensorInfo names a tensor of a graph").also(RuntimeError)
    info = protos.TensorInfo(dtype=tensor.dtype.as_datatype_enum, tensor_shape=tensor.shape.as_proto())
    if isinstance(tensor, SparseTensor):
        for part in ("indices", "values", "dense_shape"):
            setattr(info.coo_sparse, f"{part}_tensor_name", getattr(tensor, part).name)
    else:
        info.name = tensor.graph.as_graph_element(tensor).name
    return info


def get_tensor_from_tensor_info(
    tensor_info: Any, graph: Graph | None = None, import_scope: str | None = None
) -> Any:
    def tensor(name: str) -> Any:
        return (graph or get_default_graph()).get_tensor_by_name(
            f"{import_scope}/{name}" if import_scope else name
        )

    if (encoding := tensor_info.WhichOneof("encoding")) == "name":
        return tensor(tensor_info.name)
    if encoding != "coo_sparse":
        raise invalid("the TensorInfo names neither a dense tensor nor a sparse one")
    parts = tensor_info.coo_sparse
    return SparseTensor(
        *map(tensor, (parts.indices_tensor_name, parts.values_tensor_name, parts.dense_shape_tensor_name))
    )


def build_signature_def(
    inputs: Mapping[str, Any] | None = None,
    outputs: Mapping[str, Any] | None = None,
    method_name: str | None = None,
) -> protos.SignatureDef:
    return protos.SignatureDef(inputs=inputs, outputs=outputs, method_name=method_name)


def _signature(
    inputs: Mapping[str, Any], outputs: Mapping[str, Any], method_name: str
) -> protos.SignatureDef:
    infos = [
        {key: build_tensor_info(x) for key, x in (part or {}).items() if x is not None}
        for part in (inputs, outputs)
    ]
    signature = build_signature_def(infos[0], infos[1], method_name)
    if not is_valid_signature(signature):
        raise invalid(f"these inputs and outputs do not suit the method {method_name}")
    return signature


def predict_signature_def(inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> protos.SignatureDef:
    return _signature(inputs, outputs, names.PREDICT_METHOD_NAME)


def regression_signature_def(examples: Any, predictions: Any) -> protos.SignatureDef:
    return _signature(
        {names.REGRESS_INPUTS: examples}, {names.REGRESS_OUTPUTS: predictions}, names.REGRESS_METHOD_NAME
    )


def classification_signature_def(examples: Any, classes: Any, scores: Any) -> protos.SignatureDef:
    outputs = {names.CLASSIFY_OUTPUT_CLASSES: classes, names.CLASSIFY_OUTPUT_SCORES: scores}
    return _signature({names.CLASSIFY_INPUTS: examples}, outputs, names.CLASSIFY_METHOD_NAME)


# What the methods that take serialized examples may give.
_OUTPUTS = {
    names.REGRESS_METHOD_NAME: {(names.REGRESS_OUTPUTS, dtypes.float32)},
    names.CLASSIFY_METHOD_NAME: {
        (names.CLASSIFY_OUTPUT_CLASSES, dtypes.string),
        (names.CLASSIFY_OUTPUT_SCORES, dtypes.float32),
    },
}


def is_valid_signature(signature_def: Any) -> bool:
    """Whether TensorFlow Serving would take it."""
    if signature_def is None or not (signature_def.inputs and signature_def.outputs):
        return False
    if signature_def.method_name not in _OUTPUTS:
        return bool(signature_def.method_name == names.PREDICT_METHOD_NAME)
    takes, gives = (
        {(key, dtypes.from_enum(x.dtype)) for key, x in part.items()}
        for part in (signature_def.inputs, signature_def.outputs)
    )
    return takes == {(names.CLASSIFY_INPUTS, dtypes.string)} and gives <= _OUTPUTS[signature_def.method_name]
