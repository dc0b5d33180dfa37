"""Trace branches and loops into the ops If, Case and While."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tailrace.core import dispatch, dtypes, nest, registry
from tailrace.core.dispatch import converted
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Effect
from tailrace.core.sparse_gradients import IndexedSlices
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.build.tracing import Closure, Trace, trace
from tailrace.graph.nodes import Function


def _shared_captures(closures: Sequence[Closure]) -> list[Tensor]:
    return list({id(x): x for closure in closures for x in closure.captures}.values())


def _op_name(stem: str, functions: Sequence[Function]) -> str:
    return stem if any(function.effect is not Effect.NONE for function in functions) else f"Stateless{stem}"


def _misfit(cause: str) -> InvalidArgumentError:
    return InvalidArgumentError(cause).also(TypeError, ValueError)


def branch(selector: Tensor, bodies: Sequence[Callable[[], Any]], stem: str, name: str | None = None) -> Any:
    """What the chosen body returns. `stem` is If, with the true branch first, or Case."""
    closures = [
        trace(f"{name or stem.lower()}_{k}", body, is_control_flow=True) for k, body in enumerate(bodies)
    ]
    return select(selector, closures, stem, name)


def _with_common_index_types(closures: Sequence[Closure]) -> Sequence[Closure]:
    """Where the branches' IndexedSlices have indices of different types, all get int64, as in TensorFlow."""
    if len({tuple(x.dtype for x in closure.function.results) for closure in closures}) == 1:
        return closures

    def leaves_of(closure: Closure) -> tuple[list[Any], nest.Structure]:
        return nest.flatten(closure(()), expand_composites=False)

    def widened(closure: Closure) -> Any:
        leaves, structure = leaves_of(closure)
        for k, x in enumerate(leaves):
            if isinstance(x, IndexedSlices) and len(kinds[k]) > 1:
                leaves[k] = IndexedSlices(x.values, converted(x.indices, dtypes.int64), x.dense_shape)
        return structure.fill(leaves)

    kinds: defaultdict[int, set[DType]] = defaultdict(set)
    for closure in closures:
        with Trace("probe").as_default():
            for k, x in enumerate(leaves_of(closure)[0]):
                kinds[k] |= {x.indices.dtype} if isinstance(x, IndexedSlices) else set()
    return [trace(closure.function.name, partial(widened, closure)) for closure in closures]


def select(selector: Tensor, closures: Sequence[Closure], stem: str, name: str | None = None) -> Any:
    """As `branch`, for bodies that have been traced."""
    closures = _with_common_index_types(closures)
    first, captures = closures[0], _shared_captures(closures)
    functions = [closure.over(captures) for closure in closures]
    types = [x.dtype for x in first.function.results]
    for other in closures[1:]:
        nest.check_same(first.structure, other.structure, "the results of the branches")
        if other.is_tensor != first.is_tensor:
            raise _misfit("one branch gives None where another gives a tensor")
        if (others := [x.dtype for x in other.function.results]) != types:
            raise _misfit(f"the branches must give the same dtypes, but give {types} and {others}")
    named = (
        {"then_branch": functions[0], "else_branch": functions[1]}
        if stem == "If"
        else {"branches": functions}
    )
    op = registry.lookup(_op_name(stem, functions))
    outputs = dispatch.execute(op, [selector, captures], {**named, "Tout": types}, name)
    for output, *results in zip(outputs, *(function.results for function in functions), strict=True):
        if len({result.static.shape for result in results}) == 1:
            output.set_shape(results[0].static.shape)
    return first.pack(outputs)


def loop(
    cond: Callable[..., Tensor],
    body: Callable[..., Sequence[Tensor]],
    state: Sequence[Tensor],
    statics: Sequence[Static] | None = None,
    name: str | None = None,
) -> list[Tensor]:
    """The final state. The body is traced again, knowing less, until `statics` hold for every turn."""
    statics = statics or [x.static.without_value() for x in state]
    while True:
        step = trace(f"{name or 'while'}_body", body, statics, is_control_flow=True)
        results = step.function.results
        if (gives := [x.dtype for x in results]) != (takes := [x.dtype for x in state]):
            raise _misfit(
                f"the body of a loop must give the dtypes that it takes, {takes}, but gives {gives}"
            )
        relaxed = [known.relax(x.static.without_value()) for known, x in zip(statics, results, strict=True)]
        if all(a.key() == b.key() for a, b in zip(statics, relaxed, strict=True)):
            break
        statics = relaxed
    test = trace(f"{name or 'while'}_cond", cond, statics, is_control_flow=True)
    captures = _shared_captures([step, test])
    attrs = {"cond": test.over(captures), "body": step.over(captures, returns_them=True)}
    op = registry.lookup(_op_name("While", list(attrs.values())))
    outputs = dispatch.execute(op, [[*state, *captures]], attrs, name)[: len(state)]
    for output, static in zip(outputs, statics, strict=True):
        output.set_shape(static.shape)
    return list(outputs)
