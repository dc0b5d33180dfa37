"""The gRPC services, on loopback, with a real manager and scheduler."""

import asyncio
import logging
import queue
import random
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc
import pytest
from google.protobuf.wrappers_pb2 import Int32Value, StringValue

import tailrace as tr
from tailrace.core.errors import UnavailableError
from tailrace.core.protos import serving as messages
from tailrace.serving.grpc import transport as grpc_transport
from tailrace.serving.grpc.hang_up import hang_up
from tailrace.serving.grpc.server import GrpcServer
from tailrace.serving.scheduling.scheduler import Scheduler
from tailrace.serving.settings import GrpcOptions, Limits, Listening, Tls
from tailrace.serving.versions.manager import config_for
from tests.support.certificates import certificates
from tests.support.clusters import eventually
from tests.support.rest_clients import managing

Code = grpc.StatusCode
PREDICTION, MODEL = "/tensorflow.serving.PredictionService/", "/tensorflow.serving.ModelService/"
HEALTH = "/grpc.health.v1.Health/"
SERVING, NOT_SERVING, SERVICE_UNKNOWN = 1, 2, 3
METHODS = {
    "Predict": (PREDICTION, messages.PredictRequest, messages.PredictResponse),
    "Classify": (PREDICTION, messages.ClassificationRequest, messages.ClassificationResponse),
    "Regress": (PREDICTION, messages.RegressionRequest, messages.RegressionResponse),
    "MultiInference": (PREDICTION, messages.MultiInferenceRequest, messages.MultiInferenceResponse),
    "GetModelMetadata": (PREDICTION, messages.GetModelMetadataRequest, messages.GetModelMetadataResponse),
    "GetModelStatus": (MODEL, messages.GetModelStatusRequest, messages.GetModelStatusResponse),
    "HandleReloadConfigRequest": (MODEL, messages.ReloadConfigRequest, messages.ReloadConfigResponse),
    "Check": (HEALTH, StringValue, Int32Value),
}
ALONE = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
WORDS = {"example_list": {"examples": [b"a", b"bcd"]}}


def vector(*values):
    return {"x": {"dtype": 1, "tensor_shape": {"dim": [{"size": len(values)}]}, "float_val": values}}


def named(signature="", **more):
    return {"name": "m", "signature_name": signature, **more}


def task(method):
    return {"model_spec": named(method), "method_name": f"tensorflow/serving/{method}"}


class Client:
    def __init__(self, channel):
        self.channel = channel

    def begin(self, method, timeout=60, **fields):
        service, request, response = METHODS[method]
        send = self.channel.unary_unary(service + method, request.SerializeToString, response.FromString)
        return send.future(request(**fields), timeout)

    def call(self, method, **fields):
        return self.begin(method, **fields).result()

    def begin_predict(self, *values, timeout=60):
        return self.begin("Predict", timeout, model_spec=named(), inputs=vector(*values))

    def doubles(self):
        return self.begin_predict(3).result().outputs["y"].float_val == [6]

    def watch(self, service=""):
        send = self.channel.unary_stream(
            HEALTH + "Watch", StringValue.SerializeToString, Int32Value.FromString
        )
        return send(StringValue(value=service), 60)

    @contextmanager
    def silent_calls(self, count):
        send, leave = self.channel.stream_unary(PREDICTION + "Predict"), threading.Event()
        try:
            yield [send.future(iter(leave.wait, True), 60) for _ in range(count)]
        finally:
            leave.set()


class HeldScheduler(Scheduler):
    """Requests wait until the test lets them go."""

    def __init__(self, limits):
        super().__init__(limits)
        self.held, self.abandoned = queue.Queue(), threading.Event()
        self.abandon = self.abandoned.set

    def submit(self, call, loop, done, seconds=None):
        real_loop = asyncio.get_running_loop()
        self.held.put(
            (seconds, lambda: loop.call_soon_threadsafe(Scheduler.submit, self, call, real_loop, done))
        )
        return self


def save_model(path):
    """It doubles numbers, and scores a serialized example by its length."""
    v1 = tr.compat.v1
    with tr.Graph().as_default(), v1.Session() as session:
        x, examples = v1.placeholder(tr.float32, [None]), v1.placeholder(tr.string, [None])
        size = tr.cast(tr.strings.length(examples), tr.float32)
        labels, scores = tr.stack([examples, examples + "!"], 1), tr.stack([size, -size], 1)
        signatures = {
            "serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": x * 2, "z": -x}),
            "classify": v1.saved_model.classification_signature_def(examples, labels, scores),
            "regress": v1.saved_model.regression_signature_def(examples, size),
        }
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()


@pytest.fixture(scope="module")
def base_path(tmp_path_factory):
    save_model((folder := tmp_path_factory.mktemp("grpc")) / "7")
    return str(folder)


