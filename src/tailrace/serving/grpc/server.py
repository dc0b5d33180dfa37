"""TF Serving's gRPC interface: PredictionService, ModelService and the health service.

Only inference counts against the scheduler's limits, so health and status are answered under overload.
"""

import asyncio
import math
import os
import re
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote

from tailrace.cluster.security import Address, check_free
from tailrace.core.errors import (
    CANCELLED,
    OK,
    InvalidArgumentError,
    OpError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnavailableError,
    UnimplementedError,
)
from tailrace.core.protos import serving as messages
from tailrace.serving import metrics
from tailrace.serving.failures import as_op_error, shutting_down
from tailrace.serving.grpc import codec
from tailrace.serving.grpc.codec import check_name_size, parse
from tailrace.serving.grpc.hang_up import hang_up
from tailrace.serving.grpc.health import Health
from tailrace.serving.grpc.transport import Transport, Unary
from tailrace.serving.scheduling.scheduler import Scheduler
from tailrace.serving.servables import inference
from tailrace.serving.servables.servable import Servable
from tailrace.serving.settings import GrpcOptions, Limits, Listening
from tailrace.serving.versions.manager import ModelManager

_PREDICTION, _MODEL = "/tensorflow.serving.PredictionService/", "/tensorflow.serving.ModelService/"
_HEALTH = "/grpc.health.v1.Health/"
_LARGEST_INTEGER = (1 << 31) - 1
_LOOKAHEAD_BYTES = 256 << 10
_MOST_PENDING_CALLS = 4096  # Each may hold that many bytes.
_POLL_SECONDS = 0.01
_QUIET_SECONDS = 0.1  # After so long without a call, none is likely to be on its way.
_SMALL_ANSWER_BYTES = 1 << 16  # A client takes this much whether it reads or not.

# A call for the scheduler, and what makes the response from its result.
_Prepared = tuple[inference.Call[Any], Callable[[Any], bytes]]


