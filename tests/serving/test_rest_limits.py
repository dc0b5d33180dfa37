"""What the REST server does with clients that are too large, too many, too slow or gone."""

import gzip
import json
import socket
import ssl
import threading
from contextlib import ExitStack, suppress

import pytest

from tailrace.core.errors import InvalidArgumentError, ResourceExhaustedError, UnavailableError
from tailrace.serving.rest.server import RestServer
from tailrace.serving.scheduling.scheduler import Scheduler
from tailrace.serving.settings import Limits, Listening, RestOptions, Tls
from tests.support.certificates import certificates
from tests.support.rest_clients import (
    PATIENCE,
    ask,
    connect,
    managing,
    post,
    read_to_end,
    receive,
    save_model,
    serving,
    wait_until,
)

BODY, ANSWER = b'{"inputs": 2}', (200, {"outputs": 3})


@pytest.fixture(autouse=True)
def interpreted(monkeypatch, private_settings):
    monkeypatch.setenv("TAILRACE_JIT", "never")


@pytest.fixture(scope="module")
def manager(tmp_path_factory):
    save_model((base := tmp_path_factory.mktemp("rest")) / "1")
    with managing(base) as manager:
        yield manager


class Counting(Scheduler):
    """It shows how many bytes the server holds."""

    def __init__(self, limits):
        super().__init__(limits)
        self.by_server, self.most = 0, limits.held_bytes

    def reserve(self, size):
        if self.by_server + size > self.most:
            raise ResourceExhaustedError("full")
        self.by_server += size

    def release(self, size):
        self.by_server -= size


class Parking(Counting):
    """Its one call waits until the test lets it go."""

    is_abandoned = parked = None

    def submit(self, call, loop, done, seconds=None):
        self.parked = lambda: loop.call_soon_threadsafe(Scheduler.submit, self, call, loop, done)
        self.seconds = seconds
        return self

    def abandon(self):
        self.is_abandoned = True


def test_a_large_body_is_refused_however_it_is_sent(manager):
    with serving(manager, Limits(request_bytes=5000)) as server:
        requests = [
            post(b"", length=5001),
            post(b"", "Expect: 100-continue", length=10**12),
            post(BODY.ljust(5001)),
            post(b"2000\r\n" + b" " * 0x2000, "Transfer-Encoding: chunked", length=False),
            post(gzip.compress(b" " * 10**6), "Content-Encoding: gzip"),
        ]
        for request in requests:
            with connect(server) as connection:
                connection.sendall(request)
                status, _, text = receive(connection)
                assert status == 413 and b"limit of 5000 bytes" in text
        assert ask(server, body=b" " * 3_000_000)[0] == 413  # The client reads only once it has sent all.
        assert ask(server, body=BODY.ljust(5000)) == ANSWER


def test_a_body_may_not_grow_without_limit_when_parsed(manager):
    with serving(manager, Limits(tensor_bytes=64_000)) as server:
        status, answer = ask(server, body={"inputs": [[]] * 600})
        assert status == 400 and "more than 1000 JSON values" in answer["error"]
        assert ask(server, body={"inputs": [0.123456789] * 900})[0] == 200


def test_bytes_are_counted_as_they_come_and_freed_when_the_client_goes(manager):
    scheduler = Counting(limits := Limits(held_bytes=10_000))
    with serving(manager, limits, scheduler=scheduler) as server:
        with connect(server) as hog:
            hog.sendall(post(b" " * 7000, length=9000))
            wait_until(lambda: scheduler.by_server == 7000)
            assert ask(server, body=BODY.ljust(4000))[0] == 429
            assert ask(server, body=BODY) == ANSWER
        wait_until(lambda: scheduler.by_server == 0)
        assert ask(server, body=BODY.ljust(4000)) == ANSWER


def test_a_connection_too_many_is_told_so(manager):
    with serving(manager, Limits(connections=1)) as server:
        with connect(server) as first:
            first.sendall(post(b"", "Expect: 100-continue", length=len(BODY)))
            assert b"Continue" in first.recv(99)

            def is_refused():
                try:
                    return ask(server, body=BODY)[0] == 429
                except ConnectionError:  # It is kept only briefly.
                    return False

            wait_until(is_refused)
            first.sendall(BODY)
            assert receive(first)[0] == 200


