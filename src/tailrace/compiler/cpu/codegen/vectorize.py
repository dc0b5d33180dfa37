"""Choose which loops run across the lanes of a vector."""

import math
from dataclasses import dataclass

from tailrace.compiler.cpu.target import Target
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Index, Var, extents_of
from tailrace.compiler.ir.kernels import Kernel
from tailrace.compiler.passes.loops import reindexed
from tailrace.core import dtypes
from tailrace.core.expr import Expr
from tailrace.core.sizes import ceil_div, is_multiple, is_symbolic, typical

_COST_OF_A_STRIDED_LANE = 2
_COST_OF_FOLDING_LANES = 12
_SHORT = 12  # expressions
_LONG, _TOO_LONG = 14, 120  # operations; the second is about what the registers hold
_WORTH_MORE_CODE = 100_000  # operations


@dataclass(frozen=True)
class Lanes:
    """A loop variable split as vector * width + lane. The last vector may be partly empty."""

    var: Var
    vector: Var
    lane: Var

    @classmethod
    def of(cls, var: Var, most: int) -> "Lanes":
        width = most if is_symbolic(var.extent) else min(most, 1 << (var.extent - 1).bit_length())
        return cls(var, Var(ceil_div(var.extent, width)), Var(width))

    @classmethod
    def one_by_one(cls, target: Target, var: Var, dtype: dtypes.DType) -> "Lanes":
        """Where each lane costs scalar work, narrow integers get no more lanes than floats."""
        return cls.of(var, target.lanes(dtypes.float64 if dtype.size == 8 else dtypes.float32))

    @property
    def width(self) -> int:
        return self.lane.extent

    @property
    def substitution(self) -> dict[Var, Index]:
        return {self.var: self.vector.index * self.width + self.lane.index}

    def split(self, kernel: Kernel) -> Kernel:
        """With a loop over the vectors in place of the variable's."""
        variables = [self.vector if var is self.var else var for var in kernel.vars]
        return reindexed(kernel, variables, self.substitution)


def lane_count(target: Target, value: Expr) -> int:
    wide = any(node.dtype is dtypes.float64 for node in scalar.walk(value))
    return target.lanes(dtypes.float64 if wide else value.dtype)


def is_small_step(target: Target, step: int | None) -> bool:
    """Whether lanes this far apart are reached by shuffles."""
    return target.has_masks and not is_symbolic(step) and step in (-1, 2, 3, 4)


def _is_strided(index: Index, lanes: Lanes) -> bool:
    stride = index.stride(lanes.var)
    if stride is None:
        stride = scalar.Substitution(lanes.substitution).index(index).stride(lanes.lane)
    return stride not in (0, 1)


def reduction_lanes(target: Target, node: Expr) -> Lanes | None:
    """For a reduction that is not already computed across lanes."""
    var, body = node.data[1], node.args[0]
    most = lane_count(target, body)
    lanes = Lanes.of(
        var, 2 * most if is_multiple(var.extent, 2 * most) and typical(var.extent) >= 8 * most else most
    )
    inner = [x for x in scalar.walk(body) if var in scalar.free(x)]
    if any(x.op == "load" and _is_strided(x.data[1], lanes) for x in inner):
        work = sum(map(scalar.cost, inner))
        if any(x.op == "reduce" for x in inner) or work < 4 * sum(x.op == "load" for x in inner):
            return None
    elif target.registers > 16 and _is_long(inner) and not any(x.op == "reduce" for x in inner):
        wider = _several(target, Lanes.of(var, most))
        return lanes if any(x.op == "load" and _is_strided(x.data[1], wider) for x in inner) else wider
    return lanes