class GrpcServer:
    def __init__(
        self,
        listening: Listening,
        limits: Limits,
        manager: ModelManager,
        scheduler: Scheduler,
        options: GrpcOptions | None = None,
    ) -> None:
        self._listening, self._limits, self._options = listening, limits, options or GrpcOptions()
        self._manager, self._scheduler = manager, scheduler
        self.address: Address | None = None
        self._health = Health(most_watches=limits.connections)
        self._transport: Transport | None = None
        self._most_running = self._options.max_threads or _LARGEST_INTEGER
        self._running = self._sending = 0
        self._is_draining, self._last_call = False, -math.inf

    def start(self) -> None:
        """Its health is NOT_SERVING until `set_ready`."""
        options, listening = _channel_options(self._limits, self._options), self._listening
        transport = Transport(self._methods(), {_HEALTH + "Watch": self._health.watch}, self._limits, options)
        self._loop, self._window = transport.loop, transport.window
        try:
            if listening.port is not None:
                check_free(address := Address(listening.host, listening.port))
                self.address = address._replace(port=transport.listen(address.literal, listening.tls))
            if path := self._options.socket_path:
                _check_socket_free(path)
                transport.listen(f"unix:{quote(os.fsencode(os.path.abspath(path)))}", listening.tls)
            transport.start()
        except BaseException:
            transport.stop()
            raise
        self._transport = transport

    def set_ready(self) -> None:
        if self._transport:
            self._transport.run(self._health.set_serving(True))

    def drain(self, seconds: float) -> None:
        """Refuses new inference, gives the calls in progress this long to end, and frees the port."""
        transport, self._transport = self._transport, None
        if transport:
            try:
                transport.run(self._finish_calls(seconds))
            finally:
                transport.stop()

    async def _finish_calls(self, seconds: float) -> None:
        self._is_draining, end = True, time.monotonic() + seconds
        await self._health.set_serving(False)
        while (self._running or self._sending) and time.monotonic() < end:
            await asyncio.sleep(_POLL_SECONDS)
        self._health.end_watches()
        if time.perf_counter() - (last_call := self._last_call) < _QUIET_SECONDS:
            await asyncio.sleep(min(_QUIET_SECONDS, seconds))  # The last answers leave meanwhile.
            if self._last_call > last_call:
                path = self._options.socket_path
                hang_up(self.address and self.address.port, path and os.path.abspath(path))

    def _methods(self) -> dict[str, Unary]:
        inferences = {
            "Predict": (messages.PredictRequest, self._predict),
            "Classify": (messages.ClassificationRequest, self._classify),
            "Regress": (messages.RegressionRequest, self._regress),
            "MultiInference": (messages.MultiInferenceRequest, self._multi_inference),
        }
        return {
            **{_PREDICTION + api: partial(self._infer, api, *how) for api, how in inferences.items()},
            _PREDICTION + "GetModelMetadata": self._get_metadata,
            _MODEL + "GetModelStatus": self._get_status,
            _MODEL + "HandleReloadConfigRequest": self._reload_config,
            _HEALTH + "Check": self._health.check,
        }

    async def _infer(
        self, api: str, cls: Any, prepare: Callable[[Any], _Prepared], data: bytes, context: Any
    ) -> bytes:
        began, model, held, code = time.perf_counter(), "", 0, CANCELLED
        self._running, self._last_call = self._running + 1, began
        try:
            if self._is_draining or self._running > self._most_running:
                raise self._refusal()
            self._scheduler.reserve(len(data))
            held = len(data)
            request = parse(cls, data)
            model = _spec_of(request).name
            call, encode = prepare(request)
            del request  # It holds one more copy of the inputs.
            response = encode(await self._schedule(call, context.time_remaining()))
            if len(response) > _SMALL_ANSWER_BYTES or self._is_draining:
                self._hold_until_sent(len(response), context)
            code = OK
            return response
        except Exception as failure:
            code = as_op_error(failure).error_code
            raise
        finally:
            self._running -= 1
            self._scheduler.release(held)
            seconds = time.perf_counter() - began
            self._loop.call_soon(metrics.record_request, model, api, "GRPC", code, seconds)  # after the send

    async def _schedule(self, call: inference.Call[Any], seconds: float | None) -> Any:
        answer = self._loop.create_future()
        request = self._scheduler.submit(call, self._window, partial(_settle, answer), seconds)
        self._window.note_request()
        try:
            return await answer
        except asyncio.CancelledError:
            request.abandon()
            raise

    def _hold_until_sent(self, size: int, context: Any) -> None:
        """Answers that their clients do not read would otherwise pile up."""
        self._scheduler.reserve(size := min(size, self._limits.most_charged))
        self._sending += 1

        def release(_: Any) -> None:
            self._sending -= 1
            self._scheduler.release(size)

        context.add_done_callback(release)

    def _refusal(self) -> OpError:
        if self._is_draining:
            return shutting_down()
        return ResourceExhaustedError(
            f"Server Threadpool Exhausted: {self._most_running} requests are in progress",
            fix="try again later, or raise --grpc_max_threads",
        )

    def _predict(self, request: Any) -> _Prepared:
        servable, signature = self._find(spec := request.model_spec), spec.signature_name
        if output_filter := request.output_filter[:]:
            check_name_size(max(map(len, output_filter)))
        inputs = codec.decode_inputs(request.inputs, self._limits)
        as_content = self._options.outputs_as_tensor_content
        return (
            inference.predict(servable, signature, inputs, output_filter),
            partial(codec.predict_response, servable, signature, as_content),
        )

    def _classify(self, request: Any) -> _Prepared:
        servable, signature = self._find(spec := request.model_spec), spec.signature_name
        call = inference.classify(servable, signature, inference.examples_of(request.input))
        return call, partial(codec.classify_response, servable, signature)

    def _regress(self, request: Any) -> _Prepared:
        servable, signature = self._find(spec := request.model_spec), spec.signature_name
        call = inference.regress(servable, signature, inference.examples_of(request.input))
        return call, partial(codec.regress_response, servable, signature)

    def _multi_inference(self, request: Any) -> _Prepared:
        servable = self._find(_spec_of(request))
        check_name_size(max(task.ByteSize() for task in request.tasks))
        call = inference.multi_inference(servable, request.tasks, inference.examples_of(request.input))
        signatures = [task.model_spec.signature_name for task in request.tasks]
        return call, partial(codec.multi_inference_response, servable, signatures)

    def _find(self, spec: Any) -> Servable:
        return self._manager.find(*_version_of(spec))

    async def _get_metadata(self, data: bytes, context: Any) -> bytes:
        request = parse(messages.GetModelMetadataRequest, data)
        servable = self._find(_spec_of(request))
        check_name_size(max(map(len, request.metadata_field), default=0))
        return inference.metadata(servable, request.metadata_field).SerializeToString()

    async def _get_status(self, data: bytes, context: Any) -> bytes:
        spec = _spec_of(parse(messages.GetModelStatusRequest, data))
        return self._manager.status(*_version_of(spec)).SerializeToString()

    async def _reload_config(self, data: bytes, context: Any) -> bytes:
        if not self._options.allows_reload:
            raise PermissionDeniedError(
                "this server does not let clients reload its configuration",
                fix="edit its model config file, or start it with --allow-reload",
            )
        request = parse(messages.ReloadConfigRequest, data)
        if request.config.WhichOneof("config") != "model_config_list":
            raise InvalidArgumentError(
                "ServerModelConfig type not supported by HandleReloadConfigRequest",
                fix="set config.model_config_list",
            )
        if request.metric_names:
            raise UnimplementedError("metric_names is not supported", fix="read the Prometheus page instead")
        if self._is_draining:
            raise shutting_down()
        await asyncio.to_thread(self._reload, request.config, context.time_remaining())
        return messages.ReloadConfigResponse(status={}).SerializeToString()

    def _reload(self, config: Any, seconds: float | None) -> None:
        """As in TF Serving, the answer comes once the models are available."""
        self._manager.configure(config)
        self._manager.wait_until_available(self._limits.seconds if seconds is None else seconds)


