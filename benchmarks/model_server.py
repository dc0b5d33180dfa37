"""Load `tailrace serve` by gRPC and REST, beside the same server with TensorFlow answering.

Usage: uv run --group tensorflow python benchmarks/model_server.py DIR [WORKLOAD ...] [--turns N]
DIR is the folder that setup.sh filled. A workload is a stream or a model in it.

The baseline calls TensorFlow's C++ session, as TF Serving does: once with TF Serving's default of no
batching, and once with --enable_batching. Each client has its own connection, and sends its next request,
already encoded, as soon as it has an answer. The clients share the machine's cores with the server. The
servers take turns, and each figure is the best of the turns. Every server's answers must be TensorFlow's.

With the workload `mlp`, one client's gRPC Predict is also timed beside grpcio servers that only echo it.
"""

import argparse
import asyncio
import json
import pickle
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import grpc
import numpy as np
import uvloop
from cases import Case
from measuring import megabytes, print_table, time_jobs
from servers import Running, running, serving
from traffic import agree

from tailrace.core import dtypes, errors
from tailrace.core.protos.serving import PredictRequest, PredictResponse
from tailrace.formats import json_tensors
from tailrace.formats.tensors import decode_tensor, encode_tensor

Inputs = dict[str, np.ndarray]
Send = Callable[[bytes], Awaitable[bytes]]

WORKLOADS = ("sentiment", "ranker_small", "mlp", "mobilenet_v2")
CLIENTS = (1, 16)
LEAST_TURN_SECONDS, LEAST_REQUESTS = 1.5, 200  # A turn is a whole number of passes through the stream.
CHECKED_REQUESTS, TOLERANCE = 100, 1e-3
SERVICE = "tensorflow.serving.PredictionService"
OURS, PLAIN, BATCHING = "tailrace", "TensorFlow", "TensorFlow, batching"


def serve_with_tensorflow(*flags: str) -> None:
    import tensorflow as tf
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    from tailrace.cli import parser, serve
    from tailrace.serving.servables.endpoint import Prepared
    from tailrace.serving.servables.servable import Servable

    def run(call: Callable[..., Any], arguments: list[np.ndarray]) -> Any:
        try:
            return call(*arguments)
        except (tf.errors.OpError, UnicodeDecodeError) as error:  # The warm-up makes up inputs to try.
            raise errors.InvalidArgumentError(str(error)) from None

    class TensorFlowServable(Servable):
        def open(self, path: str, loading: Any) -> Any:
            session = tf.compat.v1.Session(graph=tf.Graph())
            signatures = tf.compat.v1.saved_model.load(session, loading.tags, path).signature_def

            def prepare(feeds: tuple[str, ...], fetches: tuple[str, ...]) -> Prepared:
                # The public `make_callable` would add Python's work to each call.
                call = session._make_callable_from_options(CallableOptions(feed=feeds, fetch=fetches))
                return Prepared(partial(run, call))

            return signatures, prepare

    serve.main(parser.build_parser().parse_args(["serve", *flags]), TensorFlowServable)


