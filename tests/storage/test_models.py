"""Loading, saving, the sandbox and the command line, on URLs."""

import io
import itertools
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tailrace as tr
from tailrace import cli, storage
from tailrace.api.io import gfile
from tailrace.core import errors, protos
from tailrace.core.paths.file_policy import Sandbox
from tailrace.formats import lock_files
from tailrace.formats.models import read_model
from tests.support.fault_server import FaultServer
from tests.support.stored_models import Scaler, read, write

RECORDED = Path(__file__).parents[1] / "formats/recorded"
DIGITS = Path(__file__).parents[2] / "examples/digits"


def upload(server, folder, prefix):
    for path in filter(Path.is_file, folder.rglob("*")):
        server.put(f"{prefix}/{path.relative_to(folder).as_posix()}", path.read_bytes())


def scale_of(url):
    return tr.load(url).scale(1.0).numpy()


def test_a_local_load_imports_no_storage():
    program = "import sys, tailrace as tr; tr.load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program, DIGITS / "model"], text=True).split()
    unwanted = ("fsspec", "s3fs", "gcsfs", "aio", "boto", "google.auth", "google.cloud", "tailrace.storage")
    assert "tailrace.saving.load.model" in modules and not [x for x in modules if x.startswith(unwanted)]


@pytest.mark.parametrize(
    "name", ["v1/ckpt", "v2/ckpt", "v2_sharded/ckpt.index", "training", "tf2", "v1_sharded"]
)
def test_tensorflows_checkpoints(server, source, name):
    upload(server, RECORDED / name.partition("/")[0], name.partition("/")[0])
    if name == "v1_sharded" and source.startswith("http"):  # It takes a listing to find the shards.
        with pytest.raises(errors.NotFoundError):
            tr.train.load_checkpoint(f"{source}/{name}")
        return
    ours, local = tr.train.load_checkpoint(f"{source}/{name}"), tr.train.load_checkpoint(RECORDED / name)
    assert ours.debug_string() == local.debug_string()
    for key in [x for x in local.names() if "variant" not in x and "iterator" not in x][:8]:
        np.testing.assert_array_equal(ours.read(key), local.read(key))


@pytest.mark.parametrize(
    "name", ["graph/graph.pb", "training/model.ckpt-2.meta", "tf2/saved_model.pb", "tf2/"]
)
def test_tensorflows_models(server, source, name):
    upload(server, RECORDED / name.partition("/")[0], name.partition("/")[0])
    ours, local = tr.load(f"{source}/{name}"), tr.load(RECORDED / name)
    assert ours.file.meta_graph == local.file.meta_graph
    assert [x.numpy().tolist() for x in ours.variables] == [x.numpy().tolist() for x in local.variables]


def test_what_is_not_a_model(server, bucket):
    upload(server, RECORDED / "v2", "v2")
    upload(server, RECORDED / "tf2", "models/7")
    for name, kind, advice in (
        ("gone", errors.NotFoundError, "does not exist"),
        ("models", errors.NotFoundError, f"such as {bucket}/models/7"),
        ("v2/ckpt", errors.InvalidArgumentError, "is a checkpoint"),
    ):
        with pytest.raises(kind, match=advice):
            tr.load(f"{bucket}/{name}")


@pytest.mark.parametrize("fault", [403, 503])
def test_a_refusal_is_not_taken_for_a_missing_file(server, source, fault):
    upload(server, DIGITS / "model", "m")
    for refused in ("", "m/variables/variables.index", "m/variables/variables.data"):
        server.fault = lambda request, refused=refused: fault if request.key.startswith(refused) else None
        for load, name in ((tr.load, "m"), (tr.train.load_checkpoint, "m/variables/variables")):
            with pytest.raises(errors.PermissionDeniedError if fault == 403 else errors.UnavailableError):
                (found := load(f"{source}/{name}")).read(found.names()[0])


