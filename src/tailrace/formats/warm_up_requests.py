"""Read the requests that a SavedModel's author has left for TF Serving to warm it up with."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tailrace.core import protos
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, OpError, UnimplementedError
from tailrace.core.protos.serving import PredictionLog
from tailrace.formats import files
from tailrace.formats.models import ModelFile
from tailrace.formats.tensors import decode_tensor
from tailrace.formats.tfrecords import records_in

MOST_REQUESTS = 1000  # as in TF Serving
_EXAMPLES_KEY = "inputs"  # of a signature that classifies or regresses


class Request(NamedTuple):
    signature: str  # Empty for the default one.
    inputs: dict[str, Array]
    place: str


def warm_up_requests(model: ModelFile) -> Iterator[Request]:
    """None if the model has no such file."""
    path = model.path / "assets.extra" / "tf_serving_warmup_requests"
    if model.kind != "saved_model" or not files.exists(path):
        return
    for number, record in enumerate(records_in(path), 1):
        if number > MOST_REQUESTS:
            raise InvalidArgumentError(
                f"{path} has over {MOST_REQUESTS} records", fix="keep a few for each signature"
            )
        place = f"record {number} of {path}"
        try:
            specs, inputs = _decoded(protos.parse(PredictionLog, record, "it"))
        except OpError as error:
            raise error.at(place) from None
        yield from (Request(spec.signature_name, inputs, place) for spec in specs)


def _decoded(log: Any) -> tuple[list[Any], dict[str, Array]]:
    """The ModelSpecs that it calls, and their inputs."""
    if (kind := log.WhichOneof("log_type")) is None:
        raise UnimplementedError(
            "it is not the log of a Predict, Classify, Regress or MultiInference request",
            fix="write each request as a PredictionLog of one of these kinds",
        )
    request = getattr(log, kind).request
    if kind == "predict_log":
        return [request.model_spec], {key: decode_tensor(x) for key, x in request.inputs.items()}
    tasks = request.tasks if kind == "multi_inference_log" else [request]
    shared = request.input.example_list_with_context
    # Joining two serialized messages merges them.
    examples = [*request.input.example_list.examples, *(shared.context + x for x in shared.examples)]
    return [task.model_spec for task in tasks], {_EXAMPLES_KEY: np.array(examples, object)}
