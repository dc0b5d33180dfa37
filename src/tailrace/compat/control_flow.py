"""TF1's branches and loops, which unwrap single results, and whose bodies may give operations."""

from collections.abc import Callable
from typing import Any

import tailrace as tr
from tailrace.graph.build.symbolic import Operation


def _as_result(leaf: Any) -> Any:
    if not isinstance(leaf, Operation):
        return leaf
    with tr.control_dependencies([leaf]):
        return tr.identity(True)


def _giving_tensors(body: Any) -> Any:
    return (lambda: tr.nest.map_structure(_as_result, body())) if callable(body) else body


def cond(
    pred: Any,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    strict: bool = False,
    name: str | None = None,
    fn1: Callable[[], Any] | None = None,
    fn2: Callable[[], Any] | None = None,
) -> Any:
    """A list of one result gives that alone, unless `strict`."""
    if (fn1 and true_fn) or (fn2 and false_fn):
        raise TypeError("cond is given a branch under two names")
    result = tr.cond(pred, _giving_tensors(true_fn or fn1), _giving_tensors(false_fn or fn2), name)
    return result[0] if not strict and type(result) in (list, tuple) and len(result) == 1 else result


def case(
    pred_fn_pairs: Any,
    default: Callable[[], Any] | None = None,
    exclusive: bool = False,
    strict: bool = False,
    name: str = "case",
) -> Any:
    """The branches may be a dict. A plain one is taken in the order of its conditions' names."""
    pairs = list(pred_fn_pairs.items() if isinstance(pred_fn_pairs, dict) else pred_fn_pairs)
    if type(pred_fn_pairs) is dict and not tr.executing_eagerly():
        pairs.sort(key=lambda pair: pair[0].name)
    branches = [(condition, _giving_tensors(body)) for condition, body in pairs]
    return tr.case(branches, _giving_tensors(default), exclusive, strict, name)


def while_loop(
    cond: Any,
    body: Any,
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
    maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:
    """A loop with one variable gives that alone, unless `return_same_structure`."""
    options = shape_invariants, parallel_iterations, back_prop, swap_memory, maximum_iterations, name
    final = tr.while_loop(cond, body, loop_vars, *options)
    return final[0] if len(final) == 1 and not return_same_structure else final
