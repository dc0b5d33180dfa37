"""When code is compiled, how it is cached, and how it behaves among threads and processes."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import tailrace as tr
from tailrace.compiler import backend_for, cache, pipeline
from tailrace.core import dtypes
from tailrace.core.dispatch import raw
from tailrace.runtime.jit import tiering
from tests.support.cases import assert_close, i32, noise, strings
from tests.support.graphs import Runner, const, while_loop
from tests.support.models import EXAMPLE


@pytest.fixture
def compilations():
    with mock.patch.object(pipeline, "compile_function", wraps=pipeline.compile_function) as spy:
        yield spy


def dense(x, seed=0):
    return raw.Tanh(raw.MatMul(x, noise(8, 8, seed=seed)))


@pytest.mark.parametrize(
    ("mode", "counts"), [("auto", [0, 1, 1, 1, 2]), ("always", [1, 1, 1, 2, 2]), ("never", [0] * 5)]
)
def test_shapes_are_compiled_when_they_recur(compilations, mode, counts):
    runner, seen = Runner(dense, [noise(1, 8)], mode), []
    for batch in (1, 1, 1, 5, 5):
        runner(noise(batch, 8))
        seen.append(compilations.call_count)
    assert seen == counts


def test_a_repeated_call_still_checks_and_converts_its_inputs():
    signature = tr.load(EXAMPLE / "model").signatures["serving_default"]
    ((name, spec),) = signature.inputs.items()
    x = noise(2, *spec.shape[1:])
    want, *_ = [signature(**{name: x}) for _ in range(4)]
    for same in (x, np.asfortranarray(x), x.tolist(), tr.constant(x)):
        for key, got in signature(**{name: same}).items():
            assert_close(got.numpy(), want[key].numpy())
    assert all(len(y.numpy()) == 1 for y in signature(**{name: x[:1]}).values())
    for bad in ({name: x[..., 1:]}, {name: x, "extra": x}, {"other": x}):
        with pytest.raises(tr.errors.InvalidArgumentError):
            signature(**bad)


def test_a_huge_region_is_interpreted_until_compiling_pays(compilations, monkeypatch):
    monkeypatch.setattr(tiering, "_MOST_NODES_COMPILED_EARLY", 1)
    for seconds, count in ((1e6, 0), (0.0, 1)):
        monkeypatch.setattr(tiering, "_COMPILE_SECONDS_PER_NODE", seconds)
        runner = Runner(dense, [noise(1, 8)], "auto")
        for _ in range(4):
            runner(noise(1, 8))
        assert compilations.call_count == count


def test_the_cache_holds_code_but_not_weights(compilations):
    x = noise(3, 8)
    for seed in (0, 1):
        got, want = (Runner(lambda x: dense(x, seed), [x], mode)(x)[0] for mode in ("always", "never"))  # noqa: B023
        assert_close(got, want)
    assert compilations.call_count == 1


def test_constants_in_the_code_are_part_of_the_key():
    x = noise(3)
    for factor in (2, 3):
        assert_close(Runner(lambda x: raw.Mul(x, factor), [x], "always")(x)[0], x * factor)  # noqa: B023


SPOILERS = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "flipped": lambda path: path.write_bytes(path.read_bytes()[:-200] + b"\xff" + path.read_bytes()[-199:]),
    "empty": lambda path: path.write_bytes(b""),
    "writable_by_others": lambda path: path.chmod(0o666),
    "folder": lambda path: (path.unlink(), path.mkdir()),
}


@pytest.mark.parametrize("name", SPOILERS)
def test_a_spoilt_cache_is_a_miss(compilations, name):
    x = noise(3, 8)
    (want,) = Runner(dense, [x], "always")(x)
    SPOILERS[name](*cache.folder().iterdir())
    assert_close(Runner(dense, [x], "always")(x)[0], want)
    assert compilations.call_count == 2


def test_a_cache_that_cannot_be_written_is_a_miss(monkeypatch, tmp_path, compilations):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TAILRACE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    for _ in range(2):
        Runner(dense, [noise(3, 8)], "always")(noise(3, 8))
    assert compilations.call_count == 2


def test_the_cache_is_bounded_and_leaves_other_files(monkeypatch):
    runner = Runner(dense, [noise(1, 8)], "always")
    runner(noise(1, 8))
    (first,) = cache.folder().iterdir()
    monkeypatch.setattr(cache, "MAX_BYTES", 3 * first.stat().st_size)
    (cache.folder() / "notes.avx2").write_bytes(bytes(cache.MAX_BYTES))
    for batch in range(2, 8):
        runner(noise(batch, 8))
    assert 1 < len(list(cache.folder().iterdir())) <= 4 and (cache.folder() / "notes.avx2").exists()


def test_a_broken_compiler_is_not_hidden(compilations):
    compilations.side_effect = ZeroDivisionError
    with pytest.raises(ZeroDivisionError):
        Runner(dense, [noise(1, 8)], "always")(noise(1, 8))


def test_what_cannot_be_compiled_splits_the_graph():
    def mixed(x, words):
        kept = raw.GatherNd(raw.Qr(dense(x))[1], raw.Where(raw.Equal(words, b"keep")))
        return raw.Reshape(raw.Softmax(dense(kept)), raw.Pack([-1, raw.Unpack(raw.Shape(x), num=2)[1], 1]))

    for words in ([b"keep", b"drop", b"keep"], [b"drop"] * 3):
        inputs = noise(3, 8), strings(words)
        runner = Runner(mixed, inputs, "always")
        assert_close(runner(*inputs)[0], Runner(mixed, inputs, "never")(*inputs)[0])
        found = runner.profile(*inputs)
        assert len(found.programs) == 2 and {node.op_name for node in found.interpreted} == {"Qr"}


def test_a_loop_that_cannot_be_compiled_is_interpreted_around_native_code():
    def grow(n, x):
        def body(i, rows):
            return raw.AddV2(i, 1), raw.ConcatV2([rows, raw.CumulativeLogsumexp(dense(rows), 1)], 0)

        return dense(while_loop(lambda i, _: raw.Less(i, 3), body, [n, x])[1])

    inputs = i32(0), noise(1, 8)
    runner = Runner(grow, inputs, "always")
    assert_close(runner(*inputs)[0], Runner(grow, inputs, "never")(*inputs)[0], 1e-4)
    found = runner.profile(*inputs)
    assert "While" in {node.op_name for node in found.interpreted} and len(found.programs) == 5


def test_every_assignment_is_seen_by_the_next_call(compilations):
    """SM-5"""
    pictures = abs(noise(2, 8, 8)) * 8
    model, reference = tr.load(EXAMPLE / "model"), tr.load(EXAMPLE / "model")
    reference.session.context.policy = tiering.POLICIES["never"]
    for step in range(10):
        for each in (model, reference):
            (readout,) = (variable for variable in each.variables if variable.name == "readout:0")
            readout.assign(noise(128, 10, seed=step) / 9)
        assert_close(model(pictures)["confidence"].numpy(), reference(pictures)["confidence"].numpy())
    assert compilations.call_count == 2  # The second time, for a variable that keeps changing.


def test_a_variable_may_change_shape():
    def squares(_):
        handle = raw.VarHandleOp(dtype=dtypes.float32, shape=[None], shared_name="v")
        return raw.Sum(raw.Square(raw.ReadVariableOp(handle, dtype=dtypes.float32)), 0)

    runner = Runner(squares, [noise(1)], "always")
    with pytest.raises(tr.errors.FailedPreconditionError, match="'v'"):
        runner(noise(1))
    (state,) = runner.session.context.resources.values()
    for length in (3, 40, 3):
        state.write(np.ones(length, np.float32))
        assert [runner(noise(1))[0] for _ in range(3)] == [length] * 3


def test_threads_share_a_model():
    """RUN-5"""
    model = tr.load(EXAMPLE / "model")
    batches = [abs(noise(n, 8, 8)) * 8 for n in (1, 64, 200)]
    expected = [tr.load(EXAMPLE / "model")(batch)["confidence"].numpy() for batch in batches]

    def work(k):
        assert_close(model(batches[k % 3])["confidence"].numpy(), expected[k % 3], 1e-4)

    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(work, range(600)))) == 600


def run_python(code, **env):
    prelude = f"""
        import os, signal, threading, time, warnings, numpy as np, tailrace as tr
        model = tr.load({str(EXAMPLE / "model")!r})
        x = np.ones((300, 8, 8), np.float32)
        answers = [model(x)["confidence"].numpy() for _ in range(3)]
    """
    program = textwrap.dedent(prelude) + textwrap.dedent(code)
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | env, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("threads", ["1", "3"])
def test_only_the_threads_asked_for_start_and_nothing_is_printed(threads):
    assert run_python("print(threading.active_count())", TAILRACE_THREADS=threads) == f"{threads}\n"


def test_a_forked_child_runs():
    code = """
        warnings.simplefilter("ignore", DeprecationWarning)
        if not (child := os.fork()):
            same = np.array_equal(model(x)["confidence"], answers[2])
            os._exit(not same or threading.active_count() != 2)
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(code, TAILRACE_THREADS="2") == "0\n"


