"""What `tailrace bench` reports: as data, which is what --json prints, and as tables."""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from rich.console import Console

from tailrace.cli import display
from tailrace.cli.display import amount
from tailrace.cli.layers import layer_of
from tailrace.core.dtypes import Array
from tailrace.core.resources import VariableState
from tailrace.graph.nodes import Function
from tailrace.graph.passes.reachability import reachable
from tailrace.runtime.jit.profile import KernelTime, NodeTime, Profile

Report: TypeAlias = dict[str, Any]


def process_memory() -> Report:
    """What is resident, as far as the system tells."""
    peak = now = None
    with suppress(ImportError):
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << (0 if sys.platform == "darwin" else 10)
    with suppress(OSError, KeyError):  # On Linux, that peak may be the parent process's.
        status = dict(line.split(b":", 1) for line in Path("/proc/self/status").read_bytes().splitlines())
        peak, now = (int(status[field].split()[0]) << 10 for field in (b"VmHWM", b"VmRSS"))
    return {"peak_bytes": peak, "resident_bytes": now}


def _distinct_bytes(arrays: Iterable[Array]) -> int:
    return sum({id(x): x.nbytes for x in arrays}.values())


def model_memory(function: Function, found: Profile) -> Report:
    values = [state.value for known in list(VariableState.all) if (state := known())]
    values += [node.attrs["value"] for node in reachable(function.roots, {}) if node.op_name == "Const"]
    held = [code.bound.memory() for code in found.programs if code.bound]
    return {
        "weight_bytes": _distinct_bytes(x for x in values if x is not None),
        "packed_bytes": _distinct_bytes(x for packed, _ in held for x in packed),
        "arena_bytes": _distinct_bytes(x for _, working in held for x in working),
    }


def _kernel(k: KernelTime) -> Report:
    rate = k.runs / max(k.seconds, 1e-12) / 1e9
    return {
        "layer": layer_of(k.step.label),
        "node": k.step.label,
        "kernel": k.step.detail,
        "runs": k.runs,
        "seconds": k.seconds,
        "gflops": None if k.is_general else k.step.flops * rate,
        "gigabytes_per_second": None if k.is_general else k.step.traffic * rate,
    }


def _node(n: NodeTime) -> Report:
    name = n.node.name
    return {
        "layer": layer_of(name),
        "node": name,
        "op": n.node.shown_op,
        "reason": n.reason,
        "runs": n.runs,
        "seconds": n.seconds,
    }


def account(found: Profile) -> Report:
    """The three parts add up to `profiled_seconds`."""
    ran = {n.node.name for n in found.nodes}
    idle = [NodeTime(node, reason) for node, reason in found.interpreted.items() if node.name not in ran]
    kernels, nodes = list(map(_kernel, found.kernels)), list(map(_node, [*found.nodes, *idle]))
    layers: dict[str, Report] = {}
    for part, entries in (("native_seconds", kernels), ("interpreted_seconds", nodes)):
        for entry in entries:
            empty = {"layer": entry["layer"], "seconds": 0, "native_seconds": 0, "interpreted_seconds": 0}
            sums = layers.setdefault(entry["layer"], empty)
            sums[part] += entry["seconds"]
            sums["seconds"] += entry["seconds"]
    return {
        "native_programs": len(found.programs),
        "general_programs": sum(code.specification.pattern is not None for code in found.programs),
        "profiled_seconds": found.seconds,
        "native_seconds": sum(k.seconds for k in found.kernels),
        "interpreted_seconds": sum(n.seconds for n in found.nodes),
        "overhead_seconds": found.overhead_seconds,
        "kernels": kernels,
        "interpreted": nodes,
        "layers": list(layers.values()),
    }


