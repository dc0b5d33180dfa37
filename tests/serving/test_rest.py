"""The REST API as a client sees it."""

import base64
import gzip
import json
import math
import random

import numpy as np
import pytest

from tailrace.core.errors import PermissionDeniedError
from tailrace.serving.failures import as_op_error
from tailrace.serving.settings import RestOptions
from tests.support.rest_clients import (
    PREDICT,
    ask,
    connect,
    exchange,
    managing,
    post,
    read_to_end,
    receive,
    save_model,
    serving,
)

BODY, ANSWER = b'{"instances": [1.0, 2.0, 5.0]}', {"predictions": [2.5, 3.0, 4.5]}


@pytest.fixture(autouse=True)
def interpreted(monkeypatch, private_settings):
    monkeypatch.setenv("TAILRACE_JIT", "never")


@pytest.fixture(scope="module")
def manager(tmp_path_factory):
    save_model((base := tmp_path_factory.mktemp("rest")) / "7")
    with managing(base) as manager:
        yield manager


@pytest.fixture(scope="module")
def server(manager):
    with serving(manager, options=RestOptions(metrics_path="/metrics")) as server:
        yield server


def b64(data):
    return {"b64": base64.b64encode(data).decode()}


def pair(**members):
    return {"signature_name": "pair", **members}


PREDICTIONS = {
    "rows": ({"instances": [[1, 2], [4.0, 6]]}, {"predictions": [[2.5, 3], [4, 5]]}),
    "named_rows": ({"instances": [{"x": 1}, {"x": 2}]}, {"predictions": [2.5, 3]}),
    "column": ({"inputs": [1, 2], "signature_name": ""}, {"outputs": [2.5, 3]}),
    "named_column_and_a_stray_key": ({"inputs": {"x": [[2]], "note": None}}, {"outputs": [[3]]}),
    "scalar": ({"inputs": 4}, {"outputs": 4}),
    "empty": ({"inputs": [[], []]}, {"outputs": [[], []]}),
    "infinities": ({"inputs": [math.inf, -math.inf, 1e39]}, {"outputs": [math.inf, -math.inf, math.inf]}),
    "several_in_rows": (
        pair(instances=[{"n": 2**63 - 1, "s": "null é"}, {"s": b64(b"\xff\0"), "n": -(2**63)}]),
        {
            "predictions": [
                {"n": 2**63 - 1, "text": "null é", "raw_bytes": b64("null é".encode())},
                {"n": -(2**63), "text": b64(b"\xff\0"), "raw_bytes": b64(b"\xff\0")},
            ]
        },
    ),
    "several_in_columns": (
        pair(inputs={"n": 3, "s": ["a\0b"]}),
        {"outputs": {"n": 3, "text": ["a\0b"], "raw_bytes": [b64(b"a\0b")]}},
    ),
}


@pytest.mark.parametrize("name", PREDICTIONS)
def test_predict(server, name):
    body, expected = PREDICTIONS[name]
    assert ask(server, body=body) == (200, expected)


def test_floats_are_written_short_and_with_a_point(server):
    _, headers, text = exchange(server, body=b'{"instances": [0.2, 2, NaN, -Infinity]}')
    assert text == b'{"predictions":[2.1,3.0,NaN,-Infinity]}'
    assert headers["Content-Type"] == "application/json"


def test_a_string_need_not_be_utf8(server):
    body = b'{"signature_name": "pair", "inputs": {"n": 1, "s": ["\xff\xc3\xa9"]}}'
    assert ask(server, body=body)[1]["outputs"]["text"] == [b64(b"\xff\xc3\xa9")]


def test_large_bodies_and_answers(server):
    x = np.random.default_rng(0).integers(-999, 999, (2, 80, 80, 3)) / 8
    for body in ({"instances": x.tolist()}, {"instances": [{"x": row} for row in x.tolist()]}):
        status, answer = ask(server, body=body)
        assert status == 200
        np.testing.assert_array_equal(answer["predictions"], x / 2 + 2)


def test_an_empty_answer_counts_by_its_lists(server):
    assert ask(server, body={"signature_name": "zeros", "inputs": [2, 0, 9]}) == (200, {"outputs": [[], []]})
    status, answer = ask(server, body={"signature_name": "zeros", "inputs": [10**11, 0]})
    assert status == 429
    assert "the limit is" in answer["error"]


