import pytest

from tailrace.compiler.cpu.runtime import loader
from tailrace.compiler.cpu.target import host_targets

TARGETS = list(host_targets())
# The best target, and the commonest or else the oldest. `-m other_machine` runs the rest.
USUAL = [(TARGETS[0], 3), ("avx2" if "avx2" in TARGETS[1:] else TARGETS[-1], 1)]


@pytest.fixture(
    params=[
        pytest.param((cpu, n), id=f"{cpu}-{n}", marks=() if (cpu, n) in USUAL else pytest.mark.other_machine)
        for cpu in TARGETS
        for n in (1, 3)
    ]
)
def machine(request, monkeypatch):
    """Each instruction set that runs here, on one thread and on several that share even the smallest step."""
    cpu, threads = request.param
    monkeypatch.setenv("TAILRACE_CPU", cpu)
    monkeypatch.setenv("TAILRACE_THREADS", str(threads))
    monkeypatch.setattr(loader, "CYCLES_WORTH_A_THREAD", 1)
    return request.param_index