def show(out: Console, report: Report, top: int, by: str) -> None:
    inputs = (
        key + ("" if shape is None else f"[{', '.join(map(str, shape))}]")
        for key, shape in report["inputs"].items()
    )
    display.heading(out, report["path"], f"{report['signature']}({', '.join(inputs)})")
    display.table(out, ["what", "value*", "note"], _overview(report))
    if comparison := report.get("against_float32"):
        out.print()
        display.heading(out, "Fast precision", "against float32, on the same inputs")
        display.table(out, ["what", "value*", "note"], _comparison(comparison))
    total = report["profiled_seconds"]

    def section(
        title: str, entries: list[Report], columns: Sequence[str], cells: Callable[[Report], Sequence[Any]]
    ) -> None:
        if entries:
            shown = sorted(entries, key=lambda x: -x["seconds"])[:top] if top > 0 else entries
            out.print()
            display.heading(out, title, f"{len(shown)} of {len(entries)}")
            rows = [(amount(x["seconds"], "s"), f"{x['seconds'] / total:.1%}", *cells(x)) for x in shown]
            display.table(out, ["time>", "share>", *columns], rows, header=True)

    out.print()
    display.heading(out, "A call", f"{amount(total, 's')} while it is profiled")
    parts = {
        "native": "native kernels",
        "interpreted": "interpreted nodes",
        "overhead": "overhead between them",
    }
    seconds = {what: report[f"{part}_seconds"] for part, what in parts.items()}
    display.table(
        out,
        ["time>", "share>", "what"],
        [(amount(s, "s"), f"{s / total:.1%}", what) for what, s in seconds.items()],
    )
    if by == "layer":
        section("Layers", report["layers"], ["native>", "interpreted>", "layer*"], _layer_cells)
    else:
        section(
            "Kernels", report["kernels"], ["runs>", "GFLOP/s>", "GB/s>", "layer*", "kernel"], _kernel_cells
        )
    section("Interpreted", report["interpreted"], ["runs>", "layer*", "op", "reason"], _node_cells)


def _comparison(found: Report) -> list[tuple[str, Any, str]]:
    if found["why_no_gain"]:
        return [("gain", "none", found["why_no_gain"])]
    times = f"{amount(found['seconds'], 's')} against {amount(found['float32_seconds'], 's')}, taking turns"
    rows = [("gain", f"{found['gain']:.2f}x", times)]
    for name, x in found["outputs"].items():
        if x["why_unknown"]:
            rows.append((f"error of {name}", "unknown", x["why_unknown"]))
        elif x["relative_error"] is None:
            rows.append((f"error of {name}", f"{x['share_changed']:.2%}", "of its elements differ"))
        else:
            note = f"of its norm; the largest difference is {x['largest_difference']:.2g}"
            rows.append((f"error of {name}", f"{x['relative_error']:.1e}", note))
    return rows


def _layer_cells(x: Report) -> Sequence[Any]:
    parts = (x["native_seconds"], x["interpreted_seconds"])
    return *(amount(seconds, "s") if seconds else "" for seconds in parts), x["layer"]


def _kernel_cells(x: Report) -> Sequence[Any]:
    rates = ("" if rate is None else f"{rate:.0f}" for rate in (x["gflops"], x["gigabytes_per_second"]))
    return f"{x['runs']:.4g}", *rates, x["layer"], x["kernel"]


def _node_cells(x: Report) -> Sequence[Any]:
    return f"{x['runs']:.4g}", x["layer"], x["op"], x["reason"]


def _overview(report: Report) -> list[tuple[str, Any, str]]:
    seconds = {name: amount(value, "s") for name, value in report["seconds"].items()}
    mean, programs = seconds.pop("mean"), report["native_programs"]
    spread = ", ".join(f"{name} {value}" for name, value in seconds.items())
    sizes = {"now": "resident", "weights": "weight", "packed weights": "packed", "arenas": "arena"}
    memory = (
        f"{what} {amount(n, 'B')}" for what, key in sizes.items() if (n := report[f"{key}_bytes"]) is not None
    )
    code = f"{report['general_programs']} general; for {report['cpu']} on up to {report['threads']} threads"
    return [
        ("latency", mean, f"the mean of {report['calls']} calls; {spread}"),
        ("load", amount(report["load_seconds"], "s"), ""),
        ("first call", amount(report["first_call_seconds"], "s"), ""),
        (
            "warm-up",
            amount(report["warm_up_seconds"], "s"),
            f"the next {report['warm_up_calls']} calls, with any compiling",
        ),
        (
            "peak memory",
            amount(peak, "B") if (peak := report["peak_bytes"]) else "unknown",
            ", ".join(memory),
        ),
        ("native programs", programs, code if programs else "all is interpreted"),
    ]
