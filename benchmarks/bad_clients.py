"""Check that a model server only ever refuses cleanly, and stays the same size, whatever its clients do.

Usage: bad_clients.py [--seconds 600] [--seed 0] [--memory 2G] [--only CLIENT]... [SERVER OPTION]...

It starts its own `tailrace serve` on loopback, with a cap on its memory. Seeded clients send it malformed,
oversized and deeply nested requests, drop connections, and offer more load than it can take, while a good
client checks its answers. The server's queue is shortened, so that a few clients can fill it. The exit status
is 1 if anything was not clean.
"""

import argparse
import gzip
import http.client
import json
import os
import random
import resource
import selectors
import socket
import struct
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import grpc
import numpy as np
import servers
from measuring import megabytes, print_table

import tailrace as tr
from tailrace.core.process.memory_budget import parse_size
from tailrace.core.protos import serving
from tailrace.formats.tensors import decode_tensor

HANG_SECONDS = 60  # Twice the server's own limit for a request.
BAD_CLIENTS, SAMPLES = 4, 10
MODEL = "/v1/models/model"
FLOAT, INT32, STRING = 1, 3, 7
UNCLEAN = (
    *("HTTP 5", "UNKNOWN", "INTERNAL", "DATA_LOSS", "CANCELLED", "UNAVAILABLE"),
    *("hang", "wrong", "no connection", "unanswered"),
)
METHODS = [
    *(f"PredictionService/{x}" for x in ("Predict", "Classify", "Regress", "MultiInference")),
    "PredictionService/GetModelMetadata",
    "ModelService/GetModelStatus",
    "ModelService/HandleReloadConfigRequest",
]
BODIES = [
    (":predict", {"instances": [[1.0, 2.0, 3.0, 4.0]]}),
    (":predict", {"inputs": {"x": [[1, 2, 3, 4], [5, 6, 7, 8]]}}),
    (":predict", {"signature_name": "text", "instances": ["a", {"b64": "AAE="}]}),
    (":predict", {"signature_name": "lookup", "instances": [{"ids": 1}, {"ids": 2}]}),
    (
        ":regress",
        {"signature_name": "examples", "context": {"c": "a"}, "examples": [{"x": 1.0}, {"x": [2.5]}]},
    ),
    (":classify", {"signature_name": "examples", "examples": [{"x": 1.0}]}),
]
ODD_VALUES = [
    *(None, True, -1, 2**31, 2**64, -(10**400), 1e308, 0.5, float("nan"), float("-inf")),
    *("", "\0", "\ud800", "é" * 5000, "/etc/hostname", "line\nTraceback"),
    *([], [[]], [None], [[1], [1, 2]], [1, "a"], [[[[1]]]], [{}], {}, {"": 1}),
    *({"b64": x} for x in ("!", "A", 1, None, [], "AA==")),
]


def save_model(path):
    module = tr.Module()
    module.table = tr.Variable(np.arange(10, dtype=np.float32))
    module.weights = tr.Variable(np.eye(384, dtype=np.float32))

    def signature(name, shape, dtype, compute):
        return tr.function(compute, input_signature=[tr.TensorSpec(shape, dtype, name)])

    def slow(x):
        y = module.weights * tr.reduce_sum(x)
        return {"y": x * tr.reduce_sum(y @ module.weights)}

    def examples(inputs):
        return {"outputs": tr.io.parse_example(inputs, {"x": tr.io.FixedLenFeature([], tr.float32)})["x"]}

    signatures = {
        "serving_default": signature("x", [None, 4], tr.float32, lambda x: {"y": x * 0.5 + 2}),
        "text": signature("text", [None], tr.string, lambda text: {"y_bytes": text}),
        "lookup": signature("ids", [None], tr.int32, lambda ids: {"y": tr.gather(module.table, ids)}),
        "examples": signature("inputs", [None], tr.string, examples),
        "slow": signature("x", [None], tr.float32, slow),
    }
    tr.saved_model.save(module, str(path), signatures=signatures)


def post(body, path=f"{MODEL}:predict", length=None, headers=""):
    length = len(body) if length is None else length
    return f"POST {path} HTTP/1.1\r\nHost: a\r\n{headers}Content-Length: {length}\r\n\r\n".encode() + body