def test_only_advice_about_folders_is_kept_from_clients():
    fixes = ["pass --allow-read /srv/models", "start it with --allow-reload"]
    shown = [as_op_error(PermissionDeniedError("no", fix=fix)).fix for fix in fixes]
    assert "/srv" not in shown[0]
    assert shown[1] == fixes[1]


def test_classify_and_regress(server):
    examples = [{"x": 1.0, "other": ["a", b64(b"\xff")], "none": []}, {"x": [4.0], "flags": [True, 2]}]
    assert ask(server, "/v1/models/m:classify", {"signature_name": "classify", "examples": examples}) == (
        200,
        {"results": [[["a", 1], ["b", -1]], [["a", 4], ["b", -4]]]},
    )
    body = {"signature_name": "regress", "context": {"x": 8.0}, "examples": [{"y": 1}, {}]}
    assert ask(server, "/v1/models/m:regress", body) == (200, {"results": [6, 6]})


ROW = "Failed to process element: {} of 'instances' list. Error: INVALID_ARGUMENT: "
MISTAKES = [
    (b"", "JSON Parse error: The document is empty"),
    (b'{"inputs": [1,]}', "JSON Parse error: Expecting value at offset: 14"),
    (b"[" * 100_000, "JSON Parse error: The lists and objects are nested too deeply"),
    (b'{"inputs": ' + b"[" * 40 + b"]" * 40 + b"}", "the lists are nested more than 32 deep"),
    ([1], "JSON Value: [1] Is not object"),
    ({}, "Missing 'inputs' or 'instances' key"),
    ({"inputs": 1, "instances": 1}, 'JSON Value: {"inputs": 1, "instances": 1} Not formatted correctly'),
    ({"instances": []}, """JSON Value: {"instances": []} No values in 'instances' array"""),
    ({"instances": 1}, """JSON Value: {"instances": 1} Expecting 'instances' to be an list/array"""),
    (
        {"signature_name": 1},
        """JSON Value: {"signature_name": 1} not formatted correctly. 'signature_name'""",
    ),
    ({"signature_name": "no"}, 'Serving signature name: "no" not found in signature def'),
    (
        {"instances": [1, 2, True]},
        ROW.format(2) + "JSON Value: true Type: True is not of expected type: float",
    ),
    ({"instances": [[1], [1], [1, 2], [3]]}, ROW.format(2) + "Expecting tensor size: 1 but got: 2"),
    ({"instances": [[1], [[1]]]}, ROW.format(1) + "Expecting shape [1] but got: [1,1]"),
    ({"instances": [{"z": 1}]}, ROW.format("0 key: z") + "JSON object: does not have named input: z"),
    ({"instances": [{"x": 1}, 1]}, "Expecting object but got list at item 1"),
    ({"instances": [1, {"x": 1}]}, "Expecting value/list but got object at item 1"),
    ({"inputs": [[1], [1, 2]]}, "Encountered list at unexpected size: 2 at level: 1 expected size: 1"),
    (pair(instances=[1]), "instances is a plain list, but expecting list of objects"),
    (pair(instances=[{"n": 1}]), "Failed to process element: 0 of 'instances' list. JSON object: "),
    (pair(inputs=[1]), "inputs is a plain value/list, but expecting an object"),
    (pair(inputs={"n": 1}), "Missing named input: s in 'inputs' object."),
    (pair(inputs={"n": 1.0, "s": []}), "JSON Value: 1.0 Type: Number is not of expected type: int64"),
    (pair(inputs={"n": 2**63, "s": []}), f"JSON Value: {2**63} Type: Number is not of expected type: int64"),
    (pair(inputs={"n": 1, "s": [{"b64": "!"}]}), "Unable to base64 decode"),
    (pair(instances=[{"n": 1, "s": "\ud800"}]), "Failed to process element: 0 key: s"),
    ({"signature_name": "total", "instances": [1]}, "Tensor name: y has no shape information"),
]


@pytest.mark.parametrize(("body", "start"), MISTAKES, ids=range(len(MISTAKES)))
def test_mistakes_are_named_as_tf_serving_names_them(server, body, start):
    status, answer = ask(server, body=body)
    assert (status, answer["error"][: len(start)]) == (400, start)


