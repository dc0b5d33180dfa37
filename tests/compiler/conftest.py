import pytest

from tailrace.compiler.cpu.runtime import loader
from tailrace.compiler.cpu.target import host_targets


@pytest.fixture(
    params=[(cpu, threads) for cpu in host_targets() for threads in (1, 3)], ids=lambda p: "{}-{}".format(*p)
)
def machine(request, monkeypatch):
    """Each instruction set that runs here, on one thread and on several that share even the smallest step."""
    cpu, threads = request.param
    monkeypatch.setenv("TAILRACE_CPU", cpu)
    monkeypatch.setenv("TAILRACE_THREADS", str(threads))
    monkeypatch.setattr(loader, "_CYCLES_WORTH_A_THREAD", 1)
    return request.param_index
