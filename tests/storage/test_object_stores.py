"""The real clients against a server that counts requests, pages its listings and fails on demand."""

import asyncio
import itertools
import random
import re
import signal
import sys
import threading
import time
import traceback
from contextlib import closing, nullcontext
from email.utils import formatdate
from types import SimpleNamespace

import fsspec.asyn
import pytest

from tailrace import storage
from tailrace.api.io import gfile
from tailrace.core import errors
from tailrace.storage.stores import base, failures, loops, s3, s3_environment
from tests.support.clusters import free_port
from tests.support.fault_server import FaultServer
from tests.support.moments import interrupted
from tests.support.stored_models import read, write

DATA = random.Random(3).randbytes(1000)


def test_bad_paths(bucket):
    """GCS-1"""
    fs, scheme = storage.filesystem_for(bucket), bucket[:-1]
    for path in ("memory://b/f", scheme, f"{scheme}/f", bucket, f"{bucket}/", f"{bucket}/f/.."):
        for operation in (fs.open_reader, fs.open_writer, fs.delete_file):
            with pytest.raises(errors.InvalidArgumentError):
                operation(path)


def test_uploads_happen_on_flush_and_only_after_a_change(server, bucket):
    """GCS-2"""
    with gfile.GFile(f"{bucket}/f", "w") as file:
        file.write("abc")
        assert not server.objects
        file.flush()
        file.flush()
        file.write("")
    write(f"{bucket}/f", "", "a")
    assert [request.size for request in server.seen("write")] == [3]
    server.fail("write", then=403)
    with pytest.raises(errors.PermissionDeniedError):
        write(f"{bucket}/f", b"lost")


@pytest.mark.parametrize("fault", [None, "lose the answer"])
def test_appending_by_compose(server, configure, monkeypatch, fault):
    """GCS-3"""
    monkeypatch.setenv("GCS_APPEND_MODE", "compose")
    configure("gs://")
    server.put("d/f", DATA)
    server.fail("compose", fault)
    with gfile.GFile("gs://b/d/f", "a") as file:
        file.write("ab")
        file.flush()
        file.write("c")
        assert file.tell() == 1003
    assert [request.size for request in server.seen("write")] == [2, 1] and not server.seen("read")
    assert (list(server.objects), read("gs://b/d/f")) == (["d/f"], DATA + b"abc")


def test_directories(server, bucket):
    """GCS-4, GCS-5"""
    assert gfile.isdir(bucket) and not gfile.exists(f"{bucket}ad")
    gfile.mkdir(f"{bucket}/marked")
    assert list(server.objects) == ["marked/"]
    server.put("implied/x/y", b"y")
    for path in ("", "/marked", "/implied", "/implied/x/"):
        assert gfile.stat(bucket + path)[:3] == (0, 0, True)
    assert not gfile.exists(f"{bucket}/impl")
    for path in (f"{bucket}ad", f"{bucket}ad/x"):
        with pytest.raises(errors.NotFoundError):
            gfile.mkdir(path)


def test_paged_listings(server, bucket):
    """GCS-6, GCS-7"""
    keys = ["", *(f"f{k}" for k in range(8)), "sub/", "sub/x", "deep/er/x"]
    for key in keys:
        server.put(f"d/{key}", b"")
    assert gfile.listdir(f"{bucket}/d") == ["deep/", *(f"f{k}" for k in range(8)), "sub/"]
    server.fail("copy", None, None, then=403)
    with pytest.raises(errors.PermissionDeniedError):
        gfile.rename(f"{bucket}/d", f"{bucket}/half")
    assert not server.seen("delete")
    server.fail("copy")
    gfile.rmtree(f"{bucket}/half")
    gfile.rename(f"{bucket}/d", f"{bucket}/e")
    assert sorted(server.objects) == sorted(f"e/{key}" for key in keys)


def test_names_that_no_path_reaches(server, bucket):
    for key in ("d//x", "d/../y", "d/z"):
        server.put(key, b"")
    assert list(gfile.walk(f"{bucket}/d")) == [(f"{bucket}/d", [], ["z"])]