def test_only_the_bytes_asked_for_are_fetched_and_in_parallel(server, source, tmp_path):
    sizes = {"a": 3 << 20, "b": 1000, **{f"c{k}": 2000 for k in range(200)}}
    variables = {name: tr.Variable(np.arange(size, dtype=np.float32)) for name, size in sizes.items()}
    tr.train.Checkpoint(**variables).write(str(tmp_path / "c"))
    upload(server, tmp_path, "run")

    def data_read():
        return [x.size for x in server.seen("read") if ".data" in x.key and x.size > 1]

    assert tr.train.load_checkpoint(f"{source}/run/c").read("b/.ATTRIBUTES/VARIABLE_VALUE")[-1] == 999
    assert data_read() == [4000]

    server.requests.clear()
    together = threading.Barrier(3, timeout=20)

    def wait_for_the_others(request):
        first, _, last = request.headers.get("Range", "bytes=0-0")[6:].partition("-")
        if int(last) - int(first) + 1 == 4 << 20:
            together.wait()

    server.fault = wait_for_the_others
    fresh = {name: tr.Variable(np.zeros(size, np.float32)) for name, size in sizes.items()}
    tr.train.Checkpoint(**fresh).read(f"{source}/run/c")
    assert all(np.array_equal(fresh[name], variables[name]) for name in sizes)
    assert len(data_read()) <= 5


def test_a_load_takes_few_requests(server, bucket):
    upload(server, DIGITS / "model", "m")
    tr.load(f"{bucket}/m")
    assert [len(server.seen(kind)) for kind in ("head", "read", "list")] == [6, 3, 0]


def test_a_save_that_stops_anywhere_leaves_one_version(server, bucket, tmp_path):
    write(tmp_path / "words", b"words")
    old, new = (Scaler(scale, asset=str(tmp_path / "words")) for scale in (2, 3))
    tr.saved_model.save(old, f"{bucket}/m")
    for before, allowed in (({}, {None, 3}), (dict(server.objects), {2, 3})):
        outcomes = set()
        for steps in itertools.count():
            server.objects, changes = dict(before), itertools.count()
            storage.filesystem_for(bucket).flush_caches()
            server.fault = lambda request, left=steps, changes=changes: (
                403 if request.kind in ("write", "copy", "delete") and next(changes) >= left else None
            )
            try:
                tr.saved_model.save(new, f"{bucket}/m")
                break
            except errors.PermissionDeniedError:
                has_model = tr.saved_model.contains_saved_model(f"{bucket}/m")
                outcomes.add(scale_of(f"{bucket}/m").item() if has_model else None)
        assert outcomes | {scale_of(f"{bucket}/m").item()} == allowed


def test_an_overwrite_that_could_mix_two_models_is_refused(server, bucket, tmp_path):
    write(words := str(tmp_path / "words"), b"old")
    tr.saved_model.save(Scaler(2, asset=words), f"{bucket}/m")
    before = dict(server.objects)
    write(words, b"new")
    for other in (Scaler(3), Scaler(3, asset=words)):
        with pytest.raises(errors.FailedPreconditionError, match="save to a new folder"):
            tr.saved_model.save(other, f"{bucket}/m")
    assert server.objects == before


def test_a_load_during_an_overwrite_gives_one_version(server, source, tmp_path):
    for name, model in (("old", Scaler(2)), ("new", Scaler(3, size=5))):
        tr.saved_model.save(model, tmp_path / name)
    for step in range(9):
        upload(server, tmp_path / "old", "m")
        count = itertools.count()
        server.fault = lambda _, at=step, count=count: (
            upload(server, tmp_path / "new", "m") if next(count) == at else None
        )
        assert tr.load(f"{source}/m").weights.numpy().tolist() in ([2] * 4, [3] * 5)
    names = itertools.cycle(["old", "new", "new"])
    server.fault = lambda request: (
        (request.kind == "read" and upload(server, tmp_path / next(names), "m")) or None
    )
    with pytest.raises(errors.AbortedError):
        tr.load(f"{source}/m")


def test_a_reader_says_when_its_checkpoint_was_replaced(bucket):
    checkpoint = tr.train.Checkpoint(v=tr.Variable(1.0))
    reader = tr.train.load_checkpoint(checkpoint.write(f"{bucket}/c"))
    checkpoint.v.assign(2.0)
    checkpoint.write(f"{bucket}/c")
    with pytest.raises(errors.AbortedError):
        reader.read("v/.ATTRIBUTES/VARIABLE_VALUE")


