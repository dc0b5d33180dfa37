import itertools
import os

import pytest

from tailrace.runtime.jit.tiering import POLICIES, TieringPolicy

# Left alone, the cloud clients look for a metadata server, some of them as soon as they are imported.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    GCSFS_NO_TELEMETRY="1",
    NO_GCE_CHECK="true",
)


@pytest.fixture(scope="session")
def unused_folders(tmp_path_factory):
    """Their paths. Making a `tmp_path` lists all the earlier ones, which is too slow for every test."""
    root = tmp_path_factory.mktemp("caches")
    return (root / str(number) for number in itertools.count())


@pytest.fixture(autouse=True)
def private_settings(monkeypatch, unused_folders):
    """No test sees the user's settings or code cache, or another test's."""
    for name in ("JIT", "CPU", "THREADS", "MEMORY_BUDGET", "PRECISION"):
        monkeypatch.delenv(f"TAILRACE_{name}", raising=False)
    monkeypatch.setenv("TAILRACE_CACHE_DIR", str(next(unused_folders)))


@pytest.fixture(autouse=True)
def no_fallback(monkeypatch, request):
    """A fault in the compiler must fail the test, where a user would get the interpreter's answer."""
    if not request.node.get_closest_marker("falls_back"):
        reason = TieringPolicy.reason_to_interpret
        monkeypatch.setattr(TieringPolicy, "reason_to_interpret", lambda _, x: reason(POLICIES["always"], x))


@pytest.fixture(autouse=True)
def no_background(monkeypatch, request):
    """Unless a test asks for the background, a program is there as soon as it is due."""
    if not request.node.get_closest_marker("in_background"):
        monkeypatch.setitem(POLICIES, "auto", POLICIES["blocking"])
