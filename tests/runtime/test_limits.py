"""The threads and memory that the process may use, and the floating-point mode of native code."""

import ctypes
import os
import platform
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

import tailrace as tr
from tailrace.core.process import blas, cgroups, thread_limit, topology
from tests.support.moments import interrupted

_V1_MOUNTS = [("cpu,cpuacct", "cgroup", "rw,cpu,cpuacct"), ("memory", "cgroup", "rw,memory")]
_V2_MOUNTS = [("all groups", "cgroup2", "rw")]
LAYOUTS = {  # /proc/self/cgroup, the mounts' root, the mounts, and their files
    "v2 container": (
        "0::/",
        "/",
        _V2_MOUNTS,
        {"all groups/cpu.max": "150000 100000", "all groups/memory.max": "1000"},
    ),
    "v2 unit under a tighter slice": (
        "0::/slice/unit",
        "/",
        _V2_MOUNTS,
        {
            "all groups/slice/cpu.max": "200000 100000",
            "all groups/slice/memory.max": "max",
            "all groups/slice/unit/cpu.max": "800000 100000",
            "all groups/slice/unit/memory.max": "1000",
            "all groups/slice/other/memory.max": "1",
        },
    ),
    "v1 container that sees only its own group": (
        "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n2:cpuset:/\n0::/",
        "/docker/a",
        _V1_MOUNTS,
        {
            "cpu,cpuacct/cpu.cfs_quota_us": "200000",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "1000",
        },
    ),
    "v1 job under a tighter parent": (
        "4:memory:/a/b\n3:cpu,cpuacct:/c/d",
        "/",
        _V1_MOUNTS,
        {
            "cpu,cpuacct/c/cpu.cfs_quota_us": "100000",
            "cpu,cpuacct/c/cpu.cfs_period_us": "50000",
            "cpu,cpuacct/c/d/cpu.cfs_quota_us": "-1",
            "cpu,cpuacct/c/d/cpu.cfs_period_us": "100000",
            "memory/a/memory.limit_in_bytes": "1000",
            "memory/a/b/memory.limit_in_bytes": "9223372036854771712",
        },
    ),
}


def escaped(path):
    return str(path).replace(" ", r"\040")


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_tightest_cgroup_limit_holds(monkeypatch, tmp_path, name):
    groups, root, mounts, files = LAYOUTS[name]
    lines = [
        f"36 27 0:32 {root} {escaped(tmp_path / folder)} rw shared:9 - {kind} x {options}"
        for folder, kind, options in mounts
    ]
    for path, text in {**files, "cgroup": groups, "mountinfo": "\n".join(lines)}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text + "\n")
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    assert (cgroups.processors.__wrapped__(), cgroups.memory_bytes()) == (2, 1000)


def test_without_cgroups_there_is_no_limit(monkeypatch, tmp_path):
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    assert (cgroups.processors.__wrapped__(), cgroups.memory_bytes()) == (None, None)


APART, ADJACENT = ["0,4", "1,5", "2,6", "3,7"] * 2, ["0-1", "0-1", "2-3", "2-3", "4", "5", "6", "7"]
TOPOLOGIES = {  # each processor's siblings, the affinity, the quota, the setting, and the two counts
    "two threads to a core": (APART, range(8), None, "", (8, 4)),
    "affinity to siblings": (APART, {0, 4, 1}, None, "", (3, 2)),
    "affinity to one thread of each": (APART, {4, 5, 6, 7}, None, "", (4, 4)),
    "large and small cores": (ADJACENT, range(8), None, "", (8, 6)),
    "quota": (APART, range(8), 3, "", (3, 3)),
    "quota between": (APART, range(8), 6, "", (6, 4)),
    "setting": (APART, range(8), 2, "7", (7, 7)),
    "unknown": (["", ""], range(4), None, "", (4, 4)),
}


@pytest.mark.parametrize("name", TOPOLOGIES)
def test_the_pool_has_a_thread_for_each_core(monkeypatch, tmp_path, name):
    siblings, affinity, quota, setting, expected = TOPOLOGIES[name]
    for processor, text in enumerate(siblings):
        (folder := tmp_path / f"cpu{processor}/topology").mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(text + "\n")
    monkeypatch.setattr(topology, "_PROCESSORS", tmp_path)
    monkeypatch.setattr(topology, "_core_of", cache(topology._core_of.__wrapped__))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(affinity), raising=False)
    monkeypatch.setattr(cgroups, "processors", lambda: quota)
    monkeypatch.setattr(thread_limit, "requested", 0)
    monkeypatch.setenv("TAILRACE_THREADS", setting)
    assert (thread_limit.thread_count(), thread_limit.pool_size()) == expected