def test_the_newest_is_found_while_the_record_changes(server, bucket):
    for name in "ab":
        tr.train.Checkpoint(v=tr.Variable(1.0)).write(f"{bucket}/{name}")
    server.put("checkpoint", b'model_checkpoint_path: "a"')

    def replace(request):
        if request.kind == "read":
            server.put("checkpoint", b'model_checkpoint_path: "b"')
            server.fail("read")

    server.fault = replace
    assert tr.train.latest_checkpoint(bucket) == f"{bucket}/b"


class Reaching(tr.Module):
    """Its ops name a file of their own choice."""

    def __init__(self, path):
        self.ops = {
            "read": lambda: tr.raw_ops.ReadFile(filename=path),
            "restore": lambda: tr.raw_ops.RestoreV2(path, ["x"], [""], dtypes=[tr.float32])[0],
            "write": lambda: (tr.raw_ops.WriteFile(path, "new"), 0)[1],
            "save": lambda: (tr.raw_ops.SaveV2(path, ["x"], [""], [1.0]), 0)[1],
        }
        self.ops = {name: tr.function(op, input_signature=[]) for name, op in self.ops.items()}
        self.fed = tr.function(
            lambda x: tr.raw_ops.ReadFile(filename=x), input_signature=[tr.TensorSpec([], tr.string)]
        )


def test_a_model_reaches_only_what_it_is_allowed(server, bucket):
    server.put("data/f", b"old")
    tr.saved_model.save(Reaching(f"{bucket}/data/f"), f"{bucket}/m")
    for allowed in ([], [".", "/"], [f"{bucket}/dat", f"{bucket}ad"]):
        model = tr.load(f"{bucket}/m", allow_read=allowed, allow_write=allowed)
        server.requests.clear()
        for op in model.ops.values():
            with pytest.raises(errors.PermissionDeniedError, match="allow_"):
                op()
        assert not server.requests
    assert model.fed(f"{bucket}/data/f").numpy() == b"old"
    assert tr.load(f"{bucket}/m", allow_read=f"{bucket}/data").ops["read"]().numpy() == b"old"
    ops = tr.load(f"{bucket}/m", allow_write=f"{bucket}/data").ops
    ops["write"]()
    ops["save"]()
    assert (ops["read"]().numpy(), ops["restore"]().numpy()) == (b"new", 1)


def test_the_sandbox_compares_urls_as_a_server_would():
    """Nothing is opened here."""
    sandbox = Sandbox(["https://me:pw@host.invalid/dir?sig=1", "s3://b/dir"])
    assert sandbox.for_reading(b"https://host.invalid/dir/a/../f") == "https://me:pw@host.invalid/dir/f?sig=1"
    assert (
        sandbox.for_reading_checkpoint(b"https://host.invalid/dir/")
        == "https://me:pw@host.invalid/dir/?sig=1"
    )
    inside = ["../f", "%2e%2e/f", "..%2ff", "%252e%252e/f", "..\\f", "..;/f", "f?to=elsewhere"]
    others = ["https://host.invalid.other.invalid/dir/f", "https://host.invalid@other.invalid/dir/f"]
    others += [
        "https://other.invalid#@host.invalid/dir/f",
        "https://host.invalid:81/dir/f",
        "http://host.invalid/dir/f",
    ]
    others += [
        "https://you@host.invalid/dir/f",
        "s3://b/dir2/f",
        "s3://b/dir/../../c/dir/f",
        "gs://b/dir/f",
        "file:///dir/f",
    ]
    for url in [*(f"https://host.invalid/dir/{name}" for name in inside), *others]:
        for check in (sandbox.for_reading, sandbox.for_reading_checkpoint):
            with pytest.raises(errors.PermissionDeniedError):
                check(url.encode())
    with pytest.raises(errors.PermissionDeniedError):
        sandbox.for_reading_checkpoint(b"s3://b/dir")


def test_a_state_file_leads_to_no_other_host(server, bucket, tmp_path):
    tr.train.Checkpoint(v=tr.Variable(1.0)).write(f"{bucket}/run/c")
    with FaultServer() as other:
        for named in (f"{other.address}/b/c", f"{bucket}ad/c", "/old/machine/c", f"{bucket}/run/c"):
            for folder in (f"{bucket}/run", tmp_path):
                write(f"{folder}/checkpoint", f'model_checkpoint_path: "{named}"')
            assert tr.train.latest_checkpoint(f"{bucket}/run") == f"{bucket}/run/c"
            assert tr.train.load_checkpoint(f"{bucket}/run").prefix == f"{bucket}/run/c"
            assert "://" not in tr.train.get_checkpoint_state(tmp_path).model_checkpoint_path
        assert not other.requests


def test_a_signed_url_is_used_but_never_shown(server, tmp_path, capsys):
    write(tmp_path / "some words", b"words")
    tr.saved_model.save(Scaler(2, asset=str(tmp_path / "some words")), "s3://b/m")
    server.fault = lambda x: None if x.query.get("sig") == "SECRET" and "Authorization" in x.headers else 403
    model = tr.load(url := server.address.replace("//", "//me:SECRET@") + "/b/m?sig=SECRET")
    assert model.text().numpy() == b"words"
    reader = tr.train.load_checkpoint(gfile.join(url, "variables/variables"))
    tr.train.Checkpoint(model).read(url)
    with pytest.raises(errors.NotFoundError) as caught:
        reader.read("gone")
    assert cli.main(["inspect", url]) == cli.main(["inspect", url, "--json"]) == 0
    shown = [
        model,
        model.file,
        model.asset,
        model.asset.asset_path.numpy(),
        reader,
        caught.value,
        capsys.readouterr(),
    ]
    assert "SECRET" not in repr(shown)


def test_the_command_line(server, bucket, capsys):
    upload(server, DIGITS, "digits")
    words = ["run", f"{bucket}/digits/model", "--input", f"{server.address}/b/digits/pictures.json?a=b"]
    for name in ("y.json", "y.npz"):
        assert cli.main([*words, "--output", f"{bucket}/{name}"]) == 0
    assert json.loads(read(f"{bucket}/y.json"))["digit"] == [7, 3]
    assert np.load(io.BytesIO(read(f"{bucket}/y.npz")))["digit"].tolist() == [7, 3]
    assert cli.main(["inspect", f"{bucket}/digits/model/variables/variables"]) == 0
    assert capsys.readouterr().err == ""


