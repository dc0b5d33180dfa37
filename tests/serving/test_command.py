"""`tailrace serve`: its flags, what it prints, and how it ends."""

import http.client
import json
import logging
import shlex
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from subprocess import PIPE

import grpc
import pytest

import tailrace as tr
from tailrace import cli
from tailrace.cli import serve_banner, serve_options, serve_settings
from tailrace.cli.parser import build_parser
from tailrace.core.errors import OpError
from tailrace.core.process import thread_limit
from tailrace.core.protos.serving import GetModelStatusRequest
from tailrace.serving import metrics
from tailrace.serving.settings import Batching, GrpcOptions, Limits, Listening, Loading, Polling, RestOptions
from tests.support.certificates import certificates
from tests.support.clusters import ROOT, eventually
from tests.support.served_models import fetch, predictions, save_half_plus

ANY_PORTS = "--port=any", "--rest_api_port=any"


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "never")


def parse(*words):
    return build_parser().parse_args(["serve", *map(str, words)])


@pytest.fixture
def settings(monkeypatch):
    """What a command line gives to the Server, which is not made, so no port is touched."""
    monkeypatch.setattr(serve_settings, "Server", lambda config, **keywords: {"config": config, **keywords})
    return lambda *words: serve_settings.server_for(parse(*words))


def serving(*words):
    return serve_settings.server_for(parse(*ANY_PORTS, *words))


def config_of(**models):
    entry = 'config {{ name: "{}" base_path: "{}" model_platform: "tensorflow" }}'.format
    return f"model_config_list {{ {' '.join(entry(name, path) for name, path in models.items())} }}"


def test_a_path_needs_nothing_else(settings, half_plus_two):
    found = settings(half_plus_two)
    assert (found["grpc"], found["rest"]) == (Listening("127.0.0.1", 8500), Listening("127.0.0.1", 8501))
    assert found["rest_options"].metrics_path == metrics.DEFAULT_PATH
    for path in (half_plus_two, f"{half_plus_two}/", half_plus_two / "1", half_plus_two / "1" / ".."):
        assert settings(path)["config"].model_config_list.config[0].name == "half_plus_two"


def test_tf_servings_flags_have_its_defaults(settings, half_plus_two):
    flags = serve_options._HONOURED + serve_options._WITHOUT_EFFECT + serve_options._REFUSED
    found = settings(*(f"--{flag.name}=" for flag in flags), f"--model_base_path={half_plus_two}")
    assert found["config"].model_config_list.config[0].name == "default"
    assert (found["grpc"], found["rest"]) == (Listening("127.0.0.1", 8500), Listening("127.0.0.1", None))
    defaults = [GrpcOptions(), RestOptions(), Limits(), None, Loading(), Polling()]
    names = "grpc_options", "rest_options", "limits", "batching", "loading", "polling"
    assert [found[name] for name in names] == defaults


def test_the_manual_lists_every_flag():
    manual = (ROOT / "docs" / "serving.md").read_text(encoding="utf-8").partition("\n## Flags")[2]
    flags = serve_options._HONOURED + serve_options._WITHOUT_EFFECT + serve_options._REFUSED
    assert [flag.name for flag in flags if f"`{flag.name}`" not in manual] == []


def test_each_flag_reaches_its_setting(settings, half_plus_two, monkeypatch):
    monkeypatch.setattr(thread_limit, "request_if_open", (threads := []).append)
    found = settings(
        *shlex.split(
            """--port=1 --port=0 --rest_api_port 9001 --grpc_socket_path=s --host=::1 --model_name=m
            --file_system_poll_wait_seconds=0 --max_num_load_retries=0 --load_retry_interval_micros=-1
            --allow_version_labels_for_unavailable_models=1 --saved_model_tags=serve,gpu --allow-read a
            --enable_model_warmup=False --num_request_iterations_for_warmup=3 --rest_api_timeout_in_ms=1500
            --rest_api_enable_cors_support --grpc_channel_arguments=a=1,b=c=d --grpc_max_threads=7
            --enable_serialization_as_tensor_content=true --allow-reload --tensorflow_session_parallelism=2
            --tensorflow_intra_op_parallelism=3 --max-request-bytes 1G --max-tensor-bytes 1K --timeout 2
            --max-waiting-requests 5 --max-connections 6 --drain-seconds 4 --use_alts_credentials=false
            --enable_batching --precision fast"""
        ),
        half_plus_two,
    )
    assert (found["grpc"], found["rest"]) == (Listening("::1", None), Listening("::1", 9001))
    assert found["grpc_options"] == GrpcOptions("s", (("a", "1"), ("b", "c=d")), 7, True, True)
    assert found["rest_options"] == RestOptions(True, metrics.DEFAULT_PATH, 1.5)
    assert found["limits"] == Limits(1 << 30, 1 << 10, 2 << 30, 5, 6, 2)
    assert found["loading"] == Loading(("serve", "gpu"), ("a",), (), False, 3, precision="fast")
    assert (found["polling"], found["batching"]) == (Polling(0, 0, 0, True), Batching())
    assert (threads, found["drain_seconds"]) == ([3], 4)