def wait_for_input(connection, seconds):
    with selectors.DefaultSelector() as selector:
        selector.register(connection, selectors.EVENT_READ)
        selector.select(seconds)


def predict_request(signature="", key="x", shape=(1, 4), dtype=FLOAT, **values):
    tensor = {"dtype": dtype, "tensor_shape": {"dim": [{"size": n} for n in shape]}, **values}
    spec = {"name": "model", "signature_name": signature}
    return serving.PredictRequest(model_spec=spec, inputs={key: tensor}).SerializeToString()


def grpc_requests():
    """Valid ones, by method."""
    spec = {"name": "model", "signature_name": "examples"}
    example = tr.train.Example(features={"feature": {"x": {"float_list": {"value": [1]}}}})
    given = {"example_list": {"examples": [example.SerializeToString()] * 2}}
    task = {"model_spec": spec, "method_name": "tensorflow/serving/regress"}
    others = [
        serving.ClassificationRequest(model_spec=spec, input=given),
        serving.RegressionRequest(model_spec=spec, input=given),
        serving.MultiInferenceRequest(tasks=[task], input=given),
        serving.GetModelMetadataRequest(model_spec=spec, metadata_field=["signature_def"]),
        serving.GetModelStatusRequest(model_spec=spec),
        serving.ReloadConfigRequest(config={"model_config_list": {}}),
    ]
    return [
        (METHODS[0], predict_request(float_val=[1, 2, 3, 4])),
        (METHODS[0], predict_request("text", "text", [2], STRING, string_val=[b"a", b"\xff"])),
        (METHODS[0], predict_request("lookup", "ids", [2], INT32, tensor_content=bytes(8))),
        *zip(METHODS[1:], (x.SerializeToString() for x in others), strict=True),
    ]