@pytest.mark.parametrize(
    ("option", "sent", "start"),
    [
        ("header_seconds", b"POST /v1", b""),
        ("transfer_seconds", post(b"{", length=9), b"HTTP/1.1 408"),
        ("idle_seconds", b"", b""),
    ],
    ids=["headers", "body", "idle"],
)
def test_a_silent_client_is_not_waited_for(manager, option, sent, start):
    patient = dict.fromkeys(("header_seconds", "transfer_seconds", "idle_seconds"), 10 * PATIENCE)
    with serving(manager, options=RestOptions(**{**patient, option: 0.05})) as server:
        with connect(server) as connection:
            connection.sendall(sent)
            assert (connection.recv(12) if start else read_to_end(connection)) == start


@pytest.mark.stress
def test_an_answer_that_is_never_read_is_dropped(manager):
    body = json.dumps({"signature_name": "pair", "inputs": {"n": 1, "s": ["a" * 16_000_000]}}).encode()
    scheduler = Counting(Limits())
    with serving(manager, options=RestOptions(transfer_seconds=4), scheduler=scheduler) as server:
        with connect(server) as connection:
            connection.sendall(post(body))
            connection.recv(1, socket.MSG_PEEK)
            wait_until(lambda: scheduler.by_server == 0)
            assert len(read_to_end(connection)) < 2 * len(body)


def test_a_dropped_connection_abandons_its_call(manager):
    scheduler = Parking(Limits())
    with serving(manager, options=RestOptions(seconds=77), scheduler=scheduler) as server:
        with connect(server) as connection:
            connection.sendall(post(BODY))
            wait_until(lambda: scheduler.parked)
        wait_until(lambda: scheduler.is_abandoned)
        assert (scheduler.by_server, scheduler.seconds) == (len(BODY), 77)
        scheduler.parked()
        wait_until(lambda: scheduler.by_server == 0)


def test_draining_answers_what_is_in_flight_and_closes_the_rest(manager):
    scheduler = Parking(Limits())
    with serving(manager, scheduler=scheduler) as server, connect(server) as idle, connect(server) as busy:
        busy.sendall(post(BODY))
        wait_until(lambda: scheduler.parked)
        (draining := threading.Thread(target=server.drain, args=(PATIENCE,))).start()
        assert idle.recv(1) == b""
        scheduler.parked()
        status, headers, _ = receive(busy)
        assert (status, headers["Connection"]) == (200, "close")
        draining.join()


def test_our_own_failure_is_logged_and_not_shown(manager, caplog):
    class Broken(Scheduler):
        def submit(self, *_):
            raise KeyError("/secret/path")

    with serving(manager, scheduler=Broken(Limits())) as server:
        for _ in range(2):
            status, answer = ask(server, body=BODY)
            assert status == 500 and "secret" not in answer["error"]
    assert "/secret/path" in caplog.text


def test_a_port_that_is_taken(manager):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = RestServer(Listening(port=taken.getsockname()[1]), Limits(), manager, None)
        with pytest.raises(UnavailableError, match="in use"):
            server.start()
        server.drain(0)


def test_tls(manager, tmp_path):
    files = certificates(tmp_path / "authority")("server")
    certificate, key, authority = (
        path.read_bytes() for path in (files.certificate, files.key, files.authority)
    )
    with pytest.raises(InvalidArgumentError, match="cannot be used"):
        RestServer(Listening(tls=Tls(certificate, b"no key")), Limits(), manager, None)
    context = ssl.create_default_context(cafile=files.authority)
    context.check_hostname = False

    def answer(wrap):
        with ExitStack() as stack:
            try:
                connection = stack.enter_context(wrap(stack.enter_context(connect(server))))
                connection.sendall(post(BODY, "Connection: close"))
                return read_to_end(connection)
            except (ssl.SSLError, ConnectionError):
                return b""

    with serving(manager, tls=Tls(certificate, key, authority)) as server:
        assert b"outputs" not in answer(lambda plain: plain) + answer(context.wrap_socket)
        context.load_cert_chain(files.certificate, files.key)
        assert answer(context.wrap_socket).endswith(b'{"outputs":3.0}')


def test_requests_may_not_pile_up_behind_an_unanswered_one(manager):
    scheduler = Parking(Limits())
    with serving(manager, scheduler=scheduler) as server, connect(server) as connection:
        connection.sendall(post(BODY))
        wait_until(lambda: scheduler.parked)
        with suppress(ConnectionError):
            connection.sendall(post(BODY.ljust(60_000)) * 20)
        wait_until(lambda: scheduler.is_abandoned)
