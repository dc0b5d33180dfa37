"""`tr.test.Benchmark`: the base of classes whose methods time something and report it."""

import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

from tailrace.api.v1.session import Session
from tailrace.core import protos
from tailrace.core.errors import UnimplementedError
from tailrace.graph.build.symbolic import default_session


def benchmark_config() -> protos.ConfigProto:
    return protos.ConfigProto()


class Benchmark:
    """Call its methods yourself: `main` runs only tests."""

    @classmethod
    def is_abstract(cls) -> bool:
        return cls is Benchmark

    def evaluate(self, tensors: Any) -> Any:
        return (default_session.get() or Session()).run(tensors)

    def report_benchmark(
        self,
        iters: int | None = None,
        cpu_time: float | None = None,
        wall_time: float | None = None,
        throughput: float | None = None,
        extras: Mapping[str, Any] | None = None,
        name: str | None = None,
        metrics: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Print the figures that are given, on one line."""
        figures = {"iters": iters, "cpu_time": cpu_time, "wall_time": wall_time, "throughput": throughput}
        figures |= {**(extras or {}), **{metric["name"]: metric["value"] for metric in metrics or ()}}
        shown = ", ".join(f"{key}={value}" for key, value in figures.items() if value is not None)
        print(f"Benchmark [{type(self).__name__}{f'.{name}' if name else ''}] {shown}")

    def run_op_benchmark(
        self,
        sess: Any,
        op_or_tensor: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        burn_iters: int = 2,
        min_iters: int = 10,
        store_trace: bool = False,
        store_memory_usage: bool = True,
        name: str | None = None,
        extras: Mapping[str, Any] | None = None,
        mbs: float = 0,
    ) -> dict[str, Any]:
        """Report the median time of a session's run, and give what was reported. Memory is not measured."""
        if store_trace:
            raise UnimplementedError("a benchmark cannot store a trace", fix="leave store_trace out")
        times = []
        for _ in range(burn_iters + min_iters):
            start = time.perf_counter()
            sess.run(op_or_tensor, feed_dict)
            times.append(time.perf_counter() - start)
        median = statistics.median(times[burn_iters:])
        found: dict[str, Any] = {"iters": min_iters, "wall_time": median, "throughput": mbs / median}
        found |= {"extras": dict(extras or {}), "name": name}
        self.report_benchmark(**found)
        return found
