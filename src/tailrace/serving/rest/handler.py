"""The course of one request: route, read, decode, call, encode and answer."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from aiohttp import web

from tailrace.cluster.security import Address
from tailrace.core.errors import (
    CancelledError,
    DeadlineExceededError,
    FailedPreconditionError,
    OpError,
    ResourceExhaustedError,
)
from tailrace.serving import metrics
from tailrace.serving.failures import as_op_error
from tailrace.serving.rest import answers, origins, requests, routes
from tailrace.serving.rest.bodies import Refusal, Transfer
from tailrace.serving.rest.connections import Connection, Connections
from tailrace.serving.rest.parsing import Body
from tailrace.serving.scheduling.scheduler import Scheduler
from tailrace.serving.servables import inference
from tailrace.serving.settings import Limits, RestOptions
from tailrace.serving.versions.manager import ModelManager

_Result = TypeVar("_Result")

_DECODERS = {"predict": requests.predict, "classify": requests.classify, "regress": requests.regress}
_HEADERS = {"Content-Type": "application/json", "Server": "tailrace"}
_CORS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Methods": "POST, GET",
    "Access-Control-Allow-Headers": "Content-Type",
}
# More than this is converted on another thread, and the event loop goes on.
_MOST_BYTES_INLINE, _MOST_VALUES_INLINE = 1 << 18, 1 << 15
_LARGEST_UNCOUNTED_ANSWER = 1 << 16
_BYTES_PER_VALUE_WRITTEN, _VALUES_PER_LIST = 16, 5


class Handler:
    def __init__(
        self,
        address: Address,
        connections: Connections,
        limits: Limits,
        manager: ModelManager,
        scheduler: Scheduler,
        options: RestOptions,
    ) -> None:
        self._limits, self._manager, self._scheduler, self._options = limits, manager, scheduler, options
        self._port, self._checks_origin = address.port, address.is_loopback and not options.allows_cors
        self._seconds = options.seconds or limits.seconds
        self._headers = _HEADERS | _CORS if options.allows_cors else _HEADERS
        self._loop = asyncio.get_running_loop()
        # With one thread, only one large body at a time takes the memory of its parsed form.
        self._converter = ThreadPoolExecutor(1, "tailrace-json")
        self._connections = connections

    def close(self) -> None:
        self._converter.shutdown(wait=False, cancel_futures=True)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if (transport := request.transport) is None:
            return web.Response(status=499)
        connection: Any = transport.get_protocol()
        connection.begin_request()
        transfer, route, headers = Transfer(request, self._scheduler), None, self._headers
        started, status, code = time.monotonic(), 200, 0
        try:
            try:
                if connection.is_surplus:
                    raise ResourceExhaustedError(
                        f"the server has its limit of {self._limits.connections} connections",
                        fix="try again later, and reuse connections",
                    )
                if (method := request.method) == "OPTIONS":
                    body = _preflight(request)
                elif method != "POST" and request.path == self._options.metrics_path:
                    body, headers = metrics.page(), _HEADERS | {"Content-Type": metrics.CONTENT_TYPE}
                else:
                    if self._checks_origin and "Origin" in request.headers:
                        origins.check(request.headers, self._port)
                    target = request.raw_path
                    route = routes.find(method, target if target[:1] == "/" else request.rel_url.raw_path)
                    if method == "POST":
                        body = await self._infer(route, connection, transfer)
                    else:
                        body = self._describe(route)
                if len(body) > _LARGEST_UNCOUNTED_ANSWER:
                    transfer.release()
                    transfer.hold(len(body))
            except Exception as error:
                status, code, body = _report(error)
            if route is not None:
                metrics.record_request(route.name, route.api, "REST", code, time.monotonic() - started)
            is_large = len(body) > _LARGEST_UNCOUNTED_ANSWER
            if is_large:
                response = web.StreamResponse(status=status, headers=headers)
            else:
                response = web.Response(body=body, status=status, headers=headers)
            if self._connections.is_draining or connection.is_surplus or not request.content.is_eof():
                response.force_close()
            if is_large:
                connection.allow(self._options.transfer_seconds)
                await transfer.write(response, body)
            return response
        finally:
            transfer.release()
            connection.end_request()

    def _describe(self, route: routes.Route) -> bytes:
        if route.api == "status":
            return answers.status(self._manager.status(route.name, route.version, route.label))
        return answers.metadata(
            inference.metadata(self._manager.find(route.name, route.version, route.label))
        )

    async def _infer(self, route: routes.Route, connection: Connection, transfer: Transfer) -> bytes:
        body = await transfer.read(self._limits.request_bytes, self._options.transfer_seconds)
        seconds = self._seconds
        if len(body) <= _MOST_BYTES_INLINE:
            call, encode = self._decode(route, body)
        else:
            deadline = time.monotonic() + seconds
            call, encode = await self._convert(connection, deadline, self._decode, route, body)
            seconds = max(deadline - time.monotonic(), 1e-6)
        del body
        finished = self._loop.create_future()

        def done(result: Any, error: OpError | None) -> None:
            if not finished.done():
                finished.set_result((result, error))

        connection.call = self._scheduler.submit(call, self._loop, done, seconds)
        del call
        if connection.is_lost:
            connection.call.abandon()
        result, error = await finished
        connection.call = None
        if error is not None:
            raise error
        if (count := _count_values(result)) <= _MOST_VALUES_INLINE:
            return encode(result)
        transfer.hold(count * _BYTES_PER_VALUE_WRITTEN)
        return await self._convert(connection, time.monotonic() + self._seconds, encode, result)

    def _decode(self, route: routes.Route, body: Body) -> requests.Decoded:
        servable = self._manager.find(route.name, route.version, route.label)
        return _DECODERS[route.api](servable, body, self._limits.tensor_bytes)

    async def _convert(
        self, connection: Connection, deadline: float, convert: Callable[..., _Result], *arguments: Any
    ) -> _Result:
        def if_still_wanted() -> _Result:
            if connection.is_lost:
                raise CancelledError("the client has gone")
            if time.monotonic() > deadline:
                raise DeadlineExceededError(
                    f"the request waited {self._seconds:g} seconds behind other large ones",
                    fix="try again later",
                )
            return convert(*arguments)

        return await self._loop.run_in_executor(self._converter, if_still_wanted)


def _report(error: Exception) -> tuple[int, int, bytes]:
    """The HTTP status, the error's code and the body."""
    shown = as_op_error(error)
    # Its frames hold the body and the model, in a cycle that only the collector would free.
    error.__traceback__ = error.__context__ = None
    status = shown.status if isinstance(shown, Refusal) else routes.HTTP_STATUSES.get(shown.error_code, 500)
    return status, shown.error_code, answers.error(shown.message)


def _count_values(result: Any) -> int:
    arrays = result.values() if type(result) is dict else result if isinstance(result, tuple) else [result]
    return sum([array.size or _count_lists(array.shape) for array in arrays if array is not None])


def _count_lists(shape: tuple[int, ...]) -> int:
    """An empty tensor may be written as any number of empty lists."""
    return _VALUES_PER_LIST * math.prod(shape[: shape.index(0)])


def _preflight(request: web.BaseRequest) -> bytes:
    if not request.headers.get("Origin", "").startswith(("http://", "https://")):
        raise FailedPreconditionError("Origin header is missing in CORS preflight")
    return b""
