"""What a worker refuses. Every address here is loopback, or in a namespace of the test's own."""

import random
import socket
import sys
import threading
import time
from contextlib import ExitStack, suppress

import grpc
import numpy as np
import pytest

import tailrace as tr
from tailrace import errors
from tailrace.cli import main
from tailrace.cluster import wire
from tailrace.cluster.rpc import EAGER, NATIVE, WORKER
from tailrace.core.protos import cluster as messages
from tests.support.certificates import certificates
from tests.support.cluster_programs import A, B
from tests.support.clusters import NO_NAMESPACE, definition, eventually, namespace, run_isolated

_OTHER_ADDRESS = """
import subprocess
import tailrace as tr
from tests.support.clusters import check_isolated, definition

check_isolated()
subprocess.run("ip address add 192.0.2.7/32 dev lo".split(), check=True)
for address in ("192.0.2.7:0", "0.0.0.0:0", "[::]:0", "somewhere:0"):
    try:
        tr.distribute.Server({"worker": [address]})
    except tr.errors.PermissionDeniedError:
        print("refused")
opened = tr.distribute.Server({"worker": ["192.0.2.7:0"]}, insecure=True)
closed = tr.distribute.Server.create_local_server()
tr.cluster.Cluster.of().set_server_def(definition(opened, closed))
with tr.device("/job:worker/task:0"):
    x = tr.range(5000)
    print(int(x[-1]))
try:
    with tr.device("/job:worker/task:1"):
        x + x
except tr.errors.PermissionDeniedError:
    print("does not call out")
"""
_WITH_PLUGIN = """
import sys
import tailrace as tr
from tailrace.cli import main
tr.plugins.register_op("ClusterTestTwice", ["x: float"], ["y: float"])
tr.plugins.register_kernel("ClusterTestTwice")(lambda x: x * 2)
main(["worker", "--json", *sys.argv[1:]])
"""


def enqueue(cluster, device, *items):
    task = cluster.context.find(device).task
    return task.enqueue(messages.EnqueueRequest(context_id=task.context_id, queue=items))


@pytest.mark.skipif(not namespace(), reason=NO_NAMESPACE)
def test_other_addresses_need_tls_or_the_insecure_flag():
    """NET-2"""
    assert run_isolated("-c", _OTHER_ADDRESS).splitlines() == [*["refused"] * 4, "4999", "does not call out"]


def test_a_name_that_means_loopback_only_here_is_refused(monkeypatch):
    found = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.1.1", 0))]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: found)
    with pytest.raises(errors.InvalidArgumentError, match=r"(?s)'node1' means 127\.0\.1\.1.*--listen"):
        tr.distribute.Server({"worker": ["node1:0"]}, insecure=True)
    with tr.distribute.Server({"worker": ["node1:0"]}, listen="127.0.0.1:0") as server:
        assert server.bound_address.startswith("127.0.0.1:")


