"""Get a servable ready for traffic, by making the calls that requests will make."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tailrace.api.functions import warm_up as compiling
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import dtypes
from tailrace.core.cancellation import run_cancellably
from tailrace.core.dtypes import Array
from tailrace.core.errors import OK, CancelledError, DeadlineExceededError, InvalidArgumentError, OpError
from tailrace.formats.files import as_path
from tailrace.formats.tensors import decode_shape, decode_tensor
from tailrace.formats.warm_up_requests import logged_requests
from tailrace.saving.load.loaded_graph import INTERNAL_SIGNATURES
from tailrace.saving.load.made_up_inputs import guesses, made_up_example
from tailrace.serving import metrics
from tailrace.serving.servables import inference
from tailrace.serving.servables.endpoint import Endpoint, count_bytes, usual_shape
from tailrace.serving.servables.inference import DEFAULT_SIGNATURE, Call, Served
from tailrace.serving.settings import Loading

# They include compiling, and stop only a loop.
_SECONDS_FOR_A_RECORD = 600.0
_SECONDS_FOR_MADE_UP_INPUTS = 20.0
_MOST_SAMPLE_BYTES = 4 << 20

_log = logging.getLogger("tailrace.serving")


class _Timeout:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @property
    def is_cancelled(self) -> bool:
        return time.monotonic() > self._end


class Sample(NamedTuple):
    """A Predict request that the model has answered."""

    signature: str
    inputs: Mapping[str, Array]


def warm_up(servable: Served, path: str, loading: Loading) -> Sample | None:
    """It raises if the model cannot serve, or if one of its own warm-up requests fails."""
    endpoints = _prepare_signatures(servable)
    warm = _replay(servable, path, loading.warm_up_iterations) if loading.replays_warm_up_requests else {}
    for name, endpoint in endpoints.items():
        if endpoint not in warm and not endpoint.prepare().changes_state:
            warm[endpoint] = _call_with_made_up_inputs(servable, name, endpoint)
    for name in sorted(endpoints, key=lambda name: name != DEFAULT_SIGNATURE):
        if (arguments := warm.get(endpoints[name])) is not None and _is_small(arguments):
            return Sample(name, inference.by_input_key(servable, name, arguments))
    return None


def _is_small(arguments: Sequence[Array]) -> bool:
    """A sample is kept for as long as its version."""
    return count_bytes(arguments) <= _MOST_SAMPLE_BYTES


def _prepare_signatures(servable: Served) -> dict[str, Endpoint]:
    """Missing ops are fatal if the default signature needs them, or if every signature does."""
    endpoints: dict[str, Endpoint] = {}
    failures: dict[str, OpError] = {}
    for name in sorted(servable.signature_defs.keys() - INTERNAL_SIGNATURES):
        if not servable.signature_defs[name].outputs:
            continue
        try:
            (endpoint := inference.whole_endpoint(servable, name)).prepare()
            endpoints[name] = endpoint
        except OpError as error:
            failures[name] = error.at(f"signature {name!r}")
    for name, failure in failures.items():
        is_needed = name == DEFAULT_SIGNATURE or not endpoints
        if is_needed and not isinstance(failure, InvalidArgumentError):  # An output filter may avoid that.
            raise failure
    for failure in failures.values():
        _log.warning("version %d of %r cannot answer for %s", servable.version, servable.name, failure)
    return endpoints


def _replay(servable: Served, path: str, iterations: int) -> dict[Endpoint, Sequence[Array] | None]:
    """Gives the first arguments of each endpoint."""
    warm: dict[Endpoint, Sequence[Array] | None] = {}
    start, code, records = time.monotonic(), OK, 0
    try:
        for kind, request, place in logged_requests(as_path(path)):
            try:
                call = _call_for(servable, kind, request)
                for _ in range(iterations):
                    _run(call, _SECONDS_FOR_A_RECORD)
                    warm.setdefault(call.endpoint, call.arguments)
            except OpError as error:
                raise error.at(place) from None
            records += 1
    except OpError as error:
        code = error.error_code
        raise
    finally:
        if records or code:
            metrics.record_warm_up(path, code, records, time.monotonic() - start)
    return warm


def _call_for(servable: Served, kind: str, request: Any) -> Call[Any]:
    if kind == "predict_log":
        inputs = {key: decode_tensor(x) for key, x in request.inputs.items()}
        return inference.predict(servable, request.model_spec.signature_name, inputs, request.output_filter)
    examples = inference.examples_of(request.input)
    if kind == "multi_inference_log":
        return inference.multi_inference(servable, request.tasks, examples)
    make: Callable[..., Call[Any]] = inference.classify if kind == "classify_log" else inference.regress
    return make(servable, request.model_spec.signature_name, examples)


def _call_with_made_up_inputs(servable: Served, name: str, endpoint: Endpoint) -> Sequence[Array] | None:
    """Gives the arguments that it took. If it takes none, the rest is compiled beside the first requests."""
    reason = ""
    try:
        for inputs in _guesses(servable.signature_defs[name], _examples(servable, name, endpoint)):
            call = inference.predict(servable, name, inputs)
            try:
                _run(call, _SECONDS_FOR_MADE_UP_INPUTS)
                return call.arguments
            except OpError as error:
                reason = error.message
                if isinstance(error, DeadlineExceededError) or call.endpoint.prepare().is_predictable():
                    break
    except OpError as error:
        reason = error.message
    _log.info(
        "model %s: version %d took no made-up inputs for signature %r, so its first requests may be slow "
        "unless it has warm-up requests. The last were refused by %s",
        *(servable.name, servable.version, name, reason),
    )
    return None


def _examples(servable: Served, name: str, endpoint: Endpoint) -> dict[str, Array]:
    """A value for each input that takes tf.Examples."""
    if (function := endpoint.prepare().function) is None:
        return {}
    params = inference.by_input_key(servable, name, function.params)
    found = {key: made_up_example(function, x) for key, x in params.items() if x.dtype is dtypes.string}
    return {key: np.array(example, object) for key, example in found.items() if example}


def _guesses(signature: Any, examples: Mapping[str, Array]) -> Iterator[Mapping[str, Array]]:
    specs = {}
    for key in sorted(set(signature.inputs) - set(signature.defaults)):
        info = signature.inputs[key]
        shape = usual_shape(decode_shape(info.tensor_shape) if info.HasField("tensor_shape") else None)
        specs[key] = TensorSpec(shape, dtypes.from_enum(info.dtype))
    for inputs in guesses(specs):
        if examples:
            yield inputs | {
                key: np.full(inputs[key].shape, examples[key]) for key in inputs.keys() & examples
            }
        yield inputs


def _run(call: Call[Any], seconds: float) -> None:
    try:
        call.finish(
            run_cancellably([_Timeout(seconds)], compiling.warm_up, call.endpoint.run, call.arguments)
        )
    except CancelledError:
        raise DeadlineExceededError(f"the model was still running after {seconds:g} seconds") from None
