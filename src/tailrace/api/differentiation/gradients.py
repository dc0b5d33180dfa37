"""`tr.GradientTape`, `tr.gradients`, `tr.hessians` and `tr.custom_gradient`."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from typing import Any, Self

import numpy as np

from tailrace.api.functions.concrete_function import variables_behind
from tailrace.api.state.trackable import unwrapped
from tailrace.api.state.variable import Variable
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.values.sparse_tensor import SparseTensor
from tailrace.autodiff.backprop import Gradients, dense
from tailrace.autodiff.functions import new_tape
from tailrace.core import dispatch, nest, registry, shapes
from tailrace.core.bound_op import BoundOp, is_differentiable
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError, invalid, listing
from tailrace.core.process.with_blocks import WithBlock, block
from tailrace.core.scope import PLAIN, Scope, current, switch, with_layer
from tailrace.core.tensor import Operand, Tensor
from tailrace.graph.build.symbolic import SymbolicTensor
from tailrace.ops.common.gradients import or_zeros, zero_gradient


class UnconnectedGradients(StrEnum):
    NONE = "none"
    ZERO = "zero"


def _laid_out(gradients: Any, sources: Any) -> Any:
    """The gradient for a ragged or sparse tensor has that tensor's rows or indices."""

    def like(source: Any, gradient: Any) -> Any:
        if isinstance(source, RaggedTensor):
            values = gradient.flat_values
            return None if values is None else source.with_flat_values(convert_to_tensor(values))
        if isinstance(source, SparseTensor):
            return None if gradient.values is None else source.with_values(convert_to_tensor(gradient.values))
        return gradient

    leaves, structure = nest.flatten(sources, expand_composites=False)
    return structure.fill(map(like, leaves, nest.flatten(gradients, expand_composites=False)[0]))


def watchable(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value := unwrapped(value), Variable):
        return value.handle
    raise InvalidArgumentError(
        f"a gradient is taken with respect to tensors and variables, not to a {type(value).__name__}",
        fix="convert it with constant first, and use that tensor in the computation",
    ).also(ValueError, TypeError)


@functools.cache
def _one(dtype: DType) -> Array:
    return np.ones((), dtype.numpy)


def _seeds(targets: Sequence[Tensor], given: Any) -> Gradients:
    """The gradient of each target: ones, unless given."""
    is_one_loss = given is None and len(targets) == 1 and type(targets[0]) is Tensor and targets[0].dims == ()
    if is_one_loss and (dtype := targets[0].dtype).is_floating and current() is PLAIN:
        return [Tensor(_one(dtype), dtype)]
    upstream = [None] * len(targets) if given is None else nest.flatten(given, expand_composites=False)[0]
    if len(upstream) != len(targets):
        raise invalid(f"{len(upstream)} upstream gradients are given for {len(targets)} targets")
    return [
        None
        if not is_differentiable(y.dtype)
        else raw.OnesLike(y)
        if dy is None
        else _shaped_like(convert_to_tensor(dy, y.dtype), y)
        for y, dy in zip(targets, upstream, strict=True)
    ]


def _shaped_like(dy: Tensor, y: Tensor) -> Tensor:
    return dy if dy.dims == y.dims else raw.BroadcastTo(dy, raw.Shape(y))


def _finished(found: Gradients, sources: Sequence[Tensor], unconnected: str) -> list[Any]:
    if unconnected == "none" or UnconnectedGradients(unconnected) is UnconnectedGradients.NONE:
        return [g if isinstance(g, (Tensor, nest.Composite)) else dense(g) for g in found]
    return [
        zero_gradient(x) if g is None else g
        for g, x in zip(_finished(found, (), "none"), sources, strict=True)
    ]