@pytest.fixture(scope="module")
def manager(base_path):
    with managing(base_path) as manager:
        yield manager


@contextmanager
def serving(manager, limits=None, scheduler=Scheduler, listening=None, **options):
    limits = limits or Limits()
    with ExitStack() as stack:
        stack.callback((scheduler := scheduler(limits)).close)
        server = GrpcServer(listening or Listening(), limits, manager, scheduler, GrpcOptions(**options))
        server.start()
        stack.callback(server.drain, 0)
        target = server.address.grpc_target if server.address else f"unix:{options['socket_path']}"
        client = Client(stack.enter_context(grpc.insecure_channel(target, ALONE)))
        client.server, client.scheduler = server, scheduler
        yield client


@pytest.fixture(scope="module")
def client(manager):
    with serving(manager) as client:
        client.server.set_ready()
        yield client


@pytest.fixture(autouse=True)
def logs_no_failure(caplog):
    yield
    ours = [x for x in caplog.get_records("call") if x.name == "tailrace.serving"]
    assert not [x for x in ours if x.levelno >= logging.ERROR]


def test_predict(client):
    answer = client.call("Predict", model_spec=named(version={"value": 7}), inputs=vector(1, 2))
    assert {key: x.float_val for key, x in answer.outputs.items()} == {"y": [2, 4], "z": [-1, -2]}
    assert answer.model_spec == messages.ModelSpec(**named("serving_default", version={"value": 7}))
    assert list(
        client.call("Predict", model_spec=named(), inputs=vector(1), output_filter=["z"]).outputs
    ) == ["z"]


def test_classify_regress_and_both_at_once(client):
    classified = client.call("Classify", model_spec=named("classify"), input=WORDS)
    assert [[(x.label, x.score) for x in row.classes] for row in classified.result.classifications] == [
        [("a", 1), ("a!", -1)],
        [("bcd", 3), ("bcd!", -3)],
    ]
    regressed = client.call("Regress", model_spec=named("regress"), input=WORDS)
    assert [x.value for x in regressed.result.regressions] == [1, 3]
    first, second = client.call(
        "MultiInference", tasks=[task("regress"), task("classify")], input=WORDS
    ).results
    assert (first.model_spec, first.regression_result) == (regressed.model_spec, regressed.result)
    assert (second.model_spec, second.classification_result) == (classified.model_spec, classified.result)


def test_concurrent_clients_each_get_their_own_answer(client):
    calls = [client.begin_predict(*[x] * (1 + x % 3)) for x in range(100)]
    assert [x.result().outputs["y"].float_val for x in calls] == [[2 * x] * (1 + x % 3) for x in range(100)]


def test_status_and_metadata(client):
    (status,) = client.call("GetModelStatus", model_spec=named()).model_version_status
    assert (status.version, status.state) == (7, status.AVAILABLE)
    answer = client.call("GetModelMetadata", model_spec=named(), metadata_field=["signature_def"])
    assert answer.metadata["signature_def"].Unpack(signatures := messages.SignatureDefMap())
    assert {"serving_default", "classify", "regress"} <= set(signatures.signature_def)


@pytest.mark.parametrize(
    ("method", "fields", "code", "start"),
    [
        *(
            (x, {}, Code.INVALID_ARGUMENT, "Missing ModelSpec")
            for x in ("Predict", "Regress", "GetModelStatus")
        ),
        ("MultiInference", {}, Code.INVALID_ARGUMENT, "ModelSpec has no name"),
        ("Predict", {"model_spec": {"name": "other"}}, Code.NOT_FOUND, "Servable not found"),
        ("Predict", {"model_spec": named(version={})}, Code.NOT_FOUND, "Servable not found"),
        ("Predict", {"model_spec": named(version_label="x")}, Code.INVALID_ARGUMENT, "Unrecognized servable"),
        ("Predict", {"model_spec": named("other")}, Code.FAILED_PRECONDITION, "Serving signature key"),
        ("Predict", {"model_spec": named("x" * 5000)}, Code.INVALID_ARGUMENT, "a name in the request"),
        (
            "Predict",
            {"model_spec": named(), "inputs": {"x": {}}},
            Code.INVALID_ARGUMENT,
            "tensor parsing error: x",
        ),
        ("GetModelMetadata", {"model_spec": named()}, Code.INVALID_ARGUMENT, "GetModelMetadataRequest must"),
        ("HandleReloadConfigRequest", {}, Code.PERMISSION_DENIED, "this server does not"),
        ("Check", {"value": "other"}, Code.NOT_FOUND, "service name unknown"),
    ],
)
def test_refusals(client, method, fields, code, start):
    call = client.begin(method, **fields)
    assert (call.code(), call.details()[: len(start)]) == (code, start)


def test_a_long_message_is_cut_to_fit_the_trailers(client):
    call = client.begin("Predict", model_spec=named(), inputs={"é" * 4000: {}})
    assert call.code() == Code.INVALID_ARGUMENT and call.details().endswith("...TRUNCATED")


def test_a_label_that_is_not_text_is_refused(client):
    call = client.begin(
        "Classify", model_spec=named("classify"), input={"example_list": {"examples": [b"\xff"]}}
    )
    assert call.code() == Code.INVALID_ARGUMENT and "UTF-8" in call.details()


def test_damaged_requests_get_clean_answers(client):
    rng, codes = random.Random(0), set()
    requests = {
        "Predict": {"model_spec": named(), "inputs": vector(1, 2), "output_filter": ["y"]},
        "Regress": {"model_spec": named("regress"), "input": WORDS},
        "MultiInference": {"tasks": [task("classify"), task("regress")], "input": WORDS},
        "GetModelMetadata": {"model_spec": named(), "metadata_field": ["signature_def"]},
        "GetModelStatus": {"model_spec": named(version={"value": 7})},
        "Check": {"value": "ModelService"},
    }
    for method, fields in requests.items():
        service, cls, _ = METHODS[method]
        for _ in range(50):
            data = bytearray(cls(**fields).SerializeToString())
            data[rng.randrange(len(data))] = rng.randrange(256)
            try:
                client.channel.unary_unary(service + method)(bytes(data), 60)
            except grpc.RpcError as error:
                codes.add(error.code())
    assert {Code.INVALID_ARGUMENT} < codes
    assert codes <= {Code.INVALID_ARGUMENT, Code.NOT_FOUND, Code.FAILED_PRECONDITION, Code.UNIMPLEMENTED}
    assert (
        client.channel.stream_unary(PREDICTION + "Predict").future(iter([])).code() == Code.INVALID_ARGUMENT
    )
    assert client.doubles()


def test_reloading_when_it_is_allowed(base_path):
    with managing(base_path) as manager, serving(manager, allows_reload=True) as client:
        assert client.begin("HandleReloadConfigRequest").code() == Code.INVALID_ARGUMENT
        answer = client.call("HandleReloadConfigRequest", config=config_for("new", base_path))
        assert answer.HasField("status") and answer.status.error_code == 0
        assert client.call("Predict", model_spec={"name": "new"}, inputs=vector(1)).outputs[
            "y"
        ].float_val == [2]
        assert eventually(lambda: client.begin_predict(1).code() == Code.NOT_FOUND)


def test_health_follows_the_server_and_draining_finishes_calls(manager):
    with serving(manager, scheduler=HeldScheduler) as client, ThreadPoolExecutor() as pool:
        watch, unknown = client.watch("PredictionService"), client.watch("other")
        assert (client.call("Check").value, next(watch).value) == (NOT_SERVING, NOT_SERVING)
        assert next(unknown).value == SERVICE_UNKNOWN
        client.server.set_ready()
        assert (client.call("Check").value, next(watch).value) == (SERVING, SERVING)
        call = client.begin_predict(4)
        _, let_go = client.scheduler.held.get(timeout=60)
        draining = pool.submit(client.server.drain, 60)
        assert (next(watch).value, client.call("Check").value) == (NOT_SERVING, NOT_SERVING)
        assert client.begin_predict(1).code() == Code.UNAVAILABLE
        let_go()
        assert call.result().outputs["y"].float_val == [8]
        draining.result()
        assert watch.code() == Code.UNAVAILABLE


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")
def test_a_hang_up_is_unavailable_to_the_clients_of_that_server_only(manager):
    with serving(manager, scheduler=HeldScheduler) as one, serving(manager, scheduler=HeldScheduler) as other:
        calls = one.begin_predict(1), other.begin_predict(1)
        one.scheduler.held.get(timeout=60)
        _, let_go = other.scheduler.held.get(timeout=60)
        hang_up(one.server.address.port, None)
        assert calls[0].code() == Code.UNAVAILABLE
        let_go()
        assert calls[1].result().outputs["y"].float_val == [2]


def test_deadlines_and_cancellation_reach_the_scheduler(manager):
    with serving(manager, scheduler=HeldScheduler) as client:
        endless = client.begin_predict(1, timeout=None)
        assert client.scheduler.held.get(timeout=60)[0] is None
        timed = client.begin_predict(1, timeout=5000)
        assert 4000 < client.scheduler.held.get(timeout=60)[0] < 5100
        assert not client.scheduler.abandoned.is_set()
        endless.cancel()
        assert client.scheduler.abandoned.wait(60)
        timed.cancel()