def test_short_reads_and_growth(server, source):
    """GCS-8"""
    server.put("f", b"abc")
    with storage.filesystem_for(source).open_reader(f"{source}/f") as reader:
        server.fail("read", "short")
        if source.startswith("http"):  # A web server may send a part of a range.
            assert reader.read(0, 3) == b"abc"
            server.fail("read", then="short")
        with pytest.raises(errors.InternalError):
            reader.read(0, 3)
        server.fail("read")
        with pytest.raises(errors.OutOfRangeError):
            reader.read(0, 5)
        server.put("f", b"abcde")
        assert reader.read(3, 2) == b"de"
        server.put("f", b"a longer file, but another")
        assert reader.read_up_to(5, 2) == b""


@pytest.mark.parametrize(
    "change", [lambda server: server.put("f", DATA[::-1]), lambda server: server.objects.clear()]
)
def test_an_overwrite_never_mixes_two_versions(server, source, change):
    server.put("f", DATA)
    with storage.filesystem_for(source).open_reader(f"{source}/f") as reader:
        assert reader.read(0, 10) == DATA[:10]
        change(server)
        with pytest.raises(errors.AbortedError, match="replaced or removed"):
            reader.read(10, 10)


def test_cache_settings(server, configure, monkeypatch):
    """GCS-9, GCS-10"""
    fs = storage.filesystem_for("gs://")
    defaults = {"read_cache_block_size_mb": 64, "read_cache_max_size_mb": 0, "read_cache_max_staleness": 0}
    defaults |= {"stat_cache_max_age": 5, "stat_cache_max_entries": 1024}
    assert {name: fs.get_option(name)[0] for name in defaults} == defaults
    for name in defaults:
        monkeypatch.setenv(f"GCS_{name.upper()}", "1")
    configure("gs://", stat_cache_max_age=99, read_cache_max_staleness=99)
    server.put("f", DATA * 2000)
    server.put("g", b"")
    with fs.open_reader("gs://b/f") as reader:
        assert reader.read(5, 5) + reader.read(900, 5) == DATA[5:10] + DATA[900:905]
    assert [request.size for request in server.seen("read")] == [1 << 20]
    for name in "fgf":
        gfile.stat(f"gs://b/{name}")
    assert [request.key for request in server.seen("head")] == ["f", "g", "f"]
    fs.set_option("stat_cache_max_entries", [7])
    assert (fs.get_option("stat_cache_max_entries"), fs.get_option("stat_cache_max_age")) == ([7], [99])
    monkeypatch.setenv("GCS_READ_CACHE_MAX_SIZE_MB", "lots")
    with pytest.raises(errors.InvalidArgumentError, match="GCS_READ_CACHE_MAX_SIZE_MB"):
        configure("gs://")


def test_caches_are_invalidated(server, configure, bucket):
    """GCS-11"""
    configure(bucket, read_cache_max_size_mb=1, stat_cache_max_age=999)
    f, g = f"{bucket}/f", f"{bucket}/g"
    server.put("f", b"1")
    assert (read(f), read(f), len(server.seen("read"))) == (b"1", b"1", 1)
    server.put("f", b"22")
    assert (gfile.stat(f).length, read(f)) == (1, b"22")
    server.put("g", b"4444")
    for change, expected in ((lambda: write(f, b"333"), b"333"), (lambda: gfile.copy(g, f, True), b"4444")):
        change()
        assert (gfile.stat(f).length, read(f)) == (len(expected), expected)
    gfile.rename(f, g, overwrite=True)
    assert not gfile.exists(f) and read(g) == b"4444"
    storage.filesystem_for(bucket).flush_caches()
    server.requests.clear()
    assert (gfile.stat(g).length, len(server.seen("head"))) == (4, 1)
    assert (read(g), len(server.seen("read"))) == (b"4444", 1)
    gfile.remove(g)
    assert not gfile.exists(g)