def _settle(answer: "asyncio.Future[Any]", result: Any, error: OpError | None) -> None:
    if answer.cancelled():
        return
    if error is None:
        answer.set_result(result)
    else:
        answer.set_exception(error)


def _spec_of(request: Any) -> Any:
    if isinstance(request, messages.MultiInferenceRequest):
        return request.tasks[0].model_spec if request.tasks else messages.ModelSpec()
    if not request.HasField("model_spec"):
        raise InvalidArgumentError("Missing ModelSpec", fix="set model_spec.name")
    return request.model_spec


def _version_of(spec: Any) -> tuple[str, int | None, str | None]:
    """Its name, version and label."""
    check_name_size(spec.ByteSize())
    if (choice := spec.WhichOneof("version_choice")) == "version":
        return spec.name, spec.version.value, None
    return spec.name, None, spec.version_label if choice else None


def _channel_options(limits: Limits, options: GrpcOptions) -> dict[str, Any]:
    chosen: dict[str, Any] = {
        "grpc.so_reuseport": 0,
        "grpc.max_send_message_length": -1,
        "grpc.max_receive_message_length": min(limits.request_bytes, _LARGEST_INTEGER),
        # Otherwise each call may send many megabytes before we have even seen it.
        "grpc.http2.bdp_probe": 0,
        "grpc.http2.lookahead_bytes": _LOOKAHEAD_BYTES,
        "grpc.http2.max_frame_size": 1 << 20,
        # gRPC cancels calls that wait for our loop, by default from 1000, before our queue is full.
        "grpc.server.max_pending_requests": _MOST_PENDING_CALLS,
        "grpc.server.max_pending_requests_hard_limit": _MOST_PENDING_CALLS,
        "grpc.max_allowed_incoming_connections": limits.connections,
        "grpc.server_handshake_timeout_ms": 30_000,
        "grpc.max_connection_idle_ms": 600_000,  # A client connects again by itself.
        "grpc.keepalive_time_ms": 120_000,  # So that a client which has vanished frees its connection.
    }
    for name, value in options.channel_arguments:
        is_integer = re.fullmatch(r"[+-]?[0-9]{1,10}", value) and abs(int(value)) <= _LARGEST_INTEGER
        chosen[name] = int(value) if is_integer else value
    return chosen


def _check_socket_free(path: str) -> None:
    """gRPC would take the path from a server that still listens there."""
    with socket.socket(socket.AF_UNIX) as trial:
        trial.setblocking(False)
        try:
            trial.connect(path)
        except BlockingIOError:
            pass
        except OSError:
            return
    raise UnavailableError(f"cannot listen on {path}: a server already does", fix="choose another path")
