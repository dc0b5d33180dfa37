"""The real `tailrace serve` command, TF Serving's own stubs and a plain HTTP client for it, and an oracle."""

import base64
import http.client
import json
import os
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager

import grpc
import numpy as np

from tools.oracle import tf

# isort: split
from tensorflow_serving.apis import model_service_pb2_grpc, predict_pb2, prediction_service_pb2_grpc

TOLERANCE = 5e-4  # of the largest magnitude, as in the corpus


class Client:
    def __init__(self, channel, rest_address):
        self.prediction = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        self.models = model_service_pb2_grpc.ModelServiceStub(channel)
        self.rest_address = rest_address

    def predict(self, inputs, **spec):
        protos = {
            key: x if hasattr(x, "tensor_shape") else tf.make_tensor_proto(x) for key, x in inputs.items()
        }
        response = self.prediction.Predict(predict_pb2.PredictRequest(model_spec=spec, inputs=protos), 60)
        return {key: tf.make_ndarray(x) for key, x in response.outputs.items()}

    def fetch(self, path, body=None):
        """The status and the text of the answer to a GET, or to a POST with the content type of `curl -d`."""
        with closing(http.client.HTTPConnection(self.rest_address, timeout=60)) as connection:
            if body is None:
                connection.request("GET", path)
            else:
                text = body if isinstance(body, str) else json.dumps(body, default=_as_json)
                connection.request("POST", path, text, {"Content-Type": "application/x-www-form-urlencoded"})
            response = connection.getresponse()
            return response.status, response.read().decode()

    def rest(self, path, body=None):
        status, text = self.fetch(f"/v1/models/{path}", body)
        assert status == 200, text
        return json.loads(text)


def _as_json(value):
    return {"b64": base64.b64encode(value).decode()} if isinstance(value, bytes) else value.tolist()


def from_json(value, like):
    def strings(x):
        if isinstance(x, list):
            return [strings(item) for item in x]
        return base64.b64decode(x["b64"]) if isinstance(x, dict) else x.encode()

    return np.array(strings(value) if like.dtype == object else value, like.dtype)


@contextmanager
def served(*flags):
    """The server must end cleanly at SIGTERM, with no traceback in its log."""
    command = [sys.executable, "-m", "tailrace", "serve", "--port=any", "--rest_api_port=any", "--json"]
    with tempfile.TemporaryFile("w+") as log, tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "TAILRACE_CACHE_DIR": cache}
        with subprocess.Popen(
            [*command, *flags], stdout=subprocess.PIPE, stderr=log, env=environment
        ) as process:
            try:
                if greeting := process.stdout.readline():
                    addresses, options = json.loads(greeting), [("grpc.max_receive_message_length", -1)]
                    with grpc.insecure_channel(addresses["grpc"], options) as channel:
                        yield Client(channel, addresses["rest"])
            finally:
                process.terminate()
        log.seek(0)
        text = log.read()
    assert greeting and process.returncode == 0 and "Traceback" not in text, text


def config_text(**models):
    """Each is a base path, or a pair of that and more fields."""
    pairs = {name: x if isinstance(x, tuple) else (x, "") for name, x in models.items()}
    entries = [
        f"config {{ name: '{name}' base_path: '{path}' model_platform: 'tensorflow' {more} }}"
        for name, (path, more) in pairs.items()
    ]
    return "model_config_list {\n" + "\n".join(entries) + "\n}\n"


@contextmanager
def tensorflow_session(path):
    """The signatures, and what runs one of them in a session, as TF Serving does."""
    v1 = tf.compat.v1
    with v1.Session(graph=tf.Graph(), config=v1.ConfigProto(allow_soft_placement=True)) as session:
        signatures = v1.saved_model.load(session, ["serve"], str(path)).signature_def

        def run(name, inputs):
            signature = signatures[name]
            feeds = {signature.inputs[key].name: x for key, x in inputs.items()}
            outputs = session.run({key: x.name for key, x in signature.outputs.items()}, feeds)
            return {key: np.array(x, object if isinstance(x, bytes) else None) for key, x in outputs.items()}

        yield signatures, run


def assert_close(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f" and expected.size:
        np.testing.assert_allclose(found, expected, 0, TOLERANCE * np.abs(expected).max())
    else:
        assert found.tolist() == expected.tolist()