@pytest.mark.parametrize("fault", [503, 500, 502, 429, "reset", "cut"])
def test_transient_failures(server, source, fault):
    server.put("f", DATA)
    with storage.filesystem_for(source).open_reader(f"{source}/f") as reader:
        server.fail("read", fault, fault)
        assert reader.read(0, 1000) == DATA
        server.fail("read", then=fault)
        server.requests.clear()
        with pytest.raises(errors.UnavailableError, match="in 6 tries"):
            reader.read(0, 1000)
        assert len(server.requests) <= 12  # aiohttp repeats a request that a reused connection lost.


@pytest.mark.parametrize("kind", ["head", "list", "write", "copy", "delete"])
def test_every_kind_of_request_is_retried(server, bucket, kind):
    server.fail(kind, 503, "lose the answer")
    write(f"{bucket}/f", DATA)
    gfile.rename(f"{bucket}/f", f"{bucket}/g")
    assert (gfile.listdir(bucket), read(f"{bucket}/g")) == (["g"], DATA)


@pytest.mark.parametrize("fault", ["stall", "stall midway"])
def test_stalls(server, configure, source, fault):
    configure(source, timeout=0.25)
    server.put("f", DATA)
    with storage.filesystem_for(source).open_reader(f"{source}/f") as reader:
        server.fail("read", then=fault)
        with pytest.raises(errors.DeadlineExceededError, match="in 2 tries"):
            reader.read(0, 1000)


def test_nothing_listening(configure, bucket):
    configure(bucket, f"http://127.0.0.1:{free_port()}", retries=1)
    with pytest.raises(errors.UnavailableError, match="in 2 tries"):
        gfile.exists(f"{bucket}/f")


def test_a_misspelt_setting(configure):
    configure("s3://", endpoint="x")
    with pytest.raises(errors.InvalidArgumentError, match="'endpoint'"):
        gfile.exists("s3://b/f")


def test_damage_on_the_way(server, bucket):
    server.put("f", DATA)
    server.fail("read", "corrupt")
    with pytest.raises(errors.DataLossError):
        read(f"{bucket}/f")
    server.fail("write", "corrupt")
    write("gs://b/g", DATA)
    assert server.objects["g"][0] == DATA


def everything_in(error):
    """Even what `from None` hides, which error reporters still collect."""
    chained = filter(None, (error.__cause__, error.__context__))
    return "".join([*traceback.format_exception_only(error), repr(error), *map(everything_in, chained)])


@pytest.mark.parametrize(
    ("fault", "kind"),
    [(401, errors.UnauthenticatedError), (403, errors.PermissionDeniedError), (503, errors.UnavailableError)],
)
def test_refusals_keep_secrets(server, configure, source, fault, kind, caplog):
    url = f"{source}/a file"
    if source.startswith("http"):
        url = url.replace("//", "//user:hunter2@") + "?sig=hunter2"
    elif source.startswith("s3"):
        configure(source, key="hunter2", secret="hunter2", token="hunter2")
    server.fail("any", then=fault)
    for use in (read, gfile.exists, gfile.stat):
        with pytest.raises(kind) as caught:
            use(url)
        assert "hunter2" not in everything_in(caught.value) + caplog.text
    assert fault == 503 or len(server.requests) <= 6


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hunt/er2@b/f",
        "s3://key:1/hunter2@b/f",
        "gs://hunter2@b/f",
        "http://user:hunt/er2@127.0.0.1/f",
        "unknown://user:hunt er2@host/a b?token=hunter2",
    ],
)
def test_bad_urls_keep_secrets(server, url):
    with pytest.raises((errors.InvalidArgumentError, errors.UnimplementedError)) as caught:
        read(url)
    assert not re.search("hunt|er2", everything_in(caught.value))


def test_missing_and_wrong_credentials(server, configure, tmp_path):
    """The metadata lookups are off, and the home directory is empty."""
    server.put("f", DATA)
    server.fail("any", then=(403, "InvalidAccessKeyId"))
    with pytest.raises(errors.UnauthenticatedError, match="InvalidAccessKeyId"):
        read("s3://b/f")
    server.requests.clear()
    configure("s3://", key=None, secret=None)
    configure("gs://", token="google_default")
    for url, advice in (("s3://b/f", "AWS_ACCESS_KEY_ID"), ("gs://b/f", "GOOGLE_APPLICATION_CREDENTIALS")):
        with pytest.raises(errors.UnauthenticatedError, match=advice):
            read(url)
    assert not server.requests