class GradientTape(WithBlock["GradientTape"]):
    """Records the ops that run inside `with`, to give gradients afterwards.

    It watches each trainable variable that is used, and the tensors passed to `watch`. Unless it is
    persistent, it answers once and then lets go of what it recorded.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent = persistent
        self._tape = new_tape(watch_accessed_variables)
        self._is_spent = False
        self._scopes: tuple[Scope, Scope] | None = None  # before and after it began to record

    def _inside(self) -> Iterator[Self]:
        if self._scopes:
            raise FailedPreconditionError("the tape is recording already").also(ValueError)
        try:
            self._start()
            yield self
        finally:
            scopes, self._scopes = self._scopes, None
            self._leave(scopes)

    def _start(self) -> None:
        if self._is_spent:
            self.reset()
        outer = current()
        inner = Scope(outer.base, outer.literal, outer.graph, outer.device, (*outer.layers, self._tape))
        self._scopes = outer, inner
        switch(inner)

    def _stop(self) -> None:
        if scopes := self._scopes:
            self._scopes = None
            self._leave(scopes)

    def _leave(self, scopes: tuple[Scope, Scope] | None) -> None:
        now = current()
        if scopes and now is scopes[1]:
            switch(scopes[0])
        elif self._tape in now.layers:  # Tapes need not end in the order in which they began.
            switch(now.replace(layers=tuple(x for x in now.layers if x is not self._tape)))

    def watch(self, tensor: Any) -> None:
        for x in [tensor] if type(tensor) is Tensor else nest.flatten(tensor)[0]:
            self._tape.watch(watchable(x))

    def watched_variables(self) -> tuple[Variable, ...]:
        return tuple(variables_behind(self._tape.handles))

    def reset(self) -> None:
        """Forget what has been recorded and watched."""
        self._tape.forget()
        self._is_spent = False

    @block
    def stop_recording(self) -> Iterator[None]:
        if not self._scopes:
            raise FailedPreconditionError("the tape is not recording").also(RuntimeError)
        self._stop()
        try:
            yield
        finally:
            self._start()

    def _begin_answer(self) -> None:
        if self._is_spent:
            raise FailedPreconditionError(
                "the tape has given its gradients already", fix="make it with persistent=True to ask again"
            ).also(RuntimeError)
        if not self._persistent:
            self._stop()

    def _end_answer(self) -> None:
        if not self._persistent:
            self._is_spent = True
            self._tape.records.clear()

    def gradient(
        self, target: Any, sources: Any, output_gradients: Any = None, unconnected_gradients: str = "none"
    ) -> Any:
        """The gradient of the sum of the targets, in the structure of the sources.

        It is None for a source that no target depends on, and IndexedSlices for one that only gathers read.
        """
        self._begin_answer()
        found = self._gradient(target, sources, output_gradients, unconnected_gradients)
        self._end_answer()
        return found

    def _gradient(
        self, target: Any, sources: Any, output_gradients: Any = None, unconnected: str = "none"
    ) -> Any:
        targets = [target] if type(target) is Tensor else self._targets(target)
        if type(sources) is Tensor and unconnected == "none":  # As below, but a small problem is mostly this.
            (only,) = self._tape.gradients(targets, _seeds(targets, output_gradients), [sources])
            return only if type(only) is Tensor else _finished([only], [sources], unconnected)[0]
        if type(sources) is list and set(map(type, sources)) == {Variable}:  # Nothing to take apart.
            xs = [variable.handle for variable in sources]
            return _finished(
                self._tape.gradients(targets, _seeds(targets, output_gradients), xs), xs, unconnected
            )
        leaves, structure = nest.flatten(sources)
        xs = list(map(watchable, leaves))
        found = self._tape.gradients(targets, _seeds(targets, output_gradients), xs)
        result = structure.fill(_finished(found, xs, unconnected))
        # Ragged and sparse tensors hold integers, which other sources hardly ever do.
        return _laid_out(result, sources) if any(x.dtype.is_integer for x in xs) else result

    def _targets(self, target: Any) -> list[Tensor]:
        leaves = nest.flatten(target)[0]
        if any(leaf is None for leaf in leaves):
            raise invalid("the target of a gradient is None", also=TypeError)
        if all(isinstance(leaf, Tensor) for leaf in leaves):
            return leaves
        with with_layer(self._tape):  # A variable is read on this tape, so that it can be its own source.
            return list(map(convert_to_tensor, leaves))

    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: str = "none",
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """For each source, the derivative of each element of the target, in target.shape + source.shape."""
        return self._jacobian(target, sources, unconnected_gradients, batch_axes=0)

    def batch_jacobian(
        self,
        target: Any,
        source: Any,
        unconnected_gradients: str = "none",
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The Jacobian of each row of the target with respect to the same row of the source."""
        return self._jacobian(target, source, "zero", batch_axes=1)

    def _jacobian(self, target: Any, sources: Any, unconnected: str, batch_axes: int) -> Any:
        from tailrace.api.differentiation.jacobians import jacobian

        gradient = functools.partial(self._gradient, unconnected=unconnected)
        self._begin_answer()
        try:
            return jacobian(gradient, target, sources, batch_axes)
        finally:
            self._end_answer()


