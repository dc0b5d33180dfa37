"""Read the requests that a SavedModel's author has left for TF Serving to warm it up with."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tailrace.core import protos
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, OpError, ResourceExhaustedError, UnimplementedError
from tailrace.core.protos.serving import PredictionLog
from tailrace.formats import files
from tailrace.formats.models import ModelFile
from tailrace.formats.tensors import decode_tensor
from tailrace.formats.tfrecords import records_in

MOST_REQUESTS = 1000  # as in TF Serving
_MOST_BYTES_OF_CONTEXTS = 256 << 20
_EXAMPLES_KEY = "inputs"  # of a signature that classifies or regresses


class Request(NamedTuple):
    signature: str  # Empty for the default one.
    inputs: dict[str, Array]
    place: str


def warm_up_requests(model: ModelFile) -> Iterator[Request]:
    """Each signature that is called, with its inputs."""
    for kind, request, place in logged_requests(model.path) if model.kind == "saved_model" else ():
        try:
            if kind == "predict_log":
                inputs = {key: decode_tensor(x) for key, x in request.inputs.items()}
            else:
                inputs = {_EXAMPLES_KEY: examples_of(request.input)}
        except OpError as error:
            raise error.at(place) from None
        tasks = request.tasks if kind == "multi_inference_log" else [request]
        yield from (Request(task.model_spec.signature_name, inputs, place) for task in tasks)


def logged_requests(folder: files.AnyPath) -> Iterator[tuple[str, Any, str]]:
    """The name of each log's field, its request and its place. None if the model has no such file."""
    path = folder / "assets.extra" / "tf_serving_warmup_requests"
    if not files.exists(path):
        return
    for number, record in enumerate(records_in(path), 1):
        if number > MOST_REQUESTS:
            raise InvalidArgumentError(
                f"{path} has over {MOST_REQUESTS} records", fix="keep a few for each signature"
            )
        place = f"record {number} of {path}"
        try:
            log = protos.parse(PredictionLog, record, "it")
        except OpError as error:
            raise error.at(place) from None
        if (kind := log.WhichOneof("log_type")) is None:
            raise UnimplementedError(
                "it is not the log of a Predict, Classify, Regress or MultiInference request",
                fix="write each request as a PredictionLog of one of these kinds",
            ).at(place)
        yield kind, getattr(log, kind).request, place


def examples_of(message: Any) -> Array:
    """The serialized Examples of an Input. Each is merged with the context, by joining their bytes."""
    shared = message.example_list_with_context
    context, examples = shared.context, shared.examples
    # A small request can hold a large context and many empty examples.
    if len(context) * len(examples) > _MOST_BYTES_OF_CONTEXTS:
        raise ResourceExhaustedError(
            f"{len(examples)} examples with a context of {len(context)} bytes would take "
            f"over {_MOST_BYTES_OF_CONTEXTS >> 20} MiB",
            fix="send fewer examples in each request",
        )
    return np.array([*message.example_list.examples, *(context + x for x in examples)], object)