@pytest.mark.parametrize(("module", "extra"), [("s3fs", "s3"), ("gcsfs.core", "gcs"), ("aiohttp", "http")])
def test_a_missing_client_names_its_extra(server, configure, monkeypatch, module, extra):
    url = {"s3": "s3://b/f", "gcs": "gs://b/f", "http": f"{server.address}/b/f"}[extra]
    configure(url)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(errors.FailedPreconditionError, match=rf"\[{extra}\] extra"):
        read(url)


def test_the_web_is_read_only(server, configure):
    server.put("f", DATA)
    server.put("empty", b"")
    url = f"{server.address}/b"
    configure(url, headers={"Authorization": "Bearer x"})
    assert (read(f"{url}/empty"), gfile.exists(f"{url}/gone")) == (b"", False)
    assert server.requests[0].headers["Authorization"] == "Bearer x"
    assert gfile.join(f"{url}?a=b", "c") == f"{url}/c?a=b"
    for change in (gfile.remove, gfile.mkdir, gfile.rmtree, lambda path: write(path, b"")):
        with pytest.raises(errors.UnimplementedError, match="read-only"):
            change(f"{url}/f")


def test_a_server_without_ranges_sends_a_file_once(server):
    server.put("whole", DATA)
    server.fail("read", then="no ranges")
    with storage.filesystem_for("http://").open_reader(f"{server.address}/b/whole") as reader:
        assert [reader.read(at, 5) for at in (900, 0, 50)] == [DATA[at : at + 5] for at in (900, 0, 50)]
    assert len(server.requests) == 2  # The first is dropped after its headers.


@pytest.fixture(params=["upload", "copy"])
def in_parts(request, server, monkeypatch):
    """Makes s3://b/g from ten parts. There is an older one."""
    for name in ("_PART_BYTES", "_COPIED_PART_BYTES"):
        monkeypatch.setattr(s3, name, 100)
    server.put("f", DATA)
    server.put("g", DATA[::-1])
    if request.param == "upload":
        return lambda: write("s3://b/g", DATA)
    return lambda: gfile.copy("s3://b/f", "s3://b/g", overwrite=True)


def test_each_part_is_retried_by_itself(server, in_parts):
    count = itertools.count(1)
    server.fault = lambda x: (503, "SlowDown") if x.kind == "part" and next(count) % 4 == 0 else None
    in_parts()
    assert (read("s3://b/g"), server.uploads) == (DATA, {})
    assert (len(server.seen("begin")), len(server.seen("part"))) == (1, 13)


@pytest.mark.parametrize("fault", [503, "lose the answer"])
def test_so_is_the_last_step(server, in_parts, fault):
    server.fail("finish", fault)
    in_parts()
    assert (read("s3://b/g"), server.uploads, len(server.seen("part"))) == (DATA, {}, 10)


@pytest.mark.parametrize(
    ("kind", "fault"), [("part", 503), ("finish", 403), ("finish", (404, "NoSuchUpload"))]
)
def test_a_failure_leaves_no_parts_to_pay_for(server, in_parts, kind, fault):
    aborts = iter([503])
    server.fault = lambda x: fault if x.kind == kind else next(aborts, None) if x.kind == "abort" else None
    with pytest.raises(errors.OpError):
        in_parts()
    assert (read("s3://b/g"), server.uploads) == (DATA[::-1], {})


@pytest.fixture
def press_ctrl_c():
    """For another thread. It returns once the main thread has been interrupted, which happens only once."""
    is_noticed = threading.Event()

    def handler(*_):
        if not is_noticed.is_set():
            is_noticed.set()
            raise KeyboardInterrupt

    def press():
        while not is_noticed.is_set():  # Python may miss a signal that comes just as a wait begins.
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            is_noticed.wait(1)

    before = signal.signal(signal.SIGINT, handler)
    yield press
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("fault", [None, 503])
def test_nor_does_ctrl_c(server, in_parts, fault, press_ctrl_c):
    """S3 may store a part that arrives during the abort, so none may be under way or be tried again."""
    is_aborted, overtaken = threading.Event(), []

    def interrupt(request):
        if request.kind == "abort":
            is_aborted.set()
        elif request.query.get("partNumber") == "6":
            press_ctrl_c()
            overtaken.append(is_aborted.wait(0.2))
            return fault
        return None

    server.fault = interrupt
    with pytest.raises(KeyboardInterrupt):
        in_parts()
    assert (server.objects["g"][0], server.uploads, overtaken) == (DATA[::-1], {}, [False])