def serve_echoes(kind: str) -> None:
    def listen(server: Any, echo: Callable[..., Any]) -> Any:
        handlers = {"Predict": grpc.unary_unary_rpc_method_handler(echo)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
        print(json.dumps({"grpc": f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"}), flush=True)
        return server

    async def echo(request: bytes, _: object) -> bytes:
        return request

    async def on_a_loop() -> None:
        await (server := listen(grpc.aio.server(), echo)).start()
        await server.wait_for_termination()

    if kind == "asyncio":
        uvloop.run(on_a_loop())
    (server := listen(grpc.server(ThreadPoolExecutor(4)), lambda request, _: request)).start()
    server.wait_for_termination()


class Grpc:
    name = "gRPC"

    @staticmethod
    def encode(inputs: Inputs) -> bytes:
        request = PredictRequest(model_spec={"name": "model"})
        for key, x in inputs.items():
            request.inputs[key].CopyFrom(encode_tensor(x))
        return request.SerializeToString()

    @staticmethod
    def decode(answer: bytes) -> np.ndarray:
        return decode_tensor(PredictResponse.FromString(answer).outputs["y"])

    @staticmethod
    @asynccontextmanager
    async def connect(server: Running) -> AsyncIterator[Send]:
        async with grpc.aio.insecure_channel(server.grpc, _CHANNEL) as channel:
            await channel.channel_ready()
            yield channel.unary_unary(f"/{SERVICE}/Predict")


_CHANNEL = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


class Rest:
    name = "REST"

    @staticmethod
    def encode(inputs: Inputs) -> bytes:
        columns = {key: json_tensors.to_python(x, as_base64=True) for key, x in inputs.items()}
        body = json.dumps({"inputs": columns}).encode()
        head = f"POST /v1/models/model:predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
        return head.encode() + b"\r\n\r\n" + body

    @staticmethod
    def decode(answer: bytes) -> np.ndarray:
        return json_tensors.to_array(json.loads(answer)["outputs"], dtypes.float32)

    @staticmethod
    @asynccontextmanager
    async def connect(server: Running) -> AsyncIterator[Send]:
        """A client library would take more of the machine than the server does."""
        reader, writer = await asyncio.open_connection(*server.rest.split(":"))

        async def send(request: bytes) -> bytes:
            writer.write(request)
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            if head.split()[1] != b"200":
                raise RuntimeError(body)
            return body

        yield send
        writer.close()


class Turn(NamedTuple):
    rate: float
    median_ms: float
    p99_ms: float


async def replay(
    protocol: Any, server: Running, requests: list[bytes], clients: int, least_seconds: float = 0
) -> tuple[Turn, dict[int, bytes]]:
    latencies, answers = [], {}

    def queue() -> Any:
        while not latencies or time.perf_counter() < start + least_seconds:
            yield from enumerate(requests)

    async def client() -> None:
        async with protocol.connect(server) as send:
            for number, request in waiting:
                sent = time.perf_counter()
                answers[number] = await send(request)
                latencies.append(time.perf_counter() - sent)

    start, waiting = time.perf_counter(), queue()
    await asyncio.gather(*(client() for _ in range(clients)))
    rate = len(latencies) / (time.perf_counter() - start)
    return Turn(rate, *map(float, 1e3 * np.percentile(latencies, [50, 99]))), answers


async def compare(servers: dict[str, Running], stream: list[Inputs], turns: int) -> list[list[object]]:
    rows = []
    for protocol in (Grpc, Rest):
        requests = list(islice(cycle(map(protocol.encode, stream)), max(len(stream), LEAST_REQUESTS)))
        await check(protocol, servers, requests[:CHECKED_REQUESTS])
        for clients in CLIENTS:
            taken: dict[str, list[Turn]] = {name: [] for name in servers}
            for name in [*servers] * turns:
                turn, _ = await replay(protocol, servers[name], requests, clients, LEAST_TURN_SECONDS)
                taken[name].append(turn)
            for name, figures in taken.items():
                rates, medians, p99s = zip(*figures, strict=True)
                rows.append([name, protocol.name, clients, max(rates), min(medians), min(p99s)])
    return rows


async def check(protocol: Any, servers: dict[str, Running], requests: list[bytes]) -> None:
    _, expected = await replay(protocol, servers[PLAIN], requests, 1)
    for name, server in servers.items():
        _, answers = await replay(protocol, server, requests, max(CLIENTS))
        for number, answer in answers.items():
            if not agree(protocol.decode(answer), protocol.decode(expected[number]), TOLERANCE):
                sys.exit(f"{name} gives a wrong answer to request {number}, by {protocol.name}")


def time_beside_echoes(server: Running, request: bytes) -> None:
    with ExitStack() as stack:
        addresses = {"Predict": server.grpc}
        for kind in ("threads", "asyncio"):
            addresses[f"Echo, on {kind}"] = stack.enter_context(running(__file__, "--echo", kind)).grpc
        channels = {x: stack.enter_context(grpc.insecure_channel(addresses[x], _CHANNEL)) for x in addresses}
        calls = {x: partial(channels[x].unary_unary(f"/{SERVICE}/Predict"), request) for x in channels}
        print_table(["One gRPC call", "ms"], [(name, 1e3 * x) for name, x in time_jobs(calls, 1).items()])


def read_workload(root: Path, name: str) -> tuple[Path, list[Inputs]]:
    if (folder := root / "traffic" / name).exists():
        return folder / "model", pickle.loads((folder / "requests.pickle").read_bytes())
    case = Case.read(root / "models" / name)
    return Path(case.path), [dict(zip(case.spec["inputs"], case.inputs, strict=True))]


def measure(root: Path, workload: str, turns: int) -> None:
    model, stream = read_workload(root, workload)
    baseline = partial(serving, model, program=[__file__, "--tensorflow"])
    with serving(model) as ours, baseline() as plain, baseline("--enable_batching") as batching:
        servers = {OURS: ours, PLAIN: plain, BATCHING: batching}
        rows = uvloop.run(compare(servers, stream, turns))
        print_table([workload, "Protocol", "Clients", "Requests a second", "Median, ms", "p99, ms"], rows)
        costs = [[name, x.seconds_to_start, megabytes(process=str(x.pid))] for name, x in servers.items()]
        print_table([workload, "Ready after, s", "Peak MB"], costs)
        if workload == "mlp":
            time_beside_echoes(ours, Grpc.encode(stream[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    parser.add_argument("--turns", type=int, default=2)
    options = parser.parse_args()
    for workload in options.workloads:
        measure(options.dir, workload, options.turns)


if __name__ == "__main__":
    if role := {"--tensorflow": serve_with_tensorflow, "--echo": serve_echoes}.get("".join(sys.argv[1:2])):
        role(*sys.argv[2:])
    else:
        main()