class Client:
    """Each public method misbehaves once, and yields what came of it."""

    def __init__(self, addresses, seed):
        self._addresses, self._random = addresses, random.Random(seed)
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self._channel = grpc.insecure_channel(addresses["grpc"], options)
        self._grpc_requests = grpc_requests()

    def _connect(self, protocol="rest"):
        host, _, port = self._addresses[protocol].rpartition(":")
        return socket.create_connection((host, int(port)), HANG_SECONDS)

    def _send(self, connection, *parts):
        with suppress(ConnectionError):  # It may refuse before it has read everything.
            for part in parts:
                connection.sendall(part)

    def _answer(self, connection, unanswered="unanswered"):
        try:
            with closing(http.client.HTTPResponse(connection)) as response:
                response.begin()
                response.read()
                return f"HTTP {response.status}"
        except TimeoutError:
            return "hang"
        except (ConnectionError, http.client.HTTPException):
            return unanswered

    def _exchange(self, *parts, may_be_incomplete=False):
        with self._connect() as connection:
            self._send(connection, *parts)
            if may_be_incomplete:
                wait_for_input(connection, 0.05)
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_WR)
            return self._answer(connection, "closed" if may_be_incomplete else "unanswered")

    def _start(self, request, method=METHODS[0], seconds=HANG_SECONDS, **options):
        return self._channel.unary_unary(f"/tensorflow.serving.{method}").future(request, seconds, **options)

    def _call(self, request, method=METHODS[0], **options):
        return self._start(request, method, **options).code().name.replace("DEADLINE_EXCEEDED", "hang")

    def _damaged(self, data):
        data, pick = bytearray(data), self._random
        for _ in range(pick.choice([1, 1, 2, 8])):
            at = pick.randrange(len(data) + 1)
            data[at : at + pick.choice([0, 1, 1, 5, 1000])] = pick.randbytes(pick.choice([0, 1, 1, 3]))
        return bytes(data)

    def _with_odd_value(self, value):
        if not isinstance(value, dict | list) or not value or self._random.random() < 0.15:
            return self._random.choice(ODD_VALUES)
        changed = value.copy()
        key = self._random.choice(list(value) if isinstance(value, dict) else range(len(value)))
        changed[key] = self._with_odd_value(value[key])
        return changed

    def rest_odd_values(self):
        verb, body = self._random.choice(BODIES)
        yield self._exchange(post(json.dumps(self._with_odd_value(body)).encode(), MODEL + verb))

    def rest_damaged_json(self):
        verb, body = self._random.choice(BODIES)
        yield self._exchange(post(self._damaged(json.dumps(body).encode()), MODEL + verb))

    def rest_odd_paths(self):
        parts = [
            "/versions/",
            "/labels/",
            "/metadata",
            ":predict",
            "/..",
            "%00",
            "%ff",
            "%",
            "?a",
            "1",
            "9" * 30,
        ]
        start = self._random.choice([MODEL, f"/v1/models/m{self._random.random()}", "/v1/", "/"])
        path = start + "".join(self._random.choices(parts, k=self._random.randrange(4)))
        yield self._exchange(
            post(b"{}", path).replace(b"POST", self._random.choice([b"POST", b"GET", b"PUT"]))
        )

    def rest_damaged_http(self):
        body = json.dumps(BODIES[0][1]).encode()
        chunked = (
            b"POST %s:predict HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n" % MODEL.encode()
        )
        whole = [
            post(body),
            chunked + b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body),
            post(gzip.compress(body, mtime=0), headers="Content-Encoding: gzip\r\n"),
            post(body, headers="Expect: 100-continue\r\n"),
        ]
        yield self._exchange(self._damaged(self._random.choice(whole)), may_be_incomplete=True)

    def rest_deep_nesting(self):
        depth = self._random.choice([33, 65, 1000, 200_000])
        opening, closer = self._random.choice([(b"[", b"]"), (b'{"x":', b"}"), (b"[", b"")])
        leaf = self._random.choice([b"1", b"NaN", b'"a"'])
        yield self._exchange(post(b'{"instances":%s%s%s}' % (opening * depth, leaf, closer * depth)))

    def rest_oversized(self):
        megabyte = b"0," * (1 << 19)
        match self._random.randrange(5):
            case 0:
                yield self._exchange(post(b"", length=1 << 40))
            case 1:
                yield self._exchange(post(b"", length=80 << 20), *[megabyte] * 80)
            case 2:
                head = f"POST {MODEL}:predict HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
                chunk = b"100000\r\n%s\r\n" % megabyte
                yield self._exchange(head.encode(), *[chunk] * 80, b"0\r\n\r\n", may_be_incomplete=True)
            case 3:
                packed = gzip.compress(megabyte, mtime=0) * 4000
                yield self._exchange(post(packed, headers="Content-Encoding: gzip\r\n"))
            case _:
                yield self._exchange(post(b"{}", headers="A: b\r\n" * 200_000), may_be_incomplete=True)

    def rest_large(self):
        """Within the limit on bytes, but many times larger once parsed."""
        item = self._random.choice([b"[],", b"{},", b"0,", b"[0,0,0,0],", b'"",', b"NaN,"])
        count = self._random.choice([1, 8, 60]) * (1 << 20) // len(item)
        yield self._exchange(post(b'{"instances":[%s0]}' % (item * count)))

    def rest_dropped(self):
        request = post(
            b'{"signature_name": "slow", "instances": [1]}' + b" " * self._random.choice([0, 1 << 20])
        )
        with self._connect() as connection:
            self._send(
                connection, request[: self._random.choice([self._random.randrange(len(request)), None])]
            )
            if self._random.random() < 0.5:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        yield "dropped"

    def rest_unread_answers(self):
        with self._connect() as connection, suppress(TimeoutError):
            connection.settimeout(0.5)
            self._send(connection, *[post(json.dumps({"instances": [[1, 2, 3, 4]] * 5000}).encode())] * 200)
        yield "dropped"

    def rest_overload(self):
        request = post(
            b'{"signature_name": "slow", "instances": [1]}' + b" " * self._random.choice([0, 1 << 20])
        )
        with ExitStack() as stack:
            connections = [stack.enter_context(self._connect()) for _ in range(100)]
            for connection in connections:
                self._send(connection, request)
            yield from map(self._answer, connections)

    def idle_connections(self):
        protocol = self._random.choice(["rest", "grpc"])
        with ExitStack() as stack:
            for _ in range(200):
                self._send(stack.enter_context(self._connect(protocol)), post(b"{", length=50 << 20))
            time.sleep(0.5)
        yield "dropped"

    def grpc_damaged_messages(self):
        method, request = self._random.choice(self._grpc_requests)
        method = self._random.choice([method] * 9 + METHODS)
        yield self._call(self._damaged(request), method)

    def grpc_odd_tensors(self):
        pick = self._random
        signature, key, dtype = pick.choice(
            [("", "x", FLOAT), ("text", "text", STRING), ("lookup", "ids", INT32)]
        )
        rank = pick.choice([0, 1, 1, 2, 2, 3, 70, 300])
        shape = pick.choices([-1, 0, 1, 1, 4, 4, 1000, 1 << 31, 1 << 62], k=rank)
        values = [{}, {"float_val": [1]}, {"int_val": [-1, 99]}, {"string_val": [b"a"]}]
        values.append({"tensor_content": pick.randbytes(pick.choice([1, 4, 16]))})
        dtype = pick.choice([dtype, pick.randrange(-1, 40), 100 + dtype])
        yield self._call(predict_request(signature, key, shape, dtype, **pick.choice(values)))

    def grpc_oversized(self):
        match self._random.randrange(4):
            case 0:
                yield self._call(predict_request(tensor_content=bytes(80 << 20)))
            case 1:
                yield self._call(bytes(100 << 20), compression=grpc.Compression.Gzip)
            case 2:  # The last value of a tensor stands for all that are left out.
                yield self._call(
                    predict_request(shape=[1 << self._random.randrange(20, 30), 4], float_val=[1])
                )
            case _:
                yield self._call(
                    predict_request("text", "text", [1 << 20], STRING, string_val=[bytes(1 << 16)])
                )

    def grpc_dropped(self):
        request = predict_request("slow", shape=[1], float_val=[1])
        if self._random.random() < 0.5:
            self._start(request).cancel()
        else:
            self._start(request, seconds=self._random.random() / 200).code()
        yield "dropped"

    def grpc_damaged_frames(self):
        preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
        with self._connect("grpc") as connection:
            self._send(connection, preface[: self._random.randrange(50)], self._random.randbytes(100))
        yield "dropped"

    def grpc_overload(self):
        rows, count = self._random.choice([(1, 1500), (1 << 18, 200)])
        request = predict_request("slow", shape=[rows], tensor_content=bytes(4 * rows))
        calls = [self._start(request, seconds=2) for _ in range(count)]
        yield from (call.code().name for call in calls)

    def good_rest(self):
        x = [[self._random.randrange(1000) for _ in range(4)] for _ in range(self._random.randint(1, 4))]
        with self._connect() as connection, closing(http.client.HTTPResponse(connection)) as response:
            connection.sendall(post(json.dumps({"instances": x}).encode()))
            response.begin()
            is_right = json.loads(response.read()) == {"predictions": (np.array(x) / 2 + 2).tolist()}
        yield "right" if is_right else "HTTP 429" if response.status == 429 else f"wrong ({response.status})"

    def good_grpc(self):
        x = np.float32([[self._random.randrange(1000) for _ in range(4)]])
        call = self._start(predict_request(tensor_content=x.tobytes()))
        if (code := call.code().name) == "OK":
            y = decode_tensor(serving.PredictResponse.FromString(call.result()).outputs["y"])
            yield "right" if np.array_equal(y, x / 2 + 2) else "wrong"
        else:
            yield code if code == "RESOURCE_EXHAUSTED" else f"wrong ({code})"