@pytest.mark.parametrize(
    ("examples", "part"),
    [
        ([], "'examples' value is an empty array"),
        ([1], "Example must be JSON object but got JSON Number"),
        ([{"x": [1, 2.0]}], "Unexpected element type in feature: x expecting type: int64"),
        ([{"x": [[1]]}], "Feature: x has element with unexpected JSON type: Array"),
        ([{"x": None}], "Feature: x has element with unexpected JSON type: Null"),
        ([{"x": 2**63}], "Feature: x has uint64_t element"),
        ([{"\udcff": 1}], "has a name that is not UTF-8"),
    ],
)
def test_mistakes_in_examples(server, examples, part):
    status, answer = ask(server, "/v1/models/m:regress", {"signature_name": "regress", "examples": examples})
    assert status == 400 and part in answer["error"]


@pytest.mark.parametrize(
    ("method", "path", "status", "start"),
    [
        ("POST", "/v1/models/m/versions/7:predict?trace=1", 200, None),
        ("POST", "/V1/models/%6d:predict", 200, None),
        ("POST", "/v1/models/m/versions/8:predict", 404, "Servable not found for request: Specific(m, 8)"),
        ("POST", "/v1/models/other:predict", 404, "Servable not found for request: Latest(other)"),
        ("POST", "/v1/models/m/labels/canary:predict", 400, "Unrecognized servable version label: canary"),
        ("POST", f"/v1/models/m/versions/{2**63}:predict", 400, "Failed to convert version"),
        ("POST", "/v1/models/m", 400, "Malformed request: POST /v1/models/m"),
        ("GET", PREDICT, 400, "Malformed request: GET"),
        ("DELETE", "/v1/models/m", 400, "Malformed request: DELETE"),
        ("GET", "/v1/models", 400, "Missing model name in request."),
        ("GET", "/v1/models/other", 404, "Could not find any versions of model other"),
        ("GET", "/", 404, "nothing is served at /"),
    ],
)
def test_routes(server, method, path, status, start):
    found, answer = ask(server, path, BODY if method == "POST" else None, method)
    assert found == status
    assert answer["error"].startswith(start) if start else answer == ANSWER


def test_status_and_metadata_show_default_values(server):
    state = {"version": "7", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert ask(server, "/v1/models/m/versions/7") == (200, {"model_version_status": [state]})
    _, answer = ask(server, "/v1/models/m/metadata")
    assert answer["model_spec"] == {"name": "m", "signature_name": "", "version": "7"}
    signature = answer["metadata"]["signature_def"]["signature_def"]["regress"]
    assert signature["inputs"]["inputs"] == {
        "dtype": "DT_STRING",
        "tensor_shape": {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False},
        "name": "regress_inputs:0",
    }
    assert signature["defaults"] == {}


def test_a_client_reads_no_file_and_learns_no_folder(server, tmp_path, monkeypatch):
    (tmp_path / "secret").write_text("hidden")
    monkeypatch.chdir(tmp_path)
    status, answer = ask(server, body={"signature_name": "read", "inputs": "secret"})
    assert status == 403 and tmp_path.name not in answer["error"]


def test_metrics(server):
    ask(server, body=BODY)
    status, headers, text = exchange(server, "/metrics")
    assert status == 200 and headers["Content-Type"].startswith("text/plain")
    assert b'model_name="m",API="predict",entrypoint="REST"' in text


def chunked(body):
    return b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in (body[:9], body[9:], b""))


FRAMINGS = {
    "form": post(BODY, "Content-Type: application/x-www-form-urlencoded"),
    "http_1_0": post(BODY, version="1.0"),
    "chunked": post(chunked(BODY), "Transfer-Encoding: chunked", length=False),
    "gzip": post(gzip.compress(BODY + b" " * 600_000), "Content-Encoding: gzip", "Accept-Encoding: gzip"),
    "both": post(
        chunked(gzip.compress(BODY)), "Content-Encoding: gzip", "Transfer-Encoding: chunked", length=False
    ),
    "offer_of_http_2": post(
        BODY, "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AA"
    ),
    "through_a_proxy": post(BODY).replace(b"POST /", b"POST http://m/"),
}


@pytest.mark.parametrize("name", FRAMINGS)
def test_framings(server, name):
    with connect(server) as connection:
        for _ in range(1 if name == "http_1_0" else 2):
            connection.sendall(FRAMINGS[name])
            status, _, text = receive(connection)
            assert (status, json.loads(text)) == (200, ANSWER)