def test_tls_is_mutual(cluster, start, tmp_path):
    holder = certificates(tmp_path / "ours")
    tls, client = holder("workers"), holder("client")
    options = "--tls-cert", tls.certificate, "--tls-key", tls.key, "--tls-ca", tls.authority
    server_def = definition(*(workers := [start(*options, "--tls-name", "workers") for _ in range(2)]))
    stranger = certificates(tmp_path / "theirs")("client")
    stranger = tr.cluster.TLS(stranger.certificate, stranger.key, tls.authority, "workers")
    for refused in (None, stranger, holder("misled", server_name="others")):
        with pytest.raises(errors.UnavailableError):
            cluster.set_server_def(server_def, tls=refused)
    anonymous = grpc.ssl_channel_credentials(tls.authority.read_bytes())
    options = [("grpc.ssl_target_name_override", "workers"), ("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(workers[0].address, anonymous, options) as channel, pytest.raises(grpc.RpcError):
        channel.unary_unary(WORKER + "GetStatus")(b"")
    cluster.set_server_def(server_def, tls=client)
    with tr.device(A):
        x = tr.range(5000)
    with tr.device(B):
        assert tr.reduce_max(x) == 4999
    with pytest.raises(errors.InvalidArgumentError, match="TLS files"):
        cluster.set_server_def(server_def, tls=tr.cluster.TLS(client.certificate, tls.key, tls.authority))


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--listen", "nowhere"], "not an address"), (["--tls-cert", "a.pem"], "--tls-key")],
)
def test_the_command_explains_bad_options(options, message, capsys):
    assert main(["worker", *options]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("wrap", [lambda function: function, tr.function])
def test_files_are_refused(connected, tmp_path, wrap):
    (secret := tmp_path / "secret").write_text("text")
    with tr.device(A):
        with pytest.raises(errors.PermissionDeniedError, match="--allow-read"):
            wrap(tr.io.read_file)(tr.constant(str(secret)))
        with pytest.raises(errors.PermissionDeniedError, match="--allow-write"):
            wrap(lambda: tr.raw_ops.WriteFile(filename=str(secret), contents="other"))()
    assert secret.read_text() == "text"


def test_files_and_plugins_can_be_allowed(cluster, start, tmp_path):
    (folder := tmp_path / "open").mkdir()
    permissive = start("--allow-write", folder, "--allow-plugins", command=("-c", _WITH_PLUGIN))
    cluster.set_server_def(definition(permissive, start(command=("-c", _WITH_PLUGIN))))
    twice = messages.Operation(
        name="ClusterTestTwice", id=-1, op_inputs=[{"tensor": {"dtype": 1, "float_val": [2]}}]
    )
    signature = {
        "name": "calls_it",
        "input_arg": [{"name": "x", "type": 1}],
        "output_arg": [{"name": "y", "type": 1}],
    }
    node = {"name": "twice", "op": twice.name, "input": ["x"]}
    function = {"signature": signature, "node_def": [node], "ret": {"y": "twice:y:0"}}
    with tr.device(A):
        tr.raw_ops.WriteFile(filename=str(folder / "a"), contents="text")
        assert tr.io.read_file(str(folder / "a")) == b"text"
        with pytest.raises(errors.PermissionDeniedError):
            tr.raw_ops.WriteFile(filename=str(folder / "../b"), contents="text")
    for name in (twice.name, "calls_it"):
        twice.name = name
        items = {"register_function": {"function_def": function}}, {"operation": twice}
        assert wire.read(enqueue(cluster, A, *items).tensor[0]) == 4
        with pytest.raises(errors.PermissionDeniedError, match="--allow-plugins"):
            enqueue(cluster, B, *items)


def test_callback_ops_are_refused(connected):
    with pytest.raises(errors.PermissionDeniedError):
        enqueue(connected, A, {"operation": {"name": "EagerPyFunc"}})


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_is_bounded(cluster, start):
    cluster.set_server_def(definition(worker := start("--memory-limit", "400M")))
    held, task = [], cluster.context.find(A).task
    with tr.device(A):
        for ask in (
            lambda: tr.range(1 << 30),
            lambda: tr.ones([30_000, 1]) + tr.ones([1, 30_000]),
            lambda: held.extend(tr.constant(np.ones(40 << 20, np.uint8)) for _ in range(50)),
        ):
            with pytest.raises(errors.ResourceExhaustedError, match="400 MiB"):
                ask()
        assert worker.megabytes < 420
        held.clear()
        assert tr.reduce_max(tr.range(1 << 22)) == (1 << 22) - 1
    header = {"dtype": 4, "tensor_shape": {"dim": [{"size": 1 << 40}]}}
    boast = messages.Transfer(context_id=task.context_id, header=header, size=1 << 40)
    with pytest.raises(errors.ResourceExhaustedError):
        task.peer.upload(NATIVE + "Put", iter([boast.SerializeToString()]))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_messages_that_never_end_are_cut_off(start):
    worker, size = start("--memory-limit", "160M"), 9 << 20
    host, port = worker.address.split(":")

    def frame(kind, flags, payload, stream=1):
        return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload

    def begin_message():
        """HTTP/2 by hand, since gRPC sends only whole messages."""
        fields = {":method": "POST", ":scheme": "http", ":path": EAGER + "Enqueue", ":authority": host}
        fields |= {"content-type": "application/grpc", "te": "trailers"}
        headers = b"".join(bytes([0, len(k), *k.encode(), len(v), *v.encode()]) for k, v in fields.items())
        connection = stack.enter_context(socket.create_connection((host, int(port)), timeout=30))
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, b"", 0) + frame(4, 1, b"", 0))
        connection.sendall(frame(1, 4, headers) + frame(0, 0, b"\0" + size.to_bytes(4)))
        for _ in range(3):
            time.sleep(0.005)  # For its window to open.
            connection.sendall(frame(0, 0, bytes(1 << 14)) * 180)

    with ExitStack() as stack:
        for _ in range(50):
            with suppress(OSError):
                begin_message()
        assert eventually(lambda: worker.megabytes < 300)


def test_damaged_requests_get_errors_and_do_no_harm(connected):
    task, generator = connected.context.find(A).task, random.Random(0)
    value = {"tensor": {"dtype": 1, "tensor_shape": {"dim": [{"size": 2}]}, "tensor_content": bytes(8)}}
    operation = {"id": 5, "name": "AddV2", "attrs": {"T": {"type": 1}}, "op_inputs": [value, value]}
    whole = messages.EnqueueRequest(
        context_id=task.context_id, queue=[{"operation": operation}]
    ).SerializeToString()
    failures = []
    for _ in range(150):
        data = bytearray(whole)
        data[generator.randrange(9, len(data))] = generator.randrange(256)
        try:
            task.peer.exchange(bytes(data))
        except errors.OpError as error:
            failures.append(error)
    assert len(failures) > 50
    assert not [x for x in failures if isinstance(x, errors.InternalError | errors.UnavailableError)]
    with pytest.raises(errors.AbortedError):
        task.peer.call(EAGER + "KeepAlive", messages.CloseContextRequest(context_id=1))
    with tr.device(A):
        assert tr.constant(1) + 1 == 2


def test_a_function_waits_for_streamed_work_unless_that_waits_for_a_tensor(cluster, monkeypatch):
    monkeypatch.setattr("tailrace.cluster.worker_context._SECONDS_TO_CATCH_UP", 0.0)
    with tr.distribute.Server.create_local_server() as server:
        cluster.set_server_def(definition(server))
        [session] = server._service.clients.values()
        session.streaming.add(1)
        function = threading.Thread(target=session._catch_up, daemon=True)
        function.start()
        function.join(0.1)
        assert function.is_alive()
        session.receiving.add(1)
        function.join(30)
        assert not function.is_alive()
        cluster.disconnect()