GOOD = {Client.good_rest: 1, Client.good_grpc: 1}
BAD = {
    **dict.fromkeys([Client.rest_odd_values, Client.rest_damaged_json, Client.rest_damaged_http], 200),
    **dict.fromkeys([Client.grpc_damaged_messages, Client.grpc_odd_tensors], 200),
    **dict.fromkeys([Client.rest_odd_paths, Client.grpc_damaged_frames], 50),
    **dict.fromkeys([Client.rest_dropped, Client.grpc_dropped, Client.rest_deep_nesting], 20),
    **dict.fromkeys([Client.rest_oversized, Client.grpc_oversized], 3),
    **dict.fromkeys([Client.rest_large, Client.rest_unread_answers, Client.idle_connections], 1),
    **dict.fromkeys([Client.rest_overload, Client.grpc_overload], 1),
}


def keep_going(addresses, seed, kinds, stop, pause, outcomes, longest):
    client, pick = Client(addresses, seed), random.Random(seed)
    with client._channel:
        while not stop.wait(pause):
            kind, start = pick.choices(list(kinds), list(kinds.values()))[0], time.monotonic()
            try:
                outcomes[kind.__name__].update(kind(client))
            except (OSError, ValueError, http.client.HTTPException) as error:
                outcomes[kind.__name__][f"no connection ({type(error).__name__})"] += 1
            longest[kind.__name__] = max(longest[kind.__name__], time.monotonic() - start)


