"""Get a servable ready for traffic, by making the calls that requests will make."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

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
from tailrace.saving.load.made_up_inputs import guesses
from tailrace.serving import inference, metrics
from tailrace.serving.endpoint import Endpoint, usual_shape
from tailrace.serving.inference import DEFAULT_SIGNATURE, Call, Served
from tailrace.serving.settings import Loading

# They include compiling, and stop only a loop.
_SECONDS_FOR_A_RECORD = 600.0
_SECONDS_FOR_MADE_UP_INPUTS = 20.0

_log = logging.getLogger("tailrace.serving")


class _Timeout:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @property
    def is_cancelled(self) -> bool:
        return time.monotonic() > self._end


def warm_up(servable: Served, path: str, loading: Loading) -> None:
    """It raises if the model cannot serve, or if one of its own warm-up requests fails."""
    endpoints = _prepare_signatures(servable)
    warm = _replay(servable, path, loading.warm_up_iterations) if loading.replays_warm_up_requests else set()
    for name, endpoint in endpoints.items():
        if endpoint not in warm and not endpoint.prepare().changes_state:
            warm.add(endpoint)
            _call_with_made_up_inputs(servable, name)


def _prepare_signatures(servable: Served) -> dict[str, Endpoint]:
    """Missing ops are fatal if the default signature needs them, or if every signature does."""
    endpoints: dict[str, Endpoint] = {}
    failures: dict[str, OpError] = {}
    for name in sorted(servable.signature_defs.keys() - INTERNAL_SIGNATURES):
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


def _replay(servable: Served, path: str, iterations: int) -> set[Endpoint]:
    warm: set[Endpoint] = set()
    start, code, records = time.monotonic(), OK, 0
    try:
        for kind, request, place in logged_requests(as_path(path)):
            try:
                call = _call_for(servable, kind, request)
                for _ in range(iterations):
                    _run(call, _SECONDS_FOR_A_RECORD)
                    warm.add(call.endpoint)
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


def _call_with_made_up_inputs(servable: Served, name: str) -> None:
    """If the model takes none of them, what is not compiled by then is compiled beside the first requests."""
    with suppress(OpError):
        for inputs in _guesses(servable.signature_defs[name]):
            call = inference.predict(servable, name, inputs)
            try:
                _run(call, _SECONDS_FOR_MADE_UP_INPUTS)
                return
            except OpError as error:
                if isinstance(error, DeadlineExceededError) or call.endpoint.prepare().is_predictable():
                    return


def _guesses(signature: Any) -> Iterator[Mapping[str, Array]]:
    specs = {}
    for key in sorted(set(signature.inputs) - set(signature.defaults)):
        info = signature.inputs[key]
        shape = usual_shape(decode_shape(info.tensor_shape) if info.HasField("tensor_shape") else None)
        specs[key] = TensorSpec(shape, dtypes.from_enum(info.dtype))
    return guesses(specs)


def _run(call: Call[Any], seconds: float) -> None:
    try:
        call.finish(
            run_cancellably([_Timeout(seconds)], compiling.warm_up, call.endpoint.run, call.arguments)
        )
    except CancelledError:
        raise DeadlineExceededError(f"the model was still running after {seconds:g} seconds") from None