def test_parts_grow_rather_than_run_out(server, in_parts, monkeypatch):
    monkeypatch.setattr(s3, "_MOST_PARTS", 3)
    in_parts()
    assert (read("s3://b/g"), len(server.seen("part"))) == (DATA, 3)


@pytest.mark.parametrize("in_parts", ["copy"], indirect=True)
def test_a_copy_in_parts_never_mixes_two_versions(server, in_parts):
    server.fault = lambda x: server.put("f", bytes(1000)) if x.query.get("partNumber") == "7" else None
    with pytest.raises(errors.AbortedError):
        in_parts()
    assert (read("s3://b/g"), server.uploads) == (DATA[::-1], {})


def test_a_copy_may_be_silent_for_longer(server, configure, bucket, monkeypatch):
    monkeypatch.setattr(base, "_PATIENCE", 1000)
    configure(bucket, timeout=0.25)
    server.put("f", DATA)
    server.fault = lambda request: time.sleep(0.3) if request.kind == "copy" else None
    gfile.copy(f"{bucket}/f", f"{bucket}/g {{h}}")
    assert (server.objects["g {h}"][0], len(server.seen("copy"))) == (DATA, 1)


def test_a_rewrite_goes_on_where_it_failed(server):
    server.put("f", DATA)
    server.fail("copy", "not done", 503, "not done")
    gfile.copy("gs://b/f", "gs://b/g")
    assert [x.query.get("rewriteToken") for x in server.seen("copy")] == [None, "x", "x", "xx"]
    assert read("gs://b/g") == DATA


@pytest.mark.parametrize("is_passing", [True, False])
def test_a_token_that_cannot_be_renewed(server, configure, is_passing):
    from google.auth import credentials, exceptions

    class Flaky(credentials.Credentials):
        failures_left = 0

        def refresh(self, request):
            if self.failures_left:
                self.failures_left -= 1
                raise exceptions.RefreshError("no token", retryable=is_passing)
            self.token = "fresh"

    configure("gs://", token=(token := Flaky()))
    write("gs://b/f", b"first")
    token.token, token.failures_left = None, 3
    with nullcontext() if is_passing else pytest.raises(errors.UnauthenticatedError):
        write("gs://b/f", DATA)
    assert server.objects["f"][0] == (DATA if is_passing else b"first")


@pytest.mark.parametrize("source", ["s3", "http"], indirect=True)
def test_retry_after(server, source, monkeypatch):
    monkeypatch.setattr(base, "time", SimpleNamespace(sleep=(pauses := []).append))
    monkeypatch.setattr(failures, "time", SimpleNamespace(time=lambda: 1e9))
    server.put("f", DATA)
    headers = ["8", formatdate(1e9 + 20, usegmt=True), formatdate(0, usegmt=True), "soon"]
    server.fail("read", *((429, "SlowDown", {"Retry-After": x}) for x in headers))
    assert read(f"{source}/f") == DATA and list(map(int, pauses)) == [8, 20, 0, 0]
    server.fail("read", (503, "Down", {"Retry-After": "3600"}))
    with pytest.raises(errors.UnavailableError, match="a pause of 3600 s"):
        read(f"{source}/f")


