"""A compilation that fails, or cannot start, never fails a valid call."""

import gc
import json
import os
import platform
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tailrace.compiler import pipeline
from tailrace.compiler.cpu.runtime import loader
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.core import errors
from tailrace.core.dispatch import raw
from tailrace.runtime.jit import regions, tiering
from tests.support.cases import noise
from tests.support.graphs import Runner

pytestmark = pytest.mark.falls_back
ROOT = Path(__file__).parents[2]
WEIGHTS = noise(8, 8)


def layer(x):
    return raw.Softmax(raw.MatMul(x, WEIGHTS))


def raising(error):
    def fail(*_):
        raise error

    return fail


def assert_answers(run, rows):
    for x in (noise(n, 8) for n in rows):
        np.testing.assert_allclose(run(x)[0], Runner(layer, [x], "never")(x)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("module", "name", "error"),
    [
        (regions, "partition", KeyError("lost")),
        (pipeline, "fuse", RecursionError("lost")),
        (pipeline, "schedule", errors.InvalidArgumentError("lost")),
        (loader.jit, "Library", OSError("lost")),
    ],
)
def test_a_fault_in_any_stage_leaves_the_call_to_the_interpreter(monkeypatch, module, name, error):
    monkeypatch.setattr(module, name, raising(error))
    monkeypatch.setattr(tiering, "_SHARE_BEFORE_GENERALIZING", 0)
    run = Runner(layer, [noise(3, 8)], "auto")
    assert_answers(run, [3, 3, 3, *range(4, 12)])
    (reason,) = set(run.profile(noise(3, 8)).interpreted.values())
    assert reason.startswith("compiling failed") and "lost" in reason
    with pytest.raises(type(error), match="lost"):
        Runner(layer, [noise(3, 8)], "always")(noise(3, 8))


def test_without_memory_for_packed_weights_the_interpreter_answers(monkeypatch):
    run = Runner(layer, [noise(3, 8)], "auto")
    with monkeypatch.context() as scarce:
        scarce.setattr(
            loader, "allocate", lambda size: raising(MemoryError())() if size > 200 else np.empty(size, "u1")
        )
        assert_answers(run, [3, 3, 3])
    assert run.profile(noise(3, 8)).kernels


def test_a_compilation_that_lacked_memory_is_tried_again(monkeypatch):
    monkeypatch.setattr(tiering, "_SECONDS_BEFORE_TRYING_AGAIN", -1)
    run = Runner(layer, [noise(3, 8)], "auto")
    with monkeypatch.context() as scarce:
        scarce.setattr(pipeline, "fuse", raising(MemoryError()))
        assert_answers(run, [3, 3, 3])
    assert run.profile(noise(3, 8)).kernels


@pytest.mark.parametrize("name", ["TAILRACE_CPU", "TAILRACE_THREADS"])
def test_a_bad_setting_is_not_hidden(monkeypatch, name):
    monkeypatch.setenv(name, "lots")
    with pytest.raises(errors.InvalidArgumentError, match=name):
        assert_answers(Runner(layer, [noise(3, 8)], "auto"), [3, 3])


LIMIT = """
import resource, tailrace.cli.bench
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (150 << 20),) * 2)
"""
OBSTACLES = {
    "LLVM cannot be loaded": "sys.modules['llvmlite'] = None",
    "address space": LIMIT,
    "executable": "import ctypes; ctypes.CDLL(None).prctl(65, 1, 0, 0, 0) and sys.exit(77)",  # PR_SET_MDWE
}


@pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")
@pytest.mark.parametrize("cause", OBSTACLES)
def test_bench_says_why_the_compiler_cannot_start(cause):
    script = f"import sys\n{OBSTACLES[cause]}\nfrom tailrace.cli import main\nsys.exit(main())"
    command = [
        sys.executable,
        "-c",
        script,
        "bench",
        ROOT / "examples/digits/model",
        "--json",
        "--seconds=0.01",
    ]
    auto, always = (
        subprocess.run(
            command,
            env=os.environ | {"TAILRACE_JIT": mode, "TAILRACE_THREADS": "1"},
            capture_output=True,
            text=True,
        )
        for mode in ("auto", "always")
    )
    if auto.returncode == 77:
        pytest.skip("this kernel cannot forbid executable memory")
    assert any(cause in node["reason"] for node in json.loads(auto.stdout)["interpreted"])
    assert always.returncode == 1 and cause in always.stderr and "Traceback" not in always.stderr


@pytest.mark.skipif(
    sys.platform != "linux" or platform.machine() != "x86_64", reason="stacks may be no smaller"
)
def test_a_thread_with_a_small_stack_does_not_compile():
    run, before = Runner(layer, [noise(3, 8)], "auto"), threading.stack_size(64 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(assert_answers, run, [3, 3, 3]).result()
    finally:
        threading.stack_size(before)
    assert all("stack" in reason for reason in run.profile(noise(3, 8)).interpreted.values())
    assert not run.profile(noise(3, 8)).kernels


def test_a_compilation_leaves_no_kernels_behind():
    def alive():
        gc.collect()
        return sum(type(x) in (Kernel, Buffer) for x in gc.get_objects())

    before = alive()
    Runner(layer, [noise(5, 8)], "always")(noise(5, 8))
    assert alive() <= before


def test_programs_whose_every_length_changes():
    command = [sys.executable, "-m", "tools.fuzz_lengths", "600", "0", "8"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr
