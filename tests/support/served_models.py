"""Tiny models whose answers are plain arithmetic, and plain clients of a model server."""

import http.client
import json
import struct
from contextlib import closing

import tailrace as tr
from tailrace.formats.checkpoint import checksums


def save_half_plus(path, offset=2.0):
    """Its default signature gives y = x / 2 + offset, for a vector x of floats."""
    module = tr.Module()
    module.offset = tr.Variable(float(offset))
    compute = tr.function(
        lambda x: {"y": x * 0.5 + module.offset}, input_signature=[tr.TensorSpec([None], tr.float32, "x")]
    )
    tr.saved_model.save(module, str(path), signatures=compute)
    return path


def write_warm_up_requests(model, *records):
    def sealed(data):
        return data + struct.pack("<I", checksums.mask(checksums.extend(0, data)))

    (model / "assets.extra").mkdir(exist_ok=True)
    path = model / "assets.extra" / "tf_serving_warmup_requests"
    path.write_bytes(b"".join(sealed(struct.pack("<Q", len(x))) + sealed(x) for x in records))
    return path


def fetch(address, path, body=None, tls=None):
    """The status and the bytes of the answer to a GET, or to a POST of this JSON."""
    if tls:
        connection = http.client.HTTPSConnection(str(address), timeout=60, context=tls)
    else:
        connection = http.client.HTTPConnection(str(address), timeout=60)
    with closing(connection):
        connection.request(
            "GET" if body is None else "POST", path, None if body is None else json.dumps(body)
        )
        response = connection.getresponse()
        return response.status, response.read()


def predictions(address, model, instances, tls=None):
    status, answer = fetch(address, f"/v1/models/{model}:predict", {"instances": instances}, tls)
    assert status == 200, answer
    return json.loads(answer)["predictions"]