def after_some_ops(ask, **env):
    """How many threads the process has once it has asked, how many in the end, and how many BLAS uses."""
    code = f"""if True:
        import os, tailrace as tr
        {ask}
        before, x = len(os.listdir("/proc/self/task")), tr.ones([1024, 1024])
        x @ x, tr.nn.conv2d(tr.ones([1, 9, 9, 4]), tr.ones([3, 3, 4, 4]), 1, "SAME"), tr.math.lgamma(2.0)
        from tailrace.core.process import blas
        print(before, len(os.listdir("/proc/self/task")), blas._library(blas._NUMPY).get())
    """
    env |= {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    return list(map(int, subprocess.check_output([sys.executable, "-c", code], env=env).split()))


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_the_environment_can_keep_the_process_to_one_thread():
    assert after_some_ops("", TAILRACE_THREADS="1") == [1, 1, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
@pytest.mark.parametrize(
    "ask",
    [
        "tr.config.threading.set_intra_op_parallelism_threads(1)",
        "tr.compat.v1.Session(config=tr.compat.v1.ConfigProto(intra_op_parallelism_threads=1))",
    ],
)
def test_once_one_thread_is_asked_for_no_other_starts_or_computes(ask):
    before, after, used = after_some_ops(ask)
    assert (after, used) == (before, 1)


@pytest.fixture
def counts(monkeypatch):
    """The thread counts that a BLAS with eight is set to."""
    counts, library = [8], blas._library(blas._NUMPY)
    monkeypatch.setattr(library, "get", lambda: counts[-1])
    monkeypatch.setattr(library, "set", counts.append)
    monkeypatch.setattr(cgroups, "processors", lambda: 4)
    monkeypatch.setenv("TAILRACE_JIT", "never")
    return counts


def ones(*shape):
    return tr.ones(shape)


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (lambda: tr.nn.conv2d(ones(2, 9, 9, 4), ones(3, 3, 4, 4), 1, "SAME"), [8]),
        (lambda: tr.nn.conv2d(ones(2, 9, 9, 32), ones(3, 3, 32, 32), 1, "SAME"), [8, 1, 8]),
        (lambda: tr.nn.conv2d(ones(1, 8, 8, 512), ones(3, 3, 512, 1024), 1, "SAME"), [8, 4, 8]),
        (lambda: tr.linalg.inv(tr.eye(3)), [8]),
        (lambda: tr.linalg.eigh(tr.eye(40)), [8, 1, 8]),
        (lambda: tr.linalg.solve(tr.eye(3), ones(3, 4096)), [8, 1, 8]),
        (lambda: tr.nn.conv2d_transpose(ones(2, 9, 9, 64), ones(3, 3, 4, 64), [2, 9, 9, 4], 1), [8, 1, 8]),
        (lambda: ones(64, 256) @ ones(256, 256), [8, 1, 8]),
        (lambda: ones(3, 128, 64) @ ones(3, 64, 128), [8, 1, 8]),
        (lambda: tr.linalg.inv(tr.eye(200)), [8, 1, 8]),
        (lambda: ones(8, 8) @ ones(8, 8), [8]),
        (lambda: ones(1024, 1024) @ ones(1024, 1024), [8, 4, 8]),
    ],
)
def test_only_long_calls_of_blas_use_threads_and_numpy_keeps_its_own(counts, run, expected):
    run()
    assert counts == expected


def test_an_interrupted_kernel_does_not_keep_blas_from_its_threads(counts):
    def run():
        blas.call(blas.NEVER_THREADED + 1, list)

    for _ in interrupted(run):
        run()
        assert counts[-1] == 8


@pytest.mark.skipif(sys.platform != "linux", reason="the constants are those of Linux")
def test_native_code_rounds_to_nearest_whatever_its_caller_does(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "always")
    add, one, tiny = tr.function(tr.add), tr.constant(1.0), tr.constant(1e-20)
    add(one, tiny)
    libm = ctypes.CDLL("libm.so.6")
    libm.fesetround(0x800 if platform.machine() == "x86_64" else 0x400000)
    try:
        ours, numpys = add(one, tiny), np.float32(1) + tiny.numpy()
    finally:
        libm.fesetround(0)
    assert ours.numpy() == 1 < numpys
