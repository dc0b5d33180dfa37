"""Branches and loops that depend on tensors. Eagerly they are Python's own; in a graph they are ops."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tailrace.api.functions.arguments import covers
from tailrace.api.values.composite import as_parts, spec_of
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import dtypes, nest, shapes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import InvalidArgumentError, invalid
from tailrace.core.scope import current
from tailrace.core.shapes import Shape, TensorShape
from tailrace.core.tensor import Operand, Tensor, stands_for_tensor
from tailrace.graph.build.control_flow import branch, loop
from tailrace.ops.control.functional import chosen_branch

Body = Callable[[], Any]


def _check_callable(**functions: Any) -> None:
    for name, value in functions.items():
        if not callable(value):
            raise TypeError(f"{name} must be callable, but is {value!r}")


def _scalar(value: Any) -> Tensor:
    """A condition may be wrapped in axes of length 1."""
    x = convert_to_tensor(value)
    return x if x.dims == () else raw.Reshape(x, convert_to_tensor([], dtypes.int32))


def cond(
    pred: Any, true_fn: Body | None = None, false_fn: Body | None = None, name: str | None = None
) -> Any:
    """What `true_fn()` gives if `pred` holds, else what `false_fn()` does."""
    _check_callable(true_fn=true_fn, false_fn=false_fn)
    bodies: list[Any] = [true_fn, false_fn]
    if current().graph is None:
        return bodies[not (convert_to_tensor(pred) if stands_for_tensor(pred) else pred)]()
    return branch(_scalar(pred), bodies, "If", name or "cond")


def case(
    pred_fn_pairs: Sequence[tuple[Any, Body]],
    default: Body | None = None,
    exclusive: bool = False,
    strict: bool = False,
    name: str = "case",
) -> Any:
    """The first branch whose condition holds. Without a default, one must hold; if `exclusive`, only one."""
    if not pred_fn_pairs and default is None:
        raise invalid("case needs a branch or a default")
    conditions = [_scalar(condition) for condition, _ in pred_fn_pairs]
    bodies = [body for _, body in pred_fn_pairs]
    holds = raw.Cast(raw.Pack([*conditions, True]), DstT=dtypes.int32)
    count = raw.Sum(holds, 0) - 1
    if exclusive:
        raw.Assert(count <= 1, ["more than one condition of an exclusive case holds:", holds[:-1]])
    if default is None:
        raw.Assert(count >= 1, ["no condition of the case holds, and it has no default"])
    first = raw.ArgMax(holds, 0, output_type=dtypes.int32)
    result = switch_case(first, bodies, default, name)
    return result[0] if not strict and type(result) in (list, tuple) and len(result) == 1 else result


def switch_case(
    branch_index: Any,
    branch_fns: Sequence[Any] | Mapping[int, Body],
    default: Body | None = None,
    name: str = "switch_case",
) -> Any:
    """The branch with this number. Any other number means the default, or else the last branch."""
    if isinstance(branch_fns, Mapping):
        numbered = sorted(branch_fns.items())
    else:
        numbered = sorted(
            entry if isinstance(entry, tuple) else (k, entry) for k, entry in enumerate(branch_fns)
        )
    if [k for k, _ in numbered] != list(range(len(numbered))) or not (numbered or default):
        numbers = [k for k, _ in numbered]
        raise invalid(f"branches must be numbered 0, 1, 2 and so on, not {numbers}")
    bodies = [body for _, body in numbered] + ([default] if default else [])
    _check_callable(**{f"branch {k}": body for k, body in enumerate(bodies)})
    index = convert_to_tensor(branch_index, dtypes.int32)
    if current().graph is None:
        return bodies[chosen_branch(int(index), len(bodies))]()
    return branch(index, bodies, "Case", name)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """Repeat `loop_vars = body(*loop_vars)` while `cond(*loop_vars)`, and give the last values.

    In a graph, a variable keeps its shape unless `shape_invariants` gives it a less exact one. Turns
    run one after another, so `parallel_iterations` and `swap_memory` change nothing.
    """
    _check_callable(cond=cond, body=body)
    if not isinstance(loop_vars, list | tuple) or not loop_vars:
        raise InvalidArgumentError("loop_vars must be a list or tuple that is not empty").also(
            ValueError, TypeError
        )
    leaves, structure = nest.flatten(loop_vars)

    def as_state(returned: Any) -> list[Any]:
        is_bare = not isinstance(returned, list | tuple) or (len(loop_vars) == 1 != len(returned))
        values = [returned] if is_bare else returned
        found, shape = nest.flatten(type(loop_vars)(*values) if hasattr(loop_vars, "_fields") else values)
        nest.check_same(structure, shape, "the loop's variables and what its body gives")
        return found if not found or current().graph is None else list(map(_converted, found, leaves))

    if current().graph is None:
        turns = 0
        while (maximum_iterations is None or turns < maximum_iterations) and cond(*structure.fill(leaves)):
            returned = body(*structure.fill(leaves))
            leaves, turns = as_state(returned), turns + 1
        final = list(map(_converted, leaves))
    else:
        leaves = list(map(_converted, leaves))
        invariants = invariants_of(loop_vars, leaves, shape_invariants)
        test, step = (partial(_call, part, structure, leaves) for part in (cond, body))
        tensors = traced_loop(
            test, lambda state: as_state(step(state)), leaves, invariants, maximum_iterations, name
        )
        final = _with_gaps(tensors, leaves)
    return structure.fill(x if back_prop or x is None else raw.StopGradient(x) for x in final)


def _converted(value: Any, like: Any = None) -> Tensor | None:
    hint = like.dtype if isinstance(like, Operand) else None
    return None if value is None else convert_to_tensor(value, dtype_hint=hint)


def _with_gaps(tensors: Sequence[Tensor], leaves: Sequence[Any]) -> list[Any]:
    rest = iter(tensors)
    return [None if leaf is None else next(rest) for leaf in leaves]


def _call(
    function: Callable[..., Any], structure: nest.Structure, leaves: Sequence[Any], state: Sequence[Tensor]
) -> Any:
    return function(*structure.fill(_with_gaps(state, leaves)))


def invariants_of(loop_vars: Any, leaves: Sequence[Any], given: Any) -> list[Shape]:
    """For each tensor of the state, the shape that it has on every turn."""
    if given is None:
        variables = nest.flatten(nest.flatten(loop_vars)[1].fill(leaves), expand_composites=False)[0]
        described = nest.flatten([as_parts(spec_of(x)) for x in variables])[0]
        return [x.shape.lengths for x in described if x is not None]
    variables = nest.flatten(loop_vars, expand_composites=False)[0]
    declared = nest.flatten(given, expand_composites=False)[0]
    if len(declared) != len(variables):
        cause = f"shape_invariants has {len(declared)} shapes for {len(variables)} loop variables"
        raise invalid(cause, fix="give a TensorShape for each")
    found: list[Shape] = []
    for variable, shape in zip(variables, declared, strict=True):
        if nest.is_nested(variable):  # The parts of a composite may change as they like.
            found += [shapes.unknown(_converted(x).ndim) for x in nest.flatten(variable)[0] if x is not None]  # type: ignore[union-attr]
        elif variable is not None:
            found.append(TensorShape(shape.shape if isinstance(shape, TensorSpec) else shape).lengths)
    return found


def traced_loop(
    cond: Callable[[Sequence[Tensor]], Any],
    body: Callable[[Sequence[Tensor]], list[Any]],
    leaves: Sequence[Any],
    invariants: Sequence[Shape],
    maximum_iterations: Any,
    name: str | None = None,
    labels: Sequence[str] = (),
    keeps_shapes: bool = True,
) -> list[Tensor]:
    """The last values. Errors call the tensors by `labels`. Without `keeps_shapes`, shapes may change.

    The op's first two variables are the count of turns and its limit, as TensorFlow's gradient expects.
    """
    state = [x for x in leaves if x is not None]
    labels = labels or [f"loop variable {k}" for k in range(len(state))]
    expected = [(label, x.dtype, dims) for label, x, dims in zip(labels, state, invariants, strict=True)]
    for x, (label, _, invariant) in zip(state, expected, strict=True):
        if not covers(invariant, x.dims):
            raise _shape_error(label, "starts with", x.dims, invariant)

    def test(turn: Tensor, limit: Tensor, *values: Tensor) -> Tensor:
        holds = _scalar(cond(values))
        return holds if maximum_iterations is None else (turn < limit) & holds

    def step(turn: Tensor, limit: Tensor, *values: Tensor) -> list[Tensor]:
        following = [x for x in body(values) if x is not None]
        if len(following) != len(values):
            raise invalid("a loop variable is None on some turns only")
        for x, (label, dtype, invariant) in zip(following, expected, strict=True):
            if x.dtype is not dtype:
                cause = f"{label} is {dtype} before the loop, but {x.dtype} after a turn"
                raise invalid(cause, fix="start it with the dtype that the body gives").also(TypeError)
            if keeps_shapes and not shapes.compatible(invariant, x.dims):
                raise _shape_error(label, "ends a turn with", x.dims, invariant)
        return [turn + 1, limit, *following]

    limit = raw.Cast(_scalar(-1 if maximum_iterations is None else maximum_iterations), DstT=dtypes.int32)
    state = [convert_to_tensor(0), limit, *state]
    pairs = zip(state, [(), (), *invariants], strict=True)
    statics = [replace(x.static.without_value(), shape=invariant) for x, invariant in pairs]
    return loop(test, step, state, statics, name or "while")[2:]


def _shape_error(label: str, verb: str, shape: Shape, invariant: Shape) -> InvalidArgumentError:
    return invalid(
        f"{label} {verb} shape {shapes.show(shape)}, but must keep {shapes.show(invariant)}",
        fix="give it a less exact shape in shape_invariants",
    )