def test_a_header_wins_over_netrc_and_stays_with_its_host(server, configure, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    configure("http://", headers={"authorization": "Bearer x"})
    with FaultServer() as other:
        other.put("f", DATA)
        server.fail("read", then=(302, "Moved", {"Location": f"{other.address}/b/f"}))
        assert read(f"{server.address}/b/f") == DATA
    assert {x.headers["Authorization"] for x in server.requests} == {"Bearer x"}
    assert "Bearer x" not in {x.headers.get("Authorization") for x in other.requests}
    server.reset()
    assert not gfile.exists(server.address.replace("//", "//a:b@") + "/b/f")
    assert server.requests[0].headers["Authorization"] == "Basic YTpi"


def test_tensorflows_s3_variables(server, configure, monkeypatch):
    variables = {"S3_ENDPOINT": server.address.removeprefix("http://"), "S3_USE_HTTPS": "0"}
    for name, value in (variables | {"AWS_REGION": "eu-west-2", "S3_REQUEST_TIMEOUT_MSEC": "45000"}).items():
        monkeypatch.setenv(name, value)
    assert s3_environment.completed({})["endpoint_url"] == server.address  # Or the next would go elsewhere.
    configure("s3://", None)
    write("s3://b/f", DATA)
    assert "/eu-west-2/s3/" in server.seen("write")[0].headers["Authorization"]
    assert storage.filesystem_for("s3://").get_option("timeout") == [45]


def test_which_s3_setting_wins(monkeypatch, tmp_path):
    """Nothing is opened here."""
    for name, text in {"file": "one", "0123abcd.0": "two", "notes": "no"}.items():
        (tmp_path / name).write_text(text)
    variables = {"S3_ENDPOINT": "a.invalid", "S3_REGION": "there", "S3_VERIFY_SSL": "0"}
    for name, value in (variables | {"S3_CA_FILE": tmp_path / "file", "S3_CA_PATH": tmp_path}).items():
        monkeypatch.setenv(name, str(value))
    assert s3_environment.completed({"client_kwargs": {"region_name": "here"}}) == {
        "endpoint_url": "https://a.invalid",
        "client_kwargs": {"region_name": "here", "verify": False},
    }
    monkeypatch.setenv("AWS_ENDPOINT_URL", "https://b.invalid")
    options = s3_environment.completed({})
    assert "endpoint_url" not in options and options["client_kwargs"]["region_name"] == "there"
    assert read(options["client_kwargs"]["verify"]).split() == [b"one", b"two"]


def test_the_loop_that_fsspec_shares_is_left_alone(server, bucket, monkeypatch):
    monkeypatch.setattr(fsspec.asyn, "get_loop", None)
    write(f"{bucket}/f", DATA)
    assert read(f"{bucket}/f") == read(f"{server.address}/b/f") == DATA


def test_a_request_on_its_clients_loop_is_refused(server, bucket):
    async def on_loop():
        read(f"{bucket}/f")

    with pytest.raises(errors.FailedPreconditionError, match="wait for itself"):
        loops.run(on_loop(), loops.ours())


def test_ctrl_c_ends_an_upload(server, bucket, press_ctrl_c):
    """Or a retry could land after a later save."""
    tasks = []

    def interrupt(request):
        if request.kind == "write":
            tasks.extend(asyncio.all_tasks(loops.ours()) - earlier)
            press_ctrl_c()
            return "stall"
        return None

    server.fault, earlier = interrupt, asyncio.all_tasks(loop := loops.ours())
    with pytest.raises(KeyboardInterrupt):
        write(f"{bucket}/f", DATA)
    asyncio.run_coroutine_threadsafe(asyncio.wait(tasks), loop).result()
    assert any(task.cancelled() for task in tasks) and len(server.seen("write")) == 1


def test_ctrl_c_at_any_moment_leaves_no_request_running(monkeypatch):
    monkeypatch.setattr(loops, "_SECONDS_BETWEEN_SIGNAL_CHECKS", 0)
    loop, never, requests = loops.ours(), asyncio.Event(), []
    earlier = asyncio.all_tasks(loop)

    def wait():
        requests.append(never.wait())
        loops.run(requests[-1], loop)

    async def unfinished():
        others = asyncio.all_tasks() - earlier - {asyncio.current_task()}
        return others and (await asyncio.wait(others, timeout=20))[1]

    with closing(interrupted(wait)) as moments:
        for moment in itertools.islice(moments, 200):
            assert not asyncio.run_coroutine_threadsafe(unfinished(), loop).result(), moment
    for request in requests:
        request.close()  # The first moments come before `run` has it.