def test_a_client_that_asks_first_is_told_to_continue(server):
    with connect(server) as connection:
        connection.sendall(post(b"", "Expect: 100-continue", length=len(BODY)))
        assert connection.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert json.loads(receive(connection)[2]) == ANSWER


def test_pipelined_requests_are_answered_in_order(server):
    with connect(server) as connection:
        connection.sendall(post(b'{"inputs": 2}') + post(b"{") + post(b'{"inputs": 4}', "Connection: close"))
        text = read_to_end(connection)
    assert 0 < text.index(b":3.0}") < text.index(b"JSON Parse error") < text.index(b":4.0}")


@pytest.mark.parametrize(
    "body", [BODY, gzip.compress(BODY)[:-4], gzip.compress(BODY) + b"more"], ids=range(3)
)
def test_damaged_gzip(server, body):
    status, answer = ask(server, body=body, Content_Encoding="gzip")
    assert status == 400 and "not valid gzip" in answer["error"]
    assert ask(server, body=body, Content_Encoding="br")[0] == 415


def test_web_pages_are_refused_unless_they_come_through_a_proxy(server):
    def status(origin, **headers):
        return ask(server, body=BODY, Origin=origin, **headers)[0]

    rebound = f"http://page.example:{server.address.port}"
    assert status("https://page.example", Content_Type="text/plain") == status("null") == 403
    assert status(rebound, Content_Type="application/json", X_Forwarded_For="a") == 403
    assert status("https://page.example", Content_Type="application/json") == 200
    assert status("https://page.example", X_Forwarded_For="a") == status("http://localhost:3000") == 200
    assert ask(server, body=BODY, Host="service.example")[0] == 200
    assert "Access-Control-Allow-Origin" not in exchange(server, method="OPTIONS", Origin=rebound)[1]


def test_cors(manager):
    with serving(manager, options=RestOptions(allows_cors=True)) as server:
        for method, body, expected in (("OPTIONS", None, 200), ("POST", BODY, 200), ("POST", b"{}", 400)):
            status, headers, _ = exchange(server, PREDICT, body, method, Origin="https://page.example")
            assert (status, headers["Access-Control-Allow-Origin"]) == (expected, "*")
        assert exchange(server, method="OPTIONS")[0] == 400


TOKENS = [
    b"[",
    b"]",
    b"{",
    b"}",
    b",",
    b'"',
    b"null",
    b"true",
    b"NaN",
    b"1e999",
    b"9" * 30,
    b"\xff",
    b'"\\ud800"',
]


@pytest.mark.parametrize("count", [300, pytest.param(3000, marks=pytest.mark.stress)])
def test_mutated_bodies_get_an_answer_or_a_clean_refusal(server, count, caplog):
    rng = random.Random(count)
    examples = {
        "signature_name": "classify",
        "context": {"c": "a"},
        "examples": [{"x": [1.5], "s": b64(b"a")}],
    }
    seeds = [("predict", body) for body, _ in PREDICTIONS.values()] + [("classify", examples)] * 3
    with connect(server) as connection:
        for _ in range(count):
            api, seed = rng.choice(seeds)
            body = bytearray(json.dumps(seed).encode() + b" " * rng.choice([0, 5000]))
            for _ in range(rng.randint(1, 2)):
                at = rng.randrange(len(body.rstrip()))
                body[at : at + rng.randint(0, 3)] = rng.choice(TOKENS)
            connection.sendall(post(bytes(body)).replace(b"predict", api.encode(), 1))
            status, _, text = receive(connection)
            assert (status, "error" in json.loads(text)) in ((200, False), (400, True)), body
    assert not caplog.records


def test_malformed_http_is_refused_without_a_word_in_the_log(server, caplog):
    requests = [
        b"\x16\x03\x01 hello\r\n\r\n",
        post(BODY, "Content-Length: 3"),
        post(BODY, "X: " + "a" * 9000),
        post(BODY, *["X: a"] * 200),
        post(b"zz\r\n", "Transfer-Encoding: chunked", length=False),
    ]
    for request in requests:
        with connect(server) as connection:
            connection.sendall(request)
            status, _, text = receive(connection)
            assert status == 400 and b"Traceback" not in text
    assert ask(server, body=BODY) == (200, ANSWER)
    assert not caplog.records