def test_tf_servings_flags_may_have_dashes():
    assert parse("--rest-api-port", 1, "--enable-batching") == parse("--rest_api_port=1", "--enable_batching")


def test_tf_servings_values_for_no_limit(settings, half_plus_two):
    found = settings(half_plus_two, "--rest_api_timeout_in_ms=0", "--max_num_load_retries=-1")
    assert (found["rest_options"].seconds, found["polling"].max_load_retries) == (None, -1)


def test_flags_without_effect_are_named(settings, half_plus_two, caplog):
    caplog.set_level(logging.INFO)
    settings(half_plus_two, *(f"--{flag.name}=0" for flag in serve_options._WITHOUT_EFFECT))
    assert all(f"--{flag.name} has no effect" in caplog.text for flag in serve_options._WITHOUT_EFFECT)


@pytest.mark.parametrize(
    "flag",
    [
        "--rest_api=1",
        "--port=65536",
        "--port=-1",
        "--enable_batching=yes",
        "--grpc_channel_arguments=a",
        "--x",
    ],
)
def test_bad_usage(flag, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse(flag)
    assert flag.partition("=")[0] in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "no model to serve"),
        ("{empty}/nothing", "nothing does not exist"),
        ("--model_base_path={empty}/nothing", "nothing does not exist"),
        ("{empty}", "no SavedModel"),
        ("{model}/..", "one of the folders inside it ('half_plus_two')"),
        ("--model_config_file={empty}/nothing", "cannot read"),
        ("--model_base_path={model} --enable_batching false", "after ="),
        ("{model} --batching_parameters_file=b", "add --enable_batching"),
        ("{model} --mixed_precision=bfloat16", "--mixed_precision is not supported"),
        ("{model} --prefer_tflite_model", "--prefer_tflite_model is not supported"),
        ("{model} --port=0 --rest_api_port=0", "both gRPC and REST are turned off"),
        ("{model} --port={busy} --rest_api_port={busy}", "cannot share"),
        ("{model} --rest_api_port={busy}", "--rest_api_port=any"),
        ("{model} --port={busy}", "--port=any"),
        ("{model} --tls-ca a.pem", "--tls-cert and --tls-key"),
        ("{model} --rest_api_port=0 --tls-cert {model}/1/saved_model.pb --tls-key {this}", "PEM"),
        ("{model} --max-held-bytes 1M --max-request-bytes 2M", "less than"),
    ],
)
def test_mistakes_are_reported_before_any_load(words, message, half_plus_two, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(serve_settings.Server, "load_models", lambda _: pytest.fail("it went on to load"))
    monkeypatch.setattr("gc.freeze", lambda: None)
    with socket.create_server(("127.0.0.1", 0)) as busy:
        places = {"model": half_plus_two, "empty": tmp_path, "busy": busy.getsockname()[1], "this": __file__}
        assert cli.main(["serve", "--json", *ANY_PORTS, *(x.format(**places) for x in words.split())]) == 1
    assert message in json.loads(capsys.readouterr().err.splitlines()[-1])["message"]


@pytest.mark.parametrize("library", ["grpc", "aiohttp"])
def test_a_missing_library_names_the_serve_extra(library, half_plus_two, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, library, None)
    assert cli.main(["serve", str(half_plus_two), *ANY_PORTS]) == 1
    assert "[serve] extra" in capsys.readouterr().err


def test_a_model_that_cannot_load_stops_the_start(half_plus_two):
    with pytest.raises(OpError, match="tpu"), serving(half_plus_two, "--saved_model_tags=tpu"):
        pass


@pytest.mark.parametrize("width", [2, 1000])
def test_the_printed_request_works(width, tmp_path, capsys):
    module, specs = tr.Module(), [tr.TensorSpec([None, width], name="x"), tr.TensorSpec([], tr.string, "s")]
    compute = tr.function(lambda x, s: {"y": tr.reduce_sum(x, 1), "t": s}, input_signature=specs)
    tr.saved_model.save(module, str(tmp_path), signatures={"it's $(odd)": compute})
    words = tmp_path, "--model_name=a b'\x1b"
    with serving(*words) as server:
        serve_banner.show(server, parse(*words))
        printed = capsys.readouterr().out
        curl, url, option, data = shlex.split(printed.partition("Try it:")[2])
        body = json.loads(Path(data[1:]).read_text() if width > 2 else data)
        status, answer = fetch(server.rest_address, url.removeprefix(f"http://{server.rest_address}"), body)
    assert (curl, option, status) == ("curl", "-d", 200)
    assert json.loads(answer)["outputs"]["y"] == pytest.approx([sum(body["inputs"]["x"][0])], rel=1e-4)
    assert str(server.grpc.host) in printed
    assert "--host 0.0.0.0" in printed
    assert "\x1b" not in printed


def test_each_version_may_bring_its_batching_parameters(tmp_path):
    for name in ("own", "plain"):
        save_half_plus(tmp_path / name / "1")
    (tmp_path / "own" / "1" / "batching_params.pbtxt").write_text("max_batch_size { value: 2 }")
    (shared := tmp_path / "shared").write_text("max_batch_size { value: 1 } num_batch_threads { value: 3 }")
    (config := tmp_path / "models").write_text(config_of(own=tmp_path / "own", plain=tmp_path / "plain"))
    flags = "--enable_batching", "--enable_per_model_batching_parameters", "--port=0"
    with serving(f"--model_config_file={config}", f"--batching_parameters_file={shared}", *flags) as server:
        assert server.manager.find("own").batching == Batching(max_batch_size=2, num_batch_threads=3)
        assert predictions(server.rest_address, "own", [0, 2]) == [2, 3]
        assert predictions(server.rest_address, "plain", [0, 2, 4]) == [2, 3, 4]
        status, answer = fetch(server.rest_address, "/v1/models/own:predict", {"instances": [0, 2, 4]})
        assert status == 400 and b"maximum input batch size 2" in answer


def test_the_rest_timeout_ends_a_call_that_never_would(tmp_path, monkeypatch):
    def count_down(n):
        return {"y": tr.while_loop(lambda x: tr.not_equal(x, 0), lambda x: [x - 2], [n])[0]}

    compute = tr.function(count_down, input_signature=[tr.TensorSpec([], tr.int64)])
    tr.saved_model.save(tr.Module(), str(tmp_path), signatures=compute)
    words = ["--model_name=m", "--port=0", "--rest_api_timeout_in_ms=50", "--timeout=600"]
    monkeypatch.setattr("tailrace.serving.servables.servable.warm_up", lambda *_: None)  # It might not end.
    with serving(tmp_path, *words) as server:
        status, answer = fetch(server.rest_address, "/v1/models/m:predict", {"inputs": 1})
        assert status == 504 and b"0.05 seconds ran out" in answer
        assert server.scheduler.drain(120)  # The loop was stopped.


def test_a_model_of_examples_gets_a_request_with_its_features(tmp_path):
    features = {"n": tr.io.FixedLenFeature([2], tr.int64), "word": tr.io.FixedLenFeature([], tr.string)}
    compute = tr.function(
        lambda rows: {"n": tr.io.parse_example(rows, features)["n"]},
        input_signature=[tr.TensorSpec([None], tr.string)],
    )
    tr.saved_model.save(tr.Module(), str(tmp_path), signatures=compute)
    with serving(tmp_path, "--model_name=m", "--port=0") as server:
        body = json.loads(serve_banner._as_argument(*server.manager.find("m").sample))
        assert json.loads(fetch(server.rest_address, "/v1/models/m:predict", body)[1]) == {
            "outputs": [[1, 1]]
        }


def test_config_files_from_start_to_end(half_plus_two, tmp_path):
    (models := tmp_path / "models.config").write_text(config_of(first=half_plus_two))
    (monitoring := tmp_path / "monitoring.config").write_text('prometheus_config { enable: true path: "/m" }')
    (batching := tmp_path / "batching.config").write_text("max_batch_size { value: 8 }")
    with serving(
        *(f"--model_config_file={models}", "--model_config_file_poll_wait_seconds=1", "--enable_batching"),
        *(f"--monitoring_config_file={monitoring}", f"--batching_parameters_file={batching}"),
    ) as server:
        address = server.rest_address
        assert predictions(address, "first", [1, 2]) == [2.5, 3]
        models.write_text(config_of(second=save_half_plus(tmp_path / "other" / "7", 3).parent))
        assert eventually(lambda: fetch(address, "/v1/models/second/metadata")[0] == 200)
        assert predictions(address, "second", [1, 2]) == [3.5, 4]
        assert fetch(address, "/v1/models/first:predict", {"instances": [1]})[0] == 404
        page = fetch(address, "/m")[1].decode()
    assert ':tensorflow:serving:request_count{model_name="second",status="OK"}' in page
    assert f'load_attempt_count{{model_path="{tmp_path}/other/7",status="success"}} 1' in page


@pytest.mark.parametrize("is_rest_plain", [False, True])
def test_an_ssl_config_secures_both_ports_unless_told_otherwise(is_rest_plain, half_plus_two, tmp_path):
    ours = certificates(tmp_path / "ours")("localhost")
    key, certificate, authority = (x.read_bytes() for x in (ours.key, ours.certificate, ours.authority))
    fields = {"server_key": key, "server_cert": certificate, "custom_ca": authority}
    text = " ".join(f"{name}: {json.dumps(pem.decode())}" for name, pem in fields.items())
    (config := tmp_path / "ssl.config").write_text(f"{text} client_verify: true")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.load_verify_locations(ours.authority)
    words = half_plus_two, f"--ssl_config_file={config}", *["--rest-without-tls"] * is_rest_plain
    with serving(*words) as server:
        credentials = grpc.ssl_channel_credentials(authority, key, certificate)
        options = [("grpc.ssl_target_name_override", "localhost"), ("grpc.enable_http_proxy", 0)]
        with grpc.secure_channel(server.grpc_address.grpc_target, credentials, options) as channel:
            request = GetModelStatusRequest(model_spec={"name": "half_plus_two"}).SerializeToString()
            assert channel.unary_unary("/tensorflow.serving.ModelService/GetModelStatus")(request, 60)
        if not is_rest_plain:
            for stranger in (None, context):
                with pytest.raises(OSError):
                    predictions(server.rest_address, "half_plus_two", [2], stranger)
            context.load_cert_chain(ours.certificate, ours.key)
        assert predictions(server.rest_address, "half_plus_two", [2], None if is_rest_plain else context) == [
            3
        ]


# Real processes, for signals. The model's calls say that they have begun, and wait for a line of input.

_WITH_HELD_CALLS = """
import sys
from tailrace.cli import serve
from tailrace.cli.parser import build_parser
from tailrace.serving.servables.servable import Servable

def hold(moment):
    if moment == sys.argv[1]:
        print("held", flush=True)
        sys.stdin.readline()

class Held(Servable):
    def open(self, path, loading):
        hold("load")
        signatures, prepare = super().open(path, loading)
        def held(feeds, fetches):
            run = prepare(feeds, fetches).run
            return Prepared(lambda xs: (xs[0].tolist() == [42] and hold("call"), run(xs))[1])
        return signatures, held

from tailrace.serving.servables.endpoint import Prepared
serve.main(build_parser().parse_args(["serve", *sys.argv[2:]]), Held)
"""


@contextmanager
def process(*words):
    command = [sys.executable, "-c", _WITH_HELD_CALLS, *map(str, words), *ANY_PORTS, "--json"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def in_flight(model, *words):
    """A server, and a connection on which it is computing an answer."""
    with process("call", model, "--timeout=600", *words) as child:
        ready = json.loads(child.stdout.readline())
        assert (ready["pid"], ready["models"]) == (child.pid, [{"name": "half_plus_two", "version": 1}])
        with closing(http.client.HTTPConnection(ready["rest"], timeout=60)) as connection:
            connection.request("POST", "/v1/models/half_plus_two:predict", '{"instances": [42]}')
            assert child.stdout.readline() == b"held\n"
            yield child, connection


def test_sigterm_answers_the_requests_in_flight(half_plus_two):
    with in_flight(half_plus_two, "--drain-seconds=60") as (child, connection):
        child.send_signal(signal.SIGTERM)
        next(x for x in child.stderr if b"Finishing" in x)
        child.stdin.close()
        assert json.loads(connection.getresponse().read()) == {"predictions": [23]}
        assert child.wait(60) == 0


@pytest.mark.stress
def test_a_second_signal_ends_it_at_once(half_plus_two):
    with in_flight(half_plus_two, "--drain-seconds=600") as (child, _):
        child.send_signal(signal.SIGINT)
        next(x for x in child.stderr if b"Finishing" in x)
        child.send_signal(signal.SIGINT)
        assert child.wait(60) == 130


@pytest.mark.stress
def test_a_call_that_never_ends_does_not_keep_it_alive(half_plus_two):
    with in_flight(half_plus_two, "--drain-seconds=0.1") as (child, _):
        child.send_signal(signal.SIGTERM)
        assert child.wait(60) == 0


@pytest.mark.stress
def test_a_signal_ends_a_load(half_plus_two):
    with process("load", half_plus_two) as child:
        assert child.stdout.readline() == b"held\n"
        child.send_signal(signal.SIGTERM)
        assert child.wait(60) == 0
