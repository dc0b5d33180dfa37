"""The benchmarks' timer, on a clock that only the jobs move, and their table."""

from itertools import chain, repeat
from types import SimpleNamespace

import pytest

from benchmarks import measuring


@pytest.fixture
def job_taking(monkeypatch):
    """Makes a job whose calls take the given seconds in order, and the last of them from then on."""
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now, sleep=lambda seconds: None)
    monkeypatch.setattr(measuring, "time", clock)

    def make(*seconds):
        durations = chain(seconds, repeat(seconds[-1]))

        def job():
            clock.now += next(durations)

        return job

    return make


def test_compiling_and_stray_calls_do_not_count(job_taking):
    jobs = {"compiles": job_taking(9, 9, 2, 0.1, 2), "batched": job_taking(1e-3, 2e-5)}
    assert measuring.time_jobs(jobs, 0.01) == pytest.approx({"compiles": 2, "batched": 2e-5})


def test_contenders_alternate():
    order = []
    lowest = measuring.lowest_of_turns({x: lambda x=x: order.append(x) or len(order) for x in "ab"})
    assert (order, lowest) == (["a", "b"] * measuring.TURNS, {"a": 1, "b": 2})


def test_a_table_is_markdown_that_lines_up(capsys):
    measuring.print_table(["Model", "ms"], [["mlp", 0.003876], ["resnet50", 1234.5], ["failed", None]])
    assert capsys.readouterr().out.splitlines() == [
        "| Model    |      ms |",
        "| -------- | ------: |",
        "| mlp      | 0.00388 |",
        "| resnet50 |   1,234 |",
        "| failed   |    none |",
        "",
    ]
