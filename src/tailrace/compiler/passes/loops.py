"""Reshape a kernel's loops without changing what it stores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Division, Index, Var, extents_of
from tailrace.compiler.ir.kernels import Kernel
from tailrace.compiler.ir.scalar import Substitution
from tailrace.core.sizes import is_multiple


def reindexed(kernel: Kernel, variables: Sequence[Var], values: Mapping[Var, Index]) -> Kernel:
    substitute = Substitution(values)
    return replace(
        kernel,
        vars=tuple(variables),
        address=substitute.index(kernel.address),
        value=substitute(kernel.value),
    )


def indices_in(kernel: Kernel) -> list[Index]:
    in_address = scalar.walk(scalar.index_value(kernel.address))
    return [index for node in (*kernel.nodes, *in_address) if (index := scalar.index_of(node)) is not None]


def split_divided(kernel: Kernel, indices: Sequence[Index] | None = None) -> Kernel | None:
    """Split one loop whose variable an index divides, which turns the division into two variables."""
    for index in indices_in(kernel) if indices is None else indices:
        for atom in index.atoms:
            if not isinstance(atom, Division):
                continue
            for var, k in atom.base.terms:
                if (
                    not isinstance(var, Var)
                    or var not in kernel.vars
                    or not is_multiple(atom.divisor, abs(k))
                ):
                    continue
                inner = atom.divisor // abs(k)
                if inner not in (1, var.extent) and is_multiple(var.extent, inner):
                    high, low = Var(var.extent // inner), Var(inner)
                    at = kernel.vars.index(var)
                    variables = (*kernel.vars[:at], high, low, *kernel.vars[at + 1 :])
                    return reindexed(kernel, variables, {var: high.index * inner + low.index})
    return None


def merge_adjacent(
    kernel: Kernel, among: Sequence[Var], others: Sequence[Index] = ()
) -> tuple[Kernel, dict[Var, Index]]:
    """Merge neighbouring loops that every index steps through as one. Also gives the substitution."""
    indices = [*indices_in(kernel), *others]

    def continues(outer: Var, inner: Var) -> bool:
        strides = ((index.stride(outer), index.stride(inner)) for index in indices)
        return (
            outer in among
            and inner in among
            and all(b is not None and a == b * inner.extent for a, b in strides)
        )

    runs: list[list[Var]] = []
    for var in kernel.vars:
        if var.extent == 1 and var in among:
            continue
        if runs and continues(runs[-1][-1], var):
            runs[-1].append(var)
        else:
            runs.append([var])
    variables: list[Var] = []
    values: dict[Var, Index] = {}
    for run in runs:
        merged = run[0]
        if len(run) > 1:
            merged = Var(math.prod(extents_of(run)))
            values |= dict.fromkeys(run[:-1], ZERO) | {run[-1]: merged.index}
        variables.append(merged)
    return reindexed(kernel, variables, values), values


def simplified(kernel: Kernel) -> Kernel:
    """The fewest loops with the fewest divisions. A tile's loops are its back end's business."""
    while split := split_divided(kernel):
        kernel = split
    return merge_adjacent(kernel, kernel.vars)[0]