def kernel_lanes(target: Target, kernel: Kernel) -> Lanes | None:
    """The cheapest of: the two innermost loops, the one that stores consecutively, or only the reductions."""
    most = lane_count(target, kernel.value)
    written = [var for var in kernel.vars[:-2] if kernel.address.stride(var) == 1]
    candidates = [Lanes.of(var, most) for var in (*kernel.vars[:-3:-1], *written)]
    if kernel.combiner:  # Lanes must not collide.
        return next((lanes for lanes in candidates[:1] if kernel.address.stride(lanes.var) == 1), None)
    is_plain = not kernel.reduces and candidates and candidates[0].width == most
    if is_plain and is_consecutive(kernel, candidates[0]):
        return _widened(target, kernel, candidates[0])
    reductions = {x.data[1]: reduction_lanes(target, x) for x in kernel.nodes if x.op == "reduce"}
    best = min([*candidates, None], key=lambda lanes: _cost(target, kernel, lanes, reductions))
    return best and _widened(target, kernel, best)


def row_lanes(target: Target, kernel: Kernel) -> Lanes:
    return _widened(target, kernel, Lanes.of(kernel.vars[-1], lane_count(target, kernel.value)))


def _widened(target: Target, kernel: Kernel, lanes: Lanes) -> Lanes:
    """A long expression, or a sum down columns, is bound by latency unless it takes several vectors."""
    inner = [x for x in kernel.nodes if lanes.var in scalar.free(x)]
    sums_columns = any(x.op == "reduce" for x in inner)
    if sums_columns and len(kernel.nodes) <= _SHORT:
        least = 8
    elif target.registers > 16 and _is_long(inner) and kernel.work > _WORTH_MORE_CODE:
        least = 1 if lanes.var is not kernel.vars[0] else 8  # Threads need something to share.
    else:
        return lanes
    wider = _several(target, lanes, least)
    # Around a long sum, a gather is as good as nothing.
    return wider if (sums_columns and _is_long(inner)) or is_consecutive(kernel, wider) else lanes


def _is_long(nodes: list[Expr]) -> bool:
    return _LONG < sum(map(scalar.cost, nodes)) < _TOO_LONG


def _several(target: Target, lanes: Lanes, least: int = 1) -> Lanes:
    """As many vectors at once as leave the loop `least` turns, and waste few lanes in the last."""
    length = typical(lanes.var.extent)
    for count in (4, 2):
        width = count * lanes.width
        is_even = is_multiple(lanes.var.extent, width)
        wastes = ceil_div(length, width) * count > 1.08 * ceil_div(length, lanes.width)
        fits = is_even or (target.has_masks and not wastes and not is_symbolic(lanes.var.extent))
        if fits and length >= least * width:
            return Lanes.of(lanes.var, width)
    return lanes


def is_consecutive(kernel: Kernel, lanes: Lanes) -> bool:
    """Whether it needs no gather or scatter."""
    return not any(_is_strided(x, lanes) for x in (kernel.address, *(load.data[1] for load in kernel.loads)))


def _cost(target: Target, kernel: Kernel, outer: Lanes | None, reductions: dict[Var, Lanes | None]) -> float:
    native = lane_count(target, kernel.value)

    def total(weight: int, address: Index | None, loops: scalar.Loops) -> float:
        lanes = (
            outer if outer and outer.var in loops else next(filter(None, map(reductions.get, loops)), None)
        )
        count: float = math.prod(map(typical, extents_of(loops)))
        if lanes:
            registers = ceil_div(lanes.width, native)
            count *= registers * typical(lanes.vector.extent) / typical(lanes.var.extent)
            if address and _is_strided(address, lanes):
                step = address.stride(lanes.var)
                is_small = step and is_small_step(target, step)
                weight = (
                    2 * abs(step or 0) if is_small else _COST_OF_A_STRIDED_LANE * lanes.width // registers
                )
        return count * weight

    cost = total(1, kernel.address, kernel.vars)
    for node, loops in scalar.placements(kernel.value, kernel.vars):
        folds = node.op == "reduce" and not (outer and outer.var in loops)
        weight = _COST_OF_FOLDING_LANES if folds else scalar.cost(node)
        cost += total(weight, node.data[1] if node.op == "load" else None, loops)
    return cost