def test_progress(server, monkeypatch, capsys):
    events = []
    with storage.watching(lambda *event: events.append(event)):
        tr.saved_model.save(Scaler(2, size=1 << 19), "s3://b/m")
    assert (
        sum(x[1] for x in events)
        == sum(x[2] for x in events)
        == sum(len(x[0]) for x in server.objects.values())
    )
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert cli.main(["inspect", f"{server.address}/b/m?sig=SECRET", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["kind"] == "saved_model"
    assert "data-00000-of-00001" in err and "MB" in err and "SECRET" not in err


@pytest.mark.parametrize("source", ["s3", "http"], indirect=True)
def test_without_the_right_to_list(server, source):
    """Then a bucket refuses to say that a file is missing."""
    for name in ("tf2", "v2", "training", "v1"):
        upload(server, RECORDED / name, name)
    bare = protos.SavedModel(saved_model_schema_version=1)
    bare.meta_graphs.add().graph_def.node.add(name="nothing", op="NoOp")
    server.put("bare/saved_model.pbtxt", str(bare).encode())
    server.fault = lambda x: 403 if x.kind == "list" or x.key not in server.objects else None
    for name in ("training", "training/checkpoint", "tf2", "v2/ckpt.index", "v1/ckpt"):
        local = tr.train.load_checkpoint(RECORDED / name)
        assert tr.train.load_checkpoint(f"{source}/{name}").debug_string() == local.debug_string()
    tr.train.Checkpoint().read(f"{source}/training")
    assert read_model(f"{source}/bare").checkpoint is None
    for search in (tr.train.load_checkpoint, tr.train.latest_checkpoint, tr.load):
        with pytest.raises(errors.PermissionDeniedError):
            search(f"{source}/gone")


@pytest.mark.parametrize("scheme", ["s3", "gs", "memory"])
@pytest.mark.parametrize("how", ["write", "manage", "export"])
def test_savers_take_turns(server, scheme, how):
    folder = f"{scheme}://b/turns-{how}"

    def save(scale):
        checkpoint = tr.train.Checkpoint(model := Scaler(scale))
        if how == "write":
            return checkpoint.write(f"{folder}/c")
        if how == "manage":
            return tr.train.CheckpointManager(checkpoint, folder, 1).save(scale)
        return tr.saved_model.save(model, folder)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(save, (2, 3, 4)))
    tr.train.Checkpoint(model := Scaler(0)).read(folder)
    assert model.weights.numpy().tolist() in ([2] * 4, [3] * 4, [4] * 4)
    names = [name for _, _, names in gfile.walk(folder) for name in names]
    assert len(names) == 2 + (how != "write")
    gfile.rmtree(folder)


def test_a_claim_in_a_bucket_holds_while_it_is_renewed(server, bucket, monkeypatch):
    clock, renewals = itertools.count(step=10), iter(range(8))
    monkeypatch.setattr(
        lock_files, "time", SimpleNamespace(monotonic=clock.__next__, time=float, time_ns=int, sleep=bool)
    )
    server.put(claim := f".c.index.{'0' * 16}-{'0' * 12}-1-{'0' * 8}.lock", b"")

    def renew(request):
        if request.kind == "head" and request.key == claim and (count := next(renewals, None)) is not None:
            server.put(claim, bytes([count]))

    server.fault = renew
    tr.train.Checkpoint(v=tr.Variable(1.0)).write(f"{bucket}/c")
    assert next(renewals, None) is None and sorted(server.objects) == ["c.data-00000-of-00001", "c.index"]


@pytest.mark.parametrize("kind", ["write", "copy"])
def test_a_saver_that_has_lost_its_turn_sends_no_more(server, bucket, monkeypatch, kind):
    """It was cut off in the middle of a step, and another saver has removed its claim."""
    checkpoint = tr.train.Checkpoint(v=tr.Variable(1.0))
    checkpoint.write(f"{bucket}/c")

    def cut_off(request):
        if request.kind != kind or ".data" not in request.key:
            return None
        server.objects = {key: x for key, x in server.objects.items() if not key.endswith(".lock")}
        monkeypatch.setattr(lock_files, "LEASE_SECONDS", 0)
        server.fault = lambda _: None
        server.requests.clear()
        return 503

    server.fault = cut_off
    with pytest.raises(errors.AbortedError, match="took over"):
        checkpoint.write(f"{bucket}/c")
    assert not server.seen(kind)


_AFTER_MAIN = """
import sys, threading
import tailrace as tr
from tailrace import storage

unclosed = []

def use():
    storage.configure("s3", endpoint_url=sys.argv[1], key="key", secret="secret")
    storage.configure("gs", endpoint_url=sys.argv[1], token="anon")
    for bucket in ("s3://b", "gs://b", sys.argv[1] + "/b"):
        checkpoint = tr.train.Checkpoint(v=tr.Variable(1.0))
        checkpoint.read(bucket + "/c" if "http" in bucket else checkpoint.write(bucket + "/c"))
    with tr.eager.ParallelDevice(["CPU:0", "CPU:0"]):
        tr.function(tr.math.lgamma)(tr.constant(1.0))
    print("done")
    unclosed.append(tr.io.gfile.GFile("gs://b/unclosed", "w"))
    unclosed[-1].write("last words")

threading.Thread(target=lambda: (threading.main_thread().join(), use())).start()
"""


@pytest.mark.skipif((3, 12) <= sys.version_info < (3, 12, 3), reason="these start no thread by then")
def test_a_thread_may_outlive_the_main_one(server):
    ended = subprocess.run(
        [sys.executable, "-c", _AFTER_MAIN, server.address], capture_output=True, text=True
    )
    assert (ended.stderr, set(ended.stdout.split())) == ("", {"done"})
    assert server.objects["unclosed"][0] == b"last words"
