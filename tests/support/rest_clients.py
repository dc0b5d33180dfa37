"""A model whose answers are plain arithmetic, a REST server for it, and clients of two kinds."""

import http.client
import json
import os
import socket
import time
from contextlib import closing, contextmanager
from unittest import mock

import tailrace as tr
from tailrace.serving.rest.server import RestServer
from tailrace.serving.scheduling.scheduler import Scheduler
from tailrace.serving.settings import Limits, Listening, Loading, Polling
from tailrace.serving.versions.manager import ModelManager, config_for

PATIENCE = 60
PREDICT = "/v1/models/m:predict"


def save_model(path):
    def signature(body, **specs):
        return tr.function(body).get_concrete_function(**specs)

    def parsed(inputs):
        return tr.io.parse_example(inputs, {"x": tr.io.FixedLenFeature([1], tr.float32)})["x"]

    def classify(inputs):
        x = parsed(inputs)
        return {"scores": tr.concat([x, -x], 1), "classes": tr.tile([["a", "b"]], [tr.shape(x)[0], 1])}

    floats, texts = tr.TensorSpec(None, tr.float32), tr.TensorSpec([None], tr.string)
    signatures = {
        "serving_default": signature(lambda x: {"y": x / 2 + 2}, x=floats),
        "pair": signature(
            lambda n, s: {"n": n, "text": s, "raw_bytes": s}, n=tr.TensorSpec(None, tr.int64), s=texts
        ),
        "total": signature(lambda x: {"y": tr.reduce_sum(x)}, x=floats),
        "zeros": signature(lambda x: {"y": tr.zeros(x)}, x=tr.TensorSpec([None], tr.int64)),
        "read": signature(lambda x: {"y": tr.io.read_file(x)}, x=tr.TensorSpec([], tr.string)),
        "classify": signature(classify, inputs=texts),
        "regress": signature(lambda inputs: {"outputs": parsed(inputs) / 2 + 2}, inputs=texts),
    }
    tr.saved_model.save(tr.Module(), str(path), signatures=signatures)


@contextmanager
def managing(base_path):
    with closing(ModelManager(Loading(), Polling(seconds=0))) as manager:
        with mock.patch.dict(os.environ, TAILRACE_JIT="never"):
            manager.configure(config_for("m", str(base_path)))
            manager.start()
        yield manager


@contextmanager
def serving(manager, limits=None, options=None, scheduler=None, tls=None):
    limits = limits or Limits()
    with closing(scheduler or Scheduler(limits)) as scheduler:
        server = RestServer(Listening(tls=tls), limits, manager, scheduler, options)
        server.start()
        try:
            yield server
        finally:
            server.drain(0)


def exchange(server, path=PREDICT, body=None, method=None, **headers):
    """The status, headers and body of the answer."""
    if body is not None and not isinstance(body, bytes):
        body = json.dumps(body).encode()
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    with closing(http.client.HTTPConnection(*server.address, timeout=PATIENCE)) as connection:
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read()


def ask(server, path=PREDICT, body=None, method=None, **headers):
    status, _, text = exchange(server, path, body, method, **headers)
    return status, json.loads(text)


def connect(server):
    return socket.create_connection(server.address, PATIENCE)


def post(body, *lines, length=None, version="1.1"):
    """The bytes of a request."""
    head = [f"POST {PREDICT} HTTP/{version}", "Host: m", *lines]
    if length is not False:
        head.append(f"Content-Length: {length or len(body)}")
    return "\r\n".join([*head, "", ""]).encode() + body


def receive(connection):
    with closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        return response.status, response.headers, response.read()


def read_to_end(connection):
    pieces = []
    try:
        while piece := connection.recv(1 << 16):
            pieces.append(piece)
    except ConnectionResetError:
        pass
    return b"".join(pieces)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
