"""The rules of Predict, Classify, Regress and MultiInference, for both protocols.

Each function checks a decoded request and gives a Call, which the scheduler runs. The codes, and the start of
each message, are TF Serving's, since clients match on them.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError, listing
from tailrace.core.protos.serving import GetModelMetadataResponse, SignatureDefMap
from tailrace.serving.servable import Endpoint, Servable

_Result = TypeVar("_Result")

DEFAULT_SIGNATURE = "serving_default"
CLASSIFY, REGRESS = "tensorflow/serving/classify", "tensorflow/serving/regress"


class Call(Generic[_Result]):
    __slots__ = ("arguments", "endpoint", "finish")

    def __init__(
        self, endpoint: Endpoint, arguments: Sequence[Array], finish: Callable[[Sequence[Array]], _Result]
    ) -> None:
        self.endpoint, self.arguments, self.finish = endpoint, arguments, finish


class Classified(NamedTuple):
    """Each is [examples, classes]. At least one is there."""

    labels: Array | None
    scores: Array | None


def predict_signature(servable: Servable, name: str) -> Any:
    return _signature(servable, name, FailedPreconditionError, 'Serving signature key "{}" not found.')


def _signature(servable: Servable, name: str, error: Any, message: str) -> Any:
    if (name := name or DEFAULT_SIGNATURE) not in servable.signature_defs:
        raise error(message.format(name), fix=f"the model has {listing(servable.signature_defs)}")
    return servable.signature_defs[name]


def predict(
    servable: Servable, signature_name: str, inputs: Mapping[str, Array], output_filter: Collection[str] = ()
) -> Call[dict[str, Array]]:
    signature = predict_signature(servable, signature_name)
    if set(inputs) != set(signature.inputs):
        raise InvalidArgumentError("input size does not match signature")
    keys, outputs = sorted(inputs), sorted(output_filter or signature.outputs)
    endpoint = servable.endpoint(
        tuple(signature.inputs[k].name for k in keys), tuple(signature.outputs[k].name for k in outputs)
    )
    return Call(endpoint, [inputs[k] for k in keys], lambda xs: dict(zip(outputs, xs, strict=True)))


def examples_of(message: Any) -> Array:
    shared = message.example_list_with_context
    return np.array([*message.example_list.examples, *(shared.context + x for x in shared.examples)], object)


def classify(servable: Servable, signature_name: str, examples: Array) -> Call[Classified]:
    call = predict(servable, signature_name, {"inputs": examples})
    return Call(
        call.endpoint, call.arguments, lambda xs: Classified(*map(call.finish(xs).get, ("classes", "scores")))
    )


def regress(servable: Servable, signature_name: str, examples: Array) -> Call[Array]:
    call = predict(servable, signature_name, {"inputs": examples})
    return Call(call.endpoint, call.arguments, lambda xs: xs[0].reshape(-1))


def multi_inference(
    servable: Servable, tasks: Sequence[Any], examples: Array
) -> Call[list[Classified | Array]]:
    raise UnimplementedError("not yet")


def metadata(servable: Servable, fields: Collection[str] = ("signature_def",)) -> Any:
    response = GetModelMetadataResponse()
    response.model_spec.name, response.model_spec.version.value = servable.name, servable.version
    response.metadata["signature_def"].Pack(SignatureDefMap(signature_def=servable.signature_defs))
    return response
