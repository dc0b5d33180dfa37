"""The part of a model's graph that a request runs, and what the scheduler may assume about it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np

from tailrace.core import dtypes, registry, shapes
from tailrace.core.cancellation import run_to_the_end
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, OpError, OutOfRangeError, ResourceExhaustedError, fresh
from tailrace.core.process import determinism
from tailrace.core.process.locks import new_lock
from tailrace.formats.json_tensors import cpp_name
from tailrace.graph.nodes import Function
from tailrace.graph.passes.row_independence import why_rows_mix
from tailrace.runtime.jit.executable import ArgumentSpec, CallingConvention, Executable
from tailrace.runtime.jit.tiered_function import GraphContext, import_rules
from tailrace.runtime.sessions.session import Session
from tailrace.saving.load.warm_up import leaves_a_trace
from tailrace.serving.servables.timings import Timings

Names = tuple[str, ...]  # of tensors

# A remote client's strings name no files. Its arrays have been checked, and its results are only read.
_REMOTE = CallingConvention(lambda array, _: array, copies_results=False, grants_files=False)


class Input(NamedTuple):
    """A feed as clients know it from a signature."""

    key: str
    shape: shapes.Shape


class Prepared(NamedTuple):
    """`run` takes an array for each feed, and gives one for each fetch. The defaults promise nothing."""

    run: Callable[[Sequence[Array]], Sequence[Array]]
    # With arguments of these shapes, each row of the results is proved to follow from its own row alone.
    row_shapes: Sequence[shapes.Dims] | None = None
    changes_state: bool = False  # If it is known to, a call is never repeated or shared.
    # Whether the size of the arguments now says how long a call takes, whatever their values.
    is_predictable: Callable[[], bool] = bool
    function: Function | None = None  # Its parameters are the feeds.


class Endpoint:
    """Computes some tensors from others. Requests with the same endpoint may share a batch.

    Making one costs nothing. Preparing it may take long, so its first call does that.
    """

    def __init__(self, prepare: Callable[[], Prepared]) -> None:
        self.prepared: Prepared | None = None
        self.timings = Timings()
        self._prepare, self._lock = prepare, new_lock()
        self._failure: OpError | None = None

    def prepare(self) -> Prepared:
        with self._lock:
            if self._failure:
                raise fresh(self._failure)
            try:
                self.prepared = self.prepared or run_to_the_end(self._prepare)
            except OpError as error:
                self._failure = None if isinstance(error, ResourceExhaustedError) else fresh(error)
                raise
            return self.prepared

    def run(self, arguments: Sequence[Array]) -> Sequence[Array]:
        return (self.prepared or self.prepare()).run(arguments)


def prepare(session: Session, described: Mapping[str, Input], feeds: Names, fetches: Names) -> Prepared:
    """As in TensorFlow's C++ session, dtypes are checked and shapes are not.

    A declared shape only tells the compiler which lengths to leave open: code is guarded by the shapes that
    it is given. The signatures' shapes serve for tensors of which the graph declares none.
    """
    checked = session.prepare(feeds, fetches)
    function, specs = checked.function, checked.specs
    inputs = [described.get(name) or Input(name, None) for name in feeds]
    declared = [usual_shape(spec.shape, x.shape) for spec, x in zip(specs, inputs, strict=True)]
    if not registry.optimizers:  # One of those may have relied on the shapes.
        specs = [ArgumentSpec(x.label, x.dtype) for x in specs]
    # The code of its loops and branches goes when it does.
    context = GraphContext(sharing=session.context, precision=session.context.precision)
    context.policy = session.context.policy
    executable = Executable(function, context, specs, _REMOTE, declared=declared)
    executable.rule_out_rehearsal()  # A client that repeats itself still waits for each answer.
    changes_state = leaves_a_trace(function)
    # The size of a batch may change the order of a sum, and so its last bits.
    may_merge = not (changes_state or determinism.is_enabled or why_rows_mix(function, declared))
    is_bounded = not changes_state and _is_bounded(executable)
    return Prepared(
        partial(_call, executable, inputs, [x.dtype.numpy for x in specs]),
        declared if may_merge else None,
        changes_state,
        lambda: is_bounded and executable.is_one_program,
        function,
    )


def count_bytes(arrays: Sequence[Array]) -> int:
    total = 0
    for x in arrays:
        total += x.nbytes + sum(map(length_hint, x.flat)) if x.dtype.hasobject else x.nbytes
    return total


def usual_shape(*declared: shapes.Shape) -> shapes.Dims:
    """An input of unknown rank is most often a list of examples."""
    return next((shape for shape in declared if shape is not None), (None,))


def _is_bounded(executable: Executable) -> bool:
    if not executable.context.policy.compiles:
        return False
    import_rules()
    from tailrace.runtime.jit.bounded_work import is_bounded

    return is_bounded(executable.function)


def _call(
    executable: Executable, inputs: list[Input], expected: list[np.dtype[Any]], arguments: Sequence[Array]
) -> list[Array]:
    if [x.dtype for x in arguments] != expected:
        k = next(k for k, x in enumerate(arguments) if x.dtype != expected[k])
        spec, given = executable.specs[k], dtypes.from_numpy(arguments[k].dtype)
        raise InvalidArgumentError(
            f"Expects arg[{k}] to be {cpp_name(spec.dtype)} but {cpp_name(given)} is provided",
            fix=f"send the input {inputs[k].key!r} as {spec.dtype.name}",
        )
    try:
        return executable.call(arguments)
    except (InvalidArgumentError, OutOfRangeError) as error:
        error.fix = _wrong_shape(inputs, arguments) or error.fix
        raise


def _wrong_shape(inputs: list[Input], arguments: Sequence[Array]) -> str | None:
    """It is the likely cause of a failure, which the graph finds only at some node far inside."""
    for (key, shape), x in zip(inputs, arguments, strict=True):
        if not shapes.compatible(shape, x.shape):
            wanted, given = shapes.show(shape), shapes.show(x.shape)
            fix = f"give the input {key!r} the signature's shape, {wanted}, rather than {given}"
            if shapes.compatible(shape, (1, *x.shape)):
                return f"{fix}; a single row needs a list around it"
            return fix if shape else f'{fix}; in JSON, a scalar goes under "inputs", not "instances"'
    return None