def test_an_endless_native_loop_can_be_interrupted():
    code = """
        from tests.support.graphs import Runner, raw, while_loop
        forever = lambda n: while_loop(lambda i: raw.Greater(i, 0), lambda i: raw.Abs(i), [n])
        runner = Runner(forever, [np.int32(0)], "always")
        runner(np.int32(0))
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            runner(np.int32(1))
        except KeyboardInterrupt:
            print(runner(np.int32(0))[0])
    """
    assert run_python(code, PYTHONPATH=str(EXAMPLE.parents[1])) == "0\n"


@pytest.mark.parametrize("mode", ["always", "never"])
def test_a_result_too_large_for_memory_is_refused(mode):
    with pytest.raises(tr.errors.ResourceExhaustedError):
        Runner(lambda x: raw.Fill([2**20] * 3, x), [noise()], mode)(noise())


def test_weights_stay_weights_in_every_region():
    def tied(x):
        stored = const(noise(40, 8, dtype="float16"))
        table = raw.Transpose(raw.Cast(stored, DstT=dtypes.float32), [1, 0])
        return raw.MatMul(raw.CumulativeLogsumexp(raw.MatMul(x, table), 1), table, transpose_b=True)

    runner = Runner(tied, [noise(3, 8)], "always")
    assert_close(runner(noise(3, 8))[0], Runner(tied, [noise(3, 8)], "never")(noise(3, 8))[0], 1e-4)
    found = runner.profile(noise(3, 8))
    assert [node.op_name for node in found.interpreted] == ["CumulativeLogsumexp"] and len(found.kernels) == 2


@pytest.mark.parametrize(("seconds", "compiles"), [(1e9, False), (0.0, True)])
def test_a_loop_in_the_first_call_compiles_only_if_it_runs_long(compilations, monkeypatch, seconds, compiles):
    monkeypatch.setattr(tiering, "_SECONDS_IN_A_NESTED_FUNCTION", seconds)

    def count(n):
        return while_loop(lambda i: raw.Less(i, 20), lambda i: raw.AddV2(i, 1), [n])

    assert Runner(count, [i32(0)], "auto")(i32(0)) == [20] and compilations.called == compiles


def test_a_platform_with_no_back_end_is_interpreted(compilations, monkeypatch):
    monkeypatch.setattr(type(backend_for()), "supports_host", lambda _: False)
    x = noise(3, 8)
    runner, (want,) = Runner(dense, [x], "auto"), Runner(dense, [x], "never")(x)
    for _ in range(4):
        assert_close(runner(x)[0], want)
    assert not compilations.called
    with pytest.raises(tr.errors.UnimplementedError, match="no back end"):
        Runner(dense, [x], "always")(x)