def size_of(server, moment):
    counts = (len(os.listdir(f"/proc/{server.pid}/{part}")) for part in ("task", "fd"))
    return [moment, megabytes("VmRSS", server.pid), megabytes("VmHWM", server.pid), *counts]


def misbehave(server, addresses, options):
    """Gives the outcomes and the longest turn of each kind of client, and the server's size over time."""
    stop, longest, sizes = threading.Event(), Counter(), [size_of(server, "before")]
    bad = {kind: weight for kind, weight in BAD.items() if not options.only or kind.__name__ in options.only}
    roles = [(GOOD, 0.01), *[(bad, 0)] * BAD_CLIENTS]
    tallies = [defaultdict(Counter) for _ in roles]
    threads = [
        threading.Thread(
            target=keep_going,
            args=(addresses, f"{options.seed}/{k}", kinds, stop, pause, tallies[k], longest),
        )
        for k, (kinds, pause) in enumerate(roles)
    ]
    try:
        for thread in threads:
            thread.start()
        for sample in range(1, SAMPLES + 1):
            time.sleep(options.seconds / SAMPLES)
            if server.poll() is not None:
                break
            sizes.append(size_of(server, f"{options.seconds * sample / SAMPLES:g} s"))
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    time.sleep(2)
    if server.poll() is None:
        sizes.append(size_of(server, "after"))
    kinds = sorted({kind for tally in tallies for kind in tally})
    return {kind: sum((tally[kind] for tally in tallies), Counter()) for kind in kinds}, longest, sizes


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--memory", type=parse_size, default="2G", help="the cap on the server's data")
    parser.add_argument("--only", action="append", choices=[kind.__name__ for kind in BAD])
    options, for_the_server = parser.parse_known_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 8192), most_files))
    with tempfile.TemporaryDirectory() as folder:
        save_model(folder)
        with servers.serving(Path(folder), "--max-waiting-requests=64", *for_the_server) as running:
            resource.prlimit((server := running.process).pid, resource.RLIMIT_DATA, [options.memory] * 2)
            outcomes, longest, sizes = misbehave(server, running._asdict(), options)
            has_survived, logged = server.poll() is None, running.log.read_text()

    print_table(
        ["Client", "Outcomes", "Longest turn, s"],
        (
            [kind, ", ".join(f"{n} {x}" for x, n in seen.most_common()), longest[kind]]
            for kind, seen in outcomes.items()
        ),
    )
    print_table(["Time", "Resident, MB", "Peak, MB", "Threads", "Open files"], sizes)
    faults = [
        f"{kind}: {n} {x}" for kind in outcomes for x, n in outcomes[kind].items() if x.startswith(UNCLEAN)
    ]
    if not has_survived or server.returncode:
        faults.append(f"the server ended with status {server.returncode}")
    if tracebacks := logged.count("Traceback (most recent call last)"):
        faults.append(f"{tracebacks} tracebacks in the log, which ends:\n{logged[-5000:]}")
    total = sum(seen.total() for seen in outcomes.values())
    print(f"{total:,} outcomes, and {len(logged):,} characters in the server's log.")
    print("\n".join(["Not clean:", *faults]) if faults else "All were clean.")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