class AggregationMethod:
    """How TensorFlow schedules the sum of a tensor's gradients. Here all are alike."""

    ADD_N, EXPERIMENTAL_TREE, EXPERIMENTAL_ACCUMULATE_N = range(3)
    DEFAULT = ADD_N


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: str = "none",
) -> list[Any]:
    """In a graph or a traced function, the gradient of the sum of `ys` for each of `xs`.

    `gate_gradients` and `aggregation_method` steer TensorFlow's scheduling, and change no result.
    """
    from tailrace.autodiff import symbolic

    targets, stops = (
        [convert_to_tensor(x) for x in nest.flatten(part)[0] if x is not None]
        for part in (ys, stop_gradients)
    )
    sources = [watchable(x) for x in nest.flatten(xs)[0]]
    graph = current().graph or next((y.graph for y in targets if isinstance(y, SymbolicTensor)), None)
    if graph is None:
        raise FailedPreconditionError("gradients needs a graph", fix="use a GradientTape").also(RuntimeError)
    with graph.as_default(), graph.name_scope(name or "gradients"):
        found = symbolic.gradients(graph, targets, _seeds(targets, grad_ys), sources, stops)
        return _finished(found, sources, unconnected_gradients)


def hessians(
    ys: Any, xs: Any, gate_gradients: bool = False, aggregation_method: Any = None, name: str = "hessians"
) -> list[Tensor]:
    """In a graph, the second derivatives of the sum of `ys` for each of `xs`, whose sizes must be known."""

    def hessian(x: Any) -> Tensor:
        (slope,) = gradients(ys, x, name=name)
        if slope is None or (count := shapes.size(x.dims)) is None:
            raise invalid("each of xs must have a known shape, and ys must depend on it").at("hessians")
        entries = raw.Unpack(raw.Reshape(slope, [-1]), num=count)
        rows = [dense(gradients(y, x, name=name, unconnected_gradients="zero")[0]) for y in entries]
        return raw.Reshape(raw.Pack(rows), x.dims * 2)

    return list(map(hessian, xs if isinstance(xs, list | tuple) else [xs]))


def stop_gradient(input: Any, name: str | None = None) -> Any:
    """The same value, through which no gradient flows."""
    if isinstance(input, nest.Composite):
        return nest.map_leaves(lambda x: None if x is None else raw.StopGradient(x, name=name), input)
    return raw.StopGradient(input, name=name)


def custom_gradient(f: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function that returns its result and a function that gives its gradient.

    That takes a gradient for each tensor of the result, and gives one for each positional argument.
    If `f` uses trainable variables, it also takes `variables=`, and gives a pair: those gradients,
    and a list with the variables'.
    """

    @functools.wraps(f)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = nest.flatten(args)
        leaves = [_as_argument(leaf) for leaf in leaves]
        with with_layer(observer := new_tape(watches_variables=True)):
            result, gradient = f(*structure.fill(leaves), **kwargs)
        variables = variables_behind(observer.handles)
        if variables and not _takes_variables(gradient):
            raise invalid(
                f"the function uses {listing(v.name for v in variables)}, but its gradient does not",
                fix="give the gradient function a parameter `variables=None`",
                also=TypeError,
            )
        return _with_gradient(result, leaves, variables, gradient)

    return decorated


def _as_argument(leaf: Any) -> Any:
    is_numeric = isinstance(leaf, Operand | float | int) or hasattr(leaf, "__array__")
    return convert_to_tensor(leaf) if is_numeric and not isinstance(leaf, bool) else leaf


def _takes_variables(gradient: Callable[..., Any]) -> bool:
    parameters = inspect.signature(gradient).parameters
    return "variables" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _with_gradient(result: Any, arguments: Sequence[Any], variables: list[Variable], gradient: Any) -> Any:
    """The result passes through an IdentityN whose other inputs are what it is to depend on."""
    leaves, structure = nest.flatten(result)
    count = len(leaves)
    positions = [k for k, x in enumerate(arguments) if isinstance(x, Tensor)]
    sizes = {len(arguments), len(positions)}

    def backward(dys: Gradients, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Any]:
        upstream = or_zeros(list(map(dense, dys[:count])), outputs[:count])
        found, of_variables = (
            gradient(*upstream, variables=variables) if variables else (gradient(*upstream), [])
        )
        flat = nest.flatten(found, expand_composites=False)[0] if any(sizes) else []
        if len(flat) not in sizes or len(of_variables) != len(variables):
            raise invalid(
                f"the custom gradient gives {len(flat)} gradients for {len(positions)} arguments, "
                f"and {len(of_variables)} for {len(variables)} variables"
            )
        flat = flat if len(flat) == len(positions) else [flat[k] for k in positions]
        pairs = zip([*flat, *of_variables], inputs[count:], strict=True)
        return [None] * count + [
            g if g is None or isinstance(g, nest.Composite) else convert_to_tensor(g, x.dtype)
            for g, x in pairs
        ]

    op = registry.lookup("IdentityN")
    bound, inputs = dispatch.bind(
        op, [[*leaves, *(arguments[k] for k in positions), *(v.as_tensor() for v in variables)]], {}
    )
    outputs = dispatch.apply(BoundOp(op, {**bound.attrs, "_gradient": backward}), inputs)
    return structure.fill(outputs[:count])