def test_health_and_status_are_answered_under_overload(manager):
    with serving(manager, Limits(connections=3), HeldScheduler, max_threads=1) as client:
        client.server.set_ready()
        watches = [client.watch() for _ in range(3)]
        assert [next(x).value for x in watches] == [SERVING] * 3
        assert client.watch().code() == Code.RESOURCE_EXHAUSTED
        call = client.begin_predict(1)
        _, let_go = client.scheduler.held.get(timeout=60)
        assert client.begin_predict(2).code() == Code.RESOURCE_EXHAUSTED
        assert client.call("Check").value == SERVING
        assert client.call("GetModelStatus", model_spec=named()).model_version_status
        let_go()
        assert call.code() == Code.OK


def test_bytes_are_limited_and_given_back(manager):
    many = [1.0] * 20_000
    with serving(manager, Limits(request_bytes=200_000, held_bytes=400_000)) as client:
        assert client.begin_predict(*many * 3).code() == Code.RESOURCE_EXHAUSTED
        for _ in range(6):
            assert eventually(lambda: client.begin_predict(*many).code() == Code.OK)
        client.server.drain(60)
        client.scheduler.reserve(400_000)
        with serving(manager, scheduler=lambda _: client.scheduler) as second:
            assert second.begin_predict(*many).code() == Code.RESOURCE_EXHAUSTED


def test_silent_calls_make_room_for_others(manager):
    with serving(manager, Limits(waiting_requests=2, connections=2, seconds=600)) as client:
        with client.silent_calls(10) as calls:
            assert eventually(lambda: sum(x.done() for x in calls) == 6)
            assert {x.code() for x in calls if x.done()} == {Code.RESOURCE_EXHAUSTED}
            assert client.doubles()


def test_a_request_must_arrive_in_time(manager):
    with serving(manager, Limits(seconds=0.01)) as client, client.silent_calls(1) as (call,):
        assert (call.code(), call.details()[:26]) == (Code.DEADLINE_EXCEEDED, "the request did not arrive")


def test_stalled_requests_are_cut_off_if_memory_grows(manager, monkeypatch):
    monkeypatch.setattr(grpc_transport, "resident_bytes", iter(range(1, 1 << 60, 1 << 30)).__next__)
    monkeypatch.setattr(grpc_transport, "release_freed", lambda: None)
    with serving(manager, Limits(seconds=600, held_bytes=1 << 20)) as client, client.silent_calls(3) as calls:
        assert eventually(lambda: sum(x.done() for x in calls) == 2)
        assert all("too much memory" in x.details() for x in calls if x.done())


def test_a_port_in_use_is_an_error(client, manager):
    with pytest.raises(UnavailableError, match="cannot listen"):
        with serving(manager, listening=Listening(port=client.server.address.port)):
            pass


def test_a_unix_socket_with_channel_arguments_and_tensor_content(manager):
    arguments = (("grpc.max_receive_message_length", "100"), ("grpc.primary_user_agent", "test"))
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        options = {"socket_path": f"{folder}/s", "listening": Listening(port=None)}
        with serving(
            manager, channel_arguments=arguments, outputs_as_tensor_content=True, **options
        ) as client:
            with pytest.raises(UnavailableError, match="already"), serving(manager, **options):
                pass
            assert client.begin_predict(1).result().outputs["y"].tensor_content == b"\0\0\0\x40"
            assert client.begin_predict(*[1] * 30).code() == Code.RESOURCE_EXHAUSTED


@pytest.mark.parametrize("is_mutual", [False, True])
def test_tls(manager, tmp_path, is_mutual):
    def pem(holder):
        return [Path(x).read_bytes() for x in (holder.authority, holder.key, holder.certificate)]

    def code_with(*credentials):
        name = [("grpc.ssl_target_name_override", "server"), *ALONE]
        target = plain.server.address.grpc_target
        with grpc.secure_channel(target, grpc.ssl_channel_credentials(*credentials), name) as channel:
            return Client(channel).begin_predict(1).code()

    ours, theirs = certificates(tmp_path / "ours"), certificates(tmp_path / "theirs")
    authority, key, certificate = pem(ours("server"))
    tls = Tls(certificate, key, authority if is_mutual else None)
    with serving(manager, listening=Listening(tls=tls)) as plain:
        assert plain.begin_predict(1).code() == Code.UNAVAILABLE
        assert code_with(*pem(ours("client"))) == Code.OK
        unproven = {code_with(authority), code_with(authority, *pem(theirs("stranger"))[1:])}
        assert unproven == {Code.UNAVAILABLE if is_mutual else Code.OK}
    with pytest.raises(UnavailableError, match="TLS"):
        with serving(manager, listening=Listening(tls=Tls(certificate, b"no key"))):
            pass
